"""A column's distribution, as the shares of rows that meet a few conditions.

Hold a table against the profiles of training, and put any change into words.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.tables.columns import UNREADABLE, UNSEEN, Category, Column, refuse_if_misread
from pyod_context.tables.frames import Name, Table
from pyod_context.tables.phrases import show
from pyod_context.tables.schema import Schema
from pyod_context.tables.values import as_text

MISSING, NEW, OTHER = range(3)
"""The first conditions. One follows for each common value, or else for being above each edge."""

_LEAST_CHANGE = 0.2
"""In Cohen's h, his "small" effect: from 50% to 60% of rows, or from none to 1%."""

_SURE = 30.0
"""Of a G-test. Chance gets there once in twenty million, and a table has thousands of shares."""

_RANGE_BY_CHANCE = 8.0
"""The shares of eight parts of independent rows range over so many standard errors of the whole."""


class Creep(NamedTuple):
    """The `code` of an `actor` column, and the medians of its `first` and its `latest` rows."""

    actor: Name
    code: int
    first: float
    latest: float


@dataclass(frozen=True)
class Profile:
    """Of `n_rows` training rows.

    Attributes
    ----------
    marks
        A category's commonest codes, or edges between a number's values.
    shares, lows, highs
        For each condition: in all training rows, and how far that ranged in the course of training.
        Those by an edge are shares of the rows that have a number.
    size
        The median size of the numbers that are not zero.
    creep
        The actors whose learned numbers have moved far, the furthest first.
    """

    name: Name
    n_rows: int
    marks: Sequence[float]
    shares: Sequence[float] = ()
    lows: Sequence[float] = ()
    highs: Sequence[float] = ()
    size: float = 0.0
    creep: Sequence[Creep] = ()

    def measure(self, column: Column, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of some encoded cells that meets each condition, and out of how many."""
        totals = np.full(OTHER + 1 + len(self.marks), len(cells))
        if isinstance(column, Category):
            counts = np.bincount(cells, minlength=column.size + 1)
            common, gaps = counts[np.array(self.marks, int)], counts[gap_code(column)]
            counts = np.append([gaps, counts[UNSEEN], len(cells) - gaps - common.sum()], common)
        else:
            present = np.sort(cells[~np.isnan(cells)])
            above = len(present) - np.searchsorted(present, self.marks, "right")
            counts = np.append([len(cells) - len(present), 0, 0], above)
            totals[OTHER + 1 :] = len(present)
        return np.where(totals, counts / totals.clip(1), self.shares or 0.0), totals

    def in_runs(self, totals: np.ndarray) -> np.ndarray:
        """How many independent rows the `totals` are worth, where known values come in runs.

        The runs are as long as it takes to explain how far each share ranged in training.
        """
        shares, ranges = np.array(self.shares), np.subtract(self.highs, self.lows)
        runs = ranges**2 * self.n_rows / (_RANGE_BY_CHANCE**2 * shares * (1 - shares) + 1e-9)
        runs[: OTHER + 1] = 1
        return totals / runs.clip(1)

    def changes(self, shares: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Cohen's h from each share's usual range; 0 where that is slight, or may be chance."""
        usual = shares.clip(self.lows, self.highs)
        known = np.full(len(shares), float(self.n_rows))
        known[OTHER + 1 :] *= 1 - self.shares[MISSING]
        pooled = (shares * totals + usual * known) / (totals + known).clip(1)
        evidence = 2 * (totals * _divergence(shares, pooled) + known * _divergence(usual, pooled))
        change = 2 * (np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(usual)))
        return np.where((evidence > _SURE) & (np.abs(change) > _LEAST_CHANGE), change, 0.0)


def gap_code(column: Category) -> int:
    """A context has none, so its gaps take the code after the last."""
    return column.encode_one(None) or column.size


def typical_size(numbers: np.ndarray) -> float:
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    return float(np.quantile(sizes, 0.5, method="lower")) if len(sizes) else 0.0


def _divergence(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Kullback and Leibler's, between two coins."""
    p, q = (share.clip(1e-12, 1 - 1e-12) for share in (p, q))
    return p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))


_LEAST_FACTOR, _NEAR_A_POWER = 1.5, 0.1
"""A smaller factor reads better as a shift. One within 0.1 of a whole log10 is a change of unit."""

_MOST_NAMED = 5
"""Actors in one line of text."""

_ALIKE = 0.75
"""Of difflib's ratio: "Germany" is that like "germany." and "Germnay", and not like "Norway"."""


def find_drift(profiles: Sequence[Profile], schema: Schema, table: Table) -> pd.DataFrame:
    frame = schema.select(table)
    found = []
    for profile in profiles:
        distance, phrases = _compare(profile, schema[profile.name], frame[profile.name])
        phrases += _of_creep(profile, schema, frame)
        found.append((distance, bool(phrases), "; ".join(phrases)))
    index = pd.Index([profile.name for profile in profiles], name="column")
    return pd.DataFrame(found, index, ["distance", "drifted", "detail"])


