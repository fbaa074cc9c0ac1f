"""What a conditional network is told about a row."""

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
"""Scaled numbers are clipped here on their way in, so that one wild cell spoils no others."""

_LOCATION_LIMIT = 20.0
"""Likewise for a context's location, which infinities among its training rows would blow up."""

_LOG_ROWS_UNIT = 4
"""Brings the log of a group's size to the scale of the other inputs: 1 for about 50 rows."""


class Evidence(NamedTuple):
    """Rows as a network takes them.

    Attributes
    ----------
    groups : (n, categorical context fields)
        Which embedding each gets.
    facts : (n, facts)
        What else is known of the context.
    classes : (n, discrete content fields)
    values, present : (n, continuous content fields)
        A missing value is 0 in both.
    location, log_scale : (n, continuous content fields)
        Where the row's context differs from all rows.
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

    The network is told where each number lies in the row's context, and only large groups get an
    embedding. So a small context needs no training steps, and cannot be learned by heart.

    Attributes
    ----------
    group_rows, ordinals : (codes,) for each categorical context field that has statistics
        Each group's size, and its own number. The latter is empty unless all groups are numbers.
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
        facts += [look_up(table, rows.groups[:, part]) for part, table in enumerate(self._facts)]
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
        ordinals = zip(self.ordinals, features.group_sizes, strict=False)
        return type(self)(
            self.group_classes.widened(features.group_sizes),
            self.content_classes.widened(features.code_sizes),
            statistics.effects,
            statistics.group_rows[: len(self.group_rows)],
            tuple(padded(old, size) if len(old) else old for old, size in ordinals),
        )

    @cached_property
    def _facts(self) -> list[np.ndarray]:
        return [
            np.column_stack([np.log1p(n) / _LOG_ROWS_UNIT, *([ordinals] if len(ordinals) else [])])
            for n, ordinals in zip(self.group_rows, self.ordinals, strict=True)
        ]
