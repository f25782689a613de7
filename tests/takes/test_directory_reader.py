import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ninesight import InputError
from ninesight.common.frames import FrameSet
from ninesight.takes import open_take, read_image, write_take
from ninesight.takes.sidecar_rig import load_take_rig
from tests.takes.helpers import make_noise_images, make_rig, make_uniform_image, measure_levels, save_image, save_video

RIG = make_rig()


def write_stills(directory, names, suffix=".png"):
    for index, name in enumerate(names):
        save_image(directory / f"{name}{suffix}", make_uniform_image(10 * index))
    return directory


def write_sequences(directory, count=4, names=RIG.names, suffix=".png", scale=1):
    for camera, name in enumerate(names):
        for frame in range(count):
            image = make_uniform_image(10 * (5 * camera + frame) * scale, dtype=np.uint8 if scale == 1 else np.uint16)
            save_image(directory / name / f"{frame + 8}{suffix}", image)
    return directory


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".tiff", ".bmp"])
def test_images_are_read_in_natural_order_among_unrelated_files(tmp_path, suffix):
    write_sequences(tmp_path, names=["cam2", "Cam9", "cam10"], suffix=suffix)
    for stray in (".DS_Store", "._cam2", "notes.txt", "cam2/Thumbs.db", f"cam2/._9{suffix}"):
        (tmp_path / stray).write_text("stray")
    save_image(tmp_path / "preview.png", make_uniform_image(0))
    take = open_take(tmp_path, RIG, fps=25)
    assert measure_levels(take.frame_sets()) == [[frame, 5 + frame, 10 + frame] for frame in range(4)]
    assert take.times_ns.tolist() == [0, 40_000_000, 80_000_000, 120_000_000]
    assert (len(take), take.fps, take.names) == (4, 25, RIG.names)


@pytest.mark.parametrize("scale", [257, 16, 4])
def test_16_bit_tiffs_are_scaled_by_bit_depth_or_returned_as_stored(tmp_path, scale):
    take = open_take(write_sequences(tmp_path, suffix=".tif", scale=scale), RIG, fps=30)
    assert measure_levels(take.frame_sets())[3] == [3, 8, 13]
    assert next(take.frame_sets(colour=True)).views[1][0, 0] == 50 * scale


def test_images_named_by_unix_time_are_in_time_order(tmp_path):
    write_stills(tmp_path / "r0c0", ["1798761600.125", "1798761600.25", "1798761600.5", "1798761601.0"])
    assert measure_levels(open_take(tmp_path, fps=4).frame_sets()) == [[0], [1], [2], [3]]


def test_frames_in_two_formats_are_rejected(tmp_path):
    with pytest.raises(InputError, match="two formats"):
        open_take(write_sequences(write_sequences(tmp_path), suffix=".jpg"), RIG, fps=30)


def test_directory_without_media_lists_its_contents(tmp_path):
    (tmp_path / "r0c0.h264").touch()
    with pytest.raises(InputError, match=r"contains r0c0\.h264.*MP4"):
        open_take(tmp_path, RIG)


def test_sidecar_rig_is_found_from_inside_the_take(tmp_path, monkeypatch):
    monkeypatch.chdir(write_stills(tmp_path / "wave", ["r0c0"]))
    assert load_take_rig(Path(), RIG) == RIG
    make_rig(1, 1).save(tmp_path / "wave.rig.toml")
    assert load_take_rig(Path(), RIG) == make_rig(1, 1)


def test_colour_is_rgb(tmp_path):
    save_image(
        tmp_path / "red.png",
        np.dstack([make_uniform_image(0), make_uniform_image(0), make_uniform_image(200), make_uniform_image(255)]),
    )
    assert read_image(tmp_path / "red.png", colour=True)[0, 0].tolist() == [200, 0, 0]
    assert read_image(tmp_path / "red.png")[0, 0] == 60


