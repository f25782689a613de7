"""Recordings on disk, and the lists that label them. docs/formats.md describes the files."""

from ninesight.takes.annotations import Annotation, read_annotations, write_annotations
from ninesight.takes.directory_writer import write_take
from ninesight.takes.duplicates import find_duplicate_takes, read_training_annotations
from ninesight.takes.images import encode_png, read_image
from ninesight.takes.mcap_writer import McapWriter
from ninesight.takes.opening import open_take
from ninesight.takes.take import Take

__all__ = [
    "Annotation",
    "McapWriter",
    "Take",
    "encode_png",
    "find_duplicate_takes",
    "open_take",
    "read_annotations",
    "read_image",
    "read_training_annotations",
    "write_annotations",
    "write_take",
]
