"""`CMDN`, the conditional mixture density network that King et al. compare with `CWAE`."""

from dataclasses import dataclass
from typing import Any, Self

from pyod_context.detectors.conditional import KING_ET_AL, ConditionalDetector
from pyod_context.detectors.docstrings import with_shared_docs
from pyod_context.detectors.parameters import check_counts
from pyod_context.model.settings import Architecture, Objective


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class CMDN(ConditionalDetector):
    """Find cells that are unlikely given the context alone, with a mixture density network.

    The network predicts a Gaussian mixture for each number and a softmax for each category, as in
    section 7.3 of King et al. (arXiv 2509.09030). The raw score is built from the negative
    log-likelihoods of the cells. The network never sees the other cells of a row, so it treats
    the columns as independent given the context. It is mainly for reproducing or extending the
    paper: otherwise prefer `CWAE`.

    Parameters
    ----------
    $parameters
    n_components : int, default 5
        The number of Gaussians in the mixture of each number.

    Attributes
    ----------
    $attributes

    Notes
    -----
    $notes

    Examples
    --------
    >>> from pyod_context import CMDN
    >>> from pyod_context.datasets import make_payments
    >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
    >>> detector = CMDN(context="user", contamination=0.01, random_state=0)
    >>> detector.fit(payments[:800]).predict(payments[800:]).shape
    (200,)
    """

    n_components: int = 5

    @classmethod
    def from_paper(cls, **parameters: Any) -> Self:
        """Return a CMDN with the parameters that King et al. published.

        Parameters
        ----------
        **parameters
            Constructor parameters, such as `context`. They override the published values.

        Returns
        -------
        CMDN
            An unfitted detector.

        Notes
        -----
        These parameters differ from the defaults::

            contamination="max", calibration="max", selection="epoch", context_statistics=False,
            max_categories=None, embedding_dim=16, hidden_neuron_list=(128, 64), latent_dim=64,
            optimizer_name="adam", lr=0.001, batch_size=2048, epoch_num=25, stop_loss=-20.0

        Where the paper leaves a choice open, we read it as follows:

        - The encoder of the paper's appendix feeds the output layers directly.
        - Numbers stay numbers, and are not cut into bins.
        - Layers have biases, unlike those of the published CWAE. Without them, a network that has
          no context could learn nothing.
        """
        return cls(**{**KING_ET_AL, "bias": True, "stop_loss": -20.0, **parameters})

    def _architecture(self) -> Architecture:
        encoder = tuple(self.hidden_neuron_list)
        return Architecture(
            self.embedding_dim,
            encoder,
            self.latent_dim,
            (),
            self.bias,
            n_components=self.n_components,
        )

    def _objective(self) -> Objective:
        return Objective("none", self.context_statistics)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_counts(n_components=self.n_components)
