"""The readers for JSON Lines and for a list of records in a JSON document (--records).

`data.open_data` picks them. Nested fields get dotted names, and every cell is text.

Left to guess types, pyarrow rounds long IDs and drops UTC offsets. So it parses JSON Lines only
with the fields and types that earlier records had. A chunk of the file that departs from them is
parsed by the standard library, which also finds the line of any error.
"""

import json
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from pyod_context.tables.arrow_text import contiguous, floats_as_text, map_columns
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import as_cell
from pyod_context.tables.reading.rows import Block, Damage, NumberedRows, Row, RowReader, blocks_of
from pyod_context.tables.values import as_text

MAX_DOCUMENT_BYTES = 2**27
"""The largest document. It is parsed whole, which takes up to thirty times its size in memory."""

WHOLE_DOCUMENT = "."
"""The value of --records for a document that is itself the list of records."""


class _FloatText(str):
    """The text of a JSON float. The type tells it from a JSON string that looks like a number."""


class _IntegerText(str):
    """The text of a JSON integer, which may have any number of digits."""


_DECODER = json.JSONDecoder(parse_float=_FloatText, parse_int=_IntegerText, parse_constant=str)
_ARROW_TYPES = {
    type(None): pa.null(),
    bool: pa.bool_(),
    str: pa.string(),
    _IntegerText: pa.int64(),
    _FloatText: pa.float64(),
}
_SPACE = re.compile(r"[\s\ufeff]*")
_LIST = re.compile(r'\A[\s\ufeff]*\[|"([^"\\]{1,80})"\s*:\s*\[\s*\{')
"""Matches a top-level list, or a field that holds a list of objects. The group is its name."""

_TWO_LINES = re.compile(r"\}\s*\n\{")
"""Matches objects on consecutive lines. Such a file is JSON Lines, even if a line is broken."""

_MAX_ITEMS_PER_FIELD = 2
"""A list with more items than this for each field of its record is probably the real list of
records. A list inside one event is seldom that long.
"""

_SNIFF_CHARACTERS = 2**16
"""How much of a file is searched for a list of records, to tell a document from JSON Lines."""

_SAMPLE_BYTES = 2**15
"""How much of a chunk of JSON Lines is searched for new fields before all of it is."""

_MAX_ARROW_CELLS = 2**23
"""The most cells that pyarrow parses at once. It gives every row every field, used or not."""

_PADDED_FLOAT = r"\.\d+0\s*[,}]"
"""Matches a float such as 1.10, which may be a version, and whose last zero pyarrow would drop."""

_MAX_EXACT_FLOAT = 2**53
"""The size above which a float may be an integer that has lost digits."""

_MAX_DAMAGED_SHARE = 0.01
"""The largest share of lines that may be broken. Each stays as a row without values."""


class _Json(RowReader):
    """The base class of the two JSON readers, which flattens records into rows of text."""

    @cached_property
    def names(self) -> list[str]:
        """The columns. A field that has nested fields is not one, unless it also has values."""
        fields = self._survey[0]
        parents = {name[: dot.start()] for name in fields for dot in re.finditer(r"\.", name)}
        return [name for name, is_filled in fields.items() if is_filled or name not in parents]

    def _row(self, number: int, record: object) -> Row:
        """Flatten one parsed record into text cells."""
        if not isinstance(record, dict):
            raise ValueError(f"{self.at(number)}: each record must be one JSON object.")
        try:
            row = {
                name: self._with_decimal_mark(value)
                if type(value) is _FloatText
                else _as_text(value)
                for name, value in _flatten(record)
            }
            "".join((*row, *row.values())).encode()  # Raises on a lone surrogate.
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{self.at(number)}: the escape \\u{ord(error.object[error.start]):x} is half of a "
                "surrogate pair, as where a text was cut in the middle of an emoji. Remove it."
            ) from None
        except RecursionError:
            raise ValueError(f"{self.at(number)}: it is nested too deeply.") from None
        return row


