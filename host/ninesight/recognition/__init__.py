"""Gesture models, and the pipeline from frame sets to events."""
