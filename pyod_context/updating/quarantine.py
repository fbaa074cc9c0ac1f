"""Decide whether each waiting row is learned, waits on, or is refused.

`update.Update` calls `settle` once in each update. A flagged row waits for `adapt_after`, and its
fate depends on one test of each of its actors. An actor with k flagged rows among n has *too many*
if, for its usual rate p,

    k ≥ 3 p n    and    P(Binomial(n, p) ≥ k) < level.

The test is applied to three sets of the actor's rows:

1. Those of this update, at level 0.002. Too many make all of them *suspect*. An attack is seldom
   flagged whole, so the unflagged ones wait too.
2. All since its oldest waiting row, at level 0.00001. Too many make the flagged ones suspect.
3. The same, with each third of the wait given the flagged count of the quietest third. Too many
   mean that the actor has *changed*, unless the thirds are very uneven.

The rows of a changed actor are learned, and its past fades (see `retraining`). Other suspect rows
are an *incident*, and are refused when their wait ends. The remaining flagged rows are the false
alarms that `contamination` asks for. They are learned, or every tail would grow thinner with each
update.

Two things are learned at once. One is a change that most actors share, such as a new year in a
column of years. The other is a new actor's habit. Neither is, if its numbers lie far beyond
everyone's range.

A change that is slow enough gets no row flagged. `find_creep` looks for those, for `drift`.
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
from pyod_context.tables.timeline import Window, window_length
from pyod_context.updating.experience import (
    LEARNED,
    REFUSED,
    WAITING,
    Experience,
    Reservoir,
    verdicts_on,
)

_DEFAULT_WAIT = 10
"""The default `adapt_after`: how long a flagged row waits, in days or in updates. It covers every
weekday, and verdicts that take a week arrive in time."""

_WAITING_SHARE = 0.01
"""Unless its actor is suspect, a flagged row waits only if it is in this top share of the scores.
At contamination=0.1 most flagged rows are merely rare, and the model needs them."""

_MIN_RATE_RATIO = 3
"""An actor has too many flagged rows only from this multiple of the expected count. Among many
rows, a far smaller excess would be significant."""

_MAX_P_VALUE_IN_UPDATE = 2e-3
"""The significance level for an actor's excess of flagged rows within one update. It is lenient,
since this test cannot declare a change of behaviour."""

_MAX_P_VALUE_IN_WAIT = 1e-5
"""The significance level for an actor's excess of flagged rows over a whole quarantine period. That
is tested at every update, and may declare a change of behaviour. Of ten thousand actors, one is
taken for changed by mistake in ten periods."""

_N_PHASES = 3
"""The number of equal parts (phases) of the quarantine period. A change of behaviour must show in
each."""

_MAX_PHASE_RATIO = 3
"""For a change of behaviour, no part of the quarantine period may have more than about this many
times the flagged rows of another."""

_MAX_KEPT_SHARE = 0.5
"""The largest share of its old statistics that a changed actor keeps, so that even a slight change
takes over in the end."""

_MIN_HABIT_ROWS = 3
"""The fewest odd rows of a new actor that are learned at once as its habit, if they are most of its
rows. A new actor has no normal behaviour to protect."""

_MIN_SHARING_ACTORS = 3
"""The fewest actors whose change can count as one that most actors share."""

_OUTER_SHARE = 0.001
"""The share of the learned numbers at each end that do not count towards everyone's range."""

_MAX_FAR_SHARE = 0.1
"""The share of a shared change's rows that may have varying numbers far beyond everyone's range."""

_FAR_DEVIATIONS = 1.0
"""A number is far beyond everyone's range if it is this many deviations outside, on the model's
scale. For typical amounts that is a factor of about three."""


class Outcome(NamedTuple):
    """What becomes of each waiting row.

    Attributes
    ----------
    status
        LEARNED, WAITING or REFUSED.
    is_change
        Whether the row is learned as a change of behaviour, or as a new actor's habit.
    is_suspect : (n, actor columns)
        Whether the row is suspect on account of that actor.
    is_shared
        Whether the row is part of a change that most actors share.
    shares : (n, actor columns)
        The share of that actor's past to keep. It is 1 unless the actor has changed.
    """

    status: np.ndarray
    is_change: np.ndarray
    is_suspect: np.ndarray
    is_shared: np.ndarray
    shares: np.ndarray


