"""All the files of one argument, as one table that can be read more than once."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeAlias

import pyarrow as pa
from tqdm import tqdm

from pyod_context.reading.cells import match_case
from pyod_context.reading.delimited import Csv
from pyod_context.reading.directives import W3c, Zeek
from pyod_context.reading.files import File, compression_of, format_of
from pyod_context.reading.json_files import JsonDocument, JsonLines
from pyod_context.reading.options import PATTERN, RECORDS, Options
from pyod_context.reading.parquet import Parquet
from pyod_context.reading.patterns import Apache, Pattern, Syslog
from pyod_context.reading.rows import Rows
from pyod_context.reading.workbook import Workbook
from pyod_context.table.errors import CellError
from pyod_context.table.frames import as_frame, refuse_repeated
from pyod_context.table.scanning import in_blocks
from pyod_context.table.values import as_text

STANDARD = Path("-")
"""Standard input, or standard output."""

Part: TypeAlias = Csv | Parquet | Rows

_READERS: dict[str, Any] = {
    "csv": Csv,
    "jsonl": JsonLines,
    "parquet": Parquet,
    "apache": Apache,
    "syslog": Syslog,
    "zeek": Zeek,
    "w3c": W3c,
    "xlsx": Workbook,
    PATTERN: Pattern,
    RECORDS: JsonDocument,
}
_BATCH_ROWS, _BATCH_BYTES = 2**16, 2**24
"""Little memory, yet enough that a call to score costs nothing."""


@dataclass(frozen=True)
class Data:
    """A part for each file. `kind` is their format."""

    parts: tuple[Part, ...]
    kind: str
    options: Options
    quiet: bool

    def __str__(self) -> str:
        first, *others = (part.file for part in self.parts)
        return f"{first} and {len(others)} more" if others else str(first)

    @cached_property
    def names(self) -> list[str]:
        """Those of the first file, in its order. Only sparse files may differ in their fields."""
        names = [*self.parts[0].names]
        refuse_repeated(names)
        for part in self.parts[1:]:
            own = [match_case(name, names, part.names) for name in part.names]
            if (odd := {*own} ^ {*names}) and not self.is_sparse:
                raise ValueError(
                    f"Only one of {self.parts[0].file} and {part.file} has a column {min(odd)!r}. "
                    "Files that are read together must have the same."
                )
            names += [name for name in own if name not in names]
        if not names:
            raise ValueError(f"{self} is empty.")
        return names

    @property
    def is_sparse(self) -> bool:
        """Whether a row simply leaves out what it lacks."""
        return self.kind in ("jsonl", RECORDS, "zeek", "w3c")

    def to_remember(self) -> dict[str, Any]:
        """What a model needs in order to read further such files without being told."""
        logs = [part for part in self.parts if isinstance(part, Syslog) and part.options.year]
        year = Syslog.next_year(logs) if logs else None
        return replace(self.options, year=year).to_remember(self.kind)

    def batches(self) -> Iterator[pa.Table]:
        """One or more, with a progress bar."""
        style = {"unit": " rows", "unit_scale": True, "disable": self.quiet or None}
        with tqdm(desc=Path(str(self)).name, **style) as bar:
            for table in in_blocks(self._tables(), _batch_rows):
                yield table
                bar.update(len(table))

    def whole(self) -> pa.Table:
        return pa.concat_tables(self.batches())

    def without(self, digests: Sequence[str]) -> Self:
        return replace(self, parts=tuple(p for p in self.parts if p.file.digest() not in digests))

    def place_of(self, error: CellError) -> str | None:
        """Where the first such cell is. That takes another reading, which only a failure needs."""
        for part in self.parts:
            name, first = match_case(str(error.column), part.names), 0
            for table in part.tables() if name in part.names else ():
                texts = [*map(as_text, as_frame(table.select([name]))[name].tolist())]
                if as_text(error.value) in texts:
                    return part.place(first + texts.index(as_text(error.value)))
                first += len(table)
        return None

    def _tables(self) -> Iterator[pa.Table]:
        schema = pa.schema((name, pa.null()) for name in self.names)
        for part in self.parts:
            with _alike(part):
                own = pa.schema(self._by_name(part, map(self._shared, part.types)))
                schema = pa.unify_schemas([schema, own], promote_options="permissive")
        for part in self.parts:
            for table in part.tables():
                cells, empty = self._by_name(part, table.columns), pa.repeat("", len(table))
                with _alike(part):
                    table = pa.table({n: cells.get(n, empty) for n in self.names}).cast(schema)
                yield table

    def _shared(self, kind: pa.DataType) -> pa.DataType:
        """One file may have as a dictionary what another has as plain values."""
        is_mixed = pa.types.is_dictionary(kind) and any(kind not in p.types for p in self.parts)
        return kind.value_type if is_mixed else kind

    def _by_name(self, part: Part, columns: Iterable[Any]) -> dict[str, Any]:
        own = part.names
        if own != self.names:
            own = [match_case(name, self.names, own) for name in own]
        return dict(zip(own, columns, strict=True))


@contextmanager
def opened(
    paths: Sequence[Path],
    given: Mapping[str, Any],
    remembered: Mapping[str, Any] | None = None,
    *,
    quiet: bool = True,
) -> Iterator[Data]:
    """`remembered` options serve for files of their format, where no others are `given`.

    A pipe can be read only once, so it is copied to disk.
    """
    options, known = Options(**given), dict(remembered or {})
    kind_of = partial(_kind_of, options.kind, known.pop("format", None))
    named = [file for path in paths for file in _files_in(path, kind_of)]
    if len(kinds := {*map(kind_of, named)}) != 1:
        raise ValueError(f"These files are {' and '.join(sorted(kinds))}. Give one format.")
    if len({path.resolve() for path in named}) < len(named):
        raise ValueError("A file is named twice, so its rows would count twice.")
    options.refuse_unused(kind := kinds.pop())
    if remembered and remembered["format"] == kind:
        options = Options(**_without_clash(known, given) | dict(given))
    with tempfile.TemporaryDirectory() as folder:
        files = (_file(path, options, Path(folder, str(n))) for n, path in enumerate(named))
        parts = [_READERS[kind](file, options) for file in files]
        parts = Syslog.dated(parts) if kind == "syslog" else parts
        yield Data(tuple(parts), kind, options, quiet)


def _without_clash(known: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The two marks in numbers go together."""
    marks = {"decimal", "thousands"}
    return {n: value for n, value in known.items() if not (n in marks and marks & {*given})}


