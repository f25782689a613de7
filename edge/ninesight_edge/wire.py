"""The message types between node and host. docs/protocol.md specifies them.

A message is one ZeroMQ part containing one msgpack array: version, kind, then the fields in order. Version, kind and
camera come first in every protocol version, so that the host can identify a node whose version it does not support.
"""

from enum import StrEnum
from typing import NamedTuple, get_origin

import msgpack

VERSION = 1
DEPTH = "depth"  # the depth sensor's camera name
MAX_MESSAGE_BYTES = 16 << 20
MAX_PIXELS = 20_000_000
MAX_SIDE_PX = 8192
MAX_NAME = 64
MAX_TEXT = 400
MAX_GAIN = 1000.0


class DropReason(StrEnum):
    """The keys of the host's drop counters. docs/protocol.md defines them."""

    LOST = "lost"
    STALE = "stale"
    LATE = "late"
    OVERLOAD = "overload"
    SURPLUS = "surplus"
    OVERFLOW = "overflow"
    CLOCK = "clock"
    ASPECT = "aspect"
    CROP = "crop"
    KIND = "kind"
    UNKNOWN_CAMERA = "unknown_camera"
    DUPLICATE = "duplicate"
    GARBLED = "garbled"
    VERSION = "version"
    OVERSIZE = "oversize"
    RATE = "rate"
    FORBIDDEN = "forbidden"
    UNENROLLED = "unenrolled"


class WireError(ValueError):
    """An invalid message: `reason` is its drop counter, and `camera` its sender, if that field was readable."""

    def __init__(self, reason: DropReason, detail: str = "", camera: str = "") -> None:
        super().__init__(detail or reason)
        self.reason, self.detail, self.camera = reason, detail, camera


class Frame(NamedTuple):
    """Node to host: one image. Times are on the node's monotonic clock."""

    camera: str
    boot: int  # random at each start of the node
    sequence: int  # counts captures, sent or not
    time_ns: int  # mid-exposure
    sent_ns: int
    native: tuple[int, ...]  # width and height as captured
    crop: tuple[int, ...]  # x, y, width and height on the sensor; empty if unknown
    exposure_us: int
    gain: float
    size: tuple[int, ...]  # width and height of `pixels`
    encoding: str  # mono8, depth16 or jpeg
    pixels: bytes
    colour: bytes = b""  # if requested, a JPEG: the depth sensor's colour image, or an array camera's preview


class Status(NamedTuple):
    """Node to host: the immediate reply to a Request, or an unsolicited announcement."""

    camera: str
    boot: int
    request_ns: int  # the Request's `host_ns`; 0 if unsolicited
    sent_ns: int
    fault: str = ""  # why there are no frames
    warning: str = ""  # board warnings, such as undervoltage
    temperature_c: float = 0.0  # 0 if unknown
    ended: bool = False  # a file source has reached its end


class Request(NamedTuple):
    """Host to node: the complete capture configuration. It is resent periodically, so the protocol is stateless."""

    camera: str
    host_ns: int
    size: tuple[int, ...] = ()  # empty for full size
    colour: bool = False
    exposure_us: int = 0  # 0 leaves exposure and gain unchanged
    gain: float = 0.0


class Extension(NamedTuple):
    """Host to node, after a Request. Nodes that predate this message ignore it, and hosts that do never send it."""

    camera: str
    preview_width_px: int = 0  # if not 0, attach a JPEG of about this width as `colour`


class Identity(NamedTuple):
    """Node to host: the reply to an Extension."""

    camera: str
    boot: int
    release: str


Message = Frame | Status | Request | Extension | Identity
_KINDS: dict[str, type[Message]] = {
    "frame": Frame,
    "status": Status,
    "request": Request,
    "extension": Extension,
    "identity": Identity,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_TYPES = {name: [get_origin(hint) or hint for hint in kind.__annotations__.values()] for name, kind in _KINDS.items()}


def pack_message(message: Message) -> bytes:
    return bytes(msgpack.packb(_to_array(message)))


def _to_array(message: Message) -> tuple[object, ...]:
    return VERSION, _NAMES[type(message)], *message


class MessagePacker:
    """Reuses one buffer for all messages, which avoids a copy of large images."""

    def __init__(self) -> None:
        self._packer = msgpack.Packer(autoreset=False)

    def pack_message(self, message: Message) -> memoryview:
        """Release the result before the next call, and before this Packer: in msgpack 1.0 it holds no reference."""
        self._packer.reset()
        self._packer.pack(_to_array(message))
        return memoryview(self._packer.getbuffer())


def unpack_message(data: bytes | memoryview) -> Message:
    """Parse `data` and validate every field. Raises only WireError."""
    try:
        version, kind, *fields = msgpack.unpackb(data, use_list=False, max_array_len=64, max_map_len=64)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise WireError(DropReason.GARBLED) from error
    if not (type(version) is int and type(kind) is str and fields and is_valid_name(fields[0])):
        raise WireError(DropReason.GARBLED)
    if version != VERSION:
        detail = f"uses protocol {version}, not {VERSION}; install the same release on host and board"
        raise WireError(DropReason.VERSION, detail, fields[0])
    if [*map(type, fields)] != _TYPES.get(kind):
        raise WireError(DropReason.GARBLED)
    message: Message = tuple.__new__(_KINDS[kind], fields)  # skips the constructor's slow, redundant length check
    if not _has_valid_fields(message):
        raise WireError(DropReason.GARBLED)
    if type(message) is Frame and not (is_within_limits(message.native) and is_within_limits(message.size)):
        detail = f"sends images that exceed the limit of {MAX_SIDE_PX} pixels a side or {MAX_PIXELS} in all"
        raise WireError(DropReason.OVERSIZE, detail, message.camera)
    return message


def is_valid_name(name: object) -> bool:
    return type(name) is str and 0 < len(name) <= MAX_NAME and name.isprintable()


def is_within_limits(size: tuple[int, ...]) -> bool:
    width, height = size
    return width <= MAX_SIDE_PX and height <= MAX_SIDE_PX and width * height <= MAX_PIXELS


def sanitize_text(text: str) -> str:
    """Convert `text` to one printable line of at most MAX_TEXT characters, as Status requires."""
    return "".join(character if character.isprintable() else " " for character in text[:MAX_TEXT])


def _is_valid_size(size: tuple[int, ...]) -> bool:
    return len(size) == 2 and type(size[0]) is type(size[1]) is int and size[0] > 0 and size[1] > 0


def _has_valid_fields(message: Message) -> bool:
    if isinstance(message, Extension):
        return 0 <= message.preview_width_px <= MAX_SIDE_PX
    if isinstance(message, Identity):
        return is_valid_name(message.release)
    if isinstance(message, Status):
        texts = message.fault, message.warning
        return all(len(text) <= MAX_TEXT and text.isprintable() for text in texts) and abs(message.temperature_c) < 1e3
    if not (0 <= message.exposure_us <= 10_000_000 and 0 <= message.gain <= MAX_GAIN):
        return False
    if isinstance(message, Request):
        return not message.size or _is_valid_size(message.size)
    crop = message.crop
    return (
        _is_valid_size(message.size)
        and _is_valid_size(message.native)
        and (not crop or list(map(type, crop)) == [int] * 4)
    )
