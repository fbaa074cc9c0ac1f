"""Fit a detector on a `Source`, a table that is read in blocks.

A detector's `fit` calls `fit_source`, which has four steps:

1. Draw a random sample, and choose the schema and the features from it.
2. Count all rows into the contexts' statistics.
3. Train and calibrate the model on the sample, with those statistics.
4. With `time=`, learn the history from all rows in order of time.
"""

from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.history.tracks import identifiers_in
from pyod_context.history.walking import Stretch, TrainingLog
from pyod_context.model.calibration import Calibrated
from pyod_context.model.fitted import FittedState
from pyod_context.model.large.sources import Census, Encoder, Source
from pyod_context.model.plan import Fit, FitPlan, encode_to_calibrate
from pyod_context.tables.columns import Category, Number
from pyod_context.tables.frames import Name, Table
from pyod_context.tables.schema import Encoded, Schema
from pyod_context.tables.timeline import Timeline, times_of
from pyod_context.updating.restating import leaving_one_out, restated
from pyod_context.updating.retraining import refit

_MIN_REPEAT_SHARE = 0.1
"""Whole numbers in a context column are IDs if this share of the rows repeat one, as in memory."""


def fit_source(
    plan: FitPlan, source: Source, validation: Table | None, rng: np.random.Generator
) -> Fit:
    """Fit on all rows of `source`. A table that fits in the sample is fitted just as in memory."""
    frame, n_rows = source.sample(deepcopy(rng))
    if len(frame) == n_rows:
        return plan.fit(frame, validation, rng)
    share = len(frame) / n_rows
    schema = plan.schema_of(frame)
    frame = schema.select(frame)
    schema = _with_named_ids(schema, frame, plan, share)
    rows = schema.encode(frame)
    timeline = plan.timeline_of(schema, frame)
    times = times_of(timeline, frame)
    identifiers = identifiers_in(schema, frame)
    del frame

    state = _with_all_rows_counted(plan.fit_rows(schema, rows, validation, rng).state, source)
    validation_rows = (
        None if validation is None else encode_to_calibrate(state.schema, validation, "")
    )
    calibrated = refit(plan, state, rows, rng, validation=validation_rows)
    sample = Stretch(rows, times, calibrated.scores, np.ones(len(times), bool), identifiers)
    with ExitStack() as stack:
        log = TrainingLog([sample])
        if timeline:
            # Cut the log into stretches that each have about as many rows as the sample.
            stride = max(round(share * len(times)), 1)
            cuts = np.sort(times)[::stride][1:]
            encode = _encoder(timeline, calibrated, rows, share)
            log = stack.enter_context(source.log(calibrated.state.schema, encode, cuts, rng))
            sample = log.judged()
        fit = plan.finish(calibrated, sample, timeline, log, validation, rng)
    return fit._replace(experience=fit.experience.as_sample_of(fit.state, n_rows))


def _with_named_ids(schema: Schema, sample: pd.DataFrame, plan: FitPlan, share: float) -> Schema:
    """Return the schema with each numeric context column that holds IDs turned into a category.

    Customer numbers that recur in the whole table may seldom do so in a sample, so the required
    share of repeats is multiplied by the sample's `share` of the rows.
    """

    def recurs(name: Name) -> bool:
        numbers = pd.Series(schema[name].encode(sample[name])).dropna()
        return not np.any(numbers % 1) and numbers.duplicated().mean() >= _MIN_REPEAT_SHARE * share

    named = plan.named_context(schema.names)
    ids = [name for name in named if type(schema[name]) is Number and recurs(name)]
    columns = (
        Category(c.name, ()).extended(sample[c.name], gaps=False) if c.name in ids else c
        for c in schema.columns
    )
    return replace(schema, columns=tuple(columns))


def _with_all_rows_counted(state: FittedState, source: Source) -> FittedState:
    """Return `state` with the statistics and group sizes of all rows in place of the sample's."""
    features, census = source.count(state.scorer.features, Census.of_no_rows(state))
    state = restated(state, features, census.statistics)
    calibration = replace(state.calibration, groups=census.groups, group_rows=census.group_rows)
    return replace(state, calibration=calibration)


def _encoder(timeline: Timeline, calibrated: Calibrated, sample: Encoded, share: float) -> Encoder:
    """Return a function that encodes and scores a block of rows as a `Stretch`.

    It marks a random `share` of the rows as `is_judged`: the sample whose history is scored too.
    """
    schema = calibrated.state.schema
    score = _out_of_sample_scorer(calibrated, sample)

    def encode(table: pd.DataFrame, rng: np.random.Generator) -> Stretch:
        frame = schema.select(table)
        rows = schema.encode(frame)
        is_sampled = rng.random(len(table)) < share
        times = times_of(timeline, frame)
        identifiers = identifiers_in(schema, frame)
        return Stretch(rows, times, score(rows), is_sampled, identifiers)

    return encode


def _out_of_sample_scorer(
    calibrated: Calibrated, sample: Encoded
) -> Callable[[Encoded], np.ndarray]:
    """Return a function that scores rows which are already counted as if they were new.

    It leaves each row out of the counts, and then maps the score by its quantile onto the sample's
    out-of-fold scores.
    """
    scorer = leaving_one_out(calibrated.state)
    leave_one_out = np.sort(scorer.compute(sample).scores)
    out_of_fold = np.sort(calibrated.scores)

    def score(rows: Encoded) -> np.ndarray:
        scores = scorer.compute(rows).scores
        return scores + np.interp(scores, leave_one_out, out_of_fold - leave_one_out)

    return score
