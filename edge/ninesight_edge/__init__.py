"""The software of a camera board: wire format, node and camera sources. Imports no other Ninesight package."""

__version__ = "0.1.0"  # as in both pyproject.toml files
