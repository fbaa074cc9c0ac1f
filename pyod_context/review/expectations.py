"""Say in words what each column usually holds in each context, such as "20 to 85".

A fit makes an `Expectation` for each scored column, and `updating.restating` refreshes it. It is
exported with the model, so its phrases must not give any single row away. `reasons` looks the
phrases up, and lays them out beside the cells' contributions with `top_reasons`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from pyod_context.tables.columns import UNREADABLE, UNSEEN, WEEKDAYS, Category, Column, Datetime
from pyod_context.tables.frames import Name
from pyod_context.tables.phrases import TOO_LONG_TO_WRITE
from pyod_context.tables.schema import Encoded, Schema

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # It came with pandas 3.
    create_dataframe_from_blocks = None

MIN_GROUP_ROWS = 5
"""The smallest group that is described. A phrase for a smaller one would give its rows away."""

WITHIN = "depends on the rest of the row"
"""The text that replaces a column's usual values in a reason, if the odd cell lies within them."""

_MAX_NAMED_VALUES = 3
"""A phrase lists up to this many of a category's usual values."""

_MIN_OWNER_SHARE = 0.9
"""A value belongs to a group that has more than this share of its rows."""

_MAX_COMPARED_ROWS = 20_000
"""The most rows used to tell which context column narrows another column's values most."""

_REASON_COLUMNS = pd.Index(["row", "column", "value", "expected", "given", "contribution"])

_BLOCK_COLUMNS = ([0], [1, 2, 3, 4], [5])
"""The positions in `_REASON_COLUMNS` that each field of `Reasons` fills."""


