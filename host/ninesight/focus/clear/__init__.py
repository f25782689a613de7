"""`clear` fusion for display: weights each ray by a learnt classifier, and fuses the scene behind the occluder."""
