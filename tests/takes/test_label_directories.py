import pytest
from PIL import Image

from ninesight.takes.label_directories import read_label_directories
from ninesight_calibration.errors import InputError


def test_takes_are_found_among_stray_files(tmp_path, caplog):
    takes = {"wave/IMG_1.MOV": "wave", "wave/ann/2.mp4": "wave", "wave/3.mcap": "wave", "None/idle.webm": "none"}
    strays = ".DS_Store wave/._IMG_1.MOV wave/Thumbs.db wave/IMG_1.AAE wave/@eaDir/a.mp4 __MACOSX/wave/a.mp4 loose.mp4"
    for name in (*takes, *strays.split(), "wave/array/r0c0.avi", "wave/array/r0c1.avi"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(8))
    Image.new("L", (8, 8)).save(tmp_path / "wave/cover.jpg")
    (tmp_path / "wave/cycle").symlink_to(tmp_path)
    annotations = read_label_directories(tmp_path)
    assert {str(each.path.relative_to(tmp_path)): each.label for each in annotations} == takes | {"wave/array": "wave"}
    assert "cover.jpg" in caplog.text and "loose.mp4" in caplog.text


def test_unsorted_videos_are_reported_with_the_expected_layout(tmp_path):
    (tmp_path / "wave.mp4").write_bytes(bytes(8))
    with pytest.raises(InputError, match="Make one for each label"):
        read_label_directories(tmp_path)
