"""The highest cases as HTML, each beside a timeline of its context's activity."""

from html import escape

import numpy as np
import pandas as pd

from pyod_context.scoring.cases import Cases, find_cases
from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.memory import EVER
from pyod_context.scoring.history.tracks import Events
from pyod_context.scoring.review import Review
from pyod_context.table.frames import Names
from pyod_context.table.phrases import show_duration
from pyod_context.table.values import as_text
from pyod_context.table.windows import Window

_CASES_SHOWN = 12
"""A morning's queue. The `cases` command lists all."""

_BEFORE, _AFTER = 24, 12
"""Windows either side of a case: more of what led up to it than of what followed."""

_STEP, _HEIGHT, _MARGIN = 9, 48, 15
_WIDTH = (_BEFORE + 1 + _AFTER) * _STEP


def render_cases(review: Review, window: Window | None, by: Names, threshold: float) -> str:
    """Nothing, unless the rows are events."""
    if not (review.trace and len(review.frame)):
        return ""
    history, is_flagged = review.trace.history, review.scores > threshold
    cases, items = find_cases(review, window, by, _CASES_SHOWN), []
    for place, (*values, start, end, n_rows, score, reason) in enumerate(
        cases.table.itertuples(index=False)
    ):
        row = int(np.argmax(cases.members == place))
        usual = _usual_events(history, cases.by, review.trace.events.take(slice(row, row + 1)))
        chart = _timeline(cases, row, is_flagged, usual * cases.length, history)
        who = (f"{n} {as_text(v) or 'missing'}" for n, v in zip(cases.by, values, strict=True))
        items.append(
            f"<li><div><h3>{escape(', '.join(who) or 'All events')}</h3>"
            f"<p class='note'>{_period(start, end)} &middot; {n_rows:,} event{'s' * (n_rows > 1)}"
            f" &middot; score {score:.1f}</p><p>{escape(reason)}</p></div>{chart}</li>\n"
        )
    bar = escape(show_duration(cases.length, history.timeline))
    return (
        f"<h2>Cases</h2>\n<p class='note'>A bar is the events in {bar}, on a square-root scale, "
        "with the flagged share in orange. The dashed line is the mean in training.</p>\n"
        f"<ol class='cases'>\n{''.join(items)}</ol>"
    )


def _usual_events(history: History, context: tuple[object, ...], event: Events) -> float:
    """How many the event's context had in a unit of training time. NaN if no track follows it."""
    counts = history.in_training(event)[:, 0, EVER]
    is_whole = [{track.actor, track.value} - {None} == {*context} for track in history.tracks]
    return counts[np.argmax(is_whole)] / history.duration if any(is_whole) else np.nan


def _timeline(
    cases: Cases, row: int, is_flagged: np.ndarray, usual: float, history: History
) -> str:
    bars = np.round((cases.starts - cases.starts[row]) / cases.length) + _BEFORE
    shown = (cases.contexts == cases.contexts[row]) & (bars >= 0) & (bars <= _BEFORE + _AFTER)
    if not shown.any():
        return ""
    counts, flagged = (np.bincount(bars[shown].astype(int), w) for w in (None, is_flagged[shown]))
    most, floor = np.fmax(counts.max(), usual), _MARGIN + _HEIGHT

    def height(count: float) -> float:
        return _HEIGHT * np.sqrt(count / most)

    def rect(kind: str, bar: int, size: float, title: str) -> str:
        box = f"x='{bar * _STEP}' y='{floor - size:.1f}' width='{_STEP - 1}' height='{size:.1f}'"
        return f"<rect class='{kind}' {box}><title>{title}</title></rect>"

    def text(x: float, y: float, words: str) -> str:
        return f"<text x='{x}' y='{y}'>{escape(words)}</text>"

    shapes = [text(_BEFORE * _STEP - 1, floor + 13, f"▲ {counts[_BEFORE]:,}")]
    for bar in np.flatnonzero(counts).tolist():
        size, title = max(height(counts[bar]), 1), f"{counts[bar]:,}, {flagged[bar]:,.0f} flagged"
        shapes.append(rect("passed", bar, size, title))
        shapes.append(rect("flagged", bar, size * flagged[bar] / counts[bar], title))
    if not np.isnan(usual):
        level = f"{floor - height(usual):.1f}"
        shapes.append(f"<line x1='0' x2='{_WIDTH}' y1='{level}' y2='{level}'/>")
        shapes.append(text(0, 10, f"usually {float(f'{usual:.2g}'):,.15g} a bar"))
    before = show_duration(_BEFORE * cases.length, history.timeline)
    shapes.append(text(0, floor + 13, f"{before} before"))
    frame = f"viewBox='0 0 {_WIDTH} {floor + _MARGIN}' role='img' aria-label='Events over time'"
    return f"<svg {frame}>{''.join(shapes)}</svg>"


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
