"""Which spans of time to count over, as the log itself suggests.

Decide what to follow through time, and ask each kind of signal whether the log supports it.

Keep incidents out of the scores that a threshold is set on.

Learn each signal's baseline from the training events, and calibrate its miss.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.history.gaps import Pace, describe_strays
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

_QUICK_GAPS = 0.1
"""The shortest span is this quantile of the gaps between one actor's events."""

_EVENTS_IN_A_STREAK = 16
"""Of the typical actor: enough to tell a run from chance, and soon enough forgotten."""

_LONGEST_SPANS_IN_TRAINING = 8
"""So that even those sums are full for most of the rows."""

_LEAST_RANGE = 30
"""Of the longest span over the shortest, however seldom actors return."""

_MOST_STEP, _N_SPANS = 30, (3, 5)
"""A burst between two spans that are further apart than this would be faint in both."""

_ROUND_SECONDS = [
    *(1, 2, 5, 10, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 30)),
    *(3_600 * hours for hours in (1, 2, 6, 12)),
    *(86_400 * days for days in (1, 2, 4, 7, 14, 30, 90, 365)),
]
"""Spans are read in reasons, so they are durations that people say."""

_STRAY_SHARE = 0.05
"""The log's pace is measured without this share of the times at either end."""


def measure_pace(times: np.ndarray, timeline: Timeline) -> tuple[Pace, float, float]:
    """From some times all over a log. Return also its start and its end, less any strays."""
    distinct = np.unique(times[~np.isnan(times)])
    if len(distinct) < 2:
        raise ValueError(f"time: column {timeline.name!r} has fewer than two different times.")
    n_outer = round(_STRAY_SHARE * len(distinct))
    inner = distinct[n_outer : len(distinct) - n_outer]
    lull = longest_lull(inner)
    pace = Pace.of(timeline, np.ptp(inner), lull if np.isfinite(lull) else np.ptp(inner))
    sane = times[~pace.strays(times, *[np.median(inner)] * 2)]
    return pace, np.nanmin(sane), np.nanmax(sane)


def longest_lull(times: np.ndarray) -> float:
    """Twice the third longest gap between sorted times. The two longer may have been outages."""
    gaps = np.sort(np.diff(times))
    return 2 * float(gaps[-3]) if len(gaps) >= 3 and gaps[-3] else np.inf


def choose_spans(
    actors: pd.Series, own_times: pd.Series, times: np.ndarray, timeline: Timeline
) -> tuple[tuple[float, ...], float]:
    """From an actor's quickest repeats to a good part of all `times`; and that of a streak."""
    gaps = own_times.groupby(actors).diff().loc[lambda gap: gap > 0]
    longest = np.ptp(times) / _LONGEST_SPANS_IN_TRAINING
    shortest = np.fmin(gaps.quantile(_QUICK_GAPS), longest / _LEAST_RANGE)
    # Dates tell nothing of hours.
    shortest = max(shortest, np.diff(times).min())
    longest = max(longest, _LONGEST_SPANS_IN_TRAINING * shortest)
    count = np.clip(np.ceil(np.log(longest / shortest) / np.log(_MOST_STEP)) + 1, *_N_SPANS)
    spans = sorted(
        {_rounded(span, timeline) for span in np.geomspace(shortest, longest, int(count))}
    )
    streak = _EVENTS_IN_A_STREAK * gaps.groupby(actors).median().median()
    return tuple(spans), _nearest(spans, np.fmin(streak, longest))


def _rounded(span: float, timeline: Timeline) -> float:
    """To a duration that people say, if one is near, or else to one digit."""
    is_sayable = not isinstance(timeline, Position) and 1 <= span <= _ROUND_SECONDS[-1]
    return _nearest(_ROUND_SECONDS, span) if is_sayable else float(f"{span:.1g}")


def _nearest(options: Sequence[float], span: float) -> float:
    return float(min(options, key=lambda option: abs(np.log(option / span))))


MAX_ACTORS = 6
"""Every two actors make a pair, so the cost grows with the square of their number."""

_MOST_VALUE_COLUMNS = 3
"""Paired with the first actor, besides the other actors. Each adds to the time and the memory, and
a first time says most in the columns with the most values."""


