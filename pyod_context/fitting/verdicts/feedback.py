"""`feedback`: keep the verdicts, and put what they teach into a fitted state."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.fitting.history.learning import tail_scale
from pyod_context.fitting.updating.events import trace_of
from pyod_context.fitting.updating.experience import Experience
from pyod_context.fitting.updating.kept import (
    LEARNED,
    REFUSED,
    DismissedEvents,
    Kept,
    Verdicts,
    sample_size,
)
from pyod_context.fitting.updating.restating import statistics_of, with_rows
from pyod_context.fitting.verdicts.kinds import Reviewed, fit_dismissals
from pyod_context.fitting.verdicts.likeness import fit_likeness
from pyod_context.scoring.fields import Lookup
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.history.history import History, Trace
from pyod_context.scoring.scorer import Adjustment
from pyod_context.table.frames import Table
from pyod_context.table.schema import Schema
from pyod_context.table.time import times_of
from pyod_context.table.verdicts import Tally, read_verdicts

_SAMPLES_KEPT = 8
"""Of verdicts: a million, for a narrow table. The oldest beyond that are forgotten."""

_LATEST_DISMISSED, _ROWS_TO_COMPARE = 2_000, 10_000
"""Kinds are looked for among so many flagged rows; and held against so many others."""


def add_verdicts(
    state: FittedState, experience: Experience, table: Table, given: object, threshold: float
) -> tuple[FittedState, Experience]:
    """Nothing that is passed is changed. Rows without a verdict serve only as others' past."""
    frame, history, old = state.schema.select(table), state.history, state.scorer.features
    labels = read_verdicts(given, frame.index)
    is_known = ~np.isnan(labels)
    if not is_known.any():
        return state, experience
    schema, rows = state.schema.learn(frame[is_known], old.context)
    state = without_verdicts(state)
    if schema != state.schema:
        features = old.widened(schema)
        state = with_rows(state, features, features.compute(rows.take(slice(0))))
    times = times_of(history.timeline if history else None, frame[is_known])
    new = Verdicts(*rows, times, labels[is_known] == 1)
    verdicts = _merged(experience.verdicts, new, schema)
    experience = replace(experience, verdicts=verdicts)
    if history:
        experience = _with_dismissed_events(
            state, history, experience, frame, labels, new, threshold
        )
    sample = experience.sample
    found = verdicts_on(sample, new, schema)
    is_cleared = (found == 0) & (sample.status == REFUSED)
    status = np.select([found == 1, is_cleared], [REFUSED, LEARNED], sample.status)
    experience = replace(experience, sample=replace(sample, status=status.astype(np.int8)))
    return with_verdicts(state, experience, threshold), experience


def verdicts_on(kept: Kept, verdicts: Verdicts, schema: Schema) -> np.ndarray:
    """The latest on each row: 1, 0 or NaN."""
    return kept.matched(verdicts, verdicts.is_anomaly, schema, np.nan)


def without_verdicts(state: FittedState) -> FittedState:
    kept = (step for step in state.scorer.adjustments if not step.is_from_verdicts)
    return replace(state, scorer=replace(state.scorer, adjustments=tuple(kept)), tallies=())


def with_verdicts(
    state: FittedState, experience: Experience, threshold: float, like: FittedState | None = None
) -> FittedState:
    """For a state that has none. What any history excuses for dismissals is worked out anew.

    What they have taught a state `like` this one, with the same model, need not be learned again.
    """
    verdicts, schema, features = experience.verdicts, state.schema, state.scorer.features
    if history := state.history:
        trace = trace_of(history, schema, experience.dismissed, experience.dismissed.past)
        history = history.learned(trace.take(np.zeros(0, int)))
        history = history.with_signals(lambda signal, past: signal.excusing(past), trace)
        state = replace(state, history=history)
    if not verdicts.size:
        return state
    if like:
        statistics = statistics_of(state)
        learned = (step for step in like.scorer.adjustments if step.is_from_verdicts)
        added = [s.with_statistics(features, statistics).with_threshold(threshold) for s in learned]
        tallies = like.tallies
    else:
        added, tallies = _fit_adjustments(state, experience, threshold)
    scorer = replace(state.scorer, adjustments=(*state.scorer.adjustments, *added))
    return replace(state, scorer=scorer, tallies=tallies)


