"""The one test of an actor: are far more of its rows flagged than is usual for it?

All rows together are the first actor. Then comes each category of the context.

What becomes of flagged rows. They wait, and the test of each actor then tells them apart.

If an actor has not too many, they are *strays*, which `contamination` asks for. They are learned,
or every tail would grow thinner with each update. If it has too many evenly throughout the wait,
they are a *change*: they are learned, and its past fades. Otherwise they are an *incident*, and are
never learned. An attack is seldom flagged whole, so a suspect actor's other rows wait with them.

Find the actors whose numbers have crept far away, too slowly for any row to be flagged.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.stats import binom

from pyod_context.history.baselines import DAY
from pyod_context.history.history import History
from pyod_context.model.features import Features
from pyod_context.model.fitted import FittedState
from pyod_context.review.drift import Creep
from pyod_context.tables.columns import UNSEEN, Category, Datetime, Number
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded
from pyod_context.tables.timeline import Window, length_of
from pyod_context.updating.experience import (
    LEARNED,
    REFUSED,
    WAITING,
    Experience,
    Reservoir,
    verdicts_on,
)

_FAR_MORE = 3
"""Times the expected number. Among many rows, a far smaller excess would be significant."""


@dataclass(frozen=True)
class Actors:
    """Those of some rows. Each array is (n, actors).

    Attributes
    ----------
    n_learned
        How many of that actor's rows are learned.
    rates
        What share of its rows is flagged as a rule.
    """

    codes: np.ndarray
    n_learned: np.ndarray
    rates: np.ndarray

    @classmethod
    def of(
        cls,
        state: FittedState,
        rows: Encoded,
        n_in_all: int,
        usual: Encoded,
        is_over: np.ndarray,
        rate: float,
    ) -> Self:
        """An actor's rate is `rate`, or more if its `usual` rows were over the threshold more.

        By the rule of succession, it is at least 1 / (n + 2) for an actor with n learned rows.
        """
        codes = actor_codes(state, rows)
        both = zip(codes.T, actor_codes(state, usual).T, strict=True)
        shares = [
            pd.Series(is_over).groupby(all_).mean().reindex(own, fill_value=0) for own, all_ in both
        ]
        n_learned = rows_learned(state, codes, n_in_all)
        return cls(
            codes, n_learned, np.maximum(np.column_stack(shares), 1 / (n_learned + 2)).clip(rate)
        )

    def have_too_many(self, n_flagged: np.ndarray, n_rows: np.ndarray, level: float) -> np.ndarray:
        """A binomial test at a `level`, which also asks for a large effect."""
        is_many = (n_flagged >= _FAR_MORE * self.rates * n_rows) & (n_flagged > 0)
        k, n, p = (array[is_many] for array in (n_flagged, n_rows, self.rates))
        is_many[is_many] = binom.sf(k - 1, n, p) < level
        return is_many

    def count(self, is_counted: np.ndarray) -> np.ndarray:
        """For each row and actor, how many counted rows that actor has."""
        return np.column_stack([np.bincount(own, is_counted)[own] for own in self.codes.T])

    def least(self, values: np.ndarray) -> np.ndarray:
        """For each row and actor, the least of that actor's `values`."""
        both = zip(self.codes.T, values.T, strict=True)
        return np.column_stack([pd.Series(x).groupby(own).transform("min") for own, x in both])


def actor_codes(state: FittedState, rows: Encoded) -> np.ndarray:
    features = state.scorer.features
    groups = features.compute(rows).groups[:, : features.n_categorical]
    return np.column_stack([np.zeros(len(groups), int), groups])


def rows_learned(state: FittedState, codes: np.ndarray, n_in_all: int) -> np.ndarray:
    sizes = [np.array([n_in_all]), *state.calibration.training_rows]
    return np.column_stack([n[own] for own, n in zip(codes.T, sizes, strict=False)])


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


_LATEST_ROWS, _FIRST_SHARE = 20, 1 / 4
"""An actor's latest rows are held against this share of all its rows, the first."""

_LEAST_ROWS = 10
"""Of each. With fewer, a median says little."""

_FAR, _SURE = 2.0, 5.0
"""The medians must be so many of the rows' mean deviations apart, and so many standard errors."""

_MEDIANS_ERROR = np.pi / 2
"""For normal errors, in mean deviations, times the root of the number of rows."""

_MOST_ACTORS = 100
"""Those that have moved furthest are kept, for each column."""


def find_creep(features: Features, sample: Reservoir, name: Name) -> list[Creep]:
    """Among learned rows, which are in the order that they came. Only updates can creep."""
    schema, found = features.schema, []
    if (
        type(schema[name]) is not Number
        or name not in features.scored
        or not sample.update_index.any()
    ):
        return []
    values = pd.Series(schema.cells(sample.rows, name)).replace([np.inf, -np.inf], np.nan).dropna()
    # Amounts vary by a share of their size.
    levels = np.log(values) if (values > 0).all() else values
    for actor in (n for n in features.context if isinstance(schema[n], Category)):
        codes = pd.Series(schema.cells(sample.rows, actor))[values.index]
        rows = levels.groupby(codes)
        place, size = rows.cumcount(), rows.transform("size")
        is_first = place < _FIRST_SHARE * size
        is_latest = (
            (place >= size - _LATEST_ROWS) & (sample.update_index[values.index] > 0) & ~is_first
        )
        n_first, n_latest = (some.groupby(codes).sum() for some in (is_first, is_latest))
        first, latest = (_medians(levels, codes, some) for some in (is_first, is_latest))
        centres = codes.map(first).where(is_first, codes.map(latest).where(is_latest))
        distance = (latest - first).abs() / (levels - centres).abs().groupby(codes).mean()
        error = _MEDIANS_ERROR * np.sqrt(1 / n_first + 1 / n_latest)
        is_far = (distance > np.maximum(_FAR, _SURE * error)) & (
            np.minimum(n_first, n_latest) >= _LEAST_ROWS
        )
        then, now = (_medians(values, codes, some) for some in (is_first, is_latest))
        for code in distance[is_far & (distance.index != UNSEEN)].nlargest(_MOST_ACTORS).index:
            found.append(Creep(actor, int(code), float(then[code]), float(now[code])))
    return found


def _medians(values: pd.Series, codes: pd.Series, is_counted: pd.Series) -> pd.Series:
    return values.where(is_counted).groupby(codes).median()
