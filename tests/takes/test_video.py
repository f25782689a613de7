from fractions import Fraction

import av
import numpy as np
import pytest

from ninesight import InputError
from ninesight.takes import open_take
from tests.takes.helpers import copy_stream, make_noise_images, make_rig, make_uniform_image, measure_levels, save_video

ENCODINGS = {
    "mpeg4.avi": {"bf": "2", "g": "6"},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "h264.mp4": {"codec": "libx264", "g": "6"},
    "streamable.mp4": {"codec": "libx264", "container": {"movflags": "faststart"}},
    "h264.mkv": {"codec": "libx264", "g": "6"},
    "grey.mkv": {"codec": "ffv1", "pix_fmt": "gray"},
    "ten-bit.mkv": {"codec": "ffv1", "pix_fmt": "yuv420p10le"},
}


def read_video(path):
    return [frame_set.views[0] for frame_set in open_take(path).frame_sets()]


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_container_gives_the_same_levels_and_times(tmp_path, name):
    save_video(tmp_path / name, [make_uniform_image(10 * frame) for frame in range(26)], 25, **ENCODINGS[name])
    take = open_take(tmp_path / name)
    assert take.times_ns.tolist() == [40_000_000 * frame for frame in range(26)]
    assert [frame.mean() for frame in read_video(tmp_path / name)] == pytest.approx(range(0, 260, 10), abs=2)
    assert measure_levels(take.frame_sets(start_s=0.56, end_s=0.64)) == [[14], [15], [16]]


def test_non_utf_8_metadata_is_accepted(tmp_path):
    save_video(path := tmp_path / "a.avi", make_noise_images(2))
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Café".encode("cp1252")))
    assert len(read_video(path)) == 2


def test_colour_mode_preserves_bit_depth_and_channels(tmp_path):
    save_video(tmp_path / "deep.mkv", [make_uniform_image(40001, dtype=np.uint16)], codec="ffv1", pix_fmt="gray16le")
    assert next(open_take(tmp_path / "deep.mkv").frame_sets(colour=True)).views[0][0, 0] == 40001
    save_video(
        tmp_path / "red.mp4", [np.dstack([make_uniform_image(200), make_uniform_image(0), make_uniform_image(0)])]
    )
    red = next(open_take(tmp_path / "red.mp4").frame_sets(colour=True)).views[0]
    assert red[0, 0] == pytest.approx([200, 0, 0], abs=4)


