import importlib
import sys

import pytest

from ninesight.training.source_digest import compute_source_digest

SOURCES = {
    "__init__.py": "",
    "job.py": "from ninesight_example.stages import first\ndef run():\n    import ninesight_example.lazy",
    "stages/__init__.py": "",
    "stages/first.py": "from ninesight_example.constants import SCALE",
    "constants.py": "SCALE = 1",
    "lazy.py": "import ninesight_example.job",
    "unrelated.py": "",
}


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    directory = tmp_path / "ninesight_example"
    (directory / "stages").mkdir(parents=True)
    for name, source in SOURCES.items():
        (directory / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("ninesight_example.job")
    yield directory
    for name in [name for name in sys.modules if name.startswith("ninesight_example")]:
        del sys.modules[name]


@pytest.mark.parametrize("name", ["job.py", "stages/first.py", "constants.py", "lazy.py", "unrelated.py"])
def test_the_digest_changes_with_exactly_the_imported_modules(package_directory, name):
    original_digest = compute_source_digest.__wrapped__("ninesight_example.job")
    (package_directory / name).write_text(SOURCES[name] + "\nEDITED = True")
    assert (compute_source_digest.__wrapped__("ninesight_example.job") == original_digest) == (name == "unrelated.py")
