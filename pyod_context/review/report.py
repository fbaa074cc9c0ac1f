"""Render scored rows as one HTML page that needs no script, font or network.

The `report` command adds each batch of rows to a `Summary`, and `render` fills in the template
`report.html`. The page shows drift, the top cases with a small chart each, a histogram of scores,
the contexts with the most flagged rows, and the highest rows with their reasons.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from itertools import groupby
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd

from pyod_context.history.history import Trace
from pyod_context.history.signal import show_figure
from pyod_context.history.signals.readings import Band, Reading
from pyod_context.review.ranking import Cases, find_cases
from pyod_context.review.reasons import Review, highest
from pyod_context.runtime.detector import OnnxDetector
from pyod_context.tables.frames import Names
from pyod_context.tables.phrases import show_duration, show_name
from pyod_context.tables.timeline import Timeline, Window
from pyod_context.tables.values import as_text

_MAX_ROW_REASONS = 3
"""The most reasons shown for a row. More do not help to decide whether to look into it."""

_MAX_CASES = 12
"""The most cases that the report shows. The `cases` command lists all."""

_MAX_CONTEXTS = 8
"""The most values of one context column that the report lists."""

_MAX_STEPS = 24
"""The most events of a session that are shown, with consecutive repeats counted once. A longer
session is cut to those around its first odd one."""

_MAX_READINGS = 300
"""How many numeric readings a chart shows around a case's worst: about one for each pixel."""

_BARS_BEFORE = 24
"""How many windows of time a chart shows before a case. What led up to the case gets more room than
what followed."""

_BARS_AFTER = 12
"""How many windows of time a chart shows after a case."""

_HISTOGRAM_BINS = 48
"""The number of bars in the histogram of scores, each ten pixels wide."""

# The geometry of a case's chart and of the histogram, in pixels.
_BAR_WIDTH = 9
_HEIGHT = 48
_MARGIN = 15
_WIDTH = (_BARS_BEFORE + 1 + _BARS_AFTER) * _BAR_WIDTH
_BASELINE = _MARGIN + _HEIGHT
_HISTOGRAM_WIDTH = 480
_HISTOGRAM_HEIGHT = 150


@dataclass
class Summary:
    """What a report shows, gathered one batch of rows at a time.

    It keeps every score, but only the `top` highest rows. `window` and `by` define the cases.

    Attributes
    ----------
    cases
        The section on cases, as HTML. Events come in a single batch.
    worst
        The highest rows first, indexed by position, with columns under "why" and "identifiers".
    tallies
        For each categorical context column, the counts of `rows` and `flagged` rows by value.
    """

    detector: OnnxDetector
    threshold: float
    top: int
    window: Window | None = None
    by: Names = None
    cases: str = ""
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))
    worst: pd.DataFrame | None = None
    tallies: dict[object, pd.DataFrame] = field(default_factory=dict)

    def add(self, review: Review, identifiers: pd.DataFrame) -> None:
        """Add a batch of rows. `identifiers` has extra columns by which a reader can find them."""
        frame, scores = review.frame, review.scores
        start = len(self.scores)
        self.scores = np.append(self.scores, scores)
        self.cases = _render_cases(review, self.window, self.by, self.threshold)
        rows = highest(scores, self.top)
        why = pd.DataFrame({"phrases": review.take(rows).phrases(_MAX_ROW_REASONS)})
        labels = identifiers.iloc[rows].astype(object).reset_index(drop=True)
        new = pd.concat({"why": why, "identifiers": labels}, axis=1)
        candidates = pd.concat([self.worst, new.set_axis(start + rows)])
        self.worst = candidates.iloc[highest(self.scores[candidates.index], self.top)]
        for name in self.detector.context_:
            if self.detector.columns_[name] == "category":
                values = [as_text(value) or "missing" for value in frame[name]]
                tally = pd.DataFrame({"rows": 1, "flagged": scores > self.threshold}, index=values)
                self.tallies[name] = (
                    pd.concat([self.tallies.get(name), tally.astype(int)]).groupby(level=0).sum()
                )


def render(summary: Summary, drift: pd.DataFrame | None, title: str) -> str:
    """Return the whole page. `drift` is a result of `find_drift`, or None to leave that out."""
    scores, detector = summary.scores, summary.detector
    if summary.worst is None or not len(scores):
        raise ValueError(f"{title} has no rows to report on.")
    flagged = int(np.sum(scores > summary.threshold))
    contexts = [_render_contexts(name, tally) for name, tally in summary.tallies.items()]
    return Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8")).substitute(
        title=escape(title),
        detector=escape(detector.metadata.detector),
        context=escape(", ".join(map(str, detector.context_)) or "none"),
        rows=f"{len(scores):,}",
        flagged=f"{flagged:,}",
        share=f"{flagged / len(scores):.2%}",
        threshold=f"{summary.threshold:.4g}",
        drift="" if drift is None else _render_drift(drift),
        cases=summary.cases,
        histogram=_histogram(scores, summary.threshold),
        contexts="".join(contexts) or "<p class='note'>This model has no categorical context.</p>",
        anomalies=_render_anomalies(summary, summary.worst),
    )


