"""The two kinds of thing that can be exported, behind one face."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pyod.models.iforest import IForest
from sklearn.exceptions import NotFittedError

from pyod_context.calibration.thresholds import cut_below
from pyod_context.detectors.base import Detector
from pyod_context.export.converters import convert, convert_pipeline
from pyod_context.export.graph import Tensor
from pyod_context.export.inputs import EncodedTensors
from pyod_context.export.probes import probe_layout, probe_numbers
from pyod_context.features.tails import Tails, is_tail_detector
from pyod_context.table.columns import Number
from pyod_context.table.frames import Name, Table, as_frame, has_names, names_of
from pyod_context.table.schema import Encoded, Schema
from pyod_context.table.usual import Usual

_TIE = 3e-5

# Where PyOD's detectors keep something as wide as their training data.
_WIDTHS: dict[str, Callable[[Any], int]] = {
    "n_features_in_": int,
    "feature_size": int,
    "detector_": lambda inner: inner.n_features_in_,
    "neigh_": lambda inner: inner.n_features_in_,
    "X_train": lambda rows: rows.shape[1],
    "projections_": lambda rows: rows.shape[1],
    "hist_": lambda hist: len(hist) if isinstance(hist, list) else hist.shape[1],
}


@dataclass(frozen=True)
class Subject:
    """A fitted model as the exporter needs it.

    Attributes
    ----------
    build
        Adds the model to a graph, and returns its scores and any contributions.
    score
        Python's scores, which the graph must match.
    probes
        Made-up rows to compare the two on.
    """

    schema: Schema
    threshold: float
    build: Callable[[EncodedTensors], tuple[Tensor, Tensor | None]]
    score: Callable[[Encoded], np.ndarray]
    probes: Encoded
    context_thresholds: pd.DataFrame
    context: tuple[Name, ...] = ()
    usual: tuple[Usual, ...] = ()


def of_detector(detector: Detector) -> Subject:
    pipeline = detector._fitted()
    threshold = detector.threshold_

    def build(rows: EncodedTensors) -> tuple[Tensor, Tensor]:
        scores, cells = convert_pipeline(pipeline, rows)
        if threshold in detector.decision_scores_:
            # Clean rows sit on this threshold, and rounding must not lift them over it.
            is_tied = (scores - threshold).op("Abs") < _TIE * (1 + abs(threshold))
            scores = is_tied.select(threshold, scores)
        return scores, cells

    return Subject(
        pipeline.layout.schema,
        threshold,
        build,
        lambda rows: pipeline(pipeline.layout(rows)).raw,
        probe_layout(pipeline.layout),
        detector.context_thresholds_,
        detector.context_,
        detector._usual,
    )


def of_plain_model(model: Any, sample: Table | None) -> Subject:
    """PyOD keeps no column names, so they come from `sample` if it has any."""
    if getattr(model, "decision_scores_", None) is None:
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet.")
    schema = _plain_schema(model, None if sample is None else as_frame(sample))
    scorer = Tails.like(model, model.X_train) if is_tail_detector(model) else model
    threshold = float(model.threshold_)
    if not isinstance(model.contamination, Real):
        threshold = cut_below(model.decision_scores_, int(np.sum(model.labels_)))

    def build(rows: EncodedTensors) -> tuple[Tensor, None]:
        assert rows.numbers is not None
        if isinstance(model, IForest):
            return convert(model, rows.numbers), None
        # PyOD refuses such rows. A graph cannot, so it gives NaN and not a plausible score.
        finite = rows.numbers.op("Abs") < np.inf
        complete = finite.cast(np.float32).reduce("Sum").equals(len(schema.columns))
        return complete.select(convert(model, finite.select(rows.numbers, 0)), np.nan), None

    groups = pd.DataFrame({"n_rows": [len(model.decision_scores_)], "threshold": [threshold]})
    probes = probe_numbers(len(schema.columns))
    return Subject(
        schema,
        threshold,
        build,
        lambda rows: scorer.decision_function(rows.numbers),
        probes,
        groups,
    )


def _plain_schema(model: object, sample: pd.DataFrame | None) -> Schema:
    widths = [read(getattr(model, name)) for name, read in _WIDTHS.items() if hasattr(model, name)]
    if sample is None and not widths:
        raise ValueError(
            f"Pass sample=: {type(model).__name__} does not say how many features it takes."
        )
    if sample is not None and widths and sample.shape[1] != widths[0]:
        raise ValueError(
            f"sample has {sample.shape[1]} columns, but the model was fitted on {widths[0]}."
        )
    names = tuple(range(widths[0])) if sample is None else names_of(sample)
    return Schema(
        tuple(map(Number, names)), names, is_array=sample is None or not has_names(sample)
    )