def _kind_of(given: str | None, remembered: str | None, path: Path) -> str:
    """What was given; or else what the name says; or else what was remembered."""
    if given:
        return given
    if path.is_dir():
        return "parquet"
    named = format_of(path.name, remembered or "csv")
    return RECORDS if remembered == RECORDS and ".json" in path.suffixes else named


def _files_in(path: Path, kind_of: Callable[[Path], str]) -> list[Path]:
    """A folder's text files, at any depth. A folder of Parquet files is read as one."""
    if path != STANDARD and not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if not path.is_dir():
        return [path]
    inner = (p for p in sorted(path.rglob("*")) if p.is_file())
    files = [p for p in inner if not any(n[0] in "._" for n in p.relative_to(path).parts)]
    if not files and kind_of(path) != "parquet":
        raise ValueError(f"{path} has no files.")
    return [path] if not files or any(_is_parquet(p, kind_of) for p in files) else files


def _is_parquet(path: Path, kind_of: Callable[[Path], str]) -> bool:
    """Hive gives its files no ending."""
    return kind_of(path) == "parquet" or (not path.suffix and kind_of(path) == "csv")


@contextmanager
def _alike(part: Part) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise ValueError(
            f"{part.file} is unlike the other files, so give it alone. {error}"
        ) from None


def _batch_rows(some: pa.Table) -> int:
    return min(_BATCH_ROWS, _BATCH_BYTES * (len(some) + 1) // (some.nbytes + 1) + 1)


def _file(path: Path, options: Options, spare: Path) -> File:
    label = "standard input" if path == STANDARD else str(path)
    file = File(path, label, compression_of(options.format or "") or compression_of(path.name))
    if path != STANDARD and (path.is_file() or path.is_dir()):
        return file
    source = nullcontext(sys.stdin.buffer) if path == STANDARD else path.open("rb")
    with source as pipe, spare.open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return replace(file, path=spare)
