"""Fit a `History` to the training events. `model.plan` calls `fit_history`, which goes as follows.

1. `measure_density` finds where the log starts and ends, so that misdated events can be left out.
2. `blank_history` chooses the tracks and the spans, and asks each kind of signal whether the log
   supports it.
3. A `walking.Walk` counts the events, and learns each signal's baseline.
4. `_calibrated` fits a tail to each signal's test statistics, and scores the training events.

The resulting scores are `Judged`, and `thresholded_on` sets the threshold on them.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.history.gaps import Density, describe_strays
from pyod_context.history.history import History, Lineage, Trace
from pyod_context.history.log import Log
from pyod_context.history.memory import Fading
from pyod_context.history.registers import TailScale
from pyod_context.history.sessions import fit_sessions
from pyod_context.history.signal import Signal
from pyod_context.history.signals import KINDS
from pyod_context.history.store import Snapshot
from pyod_context.history.tracks import EVERYONE, Track
from pyod_context.history.walking import TrainingLog, Walk
from pyod_context.model.features import Features
from pyod_context.model.fields import clip_sentinels
from pyod_context.model.fitted import FittedState
from pyod_context.model.rows import join
from pyod_context.model.tails import Limits, Tail, fit_tail
from pyod_context.tables.columns import Category, Position
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Name, Table
from pyod_context.tables.schema import Encoded, Schema
from pyod_context.tables.timeline import Timeline


class Judged(NamedTuple):
    """The scores of the rows that a threshold is set on.

    Attributes
    ----------
    nats
        What each row's past added to its score.
    in_incident
        Whether the row is in a burst so large that the threshold should ignore it.
    """

    scores: np.ndarray
    nats: np.ndarray
    in_incident: np.ndarray

    @classmethod
    def of(cls, trace: Trace) -> "Judged":
        return cls(trace.scores, trace.nats.sum(axis=1), trace.in_incident)

    @classmethod
    def without_history(cls, scores: np.ndarray) -> "Judged":
        """Wrap row scores to which history adds nothing."""
        return cls(scores, np.zeros(len(scores), np.float32), np.zeros(len(scores), bool))


_PATIENCE = 10
"""How late an event can be (`Fading.patience`), in lengths of training. No real one is so late."""


def fit_history(
    features: Features,
    timeline: Timeline,
    entities: tuple[Name, ...],
    scale: TailScale,
    sample_times: np.ndarray,
    log: TrainingLog,
) -> tuple[History, Judged]:
    """Fit a history, and return it with the scores of the training rows that are judged.

    `sample_times` come from all over the log. Each half of training is judged by the baselines of
    the other, so that no burst makes itself usual.
    """
    schema = features.schema
    first = log.first()
    density, start, end = measure_density(sample_times, timeline)
    times = np.where(density.strays(first.times, start, end), np.nan, first.times)
    valid_times = np.append(sample_times[(sample_times >= start) & (sample_times <= end)], times)
    distinct = np.unique(valid_times[~np.isnan(valid_times)])
    blank = blank_history(features, timeline, entities, scale, distinct, first.rows, times)
    middle = float(np.nanmedian(valid_times[: -len(times)]))
    walked = log.walked(Walk(schema, blank, density, (start, end), middle))
    (whole, early, late), remembered, events, past, strays = walked
    trace = Trace(whole, events, past)
    end = max(end, remembered.pauses.latest)
    whole, judged = _calibrated(trace, trace.events.times < middle, early, late)
    if len(strays):
        found = describe_strays(timeline, strays, start, end)
        warn(f"{found} History leaves such rows out.")
    patience = _PATIENCE * whole.duration
    fading = replace(whole.fading, end=float(end), patience=patience, usual_lull=density.lull)
    lineage = Lineage.of(_digest(schema, remembered, judged), schema)
    return replace(whole, fading=fading, remembered=remembered, lineage=lineage), judged


def _calibrated(
    trace: Trace, is_early: np.ndarray, early: History, late: History
) -> tuple[History, Judged]:
    """Fit each signal's tail, and return the calibrated history and its events' scores.

    `early` and `late` have the baselines of the two halves of training, and each judges the other
    half. If `judges_earlier_events` is false, a signal's early baseline judges both halves.
    """
    pairs = zip(late.signals, early.signals, strict=True)
    late = replace(
        late, signals=tuple(s if s.judges_earlier_events else fallback for s, fallback in pairs)
    )
    halves = [(late, trace.take(is_early)), (early, trace.take(~is_early))]
    tails = []
    for index, signal in enumerate(trace.history.signals):
        misses = [
            other.signals[index].miss(half.as_past.on(signal.track)) for other, half in halves
        ]
        tails.append(_tail(signal, misses))

    def with_tails(history: History) -> History:
        both = zip(history.signals, tails, strict=True)
        return replace(history, signals=tuple(signal.calibrated(tail) for signal, tail in both))

    judged = join([Judged.of(replace(half, history=with_tails(other))) for other, half in halves])
    order = np.argsort(np.argsort(~is_early, kind="stable"))
    return with_tails(trace.history), Judged(*(array[order] for array in judged))


def _tail(signal: Signal, parts: list[np.ndarray]) -> Tail:
    """Fit a tail to each of a signal's test statistics, within its bounds on the slope."""
    misses = np.vstack(parts)
    slopes = (signal.limits(column[~np.isnan(column)]) for column in misses.T)
    return fit_tail(misses, [Limits(low, high, trimmed=0.01) for low, high in slopes])


