"""Fit the views of a row's numbers as a point, and weigh them against a network's."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d
from sklearn.cluster import MiniBatchKMeans

from pyod_context.fitting.fields import clip_to_bulk
from pyod_context.fitting.lesson import Lesson
from pyod_context.fitting.models.mixtures import fit_mixture
from pyod_context.scoring.features import Features
from pyod_context.scoring.fields import Scaled, in_units
from pyod_context.scoring.models.neighbourhood import (
    N_STEPS,
    Histograms,
    Neighbourhood,
    grid_places,
)
from pyod_context.scoring.models.prototypes import Prototypes
from pyod_context.scoring.models.views import ViewModel
from pyod_context.scoring.rows import Rows, fill_missing

_MOST_PROTOTYPES = 64
"""Enough to tell which of a row's numbers is out of place."""

_MOST_ROWS = 4_000
"""About 80 for each of a mixture's components."""

_ROUNDS = 3
"""Of k-means. Distances to the nearest centre settle long before the centres do."""

_TRIMMED = 0.07
"""The share of rows, the farthest out, that get no prototype. A clump of anomalies would otherwise
shelter its kind. Normal rows out there are still covered by the mixtures."""

_MIXTURES = ((False, 48, 0.001), (False, 16, 0.003), (True, 48, 0.003))
"""Each one's `is_linear`, components and least variance. No one scale suits every table."""

_WINDOWS = (3, 21, 201)
"""In steps of a histogram: the same value, a near one, and the same region."""

_MIXTURE_WEIGHT, _DISTANCE_WEIGHT = 1.3, 0.4
"""How widely each measure spreads, against the network's likelihood, on a table of many numbers.
There, a row between two clusters can have every cell likely, and only these see it."""

_HISTOGRAM_WEIGHT, _FEW_NUMBERS, _MOST_NUMBERS = 2.0, 4, 32
"""The same for histograms. Among more than a few numbers their chance dips add up, so the weight
falls in proportion, until it is not worth the tables. It falls with the categories' share too,
since they say where to expect a number, and a histogram does not listen."""

_NOISY, _MOST_NOISE = 0.7, 8
"""Numbers noisier than the first are no part of a row's position, if they are most of them and more
than the second. A few do little harm, and anomalies do show in them."""


def share_of_numbers(features: Features) -> float:
    """Of all fields. 0 under a trusted context, where views that ignore it have no place."""
    n_fields = len(features.numbers) + len(features.codes) + features.n_categorical
    return 0.0 if features.trusts_context else len(features.numbers) / n_fields


def with_neighbourhood(
    model: ViewModel, lesson: Lesson, sample: Rows, noise: np.ndarray
) -> ViewModel:
    """`noise` is the noisiness of each of the content's numbers."""
    features, rows, held_out, rng, *_ = lesson
    n_numbers, share = len(features.numbers), share_of_numbers(features)
    if not share:
        return model
    learned = rows.take(rng.permutation(np.flatnonzero(~held_out))[:_MOST_ROWS])
    learned, sample = _finite(features, learned), _finite(features, sample)
    width = share**0.5 * _spread(model(sample).scores)
    is_noise = np.append(np.zeros(len(features.covariates)), noise) > _NOISY
    is_noise &= np.ptp(np.quantile(fill_missing(learned.numbers), [0.25, 0.75], axis=0), axis=0) > 0
    is_relevant = ~is_noise | (is_noise.sum() <= max(_MOST_NOISE, n_numbers / 2))
    views: list[Neighbourhood | Histograms] = []
    if is_relevant.sum() > 1:
        view = _neighbourhood(features, learned, is_relevant, rng)
        measures = view.measure(sample)[1]
        wanted = width * np.array([_DISTANCE_WEIGHT, *[_MIXTURE_WEIGHT] * len(_MIXTURES)])
        weights = wanted / list(map(_spread, measures.T))
        views.append(replace(view, weights=weights, typical=float(np.median(measures @ weights))))
    if n_numbers <= _MOST_NUMBERS and is_relevant.all():
        width *= _HISTOGRAM_WEIGHT * share * min(1, _FEW_NUMBERS / n_numbers)
        views.append(_histograms(features, learned, sample, width))
    return replace(model, further_views=tuple(views))


