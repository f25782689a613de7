"""The Numba compilation options of every kernel."""

from typing import Any

import numba

# Fused multiply-adds and reordered sums let loops vectorise; NaN and infinity keep their meaning.
kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz", "arcp"})
inline = numba.njit(inline="always")

# Casts for use inside kernels. Narrow ones keep vector lanes narrow, since Numba widens every sum to 64 bits.
# Offsets are unsigned, as a signed index needs a wrap-around test that stops a loop from vectorising.
_types: Any = numba.types
float32, int32, int64 = _types.float32, _types.int32, _types.int64
uint8, uint16, uint32, uint64 = _types.uint8, _types.uint16, _types.uint32, _types.uint64
