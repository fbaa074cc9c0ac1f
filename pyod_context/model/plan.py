"""The one way from a table to fitted state.

table -> encode -> [choose the context] -> features -> model -> adjustments -> [history]
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from pyod_context.history.fitting import Judged, fit_history, judge, tail_scale, thresholded_on
from pyod_context.history.tracks import identifiers_in
from pyod_context.history.walking import Stretch, TrainingLog
from pyod_context.model.calibration import Calibrated, calibrate, calibrate_without_self_support
from pyod_context.model.clocks import find_clock, ranks_of
from pyod_context.model.context_selection import Contest, Selection
from pyod_context.model.feature_fitting import (
    fit_features,
    named_in,
    presence,
    with_emphasis,
    with_month_ends,
    with_shapes,
    without_wandering,
)
from pyod_context.model.features import Features
from pyod_context.model.fields import NumberField, standard
from pyod_context.model.fitted import FittedState, Method
from pyod_context.model.statistics import Statistics
from pyod_context.model.training import FittedModel, Training, fit_statistics
from pyod_context.review.expectations import Expectation
from pyod_context.tables.columns import UNSEEN, Number
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import (
    Name,
    Names,
    Table,
    as_frame,
    listed,
    names_of,
    refuse_index,
    resolve,
)
from pyod_context.tables.inference import infer_schema
from pyod_context.tables.messages import Message
from pyod_context.tables.schema import Encoded, Schema
from pyod_context.tables.time_formats import TimeFormat
from pyod_context.tables.timeline import Timeline, timeline_of, times_of
from pyod_context.updating.experience import Experience

MIN_ROWS = 10
"""With fewer, nothing is left to learn from once some are held out."""

_FAR_APART, _BY_CHANCE = 0.3, 1e-4
"""A mean that is 0.8 deviations off, or a spread four times as wide, is so far."""


class Fit(NamedTuple):
    """What scores, the scores of the training rows, and what it takes to learn more."""

    state: FittedState
    scores: np.ndarray
    experience: Experience


@dataclass(frozen=True)
class FitPlan:
    """A detector's choices at each step.

    Attributes
    ----------
    holds_out
        Whether some rows are kept from the model. The published methods train on all, and trust a
        context however it was found.
    choose
        What picks one of `candidates`, where no `context` is named.
    steady
        The columns that do not wander, if an earlier fit has settled that.
    undated
        A mask of the rows that showed a new habit. Their times would make the calibration expect
        such a change at any moment, so they are spread among the others.
    """

    fit_model: Callable[[Training], FittedModel]
    n_counted: Callable[[Features], int]
    calibration: Method
    holds_out: bool
    categorical: Names
    numeric: Names
    ignore: Names
    text: Names = None
    time_format: TimeFormat = None
    number_field: NumberField = standard
    context: Names = None
    candidates: Names = None
    time: Name | None = None
    entities: Names = None
    direction: Mapping[Name, str] | None = None
    column_weights: Mapping[Name, float] | None = None
    choose: Callable[[Contest], Selection] | None = None
    steady: tuple[Name, ...] | None = None
    undated: np.ndarray | None = None

    def fit(self, table: Table, validation: Table | None, rng: np.random.Generator) -> Fit:
        schema = self.schema_of(frame := _enough_rows(as_frame(table), "X"))
        timeline = self.timeline_of(schema, frame := schema.select(frame))
        rows = schema.encode(frame := schema.with_times_parsed(frame))
        times = times_of(timeline, frame)
        calibrated = self.fit_rows(schema, rows, validation, rng)
        stretch = Stretch(
            rows, times, calibrated.scores, np.ones(len(times), bool), identifiers_in(schema, frame)
        )
        return self.finish(calibrated, stretch, timeline, TrainingLog([stretch]), validation, rng)

    def schema_of(self, frame: pd.DataFrame) -> Schema:
        for wanted in (self.context, self.time, self.entities, self.candidates):
            refuse_index(frame, listed(wanted, names_of(frame)))
        time, entities = self._time_and_entities(names_of(frame))
        return infer_schema(
            frame,
            context=self.named_context(names_of(frame)),
            categorical=self.categorical,
            numeric=self.numeric,
            ignore=self.ignore,
            text=self.text,
            time=time,
            entities=entities,
            time_format=self.time_format,
        )

    def named_context(self, names: tuple[Name, ...]) -> tuple[Name, ...]:
        return resolve(self.context, names, "context")

    def timeline_of(self, schema: Schema, frame: pd.DataFrame) -> Timeline | None:
        time, _ = self._time_and_entities(schema.names)
        return timeline_of(schema[time[0]], frame[time[0]]) if time else None

    def fit_rows(
        self, schema: Schema, rows: Encoded, validation: Table | None, rng: np.random.Generator
    ) -> Calibrated:
        """All that judges a row by itself."""
        fresh = (
            None if validation is None else encode_to_calibrate(schema, validation, "validation")
        )
        if fresh is not None:
            _warn_if_otherwise_scaled(schema, rows, fresh)
        context, losses, is_trusted = Selection(named := self.named_context(schema.names))
        time, _ = self._time_and_entities(schema.names)
        if self.choose:
            # History follows a context's actors. Where there are none, the clock may be it.
            among = [n for n in self._among(schema) if n not in time or not schema.categories]
            context, losses, is_trusted = self.choose(
                Contest(schema, rows, fresh, among, self.number_field, rng)
            )

        schema = schema.with_gaps(but=context)
        is_chosen = bool(context and not named and self.holds_out)
        trusts = bool(context and (is_trusted or not is_chosen))
        features = fit_features(schema, rows, self.number_field, context, trusts_context=trusts)
        features = replace(features, is_chosen=is_chosen)
        features = with_emphasis(features, self.direction, self.column_weights)
        if time and self.holds_out:
            features = without_wandering(features, rows, time[0], self.steady)
        if self.holds_out:
            times = self._times(schema, rows)
            ranks = np.arange(len(rows.codes)) if times is None else ranks_of(times)
            features = with_shapes(features, rows, ranks, reshapes=self.number_field is standard)
        if time and self.holds_out:
            features = with_month_ends(features, rows, time[0])
        calibrated = self.fit_and_calibrate(features, rows, fresh, rng)
        expected = tuple(
            Expectation.of_presence(name)
            if features.content == (presence(name),)
            else Expectation.fit(schema, rows, name, features.context)
            for name in features.scored
        )
        state = replace(calibrated.state, expectations=expected, candidate_losses=losses)
        return calibrated._replace(state=state)

    def fit_and_calibrate(
        self,
        features: Features,
        rows: Encoded,
        validation: Encoded | None,
        rng: np.random.Generator,
        totals: Statistics | None = None,
    ) -> Calibrated:
        """Where the rows are a sample, `totals` are the statistics of all rows."""
        schema, computed = features.schema, features.compute(rows)
        times = self._times(schema, rows) if self.holds_out else None
        if times is not None and self.undated is not None and self.undated.any():
            times = np.where(self.undated, rng.permutation(times), times)
        if totals:
            statistics = totals.of_groups(computed.groups)
        else:
            statistics = fit_statistics(features, computed, self.n_counted(features))
        training = Training.of(features, computed, statistics, rng, self.holds_out, times)
        checked = None if validation is None else features.compute(validation)
        fitted = self.fit_model(training)
        if not self.holds_out:
            return calibrate(training, fitted, self.calibration, checked)
        # A sample holds few of the odd rows in the totals, and an update has kept out its own.
        thins = totals is None and self.undated is None
        return calibrate_without_self_support(training, fitted, self.calibration, checked, thins)

    def finish(
        self,
        calibrated: Calibrated,
        own: Stretch,
        timeline: Timeline | None,
        log: TrainingLog,
        validation: Table | None,
        rng: np.random.Generator,
    ) -> Fit:
        """Add any history. The model's `own` rows are those that the `log` wants judged."""
        state, alone, resolution = calibrated
        checked, schema = state.calibration.validation_scores, state.schema
        judged = Judged.alone(alone)
        if timeline:
            features, entities = state.scorer.features, self._time_and_entities(schema.names)[1]
            history, judged = fit_history(
                features, timeline, entities, tail_scale(alone, resolution), own.times, log
            )
            fresh = judge(history, schema, validation, checked) if len(checked) else judged
            state = thresholded_on(replace(state, history=history), fresh)
        experience = Experience.of_fit(state, own, judged, resolution, rng)
        if validation is not None:
            experience = experience.calibrated_on(state, validation)
        return Fit(state, judged.scores, experience)

    def _times(self, schema: Schema, rows: Encoded) -> np.ndarray | None:
        """Return each row's time. Even without `time`, a table with a clock is taken for a log."""
        time, _ = self._time_and_entities(schema.names)
        return schema.cells(rows, time[0]) if time else find_clock(schema, rows)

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
        usable = [column.name for column in schema.columns if column.name in schema.names]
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
        listed = (
            wanted
            if self.candidates is not None
            else [n for n in usable if not isinstance(schema[n], Message)]
        )
        return [name for name in listed if not any(name in names for names in judged)]


