"""Measure a detector's results, and how hard a labelled data set is.

These are the measures of the two papers that the detectors come from. `evaluate` and `verdict`
judge results. `complexity` is King et al.'s description of a categorical table. The rest are
Alampay and Abu's measures of a numeric table, and their way of sampling one (section III.A).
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

_MAX_RARE_FREQUENCY = 0.05
"""The highest frequency of a rare value in `complexity`. It reproduces King et al.'s Table 2."""

_MAX_TRIES = 1_000
"""The most random subsets that `sample_subset` draws in search of one within `max_variation`."""


class Metrics(NamedTuple):
    """The quality of a detector's scores, as `evaluate` returns it.

    Attributes
    ----------
    auroc : float
        The area under the ROC curve.
    average_precision : float
        The average precision, which summarises the precision-recall curve.
    best_f1 : float
        The highest F1 score at any threshold.
    precision : float
        The precision at the threshold that gives `best_f1`.
    recall : float
        The recall at that threshold.
    mcc : float or None
        The Matthews correlation coefficient of the predicted labels, or None if none were given.
    """

    auroc: float
    average_precision: float
    best_f1: float
    precision: float
    recall: float
    mcc: float | None


def evaluate(y: ArrayLike, scores: ArrayLike, labels: ArrayLike | None = None) -> Metrics:
    """Compare a detector's scores with the true labels.

    Parameters
    ----------
    y : array-like of shape (n_rows,)
        The true labels: 1 for an anomaly and 0 for a normal row.
    scores : array-like of shape (n_rows,)
        The anomaly scores, such as ``decision_function`` returns. Higher is more anomalous.
    labels : array-like of shape (n_rows,), optional
        The predicted labels, such as ``predict`` returns. Only ``mcc`` needs them.

    Returns
    -------
    Metrics
        AUROC, average precision, the best F1 with its precision and recall, and the Matthews
        correlation coefficient.

    Raises
    ------
    ValueError
        If `y` does not hold both 0 and 1 and nothing else, or differs from `scores` in length.

    Examples
    --------
    >>> from pyod_context.evaluation import evaluate
    >>> result = evaluate([0, 0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4, 0.5])
    >>> round(result.auroc, 2), round(result.best_f1, 2)
    (0.83, 0.8)
    """
    truth = _anomaly_mask(y, np.size(scores))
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
    """Compare one detector's repeated runs with its rivals', by Alampay and Abu's rule.

    Each rival is compared by a two-tailed t-test for independent samples with equal variances.

    Parameters
    ----------
    ours : array-like of shape (n_runs,)
        One detector's result in each run, by a metric for which higher is better.
    *rivals : array-like
        The same metric for each run of each other detector.
    alpha : float, default=0.05
        The significance level of each test.

    Returns
    -------
    {"significantly better", "better", "poorer", "significantly poorer"}
        "better" if the mean of `ours` is above every rival's, and "significantly better" if every
        test is also significant. "significantly poorer" if any rival is significantly better.
        Otherwise "poorer", which includes a tie.

    Raises
    ------
    ValueError
        If there is no rival, or a detector has fewer than two runs.

    Examples
    --------
    >>> from pyod_context.evaluation import verdict
    >>> verdict([0.91, 0.92, 0.93], [0.80, 0.82, 0.81])
    'significantly better'
    """
    runs = [np.asarray(figures, float) for figures in (ours, *rivals)]
    if not rivals or min(map(np.size, runs)) < 2:
        raise ValueError("A verdict needs a rival, and two runs or more of each detector.")
    # The tiny term keeps the test defined when all runs give the same result.
    our_stats, *rival_stats = ((run.mean(), run.std(ddof=1) + 1e-12, len(run)) for run in runs)
    leads = np.array([our_stats[0] - stats[0] for stats in rival_stats])
    p_values = np.array([ttest_ind_from_stats(*our_stats, *stats).pvalue for stats in rival_stats])
    significant = p_values < alpha
    if np.all(leads > 0):
        return "significantly better" if significant.all() else "better"
    return "significantly poorer" if np.any(significant & (leads < 0)) else "poorer"


