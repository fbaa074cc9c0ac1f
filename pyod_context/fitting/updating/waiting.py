"""What becomes of flagged rows. They wait, and how their actor goes on then tells them apart.

A *change* keeps being flagged throughout the wait: it is learned, and the actor's past fades. An
*incident* crowds into part of it, and is never learned. A *stray* is what `contamination` asks for,
and is learned, or every tail would grow thinner with each update. An attack is seldom flagged
whole, so where an actor has far too many flagged rows, its other rows wait beside them.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom

from pyod_context.fitting.updating.kept import LEARNED, SUSPECT, WAITING, Waiting
from pyod_context.scoring.features import Features
from pyod_context.scoring.fitted import FittedState
from pyod_context.table.columns import Datetime
from pyod_context.table.schema import Encoded
from pyod_context.table.windows import Window, length_of

DAY = 86_400.0

_USUAL_WAIT = 10
"""In days, or in updates. It holds every weekday, and verdicts that take a week come in time."""

_ODDEST, _SUSPECT = 0.01, 0.002
"""At contamination=0.1 most flagged rows are merely rare, and the model needs them. So only this
share of rows waits in full, and those of an actor whose flagged rows are this unlikely."""

_ROWS_OF_A_NORMAL = 30
"""With fewer learned, an actor's many flagged rows may only show how little is known of it."""

_PHASES = 3
"""Of the wait. A change shows in each, and an attack of a day or two in two at most."""

_FAR_MORE, _STRAYS = 3, 2
"""Flagged rows are far more than expected if they are so many times that, and a few besides."""

_BY_CHANCE = 1e-5
"""Among ten thousand actors, one is taken for changed by mistake in ten waits."""

_LEAST_FADING = 0.5
"""A change leaves at most this share of the past, so even a slight one takes over in the end."""

_ROWS_OF_A_HABIT = 3
"""A newcomer has no normal to protect. So many flagged rows, if most of its own, are its habit."""


class Actors(NamedTuple):
    """The `codes` of some rows in one column, and how many `rows` of each code are learned."""

    codes: np.ndarray
    rows: np.ndarray


class Settled(NamedTuple):
    """Masks of the waiting rows; and for each actor column, what share of each past to keep."""

    is_learned: np.ndarray
    is_refused: np.ndarray
    is_change: np.ndarray
    shares: list[np.ndarray]


def read_wait(adapt_after: Window | None, is_dated: bool) -> int | float:
    """A whole number of updates, or seconds."""
    if adapt_after is None:
        return _USUAL_WAIT * DAY if is_dated else _USUAL_WAIT
    if (count := np.asarray(adapt_after)).dtype.kind in "iu" and not count.ndim and count >= 0:
        return int(count)
    with suppress(ValueError):
        if is_dated:
            return length_of(adapt_after, Datetime("", None))
    raise ValueError(
        "adapt_after must be a number of updates, 0 or more; or, where time= names datetimes, a "
        f'duration such as "10D". Got {adapt_after!r}.'
    )


def n_actors(features: Features) -> int:
    return 1 + features.n_categorical


def actor_codes(features: Features, rows: Encoded) -> np.ndarray:
    return features.compute(rows).groups[:, : features.n_categorical]


def actors_of(
    features: Features, rows: Encoded, n_learned: int, group_rows: Sequence[np.ndarray]
) -> list[Actors]:
    """All rows as one actor, and then each category of the context."""
    groups = actor_codes(features, rows)
    everyone = Actors(np.zeros(len(groups), int), np.array([n_learned]))
    return [everyone, *map(Actors, groups.T, group_rows)]


def rows_known(state: FittedState, rows: Encoded, n_learned: int) -> np.ndarray:
    """`Waiting.known`, for rows that come now."""
    actors = actors_of(state.scorer.features, rows, n_learned, state.calibration.training_rows)
    return np.column_stack([n_rows[codes] for codes, n_rows in actors])


def are_slight(scores: np.ndarray, usual: np.ndarray) -> np.ndarray:
    return scores <= np.quantile(usual, 1 - _ODDEST)


def standing(
    is_flagged: np.ndarray, actors: np.ndarray, rates: np.ndarray, rate: float
) -> np.ndarray:
    """`Sample.status`, for the rows of one update. `rates` are those of their `actors`."""
    is_surge = _has_too_many(np.zeros(len(actors), int), is_flagged, rate)
    is_suspect = np.zeros(len(actors), bool)
    for codes, own in zip(actors.T, rates.T, strict=True):
        is_suspect |= _has_too_many(codes, is_flagged, own)
    cases = [is_flagged & (is_suspect | is_surge), is_flagged | is_suspect]
    return np.select(cases, [SUSPECT, WAITING], LEARNED).astype(np.int8)


