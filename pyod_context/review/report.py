"""What a report shows, gathered one batch at a time.

The small chart beside a case: its activity, a reading in its band, or a session's steps.

The highest cases as HTML, each beside the chart that shows it best.

A summary as one HTML page that needs no script, font or network.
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

_REASONS = 3
"""For a row, at most. More do not help to decide whether to look into it."""


@dataclass
class Summary:
    """Every score, but only the `top` worst rows and a tally for each context.

    Attributes
    ----------
    worst
        The worst rows first, by their number from 0, with columns under "why" and "identifiers".
    tallies
        For each categorical context column: `rows` and `flagged` by value.
    cases
        As HTML. Events come in one batch.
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
        """Take some rows, and some other columns of theirs to know them by."""
        frame, scores, start = review.frame, review.scores, len(self.scores)
        self.scores = np.append(self.scores, scores)
        self.cases = render_cases(review, self.window, self.by, self.threshold)
        rows = highest(scores, self.top)
        why = pd.DataFrame({"phrases": review.take(rows).phrases(_REASONS)})
        known_by = identifiers.iloc[rows].astype(object).reset_index(drop=True)
        new = pd.concat({"why": why, "identifiers": known_by}, axis=1)
        known = pd.concat([self.worst, new.set_axis(start + rows)])
        self.worst = known.iloc[highest(self.scores[known.index], self.top)]
        for name in self.detector.context_:
            if self.detector.columns_[name] == "category":
                values = [as_text(value) or "missing" for value in frame[name]]
                tally = pd.DataFrame({"rows": 1, "flagged": scores > self.threshold}, index=values)
                self.tallies[name] = (
                    pd.concat([self.tallies.get(name), tally.astype(int)]).groupby(level=0).sum()
                )


BEFORE, AFTER = 24, 12
"""Windows either side of a case: more of what led up to it than of what followed."""

_STEP, _HEIGHT, _MARGIN = 9, 48, 15
_WIDTH, _FLOOR = (BEFORE + 1 + AFTER) * _STEP, _MARGIN + _HEIGHT

_MOST_STEPS = 24
"""Of a longer session, those around its first odd one are shown."""


def activity(bars: np.ndarray, is_flagged: np.ndarray, usual: float, before: str) -> str:
    """Each event has its bar, and the case's own is number `BEFORE`. `usual` may be NaN."""
    counts, flagged = (np.bincount(bars, weights, BEFORE + 1) for weights in (None, is_flagged))
    most = np.fmax(counts.max(), usual)

    def height(count: float) -> float:
        return _HEIGHT * np.sqrt(count / most)

    def rect(kind: str, bar: int, size: float, title: str) -> str:
        box = f"x='{bar * _STEP}' y='{_FLOOR - size:.1f}' width='{_STEP - 1}' height='{size:.1f}'"
        return f"<rect class='{kind}' {box}><title>{title}</title></rect>"

    shapes = [_text(BEFORE * _STEP - 1, _FLOOR + 13, f"▲ {counts[BEFORE]:,}")]
    for bar in np.flatnonzero(counts).tolist():
        size, title = max(height(counts[bar]), 1), f"{counts[bar]:,}, {flagged[bar]:,.0f} flagged"
        shapes.append(rect("passed", bar, size, title))
        shapes.append(rect("flagged", bar, size * flagged[bar] / counts[bar], title))
    if not np.isnan(usual):
        level = f"{_FLOOR - height(usual):.1f}"
        shapes.append(f"<line x1='0' x2='{_WIDTH}' y1='{level}' y2='{level}'/>")
        shapes.append(_text(0, 10, f"usually {float(f'{usual:.2g}'):,.15g} a bar"))
    return _svg("Events over time", [*shapes, _text(0, _FLOOR + 13, f"{before} before")])


def reading(times: np.ndarray, band: Band, case: np.ndarray, label: str, timeline: Timeline) -> str:
    """The `times` are sorted, and the `band` is of one column. `case` is its start and end."""
    is_known = np.isfinite(band).all(axis=0)
    if is_known.sum() < 2:
        return ""
    times, (levels, lows, highs) = times[is_known], np.array(band)[:, is_known]
    bottom, top = min(levels.min(), lows.min()), max(levels.max(), highs.max())
    xs, (left, right) = (np.interp(t, times[[0, -1]], [0, _WIDTH]) for t in (times, case))

    def points(xs: np.ndarray, values: np.ndarray) -> str:
        ys = np.interp(values, [bottom, top], [_FLOOR, _MARGIN])
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))

    low, high = (show_figure(end, top - bottom) for end in (bottom, top))
    underline = f"x='{left:.1f}' y='{_FLOOR + 1}' width='{max(right - left, 2):.1f}'"
    shapes = [
        f"<polygon class='band' points='{points(xs, lows)} {points(xs[::-1], highs[::-1])}'/>",
        f"<polyline points='{points(xs, levels)}'/>",
        f"<rect class='flagged' {underline} height='2'/>",
        _text(0, 10, f"{label}: {low} to {high}"),
        _text(0, _FLOOR + 13, f"{show_duration(np.ptp(times), timeline)}; the case is underlined"),
    ]
    return _svg("Readings over time", shapes)


