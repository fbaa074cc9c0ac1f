"""The one way from a table to fitted state.

table -> encode -> [choose the context] -> features -> model -> adjustments
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyod_context.fitting.calibration import calibrate
from pyod_context.fitting.emphasis import named_in, with_emphasis
from pyod_context.fitting.features import fit_features
from pyod_context.fitting.fields import NumberField, standard
from pyod_context.fitting.lesson import FittedModel, Lesson
from pyod_context.fitting.selection import Contest, Selection
from pyod_context.scoring.fitted import FittedState, Method
from pyod_context.table.expectations import Expectation
from pyod_context.table.frames import Name, Names, Table, as_frame, names_of, resolve
from pyod_context.table.inference import infer_schema
from pyod_context.table.schema import Encoded, Schema

MIN_ROWS = 10
"""With fewer, nothing is left to learn from once some are held out."""

_HELD_OUT_SHARE, _HELD_OUT_ROWS = 0.15, (4, 5_000)
"""Few enough to cost the model little. A width needs 4 rows, and gains nothing past 5,000."""


@dataclass(frozen=True)
class Plan:
    """A detector's choices at each step.

    Attributes
    ----------
    holds_out
        Whether some rows are kept from the model. The published methods train on all, and trust a
        context however it was found.
    choose
        What picks one of `candidates`, where no `context` is named.
    """

    fit_model: Callable[[Lesson], FittedModel]
    calibration: Method
    holds_out: bool
    categorical: Names
    numeric: Names
    ignore: Names
    number_field: NumberField = standard
    context: Names = None
    candidates: Names = None
    direction: Mapping[Name, str] | None = None
    column_weights: Mapping[Name, float] | None = None
    choose: Callable[[Contest], Selection] | None = None

    def fit(
        self, table: Table, validation: Table | None, rng: np.random.Generator
    ) -> tuple[FittedState, np.ndarray]:
        """Return also the training rows' scores."""
        frame = _enough_rows(as_frame(table), "X")
        named = resolve(self.context, names_of(frame), "context")
        schema = infer_schema(
            frame,
            context=named,
            categorical=self.categorical,
            numeric=self.numeric,
            ignore=self.ignore,
        )
        train = schema.encode(schema.select(frame))
        fresh = (
            None if validation is None else encode_to_calibrate(schema, validation, "validation")
        )
        context, losses = Selection(named)
        if self.choose:
            contest = Contest(schema, train, fresh, self._among(schema), self.number_field, rng)
            context, losses = self.choose(contest)

        schema = schema.with_gaps(but=context)
        trusts = bool(named or (context and not self.holds_out))
        features = fit_features(schema, train, self.number_field, context, trusts_context=trusts)
        features = with_emphasis(features, self.direction, self.column_weights)
        lesson = Lesson(features, features.compute(train), self._hold_out(len(frame), rng), rng)
        checked = None if fresh is None else features.compute(fresh)
        scorer, calibration, scores = calibrate(
            lesson, self.fit_model(lesson), self.calibration, checked
        )
        expected = tuple(Expectation.fit(schema, train, name, context) for name in features.scored)
        return FittedState(scorer, calibration, expected, losses), scores

    def _among(self, schema: Schema) -> list[Name]:
        usable = [column.name for column in schema.columns]
        wanted = resolve(self.candidates, schema.names, "candidates")
        for name in wanted:
            if name not in usable:
                raise ValueError(f"candidates: column {name!r} is ignored or left out.")
        if len(usable) == 1:
            return []
        # A column with a direction or a weight is meant to be judged, and not to judge by.
        judged = [
            named_in(getattr(self, p), schema.names, p) for p in ("direction", "column_weights")
        ]
        listed = usable if self.candidates is None else wanted
        return [name for name in listed if not any(name in names for names in judged)]

    def _hold_out(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        count = np.clip(round(_HELD_OUT_SHARE * n_rows), *_HELD_OUT_ROWS)
        return rng.permutation(n_rows) < count * self.holds_out


def encode_to_calibrate(schema: Schema, table: Table, name: str) -> Encoded:
    blocks = [encoded for _, encoded in schema.blocks(_enough_rows(schema.select(table), name))]
    return Encoded(*map(np.concatenate, zip(*blocks, strict=True)))


def _enough_rows(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    if len(frame) < MIN_ROWS:
        raise ValueError(
            f"{name} has too few rows: {len(frame)} sample(s), and {MIN_ROWS} are needed."
        )
    return frame
