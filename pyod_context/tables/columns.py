"""The kinds of column. Each encodes a whole Series, or one value for low latency."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyod_context.tables import dates
from pyod_context.tables.dates import parse_stamps
from pyod_context.tables.errors import CellError, quoted, warn
from pyod_context.tables.frames import Name, as_cell
from pyod_context.tables.values import (
    TRUTH,
    DecimalMark,
    as_number,
    as_text,
    fold,
    parse_amount,
    respell,
)

UNSEEN = 0
"""The code of a category that is not in the vocabulary."""

UNREADABLE = -math.inf
"""The encoded number of a cell that holds something other than a number or a date."""

MAX_CATEGORIES = 5_000_000
"""Beyond this, a fit outgrows a laptop's memory, and a file its 2 GiB."""

WEEKDAYS = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")
"""By days since 1970, modulo 7."""

SUMMER_TIME = 3_600
"""The seconds by which the offsets of one zone may differ."""

_LEAST_FOR_ARROW = 256
"""Cells. Fewer are encoded sooner one by one."""

_FEW_DIRTY, _NEARLY_ALL, _ROWS_TO_TELL = 0.2, 0.9, 20
"""Unreadable cells are findings, unless the whole column seems to be written otherwise: over a
fifth of its cells need another way of reading, or nearly all of twenty or more have none."""

_LONG_ID = re.compile(r"[1-9][0-9]{15,19}")
_SPELLED_BY_STR = frozenset([str, int, bool])


