"""Let the past of an actor whose habit has changed fade, but keep some of what has not changed.

Three days of a new limit say nothing of the actor's Saturdays. So a few of its old rows stay, with
the cells that have changed taken from its recent rows.

Train the model again, on the sample and the statistics of all rows.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.history.fitting import tail_scale
from pyod_context.history.tracks import EVERYONE
from pyod_context.model.calibration import Calibrated, recalibrate
from pyod_context.model.context_selection import Selection
from pyod_context.model.effects_fitting import recentred
from pyod_context.model.fields import DIRTY_SEGMENT
from pyod_context.model.fitted import FittedState
from pyod_context.model.plan import MIN_ROWS, FitPlan
from pyod_context.model.scorer import Scorer
from pyod_context.model.training import add_rows
from pyod_context.tables.columns import Category
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded
from pyod_context.updating.experience import (
    HELD_OUT,
    LEARNED,
    WAITING,
    Experience,
    Reservoir,
    sample_size,
)
from pyod_context.updating.quarantine import Outcome, actor_codes, rows_learned
from pyod_context.updating.restating import restated, statistics_of

_ODD = 1 / 3
"""A column has changed if it contributes this share of what the actor's oddest does."""

_MOST_COPIES = 3
"""Of a recent cell. More would make the actor's numbers look steadier than they are."""


def with_pasts_faded(
    state: FittedState, rows: Reservoir, outcome: Outcome, cutoff: float, rng: np.random.Generator
) -> tuple[FittedState, Reservoir]:
    """The `outcome` is that of the waiting rows, which stay. The sample ends at the `cutoff`."""
    features, waiting = state.scorer.features, rows.having(WAITING)
    codes, own_codes = actor_codes(state, rows.rows), actor_codes(state, waiting.rows)
    shares = [np.ones(size) for size in (1, *features.group_sizes)]
    cells = pd.DataFrame(state.scorer.compute(waiting.rows).cells.clip(0))
    is_kept, is_rewritten = np.ones(rows.size, bool), np.zeros(rows.size, bool)
    for place, (every, own) in enumerate(zip(codes.T, own_codes.T, strict=True)):
        np.minimum.at(shares[place], own, outcome.shares[:, place])
        began = pd.Series(waiting.update_index).groupby(own).min().reindex(every).to_numpy()
        is_recent = (rows.status == WAITING) | (rows.update_index >= began) & (
            rows.status == LEARNED
        )
        is_old = np.isin(rows.status, (LEARNED, HELD_OUT)) & (
            rng.random(rows.size) >= shares[place][every]
        )
        # The statistics fade in the recent rows that passed too, so those are counted again.
        is_rewritten |= is_old & is_recent
        old = np.flatnonzero(is_old & ~is_recent)
        donors = _donors(every, old, np.flatnonzero(is_recent & (rows.priority <= cutoff)), rng)
        is_kept[old[donors < 0]], (old, donors) = False, (old[donors >= 0], donors[donors >= 0])
        means = cells.groupby(own).mean().reindex(every[old]).to_numpy()
        rows = _with_cells(
            state, rows, old, donors, means >= _ODD * means.max(axis=1, keepdims=True)
        )
        is_rewritten[old] = True
    again = rows.take(is_kept & is_rewritten & (rows.status == LEARNED))
    return _faded(state, shares, again.rows), rows.take(is_kept)


def _donors(
    codes: np.ndarray, old: np.ndarray, recent: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each `old` row, a random `recent` one with its code; or -1, once those are used up."""

    def numbered(places: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame({"code": codes[places], "place": places}).sample(
            frac=1, random_state=rng
        )
        return table.assign(turn=table.groupby("code").cumcount())

    pairs = numbered(old).merge(numbered(recent.repeat(_MOST_COPIES)), on=["code", "turn"])
    return pairs.set_index("place_x")["place_y"].reindex(old, fill_value=-1).to_numpy()


def _with_cells(
    state: FittedState, rows: Reservoir, old: np.ndarray, donors: np.ndarray, is_odd: np.ndarray
) -> Reservoir:
    """`is_odd` has a row for each of the `old`, and a column for each scored one."""
    changed = Encoded(rows.codes.copy(), rows.numbers.copy())
    for name, is_taken in zip(state.scorer.features.scored, is_odd.T, strict=True):
        array = changed.codes if isinstance(state.schema[name], Category) else changed.numbers
        column = array[:, state.schema.place_of(name)]
        column[old[is_taken]] = column[donors[is_taken]]
    return replace(rows, codes=changed.codes, numbers=changed.numbers)


def _faded(state: FittedState, shares: list[np.ndarray], again: Encoded) -> FittedState:
    """With these `shares` of all rows and of each group's; and then with some rows `again`."""
    features, [[overall], *by_group] = state.scorer.features, shares
    by_group = [overall * own for own in by_group]
    statistics = add_rows(
        statistics_of(state).faded(by_group, overall), features, features.compute(again)
    )
    if history := state.history:
        names = (field.name for field in features.groups[: features.n_categorical])
        by_name: dict[Name | None, np.ndarray] = dict(zip(names, by_group, strict=False))
        by_name[None] = np.full(EVERYONE + 1, overall)
        state = replace(state, history=history.faded(by_name))
    return restated(state, features, statistics)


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
    plan: FitPlan, state: FittedState, experience: Experience, rng: np.random.Generator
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
    plan: FitPlan,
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
