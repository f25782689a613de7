import shutil
from pathlib import Path

import numpy as np

from ninesight.common.frames import FrameSet
from ninesight.daemon.resources import load_resources
from ninesight.daemon.settings import Site
from ninesight.simulate import Scene, Simulation, simulated_rig

MODEL_PATH = Path(__file__).parents[1] / "fixtures" / "gestures-1.onnx"


def test_a_reload_keeps_a_misaligned_camera_excluded(tmp_path):
    rig = simulated_rig(kinect=False)
    rig.save(tmp_path / "rig.toml")
    settings = Site(rig=tmp_path / "rig.toml", model=tmp_path / "gestures.onnx")
    views = list(Simulation(Scene(occluder="plant", cover=0.3), rig)[0].views)
    views[2] = np.roll(views[2], (5, 8), axis=(0, 1))
    resources = load_resources(settings)
    for second in range(60):
        resources.pipeline.camera_filter.filter_views(FrameSet(second * 10**9, views))
        if resources.pipeline.camera_filter.faults:
            break
    shutil.copy(MODEL_PATH, settings.model)
    resources = load_resources(settings, resources)
    assert resources.labels
    assert "retrain it" in resources.notes[-1]
    assert list(resources.pipeline.camera_filter.faults) == ["r0c2"]
    assert load_resources(settings, resources).pipeline is resources.pipeline

    rig.model_copy(update={"focal_length_mm": rig.focal_length_mm + 0.1}).save(tmp_path / "rig.toml")
    assert not load_resources(settings, resources).pipeline.camera_filter.faults
