"""Forecast each cell of a row with a conditional network and the counts of its context.

A cell is forecast from three views: the rest of its row, its context alone, and nothing at all.
`Forecaster` returns its surprise, -log P(cell | view), in each. `RowModel` combines those into a
score, and `row_model_fitting` builds the forecaster.
"""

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
"""The indices of what a cell is forecast from: the rest of its row, its context, or nothing."""

_MAX_TABULATED_OUTPUTS = 2**18
"""Limits the table of outputs by context. Beyond 1 MiB it misses the cache and swells the file."""

_MAX_PROBED_LOGITS = 2**21
"""Limits the work to tabulate the surprise of every code in every context, to about 20 ms."""


class Forecasts(NamedTuple):
    """Some rows' forecasts in each of the `VIEWS`. A view that was not computed repeats another.

    Attributes
    ----------
    row, context, overall : (n, fields)
        Each cell's surprise, which is its negative log-likelihood. Discrete fields come first.
    row_scale, context_scale : (n, continuous fields)
        The log ratio of each number's forecast scale to the scale in its context's statistics.
    centres : (n, continuous fields)
        The expected value of each number in the context view.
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
    """One view's surprise for each category, and its density parameters for each number."""

    categories: Array
    parameters: Array


class _ContextTable(NamedTuple):
    """The network's outputs for each context and, if affordable, each code's surprise there."""

    outputs: Outputs
    surprises: np.ndarray | None = None