def steps(found: list[tuple[str, bool]]) -> str:
    """Each step, and whether it is odd. Equal neighbours are shown once, with their number."""
    runs = [(*step, len([*same])) for step, same in groupby(found)]
    first_odd = next((place for place, run in enumerate(runs) if run[1]), 0)
    start = max(min(first_odd - _MOST_STEPS // 2, len(runs) - _MOST_STEPS), 0)
    kinds = {True: "flagged", False: ""}
    shown = [
        f"<span class='{kinds[is_odd]}'>{escape(name)}{f' &times;{n:,}' * (n > 1)}</span>"
        for name, is_odd, n in runs[start : start + _MOST_STEPS]
    ]
    parts = ["&hellip;"] * (start > 0) + shown + ["&hellip;"] * (start + _MOST_STEPS < len(runs))
    return f"<p class='steps' aria-label='Steps'>{' &rarr; '.join(parts)}</p>"


def _text(x: float, y: float, words: str) -> str:
    return f"<text x='{x}' y='{y}'>{escape(words)}</text>"


def _svg(label: str, shapes: list[str]) -> str:
    frame = f"viewBox='0 0 {_WIDTH} {_FLOOR + _MARGIN}' role='img' aria-label='{label}'"
    return f"<svg {frame}>{''.join(shapes)}</svg>"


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
        return steps(cases.wholes.steps(cases.numbers[place]))
    own, history = np.flatnonzero(cases.members == cases.numbers[place]), trace.history
    worst, times, start = (
        own[review.scores[own].argmax()],
        trace.events.times,
        cases.bounds[place, 0],
    )
    bars = np.floor((times - start) / cases.length) + BEFORE
    is_near = (bars >= 0) & (bars <= BEFORE + AFTER)
    rows = np.flatnonzero((cases.contexts == cases.contexts[worst]) & is_near)
    if not len(rows):
        return ""
    if found := _odd_reading(review, trace, worst):
        signal, column = found
        rows = rows[np.argsort(times[rows], kind="stable")]
        rows = rows[np.abs(np.arange(len(rows)) - np.argmax(rows == worst)) <= _MOST_READINGS // 2]
        band = Band(*(part[:, column] for part in signal.band(trace.seen.take(rows))))
        label = f"{show_name(signal.names[column])}, {signal.caption}"
        return reading(times[rows], band, cases.bounds[place], label, history.timeline)
    is_whole = [{track.actor, track.value} - {None} == {*cases.by} for track in history.tracks]
    counts = history.n_learned(trace.events.take(own[:1]))[:, 0]
    usual = (
        counts[np.argmax(is_whole)] / history.duration * cases.length if any(is_whole) else np.nan
    )
    before = show_duration(BEFORE * cases.length, history.timeline)
    return activity(bars[rows].astype(int), review.scores[rows] > threshold, usual, before)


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


_CONTEXTS_SHOWN = 8
"""As many as fit on a screen with their chart."""

_BINS = 48
"""Ten pixels a bar."""

_HISTOGRAM_WIDTH, _HISTOGRAM_HEIGHT = 480, 150


def render(summary: Summary, drift: pd.DataFrame | None, title: str) -> str:
    scores, detector = summary.scores, summary.detector
    if summary.worst is None or not len(scores):
        raise ValueError(f"{title} has no rows to report on.")
    flagged = int(np.sum(scores > summary.threshold))
    contexts = [_contexts(name, tally) for name, tally in summary.tallies.items()]
    return Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8")).substitute(
        title=escape(title),
        detector=escape(detector.metadata.detector),
        context=escape(", ".join(map(str, detector.context_)) or "none"),
        rows=f"{len(scores):,}",
        flagged=f"{flagged:,}",
        share=f"{flagged / len(scores):.2%}",
        threshold=f"{summary.threshold:.4g}",
        drift="" if drift is None else _drift(drift),
        cases=summary.cases,
        histogram=_histogram(scores, summary.threshold),
        contexts="".join(contexts) or "<p class='note'>This model has no categorical context.</p>",
        anomalies=_anomalies(summary, summary.worst),
    )


def _drift(drift: pd.DataFrame) -> str:
    """It comes first, since a column that has moved can explain a whole queue."""
    moved = drift[drift["drifted"]].sort_values("distance", ascending=False)
    if moved.empty:
        return "<p class='note'>No column has drifted since training.</p>"
    rows = [
        [escape(str(name)), f"{distance:.2f}", escape(detail)]
        for name, distance, _, detail in moved.itertuples()
    ]
    return "<h2>Drift since training</h2>" + _table("drift", ["Column", "Distance", "How"], rows)


def _anomalies(summary: Summary, worst: pd.DataFrame) -> str:
    rows, identifiers = [], worst.get("identifiers", pd.DataFrame(index=worst.index))
    for number, reasons in worst["why", "phrases"].items():
        score = summary.scores[number]
        mark = "flagged" if score > summary.threshold else "passed"
        words = "".join(f"<div>{escape(reason)}</div>" for reason in reasons)
        words = words or "<span class='note'>A plain PyOD model gives no reasons.</span>"
        names = [escape(as_text(value)[:40]) for value in identifiers.loc[number]]
        rows.append([f"{number + 1:,}", *names, f"<span class='{mark}'>{score:.4g}</span>", words])
    return _table("anomalies", ["Row", *map(escape, identifiers), "Score", "Why"], rows)


def _contexts(name: object, tally: pd.DataFrame) -> str:
    most = tally[tally["flagged"] > 0].sort_values(
        ["flagged", "rows"], ascending=[False, True], kind="stable"
    )
    rows = [
        [escape(value), f"{flagged:,}", f"{n_rows:,}", f"{flagged / n_rows:.0%}"]
        for value, n_rows, flagged in most.head(_CONTEXTS_SHOWN).itertuples()
    ]
    if not rows:
        return f"<p class='note'>No {escape(str(name))} has a flagged row.</p>"
    return _table("contexts", [escape(str(name)), "Flagged", "Rows", "Share"], rows)


def _table(kind: str, header: list[str], rows: Iterable[list[str]]) -> str:
    """Cells are HTML already."""
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>\n" for row in rows)
    return f"<table class='{kind}'><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>"


def _histogram(scores: np.ndarray, threshold: float) -> str:
    """Bars on a log scale, so that the few high scores show. The last holds all beyond it."""
    low = min(scores.min(), threshold)
    high = max(
        min(scores.max(), threshold + 3 * (threshold - low)), np.quantile(scores, 0.99), threshold
    )
    width = (high - low) / (_BINS - 2) or 1.0
    # One edge lies on the threshold, so that no bar is partly flagged.
    below = int((threshold - low) / width) + 1
    bins = (np.ceil((scores - threshold) / width).clip(-_BINS, _BINS) + below - 1).clip(
        0, _BINS - 1
    )
    counts, step = np.bincount(bins.astype(int), minlength=_BINS), _HISTOGRAM_WIDTH / _BINS
    heights = (_HISTOGRAM_HEIGHT - 20) * np.log1p(counts) / np.log1p(counts.max())
    shapes = [
        f"<rect class='{'flagged' if i >= below else 'passed'}' x='{i * step:.1f}' "
        f"y='{_HISTOGRAM_HEIGHT - height:.1f}' width='{step - 1:.1f}' height='{height:.1f}'>"
        f"<title>{count:,} rows</title></rect>"
        for i, (count, height) in enumerate(zip(counts, heights, strict=True))
    ]
    x, anchor = below * step, "start" if below < _BINS * 0.7 else "end"
    shapes.append(f"<line x1='{x}' x2='{x}' y1='0' y2='{_HISTOGRAM_HEIGHT}'/>")
    shapes.append(
        f"<text x='{x}' y='12' text-anchor='{anchor}'>&#160;threshold {threshold:.4g}&#160;</text>"
    )
    shapes += [
        f"<text x='{i * step}' y='{_HISTOGRAM_HEIGHT + 15}' text-anchor='middle'>"
        f"{threshold + (i - below) * width:.3g}</text>"
        for i in range(4, _BINS, 8)
    ]
    frame = f"viewBox='0 0 {_HISTOGRAM_WIDTH} {_HISTOGRAM_HEIGHT + 20}' role='img' aria-label='Histogram of scores'"
    return f"<svg {frame}>{''.join(shapes)}</svg>"
