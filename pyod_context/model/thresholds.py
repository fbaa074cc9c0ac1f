"""The rules that turn calibrated training scores into one threshold."""

from copy import deepcopy
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from pyod_context.model.fields import clip_sentinels
from pyod_context.model.fitted import FittedState

Contamination: TypeAlias = float | Literal["auto", "max"] | Any
"""A share in (0, 0.5], "auto", "max" or a PyThresh object."""

Candidate: TypeAlias = Literal["lowest", "highest"]

_MOST_BINS = 10_000
"""One wild score would otherwise ask for billions of empty bins."""

_HEAD_SHARE = 0.4
"""Head/tail breaks go on while the head is a minority, by the usual rule under 40%."""


class HistogramRule(NamedTuple):
    """Which proposal `contamination="auto"` takes, and how many training rows the highest may flag.

    By default that is the 5% that Alampay and Abu allow anomalies to be.
    """

    candidate: Candidate = "highest"
    most_flagged: float = 0.05


def check_contamination(rule: Contamination) -> None:
    if isinstance(rule, str):
        valid = rule in ("auto", "max")
    elif isinstance(rule, Real):
        valid = 0 < float(rule) <= 0.5
    else:
        valid = hasattr(rule, "eval") and hasattr(rule, "fit") and not isinstance(rule, type)
    if not valid:
        raise ValueError(
            f"contamination must be a share in (0, 0.5], 'auto', 'max' or a PyThresh object, "
            f"got {rule!r}."
        )


def fit_threshold(
    state: FittedState, training: np.ndarray, rule: Contamination, auto: HistogramRule
) -> float:
    """Apply a rule to the `training` rows' scores, or to the validation rows' if they are kept."""
    validation = state.calibration.validation_scores
    scores = validation if len(validation) else training
    if not isinstance(rule, str):
        return threshold(scores, rule)
    if rule == "max":
        return float(np.append(training, validation).max())
    # Nats fall off exponentially whatever the data, so only raw scores have a telling histogram.
    raw, synthetic = state.to_raw(scores), state.calibration.synthetic
    in_proportion = np.resize(synthetic, len(synthetic) * len(scores) // len(training))
    return state.from_raw(np.array([histogram_threshold(raw, auto, in_proportion)])).item()


def threshold(scores: np.ndarray, rule: Contamination) -> float:
    """The cut that a share or a PyThresh object asks for. Rows above it are anomalies."""
    if isinstance(rule, Real):
        return cut_below(scores, float(rule) * len(scores))
    # A PyThresh object cuts on a scale of its own, so only its labels carry over.
    thresholder: Any = deepcopy(rule)
    return cut_below(scores, int(np.sum(thresholder.fit(scores).labels_)))


def histogram_threshold(
    scores: np.ndarray, rule: HistogramRule, synthetic: np.ndarray | None = None
) -> float:
    """Alampay and Abu's threshold: head/tail breaks on a histogram, `synthetic` scores included.

    Each break proposes the midpoint of the bin whose count is nearest to it, the rightmost on a
    tie. The paper takes the "lowest" proposal. The "highest" looks only right of the mode.
    """
    if not np.ptp(scores):
        return float(scores[0])
    candidate, most_flagged = rule
    both = scores if synthetic is None else np.append(scores, synthetic)
    counts, edges = histogram(both if candidate == "lowest" else clip_sentinels(both))
    first = 0 if candidate == "lowest" else min(int(counts.argmax()) + 1, len(counts) - 1)
    midpoints = ((edges[:-1] + edges[1:]) / 2)[first:][::-1]
    proposals = [midpoints[np.abs(counts[first:][::-1] - b).argmin()] for b in _breaks(counts)]
    if candidate == "lowest":
        return float(min(proposals))
    return float(
        max(*proposals, np.quantile(clip_sentinels(scores), 1 - most_flagged, method="higher"))
    )


def histogram(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counts and edges, at the Freedman-Diaconis width of 2 IQR / n^(1/3). The IQR may be zero."""
    width = 2 * np.subtract(*np.quantile(scores, [0.75, 0.25])) / np.cbrt(len(scores))
    n_bins = min(np.ceil(np.ptp(scores) / width), _MOST_BINS) if width else np.sqrt(len(scores))
    return np.histogram(scores, int(n_bins))


def _breaks(counts: np.ndarray) -> list[float]:
    """The mean, then the breaks of the values above it for as long as those are a minority."""
    mean = float(counts.mean())
    head = counts[counts > mean]
    return [mean, *_breaks(head)] if 1 < len(head) < _HEAD_SHARE * len(counts) else [mean]


def cut_below(scores: np.ndarray, wanted: float) -> float:
    """A cut with the nearest possible to `wanted` scores above it.

    It lies halfway between two scores, so that rounding cannot move a run of equal rows across.
    Below a wild score it lies lower, or it would hide all that is less than half as wild.
    """
    values, counts = np.unique(scores, return_counts=True)
    place = int(np.abs(len(scores) - counts.cumsum() - wanted).argmin())
    gap, range_below = np.ptp(values[place : place + 2]), values[place] - values[0]
    return float(values[place] + min(gap, range_below or gap) / 2)
