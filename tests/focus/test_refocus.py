import json

import cv2
import numpy as np
import pytest

from ninesight import InputError, Rig, refocus
from ninesight.focus.geometry import compute_parallax_px_mm
from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.takes import read_image, write_take
from ninesight_calibration.camera import Camera
from tests.command_runner import run_json_command


def make_ideal_rig(rows=3, cols=3):
    return Rig(
        rows=rows,
        cols=cols,
        pitch_mm=(80, 50),
        focal_length_mm=6,
        sensor_mm=(4.8, 3.6),
        resolution=(160, 120),
        working_distance_mm=(1350, 3200),
    )


def render_plane(camera, depth_mm):
    """The camera's image of a smooth pattern on the plane at `depth_mm`."""
    rays = camera.unproject_pixels(camera.make_pixel_grid())
    x, y, _ = np.moveaxis(camera.position_mm + rays * (depth_mm - camera.position_mm[2]) / rays[..., 2:], -1, 0)
    return np.rint(128 + 50 * np.sin(x / 35) + 50 * np.cos(y / 45 + x / 200)).astype(np.uint8)


def compute_rms_error(a, b):
    height, width = a.shape[:2]
    return np.sqrt(np.mean((a - b.astype(float))[height // 4 : -height // 4, width // 4 : -width // 4] ** 2))


@pytest.mark.parametrize("fusion", ["mean", "median", "clear"])
@pytest.mark.parametrize(
    "rig", [make_ideal_rig(), make_ideal_rig(1, 1), make_ideal_rig(2, 5), simulated_rig(resolution=(160, 120), flaws=2)]
)
def test_the_focused_plane_is_registered_with_the_reference_view(rig, fusion):
    rig = rig.model_copy(update={"camera": [camera.model_copy(update={"gain": 1.0}) for camera in rig.camera]})
    views = np.stack([render_plane(camera, 2100) for camera in rig.cameras])
    assert compute_rms_error(refocus(views, rig, 2100, fusion), views[rig.reference]) < 1.5
    assert len(views) == 1 or compute_rms_error(refocus(views, rig, 1400, "mean"), views[rig.reference]) > 5


@pytest.mark.parametrize("fusion", ["mean", "median", "clear"])
def test_16_bit_colour_views_of_another_size_fuse_without_the_reference_view(fusion):
    rig = make_ideal_rig()
    grey_views = [render_plane(camera.scale_to_size((400, 300)), 2000).astype(np.uint16) for camera in rig.cameras]
    views = [np.dstack([grey * 200, grey * 100, grey]) for grey in grey_views]
    fused = refocus([*views[:4], None, *views[5:]], rig, 2000, fusion)
    assert fused.dtype == np.uint16
    assert compute_rms_error(fused / (200, 100, 1), views[4] / (200, 100, 1)) < 1.5


@pytest.mark.parametrize(
    ("occluder", "width", "gain_db"),
    [
        ("plant", 240, 8),
        ("plant", 480, 8),
        ("fence", 240, 4),
        ("broad_leaves", 240, 11),
        ("blinds", 240, 8),
        (None, 240, 7),
    ],
)
def test_clear_fusion_has_less_error_than_the_mean(occluder, width, gain_db):
    rig = simulated_rig(resolution=(width, width * 3 // 4), kinect=False)
    scene = Simulation(Scene(occluder=occluder, distance_mm=2300), rig)
    mean, clear = (
        compute_rms_error(refocus(scene[0].views, rig, 2300, f), scene.clear_view(0)) for f in ("mean", "clear")
    )
    assert 20 * np.log10(mean / clear) > gain_db


@pytest.mark.parametrize("size", [(160, 120), (640, 480)])
def test_clear_fusion_is_sharpest_on_the_requested_plane(size):
    rig, depth_mm = make_ideal_rig(), 2000
    pattern = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, size[::-1], np.uint8), (0, 0), 0.8)
    shifts_px = np.rint(compute_parallax_px_mm(rig, size) / depth_mm).astype(int)
    views = np.stack([np.roll(pattern, -shift, (1, 0)) for shift in shifts_px])
    nearer, correct, farther = (
        compute_rms_error(refocus(views, rig, each), pattern) for each in (1500, depth_mm, 3000)
    )
    assert correct < 0.1 * pattern.std()
    assert min(nearer, farther) > 3 * correct


@pytest.mark.parametrize("fusion", ["mean", "median", "clear"])
@pytest.mark.parametrize("rig", [make_ideal_rig(), simulated_rig(resolution=(160, 120), flaws=0)])
@pytest.mark.parametrize("shape", [(3, 4), (60, 80, 1), (300, 400, 1), (300, 400, 4)])
def test_a_uniform_image_keeps_its_shape_and_grey_level(rig, shape, fusion):
    fused = refocus(np.full((9, *shape), 200, np.uint8), rig, 2000, fusion)
    assert fused.shape == shape
    assert (fused == 200).all()


@pytest.mark.parametrize(
    ("views", "depth_mm", "fusion", "cause"),
    [
        (np.zeros((8, 120, 160), np.uint8), 2000, "mean", "9 cameras"),
        (np.zeros((9, 90, 160), np.uint8), 2000, "mean", "different aspect ratio"),
        (np.zeros((9, 120, 160)), 2000, "mean", "uint8 or uint16"),
        ([np.zeros((120, 160), np.uint8)] * 8 + [np.zeros((240, 320), np.uint8)], 2000, "mean", "differ in size"),
        ([None] * 9, 2000, "mean", "all 9 entries are None"),
        (np.zeros((9, 120, 160), np.uint8), float("nan"), "mean", "positive"),
        (np.zeros((9, 120, 160), np.uint8), "auto", "mean", "got 'auto'"),
        (np.zeros((9, 120, 160), np.uint8), 3.0, "mean", "not metres"),
        (np.zeros((9, 120, 160), np.uint8), 12, "mean", "not metres"),
        (["view.png"] * 9, 2000, "mean", "NumPy array"),
        (None, 2000, "mean", "NumPy array"),
        (np.zeros((9, 120, 160), np.uint8), 2000, "max", "unknown value 'max'"),
    ],
)
def test_invalid_input_is_reported_with_its_cause(views, depth_mm, fusion, cause):
    with pytest.raises(InputError, match=cause):
        refocus(views, make_ideal_rig(), depth_mm, fusion)


@pytest.mark.parametrize("kinect", [False, True])
def test_the_command_tracks_the_hand_and_does_not_overwrite_recordings(tmp_path, kinect):
    rig = simulated_rig(resolution=(160, 120), kinect=kinect)
    scene = Simulation(Scene(gestures=("wave",), occluder="plant", distance_mm=2550, fps=15, margin_s=0.3), rig)
    write_take(tmp_path / "take", rig.names, scene, 15)
    rig.save(tmp_path / "rig.toml")
    arguments = "refocus", tmp_path / "take", "--rig", tmp_path / "rig.toml", "--fusion", "mean", "--out"
    depths_mm = [record["depth_mm"] for record in run_json_command(*arguments, tmp_path / "out")]
    assert len(depths_mm) == len(scene) == len(list((tmp_path / "out").glob("*.png")))
    assert 0.95 * scene.events[0].depth_mm < np.median(depths_mm) < 2550
    assert abs(np.diff(depths_mm)).max() < 120
    if kinect:
        with pytest.raises(InputError, match="did not write"):
            run_json_command(*arguments, tmp_path / "take" / "depth")


def test_one_camera_without_a_depth_sensor_reports_no_automatic_depth(tmp_path):
    rig = simulated_rig(1, 1, resolution=(160, 120), kinect=False)
    write_take(tmp_path / "take", rig.names, Simulation(Scene(gestures=(), duration_s=0.2, fps=15), rig), 15)
    rig.save(tmp_path / "rig.toml")
    arguments = "refocus", tmp_path / "take", "--rig", tmp_path / "rig.toml", "--out", tmp_path / "out"
    assert {record["depth_mm"] for record in run_json_command(*arguments)} == {None}
    assert {record["depth_mm"] for record in run_json_command(*arguments, "--depth", 2000)} == {2000}


@pytest.mark.parametrize(
    ("name", "option", "expected", "others", "box"),
    [
        ("rendered-3x3", "--depth", 113, (100, 128), (0.55, 0.4, 0.8, 0.65)),
        ("rendered-3x3", "--depth", 84, (77, 92), (0.17, 0.5, 0.35, 0.72)),
        ("toys-3x3", "--disparity-px", -8.2, (-8.8, -7.6), (0.45, 0.35, 0.6, 0.52)),
        ("toys-3x3", "--disparity-px", -7.2, (-7.8, -6.6), (0.6, 0.08, 0.72, 0.3)),
        ("dolls-3x3", "--disparity-px", 3.3, (2.7, 3.9), (0.6, 0.19, 0.71, 0.32)),
        ("dolls-3x3", "--disparity-px", 0.2, (-0.4, 0.8), (0.38, 0.43, 0.5, 0.6)),
    ],
)
def test_real_light_fields_are_sharpest_at_their_known_depths(real_data, tmp_path, name, option, expected, others, box):
    def measure_sharpness(value):
        geometry = ("--rig", real_data / name / "rig.toml") if option == "--depth" else ("--grid", "3x3")
        run_json_command("refocus", real_data / name, *geometry, option, value, "--fusion", "mean", "--out", tmp_path)
        image = read_image(tmp_path / "000000.png")
        left, top, right, bottom = (np.array(box) * (image.shape[::-1] * 2)).astype(int)
        return cv2.Laplacian(cv2.GaussianBlur(image[top:bottom, left:right], (0, 0), 0.8), cv2.CV_32F).var()

    assert measure_sharpness(expected) > max(map(measure_sharpness, others))


def load_forest_dataset(directory):
    """The thermal flight as a rig in the frame of its labelled view, its views, and the persons' boxes."""
    lens, poses, labels = (json.loads((directory / f"{n}.json").read_text()) for n in ("intrinsics", "poses", "labels"))
    from_world = {image["imagefile"]: np.array(image["M3x4"]) for image in poses["images"]}
    labelled = labels["Labels"][0]["imagefile"]
    names = [name for name in from_world if name != labelled]
    names.insert(len(from_world) // 2, labelled)
    cameras, matrix = [], np.array(lens["K"])
    for name in names:
        rotation = from_world[name][:, :3] @ from_world[labelled][:, :3].T
        cameras.append(
            Camera(
                name=name,
                resolution=lens["size"],
                focal_px=matrix.diagonal()[:2].tolist(),
                centre_px=matrix[:2, 2].tolist(),
                distortion=[*lens["dist_opencv"], 0],
                rotation_rad=cv2.Rodrigues(rotation)[0].ravel().tolist(),
                position_mm=(1000 * (from_world[labelled][:, 3] - rotation.T @ from_world[name][:, 3])).tolist(),
            )
        )
    rig = make_ideal_rig(1, len(names)).model_copy(update={"camera": cameras, "resolution": lens["size"]})
    views = [read_image(directory / "views" / name, colour=True) for name in names]
    return rig, views, [np.array(label["poly"]) for label in labels["Labels"]]


def test_refocusing_reveals_ten_people_under_a_real_forest_canopy(real_data):
    rig, views, boxes = load_forest_dataset(real_data / "forest-thermal")
    lens = rig.cameras[rig.reference]

    def count_visible_people(image):
        image = cv2.undistort(image, lens.matrix, np.array(lens.distortion)).astype(np.float32)
        contrast = cv2.GaussianBlur(image, (0, 0), 2) - cv2.GaussianBlur(image, (0, 0), 15)
        threshold = np.percentile(contrast[60:-60, 60:-60], 99)
        corners = [(*box.min(axis=0).astype(int), *box.max(axis=0).astype(int)) for box in boxes]
        return sum(contrast[top:bottom, left:right].max() > threshold for left, top, right, bottom in corners)

    assert count_visible_people(refocus(views, rig, 33_000, "mean")) == len(boxes) == 10
    assert count_visible_people(views[rig.reference]) <= 8
