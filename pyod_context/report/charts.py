"""The small chart beside a case: its activity, a reading in its band, or a session's steps."""

from html import escape
from itertools import groupby

import numpy as np

from pyod_context.scoring.history.readings import Band
from pyod_context.scoring.history.wording import show_figure
from pyod_context.table.phrases import show_duration
from pyod_context.table.time import Timeline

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
