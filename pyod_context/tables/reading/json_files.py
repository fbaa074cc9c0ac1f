"""JSON Lines, and the list of records in a JSON document, as text cells under dotted names.

The readers of pandas and pyarrow guess types: they round long IDs and drop UTC offsets. So numbers
are parsed as they are written.
"""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import Any

from pyod_context.tables.errors import warn
from pyod_context.tables.frames import as_cell
from pyod_context.tables.reading.rows import Numbered, Row, RowReader
from pyod_context.tables.values import as_text

MAX_DOCUMENT_BYTES = 2**27
"""A document is parsed whole, which takes up to thirty times its size in memory."""

WHOLE = "."
"""What --records calls a document that is itself the list."""


class _Fraction(str):
    """A number as it is written, unlike a text that looks like one."""


_DECODER = json.JSONDecoder(parse_float=_Fraction, parse_int=str, parse_constant=str)
_SPACE = re.compile(r"[\s\ufeff]*")
_LIST = re.compile(r'\A[\s\ufeff]*\[|"([^"\\]{1,80})"\s*:\s*\[\s*\{')

_TWO_LINES = re.compile(r"\}\s*\n\{")
"""A file that has this is JSON Lines with a broken line."""

_MOST_ITEMS = 2
"""For each of its other fields. An event's own list is seldom longer."""

_START = 2**16
"""So many characters show whether a file that is not JSON Lines has a list of records."""


class _Json(RowReader):
    @cached_property
    def names(self) -> list[str]:
        """A null in place of an object is no field of its own."""
        outer = {name[: dot.start()] for name in self._fields for dot in re.finditer(r"\.", name)}
        return [name for name, is_filled in self._fields.items() if is_filled or name not in outer]

    def _row(self, number: int, record: object) -> Row:
        if not isinstance(record, dict):
            raise ValueError(f"{self.at(number)}: each record must be one JSON object.")
        try:
            row = {
                name: self._marked(value) if type(value) is _Fraction else _as_text(value)
                for name, value in _fields_of(record)
            }
            "".join((*row, *row.values())).encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{self.at(number)}: the escape \\u{ord(error.object[error.start]):x} is half of a "
                "surrogate pair, as where a text was cut in the middle of an emoji. Remove it."
            ) from None
        except RecursionError:
            raise ValueError(f"{self.at(number)}: it is nested too deeply.") from None
        return row


class JsonLines(_Json):
    def rows(self) -> Numbered:
        self._refuse_a_document()
        with closing(self.lines()) as lines:
            for number, line in lines:
                yield number, self._row(number, self._parsed(number, line))

    def _parsed(self, number: int, line: str) -> Any:
        try:
            if not isinstance(record := _DECODER.decode(line), dict):
                raise ValueError("each line must be one JSON object")
        except json.JSONDecodeError as error:
            fault = f"{error.msg} at character {error.pos + 1}; each line must be one JSON object"
            raise ValueError(f"{self.at(number)}: {fault}.") from None
        except (RecursionError, ValueError) as error:
            raise ValueError(f"{self.at(number)}: {error}.") from None
        return record

    def _refuse_a_document(self) -> None:
        """A file whose first lines are no records, or are nothing but lists of them."""
        found = _LIST.search(self.file.text(self.options.encoding, _START))
        if not found or self.options.skip_rows:
            return
        try:
            with closing(self.lines()) as lines:
                first = [dict(_fields_of(self._parsed(*line))) for line in islice(lines, 2)]
        except (RecursionError, ValueError):
            if not _TWO_LINES.search(found.string):
                raise self._as_document(found[1] or WHOLE) from None
            return
        for name in _lists_in(first[0]):
            if all([*fields] == [name] for fields in first):
                raise self._as_document(name)
            if len(first[0][name]) > len(first[0]) * (_MOST_ITEMS if first[1:] else 0.5):
                warn(f"Each line of {self.file} is one record. For its list, pass --records {name}")

    def _as_document(self, name: str) -> ValueError:
        what = "is one JSON list" if name == WHOLE else f"holds a list, {name!r}"
        return ValueError(
            f"{self.file} {what}, and not a record on each line. Pass --records {name}"
        )


class JsonDocument(_Json):
    """Several documents may follow each other, as when files were joined."""

    def rows(self) -> Numbered:
        records = (record for document in self._documents() for record in self._list(document))
        for number, record in enumerate(records, 1):
            yield number, self._row(number, record)

    def at(self, number: int) -> str:
        return f"{self.file}, record {number}"

    def _documents(self) -> Iterator[Any]:
        text, end = self.file.text(self.options.encoding, MAX_DOCUMENT_BYTES + 1), 0
        if len(text) > MAX_DOCUMENT_BYTES:
            raise ValueError(
                f"{self.file} is over {MAX_DOCUMENT_BYTES // 2**20} MiB, the limit for a JSON "
                "document. JSON Lines may have any size."
            )
        while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            try:
                document, end = _DECODER.raw_decode(text, start)
            except json.JSONDecodeError as error:
                place = self.file.line(error.lineno)
                raise ValueError(f"{place}: {error.msg} at character {error.colno}.") from None
            except RecursionError:
                raise ValueError(f"{self.file} is nested too deeply.") from None
            yield document

    def _list(self, document: object) -> list[Any]:
        if isinstance(document, list):
            return document
        fields = dict(_fields_of(document)) if isinstance(document, dict) else {}
        if not isinstance(records := fields.get(self.options.records or ""), list):
            others = " or ".join(map(repr, _lists_in(fields)))
            raise ValueError(
                f"{self.file} has no list {self.options.records!r}."
                + f" Name {others} in --records." * bool(others)
            )
        return records


def _fields_of(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The plain fields, and then those within others."""
    yield from ((name, value) for name, value in record.items() if not isinstance(value, dict))
    for name, value in record.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", cell) for inner, cell in _fields_of(value))


def _lists_in(fields: dict[str, Any]) -> list[str]:
    """The names of those that hold records."""
    lists = {name: value for name, value in fields.items() if isinstance(value, list) and value}
    return [name for name, value in lists.items() if isinstance(value[0], dict)]


def _as_text(value: object) -> str:
    """A list stays whole, as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value) if isinstance(value, bool) else as_text(as_cell(value))
