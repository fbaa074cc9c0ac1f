"""Columns computed from other columns: an IP address's network, and the span between two dates.

`infer_schema` adds them to the schema. Like `messages.Figures`, each has a `source` field that
names the table's column from which it is read.
"""

import ipaddress
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from pyod_context.tables.columns import UNSEEN, Category, Column, Datetime, Number, map_distinct
from pyod_context.tables.frames import Name
from pyod_context.tables.sampling import mostly, sample_values
from pyod_context.tables.values import as_text

_SECONDS_PER_DAY = 86_400

_IPV4 = re.compile(r"(\d{1,3}\.\d{1,3}\.\d{1,3})\.\d{1,3}", re.ASCII)

_MAX_SAMPLE_ROWS = 2_000
"""Two date columns are compared on a sample of this size, which bounds the cost."""

_MIN_PAIRS = 20
"""The fewest sampled rows with both dates for two date columns to count as related."""

_MAX_DATE_COLUMNS = 12
"""Only this many datetime columns, the first ones, are compared, since each pair has a cost."""


@dataclass(frozen=True)
class NetworkPrefix(Category):
    """The network of the IP address in `source`: its /24, or for IPv6 its /64."""

    kind: ClassVar[str] = "network"
    source: Name = ""

    def extended(self, cells: pd.Series, *, gaps: bool = True) -> Self:
        return super().extended(pd.Series(map_distinct(cells, self.text_of, object)), gaps=gaps)

    def encode(self, cells: pd.Series) -> np.ndarray:
        return map_distinct(cells, self.encode_one, np.int32)

    def encode_one(self, value: object) -> int:
        return self._codes.get(self.text_of(value), UNSEEN)

    def text_of(self, value: object) -> str:
        return _network_of(as_text(value).strip())

    def warn_of_twins(self, values: object) -> bool:
        return False


@dataclass(frozen=True)
class Span(Number):
    """The days from the datetime in `start` to that in `source`. NaN unless both can be read."""

    kind: ClassVar[str] = "span"
    source: Name = ""
    start: Name = ""

    @staticmethod
    def days(start: Any, end: Any) -> Any:
        """Return the span between encoded datetimes."""
        with np.errstate(invalid="ignore"):
            days = np.subtract(end, start) / _SECONDS_PER_DAY
        return np.where(np.isfinite(days), days, np.nan)


def networks_in(cells_by_name: Mapping[Name, pd.Series]) -> Iterator[NetworkPrefix]:
    """Yield a network column for each column of IP addresses in which several share a network."""
    for name, cells in cells_by_name.items():
        if cells.dtype.kind not in "OU":
            continue
        if mostly(sample_values(cells), _is_address):
            column = NetworkPrefix(f"{name} (network)", (), name).extended(cells)
            if len(column.vocabulary) < 0.9 * cells.nunique():
                yield column


def spans_in(columns: Sequence[Column], frame: Mapping[Name, pd.Series]) -> Iterator[Span]:
    """Yield, for each datetime, its span from the earlier column that it follows most closely.

    A span counts if it varies less than either date does, or if one date nearly always comes
    first though their ranges overlap.
    """
    dates = [column for column in columns if isinstance(column, Datetime)][:_MAX_DATE_COLUMNS]
    if len(dates) < 2:
        return
    step = len(frame[dates[0].name]) // _MAX_SAMPLE_ROWS + 1
    seconds = [column.encode(frame[column.name].iloc[::step]) for column in dates]
    for index, end in enumerate(dates[1:], 1):
        spreads = [_spread_if_related(earlier, seconds[index]) for earlier in seconds[:index]]
        if np.isfinite(min(spreads)):
            start = dates[int(np.argmin(spreads))]
            yield Span(f"days from {start.name} to {end.name}", source=end.name, start=start.name)


def _spread_if_related(start: np.ndarray, end: np.ndarray) -> float:
    """Return the interquartile range of the spans, or infinity if the dates are unrelated."""
    has_both = np.isfinite(start) & np.isfinite(end)
    if has_both.sum() < _MIN_PAIRS:
        return np.inf
    start, end = start[has_both], end[has_both]
    span_iqr, *date_iqrs = (np.ptp(np.quantile(x, [0.25, 0.75])) for x in (end - start, start, end))
    # Reversing or rolling the starts pairs each end with the start of an unrelated row.
    shuffled = (start[::-1], np.roll(start, len(end) // 2))
    by_chance = np.mean([np.mean(end >= other) for other in shuffled])
    in_order = np.mean(end >= start)
    is_ordered = min(in_order, 1 - in_order) < min(by_chance, 1 - by_chance) / 5
    return float(span_iqr) if span_iqr < min(date_iqrs) / 2 or is_ordered else np.inf


def _is_address(value: object) -> bool:
    return isinstance(value, str) and bool(_network_of(value.strip()))


@lru_cache(maxsize=2**14)
def _network_of(text: str) -> str:
    """Return an address's network, such as 192.0.2.0/24 or 2001:db8:0:1::/64, or an empty text."""
    if ipv4 := _IPV4.fullmatch(text.lower().removeprefix("::ffff:")):
        return f"{ipv4[1]}.0/24"
    try:
        groups = ipaddress.IPv6Address(text.partition("%")[0]).exploded.split(":")
    except ValueError:
        return ""
    return ":".join(f"{int(group, 16):x}" for group in groups[:4]) + "::/64"
