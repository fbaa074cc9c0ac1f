"""A conditional network and its counts, which forecast each cell from three views."""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import Array, look_up, reshape_rows
from pyod_context.model.counts import Frequencies
from pyod_context.model.effects import Effects
from pyod_context.model.evidence import Evidence, EvidenceTables
from pyod_context.model.features import Features
from pyod_context.model.network import Embedded, Network, Outputs, Passes
from pyod_context.model.rows import Rows
from pyod_context.model.statistics import Statistics
from pyod_context.storage.codec import stored

VIEWS = ROW, CONTEXT, OVERALL = range(3)
"""A cell is forecast from the rest of its row, from its context alone, and from nothing."""

_MOST_TABULATED = 2**18
"""Outputs for all contexts. Beyond 1 MiB, a table misses the cache and swells the file."""

_MOST_PROBED = 2**21
"""Logits worked through to tabulate every code in every context, which takes some 20 ms."""


class Forecasts(NamedTuple):
    """What the views make of some rows. A view that was not asked for repeats another.

    Attributes
    ----------
    row, context, overall : (n, fields)
        Each cell's surprise, which is its negative log-likelihood. Discrete fields come first.
    row_scale, context_scale : (n, continuous fields)
        The log of each number's scale in these views, over that in its context's statistics.
    centres : (n, continuous fields)
        Where the context alone leads one to expect each number.
    """

    row: Array
    context: Array
    overall: Array
    row_scale: Array
    context_scale: Array
    centres: Array

    @property
    def surprises(self) -> tuple[Array, Array, Array]:
        return self.row, self.context, self.overall

    def take(self, rows: np.ndarray | slice) -> "Forecasts":
        return Forecasts(*(array[rows] for array in self))


class _View(NamedTuple):
    """The categories' surprises, and the parameters of the numbers' densities."""

    categories: Array
    parameters: Array


class _ByContext(NamedTuple):
    """For each context: the network's outputs, and if there is room, the surprise of each code."""

    outputs: Outputs
    surprises: np.ndarray | None = None


