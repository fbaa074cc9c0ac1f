"""The column types of a `Schema`: `Category`, `Number`, `Position` and `Datetime`.

`inference` creates them at fit. Each encodes a whole Series with `encode`, or one value with
`encode_one` for low latency. Categories become int32 codes, and the other types float64 numbers.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyod_context.tables import dates
from pyod_context.tables.arrow_text import all_match, as_arrow, empty_as_null, is_arrow_text
from pyod_context.tables.dates import parse_stamps
from pyod_context.tables.errors import CellError, quoted, warn
from pyod_context.tables.frames import Name, as_cell
from pyod_context.tables.values import (
    TRUTH,
    DecimalMark,
    as_number,
    as_text,
    canonical_spelling,
    fold,
    parse_amount,
)

UNSEEN = 0
"""The code of a category that is not in the vocabulary."""

UNREADABLE = -math.inf
"""The encoded number of a cell that holds something other than a number or a date."""

MAX_CATEGORIES = 5_000_000
"""The most distinct values in a category column.

With more, a fit outgrows a laptop's memory, and a model file its 2 GiB.
"""

WEEKDAYS = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")
"""The names of the weekdays, indexed by the days since 1970, modulo 7."""

SUMMER_TIME = 3_600
"""The seconds by which daylight saving time may change a zone's UTC offset."""

_MIN_CELLS_FOR_ARROW = 256
"""The fewest cells that are encoded with Arrow. Fewer are faster to encode one by one."""

_MAX_VALUES_PER_CELL = 8
"""The largest ratio of vocabulary size to column length at which text is encoded with Arrow. Arrow
builds a hash table of the whole vocabulary at every call, which is too slow for a short column."""

_MAX_UNREADABLE_SHARE = 0.2
"""The largest share of unreadable cells that is never taken as a sign of a wrong format."""

_MIN_SHARE_FOR_WRONG_TYPE = 0.9
"""A column with this share of unreadable cells is refused, even if no other format reads them."""

_MIN_CELLS_FOR_WRONG_TYPE = 20
"""The fewest unreadable cells for which a column is refused as being of the wrong type.

Fewer may all be anomalies, even if they fill a small batch.
"""

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
"""An integer of up to 64 bits, as `str` writes it."""

_LONG_ID = re.compile(r"[1-9][0-9]{15,19}")
"""An integer that may have more digits than float64 keeps."""

_PLAIN_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d\d?)?"
"""Matches text that Arrow and Python convert to the same float."""

_EPOCH = np.datetime64(0, "s")
_SECOND = np.timedelta64(1, "s")

_FIRST_NANOSECOND_YEAR, _LAST_NANOSECOND_YEAR = 1678, 2261
"""The years in which any time fits into an int64 of nanoseconds."""

_PLAIN_TYPES = frozenset([str, int, bool])
"""Types for which `str` gives the same text as `as_text`, only faster."""