def _digest(schema: Schema, remembered: Snapshot, judged: Judged) -> str:
    """Return a hash that two fits share only if they have the same values, events and scores."""
    digest = hashlib.sha256(repr(schema).encode())
    for array in (judged.scores, *(x for t in remembered.tables for x in (t.keys, t.entries))):
        digest.update(array.tobytes())
    return digest.hexdigest()


def judge(history: History, schema: Schema, table: Table, row_scores: np.ndarray) -> Judged:
    """Score rows from outside training with their history, given their row scores."""
    frame = schema.select(table)
    row_scores = row_scores.astype(np.float64)
    events = history.events(schema, frame, schema.encode(frame), row_scores, 0 * row_scores)
    return Judged.of(history.trace(events))


def thresholded_on(state: FittedState, judged: Judged) -> FittedState:
    """Return the state with its threshold set on the `judged` scores outside any huge burst.

    One flood of events may outnumber the share to flag, and would then hide every lesser attack. So
    such bursts are flagged on top of that share.
    """
    calm = judged.scores[~judged.in_incident]
    return replace(state, calibration=replace(state.calibration, validation_scores=calm))


_ODD_SHARE = 0.03
"""The share of normal rows that count as odd for `Streak`. More would hide a real streak."""

_TAIL_SHARE = 0.01
"""The upper share of row scores where most users set a threshold. `TailScale.unit` is measured from
the median up to there."""

_MIN_UNIT = 10
"""The smallest `TailScale.unit`, in score resolutions, which is one nat for calibrated scores. A
smaller unit would let one odd row make a streak where nearly all rows tie."""


def tail_scale(row_scores: np.ndarray, resolution: float) -> TailScale:
    """Measure how large one nat is in row scores, from their upper tail.

    The unit is the rise from the median to the 99th percentile, over log 50. Where there is no
    upper tail to speak of, it is the standard deviation or ten times the `resolution`, which is the
    smallest meaningful difference between scores.
    """
    clipped = clip_sentinels(np.minimum(row_scores, np.quantile(row_scores, 0.99, method="lower")))
    centre, odd_from, high = np.quantile(clipped, [0.5, 1 - _ODD_SHARE, 1 - _TAIL_SHARE])
    unit = max((high - centre) / np.log(0.5 / _TAIL_SHARE), clipped.std(), _MIN_UNIT * resolution)
    scale = TailScale(float(centre), float(unit), float(odd_from), 0.0)
    return replace(scale, mean_oddness=float(scale.oddness(row_scores).mean()))


_STRAY_SHARE = 0.05
"""The share of the earliest and of the latest distinct times that is trimmed before a log's length
and gaps are measured, since those times may be mistakes."""