@dataclass(frozen=True)
class Actors:
    """The actors of some rows. Each array has the shape (n, actor columns) of `actor_codes`.

    Attributes
    ----------
    codes
        The actor's code in its column.
    n_learned
        How many of the actor's rows are learned.
    rates
        The share of the actor's rows that is usually flagged.
    """

    codes: np.ndarray
    n_learned: np.ndarray
    rates: np.ndarray

    @classmethod
    def of(
        cls,
        state: FittedState,
        rows: Encoded,
        n_total: int,
        usual: Encoded,
        is_over: np.ndarray,
        rate: float,
    ) -> Self:
        """Look up the actors of `rows`, and estimate the usual rate of each.

        That is the highest of the overall `rate`, the share of the actor's `usual` rows that are
        over the threshold (`is_over`), and 1 / (n + 2) for an actor with n learned rows, which is
        Laplace's rule of succession. `n_total` is the number of all learned rows.
        """
        codes = actor_codes(state, rows)
        shares = [
            pd.Series(is_over).groupby(usual_column).mean().reindex(column, fill_value=0)
            for column, usual_column in zip(codes.T, actor_codes(state, usual).T, strict=True)
        ]
        n_learned = rows_learned(state, codes, n_total)
        rates = np.maximum(np.column_stack(shares), 1 / (n_learned + 2)).clip(rate)
        return cls(codes, n_learned, rates)

    def have_too_many(self, n_flagged: np.ndarray, n_rows: np.ndarray, level: float) -> np.ndarray:
        """Return where the flagged count is both far above the usual rate and significant."""
        is_many = (n_flagged >= _MIN_RATE_RATIO * self.rates * n_rows) & (n_flagged > 0)
        k, n, p = (array[is_many] for array in (n_flagged, n_rows, self.rates))
        is_many[is_many] = binom.sf(k - 1, n, p) < level
        return is_many

    def count(self, is_counted: np.ndarray) -> np.ndarray:
        """Return, for each row and each of its actors, how many counted rows that actor has."""
        return np.column_stack([np.bincount(codes, is_counted)[codes] for codes in self.codes.T])

    def least(self, values: np.ndarray) -> np.ndarray:
        """Return, for each row and each of its actors, the minimum of that actor's `values`."""
        columns = zip(self.codes.T, values.T, strict=True)
        return np.column_stack(
            [pd.Series(x).groupby(codes).transform("min") for codes, x in columns]
        )


def settle(
    state: FittedState,
    experience: Experience,
    adapt_after: Window | None,
    threshold: float,
    rate: float,
) -> Outcome:
    """Decide the outcome for each waiting row. These include all rows of the latest update.

    A verdict ends a wait: a confirmed row is refused, and a dismissed one is learned.
    """
    rows, history = experience.reservoir, state.history
    scores = rows.scores(history)
    is_sampled = rows.is_usual & (rows.priority <= experience.cutoff)
    is_usual = is_sampled & (rows.status != WAITING)
    waiting = rows.with_status(WAITING)
    usual = rows.rows.take(is_usual)
    is_over = scores[is_usual] > threshold
    actors = Actors.of(state, waiting.rows, experience.n_learned, usual, is_over, rate)

    verdicts = verdicts_on(waiting, experience.verdicts, state.schema)
    is_unreviewed = np.isnan(verdicts)
    is_flagged = waiting.is_flagged & is_unreviewed
    is_new = waiting.update_index == experience.n_updates
    # An actor's passed rows are those learned since its oldest waiting row came, and the waiting
    # ones that are unflagged or dismissed. `n_known` is how many it had learned back then.
    n_known = actors.least(waiting.n_known)
    n_learned_since = (actors.n_learned - n_known).clip(0)
    n_passed = n_learned_since + actors.count(~waiting.is_flagged | (verdicts == 0))

    is_suspect = waiting.is_suspect | _suspects(actors, is_flagged, is_new, n_passed)
    ages, wait = _ages(waiting, history, experience.n_updates, adapt_after)
    has_changed, shares = _changes(actors, is_flagged, ages, wait, n_passed)
    is_incident = (is_suspect & ~has_changed).any(axis=1) & (wait > 0)
    if actors.codes.shape[1] > 1:
        # All rows together can change only in a table that has no other actors.
        has_changed[:, 0] = False
        shares[:, 0] = 1

    # A new actor's habit: most of its rows are odd by their own cells, and not in a burst.
    is_odd = is_flagged & waiting.sets_threshold & (waiting.row_score > threshold)
    values = state.scorer.features.compute(waiting.rows).values
    is_far = _is_beyond_everyone(values, state.scorer.features.compute(usual).values)
    is_odd &= ~is_far.any(axis=1)
    is_habit = (n_known == 0) & (actors.codes != UNSEEN) & is_odd[:, None]
    is_habit &= actors.count(is_odd) >= np.maximum(n_passed + 1, _MIN_HABIT_ROWS)
    is_shared = _shared_change(actors, waiting, is_flagged, is_new, rate) & (wait > 0)
    if is_shared.any() and _may_be_another_unit(values[is_shared], is_far[is_shared]):
        is_shared[:] = False
    is_change = ((has_changed | is_habit).any(axis=1) | is_shared) & (verdicts != 1)

    earlier = scores[is_sampled & (rows.update_index < experience.n_updates)]
    extreme = np.quantile(earlier, 1 - _WAITING_SHARE) if len(earlier) else threshold
    is_extreme = waiting.scores(history) > extreme
    must_wait = (is_suspect.any(axis=1) | (is_flagged & (is_extreme | ~is_new))) & is_unreviewed
    is_due = ages >= wait
    # The first condition that holds decides.
    conditions = [verdicts == 1, is_change | ~must_wait, ~is_due, is_incident]
    status = np.select(conditions, [REFUSED, LEARNED, WAITING, REFUSED], LEARNED)
    return Outcome(status, is_change, is_suspect, is_shared & is_change, shares)