def encode_to_calibrate(schema: Schema, table: Table, name: str) -> Encoded:
    rows = schema.encode(frame := _enough_rows(schema.select(table), name))
    schema.warn_of_unseen(frame, np.count_nonzero(rows.codes == UNSEEN, axis=0))
    return rows


def _warn_if_otherwise_scaled(schema: Schema, rows: Encoded, validation: Encoded) -> None:
    """By Kolmogorov and Smirnov's distance, in most columns of numbers."""
    names = [column.name for column in schema.measures if type(column) is Number]
    pairs = ([schema.cells(own, name) for own in (rows, validation)] for name in names)
    tests = [
        ks_2samp(*(x[~np.isnan(x)] for x in pair), method="asymp")
        for pair in pairs
        if _have_numbers(pair)
    ]
    if sum(t.statistic > _FAR_APART and t.pvalue < _BY_CHANCE for t in tests) > len(tests) / 2:
        warn(
            "The numbers of validation are unlike those of X, so the threshold will not suit rows "
            "like X. A Pipeline transforms validation only under transform_input=['validation']."
        )


def _have_numbers(columns: list[np.ndarray]) -> bool:
    return not any(np.isnan(cells).all() for cells in columns)


def _enough_rows(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    if len(frame) < MIN_ROWS:
        raise ValueError(
            f"{name} has too few rows: {len(frame)} sample(s), and {MIN_ROWS} are needed."
        )
    return frame