def _render_drift(drift: pd.DataFrame) -> str:
    """Return the section on drift. It comes first, as drift can explain a whole queue."""
    moved = drift[drift["drifted"]].sort_values("distance", ascending=False)
    if moved.empty:
        return "<p class='note'>No column has drifted since training.</p>"
    rows = [
        [escape(str(name)), f"{distance:.2f}", escape(detail)]
        for name, distance, _, detail in moved.itertuples()
    ]
    return "<h2>Drift since training</h2>" + _render_table(
        "drift", ["Column", "Distance", "How"], rows
    )


def _render_anomalies(summary: Summary, worst: pd.DataFrame) -> str:
    """Return the table of the highest rows, with their reasons."""
    identifiers = worst.get("identifiers", pd.DataFrame(index=worst.index))
    rows = []
    for number, reasons in worst["why", "phrases"].items():
        score = summary.scores[number]
        mark = "flagged" if score > summary.threshold else "passed"
        words = "".join(f"<div>{escape(reason)}</div>" for reason in reasons)
        words = words or "<span class='note'>A plain PyOD model gives no reasons.</span>"
        names = [escape(as_text(value)[:40]) for value in identifiers.loc[number]]
        rows.append([f"{number + 1:,}", *names, f"<span class='{mark}'>{score:.4g}</span>", words])
    return _render_table("anomalies", ["Row", *map(escape, identifiers), "Score", "Why"], rows)


def _render_contexts(name: object, tally: pd.DataFrame) -> str:
    """Return the table of one context column's values that have the most flagged rows."""
    ranked = tally[tally["flagged"] > 0].sort_values(
        ["flagged", "rows"], ascending=[False, True], kind="stable"
    )
    rows = [
        [escape(value), f"{flagged:,}", f"{n_rows:,}", f"{flagged / n_rows:.0%}"]
        for value, n_rows, flagged in ranked.head(_MAX_CONTEXTS).itertuples()
    ]
    if not rows:
        return f"<p class='note'>No {escape(str(name))} has a flagged row.</p>"
    return _render_table("contexts", [escape(str(name)), "Flagged", "Rows", "Share"], rows)


def _render_table(kind: str, header: list[str], rows: Iterable[list[str]]) -> str:
    """Return a table of the CSS class `kind`. The header and cells must already be escaped."""
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>\n" for row in rows)
    return f"<table class='{kind}'><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>"


def _histogram(scores: np.ndarray, threshold: float) -> str:
    """Return an SVG histogram of the scores. The last bar also holds all scores beyond it.

    Counts are on a log scale, so that the few high scores show.
    """
    low = min(scores.min(), threshold)
    high = max(
        min(scores.max(), threshold + 3 * (threshold - low)), np.quantile(scores, 0.99), threshold
    )
    width = (high - low) / (_HISTOGRAM_BINS - 2) or 1.0
    # One edge lies on the threshold, so that no bar is partly flagged.
    below = int((threshold - low) / width) + 1
    offsets = np.ceil((scores - threshold) / width).clip(-_HISTOGRAM_BINS, _HISTOGRAM_BINS)
    bins = (offsets + below - 1).clip(0, _HISTOGRAM_BINS - 1)
    counts = np.bincount(bins.astype(int), minlength=_HISTOGRAM_BINS)
    step = _HISTOGRAM_WIDTH / _HISTOGRAM_BINS
    heights = (_HISTOGRAM_HEIGHT - 20) * np.log1p(counts) / np.log1p(counts.max())
    shapes = [
        f"<rect class='{'flagged' if i >= below else 'passed'}' x='{i * step:.1f}' "
        f"y='{_HISTOGRAM_HEIGHT - height:.1f}' width='{step - 1:.1f}' height='{height:.1f}'>"
        f"<title>{count:,} rows</title></rect>"
        for i, (count, height) in enumerate(zip(counts, heights, strict=True))
    ]
    x = below * step
    anchor = "start" if below < _HISTOGRAM_BINS * 0.7 else "end"
    shapes.append(f"<line x1='{x}' x2='{x}' y1='0' y2='{_HISTOGRAM_HEIGHT}'/>")
    shapes.append(
        f"<text x='{x}' y='12' text-anchor='{anchor}'>&#160;threshold {threshold:.4g}&#160;</text>"
    )
    shapes += [
        f"<text x='{i * step}' y='{_HISTOGRAM_HEIGHT + 15}' text-anchor='middle'>"
        f"{threshold + (i - below) * width:.3g}</text>"
        for i in range(4, _HISTOGRAM_BINS, 8)
    ]
    return _svg("Histogram of scores", shapes, _HISTOGRAM_WIDTH, _HISTOGRAM_HEIGHT + 20)


