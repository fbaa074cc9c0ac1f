"""Rows on which to compare a graph with Python. None of them goes into the file.

Keep a graph's rounding from changing the label of rows that lie on the threshold.
"""

from typing import Any

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.model.features import Features
from pyod_context.model.fields import Binned, Scaled, in_units
from pyod_context.tables.schema import Encoded
from pyod_context.tables.values import rounded_down

_ROWS = 256
"""Enough to meet every kind of cell in every column, in a few milliseconds."""


def probe_features(features: Features, kept: Encoded | None) -> Encoded:
    """Make up common, rare and unseen categories, and ordinary, far, dirty and missing numbers.

    Some `kept` training rows are added, since only real rows lie where a model is sharpest.
    """
    rng, schema = np.random.default_rng(0), features.schema
    codes = np.empty((_ROWS, len(schema.categories)), np.int32)
    for place, category in enumerate(schema.categories):
        codes[:, place] = np.floor((category.size + 1) ** rng.random(_ROWS)) % category.size
    numbers = np.empty((_ROWS, len(schema.measures)))
    every = (*features.groups, *features.codes, *reversed(features.numbers))
    fields = {field.name: field for field in every}
    for place, column in enumerate(schema.measures):
        field = fields.get(column.name)
        if isinstance(field, Scaled):
            units = in_units(rng.standard_t(3, _ROWS), field.centre, field.spread)
            numbers[:, place] = field.origin + field.unit * units
        elif isinstance(field, Binned) and field.edges:
            numbers[:, place] = np.interp(
                rng.uniform(-1, len(field.edges), _ROWS), range(len(field.edges)), field.edges
            )
        else:
            numbers[:, place] = rng.uniform(0, 2e9, _ROWS)
    for segments in features.segments:
        edges = np.array(segments.edges)
        in_each_segment = np.append((edges[:-1] + edges[1:]) / 2, edges[0])
        rows = rng.choice(_ROWS, _ROWS // 32)
        numbers[rows, schema.place_of(segments.name)] = rng.choice(in_each_segment, len(rows))
    numbers[rng.random(numbers.shape) < 0.03] = np.nan
    made_up = Encoded(codes, numbers)
    return (
        made_up
        if kept is None
        else made_up.join(kept.take(slice(None, None, len(kept.codes) // _ROWS + 1)))
    )


def probe_numbers(centre: np.ndarray, model: object) -> Encoded:
    """Make up rows at many scales around a plain model's `centre`, and add some where its data lay.

    Only there do LOF's distances tie, and only there can float32 blur the steps of a histogram.
    """
    rng = np.random.default_rng(0)
    spread = rng.standard_normal((_ROWS, len(centre))) * 10 ** rng.uniform(-1, 3, (_ROWS, 1))
    own = _rows_like_training(model, rng)
    numbers = centre + spread
    if isinstance(own, np.ndarray):
        numbers = np.vstack([numbers, own[:: len(own) // _ROWS + 1]])
    return Encoded(np.empty((len(numbers), 0), np.int32), numbers)


def _rows_like_training(model: Any, rng: np.random.Generator) -> object:
    """Return the rows that a model keeps, or rows drawn within its histograms, or None."""
    if hasattr(model, "bin_edges_"):  # HBOS
        edges = model.bin_edges_ if isinstance(model.bin_edges_, list) else model.bin_edges_.T
        return np.column_stack([rng.uniform(own[0], own[-1], _ROWS) for own in edges])
    if hasattr(model, "projections_"):  # LODA, whose histograms are of projected rows.
        projected = np.array([rng.uniform(own[0], own[-1], _ROWS) for own in model.limits_])
        return np.linalg.lstsq(model.projections_, projected, rcond=None)[0].T
    if hasattr(model, "X_train"):  # ECOD and COPOD
        return np.asarray(model.X_train, float)
    return getattr(getattr(model, "detector_", None), "_fit_X", None)


_TIE = 3e-5
"""Above float32's rounding of a score, and within the tolerance of the parity check."""


def settle_ties(scores: Array, known: np.ndarray, threshold: float) -> Array:
    """On discrete data, many of the `known` scores may be the threshold, or a last digit off it.

    Scores that near get the value of the nearest known one. They stop halfway to any with the other
    label.
    """
    nearest = float(known[np.abs(known - threshold).argmin()])
    reach = _TIE * (1 + abs(threshold))
    if abs(nearest - threshold) > reach * _TIE:
        return scores
    others = known[(known > threshold) != (nearest > threshold)]
    reach = min(reach, np.abs(others - nearest).min(initial=np.inf) / 2)
    if scores.dtype == np.float32:  # It must stay on its side of the threshold once rounded.
        limit = rounded_down(threshold)
        nearest = float(np.nextafter(limit, np.float32(np.inf)) if nearest > threshold else limit)
    return np.where(abs(scores - nearest) < reach, nearest, scores)
