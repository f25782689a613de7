"""The wire format and the JPEG codec, with the newest libraries and with the oldest that the edge wheel allows."""

import io
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ninesight_edge
from tests.loopback import TEXTURE

ROOT = Path(__file__).parents[2]
DECODE_SCRIPT = """
import sys, numpy as np
from pathlib import Path
from ninesight_edge import codec, wire
for path in Path(sys.argv[1]).glob("*.jpg"):
    try:
        data = path.read_bytes()
        images = codec.decode_jpeg(data), codec.decode_jpeg(data, colour=True), codec.downscale_jpeg(data, (20, 15))
        np.savez(path.with_suffix(""), *images)
    except wire.WireError as error:
        assert error.reason == "garbled"
"""
PACK_SCRIPT = """
from ninesight_edge import wire
for byte_count in (10, 100_000, 5_000_000):
    frame = wire.Frame("a", 1, 1, 0, 0, (8, 6), (), 0, 0.0, (8, 6), "mono8", b"x" * byte_count)
    assert wire.unpack_message(wire.pack_message(frame)) == frame
"""


def run_script(python, *arguments):
    # PYTHONMALLOC=debug overwrites freed memory, so that a use after free cannot pass by chance.
    environment = os.environ | {"PYTHONPATH": str(Path(ninesight_edge.__file__).parents[1]), "PYTHONMALLOC": "debug"}
    subprocess.run([python, "-c", *arguments], env=environment, check=True)


def encode_jpeg(**options):
    stream = io.BytesIO()
    Image.fromarray(TEXTURE).convert("RGB").save(stream, "JPEG", quality=90, subsampling="4:2:2", **options)
    return stream.getvalue()


def test_slim_environment_pins_the_lower_bounds():
    dependencies = tomllib.loads((ROOT / "edge/pyproject.toml").read_text())["project"]["dependencies"]
    script = (ROOT / ".ci/devices").read_text()
    assert [dependency for dependency in dependencies if dependency.replace(">=", "==") not in script] == []


def test_packed_message_outlives_its_packer():
    """Uses Debian's msgpack 1.0.3: PyPI's installs without its C extension on Python 3.11."""
    if not any(Path("/usr/lib/python3/dist-packages/msgpack").glob("_cmsgpack*")):
        pytest.skip("needs python3-msgpack, which .ci/devices installs")
    run_script("/usr/bin/python3", PACK_SCRIPT)


@pytest.mark.parametrize("python", [sys.executable, ROOT / ".venv/slim/bin/python"], ids=["newest", "oldest"])
def test_webcam_framing_decodes_exactly_and_lost_data_is_rejected(python, tmp_path):
    if not Path(python).exists():
        pytest.skip("needs the board's environment, which .ci/devices makes")
    jpeg, restart_jpeg, progressive_jpeg = encode_jpeg(), encode_jpeg(restart_marker_rows=1), encode_jpeg(progressive=1)
    scan_index, middle_index, padding = jpeg.index(b"\xff\xda"), len(jpeg) // 2, b"\1" * 40
    padded_header = jpeg[:scan_index] + bytes(7) + jpeg[scan_index:]
    padded_restart = restart_jpeg.replace(b"\xff\xd1", padding + b"\xff\xd1", 1)
    valid = {
        "standard": jpeg,
        "progressive": progressive_jpeg,
        "no_end_marker": jpeg[:-2],
        "no_end_marker_zero_filled": jpeg[:-2] + bytes(999),
        "zeroed_scan_parameters": jpeg[: scan_index + 11] + bytes(3) + jpeg[scan_index + 14 :],
        "padded_header": padded_header,
        "padded_first_segment": jpeg[:2] + bytes(3) + jpeg[2:],
        "padded_scan": jpeg[:-2] + padding + jpeg[-2:],
        "padded_restart": padded_restart,
        "trailing_bytes": jpeg + padding,
    }
    damaged = {
        "truncated": jpeg[:middle_index],
        "truncated_zero_filled": jpeg[:middle_index] + bytes(len(jpeg)),
        "truncated_padded_header": padded_header[:middle_index] + jpeg[-2:],
        "truncated_padded_restart": padded_restart[:middle_index],
        "truncated_progressive": progressive_jpeg[: progressive_jpeg.rindex(b"\xff\xda")],
        "missing_middle": jpeg[: middle_index // 2] + jpeg[middle_index:],
        "header_only": jpeg[:scan_index],
    }
    for name, data in (valid | damaged).items():
        (tmp_path / f"{name}.jpg").write_bytes(data)

    run_script(python, DECODE_SCRIPT, tmp_path)

    decoded = {path.stem: [*np.load(path).values()] for path in tmp_path.glob("*.npz")}
    assert decoded.keys() == valid.keys()
    assert abs(decoded["standard"][0].astype(int) - TEXTURE).mean() < 3
    for name, images in decoded.items():
        assert all(map(np.array_equal, images, decoded["standard"], strict=True)), name
