"""Parses the header of a baseline JPEG into the tables that `reduced_jpeg` decodes with."""

import struct
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ninesight.ingest.huffman import build_lookup_tables
from ninesight_edge.codec import encode_jpeg

_BASELINE_FRAME, _HUFFMAN_TABLES, _START_OF_SCAN, _QUANTIZERS, _RESTART_INTERVAL = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD
_ADOBE_MARKER = 0xEE  # may declare that the components are RGB
_METADATA_MARKERS = {*range(0xE0, 0xF0), 0xFE} - {_ADOBE_MARKER}
_MAX_UNIT_BLOCK_COUNT = 10

type Segments = tuple[tuple[int, bytes], ...]  # each marker and its payload


class ScanLayout(NamedTuple):
    """A unit is a minimum coded unit: the luma blocks of one rectangle in row-major order, then its chroma blocks."""

    size: tuple[int, int]
    unit_blocks: tuple[int, int]  # the columns and rows of luma blocks in a unit
    restart_interval: int  # in units; 0 for none
    quantizers: NDArray[np.float32]  # of luma, in zigzag order
    block_components: NDArray[np.int64]  # of each block in a unit
    tables: NDArray[np.uint16]  # (components, DC and AC, entries)


def parse_header(jpeg: bytes) -> tuple[ScanLayout | None, int]:
    """Return the layout of a result of `normalize_jpeg`, and the offset of its scan.

    The layout is None unless the JPEG is a valid baseline one, with a single scan in grey or YCbCr.
    """
    segments, offset, marker = [], 2, 0
    while marker != _START_OF_SCAN and offset + 4 <= len(jpeg):
        marker, length = struct.unpack_from(">xBH", jpeg, offset)
        if marker not in _METADATA_MARKERS:
            segments.append((marker, jpeg[offset + 4 : offset + 2 + length]))
        offset += 2 + length
    try:
        return _build_layout(tuple(segments)), offset
    except ValueError, LookupError, struct.error:
        return None, offset


@lru_cache(maxsize=64)  # a camera repeats its header
def _build_layout(segments: Segments) -> ScanLayout:
    payloads, huffman_tables = dict(segments), dict(_get_default_huffman_tables())
    quantizers: dict[int, NDArray[np.uint8]] = {}
    if payloads.keys() - {_BASELINE_FRAME, _HUFFMAN_TABLES, _START_OF_SCAN, _QUANTIZERS, _RESTART_INTERVAL}:
        raise ValueError("the JPEG is not baseline")
    for marker, payload in segments:
        if marker == _QUANTIZERS:
            quantizers |= {row[0]: row[1:] for row in np.frombuffer(payload, np.uint8).reshape(-1, 65)}
        elif marker == _HUFFMAN_TABLES:
            huffman_tables |= _split_huffman_tables(payload)
    frame, scan = payloads[_BASELINE_FRAME], payloads[_START_OF_SCAN]
    precision, height, width, component_count = struct.unpack_from(">BHHB", frame)
    identifiers, samplings, selectors = frame[6::3], frame[7::3], scan[2:-3:2]
    if precision != 8 or component_count not in (1, 3) or scan[1:-3:2] != identifiers or identifiers == b"RGB":
        raise ValueError("the JPEG is not one scan of 8-bit grey or YCbCr")
    columns, rows = divmod(samplings[0], 16) if component_count > 1 else (1, 1)
    block_components = [0] * (columns * rows) + [1, 2][: component_count - 1]
    if set(samplings[1:]) - {0x11} or not (columns * rows and len(block_components) <= _MAX_UNIT_BLOCK_COUNT):
        raise ValueError("the JPEG has unusual sampling factors")
    tables = [
        [build_lookup_tables(huffman_tables[key]) for key in (selectors[index] >> 4, 16 + (selectors[index] & 15))]
        for index in range(component_count)
    ]
    return ScanLayout(
        (width, height),
        (columns, rows),
        int.from_bytes(payloads.get(_RESTART_INTERVAL, b"")[:2]),
        quantizers[frame[8]].astype(np.float32),
        np.array(block_components),
        np.array(tables),
    )


def _split_huffman_tables(payload: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each table's class and index as one byte, and its 16 code counts followed by its symbols."""
    while payload:
        end = 17 + sum(payload[1:17])
        yield payload[0], payload[1:end]
        payload = payload[end:]


@cache
def _get_default_huffman_tables() -> dict[int, bytes]:
    """Most webcams omit the tables of the standard's annex K, which libjpeg writes into every image."""
    parts = encode_jpeg(np.zeros((8, 8, 3), np.uint8), 50).split(bytes((0xFF, _HUFFMAN_TABLES)))[1:]
    return dict(table for part in parts for table in _split_huffman_tables(part[2 : int.from_bytes(part[:2])]))
