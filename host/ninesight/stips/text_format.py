"""The text format of Laptev's STIP 2.0."""

import numpy as np

from ninesight.stips.points import Stips

HEADER = "# point-type y-norm x-norm t-norm y x t sigma2 tau2 dscr-hog(72) dscr-hof(90)\n"
_POINT_FORMAT = b"5 %.6g %.6g %.6g %d %d %d %g %g%b\n"  # 5 is that tool's type of a Harris3D point
# Printing 162 numbers per point would take longer than detecting it. These two halves combine into eight characters.
_LEADING_DIGITS = np.array([b"%.3f" % (thousandths / 1000) for thousandths in range(1001)], "S8").view(np.uint64)
_TRAILING_DIGITS = np.array([bytes(5) + b"%03d" % millionths for millionths in range(1000)]).view(np.uint64)


def format_stips(stips: Stips, video_shape: tuple[int, ...]) -> bytes:
    """One line per point, for a video of (frames, height, width). Descriptor values have six decimals."""
    yxt, (frame_count, height, width) = np.rint(stips.points[:, [1, 2, 0]]), video_shape
    points = np.column_stack([yxt / (height, width, frame_count), yxt + 1, stips.points[:, 3:]]).tolist()
    millionths = np.rint(stips.descriptors * 1e6).astype(np.int32)
    thousandths, text = millionths // 1000, np.full((*millionths.shape, 9), ord(" "), np.uint8)
    digits = _LEADING_DIGITS.take(thousandths) | _TRAILING_DIGITS.take(millionths - 1000 * thousandths)
    text[..., 1:].view(np.uint64)[..., 0] = digits
    return b"".join(_POINT_FORMAT % (*point, line.data) for point, line in zip(points, text, strict=True))
