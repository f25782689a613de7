"""Opens a model: one ONNX file, with its labels and settings as JSON metadata."""

import json
from typing import Any

import onnxruntime
from pydantic import BaseModel, ValidationError

from ninesight_calibration.errors import InputError

METADATA_KEY = "ninesight"


def create_session(content: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the default is a spinning thread on every core
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def open_model[Metadata: BaseModel](content: bytes, schema: type[Metadata], name: str) -> tuple[Any, Metadata]:
    """The session and the metadata. `schema` has the fields `kind` and `format`, whose default is the newest."""
    kind, version = schema.model_fields["kind"].default, schema.model_fields["format"].default
    remedy = f"Use a model of {kind} that Ninesight trained."
    try:
        session = create_session(content)
    except Exception as error:  # onnxruntime's errors have no closer base class
        raise InputError(f"{name}: this is not a readable ONNX file, or it is cut short. {remedy}") from error
    try:
        metadata = json.loads(session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}"))
        if metadata.get("kind") != kind:
            raise InputError(f"{name}: this ONNX file is not a Ninesight model of {kind}. {remedy}")
        if metadata.get("format") not in range(1, version + 1):
            raise InputError(
                f"{name}: this release reads model formats up to {version}, not {metadata.get('format')}. Upgrade it."
            )
        return session, schema.model_validate(metadata)
    except (json.JSONDecodeError, AttributeError, ValidationError) as error:
        raise InputError(f"{name}: the model's metadata is invalid. {remedy}") from error
