"""Converts a motion segment to a model's input: STIP descriptors, by the default method or the paper's."""
