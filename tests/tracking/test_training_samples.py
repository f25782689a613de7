import numpy as np

from ninesight.tracking.crops import POSE_CHANNEL_COUNT, POSE_CROP_SIZE
from ninesight.tracking.heatmaps import locate_keypoints
from ninesight.tracking.networks import _load_session
from ninesight.training.keypoints.samples import generate_samples


def test_training_labels_agree_with_the_shipped_network():
    """Fails if the crops or the labels change and the weights are not trained again."""
    errors_cells = []
    for seed in range(3):
        for sample in generate_samples(np.random.default_rng(seed))[0]:
            assert sample["input"].shape == (POSE_CHANNEL_COUNT, *POSE_CROP_SIZE[::-1])
            if sample["body"][0]:
                inputs = {"crop": sample["input"][None], "parallax": np.float32([sample["parallax"]])}
                heatmaps = np.exp(_load_session("keypoints").run(None, inputs)[0][0])
                errors_cells.append(locate_keypoints(heatmaps, heatmaps, heatmaps)[0] - sample["cells"])
    assert np.median(np.linalg.norm(errors_cells, axis=2)) < 1
