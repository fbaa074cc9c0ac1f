"""Compare a table with the training data one column at a time, and put any change into words.

`drift_fitting` summarises each training column as a `Profile`: the shares of rows that meet a few
*conditions*, such as being missing, having a common value or exceeding an edge. `find_drift`, which
backs the `drift` methods, measures the same shares in a new table. A share has drifted if it has
left its range in training by an amount that is both large (Cohen's h) and significant (a G-test).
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
"""The indices of the first entries of `Profile.shares`: missing, never seen, and not one of the
common values. One more follows for each common value of a category, or for exceeding each edge of a
number."""

_MIN_EFFECT_SIZE = 0.2
"""The least change in a share that counts as drift, as Cohen's h. This is his "small" effect: from
50% to 60% of rows, or from none to 1%."""

_MIN_G_STATISTIC = 30.0
"""The G statistic above which a change in a share is significant. Chance reaches it once in twenty
million tests, and a table has thousands of shares."""

_RANGE_BY_CHANCE = 8.0
"""The shares in eight parts of independent rows span about this many standard errors of the share
in the whole."""

_MIN_FACTOR = 1.5
"""The least factor at which a number's drift is described as a rescaling and not as a shift."""

_MAX_LOG10_ERROR = 0.1
"""A factor whose log10 is this near a whole number is described as a change of unit."""

_MAX_NAMED_ACTORS = 5
"""The most actors with slowly moving numbers that a column's line of drift names."""

_MIN_SPELLING_SIMILARITY = 0.75
"""The least difflib ratio at which a value is reported as a new spelling of another. "Germany" is
this similar to "germany." and "Germnay", but not to "Norway"."""


class Creep(NamedTuple):
    """An actor whose numbers have moved slowly, as found by `updating.quarantine.find_creep`.

    It has the `code` in the column `actor`. `first` and `latest` are the medians of its earliest
    rows and of its latest.
    """

    actor: Name
    code: int
    first: float
    latest: float


@dataclass(frozen=True)
class Profile:
    """The distribution of one column in `n_rows` training rows.

    Attributes
    ----------
    marks
        A category's commonest codes, or edges between a number's values.
    shares
        The share of rows that meets each condition. For an edge, it is a share of the rows that
        have a number.
    lows, highs
        The range of each share over the periods of training.
    size
        The median absolute value of the numbers that are not zero.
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
        """Return the share of encoded cells that meets each condition, and each denominator.

        A share with a denominator of 0 is taken from training.
        """
        totals = np.full(OTHER + 1 + len(self.marks), len(cells))
        if isinstance(column, Category):
            counts = np.bincount(cells, minlength=column.size + 1)
            common = counts[np.array(self.marks, int)]
            n_missing = counts[gap_code(column)]
            counts = np.append(
                [n_missing, counts[UNSEEN], len(cells) - n_missing - common.sum()], common
            )
        else:
            present = np.sort(cells[~np.isnan(cells)])
            above = len(present) - np.searchsorted(present, self.marks, "right")
            counts = np.append([len(cells) - len(present), 0, 0], above)
            totals[OTHER + 1 :] = len(present)
        return np.where(totals, counts / totals.clip(1), self.shares or 0.0), totals

    def effective_totals(self, totals: np.ndarray) -> np.ndarray:
        """Return the effective sample sizes of `totals`, as a category's values come in runs.

        A value's runs are taken to be long enough to explain how far its share ranged in training.
        """
        shares, ranges = np.array(self.shares), np.subtract(self.highs, self.lows)
        runs = ranges**2 * self.n_rows / (_RANGE_BY_CHANCE**2 * shares * (1 - shares) + 1e-9)
        runs[: OTHER + 1] = 1
        return totals / runs.clip(1)

    def changes(self, shares: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Return Cohen's h from each share's usual range, or 0 if it is small or insignificant."""
        usual = shares.clip(self.lows, self.highs)
        training_totals = np.full(len(shares), float(self.n_rows))
        training_totals[OTHER + 1 :] *= 1 - self.shares[MISSING]
        pooled = (shares * totals + usual * training_totals) / (totals + training_totals).clip(1)
        g_statistic = 2 * (
            totals * _divergence(shares, pooled) + training_totals * _divergence(usual, pooled)
        )
        change = 2 * (np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(usual)))
        return np.where(
            (g_statistic > _MIN_G_STATISTIC) & (np.abs(change) > _MIN_EFFECT_SIZE), change, 0.0
        )


def find_drift(profiles: Sequence[Profile], schema: Schema, table: Table) -> pd.DataFrame:
    """Return each column's `distance` from training, whether it `drifted`, and the `detail`."""
    frame = schema.select(table)
    found = []
    for profile in profiles:
        distance, phrases = _compare(profile, schema[profile.name], frame[profile.name])
        phrases += _describe_creep(profile, schema, frame)
        found.append((distance, bool(phrases), "; ".join(phrases)))
    index = pd.Index([profile.name for profile in profiles], name="column")
    return pd.DataFrame(found, index, ["distance", "drifted", "detail"])


def _compare(profile: Profile, column: Column, given: pd.Series) -> tuple[float, list[str]]:
    """Return the largest change in any of a column's shares, and a phrase for each drift."""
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
    totals = profile.effective_totals(totals) if isinstance(column, Category) else totals
    changes = profile.changes(shares, totals)
    phrases = []
    if changes[MISSING]:
        phrases.append(f"empty in {_describe_share(profile, shares, MISSING)}")
        # More missing cells lower every value's share, which is not worth reporting too.
        if isinstance(column, Category) and changes[NEW] <= 0 and changes[MISSING] > 0:
            changes[NEW:] = changes[NEW:].clip(0)
    if changes[NEW:].any() and isinstance(column, Category):
        phrases += _describe_categories(profile, column, given, cells, shares, changes)
    elif changes[NEW:].any():
        phrases.append(_describe_numbers(profile, column, cells, shares, changes))
    return float(np.abs(shares - profile.shares).max()), phrases