@dataclass(frozen=True)
class Expectation:
    """The usual values of the column `name` in each group of the context column `by`.

    Attributes
    ----------
    edges
        If `by` is continuous, its groups are the bins between these, counted from 1. Otherwise a
        group is a category's code.
    phrases, choices
        A group's phrase is `phrases[choices[group]]`. Phrase 0 describes all rows, and serves
        groups that are unknown or too small to describe without giving a row away.
    within
        Replaces the phrase for a cell that lies within it, so that a reason never contradicts
        itself. Models of earlier releases have none.
    """

    name: Name
    by: Name | None
    edges: Sequence[float]
    phrases: Sequence[str]
    choices: Sequence[int]
    within: str | None = None

    @classmethod
    def fit(cls, schema: Schema, rows: Encoded, name: Name, context: Sequence[Name]) -> Self:
        """Describe a column by whichever context column narrows it most."""
        cells = schema.cells(rows, name)
        options = [_Grouping.fit(schema, rows, by) for by in context if by != name]
        grouping = min(options, key=lambda g: g.disorder(schema[name], cells), default=None)
        overall = _describe(schema[name], cells, np.ones(len(cells), int)).get(1, "missing")
        if isinstance(schema[name], Category) and _are_private(cells, options):
            overall = f"one of {len(np.unique(cells)):,} known values"
        if grouping is None:
            return cls(name, None, [], [overall], [0], WITHIN)
        large = np.bincount(grouping.groups)[grouping.groups] >= MIN_GROUP_ROWS
        kept = large & (grouping.groups != UNSEEN)
        words = _describe(schema[name], cells[kept], grouping.groups[kept])
        indices, phrases = pd.factorize(words)
        choices = np.zeros(grouping.size, int)
        choices[words.index] = indices + 1
        return cls(name, grouping.by, grouping.edges, [overall, *phrases], choices.tolist(), WITHIN)

    @classmethod
    def of_presence(cls, name: Name) -> Self:
        """Return the expectation of a column that the model only requires to be present."""
        return cls(name, None, [], ["any value"], [0])

    def revised(self, schema: Schema, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> Self:
        """Return a copy with new phrases for some categories of `by`.

        Each batch holds codes of `by`, and a cell of this column for each code.
        """
        by = None if self.by is None else schema[self.by]
        if not isinstance(by, Category):
            return self
        words = np.full(by.size, None, object)
        words[: len(self.choices)] = np.array([None, *self.phrases[1:]], object)[self.choices]
        for groups, cells in batches:
            found = _describe(schema[self.name], cells, groups)
            words[found.index] = found
        indices, phrases = pd.factorize(words)
        return replace(self, phrases=[self.phrases[0], *phrases], choices=(indices + 1).tolist())

    def expected(self, schema: Schema, rows: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's phrase, and whether it describes the row's group and not all rows."""
        column = schema[self.name]
        if self.by is None:
            groups = np.zeros(len(rows.codes), int)
        else:
            groups = _groups(schema[self.by], schema.cells(rows, self.by), self._edge_array)
        choices = self._choice_array[groups]
        words = self._phrase_array[choices]
        if self.within:
            words[self._are_within(column, schema.cells(rows, self.name), choices)] = self.within
        if not isinstance(column, Category):
            is_unreadable = rows.numbers[:, schema.index_of(self.name)] == UNREADABLE
            if np.count_nonzero(is_unreadable):
                words[is_unreadable] = column.fault
                choices[is_unreadable] = 0
        return words, choices.astype(bool)

    def to_json(self) -> dict[str, Any]:
        """Return the fields as plain data, except for `within`."""
        return {name: value for name, value in asdict(self).items() if name != "within"}

    def _are_within(self, column: Column, cells: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Return whether each encoded cell lies within its phrase, as a reader would judge it."""
        if isinstance(column, Category):
            return np.array(
                [
                    _is_listed(column, code, self.phrases[choice])
                    for code, choice in zip(cells.tolist(), choices.tolist(), strict=True)
                ],
                bool,
            )
        if isinstance(column, Datetime):
            is_within = _are_in_hours(cells, *(part[choices] for part in self._hours))
        else:
            lows, highs = self._ranges
            is_within = (lows[choices] <= cells) & (cells <= highs[choices])
        if self._missing_choices:
            says_missing = (choices[:, None] == self._missing_choices).any(axis=1)
            return np.where(says_missing, np.isnan(cells), is_within)
        return is_within

    @cached_property
    def _edge_array(self) -> np.ndarray:
        return np.array(self.edges, float)

    @cached_property
    def _choice_array(self) -> np.ndarray:
        return np.array(self.choices)

    @cached_property
    def _phrase_array(self) -> np.ndarray:
        return np.array(self.phrases, object)

    @cached_property
    def _missing_choices(self) -> list[int]:
        return [index for index, phrase in enumerate(self.phrases) if phrase == "missing"]

    @cached_property
    def _ranges(self) -> tuple[np.ndarray, ...]:
        """For a numeric column, the two results of `_parse_span`, as arrays over the phrases."""
        return tuple(map(np.array, zip(*map(_parse_span, self.phrases), strict=True)))

    @cached_property
    def _hours(self) -> tuple[np.ndarray, ...]:
        """For a column of times, the three results of `_parse_hours`, as arrays likewise."""
        return tuple(map(np.array, zip(*map(_parse_hours, self.phrases), strict=True)))


@dataclass(frozen=True)
class _Grouping:
    """Rows grouped by one context column. `groups` has each row's group, a number below `size`."""

    by: Name
    edges: list[float]
    groups: np.ndarray
    size: int

    @classmethod
    def fit(cls, schema: Schema, rows: Encoded, by: Name) -> Self:
        """Group by a category's codes, or by two to ten quantile bins of a continuous column."""
        column, cells = schema[by], schema.cells(rows, by)
        if isinstance(column, Category):
            return cls(by, [], cells, column.size)
        known = _comparable(column, cells)
        known = known[np.isfinite(known)]
        shares = np.linspace(0, 1, int(np.clip(len(known) // 50, 2, 10)) + 1)[1:-1]
        edges = np.unique(np.quantile(known, shares)).tolist() if len(known) else []
        return cls(by, edges, _groups(column, cells, edges), len(edges) + 2)

    def disorder(self, column: Column, cells: np.ndarray) -> float:
        """Return how much neighbouring cells differ once sorted by group. Lower is better."""
        order = np.argsort(self.groups, kind="stable")[:_MAX_COMPARED_ROWS]
        if isinstance(column, Category):
            return float(np.mean(np.diff(cells[order]) != 0))
        ranks = pd.Series(_comparable(column, cells[order])).rank(na_option="top")
        return float(ranks.diff().abs().mean())


def _are_private(codes: np.ndarray, groupings: Sequence[_Grouping]) -> bool:
    """Return whether naming a column's commonest values could reveal someone's private value.

    It could if one of them belongs to a single group among many, as a card does to its holder.
    Without such groups, it could if the column has many values and none is common.
    """
    counts = np.bincount(codes)
    commonest = np.argsort(-counts, kind="stable")[
        : min(_MAX_NAMED_VALUES, np.count_nonzero(counts))
    ]
    owners = [g.groups for g in groupings if not g.edges and g.size > MIN_GROUP_ROWS]
    if not owners:
        return bool(counts[commonest].sum() < len(codes) / 2 and np.count_nonzero(counts) > 16)
    return any(
        np.bincount(groups[codes == code]).max() > _MIN_OWNER_SHARE * counts[code]
        and np.bincount(groups).max() < _MIN_OWNER_SHARE * len(groups)
        for groups in owners
        for code in commonest
    )


def _comparable(column: Column, cells: np.ndarray) -> np.ndarray:
    """Return datetimes as hours of the day, and other cells as they are."""
    return cells % 86_400 / 3_600 if isinstance(column, Datetime) else cells


def _groups(column: Column, cells: np.ndarray, edges: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return each cell's group: its code, or its bin counted from 1. A missing number is UNSEEN."""
    if isinstance(column, Category):
        return cells
    return np.where(np.isnan(cells), UNSEEN, np.searchsorted(edges, _comparable(column, cells)) + 1)


def _describe(column: Column, cells: np.ndarray, groups: np.ndarray) -> pd.Series:
    """Return a phrase for each group that has any values, indexed by group.

    It gives a category's commonest values, or the 10th to 90th percentile of a number or an hour.
    """
    if isinstance(column, Category):
        words = np.array(["unseen", *(word or "missing" for word in column.vocabulary)], object)
        return _commonest(cells, groups, words, max_values=_MAX_NAMED_VALUES)
    cells, groups = cells[np.isfinite(cells)], groups[np.isfinite(cells)]
    if isinstance(column, Datetime):
        return _describe_times(
            _comparable(column, cells), (cells // 86_400 % 7).astype(int), groups
        )
    by_group = pd.Series(cells).groupby(groups)
    low, high = by_group.quantile(0.1), by_group.quantile(0.9)
    return pd.Series(list(map(span, low, high)), low.index, object)


def _describe_times(hours: np.ndarray, days: np.ndarray, groups: np.ndarray) -> pd.Series:
    """Return each group's usual hours, and its weekdays if they are five or fewer.

    Hours are unwrapped around the group's circular mean, so that a night shift stays in one piece.
    """
    angles = hours * np.pi / 12
    resultant = [np.bincount(groups, wave(angles)) for wave in (np.sin, np.cos)]
    middle = (np.arctan2(*resultant) * 12 / np.pi)[groups]
    by_group = pd.Series(hours - 24 * np.round((hours - middle) / 24)).groupby(groups)
    starts, ends = (np.floor(by_group.quantile(share)).astype(int) for share in (0.1, 0.9))
    weekdays = _commonest(days, groups, np.array(WEEKDAYS, object), max_values=7, cover=0.95)
    phrases = [
        f"{start % 24:02}:00 to {end % 24 + 1:02}:00"
        + (f" on {_in_week_order(named)}" if named.count(",") < 5 else "")
        for start, end, named in zip(starts, ends, weekdays, strict=True)
    ]
    return pd.Series(phrases, starts.index, object)


def _in_week_order(days: str) -> str:
    return ", ".join(day for day in WEEKDAYS[4:] + WEEKDAYS[:4] if day in days)


def _commonest(
    codes: np.ndarray, groups: np.ndarray, words: np.ndarray, max_values: int, cover: float = 0.8
) -> pd.Series:
    """List each group's commonest values, until they `cover` that share or number `max_values`."""
    keys, counts = np.unique(groups.astype(np.int64) * len(words) + codes, return_counts=True)
    order = np.lexsort([-counts, keys // len(words)])
    pair_groups, values = np.divmod(keys[order], len(words))
    counts = counts[order]
    starts = np.searchsorted(pair_groups, pair_groups)
    before = np.cumsum(counts) - counts
    is_wanted = before - before[starts] < cover * np.bincount(pair_groups, counts)[pair_groups]
    kept = is_wanted & (np.arange(len(pair_groups)) - starts < max_values)
    lists: dict[int, list[str]] = {}
    for group, word in zip(pair_groups[kept].tolist(), words[values[kept]], strict=True):
        lists.setdefault(group, []).append(word)
    return pd.Series(
        [", ".join(found) for found in lists.values()], np.array([*lists], int), object
    )


def span(low: float, high: float) -> str:
    """Format a range, with just the digits that tell its ends apart."""
    if low == high:
        return f"{low:,.10g}"
    if not high - low < TOO_LONG_TO_WRITE:
        return f"{low:.3g} to {high:.3g}"
    decimals = max(0, 1 - int(np.floor(np.log10(min(high - low, abs(low) or np.inf)))))
    decimals = min(decimals, max(0, 4 - int(np.floor(np.log10(high - low)))))
    return f"{low:,.{decimals}f} to {high:,.{decimals}f}"


def _is_listed(column: Category, code: int, phrase: str) -> bool:
    """Return whether a code's value is in a phrase such as "DE, FR"."""
    word = (column.vocabulary[code - 1] or "missing") if code else "unseen"
    return f", {word}, " in f", {phrase}, "


def _parse_span(phrase: str) -> tuple[float, float]:
    """Return the lowest and the highest number within a phrase such as "20 to 85".

    A reason shows six digits of a number, so one that rounds to an end is within.
    """
    if phrase == "missing":
        return np.nan, np.nan
    ends = phrase.replace(",", "").split(" to ")
    low, high = float(ends[0]), float(ends[-1])
    return low - abs(low) * 5e-6, high + abs(high) * 5e-6


def _parse_hours(phrase: str) -> tuple[int, int, int]:
    """Parse a phrase such as "22:00 to 06:00 on Mon, Tue".

    Return its first hour, its length in hours, and its days, with bit i set for `WEEKDAYS[i]`.
    """
    if phrase == "missing":
        return 0, 0, 0
    hours, _, named = phrase.partition(" on ")
    start, end = (int(time[:2]) for time in hours.split(" to "))
    days = sum(1 << index for index, day in enumerate(WEEKDAYS) if day in named or not named)
    return start, (end - start) % 24 or 24, days


def _are_in_hours(
    seconds: np.ndarray, starts: np.ndarray, lengths: np.ndarray, days: np.ndarray
) -> np.ndarray:
    """Return whether each time is within its own hours and days, as `_parse_hours` gives them."""
    is_finite = np.isfinite(seconds)
    day, hour = np.divmod(np.where(is_finite, seconds, 0) // 60 / 60, 24)
    is_usual_day = days >> (day % 7).astype(int) & 1 == 1
    return is_finite & is_usual_day & ((hour - starts) % 24 <= lengths)


class Words(NamedTuple):
    """The text of one column's reasons for some rows.

    `value` is what each row holds, `expected` is what is usual, and `given` is the context column
    that `expected` depends on, or None.
    """

    value: Sequence[object] | np.ndarray
    expected: Sequence[object] | np.ndarray
    given: Sequence[object] | np.ndarray


class Reasons(NamedTuple):
    """Some rows' reasons as arrays, with a row's reasons together and its strongest first.

    `rows` holds positions. `words` has the shape (4, reasons): the name of each reason's column,
    and then the three fields of `Words`.
    """

    rows: np.ndarray
    words: np.ndarray
    contributions: np.ndarray

    def to_frame(self) -> pd.DataFrame:
        """Return the table that a detector's `reasons` gives, with `row` as a position."""
        rows, words, contributions = self
        if create_dataframe_from_blocks is None:
            columns = [rows, *(pd.Series(cells, dtype=object) for cells in words), contributions]
            return pd.DataFrame(dict(zip(_REASON_COLUMNS, columns, strict=True)))
        # The constructor would take longer than finding all the reasons of a single record.
        arrays = rows[None], words, contributions[None]
        blocks = [*zip(arrays, map(np.array, _BLOCK_COLUMNS), strict=True)]
        index = pd.RangeIndex.from_range(range(len(rows)))
        return create_dataframe_from_blocks(blocks, index, _REASON_COLUMNS.view())


def top_reasons(
    names: Sequence[Name],
    contributions: np.ndarray,
    signs: np.ndarray,
    top: int,
    describe: Callable[[int, np.ndarray], Words],
) -> Reasons:
    """Return each row's `top` reasons, the most surprising first.

    `contributions` has a column for each name, and NaN where a cell is never a reason. A column
    whose sign is -1 ranks by how far it lowers a score. `describe` takes the index of a column and
    the positions of some rows.
    """
    if top < 1:
        raise ValueError(f"top must be 1 or more, got {top!r}.")
    ranked = (-contributions * signs).argsort(axis=1, kind="stable")[:, :top]
    strongest = contributions[np.arange(len(ranked))[:, None], ranked]
    is_reason = ~np.isnan(strongest)
    rows, indices = is_reason.nonzero()[0], ranked[is_reason]
    words = np.empty((4, len(rows)), object)
    column, value, expected, given = words
    for index, found in _positions_by_value(indices):
        column[found] = names[index]
        value[found], expected[found], given[found] = describe(index, rows[found])
    return Reasons(rows, words, strongest[is_reason])


def _positions_by_value(values: np.ndarray) -> list[tuple[int, np.ndarray | slice]]:
    """Return each distinct value among some small integers, with an index of its positions."""
    distinct = np.bincount(values).nonzero()[0].tolist()
    if len(distinct) == len(values):  # This holds for a single row, and slices are much faster.
        return [(value, slice(at, at + 1)) for at, value in enumerate(values.tolist())]
    return [(value, (values == value).nonzero()[0]) for value in distinct]
