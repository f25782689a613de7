import re

import cv2
import numpy as np
import pytest

from ninesight.ingest.reduced_jpeg import decode_reduced_luma
from ninesight_edge import codec
from ninesight_edge.resize import downscale_image
from ninesight_edge.wire import WireError


def make_jpeg(*parameters, size=(100, 76), is_grey=False, noise=6):
    rng = np.random.default_rng(0)
    image = cv2.resize(rng.uniform(40, 215, (4, 5, 3)), size, interpolation=cv2.INTER_CUBIC)
    image = (image + rng.normal(0, noise, image.shape)).clip(0, 255).astype(np.uint8)
    return cv2.imencode(".jpg", image[..., 0] if is_grey else image, parameters)[1].tobytes()


def remove_huffman_tables(jpeg):
    return jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") :]


SAMPLING = cv2.IMWRITE_JPEG_SAMPLING_FACTOR
REGULAR_JPEGS = {
    "grey": make_jpeg(is_grey=True),
    "4:2:0": make_jpeg(),
    "4:2:2": make_jpeg(SAMPLING, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422),
    "4:4:4": make_jpeg(SAMPLING, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
    "full blocks": make_jpeg(cv2.IMWRITE_JPEG_QUALITY, 100),
    "empty blocks": make_jpeg(cv2.IMWRITE_JPEG_QUALITY, 20, noise=0),
    "optimized tables": make_jpeg(cv2.IMWRITE_JPEG_OPTIMIZE, 1),
    "restart markers": make_jpeg(cv2.IMWRITE_JPEG_RST_INTERVAL, 3),
    "no tables": remove_huffman_tables(make_jpeg()),
    "no end marker": make_jpeg()[:-2],
    "padded scan": make_jpeg()[:-2] + bytes(50) + b"\xff\xff\xd9",
}


@pytest.mark.parametrize("jpeg", REGULAR_JPEGS.values(), ids=REGULAR_JPEGS)
def test_reduced_luma_matches_libjpeg(jpeg):
    image, full_size = decode_reduced_luma(jpeg), codec.decode_jpeg(jpeg)
    assert image.shape == (19, 25)
    image, quarter_size = image[:18, :24], downscale_image(full_size[:72, :96], (24, 18)).astype(float)
    block_means = downscale_image(quarter_size, (12, 9))
    assert abs(downscale_image(image, (12, 9)) - block_means).max() < 1.5
    block_means = block_means.repeat(2, 0).repeat(2, 1)
    sharpened = block_means + (quarter_size - block_means) * 0.82 / 0.64
    assert abs(image - sharpened).mean() < 1


def test_irregular_jpegs_are_left_to_libjpeg():
    jpeg, with_restarts = REGULAR_JPEGS["4:2:0"], REGULAR_JPEGS["restart markers"]
    assert decode_reduced_luma(make_jpeg(cv2.IMWRITE_JPEG_PROGRESSIVE, 1)) is None
    assert decode_reduced_luma(make_jpeg(size=(101, 76))) is None
    for ending in b"", b"\xff\xd9", bytes(5000):
        assert decode_reduced_luma(jpeg[:-200] + ending) is None
    assert decode_reduced_luma(re.sub(rb"(?s)\xff\xd2.*?\xff\xd3", b"\xff\xd3", with_restarts, count=1)) is None


def test_corrupted_jpegs_give_an_image_none_or_a_wire_error():
    rng, outcomes = np.random.default_rng(0), set()
    for jpeg in [*REGULAR_JPEGS.values()] * 30:
        data = np.frombuffer(jpeg, np.uint8).copy()
        data[rng.integers(rng.choice([700, len(data)]), size=2) % len(data)] = rng.integers(256, size=2)
        try:
            image = decode_reduced_luma(data.tobytes())
        except WireError:
            outcomes.add("error")
        else:
            assert image is None or (4 * image.shape[1], 4 * image.shape[0]) == codec.read_jpeg_size(data.tobytes())
            outcomes.add(type(image))
    assert outcomes == {"error", type(None), np.ndarray}
