"""Validates the output path of a model."""

import json
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ninesight.common.onnx_file import METADATA_KEY
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import check_writable


def check_model_output_path(out: Path, kind: str) -> None:
    """Raise InputError unless `out` is a new .onnx file, a corrupt one, or a Ninesight model of this `kind`."""
    if out.suffix.lower() != ".onnx":
        raise InputError(f"{out}: a model's file name must end in .onnx. Choose another --out.")
    check_writable(out)
    try:
        model = onnx.load_from_string(out.read_bytes())
        metadata = json.loads({entry.key: entry.value for entry in model.metadata_props}.get(METADATA_KEY, "{}"))
    except FileNotFoundError, DecodeError, json.JSONDecodeError:
        return
    if model.graph.node and metadata.get("kind") != kind:
        raise InputError(f"{out}: the existing model is not of kind '{kind}'. Choose another --out, or remove it.")
