"""The pipeline that every detector shares.

    table -> encode -> [choose context] -> raw score -> calibrate per context -> score, label

A detector supplies `_fit_model`, and knows nothing of DataFrames or thresholds.
"""

import os
from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pyod_context.calibration.pipeline import Method, Pipeline
from pyod_context.calibration.thresholds import Contamination, check_contamination, threshold
from pyod_context.detectors.conventions import PyodConventions
from pyod_context.detectors.parameters import check_choice
from pyod_context.features.fields import Binned, Scaled
from pyod_context.features.layout import Layout, Rows
from pyod_context.features.model import Fitted
from pyod_context.selection import Selection, by_counts
from pyod_context.table.frames import Name, Names, Table, as_frame, names_of, resolve
from pyod_context.table.inference import infer_schema
from pyod_context.table.reasons import top_reasons
from pyod_context.table.schema import Encoded, Schema
from pyod_context.table.usual import Usual

STATE_VERSION = 1
"""Of a pickled detector. Raise it when fitted state changes, and migrate in `__setstate__`."""

MIN_ROWS = 10
_HELD_OUT_SHARE = 0.15
_HELD_OUT_ROWS = (4, 5_000)


@dataclass(kw_only=True, eq=False, repr=False)
class Detector(PyodConventions):
    """A detector without a context. docs/reference.md describes its parameters and attributes."""

    contamination: Contamination = 0.1
    categorical: Names = None
    numeric: Names = None
    ignore: Names = None
    calibration: Method = "held_out"
    random_state: int | np.random.RandomState | np.random.Generator | None = None

    def fit(self, X: Table, y: object = None, *, validation: Table | None = None) -> Self:
        """Learn what is normal. If this fails, the detector stays as it was.

        Parameters
        ----------
        X : table
            A pandas, Polars or Arrow table, a 2-D array or a list of rows.
        y : ignored
        validation : table, optional
            Clean rows to choose the context and to calibrate on. Without them, rows of X serve.
        """
        self._check_parameters()
        rng = _generator(self.random_state)
        frame = as_frame(X)
        _require_rows(frame, "X")
        named = self._named_context(names_of(frame))
        overrides = {
            "categorical": self.categorical,
            "numeric": self.numeric,
            "ignore": self.ignore,
        }
        schema = infer_schema(frame, context=named, **overrides)
        train = schema.encode(schema.select(frame))
        fresh = None if validation is None else _encode(schema, validation, "validation")

        selection = self._select(schema, train, fresh, rng)
        context = selection.context if selection else named
        # Under King et al.'s rule every context is a given, however it was found.
        is_given = bool(context) and (selection is None or self.calibration != "held_out")
        layout = Layout.fit(schema, train, self._number_field, context, is_given)
        rows, held_out = layout(train), self._hold_out(len(frame), rng)
        fitted = self._fit_model(layout, rows, held_out, rng)
        pipeline, scores = Pipeline.fit(
            layout,
            fitted,
            self.calibration,
            rows,
            held_out,
            None if fresh is None else layout(fresh),
        )

        state = self._thresholded(pipeline, scores, self.contamination) | {
            "_usual": tuple(Usual.fit(schema, train, name, context) for name in layout.scored),
            "context_": context,
            "columns_": schema.describe(),
            "n_features_in_": len(schema.names),
        }
        if selection:
            state["context_scores_"] = selection.scores
        if all(isinstance(name, str) for name in schema.names):
            state["feature_names_in_"] = np.array(schema.names, object)
        self.__dict__ = {k: v for k, v in vars(self).items() if not k.endswith("_")} | state
        return self

    def recalibrate(
        self, X: Table | None = None, contamination: Contamination | None = None
    ) -> Self:
        """Set new thresholds without training again.

        With `X`, each context's scale comes from those rows, and `decision_scores_` and `labels_`
        describe them. With `contamination`, that rule holds until the next `fit`.
        """
        pipeline, scores = self._fitted(), self.decision_scores_
        rule = self._rule if contamination is None else contamination
        check_contamination(rule)
        if X is not None:
            layout = pipeline.layout
            pipeline, scores = pipeline.recalibrate(layout(_encode(layout.schema, X, "X")))
        self.__dict__.update(self._thresholded(pipeline, scores, rule))
        return self

    def decision_function(self, X: Table) -> np.ndarray:
        """Each row's score, on one scale across contexts. Higher is more anomalous."""
        return self._each_block(self._columns_of(X), lambda rows: self._pipeline(rows).raw)

    def raw_score(self, X: Table) -> np.ndarray:
        """Each row's score before calibration: the units of `context_thresholds_`."""
        return self._each_block(self._columns_of(X), self._pipeline.raw_score)

    def explain(self, X: Table) -> pd.DataFrame:
        """How surprising each cell is: a row for each row, a column for each scored column."""
        frame = self._columns_of(X)
        return pd.DataFrame(self._cells(frame), frame.index, list(self._pipeline.layout.scored))

    def reasons(self, X: Table, top: int = 3) -> pd.DataFrame:
        """Each row's `top` most surprising cells, with what was expected in its context."""
        frame = self._columns_of(X)
        return top_reasons(
            self._pipeline.layout.schema, self._usual, frame, self._cells(frame), top
        )

    def to_onnx(
        self,
        path: str | os.PathLike[str],
        *,
        inputs: Literal["raw", "encoded"] = "raw",
        sample: Table | None = None,
    ) -> None:
        """Write one ONNX file, thresholds inside. See `pyod_context.to_onnx`."""
        from pyod_context.export import to_onnx

        to_onnx(self, path, inputs=inputs, sample=sample)

    @property
    def context_thresholds_(self) -> pd.DataFrame:
        """Each calibration group, its `n_rows`, and its `threshold` in units of `raw_score`."""
        return self._fitted().thresholds(self.threshold_)

    @abstractmethod
    def _fit_model(
        self, layout: Layout, rows: Rows, held_out: np.ndarray, rng: np.random.Generator
    ) -> Fitted:
        """Fit on `rows`. Those marked `held_out` may count in statistics, but not be learned."""

    def _number_field(self, name: Name, numbers: np.ndarray) -> Scaled | Binned:
        return Scaled.standard(name, numbers)

    def _named_context(self, names: tuple[Name, ...]) -> tuple[Name, ...]:
        return ()

    def _select(
        self, schema: Schema, train: Encoded, validation: Encoded | None, rng: np.random.Generator
    ) -> Selection | None:
        return None

    def _threshold(self, scores: np.ndarray, synthetic: np.ndarray, rule: Contamination) -> float:
        return threshold(scores, rule)

    def _check_parameters(self) -> None:
        check_contamination(self.contamination)
        check_choice("calibration", self.calibration, ("held_out", "max", None))

    def _hold_out(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        count = np.clip(round(_HELD_OUT_SHARE * n_rows), *_HELD_OUT_ROWS)
        return rng.permutation(n_rows) < (count if self.calibration == "held_out" else 0)

    def _thresholded(
        self, pipeline: Pipeline, scores: np.ndarray, rule: Contamination
    ) -> dict[str, Any]:
        cut = self._threshold(scores, pipeline.synthetic_scores(), rule)
        labels = (scores > cut).astype(int)
        share = float(rule) if isinstance(rule, Real) else float(labels.mean())
        return {
            "_pipeline": pipeline,
            "_rule": rule,
            "decision_scores_": scores,
            "threshold_": cut,
            "labels_": labels,
            "contamination_": max(share, 1.5 / len(scores)),
            # PyOD's own names, which its ensembles read.
            "_classes": 2,
            "_mu": scores.mean(),
            "_sigma": scores.std(),
        }

    def _fitted(self) -> Pipeline:
        check_is_fitted(self, "_pipeline")
        return self._pipeline

    def _columns_of(self, X: Table) -> pd.DataFrame:
        return self._fitted().layout.schema.select(X)

    def _cells(self, frame: pd.DataFrame) -> np.ndarray:
        width = len(self._pipeline.layout.scored)
        return self._each_block(frame, lambda rows: self._pipeline(rows).cells, width)

    def _each_block(
        self, frame: pd.DataFrame, score: Callable[[Rows], np.ndarray], *width: int
    ) -> np.ndarray:
        layout, result = self._pipeline.layout, np.empty((len(frame), *width))
        for block, encoded in layout.schema.blocks(frame):
            result[block] = score(layout(encoded))
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "state_version": STATE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("state_version")
        if version > STATE_VERSION:
            raise ValueError(
                f"This detector was saved with state version {version}, newer than this release "
                f"reads ({STATE_VERSION}). Upgrade pyod_context."
            )
        self.__dict__.update(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class ContextualDetector(Detector):
    """A detector that takes a context, or chooses one."""

    context: Names | Literal["auto"] = "auto"
    candidates: Names = None

    def _named_context(self, names: tuple[Name, ...]) -> tuple[Name, ...]:
        return () if self._chooses else resolve(self.context, names, "context")

    def _select(
        self, schema: Schema, train: Encoded, validation: Encoded | None, rng: np.random.Generator
    ) -> Selection | None:
        if not self._chooses:
            return None
        usable = [column.name for column in schema.columns]
        wanted = (
            usable
            if self.candidates is None
            else resolve(self.candidates, schema.names, "candidates")
        )
        for name in wanted:
            if name not in usable:
                raise ValueError(f"candidates: column {name!r} is ignored or left out.")
        return self._choose(schema, train, validation, [*wanted] if len(usable) > 1 else [], rng)

    def _choose(
        self,
        schema: Schema,
        train: Encoded,
        validation: Encoded | None,
        candidates: list[Name],
        rng: np.random.Generator,
    ) -> Selection:
        return by_counts(schema, train, validation, candidates, rng)

    @property
    def _chooses(self) -> bool:
        return isinstance(self.context, str) and self.context == "auto"


def _generator(
    seed: int | np.random.RandomState | np.random.Generator | None,
) -> np.random.Generator:
    """A generator of our own: the caller's is neither used up nor shared."""
    seed = deepcopy(seed)
    return np.random.default_rng(
        seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed
    )


def _require_rows(frame: pd.DataFrame, name: str) -> None:
    if len(frame) < MIN_ROWS:
        raise ValueError(
            f"{name} has too few rows: {len(frame)} sample(s), and {MIN_ROWS} are needed."
        )


def _encode(schema: Schema, table: Table, name: str) -> Encoded:
    frame = schema.select(table)
    _require_rows(frame, name)
    blocks = [encoded for _, encoded in schema.blocks(frame)]
    return Encoded(*map(np.concatenate, zip(*blocks, strict=True)))
