"""Learn each signal's baseline from the training events, and calibrate its miss."""

import hashlib
from dataclasses import replace

import numpy as np

from pyod_context.fitting.fields import clip_sentinels
from pyod_context.fitting.history.incidents import Judged
from pyod_context.fitting.history.proposals import blank_history
from pyod_context.fitting.history.spans import measure_pace
from pyod_context.fitting.history.walking import TrainingLog, Walk
from pyod_context.fitting.tails import Limits, fit_tail
from pyod_context.scoring.features import Features
from pyod_context.scoring.history.history import History, Trace
from pyod_context.scoring.history.lineage import Lineage
from pyod_context.scoring.history.scale import TailScale
from pyod_context.scoring.history.signal import Signal
from pyod_context.scoring.history.store import Snapshot
from pyod_context.scoring.history.strays import describe_strays
from pyod_context.scoring.rows import join
from pyod_context.scoring.tail import Tail
from pyod_context.table.frames import Name
from pyod_context.table.schema import Schema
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