def _compare(profile: Profile, column: Column, given: pd.Series) -> tuple[float, list[str]]:
    try:
        cells = column.encode(given)
        if not isinstance(column, Category):
            refuse_if_misread(column, given, cells)
            cells = np.where(cells == UNREADABLE, np.nan, cells)
    except ValueError as error:
        return 1.0, [f"cannot be read: {error}"]
    if isinstance(column, Category):
        cells[(given.isna() | (given.astype(object) == "")).to_numpy()] = gap_code(column)
    shares, totals = profile.measure(column, cells)
    totals = profile.in_runs(totals) if isinstance(column, Category) else totals
    changes, phrases = profile.changes(shares, totals), []
    if changes[MISSING]:
        phrases.append(f"empty in {_against(profile, shares, MISSING)}")
        # The values lose what the gaps gain, which is no further news.
        if isinstance(column, Category) and changes[NEW] <= 0 and changes[MISSING] > 0:
            changes[NEW:] = changes[NEW:].clip(0)
    if changes[NEW:].any() and isinstance(column, Category):
        phrases += _of_categories(profile, column, given, cells, shares, changes)
    elif changes[NEW:].any():
        phrases.append(_of_numbers(profile, column, cells, shares, changes))
    return float(np.abs(shares - profile.shares).max()), phrases


def _of_creep(profile: Profile, schema: Schema, frame: pd.DataFrame) -> list[str]:
    """Of the actors that have rows in the frame."""
    actors = {actor for actor, *_ in profile.creep}
    codes = {actor: schema[actor].encode(frame[actor]) for actor in actors}
    phrases, column = [], schema[profile.name]
    for actor, code, first, latest in profile.creep:
        if len(own := frame[actor][codes[actor] == code]):
            now, then = (show(float(f"{x:.3g}"), column) for x in (latest, first))
            name = show(own.iloc[0], schema[actor])
            phrases.append(f"has crept for {actor} {name}: lately {now}, against {then} at first")
    n_more = len(phrases) - _MOST_NAMED
    return phrases[:_MOST_NAMED] + [f"and for {n_more} more"] * (n_more > 0)


def _of_categories(
    profile: Profile,
    column: Category,
    given: pd.Series,
    codes: np.ndarray,
    shares: np.ndarray,
    changes: np.ndarray,
) -> list[str]:
    """What has gained most, and what has lost most."""
    common = [column.vocabulary[int(code) - 1] for code in profile.marks]
    names = ["", "new values", "rare values", *map(repr, common)]
    gained = NEW if changes[NEW] > 0 else NEW + int(changes[NEW:].argmax())
    lost = OTHER + int(changes[OTHER:].argmin())
    places = [gained] * int(changes[gained] > 0) + [lost] * int(changes[lost] < 0)
    phrases = [f"{names[place]} in {_against(profile, shares, place)}" for place in places]
    if changes[gained] > 0 and gained <= OTHER:
        is_rare = ~np.isin(codes, [*profile.marks, gap_code(column)])
        example = as_text(given[codes == UNSEEN if gained == NEW else is_rare].mode().iloc[0])
        phrases[0] += f", such as {example!r}"
        faded = [
            word for word, change in zip(common, changes[OTHER + 1 :], strict=True) if change < 0
        ]
        if old := _respelled(example, faded, column.vocabulary):
            phrases[0] += f", which looks like a new spelling of {old!r}"
    return phrases


def _respelled(new: str, faded: Sequence[str], vocabulary: Sequence[str]) -> str | None:
    """A known value that differs only in case and punctuation, or a like one that has faded."""

    def plain(text: str) -> str:
        return "".join(filter(str.isalnum, text.casefold())).lstrip("0")

    letters, by_letters = plain(new), {plain(word): word for word in faded}
    same = (word for word in vocabulary if word and word != new and plain(word) == letters)
    close = get_close_matches(letters, by_letters, n=1, cutoff=_ALIKE)
    return next(same, by_letters[close[0]] if close else None)


def _of_numbers(
    profile: Profile, column: Column, cells: np.ndarray, shares: np.ndarray, changes: np.ndarray
) -> str:
    """A factor, if that explains it all; or else the edge that most values have crossed."""
    size = typical_size(cells)
    power = math.log10(size / profile.size) if size and profile.size else 0.0
    is_unit = bool(round(power)) and abs(power - round(power)) < _NEAR_A_POWER
    for factor in (10.0 ** round(power),) * is_unit + (10**power,):
        left = profile.changes(*profile.measure(column, cells / factor))[NEW:]
        if abs(power) > math.log10(_LEAST_FACTOR) and not left.any():
            times = f"about {float(f'{max(factor, 1 / factor):.2g}'):,.15g} times"
            how = ("larger" if factor > 1 else "smaller") + ", as if in another unit" * is_unit
            now, then = show(size, column), show(profile.size, column)
            return f"{times} {how}: typically {now}, against {then}"
    moved = np.abs(shares - profile.shares) * (changes != 0)
    place = OTHER + 1 + int(moved[OTHER + 1 :].argmax())
    edge = show(profile.marks[place - OTHER - 1], column)
    if changes[place] > 0:
        return f"higher: above {edge} in {_against(profile, shares, place)}"
    return f"lower: below {edge} in {_against(profile, shares, place, is_opposite=True)}"


def _against(profile: Profile, shares: np.ndarray, place: int, is_opposite: bool = False) -> str:
    now, then = (abs(is_opposite - float(each[place])) for each in (shares, profile.shares))
    return f"{_percent(now)} of rows, against {_percent(then)}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < min(share, 1 - share) < 0.02 else f"{share:.0%}"
