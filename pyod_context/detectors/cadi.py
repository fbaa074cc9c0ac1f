"""`CADI`, an isolation forest whose splits avoid dense regions. `ForestFitter` fits its trees."""

from dataclasses import dataclass
from typing import Any, Self

from pyod_context.detectors.contextual import ContextualDetector
from pyod_context.detectors.docstrings import with_shared_docs
from pyod_context.detectors.parameters import check_counts, check_range
from pyod_context.model.forest_fitting import ForestFitter
from pyod_context.model.training import FittedModel, Training


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class CADI(ContextualDetector):
    """Find rows that are abnormal for their context, with a density-aware isolation forest.

    The trees avoid splitting dense regions, and the forest scores a row by one minus the mean
    share of training rows in its leaves. It sees the same context-relative features as the
    `base_estimator` of a `ContextWrapper`. It follows an outline of CADI (Yepmo et al., SAC 2024),
    and has not been checked against the text of the paper.

    Parameters
    ----------
    $parameters
    n_estimators : int, default 100
        The number of trees.
    max_samples : int, default 256
        The number of rows on which each tree is grown.
    max_depth : int, default 8
        The greatest depth of a tree.
    margin : float, default 0.05
        The width of a band around each split, as a share of the node's range. If the band holds
        more than this share of the node's rows, the split is drawn again. A node becomes a leaf if
        eight draws fail.

    Attributes
    ----------
    $attributes

    Notes
    -----
    A forest ignores the scale of a feature. So a weight other than 0 in `column_weights` acts only
    through the row's most surprising cell, which is combined with the forest's score.

    $notes

    Examples
    --------
    >>> from pyod_context import CADI
    >>> from pyod_context.datasets import make_payments
    >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
    >>> detector = CADI(context="user", contamination=0.01, random_state=0)
    >>> detector.fit(payments[:800]).predict(payments[800:]).shape
    (200,)
    """

    n_estimators: int = 100
    max_samples: int = 256
    max_depth: int = 8
    margin: float = 0.05

    @classmethod
    def from_paper(cls, **parameters: Any) -> Self:
        """Return a CADI as King et al. (arXiv 2509.09030) run it in their comparison.

        Parameters
        ----------
        **parameters
            Constructor parameters, such as `context`. They override the published values.

        Returns
        -------
        CADI
            An unfitted detector.

        Notes
        -----
        This sets `calibration="max"`, which divides each score by the highest training score of its
        context, and `contamination="auto"`. We depart from King et al. in two ways:

        - The context is chosen by co-occurrence counts, because a forest has no epoch to train for.
        - They run CADI on embeddings, without saying how those are trained. Ours runs on the
          features of `ContextWrapper`.
        """
        return cls(**{"calibration": "max", "contamination": "auto", **parameters})

    def _fit_model(self, training: Training) -> FittedModel:
        fit_forest = ForestFitter(self.n_estimators, self.max_samples, self.max_depth, self.margin)
        return fit_forest(training)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_counts(
            n_estimators=self.n_estimators, max_samples=self.max_samples, max_depth=self.max_depth
        )
        check_range("margin", self.margin, 0, 1)
