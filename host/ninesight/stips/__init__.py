"""Space-time interest points: Harris3D with HOG and HOF descriptors."""
