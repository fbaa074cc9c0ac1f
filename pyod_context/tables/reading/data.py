"""All the files of one argument, as one table that can be read more than once.

`read_table`: what the commands read, as a DataFrame with numbers and times.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import pandas as pd
import pyarrow as pa
from tqdm import tqdm

from pyod_context.tables import dates, time_formats
from pyod_context.tables.columns import distinct, map_distinct
from pyod_context.tables.errors import CellError
from pyod_context.tables.frames import SPARSE, as_frame, refuse_repeated
from pyod_context.tables.identifiers import are_versions
from pyod_context.tables.reading.cells import Marks, match_case, time_format_of
from pyod_context.tables.reading.delimited import Csv
from pyod_context.tables.reading.files import (
    NAMES,
    PATTERN,
    RECORDS,
    File,
    Options,
    checked,
    compression_of,
    format_of,
)
from pyod_context.tables.reading.json_files import JsonDocument, JsonLines
from pyod_context.tables.reading.logs import Apache, Pattern, Syslog, W3c, Zeek
from pyod_context.tables.reading.parquet import Parquet
from pyod_context.tables.reading.rows import RowReader
from pyod_context.tables.reading.workbook import Workbook
from pyod_context.tables.sampling import in_blocks, mostly, some_values
from pyod_context.tables.values import NO_NUMBER, as_text

STANDARD = Path("-")
"""Standard input, or standard output."""

Part: TypeAlias = Csv | Parquet | RowReader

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


_WHOLE = r"-?(0|[1-9]\d{0,14})"
_NUMBER = rf"{_WHOLE}(\.\d+)?([eE][-+]?\d\d?)?"
"""Without leading zeros, a plus sign or more digits than a float holds. Those belong to IDs."""

_FLAG = re.compile(
    rf"--({'|'.join(NAMES).replace('_', '-')})\b(?: (?!or |and )'?(\S+?)'?(?=$| --))?"
)


def read_table(
    path: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    format: str | None = None,
    *,
    pattern: str | None = None,
    records: str | None = None,
    year: int | None = None,
    sheet: str | None = None,
    sep: str = ",",
    decimal: Literal[".", ","] = ".",
    thousands: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    time_format: str | Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Read a file, a folder or several files as the commands do. A broken line is an error.

    Numbers and times get their types, and an empty cell is missing. IDs with leading zeros or over
    15 digits stay text, and so do times with several UTC offsets or several readings.

    Parameters
    ----------
    path : str or path, or a list of them
    format : {"csv", "jsonl", "parquet", "apache", "syslog", "zeek", "w3c", "xlsx"}, optional
        By default, the name's ending tells the first three apart.
    pattern : str, optional
        In place of a format: a regular expression for a whole line. Its named groups are columns.
    records : str, optional
        The name of the list of records in a JSON document, or "." if the document is that list.
    year : int, optional
        That of the earliest line, for syslog's times that have none.
    sheet : str, optional
        Of a workbook. By default, the first.
    sep, decimal, thousands, encoding, skip_rows, time_format
        As the commands' flags of these names. See docs/tables.md.
    """
    given = {name: value for name, value in locals().items() if name in NAMES and value is not None}
    paths = [*map(Path, [path] if isinstance(path, str | os.PathLike) else path)]
    try:
        with opened(paths, {name: checked(name, value) for name, value in given.items()}) as data:
            try:
                return _typed(data)
            except CellError as error:
                raise ValueError(f"{data.place_of(error) or data}: {error.args[0]}") from None
    except ValueError as error:
        raise ValueError(_FLAG.sub(_as_keyword, str(error))) from None


def _typed(data: Data) -> pd.DataFrame:
    frame = as_frame(data.whole())
    if (marks := Marks.of(data.options)) != Marks():
        frame = marks.removed(frame, marks.numbers_in(frame))
    formats = time_formats.formats_by_column(
        time_format_of(data.options, data.names), frame, (), ()
    )
    columns = {
        name: _column(str(name), cells, formats.get(name), is_text=data.kind != "parquet")
        for name, cells in frame.items()
    }
    frame = pd.DataFrame(columns, frame.index)
    frame.attrs |= {SPARSE: True} if data.is_sparse else {}
    return frame


def _column(name: str, cells: pd.Series, format: str | None, *, is_text: bool) -> pd.Series:
    cells = cells.mask(cells == "") if is_text else cells
    if format:
        return _times(name, cells, format)
    if not is_text or not (sample := some_values(cells)):
        return cells
    if mostly(sample, _is_dated):
        try:
            return _times(name, cells, None)
        except CellError:
            return cells
    filled = cells[cells.notna() & ~cells.str.lower().isin(NO_NUMBER)]
    if not (len(filled) and filled.str.fullmatch(_NUMBER).all()):
        return cells
    if filled.str.fullmatch(_WHOLE).all():
        return filled.astype("int64" if len(filled) == len(cells) else "Int64").reindex(cells.index)
    is_version = are_versions(name, distinct(cells)[1])
    return cells if is_version else filled.astype(float).reindex(cells.index)


def _is_dated(text: str) -> bool:
    """With its year first, or its month in letters. A model must settle the order of any other."""
    return dates.is_time(text) and bool(re.match(r"\d{4}|.*[A-Za-z]{3}", text))


def _times(name: str, cells: pd.Series, format: str | None) -> pd.Series:
    column = time_formats.as_datetime(name, cells, format)
    if (parsed := column.parsed(cells)).dtype.kind != "M":
        parsed = pd.Series([*map_distinct(cells, column.read, object)], cells.index)
    return parsed if parsed.dtype.kind == "M" or format else cells


def _as_keyword(flag: re.Match[str]) -> str:
    value = "" if flag[2] is None else flag[2] if flag[2].isdecimal() else repr(flag[2])
    return f"{flag[1].replace('-', '_')}={value}"