class Complexity(NamedTuple):
    """Four measures of how hard a categorical table is, as `complexity` returns them.

    Higher is harder. A column's AUROC is that of scoring each row by the rarity of its value in
    that column.

    Attributes
    ----------
    k_vcc : float
        Value coupling complexity: ``n / (n + p + 0.001)``, where ``n`` and ``p`` are the shares of
        normal and of anomalous rows that have two or more rare values (of frequency 5% or less).
    k_het : float
        Heterogeneity: over all pairs of columns, the mean ratio of the larger mode frequency to
        the smaller.
    k_ins : float
        Inseparability: 1 minus the best column's AUROC.
    k_fnl : float
        Feature noise level: the share of columns whose AUROC is below 0.5. This definition does
        not reproduce the published figures.
    """

    k_vcc: float
    k_het: float
    k_ins: float
    k_fnl: float


def complexity(X: Table, y: ArrayLike) -> Complexity:
    """Measure how hard the anomalies of a categorical table are to detect.

    These are the four measures of King et al.'s Table 2, which follow Pang et al.

    Parameters
    ----------
    X : pandas.DataFrame or array-like of shape (n_rows, n_columns)
        The table. Every column is treated as categorical, and missing is one more value.
    y : array-like of shape (n_rows,)
        The true labels: 1 for an anomaly and 0 for a normal row.

    Returns
    -------
    Complexity
        The four measures.

    Raises
    ------
    ValueError
        If `y` does not hold both 0 and 1 and nothing else, or has the wrong length.

    Examples
    --------
    One column separates this anomaly perfectly:

    >>> import pandas as pd
    >>> from pyod_context.evaluation import complexity
    >>> table = pd.DataFrame({"country": ["DE", "DE", "DE", "BR"], "shop": ["a", "b", "a", "b"]})
    >>> complexity(table, [0, 0, 0, 1]).k_ins
    0.0
    """
    frame = as_frame(X)
    anomalous = _anomaly_mask(y, len(frame))
    codes = [distinct(cells)[0] + 1 for _, cells in frame.items()]
    frequencies = np.column_stack([np.bincount(c)[c] for c in codes]) / len(frame)

    coupled = (frequencies <= _MAX_RARE_FREQUENCY).sum(axis=1) >= 2
    normal_share = coupled[~anomalous].mean()
    anomalous_share = coupled[anomalous].mean()
    modes = np.sort(frequencies.max(axis=0))[::-1]
    ratios = (modes[:, None] / modes)[np.triu_indices(len(modes), 1)]
    aurocs = np.array([roc_auc_score(anomalous, -column) for column in frequencies.T])
    return Complexity(
        k_vcc=float(normal_share / (normal_share + anomalous_share + 0.001)),
        k_het=float(ratios.mean()) if len(ratios) else 1.0,
        k_ins=float(1 - aurocs.max()),
        k_fnl=float(np.mean(aurocs < 0.5)),
    )


def contamination_ratio(y: ArrayLike) -> float:
    """Return the share of rows that are anomalies.

    Parameters
    ----------
    y : array-like of shape (n_rows,)
        The true labels: 1 for an anomaly and 0 for a normal row. Both must occur.

    Returns
    -------
    float
        The share, between 0 and 1.

    Examples
    --------
    >>> from pyod_context.evaluation import contamination_ratio
    >>> contamination_ratio([0, 0, 0, 1])
    0.25
    """
    return float(_anomaly_mask(y).mean())


def semantic_variation(X: ArrayLike, y: ArrayLike) -> float:
    """Measure how tightly the anomalies cluster, compared with the normal rows.

    This is Alampay and Abu's ``log(trace(Cov(normal rows)) / trace(Cov(anomalies)))``.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        A numeric table.
    y : array-like of shape (n_rows,)
        The true labels: 1 for an anomaly and 0 for a normal row.

    Returns
    -------
    float
        Above 0 if the anomalies vary less than the normal rows, and infinite if they are all equal.

    Raises
    ------
    ValueError
        If there are fewer than two normal rows or two anomalies.

    Examples
    --------
    >>> from pyod_context.evaluation import semantic_variation
    >>> round(semantic_variation([[0], [4], [9], [10]], [0, 0, 1, 1]), 2)
    2.77
    """
    rows = np.asarray(X, float)
    anomalous = _anomaly_mask(y, len(rows))
    if min(anomalous.sum(), (~anomalous).sum()) < 2:
        raise ValueError("Semantic variation needs two normal rows and two anomalies.")
    normal_variance = rows[~anomalous].var(axis=0, ddof=1).sum()
    anomaly_variance = rows[anomalous].var(axis=0, ddof=1).sum()
    return float(np.log(normal_variance / anomaly_variance)) if anomaly_variance else np.inf


