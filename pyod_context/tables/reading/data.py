"""Join input files into one table, for the commands and for `read_table`.

`open_data` finds the files and picks a reader for each. It yields `Data`, from which the commands
read Arrow tables in batches. `read_table` reads the same data whole, and converts its text to
numbers and times.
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
from pyod_context.tables.reading.cells import NumberFormat, match_case, time_format_of
from pyod_context.tables.reading.delimited import Csv
from pyod_context.tables.reading.files import (
    OPTION_NAMES,
    PATTERN,
    RECORDS,
    File,
    Options,
    compression_of,
    format_of,
    parse_option,
)
from pyod_context.tables.reading.json_files import JsonDocument, JsonLines
from pyod_context.tables.reading.logs import Apache, Pattern, Syslog, W3c, Zeek
from pyod_context.tables.reading.parquet import Parquet
from pyod_context.tables.reading.rows import RowReader
from pyod_context.tables.reading.workbook import Workbook
from pyod_context.tables.sampling import in_blocks, mostly, sample_values
from pyod_context.tables.values import NO_NUMBER, as_text

STDIO = Path("-")
"""The path that stands for standard input or standard output."""

Reader: TypeAlias = Csv | Parquet | RowReader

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
_BATCH_ROWS = 2**16
"""The most rows in a batch: enough that the fixed cost of a call to score is negligible."""

_BATCH_BYTES = 2**24
"""The approximate limit on a batch's size in bytes, so that wide rows take little memory."""

_INTEGER = r"-?(0|[1-9]\d{0,14})"
_NUMBER = rf"{_INTEGER}(\.\d+)?([eE][-+]?\d\d?)?"
"""Matches text that is safe to convert to a number.

A leading zero, a plus sign or more digits than a float holds is the mark of an ID.
"""

_FLAG = re.compile(
    rf"--({'|'.join(OPTION_NAMES).replace('_', '-')})\b(?: (?!or |and )'?(\S+?)'?(?=$| --))?"
)
"""Matches an input flag in an error message, and any value after it."""


@dataclass(frozen=True)
class Data:
    """All the files of one argument, as one table that can be read more than once.

    `parts` has a reader for each file, and `kind` is their format. `quiet` hides the progress bar.
    """

    parts: tuple[Reader, ...]
    kind: str
    options: Options
    quiet: bool

    def __str__(self) -> str:
        first, *others = (part.file for part in self.parts)
        return f"{first} and {len(others)} more" if others else str(first)

    @cached_property
    def names(self) -> list[str]:
        """The column names, in the first file's order. Only sparse files may differ in them."""
        names = [*self.parts[0].names]
        refuse_repeated(names)
        for part in self.parts[1:]:
            part_names = [match_case(name, names, part.names) for name in part.names]
            unshared = {*part_names} ^ {*names}
            if unshared and not self.is_sparse:
                raise ValueError(
                    f"Only one of {self.parts[0].file} and {part.file} has a column "
                    f"{min(unshared)!r}. Files that are read together must have the same."
                )
            names += [name for name in part_names if name not in names]
        if not names:
            raise ValueError(f"{self} is empty.")
        return names

    @property
    def is_sparse(self) -> bool:
        """Whether the format lets rows differ in their fields, so that an absent one is missing."""
        return self.kind in ("jsonl", RECORDS, "zeek", "w3c")

    def to_remember(self) -> dict[str, Any]:
        """Return the options that a model stores, to read later files like these without flags."""
        logs = [part for part in self.parts if isinstance(part, Syslog) and part.options.year]
        year = Syslog.next_window(logs) if logs else None
        return replace(self.options, year=year).to_remember(self.kind)

    def batches(self) -> Iterator[pa.Table]:
        """Yield all rows as one or more tables with the same schema, and show progress."""
        style = {"unit": " rows", "unit_scale": True, "disable": self.quiet or None}
        with tqdm(desc=Path(str(self)).name, **style) as bar:
            for table in in_blocks(self._tables(), _batch_rows):
                yield table
                bar.update(len(table))

    def whole(self) -> pa.Table:
        return pa.concat_tables(self.batches())

    def without(self, digests: Sequence[str]) -> Self:
        """Return this data without the files that have one of these digests."""
        return replace(self, parts=tuple(p for p in self.parts if p.file.digest() not in digests))

    def locate(self, error: CellError) -> str | None:
        """Return the file and line of the first cell with the error's column and value, or None.

        This reads the files again, so that a successful run need not track line numbers.
        """
        for part in self.parts:
            name = match_case(str(error.column), part.names)
            if name not in part.names:
                continue
            offset = 0
            for table in part.tables():
                texts = [*map(as_text, as_frame(table.select([name]))[name].tolist())]
                if as_text(error.value) in texts:
                    return part.locate(offset + texts.index(as_text(error.value)))
                offset += len(table)
        return None

    def _tables(self) -> Iterator[pa.Table]:
        """Yield each reader's tables, cast to a schema that fits all the files."""
        schema = pa.schema((name, pa.null()) for name in self.names)
        for part in self.parts:
            with _type_clash_as_error(part):
                part_schema = pa.schema(self._by_name(part, map(self._common_type, part.types)))
                schema = pa.unify_schemas([schema, part_schema], promote_options="permissive")
        for part in self.parts:
            for table in part.tables():
                columns = self._by_name(part, table.columns)
                empty = pa.repeat("", len(table))
                with _type_clash_as_error(part):
                    table = pa.table({n: columns.get(n, empty) for n in self.names}).cast(schema)
                yield table

    def _common_type(self, kind: pa.DataType) -> pa.DataType:
        """Return a dictionary type's value type unless every file has that dictionary type."""
        is_mixed = pa.types.is_dictionary(kind) and any(kind not in p.types for p in self.parts)
        return kind.value_type if is_mixed else kind

    def _by_name(self, part: Reader, columns: Iterable[Any]) -> dict[str, Any]:
        """Key one value for each of a file's columns by that column's spelling in `names`."""
        names = part.names
        if names != self.names:
            names = [match_case(name, self.names, names) for name in names]
        return dict(zip(names, columns, strict=True))


