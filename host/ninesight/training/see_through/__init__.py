"""Training of the ray network of `clear` fusion, on procedural scenes."""
