"""Alampay and Abu's measures of a numeric data set, and their sampler (section III.A)."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pyod_context.evaluation.labels import anomalies

_TRIES = 1_000
"""If so many random subsets all fail the test, the table has hardly any that pass."""


def contamination_ratio(y: ArrayLike) -> float:
    """The share of rows that are anomalies."""
    return float(anomalies(y).mean())


def semantic_variation(X: ArrayLike, y: ArrayLike) -> float:
    """log(trace Cov(normal rows) / trace Cov(anomalies)). Above 0, anomalies are clustered."""
    rows = np.asarray(X, float)
    anomalous = anomalies(y, len(rows))
    if min(anomalous.sum(), (~anomalous).sum()) < 2:
        raise ValueError("Semantic variation needs two normal rows and two anomalies.")
    normal, odd = (rows[chosen].var(axis=0, ddof=1).sum() for chosen in (~anomalous, anomalous))
    return float(np.log(normal / odd)) if odd else np.inf


def sample_subset(
    X: ArrayLike,
    y: ArrayLike,
    contamination: float,
    *,
    max_variation: float = 1.5,
    random_state: int | None = None,
) -> np.ndarray:
    """Draw the row numbers of a subset with that share of anomalies, as large as can be.

    Subsets are drawn until one has a semantic variation of at most `max_variation`.
    """
    if not 0 < contamination < 1:
        raise ValueError(f"contamination must be between 0 and 1, got {contamination!r}.")
    rows, rng = np.asarray(X, float), np.random.default_rng(random_state)
    anomalous = anomalies(y, len(rows))
    normal, odd = np.flatnonzero(~anomalous), np.flatnonzero(anomalous)
    odds = contamination / (1 - contamination)
    n_odd = min(len(odd), round(len(normal) * odds))
    n_normal = min(len(normal), round(n_odd / odds))
    for _ in range(_TRIES):
        drawn = rng.choice(normal, n_normal, replace=False), rng.choice(odd, n_odd, replace=False)
        subset = np.sort(np.concatenate(drawn))
        if semantic_variation(rows[subset], anomalous[subset]) <= max_variation:
            return subset
    raise ValueError(
        f"None of {_TRIES} subsets had a semantic variation of at most {max_variation}."
    )


def point_difficulty(X: ArrayLike, y: ArrayLike, *, random_state: int | None = 0) -> np.ndarray:
    """Each anomaly's P(normal) under a kernel logistic regression on the labels (Emmott et al.).

    The RBF kernel is approximated from 300 rows. The classes are weighted equally, so that 0 is an
    obvious anomaly, and 0.5 or more one that cannot be told from normal rows.
    """
    rows = np.asarray(X, float)
    anomalous = anomalies(y, len(rows))
    oracle = make_pipeline(
        StandardScaler(),
        Nystroem(n_components=min(300, len(rows)), random_state=random_state),
        LogisticRegression(C=10, class_weight="balanced", max_iter=1_000),
    )
    return oracle.fit(rows, anomalous).predict_proba(rows[anomalous])[:, 0]
