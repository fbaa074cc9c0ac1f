"""Make one set of scores lie like another, above all in the upper tail, where thresholds are."""

import numpy as np

from pyod_context.fitting.fields import tame
from pyod_context.scoring.statistics.effects import Spread

_UPPER = np.linspace(0.8, 0.99, 96)
"""The quantiles that measure a width: those where users set thresholds. They lie close, since a
log's scores come in large runs of ties, and a few quantiles would jump from run to run."""

_LOW, _MIDDLE, _HIGH = np.linspace((0.8, 0.925, 0.97), (0.9, 0.975, 0.99), 20).T
"""The quantiles at which tails are matched: about 5% false alarms, and either side of that."""

_ROWS_TO_HALF_TRUST = 20
"""So few reference rows measure a width about as well as taking it for unchanged."""

_LONG_TAIL = 1.6
"""The roughness of exponential scores. That of a bell is 1.1."""

_LEAST_STRETCH = 0.15
"""So that a set of nearly identical rows does not magnify trifles."""


def match(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Shift and stretch `scores` to lie like `reference`, as far as its size can tell.

    This is how the scores of rows that a model learned from lose their advantage.
    """
    (centre, width), (goal, goal_width) = _centre_and_width(scores), _centre_and_width(reference)
    trust = len(reference) / (len(reference) + _ROWS_TO_HALF_TRUST)
    change, doubt = np.log(goal_width / width), _doubt(scores, width, len(reference))
    return goal + (scores - centre) * np.exp(trust * (change - np.clip(change, -doubt, doubt)))


def correction(raw: np.ndarray, spread: Spread, goal: np.ndarray, trust: float) -> np.ndarray:
    """What to add to some rows' location and log scale, so that they score like `goal`."""
    (middle, width), (aim, goal_width) = _tail(spread.standardise(raw)), _tail(goal)
    stretch = max(width / goal_width, _LEAST_STRETCH) ** trust if goal_width else 1.0
    # A tail too narrow to be stretched in full is matched at its foot, or all of it would be high.
    middle += max(_LEAST_STRETCH * goal_width - width, 0) / 2
    shift = aim + trust * (middle - aim) - aim * stretch
    return np.array([shift * np.exp(np.mean(spread.log_scale)), np.log(stretch)])


def bulk(scores: np.ndarray) -> np.ndarray:
    """With the wildest hundredth of the rows clipped."""
    return tame(np.minimum(scores, np.quantile(scores, 0.99, method="lower")))


def _doubt(scores: np.ndarray, width: float, n_rows: int) -> float:
    """Two standard errors of the log of a sample's width, beyond those of an ordinary long tail.

    Where nine rows in ten are alike, that width says mostly how many others the sample happens to
    hold.
    """
    roughness = scores.clip(*np.quantile(scores, _UPPER[[0, -1]])).std() / np.ptp(_UPPER) / width
    return 2 * np.sqrt(max(roughness**2 - _LONG_TAIL**2, 0) / n_rows)


def _tail(scores: np.ndarray) -> tuple[float, float]:
    """The upper tail's middle and width."""
    low, middle, high = np.quantile(bulk(scores), [_LOW, _MIDDLE, _HIGH]).mean(axis=1)
    return middle, high - low


def _centre_and_width(scores: np.ndarray) -> tuple[float, float]:
    """The median, and how far above it the upper tail lies. Ties do not make that zero."""
    tamed = bulk(scores)
    centre, *tail = np.quantile(tamed, [0.5, *_UPPER])
    return centre, max(np.mean(tail) - centre, tamed.std() / 10, 1e-9)
