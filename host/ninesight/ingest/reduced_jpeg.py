"""Decodes a JPEG's luma at a quarter of its size, for frames that nodes pass through.

libjpeg's DCT scaling saves little, because it still decodes every coefficient. A quarter-size image needs only the 2x2
lowest frequencies of each luma block, so this decoder skips the others, several with each table look-up. It accepts
only a regular baseline scan, and leaves every other image, and the diagnosis of a damaged one, to libjpeg.
"""

import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, inline, int64, kernel, uint64
from ninesight.ingest.huffman import END_OF_BLOCK, LONG_MIN, LONG_START, SHORT_BITS, SKIP_START, ZERO_RUN_SYMBOL
from ninesight.ingest.jpeg_header import parse_header
from ninesight_edge.codec import encode_jpeg, read_jpeg_size
from ninesight_edge.mjpeg import normalize_jpeg

DIVISOR = 4
_KEPT_COUNT = 5  # coefficients in zigzag order, which include the 2x2 lowest frequencies
# Of the first cosine over half a block. Its mean is 0.64; more cancels the blur of the area filter that follows.
_COSINE_GAIN = 0.82
# The end of the data is checked after each block, which can read 64 symbols of 31 bits, and 16 bytes ahead.
_PADDING_BYTES = 512
_FIRST_RESTART_MARKER, _END_OF_IMAGE = 0xD0, 0xD9

type _BitReader = tuple[int, int, int]  # the next bits from the highest, their count, and the offset of the next byte


