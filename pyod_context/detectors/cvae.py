"""The conditional variational autoencoder."""

from dataclasses import dataclass, replace
from typing import Any, Self

from pyod_context.detectors.conditional import PUBLISHED_AUTOENCODER, ConditionalAutoencoder
from pyod_context.detectors.parameters import check_range
from pyod_context.model.settings import Architecture, Objective


@dataclass(kw_only=True, eq=False, repr=False)
class CVAE(ConditionalAutoencoder):
    """`CWAE` with a Gaussian latent and a KL term, as in King et al.'s section 7.3.

    Rows are scored at the posterior mean, so scoring is deterministic.

    Parameters
    ----------
    kl_weight : float, default 0.03
        β in Σ cross-entropy + β · KL. At the published 1, the latent of a network that predicts
        hidden cells collapses, and the rest of the row goes unseen.

    The others are those of `CWAE`.
    """

    kl_weight: float = 0.03

    @classmethod
    def from_paper(cls, **parameters: Any) -> Self:
        """A CVAE with the published parameters, but for those given."""
        return cls(**{**PUBLISHED_AUTOENCODER, "kl_weight": 1.0, **parameters})

    def _architecture(self) -> Architecture:
        return replace(super()._architecture(), variational=True)

    def _objective(self) -> Objective:
        return replace(super()._objective(), kl_weight=self.kl_weight)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_range("kl_weight", self.kl_weight, 0)
