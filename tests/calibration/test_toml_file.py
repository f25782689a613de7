from pathlib import Path

import pytest

from ninesight import InputError, Rig
from ninesight.daemon.settings import Site

FIXTURES = Path(__file__).parents[1] / "fixtures"
RIG, SITE = ((FIXTURES / name).read_text(encoding="utf-8") for name in ("rig-1.toml", "site-1.toml"))


@pytest.fixture
def write_toml(tmp_path):
    def write_text(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        return tmp_path / "mine.toml"

    return write_text


def test_format_1_files_still_open():
    site = Site.load(FIXTURES / "site-1.toml")
    assert (site.data_dir, site.exposure.mains_hz, site.mqtt.port) == (FIXTURES / "données", 60, 1883)
    assert Rig.load(site.rig).cameras[0].focal_px == (1280, 1280)


def test_letter_case_crlf_and_a_bom_do_not_change_a_rig(write_toml):
    assert Rig.load(write_toml(RIG.upper().replace("\n", "\r\n\r\n"), "utf-8-sig")) == Rig.load(FIXTURES / "rig-1.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pitch_mm", "pich_mm", "unknown key 'pich_mm'; did you mean 'pitch_mm'"),
        ("rows = 3", "", "rows: it is missing"),
        ("[80.0, 80.0]", "80", r"pitch_mm: give a list, in \[square brackets\]"),
        ("[80.0, 80.0]", "[80.0]", "pitch_mm: value 2 of the list is missing"),
        ("[4.8, 3.6]", "[4,8, 3,6]", "sensor_mm: give 2 values, and write a decimal with a point"),
        ("6.0", "6,0", "line 4.*a decimal a point"),
        ("[1350, 3200]", "[1.35, 3.2]", "give millimetres"),
        ("rows = 3", "format = 2\nlayers = 2\nrows = 3", "reads format 1, not 2; upgrade"),
        ("rows = 3", "rows = 100", "limit of 255 cameras"),
        ("1024", "20000", "resolution.*16384"),
        pytest.param("rows = 3", "rows = 3 #" + "x" * 1_000_000, "limit of 1 MB", id="huge"),
    ],
)
def test_a_mistake_in_a_rig_is_named(write_toml, old, new, message):
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        Rig.load(write_toml(RIG.replace(old, new)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_us", "max-us", "exposure: unknown key 'max-us'; did you mean 'max_us'"),
        ("[exposure]", "# [exposure]", r"'auto'; it goes under a line \[exposure\]"),
        ("margin_s", "min_cameras", "'min_cameras'; it goes above the first"),
        ('"porch"', "\u201cporch\u201d", "line 2.*straight quotes"),
        ('"example"', "1234", 'mqtt.password: give text, in "quotes"'),
        ('"rig-1.toml"', r'"takes\new\rig.toml"', "control character.*single quotes"),
        ('"données"', r"'C:\Users\ann\data'", "Windows drive"),
    ],
)
def test_a_mistake_in_a_site_is_named(write_toml, old, new, message):
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        Site.load(write_toml(SITE.replace(old, new)))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(write_toml, encoding):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        Site.load(write_toml(SITE, encoding))


def test_a_path_from_another_machine_resolves_to_the_existing_directory(write_toml, tmp_path):
    (directory := tmp_path / "Site\u00a01" / "donne\u0301es").mkdir(parents=True)
    assert Site.load(write_toml("data_dir = 'site\u00a01\\Données'")).data_dir == directory


def test_the_site_name_is_unicode_normalized(write_toml):
    assert Site.load(write_toml('site = "Cafe\u0301"')).site == "Caf\u00e9"


def test_model_copy_discards_cached_properties():
    rig = Rig.load(FIXTURES / "rig-1.toml")
    assert (len(rig.cameras), len(rig.model_copy(update={"rows": 1}).cameras)) == (9, 3)
