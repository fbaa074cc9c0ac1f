"""Matplotlib plots of a fitted detector.

Each function draws on the Axes that it is given, or on a new figure, and returns that Axes.
"""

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

_HIGHLIGHT_COLOR = "#c2410c"
_BASE_COLOR = "#a8b3c2"
_MAX_NAMED_GROUPS = 30
"""The most contexts that `plot_thresholds` draws as named bars. More do not fit on an axis."""


def plot_context_scores(detector: "Detector", ax: Axes | None = None, *, top: int = 20) -> Axes:
    """Plot how much each candidate context column lowers the validation loss.

    Each bar is the loss without a context minus the loss with that column, in nats per row. The
    chosen context is highlighted.

    Parameters
    ----------
    detector : Detector
        A detector that was fitted with ``context="auto"``.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, those of a new figure.
    top : int, default=20
        The most candidates to show.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes that were drawn on.

    Raises
    ------
    ValueError
        If the detector did not choose its own context.

    Examples
    --------
    >>> from pyod_context import CADI, plots
    >>> from pyod_context.datasets import make_payments
    >>> payments, _ = make_payments(300, n_users=5, random_state=0)
    >>> detector = CADI(n_estimators=5, random_state=0).fit(payments)
    >>> plots.plot_context_scores(detector).get_title()
    'Candidate contexts'
    """
    if not hasattr(detector, "context_scores_"):
        raise ValueError('There are no candidates to plot: fit the detector with context="auto".')
    losses = detector.context_scores_.set_index("candidate")["validation_loss"]
    gains = (losses["no context"] - losses).head(top)
    ax = _bars(ax, gains.index, gains, [name in detector.context_ for name in gains.index])
    ax.set(title="Candidate contexts", xlabel="validation loss saved, nats a row")
    return ax


def plot_thresholds(detector: "Detector | OnnxDetector", ax: Axes | None = None) -> Axes:
    """Plot each context's threshold on the raw score, which is the score before calibration.

    Up to 30 contexts are drawn as named bars. More are drawn as a scatter plot of the threshold
    against the context's number of rows.

    Parameters
    ----------
    detector : Detector or OnnxDetector
        A fitted detector. The plot shows its ``context_thresholds_``.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes that were drawn on.
    """
    groups = detector.context_thresholds_
    # By position, since a context column may itself be called "n_rows" or "threshold".
    n_rows = groups.iloc[:, -2]
    thresholds = groups.iloc[:, -1]
    if len(groups) <= _MAX_NAMED_GROUPS:
        names = [
            ", ".join(map(str, values)) or "all rows" for values in groups.iloc[:, :-2].to_numpy()
        ]
        ax = _bars(ax, names, thresholds, [False] * len(names))
        ax.set(xlabel="threshold on the raw score")
    else:
        ax = ax or plt.subplots()[1]
        ax.scatter(n_rows, thresholds, s=8, alpha=0.5, color=_HIGHLIGHT_COLOR, linewidths=0)
        ax.set(xscale="log", xlabel="rows in the context", ylabel="threshold on the raw score")
    ax.set_title("Thresholds by context")
    return ax


def plot_histogram(detector: "Detector", ax: Axes | None = None) -> Axes:
    """Plot a histogram of the training rows' raw scores, with the threshold marked.

    ``contamination="auto"`` finds its threshold in such a histogram. For ``NPSAE``, the scores of
    its synthetic anomalies are stacked on top. The counts are on a log scale.

    Parameters
    ----------
    detector : Detector
        A fitted detector. An ``OnnxDetector`` will not do, since it has no training scores.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes that were drawn on.
    """
    state = detector._fitted_state()
    raw = state.to_raw(detector.decision_scores_)
    synthetic = state.calibration.synthetic
    counts, edges = histogram(np.append(raw, synthetic))
    ax = ax or plt.subplots()[1]
    if len(synthetic):
        ax.stairs(counts, edges, fill=True, color=_HIGHLIGHT_COLOR, label="synthetic")
    ax.stairs(np.histogram(raw, edges)[0], edges, fill=True, color=_BASE_COLOR, label="training")
    raw_threshold = state.to_raw(np.array([detector.threshold_])).item()
    ax.axvline(raw_threshold, color="black", linestyle="--", label="threshold")
    ax.set(title="Scores", xlabel="raw score", ylabel="rows", yscale="log")
    ax.legend(frameon=False)
    return ax


def plot_contributions(
    detector: "Detector | OnnxDetector", row: Table, ax: Axes | None = None, *, top: int = 15
) -> Axes:
    """Plot how much each cell of one row contributes to its score, the largest first.

    Parameters
    ----------
    detector : Detector or OnnxDetector
        A fitted detector. The plot shows its ``reasons`` for the row.
    row : pandas.DataFrame or other table
        A table of exactly one row, such as ``today.iloc[[7]]``.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, those of a new figure.
    top : int, default=15
        The most cells to show.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes that were drawn on.

    Raises
    ------
    ValueError
        If `row` does not have exactly one row.

    Examples
    --------
    >>> from pyod_context import CADI, plots
    >>> from pyod_context.datasets import make_payments
    >>> payments, _ = make_payments(300, n_users=5, random_state=0)
    >>> detector = CADI(context="user", n_estimators=5, random_state=0).fit(payments)
    >>> plots.plot_contributions(detector, payments.iloc[[7]]).get_title()
    'Why this row'
    """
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
    """Draw a horizontal bar for each name, from the top down, and highlight the `marked` ones."""
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.barh(
        range(len(values)),
        values,
        color=[_HIGHLIGHT_COLOR if mark else _BASE_COLOR for mark in marked],
    )
    # Without parse_math=False, dollar signs in the user's values would start a formula.
    ax.set_yticks(range(len(values)), [str(name) for name in names], parse_math=False)
    ax.yaxis.set_inverted(True)
    return ax