@stored("forecaster")
@dataclass(frozen=True)
class Forecaster:
    """Gives -log P(cell | view).

    Attributes
    ----------
    visible, judged : (passes, fields)
        The row view takes a few passes. Each sees some fields and forecasts some. Without any
        passes, the context view stands in for it.
    remainders : (all codes,)
        -log P(code | its class), which is 0 unless the code shares a class with other rare ones.
    most_prior
        A cap on the network's surprise as a prior, whose probability must fit in float32.
    """

    tables: EvidenceTables
    network: Network
    frequencies: Frequencies
    visible: np.ndarray
    judged: np.ndarray
    remainders: np.ndarray
    most_prior: float | None = 70.0

    def __call__(self, rows: Rows, views: Container[int], *, tabulated: bool = True) -> Forecasts:
        """Tabulating the context view takes time once, and saves some for every row."""
        network = self.network
        embedded = network.embed(evidence := self.tables(rows, network.precision))
        found = []
        if len(self.visible):
            found.append(self._row_view(rows, evidence, embedded))
        if CONTEXT in views or not found:
            table = self._by_context if tabulated else None
            found.append(self._context_view(rows, evidence, embedded, table))
        residual, scale = evidence.values - evidence.location, evidence.log_scale
        surprises = [
            np.hstack([categories, network.number_surprise(parameters, residual, scale)])
            for categories, parameters in found
        ]
        log_scales = [network.log_scales(view.parameters, scale) - scale for view in found]
        return Forecasts(
            surprises[0],
            surprises[-1],
            self._overall_view(rows, evidence) if OVERALL in views else surprises[-1],
            log_scales[0],
            log_scales[-1],
            evidence.location + network.locations(found[-1].parameters),
        )

    def places(self, rows: Rows) -> Array:
        """The discrete cells' codes, numbered end to end."""
        return rows.codes + self.frequencies.overall.offsets

    @property
    def width(self) -> int:
        """About how many numbers a row needs at a time."""
        return max(len(self.network.head.weight), sum(self.network.widths))

    @property
    def statistics(self) -> tuple[Frequencies, Effects]:
        return self.frequencies, self.tables.effects

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        tables = self.tables.with_statistics(features, statistics)
        remainders = tables.content_classes.remainders(statistics.frequencies.overall)
        return replace(
            self, tables=tables, frequencies=statistics.frequencies, remainders=remainders
        )

    def memorises(self, features: Features, groups: np.ndarray) -> bool:
        """The network knows a category only by its statistics, unless it has an embedding."""
        n = features.n_categorical
        return bool(self.tables.group_classes(groups[:, :n]).any() if n else len(groups))

    def _row_view(self, rows: Rows, evidence: Evidence, embedded: Embedded) -> _View:
        logits, parameters = self._row_passes(embedded)
        # A network that sees the cell has losses near 1e-6, too fine for float32 to divide by.
        if (self.visible * self.judged).any():
            logits = logits.astype(np.float64)
        return _View(self._categories(self._row_passes, logits, rows, evidence), parameters)

    def _context_view(
        self, rows: Rows, evidence: Evidence, embedded: Embedded, table: _ByContext | None
    ) -> _View:
        if table is None:
            logits, parameters = self._context_pass(embedded)
            return _View(self._counted(logits, rows, evidence), parameters)
        precision, context = self.network.precision, self._context_of(rows)
        parameters = precision(look_up(table.outputs.parameters, context))
        if table.surprises is None:
            logits = precision(look_up(table.outputs.logits, context))
            return _View(self._counted(logits, rows, evidence), parameters)
        places = self.places(rows) + reshape_rows(context, 1) * table.surprises.shape[1]
        return _View(precision(look_up(table.surprises.ravel(), places)), parameters)

    def _overall_view(self, rows: Rows, evidence: Evidence) -> Array:
        categories = self.network.precision(self.frequencies.overall.surprise(rows.codes))
        numbers = self.network.number_surprise(self._shown_nothing.parameters, evidence.values)
        return np.hstack([categories, numbers])

    def _categories(self, passes: Passes, logits: Array, rows: Rows, evidence: Evidence) -> Array:
        surprises = passes.category_surprise(logits, evidence.classes)
        if not self._has_remainders:
            return surprises
        return surprises + look_up(self.remainders, self.places(rows)).astype(surprises.dtype)

    def _counted(self, logits: Array, rows: Rows, evidence: Evidence) -> Array:
        """The surprise under the context's counts, with the network's probability as the prior."""
        prior = self._categories(self._context_pass, logits, rows, evidence)
        if self.most_prior:
            prior = np.minimum(prior, self.most_prior)
        return self.frequencies.surprise(rows.groups, rows.codes, np.exp(-prior))

    def _context_of(self, rows: Rows) -> Array:
        """Each row's place in `_by_context`."""
        if self.tables.group_classes.tables:
            return rows.groups[:, 0]
        return np.hstack([rows.codes, np.isnan(rows.values).astype(np.int64)])[:, 0] * 0

    @cached_property
    def _has_remainders(self) -> bool:
        return bool(self.remainders.any())

    @cached_property
    def _row_passes(self) -> Passes:
        return Passes(self.network, self.visible, self.judged)

    @cached_property
    def _context_pass(self) -> Passes:
        fields = np.ones((1, len(self.network.widths)))
        return Passes(self.network, 0 * fields, fields)

    @cached_property
    def _shown_nothing(self) -> Outputs:
        network = self.network
        unknown = network.groups(np.zeros((1, len(network.groups.sizes)), int), network.precision)
        blank = np.zeros((1, len(network.first.weight)))
        blank[:, : unknown.shape[1]] = unknown
        return self._context_pass(Embedded(blank, blank[:, : network.context_width]))

    @cached_property
    def _by_context(self) -> _ByContext | None:
        """The context view as a table, where there are few contexts or none."""
        tables, network = self.tables.group_classes.tables, self.network
        if not network.context_width:
            return _ByContext(self._shown_nothing)
        if len(tables) != 1 or len(tables[0]) * sum(network.widths) > _MOST_TABULATED:
            return None
        n, sizes = len(tables[0]), np.array(self.frequencies.overall.sizes, int)
        embedded = network.embed(self._probes(np.arange(n), np.zeros((n, len(sizes)), int))[1])
        if embedded.context.shape[1] < network.context_width:  # It has covariates too.
            return None
        outputs, most = self._context_pass(embedded), sizes.max(initial=0)
        if not 0 < n * most * sum(network.widths) <= _MOST_PROBED:
            return _ByContext(outputs)
        contexts, codes = np.divmod(np.arange(n * most), most)
        rows, evidence = self._probes(contexts, np.minimum(codes[:, None], sizes - 1))
        surprises = np.zeros((n, sizes.sum()))
        surprises[rows.groups, self.places(rows)] = self._counted(
            outputs.logits[contexts], rows, evidence
        )
        return _ByContext(outputs, surprises)

    def _probes(self, contexts: np.ndarray, codes: np.ndarray) -> tuple[Rows, Evidence]:
        values = np.zeros((len(codes), self.network.n_values))
        rows = Rows(contexts[:, None], values[:, :0], codes, values, codes[:, :0])
        return rows, self.tables(rows, self.network.precision)