def _describe_creep(profile: Profile, schema: Schema, frame: pd.DataFrame) -> list[str]:
    """Return phrases for the actors in the frame whose numbers have moved slowly (`Creep`)."""
    actors = {actor for actor, *_ in profile.creep}
    codes = {actor: schema[actor].encode(frame[actor]) for actor in actors}
    column = schema[profile.name]
    phrases = []
    for actor, code, first, latest in profile.creep:
        actor_cells = frame[actor][codes[actor] == code]
        if len(actor_cells):
            now, then = (show(float(f"{x:.3g}"), column) for x in (latest, first))
            name = show(actor_cells.iloc[0], schema[actor])
            phrases.append(f"has crept for {actor} {name}: lately {now}, against {then} at first")
    n_more = len(phrases) - _MAX_NAMED_ACTORS
    if n_more > 0:
        return [*phrases[:_MAX_NAMED_ACTORS], f"and for {n_more} more"]
    return phrases


def _describe_categories(
    profile: Profile,
    column: Category,
    given: pd.Series,
    codes: np.ndarray,
    shares: np.ndarray,
    changes: np.ndarray,
) -> list[str]:
    """Describe the largest gain in a share, with new values first, and the largest loss."""
    common = [column.vocabulary[int(code) - 1] for code in profile.marks]
    names = ["", "new values", "rare values", *map(repr, common)]
    gained = NEW if changes[NEW] > 0 else NEW + int(changes[NEW:].argmax())
    lost = OTHER + int(changes[OTHER:].argmin())
    conditions = []
    if changes[gained] > 0:
        conditions.append(gained)
    if changes[lost] < 0:
        conditions.append(lost)
    phrases = [
        f"{names[condition]} in {_describe_share(profile, shares, condition)}"
        for condition in conditions
    ]
    if changes[gained] > 0 and gained <= OTHER:
        is_rare = ~np.isin(codes, [*profile.marks, gap_code(column)])
        example = as_text(given[codes == UNSEEN if gained == NEW else is_rare].mode().iloc[0])
        phrases[0] += f", such as {example!r}"
        declined = [
            word for word, change in zip(common, changes[OTHER + 1 :], strict=True) if change < 0
        ]
        if old := _respelled(example, declined, column.vocabulary):
            phrases[0] += f", which looks like a new spelling of {old!r}"
    return phrases


def _respelled(new: str, declined: Sequence[str], vocabulary: Sequence[str]) -> str | None:
    """Return the known value of which `new` seems to be another spelling, or None.

    That is one that differs only in case, punctuation and leading zeros, or else a similar one
    among those whose share has `declined`.
    """

    def plain(text: str) -> str:
        return "".join(filter(str.isalnum, text.casefold())).lstrip("0")

    letters = plain(new)
    by_letters = {plain(word): word for word in declined}
    same = (word for word in vocabulary if word and word != new and plain(word) == letters)
    close = get_close_matches(letters, by_letters, n=1, cutoff=_MIN_SPELLING_SIMILARITY)
    return next(same, by_letters[close[0]] if close else None)


def _describe_numbers(
    profile: Profile, column: Column, cells: np.ndarray, shares: np.ndarray, changes: np.ndarray
) -> str:
    """Describe the drift as a factor if that explains it all, or by the most crossed edge."""
    size = typical_size(cells)
    power = math.log10(size / profile.size) if size and profile.size else 0.0
    is_unit = bool(round(power)) and abs(power - round(power)) < _MAX_LOG10_ERROR
    factors = [10.0 ** round(power), 10**power] if is_unit else [10**power]
    for factor in factors:
        unexplained = profile.changes(*profile.measure(column, cells / factor))[NEW:]
        if abs(power) > math.log10(_MIN_FACTOR) and not unexplained.any():
            times = f"about {float(f'{max(factor, 1 / factor):.2g}'):,.15g} times"
            how = "larger" if factor > 1 else "smaller"
            if is_unit and factor == factors[0]:
                how += ", as if in another unit"
            now, then = show(size, column), show(profile.size, column)
            return f"{times} {how}: typically {now}, against {then}"
    moved = np.abs(shares - profile.shares) * (changes != 0)
    condition = OTHER + 1 + int(moved[OTHER + 1 :].argmax())
    edge = show(profile.marks[condition - OTHER - 1], column)
    if changes[condition] > 0:
        return f"higher: above {edge} in {_describe_share(profile, shares, condition)}"
    return f"lower: below {edge} in {_describe_share(profile, shares, condition, is_opposite=True)}"


def _describe_share(
    profile: Profile, shares: np.ndarray, condition: int, is_opposite: bool = False
) -> str:
    """Return a phrase such as "31% of rows, against 2%", for a condition or for its opposite."""
    now, then = float(shares[condition]), float(profile.shares[condition])
    if is_opposite:
        now, then = 1 - now, 1 - then
    return f"{_percent(now)} of rows, against {_percent(then)}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < min(share, 1 - share) < 0.02 else f"{share:.0%}"


def gap_code(column: Category) -> int:
    """Return the code of a missing value. A context has none, so it gets one after the last."""
    return column.encode_one(None) or column.size


def typical_size(numbers: np.ndarray) -> float:
    """Return the median absolute value of the finite numbers other than zero, or 0 without any."""
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    return float(np.quantile(sizes, 0.5, method="lower")) if len(sizes) else 0.0


def _divergence(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return the Kullback-Leibler divergence between Bernoulli distributions."""
    p, q = (share.clip(1e-12, 1 - 1e-12) for share in (p, q))
    return p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
