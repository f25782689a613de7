"""Datasets, augmentation, model fitting and export."""
