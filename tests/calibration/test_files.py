import errno
import os
import stat

import pytest

from ninesight_calibration.files import atomic_write


def test_a_failed_write_leaves_the_old_file_and_names_it(tmp_path):
    (path := tmp_path / "rig.toml").write_text("old")
    with pytest.raises(OSError, match=r"/rig\.toml"), atomic_write(path) as temporary_path:
        temporary_path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(entry, entry.read_text()) for entry in tmp_path.iterdir()] == [(path, "old")]


def test_a_private_file_stays_private(tmp_path):
    (path := tmp_path / "clips.csv").touch(0o600)
    with atomic_write(path) as temporary_path:
        temporary_path.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="chown needs root")


def get_permissions(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


@requires_root
def test_root_keeps_the_owner_group_and_mode(tmp_path):
    (path := tmp_path / "gestures.onnx").touch(0o640)
    os.chown(path, 1234, 2345)
    os.utime(path, (0, 0))
    with atomic_write(path) as temporary_path:
        temporary_path.write_text("new")
    assert get_permissions(path) == (1234, 2345, 0o640)
    assert path.stat().st_mtime > 0


@requires_root
def test_what_root_creates_belongs_to_the_directory_owner(tmp_path):
    os.chown(tmp_path, 1234, 2345)
    with atomic_write(tmp_path / "data" / "models" / "a.onnx") as temporary_path:
        temporary_path.write_text("new")
    assert [get_permissions(path)[:2] for path in tmp_path.rglob("*")] == [(1234, 2345)] * 3


def test_a_symlink_is_written_through(tmp_path):
    (target := tmp_path / "v1.toml").write_text("old")
    (link := tmp_path / "rig.toml").symlink_to(target.name)
    with atomic_write(link) as temporary_path:
        temporary_path.write_text("new")
    assert link.is_symlink() and target.read_text() == "new"


def test_the_replacement_of_a_private_file_is_private_while_it_is_written(tmp_path):
    (path := tmp_path / "site.toml").touch(0o600)
    with atomic_write(path) as temporary_path:
        temporary_path.write_text("password")
        assert get_permissions(temporary_path)[2] == 0o600
