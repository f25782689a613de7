"""The topics and schemas of a take in an MCAP file.

Images use Foxglove's schemas, with one topic per stream. The images of a set are followed by a JSON message on
`SETS_TOPIC` with the set's time and its stream names. Each name refers to the latest image of that stream.
"""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory, timestamp_pb2
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pool import DescriptorPool

FORMAT = 1
METADATA = "ninesight"
SETS_TOPIC = "/sets"
IMAGE_TOPIC_PREFIX = "/camera/"  # followed by the stream name
SET_SCHEMA = {
    "type": "object",
    "properties": {"time_ns": {"type": "integer"}, "streams": {"type": "array", "items": {"type": "string"}}},
}


def _build_foxglove_message(name: str, **field_types: Any) -> tuple[Any, bytes]:
    """Return a message class whose field 1 is a timestamp, and its serialized schema."""
    files = descriptor_pb2.FileDescriptorSet()
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    schema_file = files.file.add(name=f"foxglove/{name}.proto", package="foxglove", syntax="proto3")
    schema_file.dependency.append(timestamp_pb2.DESCRIPTOR.name)
    fields = schema_file.message_type.add(name=name).field
    for number, (field, field_type) in enumerate({"timestamp": Field.TYPE_MESSAGE, **field_types}.items(), start=1):
        fields.add(name=field, number=number, type=field_type, label=Field.LABEL_OPTIONAL)
    fields[0].type_name = ".google.protobuf.Timestamp"
    pool = DescriptorPool()
    for file in files.file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"foxglove.{name}")), files.SerializeToString()


CompressedImage, COMPRESSED_SCHEMA = _build_foxglove_message(
    "CompressedImage", data=Field.TYPE_BYTES, format=Field.TYPE_STRING, frame_id=Field.TYPE_STRING
)
RawImage, RAW_SCHEMA = _build_foxglove_message(
    "RawImage",
    width=Field.TYPE_FIXED32,
    height=Field.TYPE_FIXED32,
    encoding=Field.TYPE_STRING,
    step=Field.TYPE_FIXED32,
    data=Field.TYPE_BYTES,
    frame_id=Field.TYPE_STRING,
)
