"""A summary as one HTML page that needs no script, font or network."""

from collections.abc import Iterable
from html import escape
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd

from pyod_context.report.summary import Summary
from pyod_context.table.values import as_text

_CONTEXTS_SHOWN = 8
"""As many as fit on a screen with their chart."""

_BINS = 48
"""Ten pixels a bar."""

_WIDTH, _HEIGHT = 480, 150


def render(summary: Summary, drift: pd.DataFrame | None, title: str) -> str:
    scores, detector = summary.scores, summary.detector
    if summary.worst is None or not len(scores):
        raise ValueError(f"{title} has no rows to report on.")
    flagged = int(np.sum(scores > summary.threshold))
    contexts = [_contexts(name, tally) for name, tally in summary.tallies.items()]
    return Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).substitute(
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
    counts, step = np.bincount(bins.astype(int), minlength=_BINS), _WIDTH / _BINS
    heights = (_HEIGHT - 20) * np.log1p(counts) / np.log1p(counts.max())
    shapes = [
        f"<rect class='{'flagged' if i >= below else 'passed'}' x='{i * step:.1f}' "
        f"y='{_HEIGHT - height:.1f}' width='{step - 1:.1f}' height='{height:.1f}'>"
        f"<title>{count:,} rows</title></rect>"
        for i, (count, height) in enumerate(zip(counts, heights, strict=True))
    ]
    x, anchor = below * step, "start" if below < _BINS * 0.7 else "end"
    shapes.append(f"<line x1='{x}' x2='{x}' y1='0' y2='{_HEIGHT}'/>")
    shapes.append(
        f"<text x='{x}' y='12' text-anchor='{anchor}'>&#160;threshold {threshold:.4g}&#160;</text>"
    )
    shapes += [
        f"<text x='{i * step}' y='{_HEIGHT + 15}' text-anchor='middle'>"
        f"{threshold + (i - below) * width:.3g}</text>"
        for i in range(4, _BINS, 8)
    ]
    frame = f"viewBox='0 0 {_WIDTH} {_HEIGHT + 20}' role='img' aria-label='Histogram of scores'"
    return f"<svg {frame}>{''.join(shapes)}</svg>"