@contextmanager
def open_data(
    paths: Sequence[Path],
    given: Mapping[str, Any],
    remembered: Mapping[str, Any] | None = None,
    *,
    quiet: bool = True,
) -> Iterator[Data]:
    """Open files, folders and pipes of one format as `Data`.

    `given` holds the user's options. `remembered` holds those that a model stored, which apply to
    files of the remembered format unless `given` overrides them. A pipe can be read only once, so
    it is copied to a temporary file that lasts as long as the context.
    """
    options = Options(**given)
    defaults = dict(remembered or {})
    remembered_kind = defaults.pop("format", None)
    kind_of = partial(_kind_of, options.kind, remembered_kind)
    found = [file for path in paths for file in _files_in(path, kind_of)]
    kinds = {*map(kind_of, found)}
    if len(kinds) != 1:
        raise ValueError(f"These files are {' and '.join(sorted(kinds))}. Give one format.")
    if len({path.resolve() for path in found}) < len(found):
        raise ValueError("A file is named twice, so its rows would count twice.")
    kind = kinds.pop()
    options.refuse_unused(kind)
    if remembered and remembered["format"] == kind:
        options = Options(**_override(defaults, given))
    with tempfile.TemporaryDirectory() as folder:
        files = (_file(path, options, Path(folder, str(n))) for n, path in enumerate(found))
        parts = [_READERS[kind](file, options) for file in files]
        if kind == "syslog":
            parts = Syslog.with_shared_window(parts)
        yield Data(tuple(parts), kind, options, quiet)


