"""Turn encoded rows into the inputs of a conditional network.

`EvidenceTables` looks up each row's classes and its context's statistics. The resulting `Evidence`
feeds `Network` in scoring, and its torch twin in training.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import Array, look_up
from pyod_context.model.counts import Classes, padded
from pyod_context.model.effects import Effects
from pyod_context.model.features import Features
from pyod_context.model.rows import Rows, fill_missing
from pyod_context.model.statistics import Statistics
from pyod_context.storage.codec import stored

INPUT_LIMIT = 5.0
"""Scaled inputs are clipped here, so that one extreme cell does not spoil the others' forecasts."""

_LOCATION_LIMIT = 20.0
"""The largest absolute location of a context, as a network input. Infinities in its training rows
would otherwise blow it up."""

_LOG_ROWS_UNIT = 4
"""Divides the log of a group's size to match the other inputs' scale: 1 is about 50 rows."""


class Evidence(NamedTuple):
    """A batch of rows, as the inputs of a network.

    Attributes
    ----------
    groups : (n, categorical context fields)
        The index of each context value's embedding.
    facts : (n, facts)
        Numeric features of the context: its continuous columns and their presence, `location` and
        `log_scale`, and each group's size and numeric value.
    classes : (n, discrete content fields)
        The class of each category. Rare values share class 0.
    values, present : (n, continuous content fields)
        The scaled numbers, and 1 where they are present. A missing value is 0 in both.
    location, log_scale : (n, continuous content fields)
        Each number's location and log scale in the row's context, relative to those of all rows.
    """

    groups: Array
    facts: Array
    classes: Array
    values: Array
    present: Array
    location: Array
    log_scale: Array

    def take(self, rows: np.ndarray | slice) -> "Evidence":
        return Evidence(*(array[rows] for array in self))


@stored("evidence_tables")
@dataclass(frozen=True)
class EvidenceTables:
    """The statistics that turn rows into `Evidence`.

    The network is given each number's location and scale in the row's context, and only large
    groups get an embedding. So a small context needs no training steps, and cannot be memorised.

    Attributes
    ----------
    group_classes, content_classes
        Map the codes of context and content fields to the network's classes.
    group_rows : (codes,) for each categorical context field that has statistics
        The number of rows in each group.
    ordinals : (codes,) for the same fields
        Each group's value as a number. It is empty unless all of the field's values are numbers.
    """

    group_classes: Classes
    content_classes: Classes
    effects: Effects
    group_rows: tuple[np.ndarray, ...]
    ordinals: tuple[np.ndarray, ...]

    def __call__(self, rows: Rows, precision: Callable[[Array], Array]) -> Evidence:
        values = precision(fill_missing(rows.values))
        facts = [fill_missing(rows.covariates).clip(-INPUT_LIMIT, INPUT_LIMIT)]
        facts.append(~np.isnan(rows.covariates))
        location = log_scale = values * 0
        if self.group_rows and len(self.effects.centre):
            location, log_scale = map(precision, self.effects.shift(rows.groups))
            facts += [location.clip(-_LOCATION_LIMIT, _LOCATION_LIMIT), log_scale]
        facts += [
            look_up(table, rows.groups[:, part]) for part, table in enumerate(self._group_facts)
        ]
        return Evidence(
            self.group_classes(rows.groups[:, : len(self.group_classes.tables)]),
            np.hstack([precision(fact) for fact in facts]),
            self.content_classes(rows.codes),
            values,
            precision(~np.isnan(rows.values)),
            location,
            log_scale,
        )

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        """Return the tables with other statistics, extended to any new codes in `features`."""
        ordinals = zip(self.ordinals, features.group_sizes, strict=False)
        return type(self)(
            self.group_classes.widened(features.group_sizes),
            self.content_classes.widened(features.code_sizes),
            statistics.effects,
            statistics.group_rows[: len(self.group_rows)],
            tuple(padded(old, size) if len(old) else old for old, size in ordinals),
        )

    @cached_property
    def _group_facts(self) -> list[np.ndarray]:
        """For each context field, a table of every group's log size and any numeric value."""
        tables = []
        for n_rows, ordinals in zip(self.group_rows, self.ordinals, strict=True):
            columns = [np.log1p(n_rows) / _LOG_ROWS_UNIT]
            if len(ordinals):
                columns.append(ordinals)
            tables.append(np.column_stack(columns))
        return tables
