"""Run one `partial_fit`: score the new rows, quarantine the flagged ones, and learn the rest.

`Detector.partial_fit` calls an `Update`, and sets its new threshold on the scores that come back.
The package's docstring lists the steps and defines the terms.
"""

from dataclasses import dataclass, replace

import numpy as np

from pyod_context.history.fitting import Judged, thresholded_on
from pyod_context.history.history import History, Trace
from pyod_context.history.signals.streak import MeanOddness, Oddness
from pyod_context.history.store import EntryTable
from pyod_context.history.tracks import Events
from pyod_context.history.walking import with_values_counted
from pyod_context.model.fitted import FittedState
from pyod_context.model.plan import Fit, FitPlan
from pyod_context.model.thresholds import cut_below
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Table
from pyod_context.tables.schema import Encoded, Schema
from pyod_context.tables.timeline import Window
from pyod_context.updating.arrivals import Arrivals, admit
from pyod_context.updating.experience import (
    HELD_OUT,
    LEARNED,
    WAITING,
    Checkpoint,
    DismissedEvents,
    Experience,
    Reservoir,
    as_reservoir,
    sample_size,
)
from pyod_context.updating.quarantine import Outcome, actor_codes, rows_learned, settle
from pyod_context.updating.restating import widened, with_rows, without_verdicts
from pyod_context.updating.retraining import (
    is_outdated,
    retrained,
    with_pasts_faded,
    with_shared_change,
)

_THRESHOLD_SAMPLE_SHARE = 3 / 8
"""The threshold is set on the latest rows, as many as this share of a full sample. Older scores
were computed from poorer statistics."""

_MIN_FLAGGED_ROWS = 200
"""The threshold is set on enough rows for this many to be flagged, if the sample has them. That
fixes the flagged rate to within about a tenth."""


@dataclass(frozen=True)
class Update:
    """One call of `partial_fit`, with the detector's settings.

    Attributes
    ----------
    plan
        How to train the model again.
    adapt_after
        How long flagged rows wait.
    threshold, rate
        The threshold before the update, and the share of rows that it is meant to flag.
    """

    plan: FitPlan
    adapt_after: Window | None
    threshold: float
    rate: float

    def __call__(self, state: FittedState, experience: Experience, table: Table) -> Fit | None:
        """Return the updated fit, or None if the table has no new rows.

        The arguments are not changed. The returned state lacks the adjustments from verdicts, which
        the caller adds once it has set the threshold.
        """
        start, arrivals = admit(Checkpoint(state, experience, self.threshold), table)
        if not len(arrivals.times):
            return None
        # `admit` may have rolled back to an earlier checkpoint, with another threshold.
        update = replace(self, threshold=start.threshold)
        return update._run(start.state, start.experience, arrivals)

    def _run(self, state: FittedState, experience: Experience, arrivals: Arrivals) -> Fit:
        """Take the admitted rows through the remaining steps of an update."""
        experience = replace(experience, n_updates=experience.n_updates + 1)
        rng = experience.generator()
        state, experience = self._score_and_queue(state, experience, arrivals, rng)
        outcome = settle(state, experience, self.adapt_after, self.threshold, self.rate)
        state, experience, changed = _learn(state, experience, outcome, rng)

        threshold = self.threshold
        if outcome.is_shared.any() or is_outdated(state, experience, changed):
            n_over = np.sum(experience.reservoir.scores(state.history) > threshold)
            state, experience = retrained(self.plan, state, experience, rng)
            # The scores have a new scale, so the threshold carries over by its rank.
            threshold = cut_below(experience.reservoir.scores(state.history), int(n_over))
        experience, judged = self._threshold_rows(state, experience, threshold)
        return Fit(thresholded_on(state, judged), judged.scores, experience)

    def _score_and_queue(
        self, state: FittedState, experience: Experience, new: Arrivals, rng: np.random.Generator
    ) -> tuple[FittedState, Experience]:
        """Score the new rows, advance the history, and add the rows to the reservoir as waiting.

        Rows are flagged as `decision_function` would flag them, with the effect of verdicts. The
        row scores that are stored, and the returned state, are without that effect.
        """
        schema, rows, times, identifiers = new
        n_rows = len(times)
        known = state.schema.mask_new_codes(rows)  # The current model has no codes for new values.
        row_scores, lift = state.reviewer.row_scores_and_lifts(known)
        base = without_verdicts(state)
        is_unadjusted = len(base.scorer.adjustments) == len(state.scorer.adjustments)
        base_scores = row_scores if is_unadjusted else base.scorer.compute(known).scores

        state = widened(base, schema)
        judged = Judged.without_history(row_scores)
        past = np.zeros((n_rows, 0))
        if history := state.history:
            events = history.known_events(schema, rows, times, row_scores, identifiers)
            history, trace = advance_history(history, events._replace(lift=lift))
            state = replace(state, history=history)
            judged = Judged.of(trace)
            past = trace.past
        waiting = replace(
            as_reservoir(state, rows, times, base_scores, judged, WAITING),
            priority=experience.draw_priorities(n_rows, sample_size(schema), rng),
            update_index=np.full(n_rows, experience.n_updates, np.int32),
            is_flagged=judged.scores > self.threshold,
            n_known=rows_learned(state, actor_codes(state, rows), experience.n_learned),
            past=past,
        )
        return state, experience.with_rows(waiting, schema)

    def _threshold_rows(
        self, state: FittedState, experience: Experience, threshold: float
    ) -> tuple[Experience, Judged]:
        """Return the experience, and the scores of the latest sampled rows to set the threshold on.

        Held-out rows that are no longer among the latest are dropped from the experience.

        Waiting rows count, or the threshold would sink at each update. Suspect and refused rows
        count only as far as they keep `threshold` where it is. With all of them, an attack would
        raise it. With none it would sink, because false alarms cluster.
        """
        rate, rows = self.rate, experience.reservoir
        n_wanted = max(
            _THRESHOLD_SAMPLE_SHARE * sample_size(state.schema), _MIN_FLAGGED_ROWS / rate
        )
        newest_first = np.lexsort([rows.priority, -rows.update_index])
        sampled = newest_first[rows.priority[newest_first] <= experience.cutoff]
        is_latest = np.zeros(rows.size, bool)
        is_latest[sampled[: round(n_wanted)]] = True
        latest = rows.take(is_latest)

        scores = latest.scores(state.history)
        is_counted = latest.is_usual
        is_over = scores > threshold
        # Add the lowest doubted rows over the threshold, until a share `rate` is over it.
        shortfall = max(rate * is_counted.sum() - np.sum(is_counted & is_over), 0) / (1 - rate)
        doubted = np.flatnonzero(latest.sets_threshold & latest.is_doubted & is_over)
        is_counted[doubted[np.argsort(scores[doubted])[: round(shortfall)]]] = True

        experience = replace(experience, reservoir=rows.take(is_latest | (rows.status != HELD_OUT)))
        return experience, Judged(scores, latest.nats, ~is_counted)