def blank_history(
    features: Features,
    timeline: Timeline,
    entities: tuple[Name, ...],
    scale: TailScale,
    sane: np.ndarray,
    rows: Encoded,
    times: np.ndarray,
) -> History:
    """`sane` are distinct times from all over training. The `rows` are all of its first part."""
    schema, tracks = features.schema, _tracks(features, entities)
    order = np.argsort(times, kind="stable")[: np.count_nonzero(times <= sane[-1])]
    rows, own_times = rows.take(order), pd.Series(times[order])
    cells = {column.name: pd.Series(schema.cells(rows, column.name)) for column in schema.columns}
    actors = {
        name: 0 * own_times + EVERYONE
        if name is None
        else cells[name].where(cells[name] != schema[name].encode_one(None)).astype(float)
        for name in (track.actor for track in tracks)
    }
    spans = choose_spans(actors[tracks[0].actor], own_times, sane, timeline)
    lull = np.inf if tracks[0].actor is None else longest_lull(own_times.to_numpy())
    # While training lasts, no event is a replay.
    fading, duration = Fading(*spans, -np.inf, np.inf, lull), float(np.ptp(sane))
    unique = tuple(
        Track(n, tracks[0].actor, name, 1.0)
        for n, name in enumerate(schema.identifiers, len(tracks))
    )
    log = Log(features, timeline.name, own_times, cells, actors, tracks, fading, duration, unique)
    tracks += unique
    signals = tuple(signal for kind in KINDS for signal in kind.propose(log))
    none = (np.zeros(1, np.int64),) * len(tracks)
    history = History(timeline, tracks, signals, fading, scale, duration, Snapshot(()), none)
    return replace(
        history, remembered=Snapshot.empty(history.layout.entry_widths), sessions=fit_sessions(log)
    )


def _tracks(features: Features, entities: tuple[Name, ...]) -> tuple[Track, ...]:
    """Each actor, each two of them, and the first with a few other categories."""
    schema, weights = features.schema, features.column_weights
    named = dict.fromkeys([*features.context, *entities])
    actors: list[Name | None] = [name for name in named if isinstance(schema[name], Category)]
    if len(actors) > MAX_ACTORS:
        raise ValueError(
            f"With time=, the context and entities may have {MAX_ACTORS} columns of identifiers "
            f"between them; got {len(actors)}."
        )
    actors = actors or [None]
    # Beside a gap and the unseen, a category needs two values for one to be new.
    others = [c for c in schema.categories if c.name not in named and c.size > 3]
    others.sort(key=lambda column: -column.size)
    values = [column.name for column in others if weights.get(column.name, 1)]
    pairs = [
        *((actor, None) for actor in actors),
        *combinations(actors, 2),
        *((actors[0], value) for value in values[:_MOST_VALUE_COLUMNS]),
    ]

    def weight(*names: Name | None) -> float:
        return float(np.prod([weights.get(name, 1.0) for name in names if name is not None]))

    return tuple(Track(number, *pair, weight(*pair)) for number, pair in enumerate(pairs))


class Judged(NamedTuple):
    """Rows that a threshold is set on, each with the `nats` that its past added to its score."""

    scores: np.ndarray
    nats: np.ndarray
    in_incident: np.ndarray

    @classmethod
    def of(cls, trace: Trace) -> "Judged":
        return cls(trace.scores, trace.nats.sum(axis=1), trace.in_incident)

    @classmethod
    def alone(cls, scores: np.ndarray) -> "Judged":
        return cls(scores, np.zeros(len(scores), np.float32), np.zeros(len(scores), bool))


def judge(history: History, schema: Schema, table: Table, alone: np.ndarray) -> Judged:
    """Rows other than training's, given their scores by themselves."""
    cells = history.cells(schema, schema.encode(frame := schema.select(table)))
    own = np.column_stack([alone, np.zeros(len(alone)), cells])
    return Judged.of(history.trace(history.events(schema, frame, own)))


def thresholded_on(state: FittedState, judged: Judged) -> FittedState:
    """One flood may outnumber the share to flag, and would then hide every lesser attack.

    So incidents are flagged on top of that share.
    """
    calm = judged.scores[~judged.in_incident]
    return replace(state, calibration=replace(state.calibration, validation_scores=calm))


_PATIENCE = 10
"""In lengths of training. No real event is so late."""

_ODD_SHARE = 0.03
"""Of normal rows add to a streak. With more, the noise of ordinary rows hides a real one."""