class JsonLines(_Json):
    """Reads a file with one JSON object on each line."""

    def blocks(self) -> Iterator[Block]:
        self._refuse_a_document()
        damage = Damage(_MAX_DAMAGED_SHARE)
        return damage.checked(self._blocks(damage))

    def _blocks(self, damage: Damage) -> Iterator[Block]:
        example: dict[str, Any] = {}
        for first, chunk in self.file.chunks(self.options.encoding):
            # Ever more lines are parsed one by one, until their example describes the rest.
            for n_bytes in (_SAMPLE_BYTES // 32, _SAMPLE_BYTES, len(chunk)):
                if block := self._regular(first, chunk, example):
                    yield block
                    break
                end = chunk.find(b"\n", n_bytes) + 1 or len(chunk)
                yield from blocks_of(self._rows(first, chunk[:end], example, damage))
                first += chunk.count(b"\n", 0, end)
                chunk = chunk[end:]

    def _regular(self, first: int, chunk: bytes, example: dict[str, Any]) -> Block | None:
        """Parse a chunk with pyarrow, or return None unless each line is like the `example`."""
        if not example or first <= self.options.skip_rows:
            return None
        content = np.frombuffer(chunk, np.uint8)
        starts = np.append(0, np.flatnonzero(content == ord("\n")) + 1)[:-1]
        filled = np.flatnonzero(content[starts] != ord("\n"))
        if not len(filled) or (content[starts[filled]] != ord("{")).any():
            return None
        try:
            names = [name for name, _ in _flatten(example)]
            if len(filled) * len(names) > _MAX_ARROW_CELLS or len({*names}) < len(names):
                return None
            options = pyarrow.json.ParseOptions(
                pa.schema(_arrow_type(example)), unexpected_field_behavior="error"
            )
            table = pyarrow.json.read_json(pa.BufferReader(chunk), parse_options=options)
            table.validate(full=True)
            while any(map(pa.types.is_struct, table.schema.types)):
                table = table.flatten()
            if any(map(pa.types.is_floating, table.schema.types)):
                as_one_cell = pa.array([chunk], pa.large_binary())
                if pc.match_substring_regex(as_one_cell, _PADDED_FLOAT)[0].as_py():
                    return None
            # An empty object leaves no column when it is flattened.
            found = dict(zip(table.column_names, table.columns, strict=True))
            table = pa.table({name: found.get(name, pa.nulls(len(table))) for name in names})
            columns = map_columns(lambda name: self._arrow_as_text(contiguous(table[name])), table)
        except (RecursionError, ValueError, pa.ArrowException):
            return None
        return Block(filled + first, columns) if len(table) == len(filled) else None

    def _arrow_as_text(self, cells: pa.Array) -> pa.Array:
        """Return a column that pyarrow parsed as text. Raises ValueError if it has lost digits."""
        if pa.types.is_floating(cells.type):
            if (pc.max(pc.abs(cells)).as_py() or 0) >= _MAX_EXACT_FLOAT:
                raise ValueError("An integer may have been rounded.")
            cells = floats_as_text(cells)
            if self.options.decimal != ".":
                cells = pc.replace_substring(cells, ".", self.options.decimal)
        elif pa.types.is_list(cells.type):
            cells = pa.array(map(as_cell, cells.to_pylist()), pa.string())
        cells = cells.cast(pa.string())
        return cells.fill_null("") if cells.null_count else cells

    def _rows(
        self, first: int, chunk: bytes, example: dict[str, Any], damage: Damage
    ) -> NumberedRows:
        """Parse a chunk one line at a time, and add each record's fields to the `example`."""
        numbers, lines = self._lines_in(first, chunk)
        for number, line in zip(numbers.tolist(), lines.to_pylist(), strict=True):
            try:
                record = self._parsed(number, line)
                row = self._row(number, record)
            except ValueError as error:
                damage.add(str(error))
                row = {}
            else:
                with suppress(RecursionError):
                    _merge(example, record)
            yield number, row

    def _parsed(self, number: int, line: str) -> Any:
        try:
            record = _DECODER.decode(line)
            if not isinstance(record, dict):
                raise ValueError("each line must be one JSON object")
        except json.JSONDecodeError as error:
            fault = f"{error.msg} at character {error.pos + 1}; each line must be one JSON object"
            raise ValueError(f"{self.at(number)}: {fault}.") from None
        except (RecursionError, ValueError) as error:
            raise ValueError(f"{self.at(number)}: {error}.") from None
        return record

    def _refuse_a_document(self) -> None:
        """Raise, and suggest --records, if the file is a JSON document and not JSON Lines.

        It is one if its first two lines do not parse as records, or hold nothing but a list of
        records. A long list beside other fields gives only a warning.
        """
        found = _LIST.search(self.file.text(self.options.encoding, _SNIFF_CHARACTERS))
        if not found or self.options.skip_rows:
            return
        try:
            with closing(self.lines()) as blocks:
                lines = (line.as_py() for _, block in blocks for line in block)
                first = [dict(_flatten(self._parsed(1, line))) for line in islice(lines, 2)]
        except (RecursionError, ValueError):
            if not _TWO_LINES.search(found.string):
                raise self._document_error(found[1] or WHOLE_DOCUMENT) from None
            return
        for name in _lists_in(first[0]):
            if all([n for n in fields if fields[n] is not None] == [name] for fields in first):
                raise self._document_error(name)
            # A file of only one line is more likely to be a document.
            max_items_per_field = _MAX_ITEMS_PER_FIELD if len(first) > 1 else 0.5
            if len(first[0][name]) > len(first[0]) * max_items_per_field:
                warn(f"Each line of {self.file} is one record. To read {name}, use records=.")

    def _document_error(self, name: str) -> ValueError:
        what = "is one JSON list" if name == WHOLE_DOCUMENT else f"holds a list, {name!r}"
        return ValueError(
            f"{self.file} {what}, and not a record on each line. Pass --records {name}"
        )


class JsonDocument(_Json):
    """Reads the list that --records names. A file may hold several concatenated documents."""

    def blocks(self) -> Iterator[Block]:
        records = (
            record for document in self._documents() for record in self._records_in(document)
        )
        return blocks_of((n, self._row(n, record)) for n, record in enumerate(records, 1))

    def at(self, number: int) -> str:
        return f"{self.file}, record {number}"

    def _documents(self) -> Iterator[Any]:
        text = self.file.text(self.options.encoding, MAX_DOCUMENT_BYTES + 1)
        if len(text) > MAX_DOCUMENT_BYTES:
            raise ValueError(
                f"{self.file} is over {MAX_DOCUMENT_BYTES // 2**20} MiB, the limit for a JSON "
                "document. JSON Lines may have any size."
            )
        end = 0
        while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            try:
                document, end = _DECODER.raw_decode(text, start)
            except json.JSONDecodeError as error:
                line = self.file.line(error.lineno)
                raise ValueError(f"{line}: {error.msg} at character {error.colno}.") from None
            except RecursionError:
                raise ValueError(f"{self.file} is nested too deeply.") from None
            yield document

    def _records_in(self, document: object) -> list[Any]:
        if isinstance(document, list):
            return document
        fields = dict(_flatten(document)) if isinstance(document, dict) else {}
        records = fields.get(self.options.records or "")
        if records is None and "digestStartTime" in fields:
            return []  # CloudTrail stores checksums of its logs beside them. They hold no events.
        if not isinstance(records, list):
            others = " or ".join(map(repr, _lists_in(fields)))
            hint = f" Name {others} in --records." if others else ""
            raise ValueError(f"{self.file} has no list {self.options.records!r}.{hint}")
        return records


def _flatten(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield (name, value) for each top-level field, then for nested fields under dotted names.

    An empty object counts as null.
    """
    for name, value in record.items():
        if not isinstance(value, dict):
            yield name, value
        elif not value:
            yield name, None
    for name, value in record.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", cell) for inner, cell in _flatten(value))


def _merge(example: dict[str, Any], record: dict[str, Any]) -> None:
    """Update a record that has an example of each field so far with the fields of another.

    A null or an empty list says nothing of a field's type, and an integer fits among floats.
    """
    for name, value in record.items():
        known = example.get(name)
        if isinstance(value, dict):
            example[name] = known if isinstance(known, dict) else {}
            _merge(example[name], value)
        elif known is None or not (
            value in (None, []) or (type(known), type(value)) == (_FloatText, _IntegerText)
        ):
            example[name] = value


def _arrow_type(value: object) -> pa.DataType:
    """Return a parsed value's Arrow type. Raises ValueError if that would alter a list's text."""
    if isinstance(value, dict):
        return pa.struct({name: _arrow_type(inner) for name, inner in value.items()})
    if isinstance(value, list):
        if any(isinstance(member, dict | list | _FloatText) for member in value):
            raise ValueError("Only a list of strings, integers or booleans keeps its text.")
        return pa.list_(_arrow_type(value[0]) if value else pa.string())
    return _ARROW_TYPES[type(value)]


def _lists_in(fields: dict[str, Any]) -> list[str]:
    """Return the names of the fields that hold a list of objects."""
    lists = {name: value for name, value in fields.items() if isinstance(value, list) and value}
    return [name for name, value in lists.items() if isinstance(value[0], dict)]


def _as_text(value: object) -> str:
    """Return a JSON value as a text cell. A list becomes one cell of JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value) if isinstance(value, bool) else as_text(as_cell(value))
