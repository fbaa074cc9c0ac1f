"""The highest cases as HTML, each beside the chart that shows it best."""

from html import escape

import numpy as np
import pandas as pd

from pyod_context.report import charts
from pyod_context.scoring.cases import Cases, find_cases
from pyod_context.scoring.history.history import Trace
from pyod_context.scoring.history.readings import Band, Reading
from pyod_context.scoring.review import Review
from pyod_context.table.frames import Names
from pyod_context.table.phrases import show_duration, show_name
from pyod_context.table.values import as_text
from pyod_context.table.windows import Window

_CASES_SHOWN = 12
"""A morning's queue. The `cases` command lists all."""

_MOST_READINGS = 300
"""Around a case's worst one: about one for each pixel."""


def render_cases(review: Review, window: Window | None, by: Names, threshold: float) -> str:
    """Nothing, unless the rows are events."""
    if not ((trace := review.trace) and len(review.frame)):
        return ""
    cases, items = find_cases(review, window, by, _CASES_SHOWN), []
    for place, (*values, start, end, n_rows, score, reason) in enumerate(
        cases.table.itertuples(index=False)
    ):
        named = [f"{n} {as_text(v) or 'missing'}" for n, v in zip(cases.by, values, strict=True)]
        who = ", ".join(named) if n_rows or not pd.isna(values).all() else ""
        chart = _chart(review, trace, cases, place, threshold) if n_rows else ""
        items.append(
            f"<li><div><h3>{escape(who or 'All events')}</h3>"
            f"<p class='note'>{_period(start, end)} &middot; {n_rows:,} event{'s' * (n_rows != 1)}"
            f" &middot; score {score:.1f}</p><p>{escape(reason)}</p></div>{chart}</li>\n"
        )
    bar = escape(show_duration(cases.length, trace.history.timeline))
    notes = {
        "Events over time": f"A bar is the events in {bar}, on a square-root scale, with the "
        "flagged share in orange. The dashed line is the mean in training.",
        "Readings over time": "A line is a reading, and the grey band what was expected of it.",
        "Steps": "A session's odd steps are in orange.",
    }
    legend = " ".join(
        note for label, note in notes.items() if f"aria-label='{label}'" in "".join(items)
    )
    return (
        f"<h2>Cases</h2>\n<p class='note'>{legend}</p>\n<ol class='cases'>\n{''.join(items)}</ol>"
    )


def _chart(review: Review, trace: Trace, cases: Cases, place: int, threshold: float) -> str:
    if cases.wholes:
        return charts.steps(cases.wholes.steps(cases.numbers[place]))
    own, history = np.flatnonzero(cases.members == cases.numbers[place]), trace.history
    worst, times, start = (
        own[review.scores[own].argmax()],
        trace.events.times,
        cases.bounds[place, 0],
    )
    bars = np.floor((times - start) / cases.length) + charts.BEFORE
    is_near = (bars >= 0) & (bars <= charts.BEFORE + charts.AFTER)
    rows = np.flatnonzero((cases.contexts == cases.contexts[worst]) & is_near)
    if not len(rows):
        return ""
    if found := _odd_reading(review, trace, worst):
        signal, column = found
        rows = rows[np.argsort(times[rows], kind="stable")]
        rows = rows[np.abs(np.arange(len(rows)) - np.argmax(rows == worst)) <= _MOST_READINGS // 2]
        band = Band(*(part[:, column] for part in signal.band(trace.seen.take(rows))))
        label = f"{show_name(signal.names[column])}, {signal.caption}"
        return charts.reading(times[rows], band, cases.bounds[place], label, history.timeline)
    is_whole = [{track.actor, track.value} - {None} == {*cases.by} for track in history.tracks]
    counts = history.n_learned(trace.events.take(own[:1]))[:, 0]
    usual = (
        counts[np.argmax(is_whole)] / history.duration * cases.length if any(is_whole) else np.nan
    )
    before = show_duration(charts.BEFORE * cases.length, history.timeline)
    return charts.activity(bars[rows].astype(int), review.scores[rows] > threshold, usual, before)


def _odd_reading(review: Review, trace: Trace, row: int) -> tuple[Reading, int] | None:
    """The signal and the place in it of the number that a row is mostly blamed for, if any."""
    some = review.take(np.array([row]))
    blamed, readings = (
        some.explain().iloc[0],
        [s for s in trace.history.signals if isinstance(s, Reading)],
    )
    for name in blamed.sort_values(ascending=False).index[:3]:
        for signal in readings[::-1] if blamed[name] > blamed.max() / 3 else ():
            if name in (signal.name, f"{signal.track.name}: streak"):
                return signal, int(signal.worst(trace.seen.take(slice(row, row + 1)))[1][0])
            if name in signal.names:
                return signal, signal.names.index(name)
    return None


def _period(start: pd.Timestamp | float, end: pd.Timestamp | float) -> str:
    if pd.isna(start):
        return "no time"
    if not (isinstance(start, pd.Timestamp) and isinstance(end, pd.Timestamp)):
        return f"{start:,.15g} to {end:,.15g}"
    digits = 8 if start.second or end.second else 5
    (day, first), (last_day, last) = (str(time).split() for time in (start, end))
    until = f"{end.day_name()[:3]} {last_day} " * (day != last_day) + last[:digits]
    zone = end.tzname() if end.tz and end.year < 10_000 else ""
    return f"{start.day_name()[:3]} {day} {first[:digits]} to {until} {zone}".strip()