def _render_cases(review: Review, window: Window | None, by: Names, threshold: float) -> str:
    """Return the section on the top cases, or "" unless the rows are events."""
    trace = review.trace
    if not (trace and len(review.frame)):
        return ""
    cases = find_cases(review, window, by, _MAX_CASES)
    items = []
    for index, case in enumerate(cases.table.itertuples(index=False)):
        *values, start, end, n_rows, score, reason = case
        named = [f"{n} {as_text(v) or 'missing'}" for n, v in zip(cases.by, values, strict=True)]
        who = ", ".join(named) if n_rows or not pd.isna(values).all() else ""
        chart = _chart(review, trace, cases, index, threshold) if n_rows else ""
        noun = "event" if n_rows == 1 else "events"
        items.append(
            f"<li><div><h3>{escape(who or 'All events')}</h3>"
            f"<p class='note'>{_period(start, end)} &middot; {n_rows:,} {noun}"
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


def _period(start: pd.Timestamp | float, end: pd.Timestamp | float) -> str:
    """Format a case's start and end. The end's date is left out if it is the same."""
    if pd.isna(start):
        return "no time"
    if not (isinstance(start, pd.Timestamp) and isinstance(end, pd.Timestamp)):
        return f"{start:,.15g} to {end:,.15g}"
    digits = 8 if start.second or end.second else 5
    (day, first), (last_day, last) = (str(time).split() for time in (start, end))
    until = last[:digits]
    if day != last_day:
        until = f"{end.day_name()[:3]} {last_day} {until}"
    zone = end.tzname() if end.tz and end.year < 10_000 else ""
    return f"{start.day_name()[:3]} {day} {first[:digits]} to {until} {zone}".strip()


def _chart(review: Review, trace: Trace, cases: Cases, index: int, threshold: float) -> str:
    """Return the chart that best shows the case at `index` of the table.

    A session gets its steps, a case that is blamed on a reading gets that reading, and any other
    gets its activity.
    """
    if cases.session_scores:
        return _steps_chart(cases.session_scores.steps(cases.numbers[index]))
    history, times = trace.history, trace.events.times
    members = np.flatnonzero(cases.members == cases.numbers[index])
    worst = members[review.scores[members].argmax()]
    start = cases.bounds[index, 0]
    bars = np.floor((times - start) / cases.length) + _BARS_BEFORE
    is_near = (bars >= 0) & (bars <= _BARS_BEFORE + _BARS_AFTER)
    rows = np.flatnonzero((cases.contexts == cases.contexts[worst]) & is_near)
    if not len(rows):
        return ""
    if found := _odd_reading(review, trace, worst):
        signal, column = found
        rows = rows[np.argsort(times[rows], kind="stable")]
        rows = rows[np.abs(np.arange(len(rows)) - np.argmax(rows == worst)) <= _MAX_READINGS // 2]
        band = Band(*(part[:, column] for part in signal.band(trace.as_past.take(rows))))
        label = f"{show_name(signal.names[column])}, {signal.caption}"
        return _reading_chart(times[rows], band, cases.bounds[index], label, history.timeline)
    # The usual count is known only if a track follows exactly the columns of the case.
    is_match = [{track.actor, track.value} - {None} == {*cases.by} for track in history.tracks]
    counts = history.n_learned(trace.events.take(members[:1]))[:, 0]
    usual = (
        counts[np.argmax(is_match)] / history.duration * cases.length if any(is_match) else np.nan
    )
    before = show_duration(_BARS_BEFORE * cases.length, history.timeline)
    return _activity_chart(bars[rows].astype(int), review.scores[rows] > threshold, usual, before)


def _odd_reading(review: Review, trace: Trace, row: int) -> tuple[Reading, int] | None:
    """Return the signal and its column for the reading that a row is mostly blamed on, if any."""
    contributions = review.take(np.array([row])).explain().iloc[0]
    readings = [
        signal for signal in trace.history.signals if isinstance(signal, Reading) and signal.caption
    ]
    for name in contributions.sort_values(ascending=False).index[:3]:
        for signal in readings[::-1] if contributions[name] > contributions.max() / 3 else ():
            if name in (signal.name, f"{signal.track.name}: streak"):
                return signal, int(signal.worst(trace.as_past.take(slice(row, row + 1)))[1][0])
            if name in signal.names:
                return signal, signal.names.index(name)
    return None


def _activity_chart(bars: np.ndarray, is_flagged: np.ndarray, usual: float, before: str) -> str:
    """Return an SVG bar chart of the events in each window around a case.

    `bars` has each event's bar, and the case is bar `_BARS_BEFORE`. `usual` is the mean count in
    training, or NaN. `before` says in words how long before the case the chart starts.
    """
    counts, flagged = (
        np.bincount(bars, weights, _BARS_BEFORE + 1) for weights in (None, is_flagged)
    )
    tallest = np.fmax(counts.max(), usual)

    def height(count: float) -> float:
        return _HEIGHT * np.sqrt(count / tallest)

    def rect(kind: str, bar: int, size: float, title: str) -> str:
        corner = f"x='{bar * _BAR_WIDTH}' y='{_BASELINE - size:.1f}'"
        box = f"{corner} width='{_BAR_WIDTH - 1}' height='{size:.1f}'"
        return f"<rect class='{kind}' {box}><title>{title}</title></rect>"

    shapes = [_text(_BARS_BEFORE * _BAR_WIDTH - 1, _BASELINE + 13, f"▲ {counts[_BARS_BEFORE]:,}")]
    for bar in np.flatnonzero(counts).tolist():
        size, title = max(height(counts[bar]), 1), f"{counts[bar]:,}, {flagged[bar]:,.0f} flagged"
        shapes.append(rect("passed", bar, size, title))
        shapes.append(rect("flagged", bar, size * flagged[bar] / counts[bar], title))
    if not np.isnan(usual):
        level = f"{_BASELINE - height(usual):.1f}"
        shapes.append(f"<line x1='0' x2='{_WIDTH}' y1='{level}' y2='{level}'/>")
        shapes.append(_text(0, 10, f"usually {float(f'{usual:.2g}'):,.15g} a bar"))
    return _svg("Events over time", [*shapes, _text(0, _BASELINE + 13, f"{before} before")])


def _reading_chart(
    times: np.ndarray, band: Band, case: np.ndarray, label: str, timeline: Timeline
) -> str:
    """Return an SVG line chart of one column's readings in their expected `band`.

    `times` are sorted, and `case` holds the case's start and end. Fewer than two readings give "".
    """
    is_known = np.isfinite(band).all(axis=0)
    if is_known.sum() < 2:
        return ""
    times = times[is_known]
    levels, lows, highs = np.array(band)[:, is_known]
    bottom, top = min(levels.min(), lows.min()), max(levels.max(), highs.max())
    xs, (left, right) = (np.interp(t, times[[0, -1]], [0, _WIDTH]) for t in (times, case))

    def points(xs: np.ndarray, values: np.ndarray) -> str:
        ys = np.interp(values, [bottom, top], [_BASELINE, _MARGIN])
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))

    low, high = (show_figure(end, top - bottom) for end in (bottom, top))
    underline = f"x='{left:.1f}' y='{_BASELINE + 1}' width='{max(right - left, 2):.1f}'"
    shapes = [
        f"<polygon class='band' points='{points(xs, lows)} {points(xs[::-1], highs[::-1])}'/>",
        f"<polyline points='{points(xs, levels)}'/>",
        f"<rect class='flagged' {underline} height='2'/>",
        _text(0, 10, f"{label}: {low} to {high}"),
        _text(
            0, _BASELINE + 13, f"{show_duration(np.ptp(times), timeline)}; the case is underlined"
        ),
    ]
    return _svg("Readings over time", shapes)


