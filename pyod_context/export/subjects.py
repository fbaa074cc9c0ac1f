"""Describe a fitted model for the exporter, whether it is one of ours or a plain PyOD model.

`writer.py` calls `subject_of`, and from then on works only with the `Subject` that it returns.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError

from pyod_context.export.arrays import Array, reshape_rows
from pyod_context.export.converters import convert, converter_for, has_fitted_state
from pyod_context.export.float32 import (
    Centred,
    centre_of,
    on_reduced_rows,
    reductions_for,
    with_splits_cleared,
)
from pyod_context.export.graph import Graph
from pyod_context.export.interface import continue_in_64_bits, history_inputs, history_outputs
from pyod_context.export.probes import probe_features, probe_numbers, settle_ties
from pyod_context.model.relative import EmpiricalCdfs, RelativeModel, is_ecod_or_copod
from pyod_context.model.scorer import Itemised
from pyod_context.model.thresholds import cut_below
from pyod_context.review.description import Description, lift_indices, total_lift
from pyod_context.review.drift import Profile
from pyod_context.runtime.engines import probe_history
from pyod_context.runtime.format import CELLS, PARTS, PAST
from pyod_context.runtime.reductions import Reduction
from pyod_context.tables.columns import Number
from pyod_context.tables.frames import Table, as_frame, has_names, names_of
from pyod_context.tables.schema import Encoded, Schema

# PyOD has no one attribute for the number of features. Each of these reveals it for some models.
_WIDTH_READERS: dict[str, Callable[[Any], int]] = {
    "n_features_in_": int,
    "feature_size": int,
    "detector_": lambda inner: inner.n_features_in_,
    "neigh_": lambda inner: inner.n_features_in_,
    "X_train": lambda rows: rows.shape[1],
    "projections_": lambda rows: rows.shape[1],
    "hist_": lambda hist: len(hist) if isinstance(hist, list) else hist.shape[1],
}

_DISCONTINUOUS_MODELS = "COPOD", "ECOD", "HBOS", "IForest", "LODA", "LOF"
"""The plain PyOD models whose score jumps as a row's values change."""


@dataclass(frozen=True)
class Subject:
    """Everything that the exporter needs from a fitted model.

    Attributes
    ----------
    record
        Adds the model to a graph, and returns its output tensors by name, "score" among them.
    compute
        Returns the same outputs in Python, which the graph must match.
    probes
        The rows on which to compare the graph with Python, if the user gives no sample.
    score_size
        The largest absolute score of a training row.
    reductions
        The rule for each column of the input `numbers` in the float32 form.
    has_steps
        Whether a score jumps where a value crosses a tree's split or a bin's edge.
    profiles
        The training distribution of each column, against which drift is measured.
    reading
        The options with which the command line read the training files.
    """

    name: str
    description: Description
    threshold: float
    record: Callable[[Graph, Encoded], dict[str, Any]]
    compute: Callable[[Encoded], dict[str, Array]]
    probes: Encoded
    context_thresholds: pd.DataFrame
    score_size: float
    reductions: tuple[Reduction, ...]
    has_steps: bool
    profiles: tuple[Profile, ...] = ()
    reading: dict[str, Any] | None = None


def subject_of(model: Any, sample: Table | None) -> Subject:
    """Return a fitted model as a `Subject`, or raise `TypeError` if its class has no converter."""
    converter_for(type(model))
    return _of_ours(model) if has_fitted_state(model) else _of_plain_model(model, sample)