def _override(defaults: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two sets of options. Giving `decimal` or `thousands` drops the defaults of both."""
    marks = {"decimal", "thousands"}
    if marks & {*given}:
        defaults = {name: value for name, value in defaults.items() if name not in marks}
    return defaults | dict(given)


def _kind_of(given: str | None, remembered: str | None, path: Path) -> str:
    """Return a file's format: the given one, else its name's, else the remembered one, else CSV."""
    if given:
        return given
    if path.is_dir():
        return "parquet"
    named = format_of(path.name, remembered or "csv")
    return RECORDS if remembered == RECORDS and ".json" in path.suffixes else named


def _files_in(path: Path, kind_of: Callable[[Path], str]) -> list[Path]:
    """Return the paths to read for one argument.

    A folder gives its files at any depth, except names that start with "." or "_". A folder of
    Parquet files is returned as it is, since one reader takes it whole.
    """
    if path != STDIO and not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if not path.is_dir():
        return [path]
    inner = (p for p in sorted(path.rglob("*")) if p.is_file())
    files = [p for p in inner if not any(n[0] in "._" for n in p.relative_to(path).parts)]
    if not files and kind_of(path) != "parquet":
        raise ValueError(f"{path} has no files.")
    return [path] if not files or any(_is_parquet(p, kind_of) for p in files) else files


def _is_parquet(path: Path, kind_of: Callable[[Path], str]) -> bool:
    """Return whether a file in a folder is Parquet. Hive writes its files without a suffix."""
    return kind_of(path) == "parquet" or (not path.suffix and kind_of(path) == "csv")


@contextmanager
def _type_clash_as_error(part: Reader) -> Iterator[None]:
    """Turn an Arrow error into a ValueError saying that this file's types clash with others'."""
    try:
        yield
    except pa.ArrowException as error:
        raise ValueError(
            f"{part.file} is unlike the other files, so give it alone. {error}"
        ) from None


def _batch_rows(sample: pa.Table) -> int:
    """Return the number of rows in a batch, for rows as wide as the sample's."""
    return min(_BATCH_ROWS, _BATCH_BYTES * (len(sample) + 1) // (sample.nbytes + 1) + 1)


def _file(path: Path, options: Options, copy_path: Path) -> File:
    """Return a `File` that can be read repeatedly. A pipe is first copied to `copy_path`."""
    label = "standard input" if path == STDIO else str(path)
    file = File(path, label, compression_of(options.format or "") or compression_of(path.name))
    if path != STDIO and (path.is_file() or path.is_dir()):
        return file
    source = nullcontext(sys.stdin.buffer) if path == STDIO else path.open("rb")
    with source as pipe, copy_path.open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return replace(file, path=copy_path)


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
    r"""Read a file, a folder or several files into a DataFrame, as the command line reads them.

    Numbers and times get their types, and an empty cell is missing. A line that does not fit its
    format is an error, and is never skipped.

    Parameters
    ----------
    path : str, path-like or a list of them
        Files or folders, all in one format. Text files may be compressed as ``.gz``, ``.zst``,
        ``.bz2`` or ``.lz4``, but archives such as ``.zip`` are refused. A folder is read at any
        depth, except for names that start with ``.`` or ``_``. ``"-"`` is standard input.
    format : {"csv", "jsonl", "parquet", "apache", "syslog", "zeek", "w3c", "xlsx"}, optional
        The format, as described under Notes. By default, ``.jsonl``, ``.ndjson`` and ``.json``
        are JSON Lines, ``.parquet`` and ``.pq`` are Parquet, and other names are CSV. Add a
        suffix, as in ``"csv.gz"``, for compressed text whose name does not show it.
    pattern : str, optional
        In place of `format`, a Python regular expression for a log with one event on each line.
        It must match the whole line, and its named groups become the columns.
    records : str, optional
        The name of the list of records in a JSON document, such as ``"Records"`` or
        ``"hits.hits"``, or ``"."`` if the document is itself that list.
    year : int, optional
        For syslog times that have no year, the year of the earliest line.
    sheet : str, optional
        The sheet of a workbook. By default, the first.
    sep : str, default=","
        The character between CSV cells. ``"tab"`` stands for a tab.
    decimal : {".", ","}, default="."
        The decimal mark. With ``","``, points separate thousands unless `thousands` is given.
    thousands : {",", ".", "'", "space"}, optional
        The thousands separator.
    encoding : str, default="utf-8"
        The encoding of text files, such as ``"cp1252"`` or ``"utf-16"``.
    skip_rows : int, default=0
        The number of lines to skip at the top of each file, such as a title above the header.
    time_format : str or dict of str to str, optional
        The format of ambiguous times: one format, or a dict of them by column. A format is
        ``"dmy"``, ``"mdy"`` or ``"ymd"``; ``"s"``, ``"ms"``, ``"us"`` or ``"ns"`` for Unix time;
        ``"excel"`` for a spreadsheet's serial days; or a ``strptime`` pattern.

    Returns
    -------
    pandas.DataFrame
        The rows of all the files, in order.

    Raises
    ------
    FileNotFoundError
        If a path does not exist.
    ValueError
        If a line or cell cannot be read, the files differ in format or columns, or a limit is
        passed. The message gives the file and line, and names any parameter that would fix it.

    Notes
    -----
    **Formats**

    CSV
        The first line is the header. A byte-order mark, CRLF, blank lines, spaces around cells
        and a separator at the end of each line make no difference. A warning points out a likely
        row of totals, a missing or repeated header, rows swallowed between two stray quotes, and
        points that seem to separate thousands. A file that looks like another format is refused,
        unless you pass ``format="csv"``.
    JSON Lines and JSON documents
        Nested fields get dotted names, such as ``user.id``, and a list becomes one text cell. A
        field that a record lacks is missing.
    Parquet
        Columns keep their types, and Spark's INT96 times are in UTC. The Hive partitions of a
        folder become columns. A column that some of a folder's files lack is missing in their
        rows, with a warning. A Delta, Iceberg or Hudi table is refused, because its files also
        hold deleted rows.
    Apache
        The common and combined formats, which nginx also writes. The columns are ``ip``,
        ``user``, ``time``, ``method``, ``url``, ``protocol``, ``status``, ``bytes``, ``referer``
        and ``agent``. A dash is missing, or 0 in ``bytes``. A request that is not HTTP goes whole
        into ``url``. Lines with further fields, such as a virtual host, need `pattern`.
    Syslog
        RFC 3164, also with ISO times, and RFC 5424. The columns are ``time``, ``host``,
        ``program``, ``pid`` and ``message``. The `year` advances at New Year, and a step of over
        three months between lines gives a warning. All files must begin within twelve months.
    Zeek
        Tab-separated logs, with ``ts`` as a time in UTC. Zeek's JSON logs are JSON Lines.
    W3C
        The extended format of IIS and CloudFront. Date and time become one ``time``, in UTC.
    Excel
        One sheet of a workbook, which needs ``format="xlsx"`` whatever its name. A formula gives
        its last saved result.

    **Several files.** CSV files, workbooks and Parquet files must have the same columns, in any
    order and letter case. Parquet types must be compatible, as integers are with floats.

    **What stays text.** IDs with leading zeros or more than 15 digits stay text. So do times with
    several UTC offsets, and ambiguous dates such as ``07/01/2026`` without a `time_format`. A
    detector parses such text itself. A column with one UTC offset gets that offset as a fixed time
    zone. If your clocks change in summer, convert it to your zone with ``Series.dt.tz_convert``.

    **Limits.** All rows are held in memory. A text file may have 20,000 columns and 4 MiB in a
    row. A JSON document may have 128 MiB, and a workbook 512 MiB when unpacked.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> from pyod_context import read_table
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "payments.csv")
    ...     _ = path.write_text("card;amount\n007;1.234,50\n012;8,20\n")
    ...     payments = read_table(path, sep=";", decimal=",")
    >>> payments
      card  amount
    0  007  1234.5
    1  012     8.2
    """
    arguments = dict(locals())
    given = {name: arguments[name] for name in OPTION_NAMES if arguments[name] is not None}
    paths = [*map(Path, [path] if isinstance(path, str | os.PathLike) else path)]
    try:
        options = {name: parse_option(name, value) for name, value in given.items()}
        with open_data(paths, options) as data:
            try:
                return _to_typed_frame(data)
            except CellError as error:
                raise ValueError(f"{data.locate(error) or data}: {error.args[0]}") from None
    except ValueError as error:
        raise ValueError(_FLAG.sub(_as_keyword, str(error))) from None


def _to_typed_frame(data: Data) -> pd.DataFrame:
    """Read all rows, and convert the columns that hold numbers or times."""
    frame = as_frame(data.whole())
    marks = NumberFormat.of(data.options)
    if marks != NumberFormat():
        frame = marks.normalize(frame, marks.numeric_columns(frame))
    time_format = time_format_of(data.options, data.names)
    formats = time_formats.formats_by_column(time_format, frame, (), ())
    columns = {
        name: _typed_column(str(name), cells, formats.get(name), is_text=data.kind != "parquet")
        for name, cells in frame.items()
    }
    frame = pd.DataFrame(columns, frame.index)
    if data.is_sparse:
        frame.attrs[SPARSE] = True
    return frame


def _typed_column(name: str, cells: pd.Series, format: str | None, *, is_text: bool) -> pd.Series:
    """Return a column as times, integers or floats if its text clearly is that, else as it is."""
    cells = cells.mask(cells == "") if is_text else cells
    if format:
        return _parse_times(name, cells, format)
    sample = sample_values(cells) if is_text else []
    if not sample:
        return cells
    if mostly(sample, _is_unambiguous_time):
        try:
            return _parse_times(name, cells, None)
        except CellError:
            return cells
    filled = cells[cells.notna() & ~cells.str.lower().isin(NO_NUMBER)]
    if not (len(filled) and filled.str.fullmatch(_NUMBER).all()):
        return cells
    if filled.str.fullmatch(_INTEGER).all():
        dtype = "int64" if len(filled) == len(cells) else "Int64"
        return filled.astype(dtype).reindex(cells.index)
    is_version = are_versions(name, distinct(cells)[1])
    return cells if is_version else filled.astype(float).reindex(cells.index)


def _is_unambiguous_time(text: str) -> bool:
    """Return whether text is a time with its year first or its month in letters.

    The order of day and month in any other time is left for the model to infer.
    """
    return dates.is_time(text) and bool(re.match(r"\d{4}|.*[A-Za-z]{3}", text))


def _parse_times(name: str, cells: pd.Series, format: str | None) -> pd.Series:
    """Parse a column of times. Without a `format`, it stays text if no one dtype holds them all."""
    column = time_formats.as_datetime(name, cells, format)
    parsed = column.parsed(cells)
    if parsed.dtype.kind != "M":
        parsed = pd.Series([*map_distinct(cells, column.read, object)], cells.index)
    return parsed if parsed.dtype.kind == "M" or format else cells


def _as_keyword(flag: re.Match[str]) -> str:
    """Rewrite a flag such as "--skip-rows 2" as the keyword "skip_rows=2"."""
    name = flag[1].replace("-", "_")
    value = flag[2] or ""
    if value and not value.isdecimal():
        value = repr(value)
    return f"{name}={value}"
