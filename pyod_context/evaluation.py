"""The measures of data sets and of results that the two papers use.

The one check of labels.

How hard a categorical table is: the four measures of King et al.'s Table 2, after Pang et al.

Alampay and Abu's measures of a numeric data set, and their sampler (section III.A).

The metrics of both papers.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import ttest_ind_from_stats
from sklearn import metrics
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pyod_context.tables.columns import distinct
from pyod_context.tables.frames import Table, as_frame

__all__ = [
    "Complexity",
    "Metrics",
    "complexity",
    "contamination_ratio",
    "evaluate",
    "point_difficulty",
    "sample_subset",
    "semantic_variation",
    "verdict",
]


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


class Metrics(NamedTuple):
    """`precision` and `recall` are those at the threshold that gives `best_f1`."""

    auroc: float
    average_precision: float
    best_f1: float
    precision: float
    recall: float
    mcc: float | None


def evaluate(y: ArrayLike, scores: ArrayLike, labels: ArrayLike | None = None) -> Metrics:
    """Judge `scores` against the truth `y`. Matthews' correlation needs the predicted `labels`."""
    truth = anomalies(y, np.size(scores))
    precision, recall, _ = metrics.precision_recall_curve(truth, scores)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-300)
    best = f1.argmax()
    return Metrics(
        float(metrics.roc_auc_score(truth, scores)),
        float(metrics.average_precision_score(truth, scores)),
        float(f1[best]),
        float(precision[best]),
        float(recall[best]),
        None if labels is None else float(metrics.matthews_corrcoef(truth.astype(int), labels)),
    )


def verdict(
    ours: ArrayLike, *rivals: ArrayLike, alpha: float = 0.05
) -> Literal["significantly better", "better", "poorer", "significantly poorer"]:
    """Alampay and Abu's verdict on repeated runs' figures, by two-tailed t-tests.

    "Better" is a higher mean than every rival's, and "significantly" so if every test agrees.
    "Significantly poorer" takes just one rival that is significantly better.
    """
    runs = [np.asarray(figures, float) for figures in (ours, *rivals)]
    if not rivals or min(map(np.size, runs)) < 2:
        raise ValueError("A verdict needs a rival, and two runs or more of each detector.")
    own, *others = ((run.mean(), run.std(ddof=1) + 1e-12, len(run)) for run in runs)
    leads = np.array([own[0] - other[0] for other in others])
    significant = np.array([ttest_ind_from_stats(*own, *other).pvalue < alpha for other in others])
    if np.all(leads > 0):
        return "significantly better" if significant.all() else "better"
    return "significantly poorer" if np.any(significant & (leads < 0)) else "poorer"