def _steps_chart(session: list[tuple[str, bool]]) -> str:
    """Return a session's events as HTML, from each event's text and whether it is odd.

    Equal neighbours are shown once, with their count.
    """
    runs = [(*step, len([*same])) for step, same in groupby(session)]
    first_odd = next((index for index, run in enumerate(runs) if run[1]), 0)
    start = max(min(first_odd - _MAX_STEPS // 2, len(runs) - _MAX_STEPS), 0)
    kinds = {True: "flagged", False: ""}
    parts = ["&hellip;"] if start > 0 else []
    for name, is_odd, n in runs[start : start + _MAX_STEPS]:
        count = f" &times;{n:,}" if n > 1 else ""
        parts.append(f"<span class='{kinds[is_odd]}'>{escape(name)}{count}</span>")
    if start + _MAX_STEPS < len(runs):
        parts.append("&hellip;")
    return f"<p class='steps' aria-label='Steps'>{' &rarr; '.join(parts)}</p>"


def _text(x: float, y: float, words: str) -> str:
    return f"<text x='{x}' y='{y}'>{escape(words)}</text>"


def _svg(
    label: str, shapes: list[str], width: int = _WIDTH, height: int = _BASELINE + _MARGIN
) -> str:
    frame = f"viewBox='0 0 {width} {height}' role='img' aria-label='{label}'"
    return f"<svg {frame}>{''.join(shapes)}</svg>"
