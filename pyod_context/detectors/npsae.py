"""`NPSAE`, the non-parametric stochastic autoencoder. `ReconstructionFitter` fits its network."""

from dataclasses import dataclass, replace
from typing import Any, Self

from pyod_context.detectors.contextual import TrainedDetector
from pyod_context.detectors.docstrings import with_shared_docs
from pyod_context.detectors.parameters import check_choice, check_counts, check_range
from pyod_context.model.fields import range_without_sentinels, unit_range
from pyod_context.model.plan import FitPlan
from pyod_context.model.reconstruction_fitting import ReconstructionFitter
from pyod_context.model.thresholds import Candidate, Contamination, HistogramRule
from pyod_context.model.training import FittedModel, Training

_MAX_FLAGGED_SHARE = 0.01
"""The largest share of training rows that NPSAE's automatic threshold may flag.

It applies with `candidate="highest"`. It is low because the method assumes normal training rows, so
each flagged one is a false alarm.
"""


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class NPSAE(TrainedDetector):
    """Find anomalies with a shallow autoencoder that chooses its own threshold.

    Use it on clean numeric training data when the share of anomalies is unknown. It follows
    Alampay and Abu, "Non-Parametric Stochastic Autoencoder Model for Anomaly Detection". It has no
    context or history of its own. To give it those, put it in a `ContextWrapper`.

    Parameters
    ----------
    $parameters
    candidate : {"highest", "lowest"}, default "highest"
        Which of the proposed thresholds `contamination="auto"` takes. "highest" takes the highest
        to the right of the histogram's mode, and raises it if it flags over 1% of the training
        rows. The paper takes the lowest, which often flags most rows.
    mean_weight : float, default 0.1
        The weight w in the loss mean((output - input)²) + w · mean((output - μ)²), where μ is the
        mean input. The paper's weight is 1.
    latent_share : float, default 0.75
        The width of the latent layer, as a share of the input's width.
    noise_draws : int, default 1000
        The number of values drawn from the normal distribution fitted to a latent unit (the
        paper's K). Those beyond the 1.5 IQR fences serve as noise.
    noise_units : int, default 2
        The number of latent units that are replaced by noise (the paper's d).
    noise_share : float, default 0.1
        The share of rows that are turned into synthetic anomalies (the paper's r).

    Attributes
    ----------
    $attributes

    Notes
    -----
    Numbers are scaled to [0, 1], and categories are one-hot encoded. One ReLU layer feeds a
    sigmoid output, and the raw score is the mean squared error. Noise in the latent layer makes
    synthetic anomalies. Their errors join the training errors in a Freedman-Diaconis histogram of
    at most 10,000 bins. Each head/tail break of its counts proposes a threshold: the midpoint of
    the bin with the nearest count. Any `contamination` but "auto" overrides this rule.

    $notes

    Examples
    --------
    >>> from pyod_context import NPSAE
    >>> from pyod_context.datasets import make_payments
    >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
    >>> detector = NPSAE(random_state=0)
    >>> detector.fit(payments[:800]).predict(payments[800:]).shape
    (200,)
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
        """Return an NPSAE with the parameters that Alampay and Abu published.

        Parameters
        ----------
        **parameters
            Constructor parameters, such as `epoch_num`. They override the published values.

        Returns
        -------
        NPSAE
            An unfitted detector.

        Notes
        -----
        These parameters differ from the defaults::

            candidate="lowest", mean_weight=1.0, calibration=None, optimizer_name="adam"

        The score is then the plain reconstruction error, and the threshold is the lowest proposal.
        The whole training range of each number is mapped to [0, 1], whereas the default leaves out
        sentinels such as 999999.

        The paper names no optimiser and no biases. We use Adam, and initialise the biases so that
        every latent unit is active at the mean row. The decoder's weights start as the transpose
        of the encoder's.
        """
        published: dict[str, Any] = {
            "candidate": "lowest",
            "mean_weight": 1.0,
            "calibration": None,
            "optimizer_name": "adam",
        }
        return cls(**(published | parameters))

    def _plan(self) -> FitPlan:
        plan = super()._plan()
        return replace(plan, number_field=range_without_sentinels if plan.holds_out else unit_range)

    def _fit_model(self, training: Training) -> FittedModel:
        fit_autoencoder = ReconstructionFitter(
            self._schedule(),
            self.mean_weight,
            self.latent_share,
            self.noise_draws,
            self.noise_units,
            self.noise_share,
        )
        return fit_autoencoder(training)

    def _histogram_rule(self) -> HistogramRule:
        return HistogramRule(self.candidate, _MAX_FLAGGED_SHARE)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("candidate", self.candidate, ("highest", "lowest"))
        check_counts(noise_draws=self.noise_draws, noise_units=self.noise_units)
        check_range("mean_weight", self.mean_weight, 0)
        check_range("latent_share", self.latent_share, 0)
        check_range("noise_share", self.noise_share, 0, 1)