def sample_subset(
    X: ArrayLike,
    y: ArrayLike,
    contamination: float,
    *,
    max_variation: float = 1.5,
    random_state: int | None = None,
) -> np.ndarray:
    """Draw the largest possible random subset with a given share of anomalies.

    As in Alampay and Abu's experiments, subsets are drawn until the anomalies of one are not too
    clustered.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        A numeric table.
    y : array-like of shape (n_rows,)
        The true labels: 1 for an anomaly and 0 for a normal row.
    contamination : float
        The share of anomalies in the subset, strictly between 0 and 1.
    max_variation : float, default=1.5
        The highest `semantic_variation` that the subset may have.
    random_state : int, optional
        The seed of the draws.

    Returns
    -------
    numpy.ndarray of int
        The positions of the subset's rows, in ascending order.

    Raises
    ------
    ValueError
        If `contamination` is out of range or leaves fewer than two rows of a class, or if none of
        1,000 subsets meets `max_variation`.

    Examples
    --------
    >>> import numpy as np
    >>> from pyod_context.evaluation import sample_subset
    >>> X = np.random.default_rng(0).normal(size=(120, 3))
    >>> y = np.repeat([0, 1], [90, 30])
    >>> rows = sample_subset(X, y, 0.1, random_state=0)
    >>> len(rows), int(y[rows].sum())
    (100, 10)
    """
    if not 0 < contamination < 1:
        raise ValueError(f"contamination must be between 0 and 1, got {contamination!r}.")
    rows = np.asarray(X, float)
    rng = np.random.default_rng(random_state)
    anomalous = _anomaly_mask(y, len(rows))
    normal = np.flatnonzero(~anomalous)
    outliers = np.flatnonzero(anomalous)
    odds = contamination / (1 - contamination)
    n_outliers = min(len(outliers), round(len(normal) * odds))
    n_normal = min(len(normal), round(n_outliers / odds))
    for _ in range(_MAX_TRIES):
        drawn_normal = rng.choice(normal, n_normal, replace=False)
        drawn_outliers = rng.choice(outliers, n_outliers, replace=False)
        subset = np.sort(np.concatenate([drawn_normal, drawn_outliers]))
        if semantic_variation(rows[subset], anomalous[subset]) <= max_variation:
            return subset
    raise ValueError(
        f"None of {_MAX_TRIES} subsets had a semantic variation of at most {max_variation}."
    )


def point_difficulty(X: ArrayLike, y: ArrayLike, *, random_state: int | None = 0) -> np.ndarray:
    """Estimate how hard each anomaly is to tell from the normal rows.

    Following Emmott et al., the difficulty is the probability that a kernel logistic regression,
    trained on the true labels, gives to the anomaly being normal.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        A numeric table without missing values.
    y : array-like of shape (n_rows,)
        The true labels: 1 for an anomaly and 0 for a normal row. Both must occur.
    random_state : int or None, default=0
        The seed that picks the rows for the kernel approximation.

    Returns
    -------
    numpy.ndarray of shape (n_anomalies,)
        The difficulty of each anomaly, in the order of the rows. Near 0 it is obvious, and at 0.5
        or more it cannot be told from normal rows.

    Notes
    -----
    The columns are standardised, the RBF kernel is approximated from at most 300 rows (Nystroem's
    method), and the two classes are weighted equally.
    """
    rows = np.asarray(X, float)
    anomalous = _anomaly_mask(y, len(rows))
    oracle = make_pipeline(
        StandardScaler(),
        Nystroem(n_components=min(300, len(rows)), random_state=random_state),
        LogisticRegression(C=10, class_weight="balanced", max_iter=1_000),
    )
    return oracle.fit(rows, anomalous).predict_proba(rows[anomalous])[:, 0]


def _anomaly_mask(y: ArrayLike, n_rows: int | None = None) -> np.ndarray:
    """Validate labels of 0 and 1, and return a mask of the anomalies."""
    labels = np.ravel(y)
    if set(np.unique(labels).tolist()) != {0, 1}:
        raise ValueError(
            f"y must hold both 0 (normal) and 1 (anomalous) only; got {np.unique(labels)[:5]}."
        )
    if n_rows not in (None, len(labels)):
        raise ValueError(f"There are {n_rows} rows but {len(labels)} labels.")
    return labels == 1
