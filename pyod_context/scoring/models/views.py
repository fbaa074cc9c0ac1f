"""A trained conditional network as a model: each cell is scored from a few fixed views."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from pyod_context.arrays import Array, look_up
from pyod_context.scoring.features import ColumnSums
from pyod_context.scoring.models.evidence import Evidence, EvidenceTables
from pyod_context.scoring.models.leniency import Leniency, Sides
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
    prototypes, further_views
        Each gives more to add to the cells, where the context is not trusted. Only stored models
        have the first.
    most_overall : (fields,)
        Any cap on the overall view's surprise.
    leniency
        What then turns surprises into contributions, where cells are hidden.
    sides
        If any column has a direction.
    most_prior
        Any cap on the network's surprise as a prior, whose probability must fit in float32.
    """

    adds_cells: ClassVar[bool] = True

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
    further_views: tuple[Callable[[Rows], Array], ...] = ()
    most_overall: np.ndarray | None = None
    leniency: Leniency | None = None
    sides: Sides | None = None
    most_prior: float | None = None

    def __call__(self, rows: Rows) -> Scored:
        return self.score(rows, self.tables(rows, self.network.precision), self._by_context)

    def score(self, rows: Rows, evidence: Evidence, by_context: Outputs | None = None) -> Scored:
        embedded = self.network.embed(evidence)
        expected = self._expected(rows, embedded, by_context)
        views = self._views(rows, evidence, embedded, expected)
        further = [view(rows) for view in (self.prototypes, *self.further_views) if view]
        if self.leniency and self.leniency.seldom_missing.any():
            has_gap = self.leniency.has_odd_gap(evidence.present)
            views[ROW] = self._apart(views, has_gap, self.leniency.row_gains)
            further = [np.where(has_gap, 0, cells) for cells in further]
        fields = self.combine(views, rows)
        cells = sum(further, self.columns(self.leniency(fields) if self.leniency else fields))
        if self.sides and expected:
            centres = evidence.location + self.network.locations(expected.parameters)
            cells = self.sides(cells, rows.values - centres)
        return Scored(cells.sum(axis=1), cells)

    def views(self, rows: Rows, evidence: Evidence) -> dict[int, Surprises]:
        """The views that have any weight."""
        embedded = self.network.embed(evidence)
        return self._views(rows, evidence, embedded, self._expected(rows, embedded, None))

    def combine(self, views: dict[int, Surprises], rows: Rows) -> Array:
        """Each field's surprise: (n, fields)."""
        n = len(self.network.content.sizes)
        categories, numbers = -self.typical[:n], -self.typical[n:]
        for view, surprises in views.items():
            categories = categories + surprises.categories * self.weights[view, :n]
            if self.weights[view, n:].any() or view != OVERALL:
                numbers = numbers + surprises.numbers * self.weights[view, n:]
        if self.leniency:
            categories = self.leniency.capped(
                categories, rows.codes + self.frequencies.overall.offsets
            )
        return np.hstack([categories, np.where(np.isnan(rows.values), self.if_missing, numbers)])

    @property
    def chunk_rows(self) -> int:
        return chunk_rows(
            max(len(self.network.head.weight), sum(self.network.widths))
            * (1 + 2 * len(self.further_views))
        )

    def _surprises(
        self, passes: Passes, outputs: Outputs, rows: Rows, evidence: Evidence
    ) -> Surprises:
        categories = passes.category_surprise(outputs.logits, evidence.classes)
        if self._has_remainders:
            remainders = look_up(self.remainders, rows.codes + self.frequencies.overall.offsets)
            categories = categories + remainders.astype(categories.dtype)
        residual = evidence.values - evidence.location
        return Surprises(
            categories,
            self.network.number_surprise(outputs.parameters, residual, evidence.log_scale),
        )

    def _views(
        self, rows: Rows, evidence: Evidence, embedded: Embedded, expected: Outputs | None
    ) -> dict[int, Surprises]:
        views = {}
        if self.weights[ROW].any():
            logits, parameters = self._row_passes(embedded)
            # A network that sees the cell has losses near 1e-6, too fine for float32 to divide by.
            if (self.visible * self.judged).any():
                logits = logits.astype(np.float64)
            views[ROW] = self._surprises(
                self._row_passes, Outputs(logits, parameters), rows, evidence
            )
        if expected and self.weights[CONTEXT].any():
            # For a category, the network gives only the prior of its counts.
            categories, numbers = self._surprises(self._context_pass, expected, rows, evidence)
            if self.most_prior:
                categories = np.minimum(categories, self.most_prior)
            counted = self.frequencies.surprise(rows.groups, rows.codes, np.exp(-categories))
            views[CONTEXT] = Surprises(counted, numbers)
        if self.weights[OVERALL].any():
            views[OVERALL] = self._overall(rows, evidence)
        return views

    def _overall(self, rows: Rows, evidence: Evidence) -> Surprises:
        rarity = look_up(self._overall_surprises, rows.codes + self.frequencies.overall.offsets)
        numbers = self.network.number_surprise(self._shown_nothing.parameters, evidence.values)
        if self.most_overall is not None:
            numbers = np.minimum(numbers, self.most_overall[len(self.network.content.sizes) :])
        return Surprises(self.network.precision(rarity), numbers)

    def _expected(self, rows: Rows, embedded: Embedded, table: Outputs | None) -> Outputs | None:
        """The network's outputs with all content hidden, if anything needs them."""
        if not (self.weights[CONTEXT].any() or self.sides):
            return None
        if table is None:
            return self._context_pass(embedded)
        return Outputs(
            *(self.network.precision(look_up(part, self._place(rows))) for part in table)
        )

    def _place(self, rows: Rows) -> Array:
        """Each row's place in `_by_context`."""
        if self.tables.group_classes.tables:
            return rows.groups[:, 0]
        return np.hstack([rows.codes, np.isnan(rows.values).astype(np.int64)])[:, 0] * 0

    def _apart(self, views: dict[int, Surprises], chosen: Array, gains: np.ndarray) -> Surprises:
        """The row view, with the context view standing in for it in the `chosen` rows."""
        parts = np.split(gains, [len(self.network.content.sizes)])
        both = zip(views[ROW], views[CONTEXT], parts, strict=True)
        return Surprises(*(np.where(chosen, alone - gain, row) for row, alone, gain in both))

    @cached_property
    def _overall_surprises(self) -> np.ndarray:
        counts = self.frequencies.overall
        if self.most_overall is None:
            return -np.log(counts.shares)
        most = self.most_overall[: len(counts.sizes)]
        return np.minimum(-np.log(counts.shares), most.repeat(counts.sizes))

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
        unknown = network.groups(np.zeros((1, len(network.groups.sizes)), int), network.precision)
        blank = np.zeros((1, len(network.encoder[0].weight)))
        blank[:, : unknown.shape[1]] = unknown
        return self._context_pass(Embedded(blank, blank[:, : network.context_width]))

    @cached_property
    def _by_context(self) -> Outputs | None:
        """The context view's outputs for each context, where there are few of those, or none."""
        tables, network = self.tables.group_classes.tables, self.network
        if not network.context_width:
            return self._shown_nothing
        if len(tables) != 1 or len(tables[0]) * sum(network.widths) > _MOST_TABULATED:
            return None
        n = len(tables[0])
        codes = np.zeros((n, len(network.content.sizes)), int)
        values = np.zeros((n, network.n_values))
        contexts = Rows(np.arange(n)[:, None], values[:, :0], codes, values)
        embedded = network.embed(self.tables(contexts, network.precision))
        has_covariates = embedded.context.shape[1] < network.context_width
        return None if has_covariates else self._context_pass(embedded)