_TAIL_SHARE = 0.01
"""The unit is measured from the median out to here, where most users set their threshold."""

_LEAST_UNIT = 10
"""In resolutions, which makes one nat of calibrated scores. A smaller unit would let one odd row
make a streak where nearly all rows tie."""


def fit_history(
    features: Features,
    timeline: Timeline,
    entities: tuple[Name, ...],
    scale: TailScale,
    some_times: np.ndarray,
    log: TrainingLog,
) -> tuple[History, Judged]:
    """`some_times` are from all over the log.

    Each half of training is judged by the baselines of the other, so no burst makes itself usual.
    """
    schema, first = features.schema, log.first()
    pace, start, end = measure_pace(some_times, timeline)
    times = np.where(pace.strays(first.times, start, end), np.nan, first.times)
    sane = np.append(some_times[(some_times >= start) & (some_times <= end)], times)
    distinct = np.unique(sane[~np.isnan(sane)])
    blank = blank_history(features, timeline, entities, scale, distinct, first.rows, times)
    middle = float(np.nanmedian(sane[: -len(times)]))
    walked = log.walked(Walk(schema, blank, pace, (start, end), middle))
    (whole, early, late), remembered, events, past, strays = walked
    trace, end = Trace(whole, events, past), max(end, remembered.pauses.latest)
    whole, judged = _calibrated(trace, trace.events.times < middle, early, late)
    if len(strays):
        found = describe_strays(timeline, strays, start, end)
        warn(f"{found} History leaves such rows out.")
    patience = _PATIENCE * whole.duration
    fading = replace(whole.fading, end=float(end), patience=patience, usual_lull=pace.lull)
    lineage = Lineage.of(_digest(schema, remembered, judged), schema)
    return replace(whole, fading=fading, remembered=remembered, lineage=lineage), judged


def tail_scale(alone: np.ndarray, resolution: float) -> TailScale:
    """Measure the upper tail of scores whose smallest meaningful difference is `resolution`.

    Where they have no upper tail to speak of, their spread or the model's own nats serve.
    """
    clipped = clip_sentinels(np.minimum(alone, np.quantile(alone, 0.99, method="lower")))
    centre, odd_from, high = np.quantile(clipped, [0.5, 1 - _ODD_SHARE, 1 - _TAIL_SHARE])
    unit = max((high - centre) / np.log(0.5 / _TAIL_SHARE), clipped.std(), _LEAST_UNIT * resolution)
    scale = TailScale(float(centre), float(unit), float(odd_from), 0.0)
    return replace(scale, mean_oddness=float(scale.oddness(alone).mean()))


def _digest(schema: Schema, remembered: Snapshot, judged: Judged) -> str:
    """Two fits share it only if they have the same values, events and scores."""
    digest = hashlib.sha256(repr(schema).encode())
    for array in (judged.scores, *(x for t in remembered.tables for x in (t.keys, t.entries))):
        digest.update(array.tobytes())
    return digest.hexdigest()


def _calibrated(
    trace: Trace, is_early: np.ndarray, early: History, late: History
) -> tuple[History, Judged]:
    """The trace's history with the tails of its misses, and its events as the other half judges."""
    pairs = zip(late.signals, early.signals, strict=True)
    late = replace(late, signals=tuple(own if own.walks_back else other for own, other in pairs))
    halves = [(late, trace.take(is_early)), (early, trace.take(~is_early))]
    tails = [
        _tail(
            signal,
            [judge.signals[place].miss(half.seen.on(signal.track)) for judge, half in halves],
        )
        for place, signal in enumerate(trace.history.signals)
    ]

    def with_tails(history: History) -> History:
        both = zip(history.signals, tails, strict=True)
        return replace(history, signals=tuple(signal.calibrated(tail) for signal, tail in both))

    judged = join([Judged.of(replace(half, history=with_tails(judge))) for judge, half in halves])
    order = np.argsort(np.argsort(~is_early, kind="stable"))
    return with_tails(trace.history), Judged(*(array[order] for array in judged))


def _tail(signal: Signal, parts: list[np.ndarray]) -> Tail:
    misses = np.vstack(parts)
    slopes = (signal.limits(own[~np.isnan(own)]) for own in misses.T)
    return fit_tail(misses, [Limits(least, most, trimmed=0.01) for least, most in slopes])
