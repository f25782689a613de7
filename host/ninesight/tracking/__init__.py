"""Motion and depth in a stream of frame sets, and its segmentation into movements."""