def _finite(features: Features, rows: Rows) -> Rows:
    """Infinities as gaps. A cluster of them would leave float32 no digits for the other rows."""
    low, high = Scaled.read(features.numbers, np.array([[-np.inf], [np.inf]]))
    numbers = np.where((low < rows.numbers) & (rows.numbers < high), rows.numbers, np.nan)
    covariates, values = np.split(numbers, [len(features.covariates)], axis=1)
    return rows._replace(covariates=covariates, values=values)


def _neighbourhood(
    features: Features, rows: Rows, is_relevant: np.ndarray, rng: np.random.Generator
) -> Neighbourhood:
    centre, spread = np.array([(field.centre, field.spread) for field in features.numbers]).T
    values = fill_missing(rows.numbers)
    units = np.apply_along_axis(clip_to_bulk, 0, in_units(values, centre, spread))
    # A constant column takes its field's own unit, and more than float32's rounding.
    deviation = np.where(np.ptp(units, axis=0), units.std(axis=0), spread + 1e-6 * np.abs(units[0]))
    deviation[~is_relevant] = np.inf
    columns = features.column_sums(features.numbers)
    prototypes = Prototypes(
        centre, spread, units.mean(axis=0), deviation, np.zeros(0), 1.0, columns
    )
    points = prototypes.points(rows)
    mixtures = tuple(
        fit_mixture(points if is_linear else values, is_relevant, is_linear, most, variance, rng)
        for is_linear, most, variance in _MIXTURES
    )
    far = fit_mixture(points, is_relevant, True, 1, 0.1, rng)(points, values)
    inner = points[far <= np.quantile(far, 1 - _TRIMMED)]
    return Neighbourhood(replace(prototypes, centres=_centres(inner)), mixtures, np.zeros(0), 0.0)


def _centres(points: np.ndarray) -> np.ndarray:
    """Centres with one row are dropped: they would shelter an anomaly, and give a row away."""
    distinct = np.unique(points, axis=0, return_index=True)[1]
    first = points[np.sort(distinct)[: min(_MOST_PROTOTYPES, len(points) // 3)]]
    # Plain KMeans warns of an empty cluster, which here is no fault.
    means = MiniBatchKMeans(
        len(first), init=first, max_iter=_ROUNDS, reassignment_ratio=0, random_state=0
    ).fit(points)
    return means.cluster_centers_[np.bincount(means.labels_, minlength=len(first)) > 1]


def _histograms(features: Features, rows: Rows, sample: Rows, width: float) -> Histograms:
    """Σ -log(rows in the window + ½), weighed to spread as widely as `width`."""
    tables = []
    for numbers, new in zip(rows.numbers.T, sample.numbers.T, strict=True):
        counts = np.bincount(grid_places(numbers[~np.isnan(numbers)]), minlength=N_STEPS) * 1.0
        table = -np.log([uniform_filter1d(counts, n) * n + 0.5 for n in _WINDOWS]).sum(axis=0)
        tables.append(table - np.median(table[grid_places(new)]))
    plain = Histograms(tuple(tables), features.column_sums(features.numbers))
    weight = width / _spread(plain(sample).sum(axis=1))
    return replace(plain, tables=tuple(table * weight for table in tables))


def _spread(scores: np.ndarray) -> float:
    """From the median to the 90th percentile. Where most scores tie, their deviation stands in."""
    median, high, highest = np.quantile(scores, [0.5, 0.9, 0.99], method="lower")
    return float(max(high - median, 0.3 * np.minimum(scores, highest).std(), 0.01))
