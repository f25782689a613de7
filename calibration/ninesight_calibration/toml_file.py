"""Read hand-written TOML files into validated models, with specific error messages."""

import difflib
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from ninesight_calibration.errors import InputError

MAX_BYTES = 1_000_000  # a calibrated rig of 255 cameras needs about 200 kB


class TomlTable(BaseModel):
    """A TOML table with case-insensitive keys. Validation errors name misspelt or misplaced keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, table: Any, info: ValidationInfo) -> Any:
        if not isinstance(table, dict):
            return table
        normalized, fields = {key.lower(): value for key, value in table.items()}, cls.model_fields
        if len(normalized) < len(table):
            raise ValueError("a key is given twice, in different letter case; keep one")
        # Checked first, because a later format may have keys that are unknown to this release.
        if (
            "format" in normalized
            and "format" in fields
            and normalized["format"] != (supported_format := fields["format"].default)
        ):
            raise ValueError(
                f"this release reads format {supported_format}, not {normalized['format']!r}; upgrade Ninesight"
            )
        for key in normalized:
            if key not in fields:
                nearest = difflib.get_close_matches(key, fields, n=1, cutoff=0)[0]
                location = (info.context or {}).get(key)
                hint = f"it goes {location}" if location else f"did you mean '{nearest}'?"
                raise ValueError(f"unknown key '{key}'; {hint}")
        return normalized


def read_toml[T: TomlTable](path: Path, schema: type[T]) -> T:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: exceeds the limit of 1 MB for a TOML file. Check that it is the right one.")
        return schema.model_validate(
            tomllib.loads(path.read_text(encoding="utf-8-sig")), context=_describe_key_locations(schema)
        )
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path}: not valid TOML: {error}. Text needs \"straight quotes\", a Windows path 'single quotes' and a "
            "decimal a point; retype the line if it was pasted."
        ) from error
    except ValidationError as error:
        raise InputError(f"{path}: {'; '.join(map(_format_error, error.errors()))}") from error


def _describe_key_locations(schema: type[TomlTable]) -> dict[str, str]:
    """Map each key to its location in the file. A line that is appended to a file belongs to its last table."""
    tables = [
        (key, name)
        for name, field in schema.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation))
        if isinstance(kind, type) and issubclass(kind, TomlTable)
        for key in kind.model_fields
    ]
    table_counts = Counter(key for key, _ in tables)
    locations = {key: f"under a line [{name}]" for key, name in tables if table_counts[key] == 1}
    return locations | dict.fromkeys(schema.model_fields, "above the first [table]")


def _format_error(error: Mapping[str, Any]) -> str:
    keys, kind, text = error["loc"], error["type"], error["msg"].removeprefix("Value error, ")
    if kind == "missing" and isinstance(keys[-1], int):
        keys, text = keys[:-1], f"value {keys[-1] + 1} of the list is missing"
    elif kind == "missing":
        text = "it is missing, so add it"
    elif kind == "too_long":
        text = f"give {error['ctx']['max_length']} values, and write a decimal with a point"
    elif kind == "tuple_type":
        text = "give a list, in [square brackets]"
    elif kind == "string_type":
        text = 'give text, in "quotes"'
    return ": ".join(filter(None, [".".join(map(str, keys)), text]))
