"""Fit a detector: the steps that lead from a table to a `FittedState`.

Each estimator in `detectors/` turns its parameters into a `FitPlan` and calls `FitPlan.fit`:

1. Infer the schema and encode the cells (`tables/`).
2. Choose a context, if none is named (`context_selection.py`).
3. Decide which model inputs each column gives (`feature_fitting.py`).
4. Count statistics by context and cut the rows into folds (`training.py`).
5. Fit the detector's own model, which gives raw scores (`FitPlan.fit_model`).
6. Calibrate the raw scores (`calibration.py`). The result is a `Scorer` (`scorer.py`).
7. If the rows are events in time, fit their history (`history/`).

The estimator then sets its threshold (`thresholds.py`). Updates and fits on large tables call the
later steps directly.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from pyod_context.history.fitting import (
    Judged,
    actor_columns,
    fit_history,
    judge,
    tail_scale,
    thresholded_on,
)
from pyod_context.history.tracks import identifiers_in
from pyod_context.history.walking import Stretch, TrainingLog
from pyod_context.model.calibration import (
    Calibrated,
    calibrate,
    calibrate_with_floors,
    without_self_support,
)
from pyod_context.model.clocks import find_clock, ranks_of
from pyod_context.model.context_selection import Selection, SelectionTask
from pyod_context.model.feature_fitting import (
    fit_features,
    named_in,
    presence,
    with_day_of_month,
    with_emphasis,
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
    as_name_list,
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
"""The fewest rows to fit or calibrate on. With fewer, nothing is left to learn from once some are
held out."""

_MIN_KS_DISTANCE = 0.3
"""The Kolmogorov-Smirnov distance at which two samples differ enough to matter. A mean shifted by
0.8 standard deviations gives this distance, and so does a spread four times as wide."""

_MAX_P_VALUE = 1e-4
"""The Kolmogorov-Smirnov p-value below which two samples differ significantly. Small samples can be
far apart by chance."""


class Fit(NamedTuple):
    """The result of a fit: the state that scores, the training scores, and what updates need."""

    state: FittedState
    scores: np.ndarray
    experience: Experience


@dataclass(frozen=True)
class FitPlan:
    """A detector's choices for each step of the fit.

    Attributes that are not listed are the detector's parameters of the same name.

    Attributes
    ----------
    fit_model
        Fits the model that gives raw scores.
    n_counted
        Returns how many leading columns of `Rows.groups` the content is counted by.
    holds_out
        Whether some rows are held out from the model. It is False for the published methods, which
        train on all rows, skip the refinements of the features, and trust a context however it was
        found.
    number_field
        Fits the field through which the model reads a numeric column.
    choose
        Picks one of the `candidates`, if no `context` is named.
    steady
        The numeric columns that do not drift over time, if an earlier fit has settled that.
    undated
        In an update, a mask of the rows that showed a change of behaviour. They get random times,
        which spreads them over all folds. With their true times, the calibration would expect such
        a change at any moment.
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
    choose: Callable[[SelectionTask], Selection] | None = None
    steady: tuple[Name, ...] | None = None
    undated: np.ndarray | None = None

    def fit(self, table: Table, validation: Table | None, rng: np.random.Generator) -> Fit:
        """Run every step of the fit on a table that is held in memory."""
        frame = _require_enough_rows(as_frame(table), "X")
        schema = self.schema_of(frame)
        frame = schema.select(frame)
        timeline = self.timeline_of(schema, frame)
        frame = schema.with_times_parsed(frame)
        rows = schema.encode(frame)
        times = times_of(timeline, frame)

        calibrated = self.fit_rows(schema, rows, validation, rng)

        all_rows = np.ones(len(times), bool)
        stretch = Stretch(rows, times, calibrated.scores, all_rows, identifiers_in(schema, frame))
        return self.finish(calibrated, stretch, timeline, TrainingLog([stretch]), validation, rng)

    def schema_of(self, frame: pd.DataFrame) -> Schema:
        """Infer each column's type, following the roles that the user has named."""
        for wanted in (self.context, self.time, self.entities, self.candidates):
            refuse_index(frame, as_name_list(wanted, names_of(frame)))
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
        """Return the timeline of the `time` column, or None if no time is named."""
        time, entities = self._time_and_entities(schema.names)
        if not time:
            return None
        actor_columns(schema, (*self.named_context(schema.names), *entities))  # It may raise.
        return timeline_of(schema[time[0]], frame[time[0]])

    def fit_rows(
        self, schema: Schema, rows: Encoded, validation: Table | None, rng: np.random.Generator
    ) -> Calibrated:
        """Fit all that scores a row without history: context, features, model and calibration."""
        validation_rows = None
        if validation is not None:
            validation_rows = encode_to_calibrate(schema, validation, "validation")
            _warn_if_scaled_differently(schema, rows, validation_rows)

        named = self.named_context(schema.names)
        context, losses, is_trusted = Selection(named)
        time, _ = self._time_and_entities(schema.names)
        if self.choose:
            # History is kept for the context's actors, so the time column is a candidate only
            # if the table has no categories.
            candidates = [
                name
                for name in self._context_candidates(schema)
                if name not in time or not schema.categories
            ]
            contest = SelectionTask(
                schema, rows, validation_rows, candidates, self.number_field, rng
            )
            context, losses, is_trusted = self.choose(contest)

        schema = schema.with_missing_codes(but=context)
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
            features = with_day_of_month(features, rows, time[0])

        calibrated = self.fit_and_calibrate(features, rows, validation_rows, rng)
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
        """Count the statistics, fit the model and calibrate it, for features that are settled.

        If `rows` is only a sample, pass the statistics of all rows as `totals`.
        """
        computed = features.compute(rows)
        times = self._times(features.schema, rows) if self.holds_out else None
        if times is not None and self.undated is not None and self.undated.any():
            times = np.where(self.undated, rng.permutation(times), times)
        if totals:
            statistics = totals.of_groups(computed.groups)
        else:
            statistics = fit_statistics(features, computed, self.n_counted(features))
        training = Training.of(features, computed, statistics, rng, self.holds_out, times)
        validation_rows = None if validation is None else features.compute(validation)
        fitted = self.fit_model(training)
        if not self.holds_out:
            return calibrate(training, fitted, self.calibration, validation_rows)
        calibrated = calibrate_with_floors(training, fitted, self.calibration, validation_rows)
        # A sample holds too few of the rows that are in the totals to be worth recognising.
        return calibrated if totals else without_self_support(calibrated, training)

    def finish(
        self,
        calibrated: Calibrated,
        model_rows: Stretch,
        timeline: Timeline | None,
        log: TrainingLog,
        validation: Table | None,
        rng: np.random.Generator,
    ) -> Fit:
        """Fit the history, if there is a timeline, and gather what later updates need.

        `model_rows` are the rows that the model was fitted on. They must be the rows that `log`
        marks for scoring.
        """
        state, row_scores, resolution = calibrated
        schema = state.schema
        validation_scores = state.calibration.validation_scores
        judged = Judged.without_history(row_scores)
        if timeline:
            _, entities = self._time_and_entities(schema.names)
            scale = tail_scale(row_scores, resolution)
            history, judged = fit_history(
                state.scorer.features, timeline, entities, scale, model_rows.times, log
            )
            for_threshold = judged
            if len(validation_scores):
                for_threshold = judge(history, schema, validation, validation_scores)
            state = thresholded_on(replace(state, history=history), for_threshold)
        experience = Experience.of_fit(state, model_rows, judged, resolution, rng)
        if validation is not None:
            experience = experience.calibrated_on(state, validation)
        return Fit(state, judged.scores, experience)

    def _times(self, schema: Schema, rows: Encoded) -> np.ndarray | None:
        """Return each row's time, from `time` or else from a column that looks like a clock."""
        time, _ = self._time_and_entities(schema.names)
        return schema.cells(rows, time[0]) if time else find_clock(schema, rows)

    def _time_and_entities(
        self, names: tuple[Name, ...]
    ) -> tuple[tuple[Name, ...], tuple[Name, ...]]:
        """Resolve `time`, to one name or none, and `entities` among the column names."""
        time = resolve(self.time, names, "time")
        entities = resolve(self.entities, names, "entities")
        if len(time) > 1:
            raise ValueError(f"time must be one column, got {self.time!r}.")
        if entities and not time:
            raise ValueError(
                "Entities have a history only in time: name the column that orders the rows in "
                "time=. Without one, name identifiers in categorical=."
            )
        return time, entities

    def _context_candidates(self, schema: Schema) -> list[Name]:
        """Return the columns that may be chosen as the context."""
        usable = [column.name for column in schema.columns if column.name in schema.names]
        wanted = resolve(self.candidates, schema.names, "candidates")
        for name in wanted:
            if name not in usable:
                raise ValueError(f"candidates: column {name!r} is ignored or left out.")
        if len(usable) == 1:
            return []
        if self.candidates is None:
            wanted = tuple(name for name in usable if not isinstance(schema[name], Message))
        # A column with a direction or a weight is meant to be scored, so it cannot be the context.
        directed = named_in(self.direction, schema.names, "direction")
        weighted = named_in(self.column_weights, schema.names, "column_weights")
        return [name for name in wanted if name not in directed and name not in weighted]


