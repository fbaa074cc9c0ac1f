"""Open an input file, tell its format from its name, and hold the options for reading it.

`Options` are the command line's input flags, which are also the keywords of `read_table`.
`data.open_data` hands a `File` and the `Options` to the reader of the file's format.
"""

import hashlib
import io
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from pyod_context.tables.errors import warn
from pyod_context.tables.frames import MAX_COLUMNS

MAX_ROW_BYTES = 2**22
"""The longest row of a text file. It is also the block size for reading, so it bounds memory."""

MAX_FILE_COLUMNS = 10 * MAX_COLUMNS
"""The most columns in an input file. It exceeds a model's limit, as a model may use only a few."""

TOO_LONG = f"a row may be {MAX_ROW_BYTES // 2**20} MiB at most."

_UNDECODED = re.compile("[\udc80-\udcff]")
"""Matches what the "surrogateescape" error handler puts in place of undecodable bytes."""

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".lz4": "lz4"}

_FORMAT_BY_SUFFIX = {
    ".csv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".json": "jsonl",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
_WORKBOOK_SUFFIXES = {".xlsm", ".xlsx"}
_UNREADABLE_SUFFIXES = {".7z", ".ods", ".rar", ".tar", ".tgz", ".xls", ".xz", ".zip"}
_UNSUPPORTED_SUFFIXES = _UNREADABLE_SUFFIXES | _WORKBOOK_SUFFIXES
"""Files that are refused by name. A workbook can still be read with --format xlsx."""

FORMATS = "csv", "jsonl", "parquet", "apache", "syslog", "zeek", "w3c", "xlsx"

THOUSANDS = {",": ",", ".": r"\.", "'": "['\u2019]", "space": "[ \u00a0\u2009\u202f]"}
"""Each value of --thousands, and a regular expression for the characters that it stands for."""

PATTERN = "pattern"
"""The format of a file that is read with --pattern."""

RECORDS = "records"
"""The format of a JSON document that is read with --records."""

_FORMAT = re.compile(
    rf"(json|{'|'.join(FORMATS)})((?<!parquet)(?<!xlsx)({'|'.join(map(re.escape, COMPRESSIONS))}))?"
)
"""Matches a value of --format. A text format may have a compression suffix, as in "csv.gz"."""

_FORMAT_SPECIFIC_OPTIONS = {"year": "syslog", "sheet": "xlsx"}
"""The options that apply to only one format, and that format."""


def compression_of(name: Path | str) -> str | None:
    """Return the codec that a name such as "log.gz", or a format such as "csv.gz", ends in."""
    return COMPRESSIONS.get(Path(f"_.{name}").suffix.lower())


def format_of(name: Path | str, default: str = "csv") -> str:
    """Return the format that a name such as "log.jsonl.gz" implies, or else `default`.

    Raises ValueError for an archive, and for a spreadsheet unless `default` is "xlsx".
    """
    path = Path(f"_.{Path(name).name}")
    ending = (path.with_suffix("") if compression_of(name) else path).suffix.lower()
    if ending in _UNSUPPORTED_SUFFIXES and not (default == "xlsx" and ending in _WORKBOOK_SUFFIXES):
        cure = (
            " here. To read a workbook, pass --format xlsx"
            if ending in _WORKBOOK_SUFFIXES
            else f". Use CSV, JSON Lines or Parquet: plain, or as {', '.join(COMPRESSIONS)}. If an "
            "input is one of those, name it in --format."
        )
        raise ValueError(f"{name}: {ending} files are not supported{cure}")
    return _FORMAT_BY_SUFFIX.get(ending, default)


@dataclass(frozen=True)
class File:
    """One input file, or one folder of Parquet files.

    `label` names it in messages. It differs from `path` when a pipe was copied to a temporary file.
    """

    path: Path
    label: str
    compression: str | None = None

    def __str__(self) -> str:
        return self.label

    def open(self) -> BinaryIO:
        """Open the file as a stream of decompressed bytes."""
        return pa.input_stream(self.path, self.compression, io.DEFAULT_BUFFER_SIZE)

    def lines(self, encoding: str) -> Generator[str, None, None]:
        """Yield each line with its line ending. Raises at one that is too long or is not text."""
        with self._open_text(encoding) as text:
            read_line = partial(text.readline, MAX_ROW_BYTES)
            for number, line in enumerate(iter(read_line, ""), 1):
                if len(line) == MAX_ROW_BYTES:
                    raise ValueError(f"{self.line(number)}: {TOO_LONG}")
                is_undecodable = not line.isascii() and _UNDECODED.search(line)
                if is_undecodable or (number == 1 and "\0" in line):
                    raise self._not_text(number, encoding)
                yield line.removeprefix("\ufeff")

    def chunks(self, encoding: str) -> Generator[tuple[int, bytes], None, None]:
        """Yield the file as UTF-8 in chunks of whole lines, each with its first line's number.

        Every line ends in a line feed alone. Raises at a line that is too long.
        """
        with self._open_text(encoding, newline=None) as file:
            number = 1
            while text := file.read(MAX_ROW_BYTES) + file.readline(MAX_ROW_BYTES):
                last_start = text.rfind("\n", 0, -1) + 1
                if len(text) - last_start >= MAX_ROW_BYTES:
                    number += text.count("\n", 0, last_start)
                    raise ValueError(f"{self.line(number)}: {TOO_LONG}")
                text = text.removeprefix("\ufeff") + ("" if text.endswith("\n") else "\n")
                chunk = self._as_utf8(text, number, encoding)
                yield number, chunk
                number += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))

    def text(self, encoding: str, n_characters: int) -> str:
        """Return the first `n_characters` characters."""
        with self._open_text(encoding) as file:
            return self._as_utf8(file.read(n_characters), 1, encoding).decode()

    def line(self, number: int) -> str:
        """Return a location for messages, such as "log.csv, line 7"."""
        return f"{self}, line {number}"

    def digest(self) -> str:
        """Return the SHA-256 of the file's bytes, or for a folder that of its files' digests."""
        if self.path.is_dir():
            parts = (File(p, "") for p in sorted(self.path.rglob("*")) if p.is_file())
            return hashlib.sha256("".join(part.digest() for part in parts).encode()).hexdigest()
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _as_utf8(self, text: str, number: int, encoding: str) -> bytes:
        """Encode text that starts at line `number`, with U+FFFD for each undecodable byte.

        Such bytes give a warning. A NUL in the file's first line shows that it is not text at all.
        """
        if number == 1 and re.match("[^\n]*\0", text):
            raise self._not_text(1, encoding)
        try:
            return text.encode()
        except UnicodeEncodeError as error:
            number += text.count("\n", 0, error.start)
        warn(
            f"{self} has bytes that are not {encoding} text, such as in line {number}. They are "
            "replaced. If it has another encoding, pass encoding=, such as cp1252."
        )
        return _UNDECODED.sub("\ufffd", text).encode()

    @contextmanager
    def _open_text(self, encoding: str, newline: str | None = "") -> Iterator[io.TextIOWrapper]:
        with io.TextIOWrapper(self.open(), encoding, "surrogateescape", newline) as text:
            try:
                yield text
            except UnicodeError:
                raise self._not_text(1, encoding) from None
            except OSError as error:
                raise ValueError(f"Cannot read {self}: {error}") from None

    def _not_text(self, number: int, encoding: str) -> ValueError:
        return ValueError(
            f"{self.line(number)}: this is not {encoding} text. Pass --encoding, such as cp1252 "
            "or utf-16; or --format, such as csv.gz or xlsx."
        )


