import pytest
from PIL import Image

from ninesight.takes import open_take
from ninesight.takes.media import MediaType, identify_media
from tests.takes.helpers import make_noise_images, make_rig, make_uniform_image, measure_levels, save_image, save_video


@pytest.mark.parametrize(
    ("name", "format_name"),
    [("a.jfif", "JPEG"), ("a", "JPEG"), ("a.dat", "PNG"), ("a.mp4", "PNG"), ("a.tga", "TGA"), ("a.gif", "GIF")],
)
def test_image_is_identified_and_read_by_content(tmp_path, name, format_name):
    Image.fromarray(make_uniform_image(70)).save(tmp_path / name, format_name)
    assert identify_media(tmp_path / name) is MediaType.IMAGE
    assert measure_levels(open_take(tmp_path).frame_sets()) == [[7]]


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("a.mts", "libx264", "yuv420p"),
        ("a.flv", "flv", "yuv420p"),
        ("a.mjpeg", "mjpeg", "yuvj420p"),
        ("a.y4m", "wrapped_avframe", "yuv420p"),
        ("a.gif", "gif", "rgb8"),
    ],
)
def test_video_is_identified_and_read_by_content(tmp_path, name, codec, pix_fmt):
    save_video(tmp_path / name, make_noise_images(4), codec=codec, pix_fmt=pix_fmt)
    assert len([*open_take(tmp_path, fps=30).frame_sets()]) == 4


def test_skipped_files_are_named_except_text_and_system_files(tmp_path, caplog):
    for name in ("r0c0/0.png", "r0c0/1.png", "preview.png"):
        save_image(tmp_path / name, make_uniform_image(0))
    for name in ("r0c0/2.raw", "r0c0/Thumbs.db"):
        (tmp_path / name).write_bytes(bytes(99))
    (tmp_path / "notes.txt").write_text("Recorded at noon.\n" * 99)
    assert len(open_take(tmp_path, make_rig(1, 1), fps=30)) == 2
    assert caplog.messages == [f"{tmp_path}: skipped preview.png.", f"{tmp_path / 'r0c0'}: skipped 2.raw."]


def test_container_is_preferred_to_the_raw_stream_beside_it(tmp_path):
    for name, count in (("r0c0.h264", 2), ("r0c0.mp4", 3)):
        save_video(tmp_path / name, make_noise_images(count), codec="libx264")
    assert len(open_take(tmp_path)) == 3