def _learn(
    state: FittedState, experience: Experience, outcome: Outcome, rng: np.random.Generator
) -> tuple[FittedState, Experience, Encoded]:
    """Apply the quarantine's outcome: fade the past of changed actors, then learn the settled rows.

    Return the new state and experience, and the rows that were learned as a change of behaviour.
    """
    rows = experience.reservoir
    if (outcome.shares < 1).any():
        state, rows = with_pasts_faded(state, rows, outcome, experience.cutoff, rng)
    if outcome.is_shared.any():
        state, rows = with_shared_change(state, rows, outcome.is_shared, rng)
    features = state.scorer.features
    waiting = rows.with_status(WAITING)
    learned = waiting.take(outcome.status == LEARNED)
    changed = waiting.take(outcome.is_change)
    state = with_rows(state, features, features.compute(learned.rows))
    if history := state.history:
        state = replace(
            state, history=_history_with_events(history, state.schema, learned, changed)
        )

    # The changed rows were scored under habits that no longer hold.
    scores = waiting.row_score.copy()
    scores[outcome.is_change] = state.scorer.compute(changed.rows).scores
    rows = rows.with_waiting(
        status=outcome.status,
        is_suspect=outcome.is_suspect,
        is_change=outcome.is_change,
        row_score=scores,
        nats=waiting.nats * ~outcome.is_change,
    )
    experience = replace(experience, reservoir=rows, n_learned=experience.n_learned + learned.size)
    return state, experience.trimmed(sample_size(state.schema)), changed.rows


def advance_history(history: History, events: Events) -> tuple[History, Trace]:
    """Count the events in the history's memory. Return the new history, and the events' trace.

    The end of training moves to the last event. While the events are counted that end is unset, so
    that an earlier event is treated as late and not as a replay of training, and the night between
    two updates is not treated as a pause.
    """
    fading = history.fading
    learner = replace(history, fading=replace(fading, end=-np.inf))
    memory = learner.memory()
    trace = learner.trace(events, memory)
    if trace.is_late.mean() > 0.5:
        warn(
            "Most of these events are older than others that the detector has learned. They are "
            "learned too, but see little of their past. Pass events in order of time."
        )
    end = float(np.fmax.reduce(events.times, initial=fading.end))
    remembered = memory.settled()
    paused = remembered.pauses.between(np.array([fading.end]), end).item()
    moved = replace(
        with_values_counted(history, events),
        fading=replace(fading, end=end),
        duration=history.duration + end - fading.end - paused,
        remembered=remembered,
    ).with_arrivals(trace)
    return moved, replace(trace, history=moved)


def _history_with_events(
    history: History, schema: Schema, learned: Reservoir, changed: Reservoir
) -> History:
    """Update the signals' baselines with the `learned` events.

    The `changed` events are a subset of those, and define what is usual for their actors from then
    on.
    """
    history = history.learned(trace_of(history, schema, learned))
    if not changed.size:
        return history
    change = trace_of(history, schema, changed)
    history = history.with_signals(lambda signal, past: signal.with_accepted(past), change)
    return _without_streaks(history, change.events)


def _without_streaks(history: History, events: Events) -> History:
    """Reset the streaks (running sums of oddness) of these events' actors, now found normal."""
    layout = history.layout
    keys = history.keys(events, is_replay=False)
    tables = {t.width: EntryTable(t.keys, t.entries.copy()) for t in history.remembered.tables}
    for register, columns in layout.in_entry.items():
        if isinstance(register, Oddness | MeanOddness):
            number = register.track.number
            table = tables[layout.entry_widths[number]]
            table.entries[np.isin(table.keys, keys[number]), columns] = 0
    return replace(history, remembered=replace(history.remembered, tables=(*tables.values(),)))


def trace_of(history: History, schema: Schema, kept: Reservoir | DismissedEvents) -> Trace:
    """Rebuild the trace of kept events from their stored pasts. Every row must have a `past`."""
    events = history.known_events(schema, kept.rows, kept.times, np.zeros(kept.size))
    return Trace(history, events, kept.past)