def measure_density(times: np.ndarray, timeline: Timeline) -> tuple[Density, float, float]:
    """Return a log's `Density`, start and end from a sample of its times, less misdated ones."""
    distinct = np.unique(times[~np.isnan(times)])
    if len(distinct) < 2:
        raise ValueError(f"time: column {timeline.name!r} has fewer than two different times.")
    n_outer = round(_STRAY_SHARE * len(distinct))
    inner = distinct[n_outer : len(distinct) - n_outer]
    lull = longest_lull(inner)
    density = Density.of(timeline, np.ptp(inner), lull if np.isfinite(lull) else np.ptp(inner))
    middle = np.median(inner)
    valid = times[~density.strays(times, middle, middle)]
    return density, np.nanmin(valid), np.nanmax(valid)


def longest_lull(times: np.ndarray) -> float:
    """Return the longest ordinary gap between sorted times, or infinity if that is unknown.

    It is twice the third longest gap, since the two longer ones may have been outages.
    """
    gaps = np.sort(np.diff(times))
    return 2 * float(gaps[-3]) if len(gaps) >= 3 and gaps[-3] else np.inf


MAX_ACTORS = 6
"""The most actor columns. Every two make a pair, so the cost grows with their number squared."""

_MAX_VALUE_COLUMNS = 3
"""The most non-actor categories that are paired with the first actor. Each costs time and memory,
so only those with the most values are taken, where a first occurrence says most."""


def blank_history(
    features: Features,
    timeline: Timeline,
    entities: tuple[Name, ...],
    scale: TailScale,
    valid_times: np.ndarray,
    rows: Encoded,
    times: np.ndarray,
) -> History:
    """Choose the tracks, spans and signals, and return a history that has counted no events.

    `valid_times` are sorted distinct times from all over training, without misdated ones. `rows`
    and `times` are all the events of its first chunk.
    """
    schema = features.schema
    tracks = _tracks(features, entities)
    order = np.argsort(times, kind="stable")[: np.count_nonzero(times <= valid_times[-1])]
    rows = rows.take(order)
    event_times = pd.Series(times[order])
    cells = {column.name: pd.Series(schema.cells(rows, column.name)) for column in schema.columns}
    actors = {
        name: 0 * event_times + EVERYONE
        if name is None
        else cells[name].where(cells[name] != schema[name].encode_one(None)).astype(float)
        for name in (track.actor for track in tracks)
    }
    spans = choose_spans(actors[tracks[0].actor], event_times, valid_times, timeline)
    lull = np.inf if tracks[0].actor is None else longest_lull(event_times.to_numpy())
    # With an end of -inf, no training event is taken for a replay.
    fading = Fading(*spans, end=-np.inf, patience=np.inf, longest_lull=lull, late_by_arrival=True)
    duration = float(np.ptp(valid_times))
    id_tracks = tuple(
        Track(n, tracks[0].actor, name, 1.0)
        for n, name in enumerate(schema.identifiers, len(tracks))
    )
    log = Log(
        features, timeline.name, event_times, cells, actors, tracks, fading, duration, id_tracks
    )
    tracks += id_tracks
    signals = tuple(signal for kind in KINDS for signal in kind.propose(log))
    value_rows = (np.zeros(1, np.int64),) * len(tracks)
    history = History(timeline, tracks, signals, fading, scale, duration, Snapshot(()), value_rows)
    return replace(
        history, remembered=Snapshot.empty(history.layout.entry_widths), sessions=fit_sessions(log)
    )


def actor_columns(schema: Schema, named: Sequence[Name]) -> list[Name | None]:
    """Return the categories among the `named` columns, or [None]. Raise if they are too many."""
    actors: list[Name | None] = [n for n in dict.fromkeys(named) if isinstance(schema[n], Category)]
    if len(actors) > MAX_ACTORS:
        raise ValueError(
            f"With time=, the context and entities may have {MAX_ACTORS} columns of identifiers "
            f"between them; got {len(actors)}."
        )
    return actors or [None]