def usual_rates(
    actors: np.ndarray, known: np.ndarray, sampled: np.ndarray, is_over: np.ndarray, rate: float
) -> np.ndarray:
    """What share of each actor's rows may be flagged: `rate`, or more if its `sampled` ones were.

    `known` is as in `Waiting`. Any share may be, where too little is known.
    """
    rates = np.ones(actors.shape)
    for place, (codes, others) in enumerate(zip(actors.T, sampled.T, strict=True)):
        size = codes.max() + 1
        own = np.bincount(others, is_over, size) / np.bincount(others, minlength=size).clip(1)
        rates[:, place] = np.maximum(own[codes], rate)
    return np.where(known[:, 1:] >= _ROWS_OF_A_NORMAL, rates, 1.0)


def with_companions(
    settled: Settled, is_beside: np.ndarray, is_due: np.ndarray, actors: np.ndarray
) -> Settled:
    """A suspect actor's unflagged rows, `is_beside`, are learned or refused with its others."""
    is_change, is_refused = np.zeros((2, len(actors)), bool)
    for codes in actors.T:
        is_change |= _alike(codes, settled.is_change) > 0
        is_refused |= _alike(codes, settled.is_refused) > 0
    is_learned = is_change | is_due & ~is_refused
    return settled._replace(
        is_learned=np.where(is_beside, is_learned, settled.is_learned),
        is_refused=np.where(is_beside, is_due & ~is_learned, settled.is_refused),
    )


def settle(
    waiting: Waiting, actors: Sequence[Actors], ages: np.ndarray, wait: float, rate: float
) -> Settled:
    """`wait` is in the units of `ages`, and `rate` is the share of normal rows that is flagged."""
    is_due, n_phases = ages >= wait, _PHASES if ages.dtype.kind == "f" else min(_PHASES, wait + 1)
    phases = np.maximum(np.ceil(ages * n_phases / (wait or np.inf)) - 1, 0).astype(int)
    is_crowded, is_change, is_habit = np.zeros((3, waiting.size), bool)
    shares = []
    for place, ((codes, rows), known) in enumerate(zip(actors, waiting.known.T, strict=True)):
        by_actor = pd.DataFrame({"known": known, "phase": phases, "due": is_due}).groupby(codes)
        known = by_actor["known"].transform("min").to_numpy()
        n_passed = (rows[codes] - known).clip(0)
        n_spanned = np.maximum(by_actor["phase"].transform("max").to_numpy() + 1, n_phases)
        in_phase = pd.Series(phases).groupby([codes, phases]).transform("size").to_numpy()
        steady = np.min([_alike(codes, phases == phase) for phase in range(int(n_phases))], axis=0)
        expected = rate / (1 - rate) * n_passed / n_spanned
        crowded = in_phase > _FAR_MORE * np.maximum(steady, expected) + _STRAYS
        is_crowded |= crowded & (wait > 0)

        n_flagged, n_all = steady * n_phases, steady * n_phases + n_passed
        changed = by_actor["due"].transform("any").to_numpy() & (steady > _FAR_MORE * expected)
        changed &= binom.sf(n_flagged - 1, n_all, rate) < _BY_CHANCE
        # Everyone changes only where there is nobody else to do so.
        changed &= place > 0 or len(actors) == 1
        shares.append(np.ones(len(rows)))
        shares[-1][codes[changed]] = _LEAST_FADING * (n_passed[changed] / n_all[changed]) ** 2
        is_change |= changed & ~is_crowded

        own = _alike(codes, ~waiting.is_burst)
        is_new = (known == 0) & (codes > 0) & ~waiting.is_burst
        is_habit |= is_new & (own >= _ROWS_OF_A_HABIT) & (own > rows[codes])
    is_change |= is_habit
    is_learned = is_change | is_due & ~is_crowded
    return Settled(is_learned, is_due & ~is_learned, is_change, shares)


def _has_too_many(
    codes: np.ndarray, is_flagged: np.ndarray, rate: np.ndarray | float
) -> np.ndarray:
    """For each row, whether far too many with its code are flagged."""
    n_flagged, n_rows = _alike(codes, is_flagged), np.bincount(codes)[codes]
    is_unlikely = binom.sf(n_flagged - 1, n_rows, rate) < _SUSPECT
    return is_unlikely & (n_flagged >= _FAR_MORE * rate * n_rows)


def _alike(codes: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """For each row, how many counted rows have its code."""
    return np.bincount(codes, is_counted)[codes]
