"""An isolation forest whose splits avoid dense regions."""

from dataclasses import dataclass
from typing import Any, Self

from pyod_context.detectors.contextual import ContextualDetector
from pyod_context.detectors.parameters import check_counts, check_range
from pyod_context.model.forest_fitting import Grower
from pyod_context.model.training import FittedModel, Training


@dataclass(kw_only=True, eq=False, repr=False)
class CADI(ContextualDetector):
    """An isolation forest after CADI (Yepmo et al., SAC 2024), on context-relative features.

    It follows an outline of the method, and has not been checked against the paper's text.

    Parameters
    ----------
    n_estimators, max_samples, max_depth : int, default 100, 256 and 8
        How many trees, the rows that each is grown on, and how deep.
    margin : float, default 0.05
        A split is drawn again if a band around it, this share of the node's range wide, holds
        more than that share of its rows. A node with no acceptable split is a dense leaf.

    The others are those of `CWAE`.
    """

    n_estimators: int = 100
    max_samples: int = 256
    max_depth: int = 8
    margin: float = 0.05

    @classmethod
    def from_paper(cls, **parameters: Any) -> Self:
        """As King et al. run it: per-context maxima, and an automatic contamination."""
        return cls(**{"calibration": "max", "contamination": "auto", **parameters})

    def _fit_model(self, training: Training) -> FittedModel:
        return Grower(self.n_estimators, self.max_samples, self.max_depth, self.margin)(training)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_counts(
            n_estimators=self.n_estimators, max_samples=self.max_samples, max_depth=self.max_depth
        )
        check_range("margin", self.margin, 0, 1)
