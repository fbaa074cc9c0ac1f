"""A trained conditional network as a model: each cell is scored from a few fixed views."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pyod_context.arrays import Array, look_up
from pyod_context.scoring.features import ColumnSums
from pyod_context.scoring.models.evidence import Evidence, EvidenceTables
from pyod_context.scoring.models.network import Embedded, Network, Outputs, Passes
from pyod_context.scoring.models.prototypes import Prototypes
from pyod_context.scoring.rows import Rows, Scored, chunk_rows
from pyod_context.scoring.statistics.frequencies import Frequencies
from pyod_context.state.codec import stored

ROW, CONTEXT, OVERALL = range(3)
"""The questions asked of a cell: does it fit the rest of its row, is it usual in this context, and
is it rare anywhere?"""

_MOST_TABULATED = 2**18
"""Outputs for all contexts. Beyond 1 MiB, a table misses the cache and swells the file."""


class Surprises(NamedTuple):
    """One view's -log P(cell), for the discrete and for the continuous content fields."""

    categories: Array
    numbers: Array


@stored("view_model")
@dataclass(frozen=True)
class ViewModel:
    """A cell's surprise is Σ weight · -log P(cell | view) - its typical value. A row's is the sum.

    Attributes
    ----------
    visible, judged : (passes, fields)
        The row view takes a few passes. Each sees some fields and scores some.
    remainders : (all codes,)
        -log P(code | its class), which is 0 unless the code shares a class with other rare ones.
    if_missing : (continuous fields,)
        The surprise of a missing number: high where training had none.
    weights : (views, fields)
    prototypes
        A further view of the numbers, where the context is not trusted.
    """

    tables: EvidenceTables
    network: Network
    frequencies: Frequencies
    visible: np.ndarray
    judged: np.ndarray
    remainders: np.ndarray
    if_missing: np.ndarray
    weights: np.ndarray
    typical: np.ndarray
    columns: ColumnSums
    prototypes: Prototypes | None = None

    def __call__(self, rows: Rows) -> Scored:
        return self.score(rows, self.tables(rows, self.network.precision), self._by_context)

    def score(self, rows: Rows, evidence: Evidence, by_context: Outputs | None = None) -> Scored:
        cells = self.columns(self.combine(self.views(rows, evidence, by_context), rows))
        if self.prototypes:
            cells = self.prototypes.add_to(cells, rows)
        return Scored(cells.sum(axis=1), cells)

    def views(
        self, rows: Rows, evidence: Evidence, by_context: Outputs | None = None
    ) -> dict[int, Surprises]:
        """The views that have any weight."""
        embedded, views = self.network.embed(evidence), {}
        if self.weights[ROW].any():
            logits, parameters = self._row_passes(embedded)
            # A network that sees the cell has losses near 1e-6, too fine for float32 to divide by.
            if (self.visible * self.judged).any():
                logits = logits.astype(np.float64)
            views[ROW] = self._surprises(Outputs(logits, parameters), rows, evidence)
        if self.weights[CONTEXT].any():
            views[CONTEXT] = self._in_context(rows, evidence, embedded, by_context)
        if self.weights[OVERALL].any():
            categories = self.network.precision(self.frequencies.overall.surprise(rows.codes))
            numbers = self.network.number_surprise(self._shown_nothing.parameters, evidence.values)
            views[OVERALL] = Surprises(categories, numbers)
        return views

    def combine(self, views: dict[int, Surprises], rows: Rows) -> Array:
        """Each field's surprise: (n, fields)."""
        n = len(self.network.content.sizes)
        categories, numbers = -self.typical[:n], -self.typical[n:]
        for view, surprises in views.items():
            categories = categories + surprises.categories * self.weights[view, :n]
            numbers = numbers + surprises.numbers * self.weights[view, n:]
        return np.hstack([categories, np.where(np.isnan(rows.values), self.if_missing, numbers)])

    def less_one(self) -> Self:
        """The model as each training row would find it without its own counts."""
        return replace(self, frequencies=self.frequencies.less_one())

    @property
    def chunk_rows(self) -> int:
        return chunk_rows(max(len(self.network.head.weight), sum(self.network.widths)))

    def _surprises(self, outputs: Outputs, rows: Rows, evidence: Evidence) -> Surprises:
        categories = self.network.category_surprise(outputs.logits, evidence.classes)
        if self._has_remainders:
            remainders = look_up(self.remainders, rows.codes + self.frequencies.overall.offsets)
            categories = categories + remainders.astype(categories.dtype)
        residual = evidence.values - evidence.location
        return Surprises(
            categories,
            self.network.number_surprise(outputs.parameters, residual, evidence.log_scale),
        )

    def _in_context(
        self, rows: Rows, evidence: Evidence, embedded: Embedded, by_context: Outputs | None
    ) -> Surprises:
        """With all content hidden. For a category, that is only the prior of its counts."""
        if by_context is None:
            outputs = self._context_pass(embedded)
        else:
            found = (look_up(table, rows.groups[:, 0]) for table in by_context)
            outputs = Outputs(*map(self.network.precision, found))
        categories, numbers = self._surprises(outputs, rows, evidence)
        counted = self.frequencies.surprise(rows.groups, rows.codes, np.exp(-categories))
        return Surprises(counted, numbers)

    @cached_property
    def _has_remainders(self) -> bool:
        return bool(self.remainders.any())

    @cached_property
    def _row_passes(self) -> Passes:
        return Passes(self.network, self.visible, self.judged)

    @cached_property
    def _context_pass(self) -> Passes:
        fields = np.ones((1, len(self.typical)))
        return Passes(self.network, 0 * fields, fields)

    @cached_property
    def _shown_nothing(self) -> Outputs:
        network = self.network
        unknown = network.groups(np.zeros((1, len(network.groups.sizes)), int))
        blank = np.zeros((1, len(network.encoder[0].weight)))
        blank[:, : unknown.shape[1]] = unknown
        return self._context_pass(Embedded(blank, blank[:, : network.context_width]))

    @cached_property
    def _by_context(self) -> Outputs | None:
        """The context view's outputs for each context, where that is one category of few values."""
        tables, network = self.tables.group_classes.tables, self.network
        if len(tables) != 1 or len(tables[0]) * sum(network.widths) > _MOST_TABULATED:
            return None
        n = len(tables[0])
        codes, values = (
            np.zeros((n, len(network.content.sizes)), int),
            np.zeros((n, network.n_values)),
        )
        embedded = network.embed(
            self.tables(
                Rows(np.arange(n)[:, None], values[:, :0], codes, values), network.precision
            )
        )
        has_covariates = embedded.context.shape[1] < network.context_width
        return None if has_covariates else self._context_pass(embedded)