@dataclass(frozen=True)
class Category:
    """A column of text, IDs or booleans. A value's code is its index in `vocabulary` plus one."""

    kind: ClassVar[str] = "category"
    name: Name
    vocabulary: tuple[str, ...]

    @property
    def size(self) -> int:
        """The number of codes, including `UNSEEN`."""
        return len(self.vocabulary) + 1

    def extended(self, cells: pd.Series, *, gaps: bool = True) -> Self:
        """Return a copy with codes for new values, in order of appearance. Old codes are kept.

        If `gaps` is false, the missing value gets no code, and so stays unseen.
        """
        indices, values = distinct(cells)
        self._refuse_too_many(len(values))
        texts = [*map(as_text, values), as_text(None)]
        present = dict.fromkeys(texts[index] for index in pd.unique(indices).tolist())
        candidates = _drop_padded_duplicates(present)
        new = tuple(text for text in candidates if text not in self._codes and (text or gaps))
        self._refuse_too_many(len(self.vocabulary) + sum(map(bool, new)))
        return replace(self, vocabulary=self.vocabulary + new) if new else self

    def encode(self, cells: pd.Series) -> np.ndarray:
        """Return the code of each cell.

        A pandas categorical has its codes remapped, and Arrow text and integers are looked up in
        hash tables. None of that holds the GIL for long, so threads can encode in parallel.
        """
        is_text, is_short = is_arrow_text(cells), len(cells) < _MIN_CELLS_FOR_ARROW
        if is_text and is_short:
            texts = as_arrow(cells).to_numpy(zero_copy_only=False).tolist()
            return self._encode_few(texts, self._codes)
        if isinstance(cells.dtype, pd.CategoricalDtype) and len(cells.cat.categories) <= len(cells):
            codes = self.encode(pd.Series(cells.cat.categories, name=cells.name))
            return np.append(codes, np.int32(self.encode_one(None))).take(cells.array.codes)
        if is_short and _holds_integers(cells):
            return self._encode_few(cells.values.tolist(), self._codes_of_integers)
        if _holds_integers(cells) and np.can_cast(cells.dtype, np.int64):
            integers, their_codes = self._in_index
            codes = their_codes.take(integers.get_indexer(cells.to_numpy(np.int64)))
        elif is_text and len(cells) * _MAX_VALUES_PER_CELL >= self.size:
            indices = pc.index_in(pa.array(cells).cast(pa.large_binary()), self._in_arrow)
            codes = indices.fill_null(-1).to_numpy() + 1
        else:
            return map_distinct(cells, self.encode_one, np.int32)
        if not codes.all():
            is_other = codes == UNSEEN
            codes[is_other] = map_distinct(cells[is_other], self.encode_one, np.int32)
        return codes

    def encode_one(self, value: object) -> int:
        """Return a value's code, trying other spellings (7.0 for 7) before giving `UNSEEN`."""
        text = str(value) if type(value) in _PLAIN_TYPES else as_text(as_cell(value))
        return self._codes.get(text) or self._respelled.get(canonical_spelling(text), UNSEEN)

    def text_of(self, value: object) -> str:
        """Return the text that stands for a cell in the vocabulary."""
        return value if type(value) is str else as_text(value)

    def label_of(self, code: int) -> str:
        """Return a code's value as it is shown to the user."""
        return (self.vocabulary[code - 1] or "missing") if code else "a new value"

    def warn_of_twins(self, values: Iterable[object]) -> bool:
        """Warn if an unseen value is a known one in another case or form. Return whether it is."""
        for text in map(as_text, values):
            if text in self._codes:
                continue
            known = self._folded.get(fold(text))
            if known and self.encode_one(text) == UNSEEN:
                warn(
                    f"Column {self.name!r} has values that are training's in another case or form, "
                    f"such as {quoted(text)} for {quoted(known)}. They count as new values."
                )
                return True
        return False

    def in_two_cases(self) -> tuple[str, str] | None:
        """Return two known values that differ only in letter case or form, if there are any."""
        for text in self.vocabulary:
            variant = self._folded[fold(text)]
            if text.strip() != variant.strip():
                return text, variant
        return None

    @cached_property
    def holds_lists(self) -> bool:
        """Whether the vocabulary has lists, as JSON text. Other columns refuse list cells."""
        return any(text.startswith(('["', "[]")) for text in self.vocabulary)

    @cached_property
    def unseen_or_blank_codes(self) -> frozenset[int]:
        """The codes that identify no particular value: those of unseen and blank cells."""
        return frozenset(
            [UNSEEN, *(code for text, code in self._codes.items() if not text.strip())]
        )

    @cached_property
    def is_unseen_or_blank(self) -> np.ndarray:
        """A boolean array, indexed by code, that is true for unseen values and blank cells."""
        return np.isin(np.arange(self.size), [*self.unseen_or_blank_codes])

    def _encode_few(self, values: list[Any], known: Mapping[Any, int]) -> np.ndarray:
        """Return the codes of a few values, most of which are expected to be `known`."""
        codes: list[Any] = [*map(known.get, values)]
        if not all(codes):
            codes = [c or self.encode_one(value) for c, value in zip(codes, values, strict=True)]
        return np.array(codes, np.int32)

    def _refuse_too_many(self, n_values: int) -> None:
        if n_values > MAX_CATEGORIES:
            raise ValueError(
                f"Column {self.name!r} has {n_values:,} values; the limit is {MAX_CATEGORIES:,}."
            )

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.vocabulary, 1)}

    @cached_property
    def _codes_of_integers(self) -> dict[int, int]:
        return {int(text): code for text, code in self._codes.items() if _INTEGER.fullmatch(text)}

    @cached_property
    def _in_index(self) -> tuple[pd.Index, np.ndarray]:
        """An index of the vocabulary's integers, and the code at each of its positions.

        The codes end with `UNSEEN`, which a failed lookup selects by its position of -1.
        """
        codes = {n: code for n, code in self._codes_of_integers.items() if -(2**63) <= n < 2**63}
        integers = pd.Index([*codes], np.int64)
        integers.get_indexer([0])  # This builds its hash table, which threads must not do at once.
        return integers, np.array([*codes.values(), UNSEEN], np.int32)

    @cached_property
    def _in_arrow(self) -> pa.Array:
        """The vocabulary as an Arrow array of bytes."""
        texts = [text.encode(errors="surrogatepass") for text in self.vocabulary]
        return pa.array(texts, pa.large_binary())

    @cached_property
    def _respelled(self) -> dict[str, int]:
        """The codes by canonical spelling, and by rounded spelling where that is unambiguous."""
        rounded = {
            text: self._codes[ids[0]] for text, ids in self._rounded.items() if len(ids) == 1
        }
        return rounded | {
            canonical_spelling(text): code for text, code in reversed(self._codes.items())
        }

    @cached_property
    def _rounded(self) -> dict[str, list[str]]:
        """Long IDs, grouped by their text after rounding to float64.

        pandas rounds them so when a missing value turns an integer column into floats.
        """
        found = defaultdict(list)
        for text in self.vocabulary:
            if _LONG_ID.fullmatch(text):
                found[as_text(float(text))].append(text)
        return found

    @cached_property
    def _folded(self) -> dict[str, str]:
        """The known values by their `fold`ed text, and long IDs by their rounded text."""
        rounded = {text: ids[0] for text, ids in self._rounded.items()}
        return rounded | {fold(text): text for text in self.vocabulary}


