"""Count rows into `Statistics`, and out of them again.

The training rows, and the one way to meet them as if they were new.

Rows are cut into folds: at random, or in order of time where the table has a clock. Each fold is
judged by the statistics of other folds. What cannot be cheaply fitted again, such as a network,
never learns the last rows, which are held out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from pyod_context.model.clocks import N_PERIODS, periods_of, ranks_of
from pyod_context.model.counts import Frequencies, add_padded, grown, less, rows_by_group
from pyod_context.model.effects_fitting import fit_effects, with_more_rows, without_some_rows
from pyod_context.model.features import Features
from pyod_context.model.rows import Rows, join
from pyod_context.model.scorer import Model
from pyod_context.model.statistics import Statistics
from pyod_context.tables.columns import UNSEEN


def fit_statistics(features: Features, rows: Rows, n_parts: int) -> Statistics:
    """The content is counted by the first `n_parts` columns of the groups."""
    groups, sizes = rows.groups[:, :n_parts], features.group_sizes[:n_parts]
    return Statistics(
        group_rows(features, rows),
        Frequencies.of(groups, sizes, rows.codes, features.code_sizes),
        fit_effects(groups, sizes, rows.values),
    )


def add_rows(statistics: Statistics, features: Features, rows: Rows) -> Statistics:
    """The `features` may have newer codes than the statistics."""
    n_parts = len(statistics.frequencies.parts)
    groups, sizes = rows.groups[:, :n_parts], features.group_sizes[:n_parts]
    return Statistics(
        tuple(map(add_padded, statistics.group_rows, group_rows(features, rows))),
        statistics.frequencies + Frequencies.of(groups, sizes, rows.codes, features.code_sizes),
        with_more_rows(statistics.effects, groups, sizes, rows.values),
    )


def remove_rows(
    statistics: Statistics, features: Features, rows: Rows, *, grows: bool = True
) -> Statistics:
    """Take out rows that were counted. If it `grows`, the other rows then stand for as many."""
    ratio = statistics.n_rows / max(statistics.n_rows - rows.size, 1) if grows else 1.0
    sizes = map(less, statistics.group_rows, group_rows(features, rows))
    return Statistics(
        tuple(grown(own, ratio) for own in sizes),
        statistics.frequencies.without(rows.groups, rows.codes, ratio),
        without_some_rows(statistics.effects, rows.groups, rows.values),
    )


def group_rows(features: Features, rows: Rows) -> tuple[np.ndarray, ...]:
    return tuple(map(rows_by_group, rows.groups.T, features.group_sizes))


Found = TypeVar("Found")

_HELD_OUT_SHARE, _LEAST_HELD_OUT = 0.15, 4
"""So few rows cost the model little. It takes four to estimate the spread of their scores."""


class Fold(NamedTuple):
    """The training rows at some `places`, and the statistics that they are judged by."""

    places: np.ndarray
    rows: Rows
    statistics: Statistics


@dataclass(frozen=True)
class Training:
    """What a model is fitted on.

    Attributes
    ----------
    statistics
        Those of the rows; or, where the rows are a sample, those of all rows.
    ranks
        Each row's place in order of time, or else in a random order.
    held_out
        The rows that count in the statistics, but that no model may learn. The published methods
        hold out none.
    """

    features: Features
    rows: Rows
    statistics: Statistics
    ranks: np.ndarray
    has_clock: bool
    held_out: np.ndarray
    rng: np.random.Generator

    @classmethod
    def of(
        cls,
        features: Features,
        rows: Rows,
        statistics: Statistics,
        rng: np.random.Generator,
        holds_out: bool = False,
        times: np.ndarray | None = None,
    ) -> Self:
        ranks = rng.permutation(rows.size) if times is None else ranks_of(times)
        n_held_out = max(round(_HELD_OUT_SHARE * rows.size), _LEAST_HELD_OUT) * holds_out
        held_out = ranks >= rows.size - n_held_out
        return cls(features, rows, statistics, ranks, times is not None, held_out, rng)

    @property
    def unlearned(self) -> np.ndarray:
        """A mask of the held-out rows. Where there are none, all rows have to do."""
        return self.held_out | ~self.held_out.any()

    def out_of_fold(self, formula: Callable[[Rows, Statistics], Found]) -> Found:
        """Compute an array or a named tuple of them for each fold, in the order of the rows."""
        order = np.argsort(np.concatenate([fold.places for fold in self._folds]))
        found: list[Any] = [formula(fold.rows, fold.statistics) for fold in self._folds]
        if isinstance(found[0], tuple):
            return join(found).take(order)
        return cast(Found, np.concatenate(found)[order])

    @cached_property
    def new_rows(self) -> Rows:
        """The rows as their folds meet them: a value that only their own fold has is unseen."""
        return self.out_of_fold(lambda rows, _: rows)

    @cached_property
    def _folds(self) -> list[Fold]:
        """With a clock, the later folds walk forward: each is judged by what came before it.

        The earlier folds have too little past for that, so they walk backward in the same way.
        """
        numbers, folds = periods_of(self.ranks), []
        for number in np.unique(numbers):
            ahead = numbers >= number if 2 * number >= N_PERIODS else numbers <= number
            hidden = self.rows.take(ahead if self.has_clock else numbers == number)
            others = remove_rows(self.statistics, self.features, hidden)
            places = np.flatnonzero(numbers == number)
            folds.append(Fold(places, self._as_encoded(self.rows.take(places), others), others))
        return folds

    def _as_encoded(self, rows: Rows, others: Statistics) -> Rows:
        """Recode values that the other folds lack as unseen, except in the published methods."""
        if not self.held_out.any():
            return rows
        groups, counts = rows.groups.copy(), others.frequencies.overall
        for part, sizes in enumerate(others.group_rows[: self.features.n_categorical]):
            groups[sizes[groups[:, part]] == 0, part] = UNSEEN
        is_new = self.features.new_codes(counts)[rows.codes + counts.offsets]
        return rows._replace(groups=groups, codes=np.where(is_new, UNSEEN, rows.codes))


class FittedModel(NamedTuple):
    """A model, with the raw scores of its training rows out of fold.

    Attributes
    ----------
    resolution
        The smallest meaningful difference between two raw scores.
    synthetic
        The raw scores of made-up anomalies, for the histogram rule.
    """

    model: Model
    raw: np.ndarray
    resolution: float
    synthetic: np.ndarray = np.zeros(0)
