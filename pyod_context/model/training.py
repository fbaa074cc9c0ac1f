"""The training rows as a model's fit receives them, and the means to score them as if new.

`FitPlan` counts the rows' `Statistics`, wraps both in a `Training`, and passes that to the model's
fit, which returns a `FittedModel`.

The rows are cut into folds: at random, or in order of time if the table has a clock. Each fold is
scored with the statistics of other folds, which are cheap to get by subtraction. A model that is
costly to refit, such as a network, instead never learns the last rows, which are held out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from pyod_context.model.clocks import N_PERIODS, periods_of, ranks_of
from pyod_context.model.counts import (
    Frequencies,
    add_padded,
    rows_by_group,
    scale_up_counts,
    subtract_counts,
)
from pyod_context.model.effects_fitting import fit_effects, with_more_rows, without_some_rows
from pyod_context.model.features import Features
from pyod_context.model.rows import Rows, join
from pyod_context.model.scorer import Model
from pyod_context.model.statistics import Statistics
from pyod_context.tables.columns import UNSEEN

Result = TypeVar("Result")

_HELD_OUT_SHARE = 0.15
"""The share of the training rows that is held out from the model, which costs it little."""

_MIN_HELD_OUT = 4
"""The fewest rows to hold out. It takes this many to estimate the spread of their scores."""


class Fold(NamedTuple):
    """The training rows at some `indices`, and the other folds' statistics, which score them."""

    indices: np.ndarray
    rows: Rows
    statistics: Statistics

    def take(self, is_kept: np.ndarray) -> "Fold":
        return Fold(self.indices[is_kept], self.rows.take(is_kept), self.statistics)


@dataclass(frozen=True)
class Training:
    """Everything that a model is fitted on.

    Attributes
    ----------
    statistics
        The statistics of `rows`, or of the whole table if `rows` is a sample.
    ranks
        Each row's rank in time if the table `has_clock`, or else in a random order.
    held_out
        A mask of the last rows by rank. They count in the statistics, but no model may learn them.
        The published methods hold out none.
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
        """Rank the rows by `times`, or else at random, and hold out the last if `holds_out`."""
        ranks = rng.permutation(rows.size) if times is None else ranks_of(times)
        n_held_out = max(round(_HELD_OUT_SHARE * rows.size), _MIN_HELD_OUT) if holds_out else 0
        held_out = ranks >= rows.size - n_held_out
        return cls(features, rows, statistics, ranks, times is not None, held_out, rng)

    @property
    def evaluation_mask(self) -> np.ndarray:
        """A mask of the rows to evaluate on: the held-out rows, or all rows if none is held out."""
        return self.held_out | ~self.held_out.any()

    def out_of_fold(
        self, formula: Callable[[Rows, Statistics], Result], among: np.ndarray | None = None
    ) -> Result:
        """Apply `formula` to each fold's rows and the other folds' statistics.

        It returns an array or a named tuple of arrays. The results are joined in the rows' order.
        With `among`, only the rows at those indices are taken.
        """
        folds = self._folds
        if among is not None:
            folds = [fold.take(np.isin(fold.indices, among)) for fold in folds]
            folds = [fold for fold in folds if len(fold.indices)]
        order = np.argsort(np.concatenate([fold.indices for fold in folds]))
        results: list[Any] = [formula(fold.rows, fold.statistics) for fold in folds]
        if isinstance(results[0], tuple):
            return join(results).take(order)
        return cast(Result, np.concatenate(results)[order])

    @cached_property
    def out_of_fold_rows(self) -> Rows:
        """The rows as if they were new: a value that the other folds lack is coded as unseen."""
        return self.out_of_fold(lambda rows, _: rows)

    @cached_property
    def _folds(self) -> list[Fold]:
        """The folds. Without a clock, each is scored with the statistics of all the others.

        With a clock, each fold of the later half is scored with the rows before it. The earlier
        folds have too little past for that, so each is scored with the rows after it.
        """
        periods = periods_of(self.ranks)
        folds = []
        for period in np.unique(periods):
            if not self.has_clock:
                is_hidden = periods == period
            elif 2 * period >= N_PERIODS:
                is_hidden = periods >= period
            else:
                is_hidden = periods <= period
            others = remove_rows(self.statistics, self.features, self.rows.take(is_hidden))
            indices = np.flatnonzero(periods == period)
            rows = self._recode_unseen(self.rows.take(indices), others)
            folds.append(Fold(indices, rows, others))
        return folds

    def _recode_unseen(self, rows: Rows, others: Statistics) -> Rows:
        """Recode values that the other folds lack as unseen, except in the published methods."""
        if not self.held_out.any():
            return rows
        groups = rows.groups.copy()
        counts = others.frequencies.overall
        for part, sizes in enumerate(others.group_rows[: self.features.n_categorical]):
            groups[sizes[groups[:, part]] == 0, part] = UNSEEN
        is_new = self.features.new_codes(counts)[rows.codes + counts.offsets]
        return rows._replace(groups=groups, codes=np.where(is_new, UNSEEN, rows.codes))


class FittedModel(NamedTuple):
    """A fitted model, with the out-of-fold `raw` scores of its training rows.

    Attributes
    ----------
    resolution
        The smallest meaningful difference between two raw scores.
    synthetic
        The raw scores of synthetic anomalies, for the histogram rule in `thresholds.py`.
    """

    model: Model
    raw: np.ndarray
    resolution: float
    synthetic: np.ndarray = np.zeros(0)


def fit_statistics(features: Features, rows: Rows, n_parts: int) -> Statistics:
    """Count the rows' statistics, with the content split by the first `n_parts` group columns."""
    groups, sizes = rows.groups[:, :n_parts], features.group_sizes[:n_parts]
    return Statistics(
        group_rows(features, rows),
        Frequencies.of(groups, sizes, rows.codes, features.code_sizes),
        fit_effects(groups, sizes, rows.values),
    )


def add_rows(statistics: Statistics, features: Features, rows: Rows) -> Statistics:
    """Return the statistics with more rows counted. `features` may have gained codes since."""
    n_parts = len(statistics.frequencies.parts)
    groups, sizes = rows.groups[:, :n_parts], features.group_sizes[:n_parts]
    return Statistics(
        tuple(map(add_padded, statistics.group_rows, group_rows(features, rows))),
        statistics.frequencies + Frequencies.of(groups, sizes, rows.codes, features.code_sizes),
        with_more_rows(statistics.effects, groups, sizes, rows.values),
    )


def remove_rows(statistics: Statistics, features: Features, rows: Rows) -> Statistics:
    """Return the statistics without some rows that they have counted.

    The remaining counts are scaled up to stand for the original number of rows.
    """
    ratio = statistics.n_rows / max(statistics.n_rows - rows.size, 1)
    sizes = map(subtract_counts, statistics.group_rows, group_rows(features, rows))
    return Statistics(
        tuple(scale_up_counts(counts, ratio) for counts in sizes),
        statistics.frequencies.without(rows.groups, rows.codes, ratio),
        without_some_rows(statistics.effects, rows.groups, rows.values),
    )


def group_rows(features: Features, rows: Rows) -> tuple[np.ndarray, ...]:
    """Return the number of rows in each group, for each column of `Rows.groups`."""
    return tuple(map(rows_by_group, rows.groups.T, features.group_sizes))
