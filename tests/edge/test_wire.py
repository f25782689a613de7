from contextlib import suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ninesight_edge import codec, wire
from ninesight_edge.resize import downscale_image
from tests.loopback import TEXTURE, make_frame

MESSAGES = [
    make_frame(crop=(0, 0, 16, 12), exposure_us=4000, gain=1.5, time_ns=-5, pixels=bytes(range(48))),
    wire.Status("dépth", 2**62, 3, 4, "unplugged", "undervoltage", 61.5, True),
    wire.Request("r0c0", 5, (160, 120), True, 10_000, 2.0),
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=5,
)


def parse_and_decode(data):
    with suppress(wire.WireError):
        message = wire.unpack_message(data)
        if isinstance(message, wire.Frame):
            assert codec.decode_frame(message).shape == message.size[::-1]


def test_version_1_encoding_matches_the_fixture():
    stored = (Path(__file__).parents[1] / "fixtures" / "wire-1.hex").read_text().split()
    assert [wire.unpack_message(bytes.fromhex(line)) for line in stored] == MESSAGES
    assert [wire.pack_message(message).hex() for message in MESSAGES] == stored


@settings(max_examples=200)
@given(st.sampled_from(MESSAGES), st.integers(0, 14), VALUES)
def test_arbitrary_field_value_parses_or_raises_wire_error(message, index, value):
    fields = msgpack.unpackb(wire.pack_message(message))
    fields[index % len(fields)] = value
    parse_and_decode(msgpack.packb(fields))


def test_corrupted_bytes_parse_or_raise_wire_error():
    rng = np.random.default_rng(0)
    jpeg = make_frame(native=(40, 30), size=(40, 30), encoding="jpeg", pixels=codec.encode_jpeg(TEXTURE[:30, :40], 90))
    for message in [*MESSAGES, jpeg] * 1000:
        data = np.frombuffer(wire.pack_message(message), np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
        parse_and_decode(data.tobytes())


@pytest.mark.parametrize("changes", [{"pixels": bytes(47)}, {"encoding": "depth16"}, {"encoding": "jpeg"}])
def test_pixels_must_match_their_header(changes):
    with pytest.raises(wire.WireError):
        codec.decode_frame(make_frame(**changes))


def test_jpeg_padding_is_accepted():
    jpeg = codec.encode_jpeg(TEXTURE, 90)
    assert np.array_equal(codec.decode_jpeg(jpeg[:-2] + b"\1" * 40 + jpeg[-2:]), codec.decode_jpeg(jpeg))


@pytest.mark.parametrize("size", [(20, 15), (40, 30), (50, 38), (160, 120), (320, 240)])
def test_jpeg_downscaling_approximates_full_decoding(size):
    jpeg = codec.encode_jpeg(TEXTURE, 90)
    small, exact = codec.downscale_jpeg(jpeg, size), downscale_image(codec.decode_jpeg(jpeg), size)
    assert abs(small.astype(int) - exact).mean() < 0.6