@pytest.mark.parametrize("name", ENCODINGS)
def test_truncation_raises_unless_no_frame_is_lost(tmp_path, name):
    path = tmp_path / name
    save_video(path, make_noise_images(12), **ENCODINGS[name])
    content, error_count = path.read_bytes(), 0
    for length in range(0, len(content), len(content) // 40):
        path.write_bytes(content[:length])
        try:
            assert len(read_video(path)) == 12
        except InputError as error:
            assert f"{name}: the video is truncated" in str(error)
            error_count += 1
    assert error_count > 30


@pytest.mark.parametrize("name", ENCODINGS)
def test_zeroed_bytes_raise_damage_error(tmp_path, name):
    path = tmp_path / name
    save_video(path, make_noise_images(12), **ENCODINGS[name])
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
    path.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        read_video(path)


def test_real_avi_with_b_frames_has_the_right_count_and_rate(real_data):
    take = open_take(real_data / "arm-gestures-rgb" / "wave_s1_t3.avi")
    assert (len(list(take.frame_sets())), round(take.fps, 2)) == (85, 29.97)


OPEN_GOP_ENCODINGS = {
    "h264": {"codec": "libx264", "x264-params": "open-gop=1:keyint=8:bframes=3:b-adapt=0:scenecut=0:repeat-headers=1"},
    "mpeg2": {"codec": "mpeg2video", "g": "8", "bf": "2", "sc_threshold": "1000000000"},
}


@pytest.mark.parametrize("encoding", OPEN_GOP_ENCODINGS)
@pytest.mark.parametrize(("suffix", "offset"), [("mp4", 0), ("mkv", 0), ("ts", 0), ("ts", 5)])
def test_open_gop_cut_gives_the_frames_that_ffmpeg_decodes(tmp_path, encoding, suffix, offset):
    images = [make_uniform_image(10 * index) for index in range(25)]
    save_video(tmp_path / f"full.{suffix}", images, 25, **OPEN_GOP_ENCODINGS[encoding])
    path = copy_stream(tmp_path / f"full.{suffix}", tmp_path / f"cut.{suffix}", 1, offset)
    with av.open(str(path)) as container:
        expected = [[round(frame.to_ndarray(format="rgb24").mean() / 10)] for frame in container.decode(video=0)]
    take = open_take(path)
    assert measure_levels(take.frame_sets()) == expected
    assert take.times_ns.tolist() == [40_000_000 * index for index in range(len(expected))]
    assert measure_levels(take.frame_sets(start_s=0.2)) == expected[5:]


def test_edit_list_that_trims_the_end_is_not_truncation(tmp_path):
    save_video(path := tmp_path / "a.mp4", make_noise_images(50), 25, g="5")
    content = bytearray(path.read_bytes())
    offset = content.rindex(b"elst") + 12
    content[offset : offset + 4] = (int.from_bytes(content[offset : offset + 4]) // 5).to_bytes(4)
    path.write_bytes(content)
    assert len(read_video(path)) == 10


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_display_matrix_rotates_anticlockwise_then_mirrors(tmp_path, degrees, is_mirrored):
    save_video(tmp_path / "stored.mp4", make_noise_images(2))

    def set_rotation(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    path = copy_stream(tmp_path / "stored.mp4", tmp_path / "tagged.mp4", configure_stream=set_rotation)
    rotated = np.rot90(read_video(tmp_path / "stored.mp4")[1], degrees // 90)
    assert np.array_equal(read_video(path)[1], rotated[:, ::-1] if is_mirrored else rotated)


def test_non_square_pixels_are_stretched_unless_the_rig_has_the_stored_shape(tmp_path):
    save_video(tmp_path / "stored.mp4", make_noise_images(1))

    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(3, 2)

    path = copy_stream(tmp_path / "stored.mp4", tmp_path / "wide.mp4", configure_stream=set_aspect_ratio)
    assert read_video(path)[0].shape == (48, 96)
    assert next(open_take(path, make_rig(1, 1)).frame_sets()).views[0].shape == (48, 64)


def test_resolution_change_is_scaled_to_the_first_size(tmp_path, caplog):
    for name, image in (("a", make_uniform_image(50)), ("b", make_uniform_image(90, (32, 24)))):
        save_video(tmp_path / f"{name}.h264", [image] * 30, codec="libx264")
    (path := tmp_path / "joined.h264").write_bytes(b"".join((tmp_path / f"{n}.h264").read_bytes() for n in "ab"))
    frame_sets = [*open_take(path, fps=30).frame_sets()]
    assert {frame_set.views[0].shape for frame_set in frame_sets} == {(48, 64)}
    assert measure_levels(frame_sets) == [[5]] * 30 + [[9]] * 30
    assert "frame 30 is 32x24" in caplog.text


@pytest.mark.parametrize(("name", "header"), [("a.pts", "# timecode format v2"), ("timestamps.csv", "time_ms")])
def test_raw_stream_uses_the_times_beside_it_and_never_a_default_rate(tmp_path, name, header):
    save_video(path := tmp_path / "a.h264", [make_uniform_image(10 * index) for index in range(4)], codec="libx264")
    with pytest.raises(InputError, match=r"--fps, or add a\.pts"):
        open_take(path)
    (tmp_path / name).write_text(f"{header}\n5.0\n15.5\n45.0\n55.0\n")
    for take in (open_take(path), open_take(tmp_path)):
        assert take.times_ns.tolist() == [0, 10_500_000, 40_000_000, 50_000_000]
        assert measure_levels(take.frame_sets()) == [[0], [1], [2], [3]]
    (tmp_path / name).write_text(f"{header}\n5.0\n15.5\n")
    with pytest.raises(InputError, match="2 times for"):
        open_take(path)


def test_thermal_counts_share_one_range_across_frames(tmp_path):
    images = [make_uniform_image(5761 + 15 * index, dtype=np.uint16) for index in range(18)]
    save_video(tmp_path / "a.mkv", images, codec="ffv1", pix_fmt="gray16le")
    assert [image[0, 0] for image in read_video(tmp_path / "a.mkv")] == [*range(0, 256, 15)]


def test_transparent_pixels_of_a_video_are_black(tmp_path):
    rgba = np.full((48, 64, 4), 200, np.uint8)
    rgba[..., 3] = np.where(np.arange(64) < 32, 0, 255)
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream("qtrle", 25, width=64, height=48, pix_fmt="argb")
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(rgba, "rgba")), *stream.encode()])
    assert read_video(tmp_path / "a.mov")[0][0, [0, 63]].tolist() == [0, 200]


def test_sparse_reads_seek_to_the_right_frames(tmp_path):
    save_video(tmp_path / "a.mp4", [make_uniform_image(2 * index) for index in range(120)], codec="libx264", g="12")
    views = open_take(tmp_path / "a.mp4").read_views(0, [1, 50, 51, 119])
    assert [view.mean() for view in views] == pytest.approx([2, 100, 102, 238], abs=1.1)
