"""A simulated rig, whose cameras deviate from the nominal geometry by random manufacturing errors."""

import numpy as np

from ninesight.focus.rectify import compute_size_at_width
from ninesight.simulate.occluders import OccluderGeometry
from ninesight.simulate.scene import Scene
from ninesight_calibration.camera import Camera, Size
from ninesight_calibration.rig import DEPTH_CAMERA, Rig

PITCH_MM = 80.0
KINECT_SIZE = (640, 480)
KINECT_FOCAL_PX = 525.0
_ARM_REACH_MM, _OCCLUDER_CLEARANCE_MM = 700.0, 50.0
_MAX_OVERSHOOT_MM = 100.0  # of a chest beyond the working distance, whose hands are still within it
_FAR_MARGIN = 1.1  # for the error of a measured depth


def compute_working_distance_mm(range_mm: tuple[float, float], occluder_far_mm: float) -> tuple[float, float]:
    """Where the hands of people within `range_mm` may be, behind an occluder that ends at `occluder_far_mm`."""
    near_mm = max(range_mm[0] - _ARM_REACH_MM, occluder_far_mm + _OCCLUDER_CLEARANCE_MM)
    return round(min(near_mm, range_mm[0]), -1), round(range_mm[1] * _FAR_MARGIN, -1)


def fit_working_distance(rig: Rig, scene: Scene) -> Rig:
    """`rig`, with a new working distance if its own would exclude the subject or include the occluder."""
    (near_mm, far_mm), range_mm = rig.working_distance_mm, scene.subject_range_mm
    occluder_far_mm = OccluderGeometry(scene.occluder_mm).depth_range_mm[1]
    if occluder_far_mm < near_mm < range_mm[0] and range_mm[1] <= far_mm + _MAX_OVERSHOOT_MM:
        return rig
    return rig.model_copy(update={"working_distance_mm": compute_working_distance_mm(range_mm, occluder_far_mm)})


def downscale_rig(rig: Rig, width_px: int) -> Rig:
    """The same optics with views at most `width_px` wide. The depth sensor is unchanged."""
    cameras = tuple(camera.scale_to_size(compute_size_at_width(camera, width_px)) for camera in rig.camera)
    return rig.model_copy(update={"resolution": compute_size_at_width(rig.ideal, width_px), "camera": cameras})


def simulated_rig(
    rows: int = 3,
    cols: int = 3,
    resolution: Size = (320, 240),
    *,
    kinect: bool = True,
    flaws: float = 1.0,
    seed: int = 0,
) -> Rig:
    """The true rig, in the long form. `flaws` scales every error: 0 is nominal, 1 tilts cameras by up to a degree.

    A `seed` gives the same errors at any `resolution`.
    """
    nominal_rig = Rig(
        rows=rows,
        cols=cols,
        pitch_mm=(PITCH_MM * (cols > 1), PITCH_MM * (rows > 1)),
        focal_length_mm=6.0,
        sensor_mm=(4.8, 4.8 * resolution[1] / max(resolution[0], 1)),
        resolution=resolution,
        working_distance_mm=(1350, 3200),
    )
    return perturb_rig(nominal_rig, kinect=kinect, flaws=flaws, seed=seed)


def perturb_rig(nominal_rig: Rig, *, kinect: bool, flaws: float = 1.0, seed: int = 0) -> Rig:
    """`nominal_rig` with manufacturing errors, as an exact calibration would describe it."""
    rng, resolution = np.random.default_rng(seed), nominal_rig.resolution

    def sample_errors(*limits: float) -> np.ndarray:
        return flaws * rng.uniform(-1, 1, len(limits)) * limits

    def perturb_camera(camera: Camera, is_reference: bool) -> Camera:
        error_scale = not is_reference  # the reference camera defines the rig's frame and brightness
        distortion = np.array([-0.08, 0.03, 0, 0, 0]) * flaws + sample_errors(0.03, 0.01, 0.001, 0.001, 0)
        return Camera.model_validate(
            camera.model_dump()
            | {
                "focal_px": tuple(camera.focal_px * (1 + sample_errors(0.015))),
                "centre_px": tuple(camera.centre_px + sample_errors(0.01, 0.01) * resolution[0]),
                "distortion": tuple(distortion),
                "rotation_rad": tuple(error_scale * np.radians(sample_errors(1, 1, 1))),
                "position_mm": tuple(camera.position_mm + error_scale * sample_errors(1.5, 1.5, 1.5)),
                "gain": np.exp(error_scale * sample_errors(0.12)[0]),
                "vignetting": -0.5 * flaws + sample_errors(0.15)[0],
            }
        )

    cameras = tuple(
        perturb_camera(camera, index == nominal_rig.reference) for index, camera in enumerate(nominal_rig.cameras)
    )
    width = min(resolution[0], KINECT_SIZE[0])
    depth = Camera(
        name=DEPTH_CAMERA,
        resolution=KINECT_SIZE,
        focal_px=(KINECT_FOCAL_PX, KINECT_FOCAL_PX),
        centre_px=tuple(sample_errors(6, 6) + np.array([319.5, 239.5])),
        rotation_rad=tuple(np.radians(sample_errors(1, 1, 1) - (3, 0, 0))),  # tilted upwards
        position_mm=tuple(sample_errors(5, 5, 5) + np.array([12, nominal_rig.offsets_mm[:, 1].max() + 90, 0])),
    ).scale_to_size((width, max(width * 3 // 4, 1)))
    return Rig.model_validate(nominal_rig.model_dump() | {"camera": cameras, "depth": depth if kinect else None})
