"""The conditional mixture density network."""

from dataclasses import dataclass
from typing import Any, Self

from pyod_context.detectors.conditional import KING_ET_AL, ConditionalDetector
from pyod_context.detectors.parameters import check_counts
from pyod_context.model.settings import Architecture, Objective


@dataclass(kw_only=True, eq=False, repr=False)
class CMDN(ConditionalDetector):
    """Predicts each cell from the context alone, as in King et al.'s section 7.3.

    A number gets a Gaussian mixture and a category a softmax. The raw score is the negative
    log-likelihood. Without a context, the columns are taken as independent.

    Parameters
    ----------
    n_components : int, default 5
        Gaussians in each number's mixture.

    The others are those of `CWAE`, less the ones that shape its decoder.
    """

    n_components: int = 5

    @classmethod
    def from_paper(cls, **parameters: Any) -> Self:
        """A CMDN with the published parameters, but for those given.

        It has biases, since without them and without a context it could learn nothing.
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
