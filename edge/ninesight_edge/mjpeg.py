"""Rewrite a webcam's non-conforming JPEG framing, so that a decoder warning indicates a fault in the image data."""

import re

_START_OF_IMAGE, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_START_OF_SCAN = 0xDA
_SEQUENTIAL_FRAME_MARKERS = (0xC0, 0xC1)
_SEQUENTIAL_SCAN_PARAMETERS = bytes((0, 63, 0))  # coefficients 0 to 63, without successive approximation
_SEGMENT_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_MAX_SEGMENT_COUNT = 1024
_MAX_TRAILING_ZERO_COUNT = 4  # entropy-coded data can end in zero bytes, but standard Huffman tables give no long run


def normalize_jpeg(data: bytes) -> tuple[bytes, bool]:
    """Return `data` without header padding, with valid scan parameters and an end marker; and whether it had one.

    Raises ValueError if the headers are incomplete.
    """
    if not data.startswith(_START_OF_IMAGE):
        raise ValueError("the JPEG has no start marker")
    segments, offset, is_sequential = [_START_OF_IMAGE], len(_START_OF_IMAGE), False
    while len(segments) < _MAX_SEGMENT_COUNT and (match := _SEGMENT_MARKER.search(data, offset)):
        marker = match[0][1]
        offset = match.end() + int.from_bytes(data[match.end() : match.end() + 2], "big")
        segments.append(data[match.start() : offset])
        is_sequential |= marker in _SEQUENTIAL_FRAME_MARKERS
        if marker == _START_OF_SCAN:
            break
    else:
        raise ValueError("the JPEG has no scan")
    has_end_marker = data.rfind(_END_OF_IMAGE, offset) >= 0
    scan = data[offset:]
    # A progressive JPEG is left as it is: without its later scans it would still decode, but blurred.
    if is_sequential:
        segments[-1] = segments[-1][: -len(_SEQUENTIAL_SCAN_PARAMETERS)] + _SEQUENTIAL_SCAN_PARAMETERS
        if not has_end_marker:  # zero fill after a truncated scan would decode as image data
            scan = scan[: len(scan.rstrip(b"\0")) + _MAX_TRAILING_ZERO_COUNT] + _END_OF_IMAGE
    return b"".join((*segments, scan)), has_end_marker
