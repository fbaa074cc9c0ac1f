"""A signal in words: "about 41 events in a minute for user u7", and "usually under 3"."""

import numpy as np
import pandas as pd

from pyod_context.scoring.history.history import Trace
from pyod_context.scoring.history.memory import COUNTS, EVER, GAP, ODDNESS
from pyod_context.table.frames import Name
from pyod_context.table.phrases import show_duration, show_name
from pyod_context.table.reasons import Words
from pyod_context.table.values import as_text


def describe(trace: Trace, place: int, frame: pd.DataFrame) -> Words:
    """The signal at a place in `Signals.listed`, for the rows of a selected frame."""
    history, events, past = trace.history, trace.events, trace.past
    signal = history.signals.listed[place]
    track, spans = history.tracks[signal.track], history.fading.spans
    both = history.signals.levels(past), history.signals.usual(history.actor_codes(events), past)
    levels, usual = np.array(both, float)[..., signal.track]

    def duration(length: float) -> str:
        return show_duration(length, history.timeline)

    if signal.kind == "rate":
        worst = (levels - usual)[COUNTS:].argmax(axis=0)
        counts, peaks = (np.exp(x[COUNTS + worst, np.arange(len(worst))]) for x in (levels, usual))
        within = np.array([duration(span) for span in spans])[worst]
        found = [f"about {n:,.0f} events in {t}" for n, t in zip(counts, within, strict=True)]
        expected = [f"usually under {peak + 1:,.0f}" for peak in peaks]
    elif signal.kind == "silence":
        gaps, longest = (np.expm1(x[GAP]) * spans[0] for x in (levels, usual))
        found = [f"first event in {duration(gap)}" for gap in gaps]
        expected = [f"usually one within {duration(gap)}" for gap in longest]
    elif signal.kind == "streak":
        found = [f"lately {x:,.1f} times as odd as normal" for x in np.exp(levels[ODDNESS])]
        expected = [f"usually at most {x:,.1f} times" for x in np.exp(usual[ODDNESS])]
    else:
        found = ["first time"] * len(frame)
        expected = [f"expected once in {n:,.0f} events" for n in np.exp(levels - usual)[EVER]]
    parts = found, _naming(frame, "with", track.value), _naming(frame, "for", track.actor)
    return Words([*map("".join, zip(*parts, strict=True))], expected, [track.actor] * len(frame))


def _naming(frame: pd.DataFrame, preposition: str, name: Name | None) -> list[str]:
    if name is None:
        return [""] * len(frame)
    return [
        f" {preposition} {show_name(name)} {as_text(value)}"
        for value in frame[name].to_numpy(object)
    ]
