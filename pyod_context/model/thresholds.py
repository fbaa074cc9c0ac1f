"""Turn calibrated training scores into one threshold, by the rule in `contamination`.

A detector calls `fit_threshold` once its `FittedState` is complete. The rule is a share of the
rows, a PyThresh object, "max" for the highest score, or "auto" for Alampay and Abu's histogram
rule.
"""

from copy import deepcopy
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from pyod_context.model.fields import clip_sentinels
from pyod_context.model.fitted import FittedState

Contamination: TypeAlias = float | Literal["auto", "max"] | Any
"""A share in (0, 0.5], "auto", "max" or a PyThresh object."""

Candidate: TypeAlias = Literal["lowest", "highest"]

_MAX_BINS = 10_000
"""The most bins in a score histogram. One extreme score would otherwise ask for billions."""

_MAX_HEAD_SHARE = 0.4
"""Head/tail breaks continue while the head is a minority, which by convention is under 40%."""


class HistogramRule(NamedTuple):
    """The settings of `contamination="auto"`.

    Attributes
    ----------
    candidate
        Which of the thresholds that the head/tail breaks propose is taken.
    most_flagged
        The largest share of the training rows that the "highest" proposal may flag. The default is
        the 5% that Alampay and Abu allow anomalies to be.
    """

    candidate: Candidate = "highest"
    most_flagged: float = 0.05


def check_contamination(rule: Contamination) -> None:
    """Raise a ValueError unless `rule` is a valid `contamination`."""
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
    """Return the threshold for the `training` scores, or for any validation scores in `state`.

    The rule "max" takes the highest of both.
    """
    validation = state.calibration.validation_scores
    scores = validation if len(validation) else training
    if not isinstance(rule, str):
        return threshold(scores, rule)
    if rule == "max":
        return float(np.append(training, validation).max())
    # Nats are exponential whatever the data, so only raw scores have an informative histogram.
    raw = state.to_raw(scores)
    synthetic = state.calibration.synthetic
    in_proportion = np.resize(synthetic, len(synthetic) * len(scores) // len(training))
    raw_threshold = histogram_threshold(raw, auto, in_proportion)
    return state.from_raw(np.array([raw_threshold])).item()


def threshold(scores: np.ndarray, rule: Contamination) -> float:
    """Return the threshold of a share or a PyThresh object. Rows above it are anomalies."""
    if isinstance(rule, Real):
        return cut_below(scores, float(rule) * len(scores))
    # A PyThresh object cuts on a scale of its own, so only its labels carry over.
    thresholder: Any = deepcopy(rule)
    return cut_below(scores, int(np.sum(thresholder.fit(scores).labels_)))


def histogram_threshold(
    scores: np.ndarray, rule: HistogramRule, synthetic: np.ndarray | None = None
) -> float:
    """Return Alampay and Abu's threshold, from head/tail breaks on a histogram of the scores.

    The histogram includes the `synthetic` scores. Each break proposes the midpoint of the bin whose
    count is nearest to it, the rightmost on a tie. The paper takes the "lowest" proposal. The
    "highest" looks only right of the mode, and is raised if it would flag too many rows.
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
    floor = np.quantile(clip_sentinels(scores), 1 - most_flagged, method="higher")
    return float(max(*proposals, floor))


def histogram(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return counts and edges at the Freedman-Diaconis width, 2 IQR / n^(1/3).

    If the IQR is zero, there are √n bins.
    """
    width = 2 * np.subtract(*np.quantile(scores, [0.75, 0.25])) / np.cbrt(len(scores))
    n_bins = min(np.ceil(np.ptp(scores) / width), _MAX_BINS) if width else np.sqrt(len(scores))
    return np.histogram(scores, int(n_bins))


def _breaks(counts: np.ndarray) -> list[float]:
    """Return head/tail breaks: the mean, then those of the values above it if they are few."""
    mean = float(counts.mean())
    head = counts[counts > mean]
    return [mean, *_breaks(head)] if 1 < len(head) < _MAX_HEAD_SHARE * len(counts) else [mean]


def cut_below(scores: np.ndarray, wanted: float) -> float:
    """Return a threshold with as nearly as possible `wanted` scores above it.

    It lies halfway between two scores, so that rounding cannot move a run of equal rows across it.
    Below an extreme score it lies lower than halfway, or it would hide every row that is less than
    half as extreme.
    """
    values, counts = np.unique(scores, return_counts=True)
    index = int(np.abs(len(scores) - counts.cumsum() - wanted).argmin())
    gap = np.ptp(values[index : index + 2])
    range_below = values[index] - values[0]
    return float(values[index] + min(gap, range_below or gap) / 2)
