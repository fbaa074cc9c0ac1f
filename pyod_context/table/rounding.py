"""How a column's numbers may be rounded in another export of the same table."""

import numpy as np

FLOAT32_NOISE = 1e-6
"""Relative differences this small come from float32, and not from the data."""


def rounded_down(numbers: np.ndarray | float) -> np.ndarray:
    """Round thresholds down to float32. Every float32 then compares with them as it did before."""
    nearest = np.asarray(numbers, np.float32)
    is_above = nearest.astype(np.float64) > numbers
    return np.where(is_above, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def coarser_step(numbers: np.ndarray, median: float) -> float:
    """An export may keep just two decimals, or three digits below 1. That step, or 0."""
    decimals = int(np.clip(2 - np.floor(np.log10(abs(median))), 2, 30)) if median else 30
    is_finer = not np.allclose(numbers, numbers.round(decimals), rtol=FLOAT32_NOISE, atol=0)
    return 10.0**-decimals * is_finer