def decode_reduced_luma(jpeg: bytes) -> NDArray[np.uint8] | None:
    """Return the grey image at 1 / DIVISOR of its size, or None if `jpeg` is irregular. Raises WireError."""
    size, jpeg = read_jpeg_size(jpeg), normalize_jpeg(jpeg)[0]
    layout, scan_offset = parse_header(jpeg)
    if not layout or layout.size != size or size[0] % DIVISOR or size[1] % DIVISOR:
        return None
    (width, height), (columns, rows) = layout.size, layout.unit_blocks
    column_count, row_count = -(-width // (8 * columns)), -(-height // (8 * rows))
    interval = layout.restart_interval or column_count * row_count
    scan = np.frombuffer(jpeg, np.uint8)[scan_offset:]
    data = np.zeros(len(scan) + _PADDING_BYTES, np.uint8)
    interval_ends = np.empty(-(-column_count * row_count // interval), np.int64)
    image = np.empty((2 * rows * row_count, 2 * columns * column_count), np.uint8)
    is_regular = _remove_markers(scan, np.flatnonzero(scan[:-1] == 0xFF), data, interval_ends) and _decode_scan(
        data, interval_ends, interval, layout.tables, layout.block_components, columns, rows, layout.quantizers, image
    )
    return image[: height // DIVISOR, : width // DIVISOR] if is_regular else None


def compile_decoder() -> None:
    """Compile or load the kernels, so that no live frame waits for them."""
    decode_reduced_luma(encode_jpeg(np.zeros((8, 8), np.uint8), 50))


@kernel
def _remove_markers(
    scan: NDArray[np.uint8], prefix_offsets: NDArray[np.int64], data: NDArray[np.uint8], interval_ends: NDArray
) -> bool:
    """Copy `scan` to `data` without stuffed zeros and restart markers. Return whether the markers are as expected.

    `prefix_offsets` are those of the 0xFF bytes before the last byte.
    """
    start = length = interval = 0
    for offset in prefix_offsets:
        marker = scan[offset + 1]
        count = offset - start + (1 if marker == 0 else 0)
        for i in range(uint64(count)):
            data[uint64(length) + i] = scan[uint64(start) + i]
        start, length = offset + (1 if marker == 0xFF else 2), length + count
        if marker != 0 and marker != 0xFF:  # neither a stuffed zero nor a fill byte
            interval_ends[interval] = length
            if interval == len(interval_ends) - 1:
                return marker == _END_OF_IMAGE
            if marker != _FIRST_RESTART_MARKER + interval % 8:
                return False
            interval += 1
    return False


@kernel
def _decode_scan(
    data: NDArray[np.uint8],
    interval_ends: NDArray[np.int64],
    interval: int,
    tables: NDArray[np.uint16],
    block_components: NDArray[np.int64],
    columns: int,
    rows: int,
    quantizers: NDArray[np.float32],
    image: NDArray[np.uint8],
) -> bool:
    """Return False for an invalid code, or if a restart interval has too few bits."""
    flat_tables, table_length = tables.reshape(-1), tables.shape[2]
    coefficients, top, left = np.zeros(_KEPT_COUNT + 1, np.int64), 0, 0
    for index in range(len(interval_ends)):
        reader, dc = (uint64(0), uint64(0), uint64(interval_ends[index - 1] if index else 0)), 0
        for _ in range(interval):
            x, y = left, top
            for component in block_components:
                dc_start = uint64(2 * component * table_length)
                ac_start, position = dc_start + uint64(table_length), 1
                reader, symbol, difference = _read_symbol(data, reader, flat_tables, dc_start)
                for kept in range(_KEPT_COUNT):
                    coefficients[kept] = 0
                while position < 64 and symbol >= 0:
                    if component or position >= _KEPT_COUNT:
                        reader, position = _skip_symbols(data, reader, flat_tables, ac_start, position)
                        if position >= 64:
                            break
                    reader, symbol, value = _read_symbol(data, reader, flat_tables, ac_start)
                    if not symbol & 15 and symbol != ZERO_RUN_SYMBOL:
                        break
                    position += (symbol >> 4) + 1
                    coefficients[uint64(min(position - 1, _KEPT_COUNT))] = value
                if symbol < 0 or 8 * int64(reader[2]) - int64(reader[1]) > 8 * interval_ends[index]:
                    return False
                if not component:
                    coefficients[0] = dc = dc + difference
                    _write_block(coefficients, quantizers, uint64(x), uint64(y), image)
                    x, y = (x + 2, y) if x + 2 < left + 2 * columns else (left, y + 2)
            left, top = (left + 2 * columns, top) if left + 2 * columns < image.shape[1] else (0, top + 2 * rows)
            if top == len(image):
                break
    return True


@inline
def _refill_bits(data: NDArray[np.uint8], reader: _BitReader) -> _BitReader:
    """Make 56 to 63 bits available, without a branch. The compiler merges the loads into one."""
    (bits, count, offset), word = reader, uint64(0)
    for index in range(8):
        word = word << uint64(8) | uint64(data[offset + uint64(index)])
    return bits | word >> count, count | uint64(56), offset + ((uint64(63) - count) >> uint64(3))


@inline
def _read_symbol(data: NDArray, reader: _BitReader, tables: NDArray, start: int) -> tuple[_BitReader, int, int]:
    """Return the reader, the next symbol, which is -1 for an invalid code, and its signed value."""
    bits, count, offset = _refill_bits(data, reader)
    entry = tables[start + (bits >> uint64(64 - SHORT_BITS))]
    prefix = bits >> uint64(48)
    if entry == 0 and prefix >= uint64(LONG_MIN):
        entry = tables[start + uint64(LONG_START) + prefix - uint64(LONG_MIN)]
    symbol, length = int64(entry >> 8), uint64(entry & 255)
    size = uint64(symbol & 15)
    value = int64(bits << length >> uint64(32) >> (uint64(32) - size))
    value -= ((1 << (symbol & 15)) - 1) * (2 * value < 1 << (symbol & 15))
    return (bits << (length + size), count - length - size, offset), symbol if entry else -1, value


@inline
def _skip_symbols(
    data: NDArray, reader: _BitReader, tables: NDArray, start: int, position: int
) -> tuple[_BitReader, int]:
    """Advance to the end of the block, at position 64, or to a symbol that has to be read alone."""
    while True:
        bits, count, offset = _refill_bits(data, reader)
        for _ in range(2):
            entry = tables[start + uint64(SKIP_START) + (bits >> uint64(64 - SHORT_BITS))]
            if position + int64(entry >> 8) >= 64:  # a block that is full has no end symbol
                return (bits, count, offset), position
            position += int64(entry >> 8)
            bits, count = bits << uint64(entry & 63), count - uint64(entry & 63)
            if entry & END_OF_BLOCK:
                return (bits, count, offset), 64
        reader = bits, count, offset


@inline
def _write_block(coefficients: NDArray, quantizers: NDArray, x: int, y: int, image: NDArray[np.uint8]) -> None:
    """The inverse DCT of the 2x2 lowest frequencies."""
    mean = float32(coefficients[0]) * quantizers[0] * float32(1 / 8) + float32(128.5)
    horizontal = float32(coefficients[1]) * quantizers[1] * float32(_COSINE_GAIN / 32**0.5)
    vertical = float32(coefficients[2]) * quantizers[2] * float32(_COSINE_GAIN / 32**0.5)
    diagonal = float32(coefficients[4]) * quantizers[4] * float32(_COSINE_GAIN**2 / 4)
    for row in range(2):
        for column in range(2):
            x_sign, y_sign = float32(1 - 2 * column), float32(1 - 2 * row)
            level = mean + x_sign * horizontal + y_sign * (vertical + x_sign * diagonal)
            image[y + uint64(row), x + uint64(column)] = np.int32(min(max(level, float32(0)), float32(255)))