def _fit_adjustments(
    state: FittedState, experience: Experience, threshold: float
) -> tuple[list[Adjustment], tuple[Tally, ...]]:
    verdicts, features = experience.verdicts, state.scorer.features
    rng, sample = experience.generator(), experience.sample
    scale = tail_scale(sample.row_score[sample.is_usual], experience.score_resolution)
    sample = sample.take(rng.permutation(sample.size)[:_ROWS_TO_COMPARE])
    added, tallies = list[Adjustment](), tuple[Tally, ...]()
    if verdicts.is_anomaly.any():
        likeness, counts = fit_likeness(state, verdicts, sample, threshold, scale.unit, rng)
        both = zip(features.discrete, counts, strict=True)
        tallies = tuple(Tally.of(f.name, own) for f, own in both if isinstance(f, Lookup))
        added += [likeness] if likeness.layers or any(map(len, likeness.suspicions)) else []
    normal, anomalies = verdicts.take(~verdicts.is_anomaly), verdicts.take(verdicts.is_anomaly)
    dismissed = _reviewed(state, normal, experience.dismissed, threshold, _LATEST_DISMISSED)
    confirmed = _reviewed(state, anomalies, experience.dismissed, -np.inf, _ROWS_TO_COMPARE)
    rows = features.compute(sample.rows)
    if dismissals := fit_dismissals(features, dismissed, confirmed, rows, scale.centre):
        added.append(dismissals)
    return added, tallies


def _merged(old: Verdicts, new: Verdicts, schema: Schema) -> Verdicts:
    """The new verdicts on a row replace the old. Alike rows in one call each have their own."""
    old = old.take(~old.identities(schema).isin(new.identities(schema)))
    return old.join(new).take(slice(-_SAMPLES_KEPT * sample_size(schema), None))


def _reviewed(
    state: FittedState, verdicts: Verdicts, events: DismissedEvents, above: float, most: int
) -> Reviewed:
    """The latest few that score above some level. Some of them may be among the `events`."""
    schema, history = state.schema, state.history
    verdicts = verdicts.take(slice(-sample_size(schema) // 4, None))
    (scores, cells), firsts = state.scorer.compute(verdicts.rows), np.zeros(verdicts.size)
    if history:
        nats = trace_of(history, schema, events, events.past).of_signal("first")
        firsts = verdicts.matched(events, nats * history.scale.unit, schema, 0.0)
    chosen = np.flatnonzero(scores + firsts > above)[-most:]
    rows = state.scorer.features.compute(verdicts.rows.take(chosen))
    return Reviewed(rows, scores[chosen], cells[chosen], firsts[chosen])


def _with_dismissed_events(
    state: FittedState,
    history: History,
    experience: Experience,
    frame: pd.DataFrame,
    labels: np.ndarray,
    new: Verdicts,
    threshold: float,
) -> Experience:
    """A row's past is the one that it waits with, or else what the rows passed with it show."""
    schema, waiting = state.schema, experience.waiting
    events = state.reviewer.events(frame, warns=False)
    past = history.trace(events).past[~np.isnan(labels)]
    identities = waiting.identities(schema)
    is_last = ~identities.duplicated("last")
    places = identities[is_last].get_indexer(new.identities(schema))
    past[places >= 0] = waiting.past[is_last][places[places >= 0]]
    alone = events.alone[~np.isnan(labels)]
    events = history.known_events(schema, new.rows, new.times, alone)
    is_excused = ~new.is_anomaly & (
        Trace(history, events, past).scores > np.maximum(alone, threshold)
    )
    dismissed = experience.dismissed.take(np.isnan(verdicts_on(experience.dismissed, new, schema)))
    dismissed = dismissed.join(DismissedEvents(*new.rows, new.times, past).take(is_excused))
    return replace(experience, dismissed=dismissed.take(slice(-_ROWS_TO_COMPARE, None)))
