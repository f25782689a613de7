"""The subset of linux/videodev2.h that capture requires, with the kernel's names."""

import ctypes as c
from typing import Any

CAPTURE, MMAP = 1, 1
BUF_FLAG_ERROR, BUF_FLAG_TIMESTAMP_MONOTONIC = 0x40, 0x2000
CID_AUTO_WHITE_BALANCE, CID_AUTOGAIN, CID_GAIN, CID_BACKLIGHT_COMPENSATION = 0x98090C, 0x980912, 0x980913, 0x98091C
CID_EXPOSURE_AUTO, CID_EXPOSURE_ABSOLUTE, CID_EXPOSURE_AUTO_PRIORITY = 0x9A0901, 0x9A0902, 0x9A0903
CID_FOCUS_ABSOLUTE, CID_FOCUS_AUTO = 0x9A090A, 0x9A090C
EXPOSURE_MANUAL = 1


def _declare_fields(kind: Any, names: str) -> tuple[tuple[str, Any], ...]:
    return tuple((name, kind) for name in names.split())


class Format(c.Structure):
    _fields_ = (
        ("type", c.c_uint32),
        ("_union", c.c_void_p * 0),  # pointer alignment
        *_declare_fields(c.c_uint32, "width height pixelformat field bytesperline"),
        ("_rest", c.c_uint32 * 45),
    )


class StreamParm(c.Structure):
    _fields_ = (
        *_declare_fields(c.c_uint32, "type capability capturemode numerator denominator"),
        ("_rest", c.c_uint32 * 46),
    )


class RequestBuffers(c.Structure):
    _fields_ = _declare_fields(c.c_uint32, "count type memory capabilities _rest")


class Buffer(c.Structure):
    _fields_ = (
        *_declare_fields(c.c_uint32, "index type bytesused flags field"),
        *_declare_fields(c.c_long, "tv_sec tv_usec"),
        ("timecode", c.c_uint32 * 4),
        *_declare_fields(c.c_uint32, "sequence memory"),
        ("offset", c.c_ulong),
        *_declare_fields(c.c_uint32, "length reserved2 request_fd"),
    )


class Control(c.Structure):
    _fields_ = (("id", c.c_uint32), ("value", c.c_int32))


class QueryCtrl(c.Structure):
    _fields_ = (
        *_declare_fields(c.c_uint32, "id type"),
        ("name", c.c_char * 32),
        *_declare_fields(c.c_int32, "minimum maximum step default_value"),
        ("_rest", c.c_uint32 * 3),
    )


def _encode_request(number: int, argument: type, direction: int = 3) -> int:
    return direction << 30 | c.sizeof(argument) << 16 | ord("V") << 8 | number


VIDIOC_S_FMT = _encode_request(5, Format)
VIDIOC_REQBUFS = _encode_request(8, RequestBuffers)
VIDIOC_QUERYBUF = _encode_request(9, Buffer)
VIDIOC_QBUF = _encode_request(15, Buffer)
VIDIOC_DQBUF = _encode_request(17, Buffer)
VIDIOC_STREAMON = _encode_request(18, c.c_int, direction=1)
VIDIOC_S_PARM = _encode_request(22, StreamParm)
VIDIOC_S_CTRL = _encode_request(28, Control)
VIDIOC_QUERYCTRL = _encode_request(36, QueryCtrl)


def encode_fourcc(code: str) -> int:
    return int.from_bytes(code.encode(), "little")
