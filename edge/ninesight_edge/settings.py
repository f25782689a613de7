"""A node's settings file. Dataclasses declare the keys, because boards do not install pydantic."""

import difflib
import math
import tomllib
from dataclasses import MISSING, dataclass, field, fields, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from ninesight_edge import address, wire
from ninesight_edge.cameras import SOURCES, Camera
from ninesight_edge.errors import EdgeError
from ninesight_edge.paths import resolve_path
from ninesight_edge.tickets import Ticket, parse_ticket, read_private_file

FORMAT = 1
MAX_BYTES = 1_000_000
_TYPE_DESCRIPTIONS = {str: 'text in "quotes"', Path: 'a path in "quotes"', int: "an integer", bool: "true or false"}


@dataclass(frozen=True)
class NodeSettings:
    camera: str
    source: str
    host: str = ""  # default: the address in the key file
    key: Path | None = None  # default: CAMERA.key in the settings directory, if it exists
    jpeg_quality: int = 90
    pass_through: bool = False  # forward the camera's JPEG regardless of the requested size
    clock_offset_s: float = 0.0  # simulated clock offset and drift, for demonstrations and tests
    clock_drift_ppm: float = 0.0
    device: Any = field(default=None, metadata={"derived": True})  # the Settings of the source module
    ticket: Ticket | None = field(default=None, repr=False, metadata={"derived": True})

    def __post_init__(self) -> None:
        if not wire.is_valid_name(self.camera):
            raise EdgeError(f"camera must be a name of 1 to {wire.MAX_NAME} printable characters, not {self.camera!r}")
        if not 1 <= self.jpeg_quality <= 100:
            raise EdgeError(f"jpeg_quality must be from 1 to 100, not {self.jpeg_quality}")
        if abs(self.clock_offset_s) > 1e9 or abs(self.clock_drift_ppm) > 400:
            raise EdgeError(
                f"clock_offset_s ({self.clock_offset_s:g}) must be within 1e9, "
                f"and clock_drift_ppm ({self.clock_drift_ppm:g}) within 400"
            )

    def open_camera(self) -> Camera:
        camera: Camera = _import_source(self.source).open_camera(self.device)
        return camera


def load_node_settings(path: Path) -> NodeSettings:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise EdgeError("exceeds the limit of 1 MB for a TOML file. Check the path.")
        settings = _parse_settings(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
        if getattr(settings.device, "has_secret", False) and path.stat().st_mode & 0o077:
            raise EdgeError(f"other users can read the password in url. Run: chmod 600 {path}")
        return settings
    except OSError as error:
        raise EdgeError(f"{error.filename}: {error.strerror}. Check the path and its owner.") from error
    except UnicodeDecodeError as error:
        raise EdgeError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise EdgeError(
            f"{path}: not valid TOML: {error}. Text needs \"straight quotes\", a Windows path 'single quotes' and a "
            "decimal a point; retype the line if it was pasted."
        ) from error
    except EdgeError as error:
        raise EdgeError(f"{path}: {error}") from error


def _parse_settings(document: dict[str, Any], directory: Path) -> NodeSettings:
    table = {key.lower(): value for key, value in document.items()}
    if len(table) < len(document):
        raise EdgeError("a key is given twice, in different letter case; keep one")
    if (version := table.pop("format", FORMAT)) != FORMAT:
        raise EdgeError(f"this release reads format {FORMAT}, not {version!r}; upgrade Ninesight")
    known_keys = _list_keys(NodeSettings)
    if "source" in table:
        table["source"] = _convert_value("source", table["source"], Literal[SOURCES], directory)
        known_keys += _list_keys(_import_source(table["source"]).Settings)
    for key in table:
        if key not in known_keys and ("source" in table or difflib.get_close_matches(key, ["source"])):
            raise EdgeError(
                f"unknown key '{key}'; did you mean '{difflib.get_close_matches(key, known_keys, 1, 0)[0]}'?"
            )

    node = _build_dataclass(NodeSettings, table, directory)
    default_key_file = directory / f"{node.camera}.key"
    key_file = node.key or (default_key_file if default_key_file.exists() else None)
    ticket = parse_ticket(read_private_file(key_file), str(key_file)) if key_file else None
    if not (node.host or ticket):
        raise EdgeError('host is missing; add host = "tcp://127.0.0.1:5909", or enroll this board')
    host = address.normalize_address(node.host or (ticket.host if ticket else ""))
    remedy = f"run `ninesight enroll {node.camera}` on the host, and give its ticket to `ninesight-node enroll` here"
    if ticket and node.camera not in ticket.cameras:
        raise EdgeError(f"{key_file} is the key of {', '.join(ticket.cameras)}, not of {node.camera}; {remedy}")
    if not (ticket or address.is_loopback(host)):
        raise EdgeError(f"a host off loopback requires encryption, and {default_key_file} is missing; {remedy}")
    device = _build_dataclass(_import_source(node.source).Settings, table, directory)
    return replace(node, host=host, key=key_file, ticket=ticket, device=device)


def _import_source(name: str) -> ModuleType:
    try:
        return import_module(f"ninesight_edge.cameras.{name}")
    except ImportError as error:
        remedy = "Run: sudo apt install python3-opencv" if error.name == "cv2" else "Install it."
        raise EdgeError(f"the {name} source needs the module {error.name}. {remedy}") from error


def _list_keys(schema: type) -> list[str]:
    return [entry.name for entry in fields(schema) if "derived" not in entry.metadata]


def _build_dataclass(schema: type, table: dict[str, Any], directory: Path) -> Any:
    for entry in fields(schema):
        if entry.name not in table and entry.default is MISSING and entry.default_factory is MISSING:
            raise EdgeError(f"{entry.name} is missing; add it")
    hints = get_type_hints(schema)
    return schema(
        **{key: _convert_value(key, table[key], hints[key], directory) for key in _list_keys(schema) if key in table}
    )


def _convert_value(key: str, value: Any, hint: Any, directory: Path) -> Any:
    origin, options = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return _convert_value(key, value, next(option for option in options if option is not NoneType), directory)
    if origin is Literal:
        for option in options:
            if str(option).lower() == str(value).lower():
                return option
        raise EdgeError(f"{key} must be one of {', '.join(map(str, options))}, not {value!r}")
    if origin is tuple:
        if not isinstance(value, list) or len(value) != len(options):
            raise EdgeError(f"{key} must be a list of {len(options)} values, not {value!r}")
        return tuple(_convert_value(key, item, option, directory) for item, option in zip(value, options, strict=True))
    if hint is Path and isinstance(value, str):
        return resolve_path(value, directory)
    if hint is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if hint is not float and type(value) is hint:
        return value
    raise EdgeError(f"{key} must be {_TYPE_DESCRIPTIONS.get(hint, 'a number')}, not {value!r}")