@dataclass(frozen=True)
class Number:
    """A column of measurements. A missing cell is NaN, and any other non-number `UNREADABLE`.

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
            if isinstance(cells.dtype, np.dtype):
                return np.asarray(cells.values, np.float64)
            return cells.to_numpy(np.float64, na_value=np.nan)
        if not is_arrow_text(cells) or len(cells) < _MIN_CELLS_FOR_ARROW or self.decimal == ",":
            return map_distinct(cells, self.encode_one, np.float64)
        texts = empty_as_null(as_arrow(cells))
        if all_match(texts, _PLAIN_NUMBER):
            return texts.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
        is_plain = pc.match_substring_regex(texts, f"^{_PLAIN_NUMBER}$").fill_null(False)
        is_other = ~np.asarray(is_plain)
        numbers = np.empty(len(cells))
        numbers[~is_other] = texts.filter(is_plain).cast(pa.float64())
        numbers[is_other] = map_distinct(cells[is_other], self.encode_one, np.float64)
        return numbers

    def encode_one(self, value: object) -> float:
        if type(value) is float:
            return value
        if self.decimal == "," and "." in str(value):
            amount = parse_amount(value)
            if amount.is_ambiguous and not amount.is_marked:
                raise self.unreadable_error(value)  # A bare 1.234 may be from another export.
        try:
            return as_number(TRUTH.get(value.lower(), value) if isinstance(value, str) else value)
        except (TypeError, ValueError):
            return self._from_text(value)

    def has_other_reading(self, value: object) -> bool:
        """Return whether an unreadable cell would be a number in another notation."""
        return bool(parse_amount(value).readings or dates.stopwatch(value))

    def unreadable_error(self, value: object) -> CellError:
        """Return the error for a column that has too many cells like this one."""
        cure = f"Correct it, or, if the values are codes, fit with categorical=[{self.name!r}]."
        if readings := parse_amount(value).readings:
            marks = {",": "decimal=','", ".": "thousands=','"}
            cure = f"Read the file with {' or '.join(map(marks.__getitem__, readings))}. {cure}"
        message = f"Column {self.name!r} holds numbers, but {quoted(value)} is not one. {cure}"
        return CellError(message, self.name, value)

    def _from_text(self, value: object) -> float:
        """Read a cell that is not a plain number: a placeholder, a duration or an amount."""
        if isinstance(value, str) and value.strip() in self.placeholders:
            return math.nan
        if self.is_timed and (seconds := dates.stopwatch(value)) is not None:
            return seconds
        amount = parse_amount(value)
        if amount.is_ambiguous and not (amount.is_marked or self.decimal):
            raise self.unreadable_error(value)
        return amount.readings.get(self.decimal or ".", UNREADABLE)


@dataclass(frozen=True)
class Position(Number):
    """A `time=` column of plain numbers. They only grow, so they just order the events.

    A model is never given them as a feature.
    """

    kind: ClassVar[str] = "position"

    def has_other_reading(self, value: object) -> bool:
        return dates.is_time(value) or super().has_other_reading(value)

    def unreadable_error(self, value: object) -> CellError:
        message = (
            f"Column {self.name!r} gave times as numbers in training, but {quoted(value)} is "
            "not one."
        )
        return CellError(message, self.name, value)


@dataclass(frozen=True)
class Datetime:
    """A column of times, encoded as seconds since 1970 on the training data's wall clock.

    Attributes
    ----------
    zone
        The time zone of the training data, if it is known.
    format
        How to read cells that are ambiguous by themselves. `docs/tables.md` lists the formats.
    offsets
        Text gives UTC offsets but no zone. If training's could all be from one zone, these are
        those offsets in seconds, with the most recent last.
    """

    kind: ClassVar[str] = "datetime"
    fault: ClassVar[str] = "not a date"
    takes_naive_as_written: ClassVar[bool] = True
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
            if isinstance(cells.dtype, np.dtype) and self.takes_naive_as_written:
                return _seconds_since_1970(cells.values)
            return self._seconds(pd.DatetimeIndex(cells))
        seconds = np.empty(len(cells))
        is_unparsed = np.ones(len(cells), bool)
        for indices, times in parse_stamps(cells, self.format):
            seconds[indices] = self._seconds(times)
            is_unparsed[indices] = False
        if is_unparsed.any():
            seconds[is_unparsed] = map_distinct(cells[is_unparsed], self.encode_one, np.float64)
        return seconds

    def parsed(self, cells: pd.Series) -> pd.Series:
        """Return the cells as datetimes, so that later reads need not parse them again.

        They are returned unchanged unless all share one layout and one UTC offset.
        """
        indices, times = next(parse_stamps(cells, self.format), ((), None))
        return (
            cells if times is None or len(indices) < len(cells) else pd.Series(times, cells.index)
        )

    def encode_one(self, value: object) -> float:
        try:
            time: Any = value if type(value) is pd.Timestamp else dates.as_time(value, self.format)
        except ValueError:
            return UNREADABLE
        if time is pd.NaT:
            return math.nan
        try:
            return _timestamp(self._wall_clock(time))
        except (NotImplementedError, OverflowError):  # The zone's rules end with the year 9999.
            return time.tz_localize(None).timestamp()

    def read(self, value: object) -> pd.Timestamp:
        """Return a cell's time, or raise its `unreadable_error`."""
        try:
            return dates.as_time(value, self.format)
        except ValueError:
            raise self.unreadable_error(value) from None

    def has_other_reading(self, value: object) -> bool:
        """Return whether an unreadable cell would be a time in another format."""
        return bool(dates.formats_for(value)) or dates.needs_pattern(value)

    def unreadable_error(self, value: object) -> CellError:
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
        return _seconds_since_1970(self._wall_clock(times).to_numpy())

    def _wall_clock(self, time: Any) -> Any:
        """Return a Timestamp or a DatetimeIndex as naive times on training's wall clock.

        Without a `zone`, a time whose offset is within an hour of training's latest is taken as
        written, since the clocks may have changed. One further off is converted to that offset.
        """
        if time.tz is None:
            return time
        local = (time.tz_convert(self.zone) if self.zone else time).tz_localize(None)
        if not self.offsets:
            return local
        offset = (local - time.tz_convert(None)).total_seconds()
        difference = offset - self.offsets[-1]
        if 0 not in self.offsets and np.any((offset == 0) & (np.abs(difference) <= SUMMER_TIME)):
            warn(
                f"Column {self.name!r} has times in UTC, an hour from training's. They are taken "
                "as written, for a change of clocks. If not, write them with their local offset."
            )
        return local - pd.to_timedelta(difference * (np.abs(difference) > SUMMER_TIME), "s")


