"""The mrcal baseline of real_recordings.py. Debian's python3-mrcal runs under the system's Python: IN.npz OUT.npz."""

import sys
import time

import mrcal
import numpy as np

inputs = np.load(sys.argv[1])
sizes, corners = (
    inputs["sizes"].astype(np.int32),
    inputs["corners"],
)  # (poses, cameras, rows, cols, 2), NaN if undetected
spacing_m = float(inputs["square_mm"]) / 1000
is_detected = ~np.isnan(corners[..., 0])
views = np.argwhere(is_detected.any(axis=(2, 3))).astype(np.int32)
observations = np.concatenate([np.nan_to_num(corners), np.where(is_detected, 1.0, -1.0)[..., None]], axis=-1)[*views.T]

start_s = time.process_time()
intrinsics, extrinsics, frames = mrcal.seed_stereographic(
    sizes, [float(focal) for focal in inputs["focals_px"]], np.ascontiguousarray(views), observations, spacing_m
)
problem = {
    "intrinsics": intrinsics,
    "extrinsics_rt_fromref": extrinsics,
    "frames_rt_toref": frames,
    "points": None,
    "observations_point": None,
    "indices_point_camintrinsics_camextrinsics": None,
    "observations_board": observations,
    "indices_frame_camintrinsics_camextrinsics": np.ascontiguousarray(np.column_stack([views, views[:, 1] - 1])),
    "lensmodel": "LENSMODEL_STEREOGRAPHIC",
    "imagersizes": sizes,
    "calibration_object_spacing": spacing_m,
    "do_optimize_intrinsics_core": False,
    "do_optimize_intrinsics_distortions": False,
    "do_optimize_calobject_warp": False,
    "do_apply_outlier_rejection": False,
    "do_apply_regularization": False,
}
# In stages, as mrcal's own tool does: geometry, then the focal lengths, then everything.
mrcal.optimize(**problem)
problem["do_optimize_intrinsics_core"] = True
mrcal.optimize(**problem)
problem |= {
    "intrinsics": np.hstack([intrinsics, np.full((len(sizes), 5), 1e-6)]),
    "lensmodel": "LENSMODEL_OPENCV5",
    "do_optimize_intrinsics_distortions": True,
    "do_apply_outlier_rejection": True,
    "do_apply_regularization": True,
}
mrcal.optimize(**problem)
problem |= {"calobject_warp": np.zeros(2), "do_optimize_calobject_warp": True}
mrcal.optimize(**problem)
poses = np.vstack([np.zeros(6), extrinsics]) * [1, 1, 1, 1000, 1000, 1000]
np.savez(sys.argv[2], intrinsics=problem["intrinsics"], poses=poses, seconds=time.process_time() - start_s)
