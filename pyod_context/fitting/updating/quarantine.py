"""What becomes of flagged rows. They wait, and the test of each actor then tells them apart.

If an actor has not too many, they are *strays*, which `contamination` asks for. They are learned,
or every tail would grow thinner with each update. If it has too many evenly throughout the wait,
they are a *change*: they are learned, and its past fades. Otherwise they are an *incident*, and are
never learned. An attack is seldom flagged whole, so a suspect actor's other rows wait with them.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pyod_context.fitting.updating.actors import Actors
from pyod_context.fitting.updating.experience import Experience
from pyod_context.fitting.updating.kept import verdicts_on
from pyod_context.fitting.updating.reservoir import LEARNED, REFUSED, WAITING, Reservoir
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.seasons import DAY
from pyod_context.table.columns import UNSEEN, Datetime
from pyod_context.table.windows import Window, length_of

_USUAL_WAIT = 10
"""In days, or in updates. It holds every weekday, and verdicts that take a week come in time."""

_ODDEST = 0.01
"""At contamination=0.1 most flagged rows are merely rare, and the model needs them. So only this
share of rows waits, and those of a suspect actor."""

_IN_ONE_UPDATE, _IN_A_WAIT = 2e-3, 1e-5
"""The test's levels. A wait is tested at every update, and may end in a change: of ten thousand
actors, one is taken for changed by mistake in ten waits."""

_PHASES, _UNEVEN = 3, 3
"""A change shows in each phase of the wait, and in none so many times as much as in another."""

_LEAST_FADING = 0.5
"""A change leaves at most this share of the past, so even a slight one takes over in the end."""

_ROWS_OF_A_HABIT = 3
"""A newcomer has no normal to protect. So many odd rows, if most of its own, are its habit."""


class Outcome(NamedTuple):
    """For each waiting row: its `status`, and whether it is learned as a change.

    `is_suspect` and `shares` are (n, actors). The second is how much of each one's past to keep.
    """

    status: np.ndarray
    is_change: np.ndarray
    is_suspect: np.ndarray
    shares: np.ndarray


def read_wait(adapt_after: Window | None, is_dated: bool) -> int | float:
    """A whole number of updates, or seconds."""
    if adapt_after is None:
        return float(_USUAL_WAIT * DAY) if is_dated else _USUAL_WAIT
    if (count := np.asarray(adapt_after)).dtype.kind in "iu" and not count.ndim and count >= 0:
        return int(count)
    with suppress(ValueError):
        if is_dated:
            return length_of(adapt_after, Datetime("", None))
    raise ValueError(
        "adapt_after must be a number of updates, 0 or more; or, where time= names datetimes, a "
        f'duration such as "10D". Got {adapt_after!r}.'
    )


def settle(
    state: FittedState,
    experience: Experience,
    adapt_after: Window | None,
    threshold: float,
    rate: float,
) -> Outcome:
    """Of the waiting rows, which include all of the latest update. A verdict ends a wait."""
    rows, history = experience.reservoir, state.history
    is_sampled = rows.is_usual & (rows.priority <= experience.cutoff)
    scores, waiting = rows.scores(history), rows.having(WAITING)
    is_new = waiting.update_index == experience.n_updates
    is_usual = is_sampled & (rows.status != WAITING)
    usual = rows.rows.take(is_usual), scores[is_usual] > threshold
    actors = Actors.of(state, waiting.rows, experience.n_learned, *usual, rate)
    verdicts = verdicts_on(waiting, experience.verdicts, state.schema)
    is_flagged = waiting.is_flagged & np.isnan(verdicts)
    n_known = actors.least(waiting.n_known)
    n_passed = (actors.n_learned - n_known).clip(0) + actors.count(
        ~waiting.is_flagged | (verdicts == 0)
    )

    is_suspect = waiting.is_suspect | _suspects(actors, is_flagged, is_new, n_passed)
    ages, wait = _ages(waiting, history, experience.n_updates, adapt_after)
    is_due = ages >= wait
    has_changed, shares = _changes(actors, is_flagged, ages, wait, n_passed)
    is_incident = (is_suspect & ~has_changed).any(axis=1) & (wait > 0)
    if (
        actors.codes.shape[1] > 1
    ):  # All rows have a past of their own only where they have no actor.
        has_changed[:, 0], shares[:, 0] = False, 1
    is_odd = is_flagged & waiting.sets_threshold & (waiting.row_score > threshold)
    is_habit = (n_known == 0) & (actors.codes != UNSEEN) & is_odd[:, None]
    is_habit &= actors.count(is_odd) >= np.maximum(n_passed + 1, _ROWS_OF_A_HABIT)
    is_change = (has_changed | is_habit).any(axis=1) & (verdicts != 1)

    earlier = scores[is_sampled & (rows.update_index < experience.n_updates)]
    is_oddest = waiting.scores(history) > (
        np.quantile(earlier, 1 - _ODDEST) if len(earlier) else threshold
    )
    must_wait = (is_suspect.any(axis=1) | is_flagged & (is_oddest | ~is_new)) & np.isnan(verdicts)
    cases = [verdicts == 1, is_change | ~must_wait, ~is_due, is_incident]
    status = np.select(cases, [REFUSED, LEARNED, WAITING, REFUSED], LEARNED)
    return Outcome(status, is_change, is_suspect, shares)


def _suspects(
    actors: Actors, is_flagged: np.ndarray, is_new: np.ndarray, n_passed: np.ndarray
) -> np.ndarray:
    """A busy actor shows an attack in one update, and one with few rows only over several."""
    in_update = actors.count(is_flagged & is_new), actors.count(is_new)
    is_suspect = actors.have_too_many(*in_update, _IN_ONE_UPDATE) & is_new[:, None]
    is_suspect[:, 0] &= is_flagged
    n_flagged = actors.count(is_flagged)
    in_wait = actors.have_too_many(n_flagged, n_flagged + n_passed, _IN_A_WAIT)
    return is_suspect | in_wait & is_flagged[:, None]


def _changes(
    actors: Actors, is_flagged: np.ndarray, ages: np.ndarray, wait: float, n_passed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which actors have changed, and the shares of their pasts to keep."""
    n_phases = _PHASES if ages.dtype.kind == "f" else int(min(_PHASES, wait + 1))
    # Any older rows, as in an update of many days, are one more phase.
    phases = np.ceil(ages * n_phases / (wait or np.inf)).clip(1, n_phases + 1) - 1
    counts = [actors.count(is_flagged & (phases == phase)) for phase in range(n_phases + 1)]
    least, n_older = (
        np.min(counts[:-1], axis=0),
        max((ages.max() / (wait or np.inf) - 1) * n_phases, 1),
    )
    most = np.max([*counts[:-1], counts[-1] / n_older], axis=0)
    n_rows = least * n_phases + n_passed
    has_changed = actors.have_too_many(least * n_phases, n_rows, _IN_A_WAIT)
    has_changed &= (most <= _UNEVEN * (least + 1)) & (actors.count(is_flagged & (ages >= wait)) > 0)
    return has_changed, np.where(has_changed, _LEAST_FADING * (n_passed / n_rows.clip(1)) ** 2, 1)


def _ages(
    waiting: Reservoir, history: History | None, update_index: int, adapt_after: Window | None
) -> tuple[np.ndarray, float]:
    """How long each row has waited, and how long it must: in updates, or in time."""
    is_dated = bool(history and isinstance(history.timeline, Datetime))
    wait, n_updates = read_wait(adapt_after, is_dated), update_index - waiting.update_index
    if isinstance(wait, int):
        return n_updates, wait
    assert history
    # Nothing is seen of an actor in a pause. A row without a time takes an update for a day.
    end, times = history.fading.end, waiting.times
    ages = (end - times - history.remembered.pauses.between(times, end)).clip(0)
    return np.where(np.isnan(ages), n_updates * DAY, ages), wait
