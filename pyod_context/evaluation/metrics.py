"""The metrics of both papers."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import ttest_ind_from_stats
from sklearn import metrics

from pyod_context.evaluation.labels import anomalies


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
