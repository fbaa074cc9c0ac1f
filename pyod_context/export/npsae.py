"""NPSAE's `ErrorModel` in a graph."""

import numpy as np

from pyod_context.detectors.npsae import ErrorModel
from pyod_context.export.arrays import concat, look_up_each
from pyod_context.export.layout import RowTensors, ScoredTensors
from pyod_context.export.network import Layer


def convert_errors(model: ErrorModel, rows: RowTensors) -> ScoredTensors:
    """In float64: errors are small, and calibration magnifies what float32 would lose of them."""
    hot = None
    if rows.codes:
        sizes = model.classes.sizes
        classes = look_up_each(rows.codes, model.classes.tables, np.int64)
        repeated = classes.columns(np.repeat(np.arange(len(sizes)), sizes))
        hot = repeated.equals(np.concatenate([np.arange(size) for size in sizes])).cast(np.float64)
    x = concat([hot, rows.values and rows.values.missing.select(model.fill, rows.values.values)])
    latent = Layer.of(model.network.encoder)(x).op("Relu")
    logits = Layer.of(model.network.decoder)(latent).clip(-700, 700)
    errors = x.like(1) / ((-logits).op("Exp") + 1) - x
    cells = (errors * errors) @ (model.owners / len(model.owners))
    return ScoredTensors(cells.reduce("Sum"), cells)
