"""The host's CURVE key, and the public key that is authorized for each camera."""

import re
import tomllib
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Literal

import tomli_w
import zmq

from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write, create_directories, lock_file
from ninesight_calibration.toml_file import TomlTable, read_toml
from ninesight_edge.tickets import Ticket, read_private_file
from ninesight_edge.wire import MAX_NAME


class _EnrolledKeys(TomlTable):
    format: Literal[1] = 1
    cameras: dict[str, str]  # public keys, as Z85 text


class Keyring:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._host_key_path, self._enrolled_path = directory / "host.key", directory / "enrolled.toml"
        self.cameras: dict[str, str] = {}
        self._file_version: tuple[int, int] | None = None

    @property
    def is_in_use(self) -> bool:
        return self._host_key_path.exists() or self._enrolled_path.exists()

    def load_host_secret(self) -> bytes:
        """Return the host's secret key, generating it on first use."""
        remedy = f"Restore it from a backup, or remove {self.directory} and enroll every board."
        if not self._host_key_path.exists():
            with self._lock_key_file(self._host_key_path):
                if not self._host_key_path.exists():
                    if self._enrolled_path.exists():
                        raise InputError(f"{self._host_key_path} is missing. {remedy}")
                    self._write_file(self._host_key_path, zmq.curve_keypair()[1].decode() + "\n")
        secret = read_private_file(self._host_key_path).strip()
        if not re.fullmatch(r"[!-~]{40}", secret):
            raise InputError(f"{self._host_key_path} is damaged. {remedy}")
        return secret.encode()

    def reload_cameras(self) -> None:
        """Reload the enrolled keys if the file has changed. An invalid file raises InputError once, and is ignored."""
        status = self._enrolled_path.stat() if self._enrolled_path.exists() else None
        if self._file_version != (version := (status.st_ino, status.st_mtime_ns) if status else None):
            self._file_version = version
            self.cameras = self._read_cameras()

    def enroll_cameras(self, cameras: Sequence[str], host: str, replace: bool = False) -> Ticket:
        """Generate a key pair for one board. The host stores only the public key."""
        for camera in cameras:
            if not re.fullmatch(rf"\w[\w.-]{{0,{MAX_NAME - 1}}}", camera):  # used in file and unit names
                raise InputError(f"'{camera}' is not a valid camera name; use letters, digits, '.', '-' and '_'")
        with self._lock_key_file(self._enrolled_path):
            self.cameras = self._read_cameras()
            if not replace and (enrolled := [camera for camera in cameras if camera in self.cameras]):
                raise InputError(f"{enrolled[0]} is enrolled already; add --replace to revoke its previous key")
            host_key = zmq.curve_public(self.load_host_secret())
            public, secret = zmq.curve_keypair()
            self._save_cameras(self.cameras | dict.fromkeys(cameras, public.decode()))
        return Ticket(host, host_key, secret, tuple(cameras))

    def revoke_cameras(self, cameras: Sequence[str]) -> None:
        with self._lock_key_file(self._enrolled_path):
            self.cameras = self._read_cameras()
            if unknown := [camera for camera in cameras if camera not in self.cameras]:
                enrolled_names = ", ".join(self.cameras) or "no camera"
                raise InputError(f"{unknown[0]} is not enrolled; {self._enrolled_path} has {enrolled_names}")
            self._save_cameras({camera: key for camera, key in self.cameras.items() if camera not in cameras})

    def _read_cameras(self) -> dict[str, str]:
        return dict(read_toml(self._enrolled_path, _EnrolledKeys).cameras) if self._enrolled_path.exists() else {}

    def _lock_key_file(self, path: Path) -> AbstractContextManager[None]:
        create_directories(self.directory.parent, 0o750)
        create_directories(self.directory, 0o700)
        return lock_file(path)

    def _save_cameras(self, cameras: dict[str, str]) -> None:
        text = self._enrolled_path.read_bytes().decode() if self._enrolled_path.exists() else ""
        self._write_file(self._enrolled_path, _update_enrolled_text(text, self.cameras, cameras))
        self.cameras = cameras

    def _write_file(self, path: Path, text: str) -> None:
        with atomic_write(path, private=True) as temporary_path:
            temporary_path.write_bytes(text.encode())


def _update_enrolled_text(text: str, old_keys: dict[str, str], new_keys: dict[str, str]) -> str:
    """Change only the lines of the cameras whose key changed, so that the user's comments and layout are kept."""
    newline, lines = "\r\n" if "\r\n" in text else "\n", []
    for line in text.splitlines():
        entry = _parse_toml(line)
        camera = next((name for name, key in old_keys.items() if entry == {name: key}), None)
        if camera is None:
            lines.append(line)
        elif camera in new_keys:
            lines.append(line.replace(old_keys[camera], new_keys[camera]))
    lines += tomli_w.dumps({name: key for name, key in new_keys.items() if name not in old_keys}).splitlines()
    if _parse_toml(updated_text := newline.join([*lines, ""])).get("cameras") == new_keys:
        return updated_text
    # A new file, or one without a line for each camera under [cameras], such as an inline table.
    comment_lines = [f"{line}\n" for line in text.splitlines() if line.lstrip("\ufeff \t").startswith("#")]
    return "".join(comment_lines) + tomli_w.dumps(_EnrolledKeys(cameras=new_keys).model_dump())


def _parse_toml(text: str) -> dict[str, object]:
    """Return the table in `text`, or an empty one if it is not valid TOML."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(text.removeprefix("\ufeff"))
    return {}
