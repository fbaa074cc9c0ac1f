"""Put newer statistics into a fitted state. What was trained stays as it is."""

from dataclasses import replace

from pyod_context.fitting.statistics import add_rows, fit_statistics
from pyod_context.fitting.updating.describing import redescribed
from pyod_context.scoring.features import Features
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.grouping import grouping_of
from pyod_context.scoring.rows import Rows
from pyod_context.scoring.scorer import Scorer
from pyod_context.scoring.statistics.totals import Statistics
from pyod_context.table.schema import Schema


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
