"""`CVAE`, the conditional variational autoencoder that King et al. compare with `CWAE`."""

from dataclasses import dataclass, replace
from typing import Any, Self

from pyod_context.detectors.conditional import PUBLISHED_AUTOENCODER, ConditionalAutoencoder
from pyod_context.detectors.docstrings import with_shared_docs
from pyod_context.detectors.parameters import check_range
from pyod_context.model.settings import Architecture, Objective


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class CVAE(ConditionalAutoencoder):
    """Find rows that are abnormal for their context, with a variational autoencoder.

    This is `CWAE` with a Gaussian latent vector and a KL term in the loss, as in section 7.3 of
    King et al. (arXiv 2509.09030). Rows are scored at the posterior mean, so scoring is
    deterministic. It is mainly for reproducing or extending the paper: otherwise prefer `CWAE`.

    Parameters
    ----------
    $parameters
    kl_weight : float, default 0.03
        The weight β in the loss Σ cross-entropy + β · KL. At the published value of 1, the latent
        vector of a network that predicts hidden cells collapses to its prior, so the predictions
        ignore the rest of the row.

    Attributes
    ----------
    $attributes

    Notes
    -----
    $notes

    Examples
    --------
    >>> from pyod_context import CVAE
    >>> from pyod_context.datasets import make_payments
    >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
    >>> detector = CVAE(context="user", contamination=0.01, random_state=0)
    >>> detector.fit(payments[:800]).predict(payments[800:]).shape
    (200,)
    """

    kl_weight: float = 0.03

    @classmethod
    def from_paper(cls, **parameters: Any) -> Self:
        """Return a CVAE with the parameters that King et al. published.

        Parameters
        ----------
        **parameters
            Constructor parameters, such as `context`. They override the published values.

        Returns
        -------
        CVAE
            An unfitted detector.

        Notes
        -----
        We read the paper's CVAE as its CWAE with a KL term in place of the MMD term. So it has the
        parameters and interpretations listed in `CWAE.from_paper`, with `kl_weight=1.0` instead of
        `mmd_weight`. The term is KL = -½ Σ (1 + log σ² - μ² - σ²). Rows are scored at the posterior
        mean, without sampling.
        """
        return cls(**{**PUBLISHED_AUTOENCODER, "kl_weight": 1.0, **parameters})

    def _architecture(self) -> Architecture:
        return replace(super()._architecture(), variational=True)

    def _objective(self) -> Objective:
        return replace(super()._objective(), kl_weight=self.kl_weight)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_range("kl_weight", self.kl_weight, 0)
