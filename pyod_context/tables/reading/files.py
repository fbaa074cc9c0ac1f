"""One file of input, whatever its format.

How files are to be read: the commands' flags, and `read_table`'s keywords.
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

import pyarrow as pa

from pyod_context.tables.frames import MAX_COLUMNS

MAX_ROW_BYTES = 2**22
"""It is also what is read at a time, so it bounds the memory."""

MAX_FILE_COLUMNS = 10 * MAX_COLUMNS
"""Most of a file's columns may go unused."""

TOO_LONG = f"a row may be {MAX_ROW_BYTES // 2**20} MiB at most."

_UNDECODED = re.compile("[\udc80-\udcff]")

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".lz4": "lz4"}

_FORMATS = {".csv": "csv", ".parquet": "parquet", ".pq": "parquet"} | dict.fromkeys(
    (".json", ".jsonl", ".ndjson"), "jsonl"
)
_WORKBOOKS = {".xlsm", ".xlsx"}
_FOREIGN = {".7z", ".ods", ".rar", ".tar", ".tgz", ".xls", ".xz", ".zip"} | _WORKBOOKS


def compression_of(name: Path | str) -> str | None:
    return COMPRESSIONS.get(Path(f"_.{name}").suffix.lower())


def format_of(name: Path | str, default: str = "csv") -> str:
    """By a name such as log.jsonl.gz."""
    path = Path(f"_.{Path(name).name}")
    ending = (path.with_suffix("") if compression_of(name) else path).suffix.lower()
    if ending in _FOREIGN and not (default == "xlsx" and ending in _WORKBOOKS):
        cure = (
            " as output, or as text with a header. To read one, pass --format xlsx"
            if ending in _WORKBOOKS
            else f". Use CSV, JSON Lines or Parquet: plain, or as {', '.join(COMPRESSIONS)}. If an "
            "input is one of those, name it in --format."
        )
        raise ValueError(f"{name}: {ending} files are not supported{cure}")
    return _FORMATS.get(ending, default)


@dataclass(frozen=True)
class File:
    """`label` is what the user calls it."""

    path: Path
    label: str
    compression: str | None = None

    def __str__(self) -> str:
        return self.label

    def open(self) -> BinaryIO:
        return pa.input_stream(self.path, self.compression, io.DEFAULT_BUFFER_SIZE)

    def lines(self, encoding: str) -> Generator[str, None, None]:
        """Raises at one that is too long, or that is not text."""
        with self._opened(encoding) as text:
            for number, line in enumerate(iter(partial(text.readline, MAX_ROW_BYTES), ""), 1):
                if len(line) == MAX_ROW_BYTES:
                    raise ValueError(f"{self.line(number)}: {TOO_LONG}")
                if (not line.isascii() and _UNDECODED.search(line)) or (
                    number == 1 and "\0" in line
                ):
                    raise self._not_text(number, encoding)
                yield line.removeprefix("\ufeff")

    def text(self, encoding: str, n_characters: int) -> str:
        """The first so many."""
        with self._opened(encoding) as file:
            text = file.read(n_characters)
        if odd := _UNDECODED.search(text) or re.match("[^\n]*\0", text):
            raise self._not_text(text.count("\n", 0, odd.end()) + 1, encoding)
        return text

    def line(self, number: int) -> str:
        return f"{self}, line {number}"

    def digest(self) -> str:
        """A folder's is that of its files' digests."""
        if self.path.is_dir():
            parts = (File(p, "") for p in sorted(self.path.rglob("*")) if p.is_file())
            return hashlib.sha256("".join(part.digest() for part in parts).encode()).hexdigest()
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @contextmanager
    def _opened(self, encoding: str) -> Iterator[io.TextIOWrapper]:
        with io.TextIOWrapper(self.open(), encoding, "surrogateescape", newline="") as text:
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


FORMATS = "csv", "jsonl", "parquet", "apache", "syslog", "zeek", "w3c", "xlsx"

THOUSANDS = {",": ",", ".": r"\.", "'": "['\u2019]", "space": "[ \u00a0\u2009\u202f]"}
"""What --thousands takes, and the marks that each stands for."""

PATTERN, RECORDS = "pattern", "records"
"""The formats that the options of these names stand for."""

_FORMAT = re.compile(
    rf"(json|{'|'.join(FORMATS)})((?<!parquet)(?<!xlsx)({'|'.join(map(re.escape, COMPRESSIONS))}))?"
)
_OWN_FORMATS = {"year": "syslog", "sheet": "xlsx"}


@dataclass(frozen=True)
class Options:
    """`time_format` has pairs of a column's name, which may be empty, and a format."""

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
        """The format, without any compression, if these options say it."""
        if self.pattern is not None:
            return PATTERN
        return RECORDS if self.records is not None else self._plain_format

    def refuse_unused(self, kind: str) -> None:
        for name, format in _OWN_FORMATS.items():
            if getattr(self, name) is not None and kind != format:
                raise ValueError(f"--{name} is for --format {format}")

    def to_remember(self, kind: str) -> dict[str, Any]:
        """For files of this `kind`. A model's schema has the formats of times already."""
        own = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}
        told = {name: value for name, value in own.items() if name not in ("format", "time_format")}
        return {"format": kind, **told} if told or self.format else {}

    @property
    def _plain_format(self) -> str | None:
        name = self.format and self.format.partition(".")[0]
        return "jsonl" if name == "json" else name


NAMES = tuple(field.name for field in fields(Options))


def checked(name: str, value: Any) -> Any:
    """One option's value, in its plain spelling."""
    match name:
        case "format" if not _FORMAT.fullmatch(value := str(value).lower()):
            raise ValueError(f"{value!r} is not {', '.join(FORMATS)}, or such as csv.gz")
        case "sep" if len(value := "\t" if value in ("tab", r"\t") else value) != 1:
            raise ValueError(f"{value!r} is not one character")
        case "decimal" if value not in (".", ","):
            raise ValueError(f"{value!r} is not . or ,")
        case "thousands" if value not in THOUSANDS:
            raise ValueError(f"{value!r} is not , or . or ' or space")
        case "year" if not re.fullmatch(r"[12]\d{3}(-(0[1-9]|1[0-2]))?", value := str(value)):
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