@pytest.mark.parametrize(
    ("files", "rig_names"),
    [
        (["z_R0C0", "y_r00c01", "x-r0_c2"], None),
        (["west", "Mitté", "east"], ["west", "mitte\u0301", "east"]),
        (["r0c0", "r0c1", "r0c2"], ["west", "middle", "east"]),
        (["r0c2", "r0c1", "r0c0"], ["r0c2", "r0c1", "r0c0"]),
    ],
)
def test_file_names_determine_camera_positions(tmp_path, files, rig_names):
    take = open_take(write_stills(tmp_path, [*files, "a preview"]), make_rig(names=rig_names))
    assert measure_levels(take.frame_sets()) == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["r0c0", "r0c2", "preview"], "r0c1 is missing"),
        (["a", "b"], "needs 3 cameras, and there are 2"),
        (["r0c1", "r0c2", "r0c3"], "r0c3 lies outside a 1x3 rig"),
        (["r0c0", "r0c1", "r0c2", "r0c2 copy"], None),
        (["a_r0c0", "a_r0c1", "a_r0c2", "b_r0c2"], "more than one file for camera r0c2"),
        ([], "no videos or images"),
    ],
)
def test_files_that_mismatch_the_rig_are_rejected(tmp_path, files, message):
    write_stills(tmp_path, files)
    if message is None:
        assert measure_levels(open_take(tmp_path, RIG).frame_sets()) == [[0, 1, 2]]
        return
    with pytest.raises(InputError, match=message):
        open_take(tmp_path, RIG)


@pytest.mark.parametrize(("size", "message"), [((64, 36), "different aspect ratio"), ((32, 24), "may be cropped")])
def test_aspect_or_size_mismatch_is_rejected_only_with_a_rig(tmp_path, size, message):
    save_image(write_stills(tmp_path, RIG.names) / "r0c2.png", make_uniform_image(0, size))
    with pytest.raises(InputError, match=rf"r0c2\.png.*{message}"):
        list(open_take(tmp_path, RIG).frame_sets())
    assert next(open_take(tmp_path).frame_sets()).views[2].shape == size[::-1]


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_truncated_image_is_rejected(tmp_path, suffix, kept):
    path = tmp_path / f"a{suffix}"
    save_image(path, make_noise_images(1)[0])
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match="truncated"):
        read_image(path)


