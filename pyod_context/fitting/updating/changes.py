"""Let the past of an actor whose habit has changed fade, but keep some of what has not changed.

Three days of a new limit say nothing of the actor's Saturdays. So a few of its old rows stay, with
the cells that have changed taken from its recent rows.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.fitting.statistics import add_rows
from pyod_context.fitting.updating.actors import actor_codes
from pyod_context.fitting.updating.quarantine import Outcome
from pyod_context.fitting.updating.reservoir import HELD_OUT, LEARNED, WAITING, Reservoir
from pyod_context.fitting.updating.restating import restated, statistics_of
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.history.tracks import EVERYONE
from pyod_context.table.columns import Category
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded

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
