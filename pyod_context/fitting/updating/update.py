"""`partial_fit`: judge new rows, learn those that pass, and settle those that have waited."""

from dataclasses import dataclass, replace

import numpy as np

from pyod_context.fitting.history.incidents import Judged, thresholded_on
from pyod_context.fitting.plan import Fit, Plan
from pyod_context.fitting.statistics import add_rows, group_rows
from pyod_context.fitting.thresholds import cut_below
from pyod_context.fitting.updating.events import moved_on, trace_of, without_streaks
from pyod_context.fitting.updating.experience import Experience
from pyod_context.fitting.updating.kept import (
    LEARNED,
    REFUSED,
    WAITING,
    Sample,
    Waiting,
    sample_size,
)
from pyod_context.fitting.updating.restating import restated, statistics_of, with_rows
from pyod_context.fitting.updating.retraining import is_outdated, rejudged, retrained
from pyod_context.fitting.updating.waiting import (
    DAY,
    Settled,
    actor_codes,
    actors_of,
    are_slight,
    read_wait,
    rows_known,
    settle,
    standing,
    usual_rates,
    with_companions,
)
from pyod_context.fitting.verdicts.feedback import verdicts_on, without_verdicts
from pyod_context.scoring.features import Features
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.tracks import identifiers_in
from pyod_context.scoring.statistics.counts import add_padded
from pyod_context.table.columns import Datetime
from pyod_context.table.frames import Table
from pyod_context.table.sampling import lowest
from pyod_context.table.schema import Encoded
from pyod_context.table.time import times_of
from pyod_context.table.windows import Window

_SAMPLES_WAITING = 8
"""A week of days as large as the sample. Beyond that, a random few of the flagged rows wait."""

_LATEST_SHARE, _LEAST_FLAGGED = 3 / 8, 200
"""The threshold is set on the latest rows, since older scores come from poorer statistics. They are
this share of a full sample, or more if that is needed to place the rate to a tenth."""


