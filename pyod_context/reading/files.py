"""One file of input, whatever its format."""

import hashlib
import io
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from pyod_context.table.frames import MAX_COLUMNS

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
