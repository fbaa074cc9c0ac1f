"""`feedback`: keep the verdicts, and put what they teach into a fitted state."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.history.fitting import tail_scale
from pyod_context.history.gaps import describe_strays
from pyod_context.history.history import History, Trace
from pyod_context.model.fields import Lookup
from pyod_context.model.fitted import FittedState
from pyod_context.model.scorer import Adjustment
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Table
from pyod_context.tables.schema import Schema
from pyod_context.tables.timeline import times_of
from pyod_context.updating.dismissals_fitting import Reviewed, fit_dismissals
from pyod_context.updating.experience import (
    WAITING,
    DismissedEvents,
    Experience,
    Verdicts,
    sample_size,
    verdicts_on,
)
from pyod_context.updating.likeness_fitting import fit_likeness
from pyod_context.updating.restating import statistics_of, widened, without_verdicts
from pyod_context.updating.update import trace_of
from pyod_context.updating.verdicts import Tally, read_verdicts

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
    state = widened(without_verdicts(state), schema)
    times = times_of(history.timeline if history else None, frame[is_known])
    new = Verdicts(*rows, times, labels[is_known] == 1)
    experience = replace(experience, verdicts=_merged(experience.verdicts, new, schema))
    if history := state.history:
        others = np.append(
            experience.verdicts.times[: -new.size], times_of(history.timeline, frame[~is_known])
        )
        _warn_of_strays(history, np.append(others, new.times), new.size)
        experience = _with_dismissed_events(
            state, history, experience, frame, labels, new, threshold
        )
    found = verdicts_on(experience.reservoir, new, schema)
    experience = replace(experience, reservoir=experience.reservoir.with_verdicts(found))
    return with_verdicts(state, experience, threshold), experience


def with_verdicts(
    state: FittedState, experience: Experience, threshold: float, like: FittedState | None = None
) -> FittedState:
    """For a state that has none. What any history excuses for dismissals is worked out anew.

    What they have taught a state `like` this one, with the same model, need not be learned again.
    """
    verdicts, schema, features = experience.verdicts, state.schema, state.scorer.features
    if history := state.history:
        trace = trace_of(history, schema, experience.dismissed)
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
    if history := state.history:
        is_stray = history.strays(verdicts.times)
        times = verdicts.times.clip(*history.bounds(verdicts.times[~is_stray]))
        verdicts = replace(verdicts, times=times)
    rng, sample = experience.generator(), experience.sample
    scale = tail_scale(sample.row_score[sample.is_usual], experience.score_resolution)
    sample = sample.take(rng.permutation(sample.size)[:_ROWS_TO_COMPARE])
    added, tallies = list[Adjustment](), tuple[Tally, ...]()
    if verdicts.is_anomaly.any():
        rate = np.mean(sample.scores(state.history)[sample.is_usual] > threshold)
        most_false = float(rate * max(experience.n_learned, verdicts.size))
        likeness, counts = fit_likeness(
            state, verdicts, sample, threshold, scale.unit, most_false, rng
        )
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


def _warn_of_strays(history: History, times: np.ndarray, n_new: int) -> None:
    """Of the last few among the `times` of all verdicts, and of the rows that came with them."""
    is_stray = history.strays(times)
    if len(new := times[-n_new:][is_stray[-n_new:]]):
        strays = describe_strays(history.timeline, new, *history.bounds(times[~is_stray]))
        warn(f"{strays} Such verdicts count as if they came with the nearest of the others.")


def _merged(old: Verdicts, new: Verdicts, schema: Schema) -> Verdicts:
    """The new verdicts on a row replace the old. Alike rows in one call each have their own."""
    old = old.take(~old.is_among(new, schema))
    return old.join(new).take(slice(-_SAMPLES_KEPT * sample_size(schema), None))


def _reviewed(
    state: FittedState, verdicts: Verdicts, events: DismissedEvents, above: float, most: int
) -> Reviewed:
    """The latest few that score above some level. Some of them may be among the `events`."""
    schema, history = state.schema, state.history
    verdicts = verdicts.take(slice(-sample_size(schema) // 4, None))
    (scores, cells), firsts = state.scorer.compute(verdicts.rows), np.zeros(verdicts.size)
    if history:
        nats = trace_of(history, schema, events).of_signal("first")
        firsts = np.append(nats, 0)[verdicts.places_in(events, schema)] * history.scale.unit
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
    schema, waiting = state.schema, experience.reservoir.having(WAITING)
    events = state.reviewer.events(frame, warns=False)
    past = history.trace(events).past[~np.isnan(labels)]
    places = new.places_in(waiting, schema)
    past[places >= 0] = waiting.past[places[places >= 0]]
    alone = events.alone[~np.isnan(labels)]
    events = history.known_events(schema, new.rows, new.times, alone)
    is_excused = ~new.is_anomaly & (
        Trace(history, events, past).scores > np.maximum(alone, threshold)
    )
    dismissed = experience.dismissed.take(~experience.dismissed.is_among(new, schema))
    dismissed = dismissed.join(DismissedEvents(*new.rows, new.times, past).take(is_excused))
    return replace(experience, dismissed=dismissed.take(slice(-_ROWS_TO_COMPARE, None)))
