"""Train the model again, on the sample and the statistics of all rows."""

from dataclasses import replace

import numpy as np

from pyod_context.fitting.calibration import Calibrated
from pyod_context.fitting.effects import recentred
from pyod_context.fitting.history.learning import tail_scale
from pyod_context.fitting.plan import MIN_ROWS, Plan
from pyod_context.fitting.selection import Selection
from pyod_context.fitting.updating.experience import Experience
from pyod_context.fitting.updating.kept import LEARNED, Sample
from pyod_context.fitting.updating.restating import restated, statistics_of
from pyod_context.fitting.updating.waiting import rows_known
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.scorer import Scorer
from pyod_context.scoring.statistics.totals import Statistics
from pyod_context.table.schema import Encoded

_GROWTH_TO_RETRAIN, _SAMPLE_TO_RETRAIN = 1 / 12, 0.5
"""The model is trained again once its rows have grown by a twelfth, so all training together costs
thirteen times the last. Once they outgrow the sample it gains less, and waits for half as many."""


def is_outdated(state: FittedState, experience: Experience, changed: Encoded) -> bool:
    """Whether the rows have grown, or some have `changed` whose old ways the model has memorised.

    Most contexts it knows only through their statistics, which are up to date.
    """
    share = _GROWTH_TO_RETRAIN if experience.is_whole else _SAMPLE_TO_RETRAIN
    if experience.n_learned - experience.trained_at >= share * experience.n_trained:
        return True
    features = state.scorer.features
    return state.scorer.model.memorises(features, features.compute(changed).groups)


def retrained(
    plan: Plan,
    state: FittedState,
    experience: Experience,
    is_changed: np.ndarray,
    rng: np.random.Generator,
) -> tuple[FittedState, Experience]:
    """While the sample has every row, this is a fit on them. History stays as it is.

    The sampled rows that `is_changed` were scored under habits that no longer hold.
    """
    sample, history = experience.sample, state.history
    is_learned = sample.status == LEARNED
    if is_learned.sum() < MIN_ROWS:
        return state, experience
    if experience.is_whole:
        # History follows the actors that it began with.
        if history and plan.choose:
            kept = Selection(state.scorer.features.context, state.candidate_losses)
            plan = replace(plan, choose=lambda _: kept)
        features = state.scorer.features
        plan = replace(plan, steady=(*features.scored, *features.context))
        calibrated = plan.fit_rows(state.schema, sample.learned.rows, None, rng)
    else:
        calibrated = retrain_on_totals(
            plan, state, statistics_of(state), sample.learned.rows, None, rng
        )

    alone = rescored(sample, state.scorer, calibrated.state.scorer).row_score
    alone[is_learned] = np.where(
        is_changed[is_learned] | experience.is_whole, calibrated.scores, alone[is_learned]
    )
    if history:
        history = replace(
            history, scale=tail_scale(alone[sample.is_usual], calibrated.score_resolution)
        )
    waiting = experience.waiting
    if calibrated.state.scorer.features.context != state.scorer.features.context:
        waiting = replace(
            waiting, known=rows_known(calibrated.state, waiting.rows, experience.n_learned)
        )
    return replace(calibrated.state, history=history), replace(
        experience,
        sample=replace(sample, row_score=alone, nats=sample.nats * ~is_changed),
        waiting=waiting,
        score_resolution=calibrated.score_resolution,
        n_trained=len(calibrated.scores),
        trained_at=experience.n_learned,
    )


def retrain_on_totals(
    plan: Plan,
    state: FittedState,
    totals: Statistics,
    rows: Encoded,
    fresh: Encoded | None,
    rng: np.random.Generator,
) -> Calibrated:
    """The features and the words of `state` stay, since the totals are in their terms."""
    features, frequencies = state.scorer.features, totals.frequencies.smoothed()
    totals = replace(totals, frequencies=frequencies, effects=recentred(totals.effects))
    calibrated = plan.fit_and_calibrate(features, rows, fresh, rng, totals)
    groups, group_rows = state.calibration.groups, state.calibration.group_rows
    calibration = replace(calibrated.state.calibration, groups=groups, group_rows=group_rows)
    state = replace(state, scorer=calibrated.state.scorer, calibration=calibration)
    return calibrated._replace(state=restated(state, features, totals))


def rejudged(sample: Sample, state: FittedState, is_changed: np.ndarray) -> Sample:
    """Rows that were scored under habits that no longer hold."""
    alone = sample.row_score.copy()
    alone[is_changed] = state.scorer.compute(sample.rows.take(is_changed)).scores
    return replace(sample, row_score=alone, nats=sample.nats * ~is_changed)


def rescored(sample: Sample, old: Scorer, new: Scorer) -> Sample:
    """Both scorers know the sample's rows, so only what they differ by carries over."""
    change = new.compute(sample.rows).scores - old.compute(sample.rows).scores
    return replace(sample, row_score=sample.row_score + change)
