"""Sizes a rig for a site, by simulating candidates. See docs/deployment.md."""
