"""Trains the shipped trajectory encoder and its banks: `python -m ninesight.training.trajectories`."""
