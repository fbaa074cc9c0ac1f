"""From a source to fitted state.

sample -> schema, features -> count all rows -> train on the sample -> [history of all rows]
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

_REPEATS = 0.1
"""As for a table in memory: whole numbers name contexts if this share of the rows repeat one."""


def fit_source(
    plan: FitPlan, source: Source, validation: Table | None, rng: np.random.Generator
) -> Fit:
    """A table that the sample holds whole is fitted just as in memory."""
    frame, n_rows = source.sample(deepcopy(rng))
    if len(frame) == n_rows:
        return plan.fit(frame, validation, rng)
    schema, share = plan.schema_of(frame), len(frame) / n_rows
    schema = _with_named_ids(schema, frame := schema.select(frame), plan, share)
    rows, timeline = schema.encode(frame), plan.timeline_of(schema, frame)
    times, identifiers = times_of(timeline, frame), identifiers_in(schema, frame)
    del frame

    state = _counted(plan.fit_rows(schema, rows, validation, rng).state, source)
    fresh = None if validation is None else encode_to_calibrate(state.schema, validation, "")
    calibrated = refit(plan, state, rows, rng, validation=fresh)
    own = Stretch(rows, times, calibrated.scores, np.ones(len(times), bool), identifiers)
    with ExitStack() as stack:
        log = TrainingLog([own])
        if timeline:
            cuts = np.sort(times)[:: max(round(share * len(times)), 1)][1:]
            encode = _encoder(timeline, calibrated, rows, share)
            log = stack.enter_context(source.log(calibrated.state.schema, encode, cuts, rng))
            own = log.judged()
        fit = plan.finish(calibrated, own, timeline, log, validation, rng)
    return fit._replace(experience=fit.experience.of_more_rows(fit.state, n_rows))


def _with_named_ids(schema: Schema, sample: pd.DataFrame, plan: FitPlan, share: float) -> Schema:
    """Customer numbers that recur in all rows may hardly do so in a small `share` of them."""

    def recurs(name: Name) -> bool:
        numbers = pd.Series(schema[name].encode(sample[name])).dropna()
        return not np.any(numbers % 1) and numbers.duplicated().mean() >= _REPEATS * share

    named = plan.named_context(schema.names)
    ids = [name for name in named if type(schema[name]) is Number and recurs(name)]
    columns = (
        Category(c.name, ()).extended(sample[c.name], gaps=False) if c.name in ids else c
        for c in schema.columns
    )
    return replace(schema, columns=tuple(columns))


def _counted(state: FittedState, source: Source) -> FittedState:
    """With the statistics of all rows in place of the sample's."""
    features, census = source.count(state.scorer.features, Census.of_no_rows(state))
    state = restated(state, features, census.statistics)
    calibration = replace(state.calibration, groups=census.groups, group_rows=census.group_rows)
    return replace(state, calibration=calibration)


def _encoder(timeline: Timeline, calibrated: Calibrated, sample: Encoded, share: float) -> Encoder:
    schema, alone = calibrated.state.schema, _out_of_sample(calibrated, sample)

    def encode(table: pd.DataFrame, rng: np.random.Generator) -> Stretch:
        rows, is_judged = (
            schema.encode(frame := schema.select(table)),
            rng.random(len(table)) < share,
        )
        times, identifiers = times_of(timeline, frame), identifiers_in(schema, frame)
        return Stretch(rows, times, alone(rows), is_judged, identifiers)

    return encode


def _out_of_sample(calibrated: Calibrated, sample: Encoded) -> Callable[[Encoded], np.ndarray]:
    """Scores counted rows as new ones: without their own count, and lying as the sample's do."""
    scorer = leaving_one_out(calibrated.state)
    found, wanted = np.sort(scorer.compute(sample).scores), np.sort(calibrated.scores)

    def alone(rows: Encoded) -> np.ndarray:
        scores = scorer.compute(rows).scores
        return scores + np.interp(scores, found, wanted - found)

    return alone
