"""The one way from a table to fitted state.

table -> encode -> [choose the context] -> features -> model -> adjustments -> [history]
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pyod_context.fitting.calibration import calibrate
from pyod_context.fitting.emphasis import named_in, with_emphasis
from pyod_context.fitting.features import fit_features
from pyod_context.fitting.fields import NumberField, standard
from pyod_context.fitting.history.incidents import judge, thresholded_on
from pyod_context.fitting.history.learning import fit_history
from pyod_context.fitting.leaving_out import find_clock, hold_out, periods_of
from pyod_context.fitting.lesson import FittedModel, Lesson
from pyod_context.fitting.selection import Contest, Selection
from pyod_context.scoring.features import Features
from pyod_context.scoring.fitted import FittedState, Method
from pyod_context.table.expectations import Expectation
from pyod_context.table.frames import Name, Names, Table, as_frame, names_of, resolve
from pyod_context.table.inference import infer_schema
from pyod_context.table.schema import Encoded, Schema
from pyod_context.table.time import timeline_of

MIN_ROWS = 10
"""With fewer, nothing is left to learn from once some are held out."""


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
    time: Name | None = None
    entities: Names = None
    direction: Mapping[Name, str] | None = None
    column_weights: Mapping[Name, float] | None = None
    choose: Callable[[Contest], Selection] | None = None

    def fit(
        self, table: Table, validation: Table | None, rng: np.random.Generator
    ) -> tuple[FittedState, np.ndarray]:
        """Return also the training rows' scores."""
        frame = _enough_rows(as_frame(table), "X")
        named = resolve(self.context, names_of(frame), "context")
        time, entities = self._time_and_entities(names_of(frame))
        schema = infer_schema(
            frame,
            context=named,
            categorical=self.categorical,
            numeric=self.numeric,
            ignore=self.ignore,
            time=time,
            entities=entities,
        )
        train = schema.encode(frame := schema.select(frame))
        fresh = (
            None if validation is None else encode_to_calibrate(schema, validation, "validation")
        )
        context, losses = Selection(named)
        if self.choose:
            among = [name for name in self._among(schema) if name not in time]
            contest = Contest(schema, train, fresh, among, self.number_field, rng)
            context, losses = self.choose(contest)

        schema = schema.with_gaps(but=context)
        trusts = bool(named or (context and not self.holds_out))
        features = fit_features(schema, train, self.number_field, context, trusts_context=trusts)
        features = with_emphasis(features, self.direction, self.column_weights)
        lesson = self._lesson(features, train, time, rng)
        checked = None if fresh is None else features.compute(fresh)
        fitted = self.fit_model(lesson)
        scorer, calibration, scores = calibrate(lesson, fitted, self.calibration, checked)
        expected = tuple(Expectation.fit(schema, train, name, context) for name in features.scored)
        state = FittedState(scorer, calibration, expected, losses)
        if not time:
            return state, scores
        twins = lesson.rows.take(np.zeros(2, int))
        trifle = np.ptp(scorer.adjust(np.array([0, fitted.resolution]), twins))
        timeline = timeline_of(schema[time[0]], frame[time[0]])
        history, training = fit_history(features, frame, timeline, entities, scores, trifle)
        alone = calibration.validation_scores
        judged = judge(history, schema, validation, alone) if len(alone) else training
        return thresholded_on(replace(state, history=history), judged), training.scores

    def _time_and_entities(
        self, names: tuple[Name, ...]
    ) -> tuple[tuple[Name, ...], tuple[Name, ...]]:
        time, entities = (resolve(getattr(self, p), names, p) for p in ("time", "entities"))
        if len(time) > 1:
            raise ValueError(f"time must be one column, got {self.time!r}.")
        if entities and not time:
            raise ValueError(
                "Entities have a history only in time: name the column that orders the rows in "
                "time=. Without one, name identifiers in categorical=."
            )
        return time, entities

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

    def _lesson(
        self, features: Features, rows: Encoded, time: tuple[Name, ...], rng: np.random.Generator
    ) -> Lesson:
        """Even without `time`, a table with a clock is taken for a log."""
        schema, n_rows = features.schema, len(rows.codes)
        times = None
        if self.holds_out:
            times = schema.cells(rows, time[0]) if time else find_clock(schema, rows)
        held_out = hold_out(n_rows, times, rng) & self.holds_out
        periods = None if times is None else periods_of(times)
        return Lesson(features, features.compute(rows), held_out, rng, periods)


def encode_to_calibrate(schema: Schema, table: Table, name: str) -> Encoded:
    blocks = [encoded for _, encoded in schema.blocks(_enough_rows(schema.select(table), name))]
    return Encoded(*map(np.concatenate, zip(*blocks, strict=True)))


def _enough_rows(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    if len(frame) < MIN_ROWS:
        raise ValueError(
            f"{name} has too few rows: {len(frame)} sample(s), and {MIN_ROWS} are needed."
        )
    return frame
