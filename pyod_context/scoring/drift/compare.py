"""Hold a table against the profiles of training, and put any change into words."""

import math
from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from pyod_context.scoring.drift.profile import MISSING, NEW, OTHER, Profile, gap_code, typical_size
from pyod_context.table.columns import UNREADABLE, UNSEEN, Category, Column, refuse_if_misread
from pyod_context.table.frames import Table
from pyod_context.table.phrases import show
from pyod_context.table.schema import Schema
from pyod_context.table.values import as_text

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
