import pytest

from ninesight.demo.cache import MAX_ENTRY_COUNT, get_or_build_entry


class CountingBuilder:
    call_count = 0

    def __call__(self, directory):
        self.call_count += 1
        (directory / "model").write_text("valid")


def test_each_key_is_built_once_and_old_entries_are_evicted(tmp_path):
    build = CountingBuilder()
    for key in "aabcde":
        assert (get_or_build_entry(tmp_path, key, build) / "model").read_text() == "valid"
    assert build.call_count == 5
    assert sum(path.is_dir() for path in tmp_path.iterdir()) == MAX_ENTRY_COUNT


@pytest.mark.parametrize("corrupt_file", [lambda file: file.write_text("va1id"), lambda file: file.unlink()])
def test_a_corrupt_entry_is_rebuilt(tmp_path, corrupt_file):
    corrupt_file(get_or_build_entry(tmp_path, "a", CountingBuilder()) / "model")
    assert (get_or_build_entry(tmp_path, "a", CountingBuilder()) / "model").read_text() == "valid"


def test_an_interrupted_build_is_discarded(tmp_path):
    def interrupt_build(directory):
        (directory / "partial").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get_or_build_entry(tmp_path, "a", interrupt_build)
    directory = get_or_build_entry(tmp_path, "a", CountingBuilder())
    assert (directory / "model").exists() and not (directory / "partial").exists()
