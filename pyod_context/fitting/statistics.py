"""Count rows into `Statistics`, and out of them again."""

import numpy as np

from pyod_context.fitting.effects import fit_effects, with_more_rows, without_some_rows
from pyod_context.scoring.features import Features
from pyod_context.scoring.rows import Rows
from pyod_context.scoring.statistics.counts import add_padded, grown, less, rows_by_group
from pyod_context.scoring.statistics.frequencies import Frequencies
from pyod_context.scoring.statistics.totals import Statistics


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
