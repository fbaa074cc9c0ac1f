"""`Pipeline`'s calibration in a graph."""

import numpy as np

from pyod_context.calibration.pipeline import RAW_LIMIT, Pipeline
from pyod_context.calibration.rarity import COVARIATE_SHARE, Rarity
from pyod_context.calibration.scales import Scales
from pyod_context.export.arrays import concat, dense, look_up_sparse, total
from pyod_context.export.graph import Tensor
from pyod_context.export.layout import RowTensors, ScoredTensors


def calibrate(pipeline: Pipeline, rows: RowTensors, scored: ScoredTensors) -> ScoredTensors:
    scores = scored.raw.clip(-RAW_LIMIT, RAW_LIMIT).cast(np.float32).cast(np.float64)
    cells = scored.cells.cast(np.float32)
    for scales in pipeline.stages:
        scores = _scale(scales, scores, rows.groups)
    if pipeline.rarity is None:
        return ScoredTensors(scores, cells)
    nats = _rarity(pipeline.rarity, rows)
    own_column = pipeline.layout.owners(pipeline.layout.groups[:1])
    cells = dense(nats.cast(np.float32).reshape(1), own_column, cells)
    return ScoredTensors(scores + pipeline.rarity.weight * nats, cells)


def _scale(scales: Scales, raw: Tensor, groups: Tensor | None) -> Tensor:
    grouping = scales.grouping
    if groups is None or not grouping.parts:
        return (raw - scales.overall[0]) / np.exp(max(scales.overall[1], scales.least_log_scale))
    codes = [groups.column(part) for part in grouping.parts]
    entries = [
        code.look_up(table, np.float64) for code, table in zip(codes, scales.tables, strict=True)
    ]
    if len(grouping.strides):
        keys = total(code * stride for code, stride in zip(codes, grouping.strides, strict=True))
        bucket = (codes[-1], grouping.strides[-1])
        entries.append(look_up_sparse(keys, scales.keys, scales.combined, np.float64, bucket))
    spread = total(entries) + scales.overall
    return (raw - spread.column(0)) / spread.column(1).op("Max", scales.least_log_scale).op("Exp")


def _rarity(rarity: Rarity, rows: RowTensors) -> Tensor:
    """In nats, less their usual number."""
    assert rows.groups is not None
    frequencies = rarity.frequencies
    surprise = (rows.groups + frequencies.offsets).look_up(
        -np.log(frequencies.share(frequencies.counts)), np.float64
    )
    if rows.covariates:
        values, missing = rows.covariates
        n = rarity.n_categorical
        bins = surprise.columns(range(n, len(frequencies.offsets)))
        continuous = missing.select(bins, 2 * COVARIATE_SHARE * (values * values / 3 + 1).op("Log"))
        surprise = concat([surprise.columns(range(n)) if n else None, continuous])
    return surprise.reduce("Sum") - rarity.usual