@dataclass(frozen=True)
class Update:
    """The detector's `plan` and `adapt_after`; and its `threshold`, which flags a share `rate`."""

    plan: Plan
    adapt_after: Window | None
    threshold: float
    rate: float

    def __call__(self, state: FittedState, experience: Experience, table: Table) -> Fit | None:
        """Changes nothing that is passed. The result has no verdicts; it is None for no rows."""
        frame, history, old = state.schema.select(table), state.history, state.scorer.features
        if frame.empty:
            return None
        schema, rows = state.schema.learn(frame, old.context)
        features = old.widened(schema)
        times = times_of(history.timeline if history else None, frame)
        experience = replace(experience, n_updates=experience.n_updates + 1)
        rng = experience.generator()

        identifiers = identifiers_in(schema, frame)
        state, sampled, arrived = self._judge(
            state, experience, features, rows, times, identifiers, rng
        )
        held = experience.waiting.join(arrived)
        has_passed = np.append(np.zeros(experience.waiting.size, bool), sampled.status == LEARNED)
        settled = self._settle(state, experience, features, held, has_passed)
        state, experience = _learn(state, experience, features, held, settled)
        experience = _keep(experience, features, sampled, held, settled, rng)

        is_over = experience.sample.scores(state.history) > self.threshold
        is_changed = np.isin(experience.sample.priority, held.priority[settled.is_change])
        if is_outdated(state, experience, held.rows.take(settled.is_change)):
            state, experience = retrained(self.plan, state, experience, is_changed, rng)
        elif is_changed.any():
            experience = replace(experience, sample=rejudged(experience.sample, state, is_changed))
        # Retraining changes the scale of the scores, so the threshold carries over by its rank.
        threshold = cut_below(experience.sample.scores(state.history), is_over.sum())
        judged = _latest(experience.sample, state, threshold, self.rate)
        return Fit(thresholded_on(state, judged), judged.scores, experience)

    def _judge(
        self,
        state: FittedState,
        experience: Experience,
        features: Features,
        rows: Encoded,
        times: np.ndarray,
        identifiers: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[FittedState, Sample, Waiting]:
        """The new rows as `decision_function` finds them. The state returned has no verdicts."""
        known, bare, schema = state.schema.as_known(rows), without_verdicts(state), features.schema
        alone, lift = state.reviewer.alone_and_lift(known).T
        plain = bare.scorer.compute(known).scores if experience.verdicts.size else alone
        judged, past = Judged.alone(alone), np.zeros((len(times), 0))
        if history := state.history:
            events = history.known_events(schema, rows, times, alone, identifiers)
            history, trace = moved_on(history, events._replace(lift=lift))
            judged, past, times = Judged.of(trace), trace.past, trace.events.times

        is_flagged = judged.scores > self.threshold
        priority = experience.draw_priorities(len(times), sample_size(schema), rng)
        shared = (*rows, times, priority, np.full(len(times), experience.n_updates, np.int32))
        n_known = rows_known(state, known, experience.n_learned)
        is_burst = judged.in_incident | (alone <= self.threshold)
        status, is_slight = self._standing(
            experience.sample, history, features, rows, judged, n_known
        )
        return (
            replace(bare, history=history),
            Sample(*shared, status, plain, judged.nats, ~judged.in_incident),
            Waiting(*shared, past, n_known, is_flagged, is_burst, is_slight),
        )

    def _standing(
        self,
        sample: Sample,
        history: History | None,
        features: Features,
        rows: Encoded,
        judged: Judged,
        known: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`Sample.status` and `Waiting.is_slight`, by what the sample shows to be usual."""
        sample = sample.take(sample.is_usual)
        usual, is_flagged = sample.scores(history), judged.scores > self.threshold
        actors, sampled = (actor_codes(features, some) for some in (rows, sample.rows))
        rates = usual_rates(actors, known, sampled, usual > self.threshold, self.rate)
        status = standing(is_flagged, actors, rates, self.rate)
        return status, are_slight(judged.scores, usual) & is_flagged & (status == WAITING)

    def _settle(
        self,
        state: FittedState,
        experience: Experience,
        features: Features,
        held: Waiting,
        has_passed: np.ndarray,
    ) -> Settled:
        """A row that has a verdict need not wait."""
        verdicts = verdicts_on(held, experience.verdicts, features.schema)
        has_waited = held.is_slight & (held.update_index < experience.n_updates)
        is_held = ~has_passed & np.isnan(verdicts) & ~has_waited
        is_open = is_held & held.is_flagged
        passed = features.compute(held.rows.take(~is_open & (verdicts != 1)))
        waiting, sizes = held.take(is_open), group_rows(features, passed)
        sizes = tuple(map(add_padded, state.calibration.training_rows, sizes))
        actors = actors_of(features, waiting.rows, experience.n_learned + passed.size, sizes)
        ages, wait = self._ages(held, state.history, experience.n_updates)
        found = settle(waiting, actors, ages[is_open], wait, self.rate)
        masks = np.array([verdicts != 1, verdicts == 1, np.zeros(held.size, bool)])
        masks[:, is_open] = found[:3]
        settled = Settled(masks[0], masks[1], masks[2], found.shares)
        codes = actor_codes(features, held.rows)
        return with_companions(settled, is_held & ~is_open, ages >= wait, codes)

    def _ages(
        self, waiting: Waiting, history: History | None, update_index: int
    ) -> tuple[np.ndarray, float]:
        """How long each row has waited, and how long it must: in updates, or in time."""
        is_dated = bool(history and isinstance(history.timeline, Datetime))
        wait, n_updates = read_wait(self.adapt_after, is_dated), update_index - waiting.update_index
        if isinstance(wait, int):
            return n_updates, wait
        assert history
        # A row without a time takes an update for a day.
        ages = history.fading.end - waiting.times
        return np.where(np.isnan(ages), n_updates * DAY, ages), wait


def _learn(
    state: FittedState, experience: Experience, features: Features, held: Waiting, settled: Settled
) -> tuple[FittedState, Experience]:
    """Add the learned rows to the statistics and the baselines, once changed pasts have faded."""
    learned = held.take(settled.is_learned)
    rows = features.compute(learned.rows)
    if settled.is_change.any():
        statistics = add_rows(statistics_of(state), features, rows.take(slice(0)))
        everyone, *shares = settled.shares
        shares += [np.full(size, everyone[0]) for size in features.group_sizes[len(shares) :]]
        state = restated(state, features, statistics.faded(shares, everyone[0]))
    state = with_rows(state, features, rows)
    if history := state.history:
        changed, schema = held.take(settled.is_change), features.schema
        history = history.learned(trace_of(history, schema, learned, learned.past))
        change = trace_of(history, schema, changed, changed.past)
        history = history.with_signals(lambda signal, past: signal.accepting(past), change)
        state = replace(state, history=without_streaks(history, change.events))
    return state, replace(experience, n_learned=experience.n_learned + rows.size)


def _keep(
    experience: Experience,
    features: Features,
    sampled: Sample,
    held: Waiting,
    settled: Settled,
    rng: np.random.Generator,
) -> Experience:
    """Bring the sample and the waiting rows up to date. A past fades in the sample too."""
    sample, most = experience.sample, sample_size(features.schema)
    if settled.is_change.any():
        everyone, *shares = settled.shares
        groups = features.compute(sample.rows).groups
        kept = np.prod([share[codes] for share, codes in zip(shares, groups.T, strict=False)], 0)
        sample = sample.take(
            (rng.random(sample.size) < everyone * kept) | (sample.status != LEARNED)
        )
    sample = sample.join(sampled)
    status = sample.status.copy()
    status[np.isin(sample.priority, held.priority[settled.is_learned])] = LEARNED
    status[np.isin(sample.priority, held.priority[settled.is_refused])] = REFUSED
    waiting = held.take(~settled.is_learned & ~settled.is_refused)
    return replace(
        experience,
        sample=replace(sample, status=status).take(lowest(sample.priority, most)),
        waiting=waiting.take(lowest(waiting.priority, _SAMPLES_WAITING * most)),
        is_whole=experience.is_whole and sample.size <= most,
        n_added=experience.n_added + sampled.size,
    )


def _latest(sample: Sample, state: FittedState, threshold: float, rate: float) -> Judged:
    """The rows to set the threshold on.

    Suspect and refused rows count only as far as they keep the `threshold` where it is. With all
    of them an attack would raise it. With none it would sink, where false alarms come in runs.
    """
    enough = round(max(_LATEST_SHARE * sample_size(state.schema), _LEAST_FLAGGED / rate))
    sample = sample.take(np.sort(np.lexsort([sample.priority, -sample.update_index])[:enough]))
    scores, is_counted = sample.scores(state.history), sample.is_usual
    is_over = scores > threshold
    room = max(rate * is_counted.sum() - np.sum(is_counted & is_over), 0) / (1 - rate)
    places = np.flatnonzero(sample.sets_threshold & sample.is_doubted & is_over)
    is_counted[places[np.argsort(scores[places])[: round(room)]]] = True
    return Judged(scores, sample.nats, ~is_counted)
