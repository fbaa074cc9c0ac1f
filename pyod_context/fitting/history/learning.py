"""Go through the training events once, then learn each signal's baseline and calibrate its miss."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from pyod_context.fitting.fields import clip_sentinels
from pyod_context.fitting.history.incidents import Judged
from pyod_context.fitting.history.proposals import blank_history
from pyod_context.fitting.history.spans import measure_pace
from pyod_context.fitting.tails import Limits, fit_tail
from pyod_context.scoring.features import Features
from pyod_context.scoring.history.history import History, Trace
from pyod_context.scoring.history.lineage import Lineage
from pyod_context.scoring.history.scale import TailScale
from pyod_context.scoring.history.signal import Signal
from pyod_context.scoring.history.store import Snapshot
from pyod_context.scoring.history.strays import describe_strays
from pyod_context.scoring.history.tracks import HASHED, NO_KEY, Events
from pyod_context.scoring.rows import join
from pyod_context.scoring.statistics.counts import add_padded
from pyod_context.scoring.tail import Tail
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded, Schema
from pyod_context.table.time import Timeline
from pyod_context.table.warnings import warn

_PATIENCE = 10
"""In lengths of training. No real event is so late."""

_ODD_SHARE = 0.03
"""Of normal rows add to a streak. With more, the noise of ordinary rows hides a real one."""

_TAIL_SHARE = 0.01
"""The unit is measured from the median out to here, where most users set their threshold."""

_LEAST_UNIT = 10
"""In resolutions, which makes one nat of calibrated scores. A smaller unit would let one odd row
make a streak where nearly all rows tie."""


class Stretch(NamedTuple):
    """Training rows, with their scores by themselves. Those `is_judged` are wanted with a past."""

    rows: Encoded
    times: np.ndarray
    alone: np.ndarray
    is_judged: np.ndarray
    identifiers: np.ndarray

    def take(self, rows: np.ndarray) -> "Stretch":
        return Stretch(self.rows.take(rows), *(array[rows] for array in self[1:]))

    def join(self, *others: "Stretch") -> "Stretch":
        rows, *arrays = zip(self, *others, strict=True)
        return Stretch(Encoded.join(*rows), *map(np.concatenate, arrays))


def fit_history(
    features: Features,
    timeline: Timeline,
    entities: tuple[Name, ...],
    scale: TailScale,
    some_times: np.ndarray,
    stretches: Iterable[Stretch],
) -> tuple[History, Judged]:
    """The `stretches` come in order of time, and `some_times` are from all over them.

    Each half of training is judged by the baselines of the other, so no burst makes itself usual.
    """
    schema, first = features.schema, next(rest := iter(stretches))
    pace, start, end = measure_pace(some_times, timeline)
    times = np.where(pace.strays(first.times, start, end), np.nan, first.times)
    sane = np.append(some_times[(some_times >= start) & (some_times <= end)], times)
    distinct = np.unique(sane[~np.isnan(sane)])
    whole = early = late = blank_history(
        features, timeline, entities, scale, distinct, first.rows, times
    )
    memory, middle, wanted, strays = whole.memory(), np.nanmedian(sane[: -len(times)]), [], []
    for rows, own_times, alone, is_judged, identifiers in chain([first], rest):
        strays.extend(own_times[is_stray := pace.strays(own_times, start, end)])
        own_times = np.where(is_stray, np.nan, own_times)
        events = whole.known_events(schema, rows, own_times, alone, identifiers)
        trace, is_early = whole.trace(events, memory), own_times < middle
        traces = trace, trace.take(is_early), trace.take(~is_early)
        taken = zip((with_values_counted(whole, events), early, late), traces, strict=True)
        whole, early, late = (history.watched(part).learned(part) for history, part in taken)
        end = np.nanmax(own_times, initial=end)
        wanted.append((*events.take(is_judged), trace.past[is_judged]))
    *parts, past = map(np.concatenate, zip(*wanted, strict=True))
    trace = Trace(whole, Events(*parts), past)
    whole, judged = _calibrated(trace, trace.events.times < middle, early, late)
    if strays:
        found = describe_strays(timeline, np.array(strays), start, end)
        warn(f"{found} History leaves such rows out.")
    patience, remembered = _PATIENCE * whole.duration, memory.settled()
    fading = replace(whole.fading, end=float(end), patience=patience, usual_lull=pace.lull)
    lineage = Lineage.of(_digest(schema, remembered, judged), schema)
    return replace(whole, fading=fading, remembered=remembered, lineage=lineage), judged


def with_values_counted(history: History, events: Events) -> History:
    has_keys = (history.keys(events, is_replay=False) != NO_KEY) & ~np.isnan(events.times)
    ids = (events.ids[own, value] for own, (_, value) in zip(has_keys, history.places, strict=True))
    counts = map(add_padded, history.value_rows, (np.bincount(own[own < HASHED]) for own in ids))
    return replace(history, value_rows=tuple(counts))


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
    return fit_tail(misses, [Limits(least, most, trims=True) for least, most in slopes])
