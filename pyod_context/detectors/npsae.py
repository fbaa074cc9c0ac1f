"""The non-parametric stochastic autoencoder."""

from dataclasses import dataclass, replace
from typing import Any, Self

from pyod_context.detectors.contextual import TrainedDetector
from pyod_context.detectors.parameters import check_choice, check_counts, check_range
from pyod_context.model.fields import range_without_sentinels, unit_range
from pyod_context.model.plan import FitPlan
from pyod_context.model.reconstruction_fitting import Reconstructor
from pyod_context.model.thresholds import Candidate, Contamination, HistogramRule
from pyod_context.model.training import FittedModel, Training

_MOST_FLAGGED = 0.01
"""The method learns from normal rows, so each training row that it flags is a false alarm."""


@dataclass(kw_only=True, eq=False, repr=False)
class NPSAE(TrainedDetector):
    """A shallow autoencoder that finds its own threshold. Wrap it to give it a context.

    After Alampay and Abu, "Non-Parametric Stochastic Autoencoder Model for Anomaly Detection".
    Noise in the latent layer makes synthetic anomalies. Their errors join the training errors in
    a histogram, and head/tail breaks on its counts propose thresholds.

    Parameters
    ----------
    contamination : float, "auto", "max" or PyThresh object, default "auto"
        Anything but "auto" overrides the histogram rule.
    candidate : {"highest", "lowest"}
        Which proposal to take. The paper takes the lowest, which often flags most rows.
    mean_weight : float, default 0.1
        The weight of the mean loss's second term. The paper's is 1.
    latent_share : float, default 0.75
        The latent layer's width, as a share of the input's.
    noise_draws, noise_units, noise_share : default 1000, 2 and 0.1
        The paper's K, d and r: draws from each unit's normal, units to disturb, and share of rows.

    The others are those of `CWAE`.
    """

    contamination: Contamination = "auto"
    candidate: Candidate = "highest"
    mean_weight: float = 0.1
    latent_share: float = 0.75
    noise_draws: int = 1_000
    noise_units: int = 2
    noise_share: float = 0.1

    @classmethod
    def from_paper(cls, **parameters: Any) -> Self:
        """The published model: the score is the plain error, and the lowest proposal its cut."""
        return cls(
            **{
                "candidate": "lowest",
                "mean_weight": 1.0,
                "calibration": None,
                "optimizer_name": "adam",
                **parameters,
            }
        )

    def _plan(self) -> FitPlan:
        plan = super()._plan()
        return replace(plan, number_field=range_without_sentinels if plan.holds_out else unit_range)

    def _fit_model(self, training: Training) -> FittedModel:
        noise = self.noise_draws, self.noise_units, self.noise_share
        return Reconstructor(self._schedule(), self.mean_weight, self.latent_share, *noise)(
            training
        )

    def _histogram_rule(self) -> HistogramRule:
        return HistogramRule(self.candidate, _MOST_FLAGGED)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("candidate", self.candidate, ("highest", "lowest"))
        check_counts(noise_draws=self.noise_draws, noise_units=self.noise_units)
        check_range("mean_weight", self.mean_weight, 0)
        check_range("latent_share", self.latent_share, 0)
        check_range("noise_share", self.noise_share, 0, 1)