Column: TypeAlias = Category | Number | Datetime


def refuse_if_misread(
    column: Number | Datetime, cells: pd.Series, numbers: np.ndarray, is_strict: bool = False
) -> None:
    """Raise `CellError` if so many cells are unreadable that the column's format must be wrong.

    `numbers` are the encoded `cells`. Over a fifth must be unreadable, and most of those readable
    in another format; or else nearly all must be unreadable. If `is_strict`, one is enough.
    """
    if cells.dtype.kind == "f" and isinstance(column, Number):
        return  # Here `UNREADABLE` is a true negative infinity.
    is_unreadable = numbers == UNREADABLE
    n_unreadable = is_unreadable.sum()
    n_filled = np.count_nonzero(~np.isnan(numbers))
    if n_unreadable <= _MAX_UNREADABLE_SHARE * n_filled and not is_strict:
        return
    unreadable = cells[is_unreadable]
    step = len(unreadable) // 100 + 1
    sample = unreadable.iloc[::step].tolist()
    has_reading = [column.has_other_reading(value) for value in sample]
    nearly_all = max(_MIN_SHARE_FOR_WRONG_TYPE * n_filled, _MIN_CELLS_FOR_WRONG_TYPE)
    if np.mean(has_reading) > 0.5 or n_unreadable >= nearly_all or is_strict:
        index = int(np.argmax(has_reading))
        error = column.unreadable_error(sample[index])
        error.row = unreadable.index[index * step]
        error.others = distinct(cells)[1]
        raise error


