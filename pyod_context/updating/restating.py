"""Put new counts and sums into a fitted state, without training its model again.

The per-context statistics are additive, so an update adds its rows to them, with each number's
residual taken from the fit so far. The phrases that say what is usual in each context are then
refreshed from the statistics, because the rows themselves are gone. `update`, `retraining`,
`feedback` and the fit of tables beyond memory all change a state through these functions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import norm

from pyod_context.model.counts import padded
from pyod_context.model.features import Features, grouping_of
from pyod_context.model.fields import Clock, Lookup, in_units
from pyod_context.model.fitted import FittedState
from pyod_context.model.leave_one_out import LeaveOneOut
from pyod_context.model.rows import Rows
from pyod_context.model.scorer import Scorer
from pyod_context.model.statistics import Statistics
from pyod_context.model.training import add_rows, fit_statistics
from pyod_context.review.expectations import MIN_GROUP_ROWS, Expectation
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Schema

_QUANTILES = (np.arange(10) + 0.5) / 10
"""The quantiles of a group's statistics at which ten synthetic rows are made, to describe its usual
values."""

_GROUPS_PER_BATCH = 2**16
"""How many groups are described at a time, to bound the memory of their synthetic rows."""


def with_rows(state: FittedState, features: Features, rows: Rows) -> FittedState:
    """Add rows to the statistics, and to the group sizes that `context_thresholds_` lists."""
    state = restated(state, features, add_rows(statistics_of(state), features, rows))
    adjustments = tuple(step.with_rows(rows) for step in state.scorer.adjustments)
    state = replace(state, scorer=replace(state.scorer, adjustments=adjustments))
    counted = state.calibration.groups, state.calibration.group_rows
    groups, group_rows = grouping_of(features).tally(rows.groups, *counted)
    calibration = replace(state.calibration, groups=groups, group_rows=group_rows)
    return replace(state, calibration=calibration)


def restated(state: FittedState, features: Features, statistics: Statistics) -> FittedState:
    """Return the state with these statistics, and with its expectations brought up to date."""
    # The counts keep their smoothing strengths until the model is trained again. A strength moves
    # by factors of three, which would shift every score against the threshold.
    frequencies = statistics.frequencies.smoothed(like=statistics_of(state).frequencies)
    statistics = replace(statistics, frequencies=frequencies)
    before = state.calibration
    return replace(
        state,
        scorer=state.scorer.with_statistics(features, statistics),
        calibration=replace(before, training_rows=statistics.group_rows),
        expectations=_refresh_expectations(
            state.expectations, features, statistics, before.training_rows
        ),
    )


def statistics_of(state: FittedState) -> Statistics:
    """Return the state's per-context statistics, or empty ones if its model uses none."""
    features = state.scorer.features
    model_statistics = state.scorer.model.statistics
    if model_statistics:
        return Statistics(state.calibration.training_rows, *model_statistics)
    return fit_statistics(features, features.typical_rows(state.calibration.groups), 0).emptied()


def widened(state: FittedState, schema: Schema) -> FittedState:
    """Return the state with codes for the new values of `schema`. No row is counted for them."""
    if schema == state.schema:
        return state
    features = state.scorer.features.widened(schema)
    no_rows = features.typical_rows(state.calibration.groups[:0])
    history = state.history and state.history.with_schema(schema)
    return replace(with_rows(state, features, no_rows), history=history)


def without_verdicts(state: FittedState) -> FittedState:
    """Remove the adjustments that are applied after thresholding, such as those from verdicts."""
    kept = (
        step
        for step in state.scorer.adjustments
        if not (step.is_from_verdicts or step.is_after_threshold)
    )
    return replace(state, scorer=replace(state.scorer, adjustments=tuple(kept)), tallies=())


def leaving_one_out(state: FittedState) -> Scorer:
    """Return a scorer that scores each learned row as if it were missing from the counts."""
    totals = statistics_of(state)
    reduced = replace(totals, frequencies=totals.frequencies.leave_one_out())
    steps = (step for step in state.scorer.adjustments if not isinstance(step, LeaveOneOut))
    scorer = replace(state.scorer, adjustments=tuple(steps))
    return scorer.with_statistics(scorer.features, reduced)


