"""A trained conditional network as a model: each cell is scored from a few fixed views."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from pyod_context.features.frequencies import Frequencies
from pyod_context.features.layout import Layout, Rows
from pyod_context.features.model import Scored, in_chunks
from pyod_context.features.prototypes import Prototypes
from pyod_context.networks.conditional import ConditionalNetwork
from pyod_context.networks.inputs import Batch, Inputs


class Views(NamedTuple):
    """One array for each question asked of a cell: its answers (n, fields), or weights (fields,).

    Attributes
    ----------
    row
        Does it fit the rest of its row?
    context
        Is it usual in this context?
    overall
        Is it rare anywhere?
    """

    row: np.ndarray
    context: np.ndarray
    overall: np.ndarray


@dataclass(frozen=True)
class ViewModel:
    """A cell's surprise is Σ weight · -log P(cell | view) - its usual value. A row's is their sum.

    Attributes
    ----------
    visible, judged : (passes, fields)
        The row view takes a few passes. Each sees some fields and scores some.
    remainders : (all codes,)
        -log P(code | its class), which is 0 unless the code shares a class with other rare ones.
    overall_outputs : (1, outputs)
        The network's outputs when it is shown nothing.
    if_missing : (continuous fields,)
        The surprise of a missing number: high where training had none.
    prototypes, prototype_weight
        A further view of the numbers, where the context is no given.
    """

    layout: Layout
    inputs: Inputs
    network: ConditionalNetwork
    frequencies: Frequencies
    visible: np.ndarray
    judged: np.ndarray
    remainders: np.ndarray
    overall_outputs: np.ndarray
    if_missing: np.ndarray
    weights: Views
    usual: np.ndarray
    prototypes: Prototypes | None = None
    prototype_weight: float = 0.0

    def __call__(self, rows: Rows) -> Scored:
        return self.score(rows, self.inputs(rows), own=False)

    def score(self, rows: Rows, batch: Batch, *, own: bool) -> Scored:
        """With `own`, the rows are training rows, and are left out of the counts."""
        owners = self.layout.owners(self.layout.content)
        numbers = self.layout.owners(
            self.layout.covariates + self.layout.values if self.prototypes else ()
        )

        def score_chunk(chunk: slice) -> Scored:
            some = rows.take(chunk)
            views = self.views(
                some, Batch(*(tensor[chunk] for tensor in batch)), self.weights, own=own
            )
            cells = self.combine(views, some) @ owners
            if self.prototypes:
                cells += self.prototype_weight * self.prototypes(some) @ numbers
            return Scored(cells.sum(axis=1), cells)

        return in_chunks(score_chunk, rows.size, max(256, sum(self.network.widths)))

    def combine(self, views: Views, rows: Rows) -> np.ndarray:
        fields = (
            sum(view * weight for view, weight in zip(views, self.weights, strict=True))
            - self.usual
        )
        numbers = fields[:, rows.codes.shape[1] :]
        numbers[:] = np.where(np.isnan(rows.values), self.if_missing, numbers)
        return fields

    def views(self, rows: Rows, batch: Batch, wanted: Views, *, own: bool) -> Views:
        """The views for which `wanted` has any weight. The others are zero."""
        views = Views(*np.zeros((3, rows.size, len(self.usual))))
        discrete = slice(rows.codes.shape[1])
        remainders = self.remainders[rows.codes + self.frequencies.offsets]
        for visible, judged in zip(self.visible, self.judged, strict=True):
            views.row[:] += self._surprise(batch, visible) * judged
        views.row[:, discrete] += remainders
        if wanted.context.any():
            views.context[:] = self._surprise(batch, np.zeros(len(self.usual)))
            groups = rows.groups[:, : len(self.frequencies.parts)]
            evidence = self.frequencies.evidence(groups, rows.codes, own=own)
            prior = np.exp(-views.context[:, discrete] - remainders)
            views.context[:, discrete] = -np.log(evidence.probability(prior))
        if wanted.overall.any():
            outputs = torch.from_numpy(self.overall_outputs).expand(rows.size, -1)
            anywhere = batch.keep_context(torch.zeros(1, 1, dtype=torch.bool))
            views.overall[:] = self.network.surprise(outputs, anywhere).numpy()
            views.overall[:, discrete] = -np.log(self.frequencies.overall(rows.codes, own=own))
        return views

    def _surprise(self, batch: Batch, visible: np.ndarray) -> np.ndarray:
        return self.network(batch, torch.from_numpy(visible[None])).numpy()
