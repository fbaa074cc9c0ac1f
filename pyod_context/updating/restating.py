"""What is usual in a context, in words, once its rows are gone and only its statistics are left.

Put newer statistics into a fitted state. What was trained stays as it is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import norm

from pyod_context.model.counts import padded
from pyod_context.model.features import Features, grouping_of
from pyod_context.model.fields import Clock, Lookup, in_units
from pyod_context.model.fitted import FittedState
from pyod_context.model.rows import Rows
from pyod_context.model.scorer import Scorer
from pyod_context.model.statistics import Statistics
from pyod_context.model.training import add_rows, fit_statistics
from pyod_context.review.expectations import LEAST_ROWS, Expectation
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Schema

_QUANTILES = (np.arange(10) + 0.5) / 10
"""A group is described by ten made-up rows that stand in for its own."""

_GROUPS_AT_ONCE = 2**16


def redescribed(
    expectations: Sequence[Expectation],
    features: Features,
    statistics: Statistics,
    rows_before: Sequence[np.ndarray],
) -> tuple[Expectation, ...]:
    """A group gets new words when it is first large enough, and whenever it doubles or halves."""
    described = features.groups[: len(statistics.frequencies.parts)]
    parts: dict[Name | None, int] = {
        field.name: part for part, field in enumerate(described) if isinstance(field, Lookup)
    }

    def batches(entry: Expectation) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if (part := parts.get(entry.by)) is None:
            return
        rows = statistics.group_rows[part]
        before, after = (
            np.frexp(n // LEAST_ROWS)[1] for n in (padded(rows_before[part], len(rows)), rows)
        )
        stale = np.flatnonzero((before != after) & (after > 0))
        for start in range(0, len(stale), _GROUPS_AT_ONCE):
            groups = stale[start : start + _GROUPS_AT_ONCE]
            cells = _stand_ins(features, statistics, part, groups, entry.name)
            if cells is not None:
                yield groups.repeat(len(_QUANTILES)), cells.ravel()

    return tuple(entry.revised(features.schema, batches(entry)) for entry in expectations)


def _stand_ins(
    features: Features, statistics: Statistics, part: int, groups: np.ndarray, name: Name
) -> np.ndarray | None:
    """A column's cells, (groups, quantiles). None for one that the statistics cannot tell."""
    for place, number in enumerate(features.values):
        if number.name == name:
            effects = statistics.effects
            own = zip(effects.overall, effects.parts[part], strict=True)
            location, log_scale = (x[place] + shifts[groups, place, None] for x, shifts in own)
            values = location + np.exp(log_scale) * norm.ppf(_QUANTILES) * np.sqrt(np.pi / 2)
            return number.origin + number.unit * in_units(values, number.centre, number.spread)
    fields = {place: field for place, field in enumerate(features.codes) if field.name == name}
    cells = []
    for place, field in fields.items():
        if not isinstance(field, Lookup | Clock):
            return None
        codes = _typical_codes(statistics, part, groups, place)
        cells.append(codes if isinstance(field, Lookup) else (codes - 1.0) * field.step_seconds)
    has_week = any(
        isinstance(field, Clock) and field.unit == "weekday" for field in fields.values()
    )
    if len(cells) == 1 and cells[0].dtype.kind == "f" and not has_week:
        cells.append(np.arange(len(_QUANTILES)) * 86_400.0)  # Any day, then.
    return sum(cells[1:], cells[0]) if cells else None


def _typical_codes(statistics: Statistics, part: int, groups: np.ndarray, field: int) -> np.ndarray:
    """Each group's codes in a content field, in proportion to their counts."""
    pairs, overall = statistics.frequencies.parts[part], statistics.frequencies.overall
    first = groups * sum(overall.sizes) + overall.offsets[field]
    starts, ends = (np.searchsorted(pairs.keys, first + n) for n in (0, overall.sizes[field]))
    lengths = ends - starts
    bounds = np.append(0, lengths.cumsum())
    places = np.arange(bounds[-1]) + (starts - bounds[:-1]).repeat(lengths)
    running = np.append(0, pairs.counts[places].cumsum())
    below, own = running[bounds[:-1], None], np.diff(running[bounds])[:, None]
    chosen = np.searchsorted(running, below + own * _QUANTILES, "right") - 1
    codes = pairs.keys[places].take(chosen, mode="clip") - first[:, None]
    return codes.clip(0, overall.sizes[field] - 1)


def statistics_of(state: FittedState) -> Statistics:
    """A model that uses no statistics gets empty ones."""
    features, own = state.scorer.features, state.scorer.model.statistics
    if own:
        return Statistics(state.calibration.training_rows, *own)
    return fit_statistics(features, features.typical_rows(state.calibration.groups), 0).emptied()


def restated(state: FittedState, features: Features, statistics: Statistics) -> FittedState:
    # A strength moves in steps of three, which would shift every score under the threshold.
    frequencies = statistics.frequencies.smoothed(like=statistics_of(state).frequencies)
    statistics, before = replace(statistics, frequencies=frequencies), state.calibration
    return replace(
        state,
        scorer=state.scorer.with_statistics(features, statistics),
        calibration=replace(before, training_rows=statistics.group_rows),
        expectations=redescribed(state.expectations, features, statistics, before.training_rows),
    )


def widened(state: FittedState, schema: Schema) -> FittedState:
    """With codes for the new values of a `schema`, of which no row is learned yet."""
    if schema == state.schema:
        return state
    features = state.scorer.features.widened(schema)
    none = features.typical_rows(state.calibration.groups[:0])
    history = state.history and state.history.following(schema)
    return replace(with_rows(state, features, none), history=history)


def without_verdicts(state: FittedState) -> FittedState:
    """Without all else too that is added once the threshold is set."""
    kept = (
        step for step in state.scorer.adjustments if not (step.is_from_verdicts or step.is_on_top)
    )
    return replace(state, scorer=replace(state.scorer, adjustments=tuple(kept)), tallies=())


def leaving_one_out(state: FittedState) -> Scorer:
    """The scorer that a counted row would meet without its own count."""
    totals = statistics_of(state)
    less = replace(totals, frequencies=totals.frequencies.less_one())
    return state.scorer.with_statistics(state.scorer.features, less)


def with_rows(state: FittedState, features: Features, rows: Rows) -> FittedState:
    """Count rows in the statistics, and in the groups that `context_thresholds_` lists."""
    state = restated(state, features, add_rows(statistics_of(state), features, rows))
    known = state.calibration.groups, state.calibration.group_rows
    groups, group_rows = grouping_of(features).tally(rows.groups, *known)
    calibration = replace(state.calibration, groups=groups, group_rows=group_rows)
    return replace(state, calibration=calibration)