def _refresh_expectations(
    expectations: Sequence[Expectation],
    features: Features,
    statistics: Statistics,
    rows_before: Sequence[np.ndarray],
) -> tuple[Expectation, ...]:
    """Describe again each group that has become large enough to describe, or has doubled or halved.

    `rows_before` holds the group sizes before the statistics changed.
    """
    described = features.groups[: len(statistics.frequencies.parts)]
    parts: dict[Name | None, int] = {
        field.name: part for part, field in enumerate(described) if isinstance(field, Lookup)
    }

    def batches(entry: Expectation) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the codes and synthetic cells of the groups whose phrase is out of date."""
        part = parts.get(entry.by)
        if part is None:
            return
        rows = statistics.group_rows[part]
        # The binary exponent is 0 for a group that is too small, and rises at each doubling.
        before, after = (
            np.frexp(n // MIN_GROUP_ROWS)[1] for n in (padded(rows_before[part], len(rows)), rows)
        )
        stale = np.flatnonzero((before != after) & (after > 0))
        for start in range(0, len(stale), _GROUPS_PER_BATCH):
            groups = stale[start : start + _GROUPS_PER_BATCH]
            cells = _synthetic_cells(features, statistics, part, groups, entry.name)
            if cells is not None:
                yield groups.repeat(len(_QUANTILES)), cells.ravel()

    return tuple(entry.revised(features.schema, batches(entry)) for entry in expectations)


def _synthetic_cells(
    features: Features, statistics: Statistics, part: int, groups: np.ndarray, name: Name
) -> np.ndarray | None:
    """Return typical cells of column `name` for some groups, with shape (groups, quantiles).

    `part` is the groups' column in `Rows.groups`. Return None if the statistics cannot reconstruct
    the column.
    """
    for index, number in enumerate(features.values):
        if number.name == name:
            effects = statistics.effects
            parameters = zip(effects.overall, effects.parts[part], strict=True)
            location, log_scale = (
                x[index] + shifts[groups, index, None] for x, shifts in parameters
            )
            # A normal's standard deviation is √(π/2) times its mean absolute deviation.
            values = location + np.exp(log_scale) * norm.ppf(_QUANTILES) * np.sqrt(np.pi / 2)
            return number.origin + number.unit * in_units(values, number.centre, number.spread)
    fields = {index: field for index, field in enumerate(features.codes) if field.name == name}
    cells = []
    for index, field in fields.items():
        if not isinstance(field, Lookup | Clock):
            return None
        codes = _typical_codes(statistics, part, groups, index)
        cells.append(codes if isinstance(field, Lookup) else (codes - 1.0) * field.step_seconds)
    has_week = any(
        isinstance(field, Clock) and field.unit == "weekday" for field in fields.values()
    )
    if len(cells) == 1 and cells[0].dtype.kind == "f" and not has_week:
        cells.append(np.arange(len(_QUANTILES)) * 86_400.0)  # Spread over all weekdays.
    return sum(cells[1:], cells[0]) if cells else None


def _typical_codes(statistics: Statistics, part: int, groups: np.ndarray, field: int) -> np.ndarray:
    """Return codes of a content field for each group, in proportion to the group's counts.

    This inverts each group's cumulative counts at `_QUANTILES`.
    """
    pairs, overall = statistics.frequencies.parts[part], statistics.frequencies.overall
    first_keys = groups * sum(overall.sizes) + overall.offsets[field]
    starts, ends = (np.searchsorted(pairs.keys, first_keys + n) for n in (0, overall.sizes[field]))
    lengths = ends - starts
    bounds = np.append(0, lengths.cumsum())
    indices = np.arange(bounds[-1]) + (starts - bounds[:-1]).repeat(lengths)
    cumulative = np.append(0, pairs.counts[indices].cumsum())
    below = cumulative[bounds[:-1], None]
    totals = np.diff(cumulative[bounds])[:, None]
    chosen = np.searchsorted(cumulative, below + totals * _QUANTILES, "right") - 1
    codes = pairs.keys[indices].take(chosen, mode="clip") - first_keys[:, None]
    return codes.clip(0, overall.sizes[field] - 1)
