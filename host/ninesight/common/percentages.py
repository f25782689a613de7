"""Percentages for display, rounded so that a result never looks better than it was measured."""

import math

_FLOAT_NOISE_DIGITS = 6  # 0.29 * 100 is 28.999999999999996, which must not round down to 28


def format_accuracy(fraction: float, decimals: int = 1) -> str:
    """`fraction` in percent, rounded down, without the sign."""
    return f"{math.floor(_scale_fraction(fraction, decimals)) / 10**decimals:.{decimals}f}"


def format_error(fraction: float, decimals: int = 1) -> str:
    """`fraction` in percent, rounded up, without the sign."""
    return f"{math.ceil(_scale_fraction(fraction, decimals)) / 10**decimals:.{decimals}f}"


def _scale_fraction(fraction: float, decimals: int) -> float:
    return round(fraction * 10 ** (2 + decimals), _FLOAT_NOISE_DIGITS)