@dataclass(frozen=True)
class Category:
    """Text, IDs and booleans. A value's code is one more than its place in the vocabulary."""

    kind: ClassVar[str] = "category"
    name: Name
    vocabulary: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.vocabulary) + 1

    def extended(self, cells: pd.Series, *, gaps: bool = True) -> Self:
        """With codes for the new values, in the order that they come. No other code changes.

        Without `gaps`, a missing value stays an unknown one.
        """
        places, values = distinct(cells)
        self._refuse_too_many(len(values))
        texts = [*map(as_text, values), as_text(None)]
        met = dict.fromkeys(texts[place] for place in pd.unique(places).tolist())
        new = tuple(
            text for text in _without_spaced(met) if text not in self._codes and (text or gaps)
        )
        self._refuse_too_many(len(self.vocabulary) + sum(map(bool, new)))
        return replace(self, vocabulary=self.vocabulary + new) if new else self

    def encode(self, cells: pd.Series) -> np.ndarray:
        """Categoricals have their codes remapped, and Arrow's text is looked up by Arrow. Neither
        holds the interpreter's lock for long, so threads encode side by side.
        """
        if isinstance(cells.dtype, pd.CategoricalDtype) and len(cells.cat.categories) <= len(cells):
            known = self.encode(pd.Series(cells.cat.categories, name=cells.name))
            return np.append(known, np.int32(self.encode_one(None))).take(cells.array.codes)
        if not (_is_arrow_text(cells) and max(self.size, _LEAST_FOR_ARROW) <= len(cells)):
            return map_distinct(cells, self.encode_one, np.int32)
        places = pc.index_in(pa.array(cells).cast(pa.large_binary()), self._in_arrow)
        codes = places.fill_null(-1).to_numpy() + 1
        if places.null_count:
            is_other = codes == UNSEEN
            codes[is_other] = map_distinct(cells[is_other], self.encode_one, np.int32)
        return codes

    def encode_one(self, value: object) -> int:
        text = str(value) if type(value) in _SPELLED_BY_STR else as_text(as_cell(value))
        return self._codes.get(text) or self._respelled.get(respell(text), UNSEEN)

    def text_of(self, value: object) -> str:
        """What a cell counts as."""
        return value if type(value) is str else as_text(value)

    def spell(self, code: int) -> str:
        """A code's value, for a reader."""
        return (self.vocabulary[code - 1] or "missing") if code else "a new value"

    def warn_of_twins(self, values: Iterable[object]) -> bool:
        """Whether any is unseen, and yet a known value to a reader."""
        for text in (text for text in map(as_text, values) if text not in self._codes):
            if (known := self._folded.get(fold(text))) and self.encode_one(text) == UNSEEN:
                warn(
                    f"Column {self.name!r} has values that are training's in another case or form, "
                    f"such as {quoted(text)} for {quoted(known)}. They count as new values."
                )
                return True
        return False

    def in_two_cases(self) -> tuple[str, str] | None:
        """Two of its values that a reader would take for one."""
        pairs = ((text, self._folded[fold(text)]) for text in self.vocabulary)
        return next((pair for pair in pairs if pair[0].strip() != pair[1].strip()), None)

    @cached_property
    def holds_lists(self) -> bool:
        """As JSON's text. Any other column refuses them."""
        return any(text.startswith(('["', "[]")) for text in self.vocabulary)

    @cached_property
    def nameless_codes(self) -> frozenset[int]:
        """Those that stand for no one value: unseen, and blank."""
        return frozenset(
            [UNSEEN, *(code for text, code in self._codes.items() if not text.strip())]
        )

    def _refuse_too_many(self, n_values: int) -> None:
        if n_values > MAX_CATEGORIES:
            raise ValueError(
                f"Column {self.name!r} has {n_values:,} values; the limit is {MAX_CATEGORIES:,}."
            )

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.vocabulary, 1)}

    @cached_property
    def _in_arrow(self) -> pa.Array:
        texts = [text.encode(errors="surrogatepass") for text in self.vocabulary]
        return pa.array(texts, pa.large_binary())

    @cached_property
    def _respelled(self) -> dict[str, int]:
        rounded = {
            text: self._codes[own[0]] for text, own in self._rounded.items() if len(own) == 1
        }
        return rounded | {respell(text): code for text, code in reversed(self._codes.items())}

    @cached_property
    def _rounded(self) -> dict[str, list[str]]:
        """Long IDs, by what is left of them where a gap has made their column floats."""
        found = defaultdict(list)
        for text in self.vocabulary:
            if _LONG_ID.fullmatch(text):
                found[as_text(float(text))].append(text)
        return found

    @cached_property
    def _folded(self) -> dict[str, str]:
        rounded = {text: own[0] for text, own in self._rounded.items()}
        return rounded | {fold(text): text for text in self.vocabulary}


@dataclass(frozen=True)
class Number:
    """Measurements, as float64. A missing cell is NaN, and one that is no number `UNREADABLE`.

    Attributes
    ----------
    is_timed
        Whether a text such as 0:02:41 is a number of seconds.
    decimal
        The decimal mark of amounts in text, if training's cells showed it.
    placeholders
        The words that training often had in place of a number. They count as missing.
    """

    kind: ClassVar[str] = "number"
    fault: ClassVar[str] = "not a number"
    name: Name
    is_timed: bool = False
    decimal: DecimalMark | None = None
    placeholders: tuple[str, ...] = ()

    def encode(self, cells: pd.Series) -> np.ndarray:
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(np.float64, na_value=np.nan)
        return map_distinct(cells, self.encode_one, np.float64)

    def encode_one(self, value: object) -> float:
        if type(value) is float:
            return value
        if self.decimal == "," and "." in str(value):
            amount = parse_amount(value)
            if amount.is_ambiguous and not amount.is_marked:
                raise self.refusal(value)  # A bare 1.234 may be from another export.
        try:
            return as_number(TRUTH.get(value.lower(), value) if isinstance(value, str) else value)
        except (TypeError, ValueError):
            return self._from_text(value)

    def has_other_reading(self, value: object) -> bool:
        """Whether an unreadable cell is a number as other people write them."""
        return bool(parse_amount(value).readings or dates.stopwatch(value))

    def refusal(self, value: object) -> CellError:
        """Return the error for a column that has too many cells like this one."""
        cure = f"Correct it, or, if the values are codes, fit with categorical=[{self.name!r}]."
        if readings := parse_amount(value).readings:
            marks = {",": "decimal=','", ".": "thousands=','"}
            cure = f"Read the file with {' or '.join(map(marks.__getitem__, readings))}. {cure}"
        message = f"Column {self.name!r} holds numbers, but {quoted(value)} is not one. {cure}"
        return CellError(message, self.name, value)

    def _from_text(self, value: object) -> float:
        if isinstance(value, str) and value.strip() in self.placeholders:
            return math.nan
        if self.is_timed and (seconds := dates.stopwatch(value)) is not None:
            return seconds
        amount = parse_amount(value)
        if amount.is_ambiguous and not (amount.is_marked or self.decimal):
            raise self.refusal(value)
        return amount.readings.get(self.decimal or ".", UNREADABLE)


