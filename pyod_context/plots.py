"""Plots of a fitted detector. Each takes an optional Axes, and returns the one that it drew on."""

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from pyod_context.model.thresholds import histogram
from pyod_context.tables.frames import Table

if TYPE_CHECKING:
    from pyod_context.detectors.base import Detector
    from pyod_context.runtime.detector import OnnxDetector

__all__ = ["plot_context_scores", "plot_contributions", "plot_histogram", "plot_thresholds"]

_ALARM, _CALM = "#c2410c", "#a8b3c2"
_MOST_NAMED_GROUPS = 30
"""More names do not fit on an axis."""


def plot_context_scores(detector: "Detector", ax: Axes | None = None, *, top: int = 20) -> Axes:
    """How far each candidate context lowers the validation loss, with the chosen one marked."""
    if not hasattr(detector, "context_scores_"):
        raise ValueError('There are no candidates to plot: fit the detector with context="auto".')
    losses = detector.context_scores_.set_index("candidate")["validation_loss"]
    gains = (losses["no context"] - losses).head(top)
    ax = _bars(ax, gains.index, gains, [name in detector.context_ for name in gains.index])
    ax.set(title="Candidate contexts", xlabel="validation loss saved, nats a row")
    return ax


def plot_thresholds(detector: "Detector | OnnxDetector", ax: Axes | None = None) -> Axes:
    """Each context's threshold on the raw score: by name if they are few, else by their size."""
    groups = detector.context_thresholds_
    rows, thresholds = groups.iloc[:, -2], groups.iloc[:, -1]
    if len(groups) <= _MOST_NAMED_GROUPS:
        names = [
            ", ".join(map(str, values)) or "all rows" for values in groups.iloc[:, :-2].to_numpy()
        ]
        ax = _bars(ax, names, thresholds, [False] * len(names))
        ax.set(xlabel="threshold on the raw score")
    else:
        ax = ax or plt.subplots()[1]
        ax.scatter(rows, thresholds, s=8, alpha=0.5, color=_ALARM, linewidths=0)
        ax.set(xscale="log", xlabel="rows in the context", ylabel="threshold on the raw score")
    ax.set_title("Thresholds by context")
    return ax


def plot_histogram(detector: "Detector", ax: Axes | None = None) -> Axes:
    """The raw scores that `contamination="auto"` cuts, with NPSAE's synthetic ones on top."""
    state = detector._fitted_state()
    raw, synthetic = state.to_raw(detector.decision_scores_), state.calibration.synthetic
    counts, edges = histogram(np.append(raw, synthetic))
    ax = ax or plt.subplots()[1]
    if len(synthetic):
        ax.stairs(counts, edges, fill=True, color=_ALARM, label="synthetic")
    ax.stairs(np.histogram(raw, edges)[0], edges, fill=True, color=_CALM, label="training")
    cut = state.to_raw(np.array([detector.threshold_])).item()
    ax.axvline(cut, color="black", linestyle="--", label="threshold")
    ax.set(title="Scores", xlabel="raw score", ylabel="rows", yscale="log")
    ax.legend(frameon=False)
    return ax


def plot_contributions(
    detector: "Detector | OnnxDetector", row: Table, ax: Axes | None = None, *, top: int = 15
) -> Axes:
    """The most surprising cells of a table of one row, such as `today.iloc[[7]]`."""
    if len(row) != 1:
        raise ValueError(f"Pass a table of one row, such as frame.iloc[[i]]; got {len(row)}.")
    reasons = detector.reasons(row, top)
    names = [
        f"{column} = {str(value)[:24]}"
        for column, value in zip(reasons["column"], reasons["value"], strict=True)
    ]
    ax = _bars(ax, names, reasons["contribution"], reasons["contribution"] > 0)
    ax.set(title="Why this row", xlabel="contribution")
    return ax


def _bars(ax: Axes | None, names: Table, values: Table, marked: Table) -> Axes:
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.barh(range(len(values)), values, color=[_ALARM if mark else _CALM for mark in marked])
    # Users' text stays text, though it has dollar signs.
    ax.set_yticks(range(len(values)), [str(name) for name in names], parse_math=False)
    ax.yaxis.set_inverted(True)
    return ax
