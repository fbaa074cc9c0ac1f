"""How hard a categorical table is: the four measures of King et al.'s Table 2, after Pang et al."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import roc_auc_score

from pyod_context.evaluation.labels import anomalies
from pyod_context.table.columns import distinct
from pyod_context.table.frames import Table, as_frame

_RARE = 0.05
"""The frequency that reproduces King et al.'s Table 2."""


class Complexity(NamedTuple):
    """Higher is harder. A column's AUROC comes from scoring rows by how rare their value is.

    Attributes
    ----------
    k_vcc
        n / (n + p + 0.001), where n and p are the shares of normal and of anomalous rows that have
        two or more rare values.
    k_het
        The mean ratio, larger to smaller, of the mode frequencies of two columns.
    k_ins
        1 - the best column's AUROC.
    k_fnl
        The share of columns whose AUROC is below 0.5. This does not give the published figures.
    """

    k_vcc: float
    k_het: float
    k_ins: float
    k_fnl: float


def complexity(X: Table, y: ArrayLike) -> Complexity:
    """Measure a labelled table, taking every column as categorical."""
    frame = as_frame(X)
    anomalous = anomalies(y, len(frame))
    codes = [distinct(cells)[0] + 1 for _, cells in frame.items()]
    frequencies = np.column_stack([np.bincount(c)[c] for c in codes]) / len(frame)

    coupled = (frequencies <= _RARE).sum(axis=1) >= 2
    n, p = coupled[~anomalous].mean(), coupled[anomalous].mean()
    modes = np.sort(frequencies.max(axis=0))[::-1]
    ratios = (modes[:, None] / modes)[np.triu_indices(len(modes), 1)]
    aurocs = np.array([roc_auc_score(anomalous, -column) for column in frequencies.T])
    return Complexity(
        k_vcc=float(n / (n + p + 0.001)),
        k_het=float(ratios.mean()) if len(ratios) else 1.0,
        k_ins=float(1 - aurocs.max()),
        k_fnl=float(np.mean(aurocs < 0.5)),
    )