@dataclass(frozen=True)
class Position(Number):
    """The numbers that order events. They only grow, so a model is never shown them."""

    kind: ClassVar[str] = "position"

    def has_other_reading(self, value: object) -> bool:
        return dates.is_time(value) or super().has_other_reading(value)

    def refusal(self, value: object) -> CellError:
        message = (
            f"Column {self.name!r} gave times as numbers in training, but {quoted(value)} is "
            "not one."
        )
        return CellError(message, self.name, value)


@dataclass(frozen=True)
class Datetime:
    """Instants, as seconds since 1970 on the wall clock of the training data's zone.

    A `format` says how to read what is ambiguous by itself: `docs/tables.md` lists them. Text
    names no zone. If it all came from one, `offsets` are its seconds ahead of UTC, the latest last.
    """

    kind: ClassVar[str] = "datetime"
    fault: ClassVar[str] = "not a date"
    name: Name
    zone: str | None
    format: str | None = None
    offsets: tuple[float, ...] = ()

    def encode(self, cells: pd.Series) -> np.ndarray:
        if cells.dtype.kind in "iuf" and self.format in dates.UNITS:
            numbers = cells.to_numpy(np.float64, na_value=np.nan)
            if not dates.in_another_unit(numbers, self.format):
                return dates.in_seconds(numbers, self.format)
        if cells.dtype.kind == "M":
            return self._seconds(pd.DatetimeIndex(cells))
        seconds, is_left = np.empty(len(cells)), np.ones(len(cells), bool)
        for places, times in parse_stamps(cells, self.format):
            seconds[places], is_left[places] = self._seconds(times), False
        seconds[is_left] = map_distinct(cells[is_left], self.encode_one, np.float64)
        return seconds

    def parsed(self, cells: pd.Series) -> pd.Series:
        """As datetimes if they all share a shape and an offset, so that none is parsed twice."""
        places, times = next(parse_stamps(cells, self.format), ((), None))
        return cells if times is None or len(places) < len(cells) else pd.Series(times, cells.index)

    def encode_one(self, value: object) -> float:
        try:
            time: Any = value if type(value) is pd.Timestamp else dates.as_time(value, self.format)
        except ValueError:
            return UNREADABLE
        if time is pd.NaT:
            return math.nan
        try:
            return self._wall_clock(time).timestamp()
        except (NotImplementedError, OverflowError):  # The zone's rules end with the year 9999.
            return time.tz_localize(None).timestamp()

    def read(self, value: object) -> pd.Timestamp:
        """Return a cell's time, or raise its `refusal`."""
        try:
            return dates.as_time(value, self.format)
        except ValueError:
            raise self.refusal(value) from None

    def has_other_reading(self, value: object) -> bool:
        """Whether an unreadable cell is a time in some other format."""
        return bool(dates.formats_for(value)) or dates.needs_pattern(value)

    def refusal(self, value: object) -> CellError:
        """Return the error for a column that has too many cells like this one."""
        options = [f"time_format={{{self.name!r}: {f!r}}}" for f in dates.formats_for(value)]
        cure = f"Say how it is written: {' or '.join(options)}."
        if not options:
            cure = "Correct it, or give its pattern for strptime in time_format=."
        cure += f" If it holds no times, fit with categorical=[{self.name!r}]."
        readings = {2: "has two readings", 3: "has three readings"}
        fault = readings.get(len(options), "is not one as it stands")
        message = f"Column {self.name!r} holds datetimes, but {quoted(value)} {fault}. {cure}"
        return CellError(message, self.name, value)

    def _seconds(self, times: pd.DatetimeIndex) -> np.ndarray:
        return (self._wall_clock(times).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")

    def _wall_clock(self, time: Any) -> Any:
        if time.tz is None:
            return time
        local = (time.tz_convert(self.zone) if self.zone else time).tz_localize(None)
        if not self.offsets:
            return local
        own = (local - time.tz_convert(None)).total_seconds()
        ahead = own - self.offsets[-1]
        if 0 not in self.offsets and np.any((own == 0) & (np.abs(ahead) <= SUMMER_TIME)):
            warn(
                f"Column {self.name!r} has times in UTC, an hour from training's. They are taken "
                "as written, for a change of clocks. If not, write them with their local offset."
            )
        return local - pd.to_timedelta(ahead * (np.abs(ahead) > SUMMER_TIME), "s")


Column: TypeAlias = Category | Number | Datetime


def refuse_if_misread(
    column: Number | Datetime, cells: pd.Series, numbers: np.ndarray, is_strict: bool = False
) -> None:
    """Raise if so many `cells` were unreadable that the column must be written in another way.

    If it `is_strict`, one is enough.
    """
    is_dirty = numbers == UNREADABLE
    if cells.dtype.kind == "f" and isinstance(column, Number):
        return  # Those are infinities.
    n_dirty, n_filled = is_dirty.sum(), np.count_nonzero(~np.isnan(numbers))
    if n_dirty <= _FEW_DIRTY * n_filled and not is_strict:
        return
    dirty = cells[is_dirty]
    sample = dirty.iloc[:: len(dirty) // 100 + 1].tolist()
    has_reading = [*map(column.has_other_reading, sample)]
    is_all_dirty = n_dirty >= max(_NEARLY_ALL * n_filled, _ROWS_TO_TELL)
    if np.mean(has_reading) > 0.5 or is_all_dirty or is_strict:
        place = int(np.argmax(has_reading))
        error = column.refusal(sample[place])
        error.row, error.others = dirty.index[place * (len(dirty) // 100 + 1)], distinct(cells)[1]
        raise error


def _is_arrow_text(cells: pd.Series) -> bool:
    return getattr(cells.dtype, "storage", "") == "pyarrow" and cells.dtype.type is str


def _without_spaced(texts: Collection[str]) -> Iterator[str]:
    """Without those that are another with spaces around it, and so get its code."""
    return (text for text in texts if (bare := text.strip()) == text or bare not in texts)


def distinct(cells: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each cell's place among the distinct values, and those values. Missing cells get -1."""
    try:
        places, values = pd.factorize(cells)
    except (TypeError, NotImplementedError):
        raise ValueError(
            f"Column {cells.name!r} holds lists or other nested values. "
            f"Flatten it, or leave it out with ignore=[{cells.name!r}]."
        ) from None
    return places, values.tolist()


def map_distinct(cells: pd.Series, read: Callable[[object], Any], dtype: type) -> np.ndarray:
    """Read each distinct value once."""
    places, values = distinct(cells)
    try:
        return np.array([*map(read, values), read(None)], dtype)[places]
    except CellError as error:
        place = next(place for place, value in enumerate(values) if value is error.value)
        error.row, error.others = cells.index[np.argmax(places == place)], values
        raise
