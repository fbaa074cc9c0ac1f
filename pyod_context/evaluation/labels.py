"""The one check of labels."""

import numpy as np
from numpy.typing import ArrayLike


def anomalies(y: ArrayLike, n_rows: int | None = None) -> np.ndarray:
    """Labels as a mask of the anomalies."""
    labels = np.ravel(y)
    if set(np.unique(labels).tolist()) != {0, 1}:
        raise ValueError(
            f"y must hold both 0 (normal) and 1 (anomalous) only; got {np.unique(labels)[:5]}."
        )
    if n_rows not in (None, len(labels)):
        raise ValueError(f"There are {n_rows} rows but {len(labels)} labels.")
    return labels == 1
