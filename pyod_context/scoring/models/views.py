"""A trained conditional network as a model: each cell is scored from a few fixed views."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from pyod_context.arrays import Array, look_up, reshape_rows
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

_MOST_PROBED = 2**21
"""Logits worked through to tabulate every code in every context, which takes some 20 ms."""


class Surprises(NamedTuple):
    """One view's -log P(cell), for the discrete and for the continuous content fields."""

    categories: Array
    numbers: Array


class Expected(NamedTuple):
    """Given the context alone: the categories' surprises, and the numbers' parameters."""

    categories: Array
    parameters: Array


class ByContext(NamedTuple):
    """For each context: the network's outputs, and if there is room, the surprise of each code."""

    outputs: Outputs
    surprises: np.ndarray | None = None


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

    def score(self, rows: Rows, evidence: Evidence, table: ByContext | None = None) -> Scored:
        embedded = self.network.embed(evidence)
        expected = self._expected(rows, evidence, embedded, table)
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
        return self._views(rows, evidence, embedded, self._expected(rows, evidence, embedded, None))

    def combine(self, views: dict[int, Surprises], rows: Rows) -> Array:
        """Each field's surprise: (n, fields)."""
        n = len(self.network.content.sizes)
        categories, numbers = -self.typical[:n], -self.typical[n:]
        for view, surprises in views.items():
            categories = categories + surprises.categories * self.weights[view, :n]
            if self.weights[view, n:].any() or view != OVERALL:
                numbers = numbers + surprises.numbers * self.weights[view, n:]
        if self.leniency:
            categories = self.leniency.capped(categories, self._places(rows))
        return np.hstack([categories, np.where(np.isnan(rows.values), self.if_missing, numbers)])

    @property
    def chunk_rows(self) -> int:
        return chunk_rows(
            max(len(self.network.head.weight), sum(self.network.widths))
            * (1 + 2 * len(self.further_views))
        )

    def _views(
        self, rows: Rows, evidence: Evidence, embedded: Embedded, expected: Expected | None
    ) -> dict[int, Surprises]:
        views = {}
        if self.weights[ROW].any():
            logits, parameters = self._row_passes(embedded)
            # A network that sees the cell has losses near 1e-6, too fine for float32 to divide by.
            if (self.visible * self.judged).any():
                logits = logits.astype(np.float64)
            categories = self._categories(self._row_passes, logits, rows, evidence)
            views[ROW] = Surprises(categories, self._numbers(parameters, evidence))
        if expected and self.weights[CONTEXT].any():
            numbers = self._numbers(expected.parameters, evidence)
            views[CONTEXT] = Surprises(expected.categories, numbers)
        if self.weights[OVERALL].any():
            views[OVERALL] = self._overall(rows, evidence)
        return views

    def _categories(self, passes: Passes, logits: Array, rows: Rows, evidence: Evidence) -> Array:
        surprises = passes.category_surprise(logits, evidence.classes)
        if not self._has_remainders:
            return surprises
        return surprises + look_up(self.remainders, self._places(rows)).astype(surprises.dtype)

    def _numbers(self, parameters: Array, evidence: Evidence) -> Array:
        residual = evidence.values - evidence.location
        return self.network.number_surprise(parameters, residual, evidence.log_scale)

    def _counted(self, logits: Array, rows: Rows, evidence: Evidence) -> Array:
        """In its context, the network gives a category only the prior of its counts."""
        prior = self._categories(self._context_pass, logits, rows, evidence)
        if self.most_prior:
            prior = np.minimum(prior, self.most_prior)
        return self.frequencies.surprise(rows.groups, rows.codes, np.exp(-prior))

    def _overall(self, rows: Rows, evidence: Evidence) -> Surprises:
        rarity = look_up(self._overall_surprises, self._places(rows))
        numbers = self.network.number_surprise(self._shown_nothing.parameters, evidence.values)
        if self.most_overall is not None:
            numbers = np.minimum(numbers, self.most_overall[len(self.network.content.sizes) :])
        return Surprises(self.network.precision(rarity), numbers)

    def _expected(
        self, rows: Rows, evidence: Evidence, embedded: Embedded, table: ByContext | None
    ) -> Expected | None:
        """With all content hidden, if anything needs that."""
        if not (self.weights[CONTEXT].any() or self.sides):
            return None
        if table is None:
            logits, parameters = self._context_pass(embedded)
            return Expected(self._counted(logits, rows, evidence), parameters)
        precision, context = self.network.precision, self._context_of(rows)
        parameters = precision(look_up(table.outputs.parameters, context))
        if table.surprises is None:
            logits = precision(look_up(table.outputs.logits, context))
            return Expected(self._counted(logits, rows, evidence), parameters)
        places = self._places(rows) + reshape_rows(context, 1) * table.surprises.shape[1]
        return Expected(precision(look_up(table.surprises.ravel(), places)), parameters)

    def _context_of(self, rows: Rows) -> Array:
        """Each row's place in `_by_context`."""
        if self.tables.group_classes.tables:
            return rows.groups[:, 0]
        return np.hstack([rows.codes, np.isnan(rows.values).astype(np.int64)])[:, 0] * 0

    def _places(self, rows: Rows) -> Array:
        """The cells' codes, numbered end to end."""
        return rows.codes + self.frequencies.overall.offsets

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
        blank = np.zeros((1, len(network.first.weight)))
        blank[:, : unknown.shape[1]] = unknown
        return self._context_pass(Embedded(blank, blank[:, : network.context_width]))

    @cached_property
    def _by_context(self) -> ByContext | None:
        """Where there are few contexts, or none."""
        tables, network = self.tables.group_classes.tables, self.network
        if not network.context_width:
            return ByContext(self._shown_nothing)
        if len(tables) != 1 or len(tables[0]) * sum(network.widths) > _MOST_TABULATED:
            return None
        n, sizes = len(tables[0]), np.array(self.frequencies.overall.sizes, int)
        embedded = network.embed(self._probes(np.arange(n), np.zeros((n, len(sizes)), int))[1])
        if embedded.context.shape[1] < network.context_width:  # It has covariates too.
            return None
        outputs, most = self._context_pass(embedded), sizes.max(initial=0)
        if not 0 < n * most * sum(network.widths) <= _MOST_PROBED:
            return ByContext(outputs)
        contexts, codes = np.divmod(np.arange(n * most), most)
        rows, evidence = self._probes(contexts, np.minimum(codes[:, None], sizes - 1))
        surprises = np.zeros((n, sizes.sum()))
        surprises[rows.groups, self._places(rows)] = self._counted(
            outputs.logits[contexts], rows, evidence
        )
        return ByContext(outputs, surprises)

    def _probes(self, contexts: np.ndarray, codes: np.ndarray) -> tuple[Rows, Evidence]:
        values = np.zeros((len(codes), self.network.n_values))
        rows = Rows(contexts[:, None], values[:, :0], codes, values)
        return rows, self.tables(rows, self.network.precision)