def test_image_size_and_camera_count_limits_are_enforced(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 12000 12000 255\n")
    with pytest.raises(InputError, match="80 megapixels"):
        read_image(tmp_path / "huge.pgm")
    with pytest.raises(InputError, match="limit of 255"):
        open_take(write_stills(tmp_path, ["r999999c999999"]))


def test_set_size_file_size_and_frame_count_limits_are_enforced(tmp_path):
    for camera in range(200):
        save_image(tmp_path / "set" / f"{camera}.png", make_uniform_image(0, (64, 48) if camera else (2000, 1500)))
    with pytest.raises(InputError, match="500 megapixels together"):
        next(open_take(tmp_path / "set").frame_sets())
    os.truncate(tmp_path / "set" / "1.png", 2 * 10**9)
    with pytest.raises(InputError, match="limit of 1 GB"):
        read_image(tmp_path / "set" / "1.png")

    save_video(video := tmp_path / "long.avi", make_noise_images(2))
    content = video.read_bytes()
    count_at = content.index(b"strh") + 40
    video.write_bytes(content[:count_at] + (6_000_000).to_bytes(4, "little") + content[count_at + 4 :])
    with pytest.raises(InputError, match="limit of 5,000,000 frames"):
        open_take(video)


def test_images_without_a_frame_rate_are_rejected(tmp_path):
    with pytest.raises(InputError, match="--fps"):
        open_take(write_sequences(tmp_path), RIG)
    assert len(open_take(tmp_path, RIG, timed=False)) == 4


def test_missing_images_leave_gaps(tmp_path):
    write_sequences(tmp_path)
    for lost in ("r0c0/8.png", "r0c1/9.png", "r0c2/10.png"):
        (tmp_path / lost).unlink()
    expected = [[None, 5, 10], [1, None, 11], [2, 7, None], [3, 8, 13]]
    assert measure_levels(open_take(tmp_path, RIG, fps=30).frame_sets()) == expected


@pytest.mark.parametrize(
    "text",
    [
        "time_s\n5\n5.1\n5.2\n5.3",
        "\ufeffMy take\r\n\r\nFrame;Time (ms)\r\n0;0,0\r\n1;100\r\n2;200\r\n3;300\r\n;\r\n",
        "timestamp_ns\n" + "\n".join(f"1798761600{tenth}00000001" for tenth in range(4)),
        "cam_id,frame_time\n" + "\n".join(f"{camera},0.{tenth}" for tenth in range(4) for camera in range(3)),
        "r0c0,r0c1,r0c2\n0.01,0,0\n0.11,0.1,0.1\n0.21,0.2,0.2\n0.31,0.3,0.3",
    ],
)
def test_timestamp_table_layouts_give_the_same_times(tmp_path, text):
    (write_sequences(tmp_path) / "Timestamps.csv").write_text(text, encoding="utf-8")
    take = open_take(tmp_path, RIG, fps=99)
    assert take.times_ns.tolist() == [0, 100_000_000, 200_000_000, 300_000_000]
    assert measure_levels(take.frame_sets(start_s=0.1, end_s=0.2)) == [[1, 6, 11], [2, 7, 12]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_s\n0\n1", "2 times for r0c0's 4 frames"),
        ("time_s\n0\n2\n1\n3", "line 4.*increasing"),
        ("time\n0\n33\n67\n100", "unit is unclear"),
        ("camera,time_s\nr0c0,0\nr0c0,1\nr0c0,2\nr0c0,3", "no times for r0c1"),
        ("0\n1\n2\n3", "no row of headings"),
    ],
)
def test_invalid_timestamps_are_rejected(tmp_path, text, message):
    (write_sequences(tmp_path) / "timestamps.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        open_take(tmp_path, RIG)


def test_rates_and_lengths_are_aligned_by_time(tmp_path, caplog):
    save_video(tmp_path / "r0c0.mkv", [make_uniform_image(10 * frame) for frame in range(12)], 30)
    save_video(tmp_path / "r0c1.avi", [make_uniform_image(10 * frame) for frame in range(6)], 30)
    save_video(tmp_path / "r0c2.mp4", [make_uniform_image(20 * frame) for frame in range(6)], 15)
    levels = measure_levels(open_take(tmp_path, RIG).frame_sets())
    assert [views[:2] for views in levels] == [[frame, frame if frame < 6 else None] for frame in range(12)]
    assert all(abs(views[2] - frame) <= 1 for frame, views in enumerate(levels))
    assert "r0c1.avi has no image for 6 of 12 frames" in caplog.text


def test_written_take_round_trips_with_gaps_and_depth(tmp_path):
    colour = np.dstack([make_uniform_image(200), make_uniform_image(100), make_uniform_image(0)])
    sets = [
        FrameSet(
            0,
            [make_uniform_image(10 * n), None if n == 2 else make_uniform_image(50), make_uniform_image(90)],
            make_uniform_image(2000 + n, dtype=np.uint16),
            colour,
        )
        for n in range(6)
    ]
    write_take(tmp_path / "take", RIG.names, sets, 30000 / 1001)
    take = open_take(tmp_path / "take", RIG)
    read = list(take.frame_sets())
    assert measure_levels(read) == measure_levels(sets)
    assert [frame_set.depth_mm[0, 0] for frame_set in read] == list(range(2000, 2006))
    assert take.fps == pytest.approx(29.97, abs=0.001)
    assert np.allclose(next(take.frame_sets(colour=True)).depth_colour, colour, atol=2)
    assert next(take.frame_sets(depth=False)).depth_mm is None
    with pytest.raises(InputError, match="already exists"):
        write_take(tmp_path / "take", RIG.names, sets, 30)
    with pytest.raises(InputError, match="no frame lies between"):
        take.frame_sets(start_s=9)
    assert [path.name for path in tmp_path.iterdir()] == ["take"]


def test_8_bit_depth_is_refused(tmp_path):
    save_image(write_stills(tmp_path, RIG.names) / "depth" / "0.png", make_uniform_image(9))
    with pytest.raises(InputError, match="not a depth map"):
        list(open_take(tmp_path, RIG).frame_sets())


@pytest.mark.parametrize(
    ("name", "cameras", "sets"),
    [
        ("rendered-3x3", 9, 1),
        ("dolls-3x3", 9, 1),
        ("toys-3x3", 9, 1),
        ("array-chessboard", 5, 5),
        ("stereo-chessboard", 2, 14),
        ("charuco-4-cameras", 4, 57),
    ],
)
def test_real_directories_have_the_expected_cameras_and_sets(real_data, name, cameras, sets):
    take = open_take(real_data / name, timed=False)
    assert len(take) == sets
    assert [view.ndim for view in next(take.frame_sets()).views] == [2] * cameras


@pytest.mark.parametrize(
    "template", ["col{c}_row{r}", "c{c}r{r}", "Row {r}, Column {c}", "x{c}_y{r}", "cam_col{c1}-row{r1}"]
)
@pytest.mark.parametrize("grid", [(2, 3), None])
def test_column_first_and_spelled_out_positions_are_not_transposed(tmp_path, template, grid):
    write_stills(tmp_path, [template.format(r=r, c=c, r1=r + 1, c1=c + 1) for r, c in np.ndindex(2, 3)])
    assert measure_levels(open_take(tmp_path, grid=grid).frame_sets()) == [[0, 1, 2, 3, 4, 5]]


def test_times_in_names_pair_irregular_frames_and_need_no_rate(tmp_path):
    times_ms = [0, 400, 500, 900, 1300, 1400]
    for camera, dropped in enumerate((2, 4)):
        for index in {*range(6)} - {dropped}:
            name = f"cam{camera}/{1798761600000 + times_ms[index] + 3 * camera}.png"
            save_image(tmp_path / name, make_uniform_image(10 * index))
    take = open_take(tmp_path, timed=False)
    assert measure_levels(take.frame_sets()) == [[0, 0], [1, 1], [None, 2], [3, 3], [4, None], [5, 5]]
    assert (open_take(tmp_path).times_ns // 10**6).tolist() == times_ms


def test_size_change_in_a_sequence_is_scaled_or_named(tmp_path):
    for index, size in enumerate([(64, 48), (32, 24), (48, 64)]):
        save_image(tmp_path / "cam" / f"{index}.png", make_uniform_image(0, size))
    frame_sets = open_take(tmp_path, grid=(1, 1), fps=30).frame_sets()
    assert [next(frame_sets).views[0].shape for _ in range(2)] == [(48, 64)] * 2
    with pytest.raises(InputError, match="cam: the images change from 64x48 to 48x64"):
        next(frame_sets)


@pytest.mark.parametrize(("sensor_pixels", "expected_corner"), [(True, 200), (False, 0)])
def test_exif_orientation_is_treated_as_in_the_calibration_of_the_rig(tmp_path, sensor_pixels, expected_corner):
    image = Image.fromarray(make_uniform_image(0))
    image.putpixel((0, 0), 200)
    image.getexif()[274] = 3  # rotated by 180 degrees
    for name in RIG.names:
        image.save(tmp_path / f"{name}.png", exif=image.getexif())
    intervals = {"pitch_mm_95": (0, 0), "focal_length_mm_95": 0, "sensor_mm_95": (0, 0)}
    measured = {"board": "", "poses": 12, "rms_px": 0.1, "sensor_pixels": sensor_pixels, **intervals}
    (frame_set,) = open_take(tmp_path, RIG.model_copy(update={"measured": measured})).frame_sets()
    assert frame_set.views[0][0, 0] == expected_corner
