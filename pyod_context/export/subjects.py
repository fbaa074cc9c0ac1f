"""The two kinds of thing that can be exported, behind one face."""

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
from pyod_context.export.float32 import Centred, centre_of, on_reduced_rows, reductions_for
from pyod_context.export.graph import Graph
from pyod_context.export.interface import continue_in_64_bits, history_inputs, history_outputs
from pyod_context.export.probes import probe_features, probe_numbers, settle_ties
from pyod_context.model.relative import EmpiricalCdfs, RelativeModel, is_tail_detector
from pyod_context.model.scorer import Itemised
from pyod_context.model.thresholds import cut_below
from pyod_context.review.description import Description, lift_in, lifts_among
from pyod_context.review.drift import Profile
from pyod_context.runtime.engines import probe_history
from pyod_context.runtime.format import CELLS, PARTS, PAST
from pyod_context.runtime.reductions import Reduction
from pyod_context.tables.columns import Number
from pyod_context.tables.frames import Table, as_frame, has_names, names_of
from pyod_context.tables.schema import Encoded, Schema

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

_WITH_STEPS = "COPOD", "ECOD", "HBOS", "IForest", "LODA", "LOF"
"""The plain models whose score is a step function of a row."""


@dataclass(frozen=True)
class Subject:
    """A fitted model as the exporter needs it.

    Attributes
    ----------
    record
        Adds the model to a graph, and returns its outputs: "score", and any others.
    compute
        The same in Python, which the graph must match.
    probes
        Rows to compare the two on.
    score_size
        The largest absolute score of a training row.
    reductions
        The rule for each column of the input `numbers` in the float32 form.
    has_steps
        Whether a score jumps where a value crosses a tree's split or a bin's edge.
    reading
        What the command line was told about the training files.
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
    converter_for(type(model))
    return _of_ours(model) if has_fitted_state(model) else _of_plain_model(model, sample)


def _of_ours(detector: Any) -> Subject:
    state, threshold = detector._fitted_state(), detector.threshold_
    scorer, history = state.scorer, state.history

    def own(scored: Itemised) -> dict[str, Any]:
        return {"score": scored.scores, "contributions": scored.cells.astype(np.float32)}

    def of_history(rows: Encoded, scored: Itemised, given: dict[str, Array]) -> dict[str, Array]:
        names = scorer.part_names
        lift = lift_in(scored.parts, names) if lifts_among(names) else np.zeros(1)
        return history_outputs(history, state.schema, rows, scored.scores, lift, given)

    def record(graph: Graph, rows: Encoded) -> dict[str, Array]:
        is_32_bit, features = graph.is_32_bit, scorer.features
        if is_32_bit:
            features, rows = on_reduced_rows(features, rows)
        scored = replace(scorer, features=features).itemise(rows)
        known = np.append(detector.decision_scores_, state.calibration.validation_scores)
        scored = scored._replace(scores=settle_ties(scored.scores, known, threshold))
        found = own(scored) | {PARTS: scored.parts}
        if history:
            if is_32_bit:
                rows = continue_in_64_bits(graph, state.schema, rows)
            found |= of_history(rows, scored, history_inputs(history, graph))
            # An event whose past adds next to nothing keeps the label that it has alone.
            found["score"] = settle_ties(found["score"], known, threshold)
        return found

    def compute(rows: Encoded) -> dict[str, Array]:
        found = own(scored := scorer.compute_itemised(rows))
        if history:
            found |= of_history(rows, scored, probe_history(history, len(rows.codes)))
            del found[CELLS], found[PAST]
        return found

    kept = detector._experience
    return Subject(
        _name(detector),
        state.description,
        threshold,
        record,
        compute,
        probe_features(scorer.features, kept and kept.sample.rows),
        state.context_thresholds(threshold),
        float(np.abs(detector.decision_scores_).max()),
        reductions_for(scorer.features),
        isinstance(scorer.model, RelativeModel),
        detector._profiles(),
        detector._reading,
    )


def _of_plain_model(model: Any, sample: Table | None) -> Subject:
    """PyOD keeps no column names, so they come from `sample` if it has any."""
    if getattr(model, "decision_scores_", None) is None:
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet.")
    schema = _plain_schema(model, None if sample is None else as_frame(sample))
    score, known, threshold = (
        model.decision_function,
        model.decision_scores_,
        float(model.threshold_),
    )
    if is_tail_detector(model):
        known = (score := EmpiricalCdfs.like(model, model.X_train))(
            np.asarray(model.X_train, float)
        )
    # PyThresh cuts on a scale of its own. A tail detector scores a lone row a little apart, which
    # would move a whole tie across.
    is_tied = is_tail_detector(model) and np.sum(model.decision_scores_ == threshold) > 1
    if is_tied or not isinstance(model.contamination, Real):
        threshold = cut_below(known, int(np.sum(model.labels_)))

    centre = centre_of(partial(convert, model), len(schema.columns))

    def record(graph: Graph, rows: Encoded) -> dict[str, Any]:
        scores = settle_ties(scores_of(rows.numbers), known, threshold)
        return {"score": scores, PARTS: reshape_rows(scores, 1)}

    def scores_of(x: Any) -> Any:
        if any(kind.__module__ == "pyod.models.iforest" for kind in type(model).__mro__):
            return convert(model, x)
        # PyOD refuses such rows. A graph cannot, so it gives NaN and not a plausible score.
        finite = abs(x) < np.inf
        complete = finite.astype(np.float32).sum(axis=1) == len(schema.columns)
        x = finite.select(x, 0)
        scores = convert(model, Centred(x, centre) if x.graph.is_32_bit else x)
        return complete.select(scores, np.nan)

    return Subject(
        _name(model),
        Description(schema),
        threshold,
        record,
        lambda rows: {"score": score(rows.numbers)},
        probe_numbers(centre, model),
        pd.DataFrame({"n_rows": [len(model.decision_scores_)], "threshold": [threshold]}),
        float(np.abs(known).max()),
        tuple(Reduction("linear", place, float(value)) for place, value in enumerate(centre)),
        has_steps=type(model).__name__ in _WITH_STEPS,
    )


def _name(model: object) -> str:
    base = getattr(model, "base_estimator", None) if has_fitted_state(model) else None
    return type(model).__name__ + (f"({_name(base)})" if base else "")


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
