"""Trains the shipped person detector and keypoint network: `python -m ninesight.training.keypoints`."""