def distinct(cells: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each cell's index into the distinct values (-1 if missing), and those values."""
    if is_arrow_text(cells):
        encoded = as_arrow(cells).dictionary_encode()
        codes = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
        texts = encoded.dictionary.to_numpy(zero_copy_only=False).tolist()
        return codes.to_numpy().astype(np.intp), texts
    try:
        indices, values = pd.factorize(cells)
    except (TypeError, NotImplementedError):
        raise ValueError(
            f"Column {cells.name!r} holds lists or other nested values. "
            f"Flatten it, or leave it out with ignore=[{cells.name!r}]."
        ) from None
    return indices, values.tolist()


def map_distinct(cells: pd.Series, read: Callable[[object], Any], dtype: type) -> np.ndarray:
    """Return `read` of each cell, calling it once per distinct value.

    A `CellError` from `read` is given the label of the first row that has the value.
    """
    indices, values = distinct(cells)
    try:
        return np.array([*map(read, values), read(None)], dtype)[indices]
    except CellError as error:
        index = next(i for i, value in enumerate(values) if value is error.value)
        error.row = cells.index[np.argmax(indices == index)]
        error.others = values
        raise


def _holds_integers(cells: pd.Series) -> bool:
    """Return whether a Series holds NumPy's integers, none of which can be missing."""
    return isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iu"


def _seconds_since_1970(times: np.ndarray) -> np.ndarray:
    return (times - _EPOCH) / _SECOND


def _timestamp(time: pd.Timestamp) -> float:
    """Return `time.timestamp()`, without its slow rounding where the time has no nanoseconds."""
    if time.nanosecond or not _FIRST_NANOSECOND_YEAR <= time.year <= _LAST_NANOSECOND_YEAR:
        return time.timestamp()
    return time.value / 1_000_000_000


def _drop_padded_duplicates(texts: Collection[str]) -> Iterator[str]:
    """Skip each text that is another with spaces around it, since it will get that one's code."""
    return (text for text in texts if (bare := text.strip()) == text or bare not in texts)
