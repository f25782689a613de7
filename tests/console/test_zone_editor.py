from types import SimpleNamespace

import pytest

from ninesight.console.zone_editor import ZoneEditor, ZoneEntry
from ninesight.daemon.settings import Site
from ninesight.recognition.rules import EventRules
from ninesight_calibration.errors import InputError

PATH_ZONE = ZoneEntry(name='the "path".1', x_mm=(-600, 600), z_mm=(1800, 3000), gestures=["wave"])


def create_editor(path, text):
    path.write_bytes(text.encode())
    pipeline = SimpleNamespace(rules=EventRules(), model=SimpleNamespace(labels=["wave", "push", "none"]))
    return ZoneEditor(SimpleNamespace(site=Site.load(path), resources=SimpleNamespace(pipeline=pipeline)), path)


@pytest.mark.parametrize(
    "text",
    [
        "# keep\nlog_mb = 5",
        '\ufeff# keep\r\n[Gestures.wave]\r\nZones = ["door"]\r\n[Zones.door]\r\nx_mm = [0, 90]\r\n',
        "gestures = { push = { min_score = 0.7 } } # keep\nzones = { door = { x_mm = [0, 90] } }\n",
        "gestures.push.cooldown_s = 3 # keep\nzones.door.x_mm = [0, 90]\nlog_mb = 5\n",
        "[gestures.wave]\ncooldown_s = 3 # keep\n[clips]\nmax_mb = 1\n[gestures.push]\nmin_score = 0.7\n",
    ],
)
def test_adding_and_removing_a_zone_keeps_comments_and_other_settings(tmp_path, text):
    editor = create_editor(path := tmp_path / "site.toml", text)
    original = Site.load(path)
    editor.save_zone(PATH_ZONE)
    site = Site.load(path)
    assert site.zones[PATH_ZONE.name].z_mm == (1800, 3000) and PATH_ZONE.name in site.gestures["wave"].zones
    assert PATH_ZONE.model_dump() in [zone.model_dump() for zone in editor.zones]
    with pytest.raises(InputError, match="restricts wave"):
        editor.delete_zone(PATH_ZONE.name)

    editor.save_zone(ZoneEntry(name=PATH_ZONE.name, z_mm=(1000, 2000)))
    assert Site.load(path).zones[PATH_ZONE.name].x_mm is None
    editor.delete_zone(PATH_ZONE.name)
    site = Site.load(path)
    rules = {label: rule for label, rule in site.gestures.items() if rule.model_dump(exclude_defaults=True)}
    assert site.model_dump() | {"gestures": rules} == original.model_dump() | {"gestures": original.gestures}
    edited = path.read_bytes().decode()
    assert "# keep" in edited and edited.startswith("\ufeff") == text.startswith("\ufeff")
    assert edited.count("\r") == (edited.count("\n") if "\r" in text else 0)


def test_unknown_label_leaves_the_file_unchanged(tmp_path):
    editor = create_editor(path := tmp_path / "site.toml", "# keep\n")
    with pytest.raises(InputError, match="no label 'wvae'"):
        editor.save_zone(ZoneEntry(name="path", x_mm=(0, 500), gestures=["wvae"]))
    assert (path.read_text(), editor.zones) == ("# keep\n", [])