def encode_to_calibrate(schema: Schema, table: Table, name: str) -> Encoded:
    """Encode rows to calibrate on, warning of unseen values. Errors call the table `name`."""
    frame = _require_enough_rows(schema.select(table), name)
    rows = schema.encode(frame)
    schema.warn_of_unseen(frame, np.count_nonzero(rows.codes == UNSEEN, axis=0))
    return rows


def _warn_if_scaled_differently(schema: Schema, rows: Encoded, validation: Encoded) -> None:
    """Warn if most numeric columns of `validation` differ from training's, by a KS test."""
    differs = []
    for column in schema.measures:
        if type(column) is not Number:
            continue
        pair = [schema.cells(table, column.name) for table in (rows, validation)]
        samples = [cells[~np.isnan(cells)] for cells in pair]
        if all(len(sample) for sample in samples):
            test = ks_2samp(*samples, method="asymp")
            differs.append(test.statistic > _MIN_KS_DISTANCE and test.pvalue < _MAX_P_VALUE)
    if sum(differs) > len(differs) / 2:
        warn(
            "The numbers of validation are unlike those of X, so the threshold will not suit rows "
            "like X. A Pipeline transforms validation only under transform_input=['validation']."
        )


def _require_enough_rows(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    if len(frame) < MIN_ROWS:
        raise ValueError(
            f"{name} has too few rows: {len(frame)} sample(s), and {MIN_ROWS} are needed."
        )
    return frame
