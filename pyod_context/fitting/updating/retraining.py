"""Train the model again, on the sample and the statistics of all rows."""

from dataclasses import replace

import numpy as np

from pyod_context.fitting.calibration import Calibrated, recalibrate
from pyod_context.fitting.effects import recentred
from pyod_context.fitting.history.learning import tail_scale
from pyod_context.fitting.plan import MIN_ROWS, Plan
from pyod_context.fitting.selection import Selection
from pyod_context.fitting.updating.actors import actor_codes, rows_learned
from pyod_context.fitting.updating.experience import Experience
from pyod_context.fitting.updating.kept import sample_size
from pyod_context.fitting.updating.reservoir import HELD_OUT, LEARNED, Reservoir
from pyod_context.fitting.updating.restating import restated, statistics_of
from pyod_context.scoring.fields import DIRTY_SEGMENT
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.scorer import Scorer
from pyod_context.table.schema import Encoded

_GROWTH_TO_RETRAIN, _SAMPLE_TO_RETRAIN = 1 / 12, 0.5
"""The model is trained again once its rows have grown by a twelfth, so all training together costs
thirteen times the last; or by half a sample, so that it keeps up however many there are."""


def is_outdated(state: FittedState, experience: Experience, changed: Encoded) -> bool:
    """Whether the rows have grown, or some have `changed` whose old ways the model has memorised.

    Most contexts it knows only through their statistics, which are up to date. But the range of
    each number stays as it was fitted.
    """
    features, n_before = state.scorer.features, experience.trained_at
    enough = min(_GROWTH_TO_RETRAIN * n_before, _SAMPLE_TO_RETRAIN * sample_size(state.schema))
    has_grown = experience.n_learned - n_before >= enough
    rows = features.compute(changed)
    has_left_its_range = any(
        np.take(field.is_odd, found[found > DIRTY_SEGMENT]).any()
        for field, found in zip(features.segments, rows.segments.T, strict=True)
    )
    return has_grown or has_left_its_range or state.scorer.model.memorises(features, rows.groups)


def retrained(
    plan: Plan, state: FittedState, experience: Experience, rng: np.random.Generator
) -> tuple[FittedState, Experience]:
    """Every kept row is scored anew, out of sample. History stays as it is, but for its unit."""
    rows, history = experience.reservoir, state.history
    is_learned = rows.status == LEARNED
    if is_learned.sum() < MIN_ROWS:
        return state, experience
    plan = replace(plan, undated=rows.is_change[is_learned])
    new, scores, resolution = refit(
        plan, state, rows.rows.take(is_learned), rng, is_whole=experience.is_whole
    )
    alone = np.zeros(rows.size)
    alone[is_learned], alone[~is_learned] = (
        scores,
        new.scorer.compute(rows.rows.take(~is_learned)).scores,
    )
    rows = replace(rows, row_score=alone)
    if (held_out := rows.having(HELD_OUT)).size >= MIN_ROWS:
        before, new = new.scorer, recalibrate(new, held_out.rows)[0]
        rows = rescored(rows, before, new.scorer)
    if new.scorer.features.context != state.scorer.features.context:
        n_known = rows_learned(new, actor_codes(new, rows.rows), experience.n_learned)
        is_suspect = rows.is_suspect.any(axis=1, keepdims=True).repeat(n_known.shape[1], axis=1)
        rows = replace(rows, n_known=n_known, is_suspect=is_suspect)
    experience = replace(
        experience, reservoir=rows, score_resolution=resolution, trained_at=experience.n_learned
    )
    if history:
        sample = experience.sample
        history = replace(history, scale=tail_scale(sample.row_score[sample.is_usual], resolution))
    return replace(new, history=history), experience


def refit(
    plan: Plan,
    state: FittedState,
    rows: Encoded,
    rng: np.random.Generator,
    *,
    is_whole: bool = False,
    validation: Encoded | None = None,
) -> Calibrated:
    """A fit on some `rows`. If they are a sample, the statistics of all and their features stay."""
    features = state.scorer.features
    if is_whole:
        if state.history and plan.choose:  # It follows the actors that it began with.
            plan = replace(
                plan,
                choose=lambda _: Selection(
                    features.context, state.candidate_losses, features.trusts_context
                ),
            )
        plan = replace(plan, steady=(*features.scored, *features.context))
        return plan.fit_rows(state.schema, rows, None, rng)
    totals = statistics_of(state)
    totals = replace(
        totals, frequencies=totals.frequencies.smoothed(), effects=recentred(totals.effects)
    )
    calibrated = plan.fit_and_calibrate(features, rows, validation, rng, totals)
    groups, group_rows = state.calibration.groups, state.calibration.group_rows
    calibration = replace(calibrated.state.calibration, groups=groups, group_rows=group_rows)
    state = replace(state, scorer=calibrated.state.scorer, calibration=calibration)
    return calibrated._replace(state=restated(state, features, totals))


def rescored(rows: Reservoir, old: Scorer, new: Scorer) -> Reservoir:
    """Both scorers know these rows, so only what they differ by carries over."""
    change = new.compute(rows.rows).scores - old.compute(rows.rows).scores
    return replace(rows, row_score=rows.row_score + change)
