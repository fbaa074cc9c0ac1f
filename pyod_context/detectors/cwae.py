"""`CWAE`, the conditional Wasserstein autoencoder, which is the recommended detector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from pyod_context.detectors.conditional import PUBLISHED_AUTOENCODER, ConditionalAutoencoder
from pyod_context.detectors.docstrings import with_shared_docs
from pyod_context.detectors.parameters import check_range
from pyod_context.model.settings import Objective, TrainingSchedule

_MAX_BASE_STEPS = 260
"""The cap on CWAE's optimiser steps when `epoch_num` is None, not counting one extra epoch.

It suits the default width, batch size and learning rate. Doubling both the width and the steps
improves no benchmark suite by as much as 0.002.
"""


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class CWAE(ConditionalAutoencoder):
    """Find rows that are abnormal for their context, with a conditional autoencoder.

    This is the detector to try first, on any table, and above all on one with a user, a host or a
    product. It follows the conditional Wasserstein autoencoder of King et al., "Contextual Learning
    for Anomaly Detection in Tabular Data" (arXiv 2509.09030). The published network reconstructs
    cells that it can see. By default, this one predicts hidden cells, gives numbers a density, and
    also uses simple statistics of each context. `from_paper` gives the published model.

    Parameters
    ----------
    $parameters
    mmd_weight : float, default 0.0
        The weight λ in the loss Σ cross-entropy + λ · MMD, where MMD is the maximum mean
        discrepancy between the latent vectors and their prior. Hiding cells regularises the
        network enough without it.

    Attributes
    ----------
    $attributes

    Notes
    -----
    $notes

    Examples
    --------
    >>> from pyod_context.datasets import make_payments
    >>> payments, _ = make_payments(2_000, n_users=20, random_state=0)
    >>> detector = CWAE(context="user", contamination=0.01, random_state=0).fit(payments)
    >>> int(detector.labels_.sum())
    20
    """

    hidden_neuron_list: Sequence[int] = (64,)
    batch_size: int = 384
    lr: float = 0.014
    mmd_weight: float = 0.0

    @classmethod
    def from_paper(cls, **parameters: Any) -> Self:
        """Return a CWAE with the parameters that King et al. published.

        With `context=None`, it is their unconditional baseline, the WAE.

        Parameters
        ----------
        **parameters
            Constructor parameters, such as `context`. They override the published values.

        Returns
        -------
        CWAE
            An unfitted detector.

        Notes
        -----
        These parameters differ from the defaults::

            contamination="max", calibration="max", selection="epoch", context_statistics=False,
            max_categories=None, embedding_dim=16, hidden_neuron_list=(128, 64), latent_dim=64,
            bias=False, hide_cells=False, shared_decoder=False, n_bins=32, mmd_weight=1.0,
            optimizer_name="adam", lr=0.001, batch_size=2048, epoch_num=25, stop_loss=0.0001

        Every column is categorical. Each content column has its own decoder, which takes the latent
        vector joined with the context. The paper's Algorithm 1 chooses the context with the lowest
        `-log P(Y | c) - log P(c)` after one epoch, and "no context" is a candidate. A row's score
        is its cross-entropy, divided by the highest in its context during training.

        Where the paper leaves a choice open, we read it as follows:

        - Numbers are cut into 32 quantile bins. A number beyond the training range is unseen.
        - The MMD kernel is the inverse multiquadric at the single scale `2 * latent_dim`, computed
          on 256 rows of each batch.
        - The score of an unseen context is divided by the highest score of all training rows.
        - Training stops early when the mean loss of an epoch is below 0.0001.
        - An epoch is split into equal batches, so that no batch is tiny.
        - Without `validation` rows, 20% of the rows are held out to choose the context. The final
          model is then trained on all rows.
        - The seed is `random_state`, and not the paper's 43.
        """
        return cls(**{**PUBLISHED_AUTOENCODER, "mmd_weight": 1.0, **parameters})

    def _schedule(self) -> TrainingSchedule:
        return replace(super()._schedule(), max_default_steps=_MAX_BASE_STEPS)

    def _objective(self) -> Objective:
        return replace(super()._objective(), mmd_weight=self.mmd_weight)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_range("mmd_weight", self.mmd_weight, 0)
