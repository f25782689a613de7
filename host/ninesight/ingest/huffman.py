"""Look-up tables for JPEG's Huffman codes, which are indexed by the next bits of a scan.

A symbol has the number of zero coefficients in its high four bits, and the number of value bits that follow its code in
the low four. One array holds three tables:

- from 0, by SHORT_BITS bits: the code length plus 256 times the symbol, or 0 if the code is longer;
- from SKIP_START, by SHORT_BITS bits: several symbols at once, as the bits that they and their values occupy, plus 256
  times the coefficients that they advance by, plus END_OF_BLOCK if that ends them; or NO_SKIP;
- from LONG_START, by 16 bits minus LONG_MIN: like the first, for the longer codes, or 0 for an invalid one.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import int64, kernel

SHORT_BITS = 12  # at most 13, so that two look-ups with their values fit 56 bits
LONG_MIN = 0xF000  # canonical codes ascend with their length, so the long ones are at the end of the code space
SKIP_START, LONG_START = 1 << SHORT_BITS, 2 << SHORT_BITS
END_OF_BLOCK, NO_SKIP = 0x80, 64 << 8
ZERO_RUN_SYMBOL = 0xF0  # any other symbol without value bits ends the block


@lru_cache(maxsize=64)  # webcams vary their quantizers from frame to frame, but not these tables
def build_lookup_tables(definition: bytes) -> NDArray[np.uint16]:
    """`definition` is the count of codes of each length from 1 to 16, then their symbols. Raises ValueError."""
    values = np.frombuffer(definition, np.uint8).astype(np.int64)
    lengths = np.arange(1, 17).repeat(values[:16])
    entries = (lengths + 256 * values[16:]).astype(np.uint16)
    spans = 1 << (16 - lengths)
    if spans.sum() > 1 << 16:
        raise ValueError("the Huffman table has too many codes")
    full_table = np.pad(entries.repeat(spans), (0, (1 << 16) - spans.sum()))
    short_table = full_table[:: 1 << (16 - SHORT_BITS)]
    short_table = short_table * (short_table & 255 <= SHORT_BITS)
    return np.concatenate([short_table, _build_skip_table(short_table), full_table[LONG_MIN:]])


@kernel
def _build_skip_table(short_table: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """The last symbol's value may extend beyond the index, since it is not read."""
    table = np.empty_like(short_table)
    for index in range(len(table)):
        bit_count = advance = end_flag = 0
        while not end_flag and bit_count < SHORT_BITS:
            symbol, length = divmod(int64(short_table[(index << bit_count) % len(table)]), 256)
            if not length or bit_count + length > SHORT_BITS:
                break
            bit_count += length + (symbol & 15)
            if symbol & 15 or symbol == ZERO_RUN_SYMBOL:
                advance += (symbol >> 4) + 1
            else:
                end_flag = END_OF_BLOCK
        table[index] = bit_count + end_flag + 256 * advance if bit_count else NO_SKIP
    return table