def _of_ours(detector: Any) -> Subject:
    state = detector._fitted_state()
    threshold = detector.threshold_
    scorer, history = state.scorer, state.history

    def row_outputs(scored: Itemised) -> dict[str, Any]:
        return {"score": scored.scores, "contributions": scored.cells.astype(np.float32)}

    def event_outputs(rows: Encoded, scored: Itemised, given: dict[str, Array]) -> dict[str, Array]:
        names = scorer.part_names
        lift = total_lift(scored.parts, names) if lift_indices(names) else np.zeros(1)
        return history_outputs(history, state.schema, rows, scored.scores, lift, given)

    def record(graph: Graph, rows: Encoded) -> dict[str, Array]:
        is_32_bit = graph.is_32_bit
        features = scorer.features
        if is_32_bit:
            features, rows = on_reduced_rows(features, rows)
        kept = detector._experience and detector._experience.sample.rows
        recorded = with_splits_cleared(scorer, kept) if is_32_bit and kept else scorer
        scored = replace(recorded, features=features).itemise(rows)
        known = np.append(detector.decision_scores_, state.calibration.validation_scores)
        scored = scored._replace(scores=settle_ties(scored.scores, known, threshold))
        outputs = row_outputs(scored) | {PARTS: scored.parts}
        if history:
            if is_32_bit:
                rows = continue_in_64_bits(graph, state.schema, rows)
            outputs |= event_outputs(rows, scored, history_inputs(history, graph))
            # If history adds almost nothing to a tied score, the event keeps its row's label.
            outputs["score"] = settle_ties(outputs["score"], known, threshold)
        return outputs

    def compute(rows: Encoded) -> dict[str, Array]:
        scored = scorer.compute_itemised(rows)
        outputs = row_outputs(scored)
        if history:
            outputs |= event_outputs(rows, scored, probe_history(history, len(rows.codes)))
            del outputs[CELLS], outputs[PAST]
        return outputs

    experience = detector._experience
    return Subject(
        name=_name(detector),
        description=state.description,
        threshold=threshold,
        record=record,
        compute=compute,
        probes=probe_features(scorer.features, experience and experience.sample.rows),
        context_thresholds=state.context_thresholds(threshold),
        score_size=float(np.abs(detector.decision_scores_).max()),
        reductions=reductions_for(scorer.features),
        has_steps=isinstance(scorer.model, RelativeModel),
        profiles=detector._profiles(),
        reading=detector._reading,
    )


def _of_plain_model(model: Any, sample: Table | None) -> Subject:
    """Describe a plain PyOD model. PyOD keeps no column names, so any come from `sample`."""
    if getattr(model, "decision_scores_", None) is None:
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet.")
    schema = _plain_schema(model, None if sample is None else as_frame(sample))
    score = model.decision_function
    known = model.decision_scores_
    threshold = float(model.threshold_)
    if is_ecod_or_copod(model):
        # PyOD's ECOD and COPOD pool each batch with the training rows, which a graph cannot.
        score = EmpiricalCdfs.like(model, model.X_train)
        known = score(np.asarray(model.X_train, float))
    # In two cases the threshold is derived from the labels. PyThresh's is on a different scale from
    # the scores. And the scores above differ slightly from PyOD's, which would flip the label of
    # all rows that tie at the threshold.
    is_tied = is_ecod_or_copod(model) and np.sum(model.decision_scores_ == threshold) > 1
    if is_tied or not isinstance(model.contamination, Real):
        threshold = cut_below(known, int(np.sum(model.labels_)))

    centre = centre_of(partial(convert, model), len(schema.columns))

    def record(graph: Graph, rows: Encoded) -> dict[str, Any]:
        scores = settle_ties(scores_of(rows.numbers), known, threshold)
        return {"score": scores, PARTS: reshape_rows(scores, 1)}

    def scores_of(x: Any) -> Any:
        if any(kind.__module__ == "pyod.models.iforest" for kind in type(model).__mro__):
            return convert(model, x)
        # PyOD raises on a row that is not finite. A graph cannot raise, so it scores NaN.
        finite = abs(x) < np.inf
        complete = finite.astype(np.float32).sum(axis=1) == len(schema.columns)
        x = finite.select(x, 0)
        scores = convert(model, Centred(x, centre) if x.graph.is_32_bit else x)
        return complete.select(scores, np.nan)

    n_rows = len(model.decision_scores_)
    return Subject(
        name=_name(model),
        description=Description(schema),
        threshold=threshold,
        record=record,
        compute=lambda rows: {"score": score(rows.numbers)},
        probes=probe_numbers(centre, model),
        context_thresholds=pd.DataFrame({"n_rows": [n_rows], "threshold": [threshold]}),
        score_size=float(np.abs(known).max()),
        reductions=tuple(Reduction("linear", i, float(value)) for i, value in enumerate(centre)),
        has_steps=type(model).__name__ in _DISCONTINUOUS_MODELS,
    )


def _name(model: object) -> str:
    """Return a model's class name, with any base detector's, as in "ContextWrapper(KNN)"."""
    base = getattr(model, "base_estimator", None) if has_fitted_state(model) else None
    return type(model).__name__ + (f"({_name(base)})" if base else "")


def _plain_schema(model: object, sample: pd.DataFrame | None) -> Schema:
    """Return an all-numeric schema, with the sample's columns or else the model's width."""
    widths = [
        read(getattr(model, name)) for name, read in _WIDTH_READERS.items() if hasattr(model, name)
    ]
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