def _is_beyond_everyone(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Return which scaled `values` lie far outside their column's range in the `usual` rows."""
    known = pd.DataFrame(usual)
    low, high = (known.quantile(q).to_numpy() for q in (_OUTER_SHARE, 1 - _OUTER_SHARE))
    return (values < low - _FAR_DEVIATIONS) | (values > high + _FAR_DEVIATIONS)


def _may_be_another_unit(values: np.ndarray, is_far: np.ndarray) -> bool:
    """Return whether some column often lies far outside its range, and not at a single value.

    A day of amounts in cents looks so, and must wait like any incident. A new year does not.
    """
    n_far_values = pd.DataFrame(values).where(is_far).nunique().to_numpy()
    return bool(np.any((is_far.mean(axis=0) > _MAX_FAR_SHARE) & (n_far_values > 1)))


def _shared_change(
    actors: Actors, waiting: Reservoir, is_flagged: np.ndarray, is_new: np.ndarray, rate: float
) -> np.ndarray:
    """Return which waiting rows show a change that most actors share.

    Among the last rows of this update, most actors must have three times their share of flagged
    rows. So neither a few busy actors make such a change, nor an incident that is over.
    """
    is_shared = np.zeros(len(is_new), bool)
    if actors.codes.shape[1] < 2:
        return is_shared
    is_odd = is_flagged & waiting.sets_threshold
    new = np.flatnonzero(is_new)
    last = new[np.argsort(waiting.times[new], kind="stable")][-(len(new) // _N_PHASES + 1) :]
    by_actor = pd.Series(is_odd[last]).groupby(actors.codes[last, 1]).mean()
    is_affected = by_actor.drop(UNSEEN, errors="ignore") >= min(_MIN_RATE_RATIO * rate, 0.75)
    is_significant = binom.sf(is_odd[last].sum() - 1, len(last), rate) < _MAX_P_VALUE_IN_WAIT
    if is_significant and is_affected.sum() >= max(_MIN_SHARING_ACTORS, len(is_affected) // 2 + 1):
        return is_odd & is_new
    return is_shared


def _suspects(
    actors: Actors, is_flagged: np.ndarray, is_new: np.ndarray, n_passed: np.ndarray
) -> np.ndarray:
    """Return where a row's actor has too many flagged rows, by the module's tests 1 and 2.

    A busy actor shows an attack within one update, and one with few rows only over several.
    """
    in_update = actors.count(is_flagged & is_new), actors.count(is_new)
    is_suspect = actors.have_too_many(*in_update, _MAX_P_VALUE_IN_UPDATE) & is_new[:, None]
    is_suspect[:, 0] &= is_flagged  # An excess over the whole table holds back only flagged rows.
    n_flagged = actors.count(is_flagged)
    in_wait = actors.have_too_many(n_flagged, n_flagged + n_passed, _MAX_P_VALUE_IN_WAIT)
    return is_suspect | in_wait & is_flagged[:, None]


def _changes(
    actors: Actors, is_flagged: np.ndarray, ages: np.ndarray, wait: float, n_passed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return which actors have changed, by the module's test 3, and the share of each past to keep.

    At least one of the actor's flagged rows must have waited in full. A changed actor keeps q² / 2
    of its past, where q is the share of its rows that were learned, unflagged or dismissed.
    """
    n_phases = _N_PHASES if ages.dtype.kind == "f" else int(min(_N_PHASES, wait + 1))
    # Any older rows, as in an update of many days, are one more phase.
    phases = np.ceil(ages * n_phases / (wait or np.inf)).clip(1, n_phases + 1) - 1
    counts = [actors.count(is_flagged & (phases == phase)) for phase in range(n_phases + 1)]
    quietest = np.min(counts[:-1], axis=0)
    n_older_phases = max((ages.max() / (wait or np.inf) - 1) * n_phases, 1)
    busiest = np.max([*counts[:-1], counts[-1] / n_older_phases], axis=0)
    n_rows = quietest * n_phases + n_passed
    has_changed = actors.have_too_many(quietest * n_phases, n_rows, _MAX_P_VALUE_IN_WAIT)
    has_changed &= busiest <= _MAX_PHASE_RATIO * (quietest + 1)
    has_changed &= actors.count(is_flagged & (ages >= wait)) > 0
    shares = _MAX_KEPT_SHARE * (n_passed / n_rows.clip(1)) ** 2
    return has_changed, np.where(has_changed, shares, 1)


def _ages(
    waiting: Reservoir, history: History | None, update_index: int, adapt_after: Window | None
) -> tuple[np.ndarray, float]:
    """Return how long each row has waited and how long it must, both in updates or in seconds."""
    is_dated = bool(history and isinstance(history.timeline, Datetime))
    wait = parse_adapt_after(adapt_after, is_dated)
    n_updates = update_index - waiting.update_index
    if isinstance(wait, int):
        return n_updates, wait
    assert history
    # A pause in the log shows nothing of an actor, so it does not count. For a row without a time,
    # each update counts as a day.
    end, times = history.fading.end, waiting.times
    ages = (end - times - history.remembered.pauses.between(times, end)).clip(0)
    return np.where(np.isnan(ages), n_updates * DAY, ages), wait


def parse_adapt_after(adapt_after: Window | None, is_dated: bool) -> int | float:
    """Parse `adapt_after`. Return a number of updates as an int, or seconds as a float."""
    if adapt_after is None:
        return float(_DEFAULT_WAIT * DAY) if is_dated else _DEFAULT_WAIT
    count = np.asarray(adapt_after)
    if count.dtype.kind in "iu" and not count.ndim and count >= 0:
        return int(count)
    with suppress(ValueError):
        if is_dated:
            return window_length(adapt_after, Datetime("", None))
    raise ValueError(
        "adapt_after must be a number of updates, 0 or more; or, where time= names datetimes, a "
        f'duration such as "10D". Got {adapt_after!r}.'
    )


def actor_codes(state: FittedState, rows: Encoded) -> np.ndarray:
    """Return the codes of each row's actors, with shape (n, 1 + categorical context columns).

    The first column is all zeros, and stands for all rows together.
    """
    features = state.scorer.features
    groups = features.compute(rows).groups[:, : features.n_categorical]
    return np.column_stack([np.zeros(len(groups), int), groups])


def rows_learned(state: FittedState, codes: np.ndarray, n_total: int) -> np.ndarray:
    """Return how many rows are learned for each actor in `codes`. The first actor has `n_total`."""
    sizes = [np.array([n_total]), *state.calibration.training_rows]
    return np.column_stack([counts[column] for column, counts in zip(codes.T, sizes, strict=False)])


_CREEP_LATEST_ROWS = 20
"""How many of an actor's latest rows show its present level."""

_CREEP_FIRST_SHARE = 1 / 4
"""The share of an actor's rows, the earliest, that show its original level."""

_MIN_CREEP_ROWS = 10
"""The fewest early rows, and the fewest latest rows, whose medians `find_creep` compares."""

_MIN_CREEP_DEVIATIONS = 2.0
"""The least shift between an actor's early and latest medians that `find_creep` reports, in mean
absolute deviations."""

_MIN_CREEP_STANDARD_ERRORS = 5.0
"""The least shift between an actor's early and latest medians that `find_creep` reports, in
standard errors, so that it is not chance."""

_CREEP_SHARE_TO_KEEP = 0.6
"""An actor's earliest rows are kept for comparison once its values have drifted by this fraction of
the smallest drift that is reported. It is below 1 because the actor's highest rows are flagged and
not yet learned, so the learned rows understate the drift."""

_MEDIAN_STANDARD_ERROR = np.pi / 2
"""The median of n normal values has a standard error of this / √n mean absolute deviations."""

_MAX_CREEPING_ACTORS = 100
"""The most actors that `find_creep` reports for each pair of a number and an actor column. Those
that have moved furthest are kept."""


def first_rows_of_creep(features: Features, rows: Reservoir) -> np.ndarray:
    """Return a mask of the early rows by which `find_creep` sees that some actors have crept."""
    schema, learned = features.schema, rows.with_status(LEARNED)
    found = [
        creep
        for column in schema.columns
        for creep in find_creep(features, learned, column.name, _CREEP_SHARE_TO_KEEP)
    ]
    is_first = np.zeros(rows.size, bool)
    for actor, code, *_ in found:
        own = np.flatnonzero((schema.cells(rows.rows, actor) == code) & (rows.status == LEARNED))
        is_first[own[: int(_CREEP_FIRST_SHARE * len(own))]] = True
    return is_first


def find_creep(features: Features, sample: Reservoir, name: Name, share: float = 1) -> list[Creep]:
    """Return the actors whose values of the number `name` have moved far over the updates.

    The median of each actor's earliest rows is compared with that of its latest. `sample` holds
    learned rows in the order that they came. Only rows from updates count as latest. A `share`
    below 1 lowers the least shift in proportion.
    """
    schema = features.schema
    is_scored_number = type(schema[name]) is Number and name in features.scored
    if not is_scored_number or not sample.update_index.any():
        return []
    values = pd.Series(schema.cells(sample.rows, name)).replace([np.inf, -np.inf], np.nan).dropna()
    # Amounts vary by a share of their size, so positive numbers are compared on a log scale.
    levels = np.log(values) if (values > 0).all() else values
    is_from_update = sample.update_index[values.index] > 0
    found = []
    for actor in (n for n in features.context if isinstance(schema[n], Category)):
        codes = pd.Series(schema.cells(sample.rows, actor))[values.index]
        by_actor = levels.groupby(codes)
        position = by_actor.cumcount()
        size = by_actor.transform("size")
        is_first = position < _CREEP_FIRST_SHARE * size
        is_latest = (position >= size - _CREEP_LATEST_ROWS) & is_from_update & ~is_first

        n_first, n_latest = (mask.groupby(codes).sum() for mask in (is_first, is_latest))
        first, latest = (_medians(levels, codes, mask) for mask in (is_first, is_latest))
        centres = codes.map(first).where(is_first, codes.map(latest).where(is_latest))
        deviation = (levels - centres).abs().groupby(codes).mean()
        distance = (latest - first).abs() / deviation
        error = _MEDIAN_STANDARD_ERROR * np.sqrt(1 / n_first + 1 / n_latest)
        least = np.maximum(_MIN_CREEP_DEVIATIONS, _MIN_CREEP_STANDARD_ERRORS * error)
        is_far = distance > share * least
        is_far &= np.minimum(n_first, n_latest) >= _MIN_CREEP_ROWS

        before, after = (_medians(values, codes, mask) for mask in (is_first, is_latest))
        furthest = distance[is_far & (distance.index != UNSEEN)].nlargest(_MAX_CREEPING_ACTORS)
        for code in furthest.index:
            found.append(Creep(actor, int(code), float(before[code]), float(after[code])))
    return found


def _medians(values: pd.Series, codes: pd.Series, is_counted: pd.Series) -> pd.Series:
    return values.where(is_counted).groupby(codes).median()
