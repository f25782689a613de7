"""Rig geometry and its calibration. Imports neither the host nor the edge package."""
