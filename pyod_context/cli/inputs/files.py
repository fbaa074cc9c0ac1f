"""One file of input, whatever its format."""

import hashlib
import io
import re
from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

MAX_ROW_BYTES = 2**22
"""It is also what is read at a time, so it bounds the memory."""

TOO_LONG = f"a row may be {MAX_ROW_BYTES // 2**20} MiB at most."

_UNDECODED = re.compile("[\udc80-\udcff]")

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".lz4": "lz4"}

_FORMATS = {".parquet": "parquet", ".pq": "parquet"} | dict.fromkeys(
    (".json", ".jsonl", ".ndjson"), "jsonl"
)
_FOREIGN = {".7z", ".ods", ".rar", ".tar", ".tgz", ".xls", ".xlsm", ".xlsx", ".xz", ".zip"}


def compression_of(name: Path | str) -> str | None:
    return COMPRESSIONS.get(Path(f"_.{name}").suffix.lower())


def format_of(name: Path | str) -> str:
    """By a name such as log.jsonl.gz, or just its end. Any other is CSV."""
    path = Path(f"_.{Path(name).name}")
    ending = (path.with_suffix("") if compression_of(name) else path).suffix.lower()
    if ending in _FOREIGN:
        raise ValueError(
            f"{name}: {ending} files are not supported. Use CSV, JSON Lines or Parquet: plain, or "
            f"as {', '.join(COMPRESSIONS)}. If an input is one of those, name it in --format."
        )
    return _FORMATS.get(ending, "csv")


@dataclass(frozen=True)
class File:
    """`label` is what the user calls it, and `ending` says how to read it."""

    path: Path
    label: str
    ending: str

    def __str__(self) -> str:
        return self.label

    def open(self) -> BinaryIO:
        return pa.input_stream(self.path, compression_of(self.ending), io.DEFAULT_BUFFER_SIZE)

    def lines(self, encoding: str) -> Generator[str, None, None]:
        """Raises at one that is too long, or that is not text."""
        with io.TextIOWrapper(self.open(), encoding, "surrogateescape", newline="") as text:
            number = 0
            try:
                for number, line in enumerate(iter(partial(text.readline, MAX_ROW_BYTES), ""), 1):
                    if len(line) == MAX_ROW_BYTES:
                        raise ValueError(f"{self.line(number)}: {TOO_LONG}")
                    if (not line.isascii() and _UNDECODED.search(line)) or (
                        number == 1 and "\0" in line
                    ):
                        raise UnicodeError
                    yield line.removeprefix("\ufeff")
            except UnicodeError:
                raise ValueError(
                    f"{self.line(max(number, 1))}: this is not {encoding} text. Pass --encoding, "
                    "such as cp1252 or utf-16; or --format, such as csv.gz."
                ) from None
            except OSError as error:
                raise ValueError(f"Cannot read {self}: {error}") from None

    def line(self, number: int) -> str:
        return f"{self}, line {number}"

    def digest(self) -> str:
        """A folder's is that of its files' digests."""
        if self.path.is_dir():
            parts = (File(p, "", "") for p in sorted(self.path.rglob("*")) if p.is_file())
            return hashlib.sha256("".join(part.digest() for part in parts).encode()).hexdigest()
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
