"""Run one `feedback`: store the verdicts, and fit score adjustments to all that are kept.

`Detector.feedback` calls `add_verdicts`. The detector also calls `with_verdicts` whenever it has
set a threshold, because the adjustments are measured from the threshold. They are fitted by
`likeness_fitting` and `dismissals_fitting`.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.history.gaps import describe_strays
from pyod_context.history.history import History, Trace
from pyod_context.model.fields import Lookup
from pyod_context.model.fitted import FittedState
from pyod_context.model.scorer import Adjustment
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Table
from pyod_context.tables.schema import Schema
from pyod_context.updating.dismissals_fitting import Reviewed, fit_dismissals
from pyod_context.updating.experience import (
    WAITING,
    DismissedEvents,
    Experience,
    Reservoir,
    Verdicts,
    event_times,
    sample_size,
    verdicts_on,
)
from pyod_context.updating.likeness import Likeness
from pyod_context.updating.likeness_fitting import fit_likeness
from pyod_context.updating.restating import statistics_of, widened, without_verdicts
from pyod_context.updating.update import trace_of
from pyod_context.updating.verdicts import Tally, read_verdicts

_MAX_VERDICT_SAMPLES = 8
"""The most verdicts that are kept, as a multiple of the sample size: a million for a narrow table.
The oldest beyond that are forgotten."""

_MAX_DISMISSED_ROWS = 2_000
"""Kinds of false alarm are searched for among this many of the latest dismissed alarms."""

_PROTECTED_SHARE = 0.01
"""The share of the rows, the oddest, that stay flagged whatever the verdicts' classifier says."""

_MAX_REFERENCE_ROWS = 10_000
"""The limit on each of: sampled rows and confirmed rows to compare with, and dismissed events
kept."""


def add_verdicts(
    state: FittedState, experience: Experience, table: Table, given: object, threshold: float
) -> tuple[FittedState, Experience]:
    """Return the state and experience with the `given` verdicts on the table's rows added.

    The arguments are not changed. Rows without a verdict serve only as the past of other events.
    """
    frame = state.schema.select(table)
    labels = read_verdicts(given, frame.index)
    is_reviewed = ~np.isnan(labels)
    if not is_reviewed.any():
        return state, experience
    schema, rows = state.schema.learn(frame[is_reviewed], state.scorer.features.context)
    state = widened(without_verdicts(state), schema)
    times = event_times(state, frame)
    new = Verdicts(*rows, times[is_reviewed], labels[is_reviewed] == 1)
    experience = replace(experience, verdicts=_merged(experience.verdicts, new, schema))
    if history := state.history:
        other_times = np.append(experience.verdicts.times[: -new.size], times[~is_reviewed])
        _warn_of_strays(history, np.append(other_times, new.times), new.size)
        experience = _with_dismissed_events(
            state, history, experience, frame, labels, new, threshold
        )
    on_reservoir = verdicts_on(experience.reservoir, new, schema)
    experience = replace(experience, reservoir=experience.reservoir.with_verdicts(on_reservoir))
    return with_verdicts(state, experience, threshold), experience


def with_verdicts(
    state: FittedState, experience: Experience, threshold: float, like: FittedState | None = None
) -> FittedState:
    """Add the effect of all kept verdicts to a state that has no adjustments from verdicts.

    What history excuses for dismissed events is always worked out again. The adjustments are fitted
    afresh, unless `like` is given. That is an earlier state with the same model, whose adjustments
    are reused with the new statistics and threshold.
    """
    verdicts, schema, features = experience.verdicts, state.schema, state.scorer.features
    if history := state.history:
        trace = trace_of(history, schema, experience.dismissed)
        # Learning no events resets the usual levels, which drops what earlier dismissals excused.
        history = history.learned(trace.take(np.zeros(0, int)))
        history = history.with_signals(lambda signal, past: signal.with_excused(past), trace)
        state = replace(state, history=history)
    if not verdicts.size:
        return state
    if like:
        statistics = statistics_of(state)
        learned = (step for step in like.scorer.adjustments if step.is_from_verdicts)
        anchor = _anchor(state, experience, threshold)
        added = [s.with_statistics(features, statistics).with_threshold(anchor) for s in learned]
        tallies = like.tallies
    else:
        added, tallies = _fit_adjustments(state, experience, threshold)
    scorer = replace(state.scorer, adjustments=(*state.scorer.adjustments, *added))
    return replace(state, scorer=scorer, tallies=tallies)


def _fit_adjustments(
    state: FittedState, experience: Experience, threshold: float
) -> tuple[list[Adjustment], tuple[Tally, ...]]:
    """Fit `Likeness` and `Dismissals`. Return those that have an effect, and the tallies."""
    verdicts, features = experience.verdicts, state.scorer.features
    if history := state.history:
        is_stray = history.strays(verdicts.times)
        times = verdicts.times.clip(*history.bounds(verdicts.times[~is_stray]))
        verdicts = replace(verdicts, times=times)
    rng = experience.generator()
    sample = experience.sample
    scale = experience.tail_scale()
    sample = sample.take(rng.permutation(sample.size)[:_MAX_REFERENCE_ROWS])
    added: list[Adjustment] = []
    tallies: tuple[Tally, ...] = ()
    if verdicts.is_anomaly.any():
        anchor = _anchor(state, experience, threshold)
        rate = np.mean(sample.scores(state.history)[sample.is_usual] > anchor)
        max_false_alarms = float(rate * max(experience.n_learned, verdicts.size))
        likeness, counts = fit_likeness(
            state, verdicts, sample, anchor, scale.unit, max_false_alarms, rng
        )
        pairs = zip(features.discrete, counts, strict=True)
        tallies = tuple(
            Tally.of(field.name, table) for field, table in pairs if isinstance(field, Lookup)
        )
        if likeness.layers or any(map(len, likeness.suspicions)):
            added.append(_keeping_the_rate(likeness, state, sample, threshold))
    normal = verdicts.take(~verdicts.is_anomaly)
    anomalies = verdicts.take(verdicts.is_anomaly)
    dismissed = _reviewed(state, normal, experience.dismissed, threshold, _MAX_DISMISSED_ROWS)
    confirmed = _reviewed(state, anomalies, experience.dismissed, -np.inf, _MAX_REFERENCE_ROWS)
    rows = features.compute(sample.rows)
    if dismissals := fit_dismissals(features, dismissed, confirmed, rows, scale.centre):
        added.append(dismissals)
    return added, tallies