@dataclass(frozen=True)
class Options:
    """How to read files. `read_table` documents each field.

    `year` may be "YYYY-MM", the start of the twelve months in which syslog files begin.
    `time_format` holds (column, format) pairs, in which an empty name stands for any datetime
    column.
    """

    format: str | None = None
    pattern: str | None = None
    records: str | None = None
    year: int | str | None = None
    sheet: str | None = None
    sep: str = ","
    decimal: str = "."
    thousands: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    time_format: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if self.decimal == self.thousands:
            raise ValueError(f"--decimal and --thousands are both {self.decimal!r}.")
        if self.pattern is not None and (self.records is not None or self._plain_format):
            raise ValueError("--pattern is a format of its own. Drop --format and --records.")
        if self.records is not None and self._plain_format not in (None, "jsonl"):
            raise ValueError(f"--records is for JSON, not {self.format}.")

    @property
    def kind(self) -> str | None:
        """The format that these options select, without any compression suffix, or None."""
        if self.pattern is not None:
            return PATTERN
        return RECORDS if self.records is not None else self._plain_format

    def refuse_unused(self, kind: str) -> None:
        """Raise if an option was given that does not apply to files of the format `kind`."""
        for name, format in _FORMAT_SPECIFIC_OPTIONS.items():
            if getattr(self, name) is not None and kind != format:
                raise ValueError(f"--{name} is for --format {format}")

    def to_remember(self, kind: str) -> dict[str, Any]:
        """Return the non-default options, for a model to store and apply to files of format `kind`.

        `time_format` is left out, because the model's schema already stores it.
        """
        changed = {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if field.name not in ("format", "time_format")
            and getattr(self, field.name) != field.default
        }
        return {"format": kind, **changed} if changed or self.format else {}

    @property
    def _plain_format(self) -> str | None:
        name = self.format and self.format.partition(".")[0]
        return "jsonl" if name == "json" else name


OPTION_NAMES = tuple(field.name for field in fields(Options))


def parse_option(name: str, value: Any) -> Any:
    """Validate the value of one option, and return it in the form that `Options` holds."""
    match name:
        case "format":
            value = str(value).lower()
            if not _FORMAT.fullmatch(value):
                raise ValueError(f"{value!r} is not {', '.join(FORMATS)}, or such as csv.gz")
        case "sep":
            value = "\t" if value in ("tab", r"\t") else value
            if len(value) != 1:
                raise ValueError(f"{value!r} is not one character")
        case "decimal" if value not in (".", ","):
            raise ValueError(f"{value!r} is not . or ,")
        case "thousands" if value not in THOUSANDS:
            raise ValueError(f"{value!r} is not , or . or ' or space")
        case "year":
            value = str(value)
            if not re.fullmatch(r"[12]\d{3}(-(0[1-9]|1[0-2]))?", value):
                raise ValueError(f"{value!r} is not a year, such as 2026")
        case "skip_rows":
            if not str(value).isdecimal():
                raise ValueError(f"{value!r} is not a whole number, 0 or more")
            return int(value)
        case "encoding":
            _check_encoding(value)
        case "pattern":
            _check_pattern(value)
        case "time_format" if isinstance(value, str | Mapping):
            return (("", value),) if isinstance(value, str) else tuple(value.items())
    return value


def _check_encoding(name: str) -> None:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding") from None


def _check_pattern(pattern: str) -> None:
    try:
        groups = re.compile(pattern).groupindex
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    if not groups:
        raise ValueError(f"{pattern!r} names no column. Write each as a group: (?P<user>\\S+)")
