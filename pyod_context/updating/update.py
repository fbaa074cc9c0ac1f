"""Move history on: its memory with every event, and its baselines with the learned ones.

`partial_fit`: judge new rows, let the flagged ones wait, and learn those that are settled.

table -> new rows -> judge -> settle -> learn -> [train again] -> threshold
"""

from dataclasses import dataclass, replace

import numpy as np

from pyod_context.history.fitting import Judged, thresholded_on
from pyod_context.history.history import History, Trace
from pyod_context.history.signals.counts import Oddness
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
from pyod_context.updating.retraining import is_outdated, retrained, with_pasts_faded


def trace_of(history: History, schema: Schema, kept: Reservoir | DismissedEvents) -> Trace:
    """Of rows that all have a `past`."""
    events = history.known_events(schema, kept.rows, kept.times, np.zeros(kept.size))
    return Trace(history, events, kept.past)


def moved_on(history: History, events: Events) -> tuple[History, Trace]:
    """The history whose training ends with these events, and the past that each had.

    To the learner training has no end. So an earlier event is late and no replay, and the night
    between two updates is no pause.
    """
    fading = history.fading
    learner = replace(history, fading=replace(fading, end=-np.inf))
    trace = learner.trace(events, memory := learner.memory())
    if trace.is_late.mean() > 0.5:
        warn(
            "Most of these events are older than others that the detector has learned. They are "
            "learned too, but see little of their past. Pass events in order of time."
        )
    end, remembered = float(np.fmax.reduce(events.times, initial=fading.end)), memory.settled()
    paused = remembered.pauses.between(np.array([fading.end]), end).item()
    moved = replace(
        with_values_counted(history, events),
        fading=replace(fading, end=end),
        duration=history.duration + end - fading.end - paused,
        remembered=remembered,
    ).watched(trace)
    return moved, replace(trace, history=moved)


def with_events(
    history: History, schema: Schema, learned: Reservoir, changed: Reservoir
) -> History:
    """Those that are `changed` are among the `learned`, and show what is usual from now on."""
    history = history.learned(trace_of(history, schema, learned))
    if not changed.size:
        return history
    change = trace_of(history, schema, changed)
    history = history.with_signals(lambda signal, past: signal.accepting(past), change)
    return _without_streaks(history, change.events)


def _without_streaks(history: History, events: Events) -> History:
    """For actors whose odd rows have turned out to be normal."""
    layout, keys = history.layout, history.keys(events, is_replay=False)
    tables = {t.width: EntryTable(t.keys, t.entries.copy()) for t in history.remembered.tables}
    for register, columns in layout.in_entry.items():
        if isinstance(register, Oddness):
            table = tables[layout.entry_widths[number := register.track.number]]
            table.entries[np.isin(table.keys, keys[number]), columns] = 0
    return replace(history, remembered=replace(history.remembered, tables=(*tables.values(),)))


_LATEST_SHARE, _LEAST_FLAGGED = 3 / 8, 200
"""The threshold is set on the latest rows, since older scores come from poorer statistics. They are
this share of a full sample, or more if that is needed to place the rate to a tenth."""


