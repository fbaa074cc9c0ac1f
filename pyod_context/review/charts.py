"""Draw the small charts of the report, as SVG or HTML text. All of a user's text is escaped."""

from collections.abc import Sequence
from html import escape
from itertools import groupby

import numpy as np

from pyod_context.history.signal import show_figure
from pyod_context.history.signals.readings import Band

_MAX_STEPS = 24
"""The most events of a session that are shown, with consecutive repeats counted once. A longer
session is cut to those around its first odd one."""

_TIMELINE_BARS = 48
"""The most bars in a timeline."""

_MAX_MARKS = 300
"""The most usual values that a strip shows: about one for each pixel."""

_MAX_LABEL_LENGTH = 26
"""The most characters in the label of a bar."""

_HISTOGRAM_BINS = 48
"""The number of bars in the histogram of scores, each ten pixels wide."""

# The geometry of the charts, in pixels.
_WIDTH = 336
_HEIGHT = 48
_MARGIN = 15
_BASELINE = _MARGIN + _HEIGHT
_HISTOGRAM_WIDTH = 480
_HISTOGRAM_HEIGHT = 150


def strip(others: np.ndarray, odd: np.ndarray, usual: Sequence[float], label: str) -> str:
    """Return a strip that marks the `odd` numbers among `others`, over their `usual` range if any.

    Numbers that span several orders of magnitude get a signed logarithmic scale.
    """
    others, odd = (x[np.abs(x) < 1e100] for x in (others, odd))
    every = np.concatenate([others, odd, usual])
    if not len(odd) or not np.ptp(every):
        return ""
    others = np.sort(others)[:: len(others) // _MAX_MARKS + 1]
    unit = np.quantile(np.abs(every[every != 0]), 0.1)
    is_wide = np.abs(every).max() > 50 * unit

    def place(numbers: np.ndarray) -> np.ndarray:
        scaled = [np.arcsinh(x / unit) if is_wide else x for x in (numbers, every)]
        return np.interp(scaled[0], [scaled[1].min(), scaled[1].max()], [4, _WIDTH - 4])

    shapes = []
    if len(usual):
        left, right = place(np.array(usual))
        box = f"x='{left:.1f}' y='{_MARGIN + 4}' width='{max(right - left, 2):.1f}' height='40'"
        shapes.append(f"<rect class='band' {box}/>")
    marks = "".join(f"M{x:.1f} {_MARGIN + 14}v20" for x in np.unique(place(others).round()))
    shapes.append(f"<path class='marks' d='{marks}'/>")
    shapes += [
        f"<circle class='flagged' cx='{x}' cy='{_MARGIN + 24}' r='4'/>"
        for x in np.unique(place(odd).round())
    ]
    ends = (
        show_figure(x, min(abs(x) or np.inf, np.ptp(every))) for x in (every.min(), every.max())
    )
    title = _text(0, 10, label + (" (log scale)" if is_wide else ""))
    return _svg("The value among the usual ones", [*shapes, title, *_axis(*ends)])


def bars(counts: Sequence[tuple[str, int, bool]], label: str) -> str:
    """Return a bar for each value, from its text, its number of rows and whether it is odd."""
    most = max(count for _, count, _ in counts)
    shapes = [_text(0, 10, label)]
    for number, (text, count, is_odd) in enumerate(counts):
        top, width = _MARGIN + 3 + 14 * number, max(140 * count / most, 2)
        if len(text) > _MAX_LABEL_LENGTH:
            text = text[: _MAX_LABEL_LENGTH - 1] + "…"
        kind = "flagged" if is_odd else "passed"
        shapes.append(f"<rect class='{kind}' x='160' y='{top}' width='{width:.1f}' height='10'/>")
        shapes += [_text(155, top + 9, text, "end"), _text(164 + width, top + 9, f"{count:,}")]
    return _svg("The value among the usual ones", shapes, height=_MARGIN + 6 + 14 * len(counts))


def timeline(
    times: np.ndarray, is_odd: np.ndarray, period: tuple[float, float], labels: Sequence[str]
) -> str:
    """Return a bar chart of events over the whole `period`, with the odd ones marked.

    `labels` are the title, and the period's start and end in words. Heights are square roots.
    """
    is_shown = (times >= period[0]) & (times <= period[1])
    places = np.interp(times[is_shown], period, [0, _TIMELINE_BARS]).astype(int)
    places = places.clip(max=_TIMELINE_BARS - 1)
    counts, odd = (np.bincount(places, x, _TIMELINE_BARS) for x in (None, is_odd[is_shown]))
    step = _WIDTH / _TIMELINE_BARS
    shapes = [_text(0, 10, labels[0]), *_axis(*labels[1:])]
    for bar in np.flatnonzero(counts).tolist():
        height = max(_HEIGHT * np.sqrt(counts[bar] / counts.max()), 2)
        title = f"<title>{counts[bar]:,}, {odd[bar]:,.0f} flagged</title>"
        odd_height = max(height * odd[bar] / counts[bar], 2)
        for kind, size in [("passed", height), ("flagged", odd_height)][: 1 + (odd[bar] > 0)]:
            box = f"x='{bar * step:.0f}' y='{_BASELINE - size:.1f}' width='{step - 1:.0f}'"
            shapes.append(f"<rect class='{kind}' {box} height='{size:.1f}'>{title}</rect>")
    return _svg("Events over time", shapes)


def histogram(scores: np.ndarray, threshold: float) -> str:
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


def readings(times: np.ndarray, band: Band, odd: np.ndarray, label: str, length: str) -> str:
    """Return an SVG line chart of one column's readings in their expected `band`.

    `times` are sorted, and `length` is their range in words. `odd` holds the start and the end of
    the part to underline. Fewer than two readings give "".
    """
    is_known = np.isfinite(band).all(axis=0)
    if is_known.sum() < 2:
        return ""
    times = times[is_known]
    levels, lows, highs = np.array(band)[:, is_known]
    bottom, top = min(levels.min(), lows.min()), max(levels.max(), highs.max())
    xs, (left, right) = (np.interp(t, times[[0, -1]], [0, _WIDTH]) for t in (times, odd))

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
        _text(0, _BASELINE + 13, f"{length}; the odd part is underlined"),
    ]
    return _svg("Readings over time", shapes)


def steps(session: list[tuple[str, bool]]) -> str:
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


def _axis(first: str, last: str) -> list[str]:
    return [_text(0, _BASELINE + 13, first), _text(_WIDTH, _BASELINE + 13, last, "end")]


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f"<text x='{x:.0f}' y='{y}' text-anchor='{anchor}'>{escape(words)}</text>"


def _svg(
    label: str, shapes: list[str], width: int = _WIDTH, height: int = _BASELINE + _MARGIN
) -> str:
    frame = f"viewBox='0 0 {width} {height}' role='img' aria-label='{label}'"
    return f"<svg {frame}>{''.join(shapes)}</svg>"
