"""Integral imaging: geometry, warping, occlusion detection and the fusion of views on a depth plane."""