@dataclass(frozen=True)
class Update:
    """The detector's `plan` and `adapt_after`; and its `threshold`, which flags a share `rate`."""

    plan: FitPlan
    adapt_after: Window | None
    threshold: float
    rate: float

    def __call__(self, state: FittedState, experience: Experience, table: Table) -> Fit | None:
        """Changes nothing that is passed. The result has no verdicts. Without new rows, None."""
        start, arrivals = admit(Checkpoint(state, experience, self.threshold), table)
        if not len(arrivals.times):
            return None
        return replace(self, threshold=start.threshold)._take(
            start.state, start.experience, arrivals
        )

    def _take(self, state: FittedState, experience: Experience, arrivals: Arrivals) -> Fit:
        experience = replace(experience, n_updates=experience.n_updates + 1)
        rng = experience.generator()
        state, experience = self._judge(state, experience, arrivals, rng)
        outcome = settle(state, experience, self.adapt_after, self.threshold, self.rate)
        state, experience, changed = _learn(state, experience, outcome, rng)

        threshold = self.threshold
        if is_outdated(state, experience, changed):
            n_over = np.sum(experience.reservoir.scores(state.history) > threshold)
            state, experience = retrained(self.plan, state, experience, rng)
            # The scores have a new scale, so the threshold carries over by its rank.
            threshold = cut_below(experience.reservoir.scores(state.history), int(n_over))
        experience, judged = self._latest(state, experience, threshold)
        return Fit(thresholded_on(state, judged), judged.scores, experience)

    def _judge(
        self, state: FittedState, experience: Experience, new: Arrivals, rng: np.random.Generator
    ) -> tuple[FittedState, Experience]:
        """With the new rows waiting, as `decision_function` finds them; and without verdicts."""
        schema, rows, times, identifiers = new
        known, bare, n_rows = state.schema.as_known(rows), without_verdicts(state), len(times)
        alone, lift = state.reviewer.alone_and_lift(known).T
        is_bare = len(bare.scorer.adjustments) == len(state.scorer.adjustments)
        plain = alone if is_bare else bare.scorer.compute(known).scores
        state, judged, past = widened(bare, schema), Judged.alone(alone), np.zeros((n_rows, 0))
        if history := state.history:
            events = history.known_events(schema, rows, times, alone, identifiers)
            history, trace = moved_on(history, events._replace(lift=lift))
            state, judged, past = replace(state, history=history), Judged.of(trace), trace.past
        waiting = replace(
            as_reservoir(state, rows, times, plain, judged, WAITING),
            priority=experience.draw_priorities(n_rows, sample_size(schema), rng),
            update_index=np.full(n_rows, experience.n_updates, np.int32),
            is_flagged=judged.scores > self.threshold,
            n_known=rows_learned(state, actor_codes(state, rows), experience.n_learned),
            past=past,
        )
        return state, experience.with_rows(waiting, schema)

    def _latest(
        self, state: FittedState, experience: Experience, threshold: float
    ) -> tuple[Experience, Judged]:
        """The rows to set the threshold on. Held-out rows that are no longer among them go.

        Suspect and refused rows count only as far as they keep the `threshold` where it is. With
        all of them an attack would raise it. With none it would sink, as false alarms cluster.
        """
        rate, rows = self.rate, experience.reservoir
        enough = round(max(_LATEST_SHARE * sample_size(state.schema), _LEAST_FLAGGED / rate))
        order, is_latest = (
            np.lexsort([rows.priority, -rows.update_index]),
            np.zeros(rows.size, bool),
        )
        is_latest[order[rows.priority[order] <= experience.cutoff][:enough]] = True
        latest = rows.take(is_latest)
        scores, is_counted = latest.scores(state.history), latest.is_usual
        is_over = scores > threshold
        room = max(rate * is_counted.sum() - np.sum(is_counted & is_over), 0) / (1 - rate)
        places = np.flatnonzero(latest.sets_threshold & latest.is_doubted & is_over)
        is_counted[places[np.argsort(scores[places])[: round(room)]]] = True
        experience = replace(experience, reservoir=rows.take(is_latest | (rows.status != HELD_OUT)))
        return experience, Judged(scores, latest.nats, ~is_counted)


def _learn(
    state: FittedState, experience: Experience, outcome: Outcome, rng: np.random.Generator
) -> tuple[FittedState, Experience, Encoded]:
    """Learn the settled rows, once changed pasts have faded. Return also the changed rows."""
    rows = experience.reservoir
    if (outcome.shares < 1).any():
        state, rows = with_pasts_faded(state, rows, outcome, experience.cutoff, rng)
    waiting, features = rows.having(WAITING), state.scorer.features
    learned, changed = waiting.take(outcome.status == LEARNED), waiting.take(outcome.is_change)
    state = with_rows(state, features, features.compute(learned.rows))
    if history := state.history:
        state = replace(state, history=with_events(history, state.schema, learned, changed))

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
