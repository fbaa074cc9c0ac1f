"""Teach the model anew, on the sample and the statistics of all rows."""

from dataclasses import replace

import numpy as np

from pyod_context.fitting.effects import recentred
from pyod_context.fitting.history.learning import tail_scale
from pyod_context.fitting.plan import MIN_ROWS, Plan, Taught
from pyod_context.fitting.selection import Selection
from pyod_context.fitting.statistics import Statistics
from pyod_context.fitting.updating.experience import Experience
from pyod_context.fitting.updating.kept import LEARNED, Sample
from pyod_context.fitting.updating.restating import restated, statistics_of
from pyod_context.fitting.updating.waiting import rows_known
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.models.relative import RelativeModel
from pyod_context.scoring.models.views import ViewModel
from pyod_context.scoring.scorer import Scorer
from pyod_context.table.schema import Encoded

_GROWTH_TO_TEACH, _SAMPLE_TO_TEACH = 1 / 12, 0.5
"""The model is taught anew once its rows have grown by a twelfth, so all teaching together costs
thirteen times the last. Once they outgrow the sample it gains less, and waits for half as many."""


def is_outdated(state: FittedState, experience: Experience, changed: Encoded) -> bool:
    """Whether the rows have grown, or some have `changed` whose old ways the model has memorised.

    Most contexts it knows only through their statistics, which are up to date.
    """
    share = _GROWTH_TO_TEACH if experience.is_whole else _SAMPLE_TO_TEACH
    if experience.n_learned - experience.taught_at >= share * experience.n_taught:
        return True
    features, model = state.scorer.features, state.scorer.model
    groups = features.compute(changed).groups
    if features.n_categorical and isinstance(model, ViewModel):
        return bool(model.tables.group_classes(groups)[:, : features.n_categorical].any())
    if features.n_categorical and isinstance(model, RelativeModel):
        return bool(len(model.routes) and model.routes[groups[:, 0]].any())
    return len(groups) > 0


def retaught(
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
        taught = plan.fit_rows(state.schema, sample.learned.rows, None, rng)
    else:
        taught = teach_on_totals(plan, state, statistics_of(state), sample.learned.rows, None, rng)

    alone = rescored(sample, state.scorer, taught.state.scorer).alone
    alone[is_learned] = np.where(
        is_changed[is_learned] | experience.is_whole, taught.alone, alone[is_learned]
    )
    if history:
        history = replace(history, scale=tail_scale(alone[sample.is_usual], taught.trifle))
    waiting = experience.waiting
    if taught.state.scorer.features.context != state.scorer.features.context:
        waiting = replace(
            waiting, known=rows_known(taught.state, waiting.rows, experience.n_learned)
        )
    return replace(taught.state, history=history), replace(
        experience,
        sample=replace(sample, alone=alone, nats=sample.nats * ~is_changed),
        waiting=waiting,
        trifle=taught.trifle,
        n_taught=len(taught.alone),
        taught_at=experience.n_learned,
    )


def teach_on_totals(
    plan: Plan,
    state: FittedState,
    totals: Statistics,
    rows: Encoded,
    fresh: Encoded | None,
    rng: np.random.Generator,
) -> Taught:
    """The features and the words of `state` stay, since the totals are in their terms."""
    features, frequencies = state.scorer.features, totals.frequencies.smoothed()
    totals = replace(totals, frequencies=frequencies, effects=recentred(totals.effects))
    lesson = plan.lesson(features, rows, rng)
    taught = plan.teach(lesson._replace(totals=totals.of_groups(lesson.rows.groups)), fresh)
    groups, group_rows = state.calibration.groups, state.calibration.group_rows
    calibration = replace(taught.state.calibration, groups=groups, group_rows=group_rows)
    state = replace(state, scorer=taught.state.scorer, calibration=calibration)
    return taught._replace(state=restated(state, features, totals))


def rejudged(sample: Sample, state: FittedState, is_changed: np.ndarray) -> Sample:
    """Rows that were scored under habits that no longer hold."""
    alone = sample.alone.copy()
    alone[is_changed] = state.scorer.compute(sample.rows.take(is_changed)).scores
    return replace(sample, alone=alone, nats=sample.nats * ~is_changed)


def rescored(sample: Sample, old: Scorer, new: Scorer) -> Sample:
    """Both scorers know the sample's rows, so only what they differ by carries over."""
    change = new.compute(sample.rows).scores - old.compute(sample.rows).scores
    return replace(sample, alone=sample.alone + change)
