"""Synthetic rows for checking a graph against Python, and the handling of ties at the threshold.

`subjects.py` uses both. The *probes* are the rows that `to_onnx` checks on when it is given no
sample, and none of them goes into the file. `settle_ties` becomes part of the graph, where it keeps
rounding errors from changing the label of a row that lies on the threshold.
"""

from typing import Any

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.model.features import Features
from pyod_context.model.fields import Binned, Scaled, in_units
from pyod_context.tables.schema import Encoded
from pyod_context.tables.values import rounded_down

_N_ROWS = 256
"""The number of synthetic rows for the export check: enough to have every kind of value in every
column, and few enough to score in milliseconds."""

_TIE_TOLERANCE = 3e-5
"""How near to the threshold a score counts as tied with it, absolute plus relative. This is above
float32's rounding error in a score, and within the tolerance of the export check."""


def probe_features(features: Features, kept: Encoded | None) -> Encoded:
    """Return rows on which to check the exported graph of one of this package's detectors.

    They have common, rare and unseen categories, and ordinary, extreme, placeholder and missing
    numbers. Some of the `kept` training rows are added, since only real rows lie where the score is
    most sensitive.
    """
    rng = np.random.default_rng(0)
    schema = features.schema
    codes = np.empty((_N_ROWS, len(schema.categories)), np.int32)
    for index, category in enumerate(schema.categories):
        codes[:, index] = np.floor((category.size + 1) ** rng.random(_N_ROWS)) % category.size
    numbers = np.empty((_N_ROWS, len(schema.measures)))
    every = (*features.groups, *features.codes, *reversed(features.numbers))
    fields = {field.name: field for field in every}
    for index, column in enumerate(schema.measures):
        field = fields.get(column.name)
        if isinstance(field, Scaled):
            units = in_units(rng.standard_t(3, _N_ROWS), field.centre, field.spread)
            numbers[:, index] = field.origin + field.unit * units
        elif isinstance(field, Binned) and field.edges:
            numbers[:, index] = np.interp(
                rng.uniform(-1, len(field.edges), _N_ROWS), range(len(field.edges)), field.edges
            )
        else:
            numbers[:, index] = rng.uniform(0, 2e9, _N_ROWS)
    for segments in features.segments:
        edges = np.array(segments.edges)
        in_each_segment = np.append((edges[:-1] + edges[1:]) / 2, edges[0])
        rows = rng.choice(_N_ROWS, _N_ROWS // 32)
        numbers[rows, schema.index_of(segments.name)] = rng.choice(in_each_segment, len(rows))
    numbers[rng.random(numbers.shape) < 0.03] = np.nan
    synthetic = Encoded(codes, numbers)
    if kept is None:
        return synthetic
    stride = len(kept.codes) // _N_ROWS + 1
    return synthetic.join(kept.take(slice(None, None, stride)))


def probe_numbers(centre: np.ndarray, model: object) -> Encoded:
    """Return rows on which to check a plain PyOD model's graph, at many scales around `centre`.

    Rows like the training data are added where the model allows. Only among those do LOF's
    distances tie, and only there can float32 rounding move a value to another histogram bin.
    """
    rng = np.random.default_rng(0)
    spread = rng.standard_normal((_N_ROWS, len(centre))) * 10 ** rng.uniform(-1, 3, (_N_ROWS, 1))
    realistic = _rows_like_training(model, rng)
    numbers = centre + spread
    if isinstance(realistic, np.ndarray):
        numbers = np.vstack([numbers, realistic[:: len(realistic) // _N_ROWS + 1]])
    return Encoded(np.empty((len(numbers), 0), np.int32), numbers)


def _rows_like_training(model: Any, rng: np.random.Generator) -> object:
    """Return the rows that a model keeps, or rows drawn within its histograms, or None."""
    if hasattr(model, "bin_edges_"):  # HBOS
        edges = model.bin_edges_ if isinstance(model.bin_edges_, list) else model.bin_edges_.T
        return np.column_stack([rng.uniform(e[0], e[-1], _N_ROWS) for e in edges])
    if hasattr(model, "projections_"):  # LODA, whose histograms are of projected rows.
        projected = np.array([rng.uniform(e[0], e[-1], _N_ROWS) for e in model.limits_])
        return np.linalg.lstsq(model.projections_, projected, rcond=None)[0].T
    if hasattr(model, "X_train"):  # ECOD and COPOD
        return np.asarray(model.X_train, float)
    return getattr(getattr(model, "detector_", None), "_fit_X", None)


def settle_ties(scores: Array, known: np.ndarray, threshold: float) -> Array:
    """Snap the scores that are within rounding error of the threshold to one exact value.

    On discrete data, many of the `known` training scores may equal the threshold, or differ from it
    in the last digit. If one does, nearby scores take its value, and so its label. The radius stops
    halfway to the nearest known score with the other label.
    """
    nearest = float(known[np.abs(known - threshold).argmin()])
    radius = _TIE_TOLERANCE * (1 + abs(threshold))
    if abs(nearest - threshold) > radius * _TIE_TOLERANCE:
        return scores
    other_label = known[(known > threshold) != (nearest > threshold)]
    radius = min(radius, np.abs(other_label - nearest).min(initial=np.inf) / 2)
    if scores.dtype == np.float32:  # It must stay on its side of the threshold once rounded.
        limit = rounded_down(threshold)
        nearest = float(np.nextafter(limit, np.float32(np.inf)) if nearest > threshold else limit)
    return np.where(abs(scores - nearest) < radius, nearest, scores)
