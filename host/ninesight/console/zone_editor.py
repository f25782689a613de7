"""Edits zones in the site's settings file, keeping its comments, and applies them without a restart."""

import tomllib
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomlkit
from pydantic import Field, ValidationError

from ninesight.daemon.settings import Site
from ninesight.recognition.rules import EventRules, Zone
from ninesight.workflows.recording_plan import Name
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import atomic_write, lock_file

if TYPE_CHECKING:
    from ninesight.daemon.service import Daemon

_BOM = "\ufeff"


class ZoneEntry(Zone):
    name: Name
    gestures: list[str] = Field(default_factory=list)  # the labels whose `zones` list names this zone


class ZoneEditor:
    def __init__(self, daemon: Daemon, config_path: Path | None) -> None:
        self._daemon, self._config_path = daemon, config_path
        self.zones = _list_zones(daemon.site)  # those in effect, which a manual edit of the file does not change

    def save_zone(self, entry: ZoneEntry) -> None:
        """Add or replace a zone. A gesture that is left without any zone is accepted anywhere."""

        def edit_document(document: Any, site: Site) -> None:
            zone = _get_table(document, "zones", entry.name)
            _set_value(zone, "x_mm", entry.x_mm and [*map(round, entry.x_mm)])
            _set_value(zone, "z_mm", entry.z_mm and [*map(round, entry.z_mm)])
            for label in dict.fromkeys([*site.gestures, *entry.gestures]):
                names = list(site.gestures[label].zones or ()) if label in site.gestures else []
                if (label in entry.gestures) != (entry.name in names):
                    rule = _get_table(document, "gestures", label)
                    others = [name for name in names if name != entry.name]
                    _set_value(rule, "zones", [*others, entry.name] if label in entry.gestures else others)

        self._update_settings(edit_document)

    def delete_zone(self, name: str) -> None:
        def edit_document(document: Any, site: Site) -> None:
            if labels := [label for label, rule in site.gestures.items() if name in (rule.zones or ())]:
                raise InputError(f"'{name}' restricts {', '.join(labels)}. Untick that and save, then delete the zone.")
            if name in site.zones:
                zones = document[_find_key(document, "zones")]
                del zones[_find_key(zones, name, is_name=True)]

        self._update_settings(edit_document)

    def _update_settings(self, edit_document: Callable[[Any, Site], None]) -> None:
        if not (path := self._config_path):
            raise InputError("This daemon has no settings file. Run `ninesight init`, then `ninesight run`.")
        if not (pipeline := self._daemon.resources.pipeline):
            raise InputError("Zones need a calibrated rig. Finish calibrating first.")
        with lock_file(path):
            previous, original = Site.load(path), path.read_bytes().decode()
            document = tomlkit.parse(original.removeprefix(_BOM).replace("\r\n", "\n"))
            edit_document(document, previous)
            text = tomlkit.dumps(document)
            try:
                site = Site.model_validate(tomllib.loads(text))
            except (tomllib.TOMLDecodeError, ValidationError) as error:
                raise InputError(f"{path}: the edited file would be invalid. Edit its zones manually.") from error
            if pipeline.model:
                EventRules(site.gestures).check_labels(pipeline.model.labels, str(previous.model))
            with atomic_write(path) as temporary_path:
                encoding = "utf-8-sig" if original.startswith(_BOM) else "utf-8"
                temporary_path.write_text(text, encoding, newline="\r\n" if "\r\n" in original else "\n")
            pipeline.rules.replace_rules(site.gestures, site.zones)
            self.zones = _list_zones(site)


def _list_zones(site: Site) -> list[ZoneEntry]:
    return [
        ZoneEntry.model_construct(
            name=name,
            gestures=[label for label, rule in site.gestures.items() if name in (rule.zones or ())],
            **dict(zone),
        )
        for name, zone in site.zones.items()
    ]


def _find_key(table: Mapping[str, object], key: str, is_name: bool = False) -> str:
    """Return the file's spelling of `key`. Settings keys ignore letter case, and names ignore Unicode composition."""
    matches = (item for item in table if (unicodedata.normalize("NFC", item) if is_name else item.lower()) == key)
    return next(matches, key)


def _get_table(document: Any, section: str, name: str) -> Any:
    """Return the table `[section.name]`, adding it if necessary."""
    section = _find_key(document, section)
    if section not in document:
        document[section] = tomlkit.table(is_super_table=True)
    tables = document[section]
    if (name := _find_key(tables, name, is_name=True)) not in tables:
        # Among dotted keys, a new header would capture the keys that follow it.
        is_dotted = any(key and key.key == section and key.is_dotted() for key, _ in document.body)
        is_inline = is_dotted or isinstance(tables, tomlkit.items.InlineTable)
        tables[name] = tomlkit.inline_table() if is_inline else tomlkit.table()
    return tables[name]


def _set_value(table: Any, key: str, value: list | None) -> None:
    """An empty `value` removes the key."""
    if value:
        table[_find_key(table, key)] = value
    else:
        table.pop(_find_key(table, key), None)
