"""Find a few typical rows, and weigh the distance to them against a network's views."""

from dataclasses import replace

import numpy as np
from sklearn.cluster import MiniBatchKMeans

from pyod_context.fitting.fields import clip_to_bulk
from pyod_context.fitting.lesson import Lesson
from pyod_context.scoring.features import Features
from pyod_context.scoring.fields import in_units
from pyod_context.scoring.models.prototypes import Prototypes
from pyod_context.scoring.models.views import ViewModel
from pyod_context.scoring.rows import Rows, fill_missing

_MOST_PROTOTYPES = 256
"""Finding the nearest of these costs about as much as one pass of the network."""

_MOST_ROWS = 8_000
"""About 30 for each prototype."""

_ROUNDS = 5
"""Of k-means. Distances to the nearest centre settle long before the centres do."""

_DISTANCE_WEIGHT = 3.0
"""How many times as widely as the likelihood the distance spreads, on a table of many numbers.
There, a row in the gap between clusters can have every cell likely, and only distance sees it."""


def with_prototypes(model: ViewModel, lesson: Lesson, sample: Rows) -> ViewModel:
    """Add distance as a view. It weighs more, the more of the table is numbers.

    It ignores the context, so it has no place under a trusted one.
    """
    features, rows, held_out, rng = lesson
    n_numbers = len(features.covariates + features.values)
    if features.trusts_context or n_numbers < 2:
        return model
    learned = np.flatnonzero(~held_out)
    prototypes = _fit(features, rows.take(rng.permutation(learned)[:_MOST_ROWS]))
    share = n_numbers / (n_numbers + len(features.codes) + features.n_categorical)
    wanted = _DISTANCE_WEIGHT * (1 - 1 / n_numbers) * share**0.5 * _spread(model(sample).scores)
    weight = wanted / _spread(prototypes.distances(sample).sum(axis=1))
    return replace(model, prototypes=replace(prototypes, weight=weight))


def _fit(features: Features, shuffled: Rows) -> Prototypes:
    fields = features.covariates + features.values
    centre, spread = np.array([(field.centre, field.spread) for field in fields]).T
    values = fill_missing(np.hstack([shuffled.covariates, shuffled.values]))
    units = clip_to_bulk(in_units(values, centre, spread))
    # A constant column takes its field's own unit, and more than float32's rounding.
    deviation = np.where(np.ptp(units, axis=0), units.std(axis=0), spread + 1e-6 * np.abs(units[0]))
    columns = features.column_sums(fields)
    empty = Prototypes(centre, spread, units.mean(axis=0), deviation, np.zeros(0), 1.0, columns)
    return replace(empty, centres=_centres(empty.points(shuffled)))


def _centres(points: np.ndarray) -> np.ndarray:
    """Centres with one row are dropped: they would shelter an anomaly, and give a row away."""
    distinct = np.unique(points, axis=0, return_index=True)[1]
    first = points[np.sort(distinct)[: min(_MOST_PROTOTYPES, len(points) // 3)]]
    # Plain KMeans warns of an empty cluster, which here is no fault.
    means = MiniBatchKMeans(
        len(first), init=first, max_iter=_ROUNDS, reassignment_ratio=0, random_state=0
    ).fit(points)
    return means.cluster_centers_[np.bincount(means.labels_, minlength=len(first)) > 1]


def _spread(scores: np.ndarray) -> float:
    """From the median to the 90th percentile. Where most scores tie, their deviation stands in."""
    median, high, highest = np.quantile(scores, [0.5, 0.9, 0.99])
    return float(max(high - median, 0.3 * np.minimum(scores, highest).std(), 0.01))
