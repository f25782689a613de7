"""Guided calibration and prompted recording, independent of the console or terminal that shows them."""