def _anchor(state: FittedState, experience: Experience, threshold: float) -> float:
    """Return the score from which `Likeness` measures: that of the top 1%, or a higher threshold.

    A lower threshold would rank a tenth of all rows above those that verdicts have found, so
    `contamination` would change what verdicts are worth.
    """
    if not experience.anchors_verdicts:
        return threshold
    sample = experience.sample
    scores = sample.scores(state.history)[sample.is_usual]
    return max(float(np.quantile(scores, 1 - _PROTECTED_SHARE)), threshold)


def _keeping_the_rate(
    likeness: Likeness, state: FittedState, sample: Reservoir, threshold: float
) -> Likeness:
    """Shift all scores alike, so that a threshold below the anchor flags the share that it did.

    The shift is at most the distance between the two, so the rows above the anchor stay flagged.
    """
    distance = likeness.inputs.threshold - threshold
    if not (distance > 0 and likeness.layers):
        return likeness
    sample = sample.take(sample.is_usual)
    rows = state.scorer.features.compute(sample.rows)
    scored = state.scorer.scored(rows)._replace(scores=sample.row_score)
    before = sample.scores(state.history)
    after = before + likeness(scored, rows).scores - sample.row_score
    offset = threshold - np.quantile(after, np.mean(before <= threshold))
    return replace(likeness, offset=float(np.clip(offset, -distance, distance)))


def _warn_of_strays(history: History, times: np.ndarray, n_new: int) -> None:
    """Warn if new verdicts, the last `n_new` of `times`, are dated far from the rest of the log."""
    is_stray = history.strays(times)
    stray_times = times[-n_new:][is_stray[-n_new:]]
    if len(stray_times):
        description = describe_strays(
            history.timeline, stray_times, *history.bounds(times[~is_stray])
        )
        warn(f"{description} Such verdicts count as if they came with the nearest of the others.")


def _merged(old: Verdicts, new: Verdicts, schema: Schema) -> Verdicts:
    """Append new verdicts, which replace old ones on equal rows. Equal new rows all stay."""
    old = old.take(~old.is_in(new, schema))
    return old.join(new).take(slice(-_MAX_VERDICT_SAMPLES * sample_size(schema), None))


def _reviewed(
    state: FittedState, verdicts: Verdicts, events: DismissedEvents, min_score: float, max_rows: int
) -> Reviewed:
    """Score the latest reviewed rows, and return the last `max_rows` that exceed `min_score`.

    For a row among the dismissed `events`, what history added for first-time values counts too.
    """
    schema, history = state.schema, state.history
    verdicts = verdicts.take(slice(-sample_size(schema) // 4, None))
    scores, cells = state.scorer.compute(verdicts.rows)
    first_time_scores = np.zeros(verdicts.size)
    if history:
        nats = trace_of(history, schema, events).of_signal("first")
        first_time_scores = (
            np.append(nats, 0)[verdicts.indices_in(events, schema)] * history.scale.unit
        )
    chosen = np.flatnonzero(scores + first_time_scores > min_score)[-max_rows:]
    rows = state.scorer.features.compute(verdicts.rows.take(chosen))
    return Reviewed(rows, scores[chosen], cells[chosen], first_time_scores[chosen])


def _with_dismissed_events(
    state: FittedState,
    history: History,
    experience: Experience,
    frame: pd.DataFrame,
    labels: np.ndarray,
    new: Verdicts,
    threshold: float,
) -> Experience:
    """Keep the newly dismissed events that history raised above the threshold, with their pasts.

    A waiting row has its past stored. That of any other row is rebuilt from the rows of `frame`.
    """
    schema = state.schema
    is_reviewed = ~np.isnan(labels)
    events = state.reviewer.events(frame, warns=False)
    past = history.trace(events).past[is_reviewed]
    waiting = experience.reservoir.with_status(WAITING)
    indices = new.indices_in(waiting, schema)
    past[indices >= 0] = waiting.past[indices[indices >= 0]]

    row_scores = events.row_scores[is_reviewed]
    events = history.known_events(schema, new.rows, new.times, row_scores)
    scores = Trace(history, events, past).scores
    is_excused = ~new.is_anomaly & (scores > np.maximum(row_scores, threshold))
    dismissed = experience.dismissed.take(~experience.dismissed.is_in(new, schema))
    dismissed = dismissed.join(DismissedEvents(*new.rows, new.times, past).take(is_excused))
    return replace(experience, dismissed=dismissed.take(slice(-_MAX_REFERENCE_ROWS, None)))
