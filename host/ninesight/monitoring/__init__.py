"""Checks on the input: image quality, camera alignment, scene range and frame rate."""