@stored("forecaster")
@dataclass(frozen=True)
class Forecaster:
    """Computes -log P(cell | view) for each cell of a row.

    Attributes
    ----------
    visible, judged : (passes, fields)
        The fields that each pass of the row view sees, and those that it predicts. If there are no
        passes, the context view stands in for the row view.
    remainders : (all codes,)
        -log P(code | its class), which is 0 unless the code shares a class with other rare ones.
    most_prior
        Caps the network's surprise where it is the prior of the counts, so that its probability
        does not underflow in float32.
    """

    tables: EvidenceTables
    network: Network
    frequencies: Frequencies
    visible: np.ndarray
    judged: np.ndarray
    remainders: np.ndarray
    most_prior: float | None = 70.0

    def __call__(self, rows: Rows, views: Container[int], *, tabulated: bool = True) -> Forecasts:
        """Return the forecasts of `rows` in the row view, and in any other `views` listed.

        With `tabulated`, the context view is looked up in a table, which takes time to build once
        and then saves some for every row.
        """
        network = self.network
        evidence = self.tables(rows, network.precision)
        embedded = network.embed(evidence)
        computed = []
        if len(self.visible):
            computed.append(self._row_view(rows, evidence, embedded))
        if CONTEXT in views or not computed:
            table = self._by_context if tabulated else None
            computed.append(self._context_view(rows, evidence, embedded, table))
        residual = evidence.values - evidence.location
        log_scale = evidence.log_scale
        surprises = [
            np.hstack([categories, network.number_surprise(parameters, residual, log_scale)])
            for categories, parameters in computed
        ]
        log_scales = [
            network.log_scales(view.parameters, log_scale) - log_scale for view in computed
        ]
        return Forecasts(
            surprises[0],
            surprises[-1],
            self._overall_view(rows, evidence) if OVERALL in views else surprises[-1],
            log_scales[0],
            log_scales[-1],
            evidence.location + network.locations(computed[-1].parameters),
        )

    def places(self, rows: Rows) -> Array:
        """Return each discrete cell's index among the codes of all fields, laid end to end."""
        return rows.codes + self.frequencies.overall.offsets

    @property
    def width(self) -> int:
        """About how many floats one row needs at a time, which sets the size of a chunk."""
        return max(len(self.network.head.weight), sum(self.network.widths))

    @property
    def statistics(self) -> tuple[Frequencies, Effects]:
        return self.frequencies, self.tables.effects

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        """Return a forecaster with the same network and other statistics."""
        tables = self.tables.with_statistics(features, statistics)
        remainders = tables.content_classes.remainders(statistics.frequencies.overall)
        return replace(
            self, tables=tables, frequencies=statistics.frequencies, remainders=remainders
        )

    def memorises(self, features: Features, groups: np.ndarray) -> bool:
        """Return whether the network's weights have learned any of the contexts in `groups`.

        A categorical context without its own embedding is known only through its statistics.
        """
        n = features.n_categorical
        return bool(self.tables.group_classes(groups[:, :n]).any() if n else len(groups))

    def _row_view(self, rows: Rows, evidence: Evidence, embedded: Embedded) -> _View:
        logits, parameters = self._row_passes(embedded)
        # A network that sees the cell has losses near 1e-6. The published calibration divides
        # scores by their context's highest, which would magnify float32's rounding.
        if (self.visible * self.judged).any():
            logits = logits.astype(np.float64)
        return _View(self._category_surprise(self._row_passes, logits, rows, evidence), parameters)

    def _context_view(
        self, rows: Rows, evidence: Evidence, embedded: Embedded, table: _ContextTable | None
    ) -> _View:
        """Forecast from the context alone, looking up as much as `table` holds."""
        if table is None:
            logits, parameters = self._context_pass(embedded)
            return _View(self._surprise_with_counts(logits, rows, evidence), parameters)
        precision = self.network.precision
        context = self._context_index(rows)
        parameters = precision(look_up(table.outputs.parameters, context))
        if table.surprises is None:
            logits = precision(look_up(table.outputs.logits, context))
            return _View(self._surprise_with_counts(logits, rows, evidence), parameters)
        indices = self.places(rows) + reshape_rows(context, 1) * table.surprises.shape[1]
        return _View(precision(look_up(table.surprises.ravel(), indices)), parameters)

    def _overall_view(self, rows: Rows, evidence: Evidence) -> Array:
        """Forecast categories by their frequency, and numbers by the network shown nothing."""
        categories = self.network.precision(self.frequencies.overall.surprise(rows.codes))
        numbers = self.network.number_surprise(
            self._unconditional_outputs.parameters, evidence.values
        )
        return np.hstack([categories, numbers])

    def _category_surprise(
        self, passes: Passes, logits: Array, rows: Rows, evidence: Evidence
    ) -> Array:
        """Return the network's -log P(code): the surprise of its class plus its remainder."""
        surprises = passes.category_surprise(logits, evidence.classes)
        if not self._has_remainders:
            return surprises
        return surprises + look_up(self.remainders, self.places(rows)).astype(surprises.dtype)

    def _surprise_with_counts(self, logits: Array, rows: Rows, evidence: Evidence) -> Array:
        """Return each code's surprise under its context's counts, with the network as the prior."""
        prior = self._category_surprise(self._context_pass, logits, rows, evidence)
        if self.most_prior:
            prior = np.minimum(prior, self.most_prior)
        return self.frequencies.surprise(rows.groups, rows.codes, np.exp(-prior))

    def _context_index(self, rows: Rows) -> Array:
        """Return each row's index in `_by_context`, which is 0 if there is no context."""
        if self.tables.group_classes.tables:
            return rows.groups[:, 0]
        # A zero for each row. In a graph, np.zeros cannot know the number of rows.
        return np.hstack([rows.codes, np.isnan(rows.values).astype(np.int64)])[:, 0] * 0

    @cached_property
    def _has_remainders(self) -> bool:
        return bool(self.remainders.any())

    @cached_property
    def _row_passes(self) -> Passes:
        return Passes(self.network, self.visible, self.judged)

    @cached_property
    def _context_pass(self) -> Passes:
        """The single pass that hides all content and predicts every field."""
        fields = np.ones((1, len(self.network.widths)))
        return Passes(self.network, 0 * fields, fields)

    @cached_property
    def _unconditional_outputs(self) -> Outputs:
        """The network's outputs for an unknown context, with all content hidden."""
        network = self.network
        unknown = network.groups(np.zeros((1, len(network.groups.sizes)), int), network.precision)
        blank = np.zeros((1, len(network.first.weight)))
        blank[:, : unknown.shape[1]] = unknown
        return self._context_pass(Embedded(blank, blank[:, : network.context_width]))

    @cached_property
    def _by_context(self) -> _ContextTable | None:
        """The context view as a table, or None if the contexts are too many to tabulate.

        That needs either no context, or just one categorical field, with few values.
        """
        tables = self.tables.group_classes.tables
        network = self.network
        if not network.context_width:
            return _ContextTable(self._unconditional_outputs)
        if len(tables) != 1 or len(tables[0]) * sum(network.widths) > _MAX_TABULATED_OUTPUTS:
            return None
        n_contexts = len(tables[0])
        sizes = np.array(self.frequencies.overall.sizes, int)
        _, evidence = self._probes(np.arange(n_contexts), np.zeros((n_contexts, len(sizes)), int))
        embedded = network.embed(evidence)
        if embedded.context.shape[1] < network.context_width:  # It has covariates too.
            return None
        outputs = self._context_pass(embedded)
        max_size = sizes.max(initial=0)
        if not 0 < n_contexts * max_size * sum(network.widths) <= _MAX_PROBED_LOGITS:
            return _ContextTable(outputs)
        contexts, codes = np.divmod(np.arange(n_contexts * max_size), max_size)
        rows, evidence = self._probes(contexts, np.minimum(codes[:, None], sizes - 1))
        surprises = np.zeros((n_contexts, sizes.sum()))
        surprises[rows.groups, self.places(rows)] = self._surprise_with_counts(
            outputs.logits[contexts], rows, evidence
        )
        return _ContextTable(outputs, surprises)

    def _probes(self, contexts: np.ndarray, codes: np.ndarray) -> tuple[Rows, Evidence]:
        """Return artificial rows with these contexts and codes, and their evidence."""
        values = np.zeros((len(codes), self.network.n_values))
        rows = Rows(contexts[:, None], values[:, :0], codes, values, codes[:, :0])
        return rows, self.tables(rows, self.network.precision)
