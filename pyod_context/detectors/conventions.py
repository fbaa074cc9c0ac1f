"""PyOD's inherited methods, made to work with every form of `contamination` and on large tables."""

from typing import Any

import numpy as np
from pyod.models.base import BaseDetector
from scipy.stats import binom
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from pyod_context.table.frames import Table


class PyodConventions(BaseDetector):
    """PyOD takes any `contamination` that is not a float for a PyThresh object, or does arithmetic
    on it. These methods go by the fitted `threshold_` and `contamination_` instead.
    """

    # PyOD's version edits the global warning filters.
    get_params = BaseEstimator.get_params

    def predict(self, X: Table, return_confidence: bool = False) -> Any:
        """1 for each row whose `decision_function` exceeds `threshold_`, else 0."""
        scores = self.decision_function(X)
        labels = (scores > self.threshold_).astype(int)
        return (labels, self._confidence(scores)) if return_confidence else labels

    def predict_proba(
        self, X: Table, method: str = "linear", return_confidence: bool = False
    ) -> Any:
        """PyOD's probabilities of normal and anomalous, by its "linear" or "unify" `method`."""
        if method not in ("linear", "unify"):
            raise ValueError(f"method must be 'linear' or 'unify', got {method!r}.")
        scores, known = self.decision_function(X), self.decision_scores_
        linear = ((scores - known.min()) / (np.ptp(known) or 1)).clip(0, 1)
        anomalous = linear if method == "linear" else self._unify_scores(scores)
        probabilities = np.column_stack([1 - anomalous, anomalous])
        return (probabilities, self._confidence(scores)) if return_confidence else probabilities

    def predict_confidence(self, X: Table) -> np.ndarray:
        """How likely each label is to stay the same if the training rows were drawn again."""
        return self._confidence(self.decision_function(X))

    def predict_with_rejection(self, X: Table, *args: Any, **kwargs: Any) -> Any:
        """As in PyOD: `predict`, with -2 for rows too near the threshold to tell."""
        twin = self._with_share()
        result = BaseDetector.predict_with_rejection(twin, X, *args, **kwargs)
        self.rejection_threshold_ = twin.rejection_threshold_
        return result

    def compute_rejection_stats(self, *args: Any, **kwargs: Any) -> tuple[float, float, float]:
        """As in PyOD: the expected rejection rate, its upper bound, and that of the cost."""
        return BaseDetector.compute_rejection_stats(self._with_share(), *args, **kwargs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @staticmethod
    def _pyod_attributes(scores: np.ndarray, cut: float, share: float | None) -> dict[str, Any]:
        """What PyOD's methods and ensembles read from a fitted detector."""
        labels = (scores > cut).astype(int)
        return {
            "decision_scores_": scores,
            "threshold_": cut,
            "labels_": labels,
            # PyOD's confidence needs int(rows * contamination) to be 1 or more.
            "contamination_": max(share or float(labels.mean()), 1.5 / len(scores)),
            "_classes": 2,
            "_mu": scores.mean(),
            "_sigma": scores.std(),
        }

    def _with_share(self) -> BaseDetector:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        # PyOD's formulas hold only for shares that it would accept.
        twin.contamination = min(getattr(self, "contamination_", 0.5), 0.5)
        return twin

    def _confidence(self, scores: np.ndarray) -> np.ndarray:
        """Perini et al.'s example-wise confidence, by sorting where PyOD compares every pair."""
        n = len(self.decision_scores_)
        below = np.searchsorted(np.sort(self.decision_scores_), scores, side="right")
        ranks, places = np.unique(below, return_inverse=True)
        anomalous = 1 - binom.cdf(n - int(n * self.contamination_), n, (1 + ranks) / (2 + n))
        return np.where(scores > self.threshold_, anomalous[places], 1 - anomalous[places])