def _tracks(features: Features, entities: tuple[Name, ...]) -> tuple[Track, ...]:
    """Return a track for each actor, each two actors, and the first with a few categories."""
    schema = features.schema
    weights = features.column_weights
    named = (*features.context, *entities)
    actors = actor_columns(schema, named)
    # Besides its codes for missing and unseen, a category needs two values for one to be new.
    others = [c for c in schema.categories if c.name not in named and c.size > 3]
    others.sort(key=lambda column: -column.size)
    values = [column.name for column in others if weights.get(column.name, 1)]
    pairs = [
        *((actor, None) for actor in actors),
        *combinations(actors, 2),
        *((actors[0], value) for value in values[:_MAX_VALUE_COLUMNS]),
    ]

    def weight(*names: Name | None) -> float:
        return float(np.prod([weights.get(name, 1.0) for name in names if name is not None]))

    return tuple(Track(number, *pair, weight(*pair)) for number, pair in enumerate(pairs))


_SHORTEST_SPAN_QUANTILE = 0.1
"""The quantile of the gaps between one actor's events that sets the shortest span."""

_EVENTS_IN_A_STREAK = 16
"""How many events a typical actor has in the span of a streak: enough to tell a streak from chance,
and few enough to be forgotten soon."""

_LONGEST_SPANS_IN_TRAINING = 8
"""The ratio of training's length to the longest span, so that every count is warmed up for most
rows."""

_MIN_SPAN_RANGE = 30
"""The least ratio of the longest span to the shortest, however seldom actors return."""

_MAX_SPAN_RATIO = 30
"""The greatest ratio sought between adjacent spans. A burst between two that are further apart
would be faint in both."""

_SPAN_COUNT_BOUNDS = 3, 5
"""The fewest and the most spans, before rounding merges any."""

_ROUND_SECONDS = [
    *(1, 2, 5, 10, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 30)),
    *(3_600 * hours for hours in (1, 2, 6, 12)),
    *(86_400 * days for days in (1, 2, 4, 7, 14, 30, 90, 365)),
]
"""The familiar durations, in seconds, to which spans are rounded, since they appear in reasons."""


def choose_spans(
    actors: pd.Series, event_times: pd.Series, times: np.ndarray, timeline: Timeline
) -> tuple[tuple[float, ...], float]:
    """Return the spans over which counts fade, and the one of them that streaks use.

    Three to five spans run in equal ratios from an actor's quick repeats (the 10th percentile of
    its gaps, and at most a thirtieth of the longest span) to an eighth of training. None is finer
    than the times themselves, and each is rounded.

    `actors` and `event_times` describe some events in order. `times` are sorted distinct times from
    all over training.
    """
    gaps = event_times.groupby(actors).diff().loc[lambda gap: gap > 0]
    longest = np.ptp(times) / _LONGEST_SPANS_IN_TRAINING
    shortest = np.fmin(gaps.quantile(_SHORTEST_SPAN_QUANTILE), longest / _MIN_SPAN_RANGE)
    # No span is finer than the times are: plain dates say nothing about hours.
    shortest = max(shortest, np.diff(times).min())
    longest = max(longest, _LONGEST_SPANS_IN_TRAINING * shortest)
    count = np.clip(
        np.ceil(np.log(longest / shortest) / np.log(_MAX_SPAN_RATIO)) + 1, *_SPAN_COUNT_BOUNDS
    )
    spans = sorted(
        {_rounded(span, timeline) for span in np.geomspace(shortest, longest, int(count))}
    )
    streak = _EVENTS_IN_A_STREAK * gaps.groupby(actors).median().median()
    return tuple(spans), _nearest(spans, np.fmin(streak, longest))


def _rounded(span: float, timeline: Timeline) -> float:
    """Round a span to a familiar duration if one is near, or else to one significant digit."""
    is_duration = not isinstance(timeline, Position) and 1 <= span <= _ROUND_SECONDS[-1]
    return _nearest(_ROUND_SECONDS, span) if is_duration else float(f"{span:.1g}")


def _nearest(options: Sequence[float], span: float) -> float:
    """Return the option that is nearest to `span` by ratio."""
    return float(min(options, key=lambda option: abs(np.log(option / span))))
