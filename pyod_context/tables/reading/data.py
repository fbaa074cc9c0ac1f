"""Join input files into one table, for the commands and for `read_table`.

`open_data` finds the files and picks a reader for each. It yields `Data`, from which the commands
read Arrow tables in batches. `read_table` reads the same data whole, and converts its text to
numbers and times.
"""

import math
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

from pyod_context.tables.errors import CellError
from pyod_context.tables.frames import SPARSE, as_frame, refuse_repeated
from pyod_context.tables.reading.cells import match_case
from pyod_context.tables.reading.delimited import Csv
from pyod_context.tables.reading.directives import W3c, Zeek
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
from pyod_context.tables.reading.logs import Apache, Pattern, Syslog
from pyod_context.tables.reading.parquet import Parquet
from pyod_context.tables.reading.rows import RowReader
from pyod_context.tables.reading.typed import typed_frame
from pyod_context.tables.reading.workbook import Workbook
from pyod_context.tables.sampling import in_blocks
from pyod_context.tables.values import as_text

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

_MAX_HELD_BYTES = 2**27
"""The most parsed text that a command keeps in memory, so as not to parse its files again."""

_FLAG = re.compile(
    rf"--({'|'.join(OPTION_NAMES).replace('_', '-')})\b(?: (?!or |and )'?(\S+?)'?(?=$| --))?"
)
"""Matches an input flag in an error message, and any value after it."""


@dataclass(frozen=True)
class Data:
    """All the files of one argument, as one table that can be read more than once.

    `parts` has a reader for each file, and `kind` is their format. `quiet` hides the progress bar.
    `given` names the options that the user gave, as opposed to those that a model remembered.
    """

    parts: tuple[Reader, ...]
    kind: str
    options: Options
    quiet: bool
    given: frozenset[str] = frozenset()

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
        return self.kind in ("jsonl", RECORDS, "zeek", "w3c", "apache", "syslog")

    def to_remember(self) -> dict[str, Any]:
        """Return the options that a model stores, to read later files like these without flags."""
        logs = [part for part in self.parts if isinstance(part, Syslog) and part.options.year]
        year = Syslog.next_window(logs) if logs else None
        return replace(self.options, year=year).to_remember(self.kind)

    def batches(self) -> Iterator[pa.Table]:
        """Yield all rows as one or more tables with the same schema, and show progress."""
        blocks = in_blocks(self._tables(), _batch_rows)
        if self.quiet or not sys.stderr.isatty():
            yield from blocks
            return
        from tqdm import tqdm  # Imported here to shorten the start of a job without a terminal.

        with tqdm(desc=Path(str(self)).name, unit=" rows", unit_scale=True) as bar:
            for table in blocks:
                yield table
                bar.update(len(table))

    def whole(self) -> pa.Table:
        return pa.concat_tables(self._tables() if self.quiet else self.batches())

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
                if table.schema == schema:
                    yield table
                    continue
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
    max_held_bytes: float = _MAX_HELD_BYTES,
) -> Iterator[Data]:
    """Open files, folders and pipes of one format as `Data`.

    `given` holds the user's options. `remembered` holds those that a model stored, which apply to
    files of the remembered format unless `given` overrides them. A pipe can be read only once, so
    it is copied to a temporary file that lasts as long as the context. Logs and JSON are kept in
    memory once they are parsed, up to `max_held_bytes` for all the files.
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
        if issubclass(_READERS[kind], RowReader):
            parts = [replace(part, max_held_bytes=max_held_bytes / len(parts)) for part in parts]
        if kind == "syslog":
            parts = Syslog.with_shared_window(parts)
        yield Data(tuple(parts), kind, options, quiet, frozenset(given))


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

    Numbers and times get their types, and an empty cell is missing. No line is skipped: one that
    does not fit its format is an error, or in a log may stay as described under Notes.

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
        In place of `format`, a Python regular expression for a log.
        It must match an event's whole first line, and its named groups become the columns.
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
        row of totals, a missing or repeated header, and points that seem to separate thousands.
        Rows between two stray quotes stay rows, with a warning. A file that looks like another
        format is refused, unless you pass ``format="csv"``.
    JSON Lines and JSON documents
        Nested fields get dotted names, such as ``user.id``, and a list becomes one text cell. A
        field that a record lacks is missing. CloudTrail's digest files hold no records.
    Parquet
        Columns keep their types, and Spark's INT96 times are in UTC. The Hive partitions of a
        folder become columns. A column that some of a folder's files lack is missing in their
        rows, with a warning. A Delta, Iceberg or Hudi table is refused, because its files also
        hold deleted rows.
    Apache
        The stock access logs of Apache and nginx. The columns are ``ip``,
        ``user``, ``time``, ``method``, ``url``, ``protocol``, ``status``, ``bytes``, ``referer``
        and ``agent``. A dash is missing, or 0 in ``bytes``. A request that is not HTTP goes whole
        into ``url``. Logs that have them also give ``host``, ``forwarded_for``, ``bytes_in``,
        ``bytes_out``, ``tls`` and ``cipher``, and any further fields as ``extra``.
    Syslog
        RFC 3164, also with ISO times, and RFC 5424. The columns are ``time``, ``host``,
        ``program``, ``pid`` and ``message``, and for RFC 5424 ``msgid`` and ``structured_data``.
        The `year` advances at New Year, and a step of over three months between lines gives a
        warning. All files must begin within twelve months. The markers that journalctl prints,
        such as ``-- Boot ... --``, are not rows.
    Zeek
        Tab-separated logs, with ``ts`` as a time in UTC. Zeek's JSON logs are JSON Lines.
    W3C
        The extended format of IIS and CloudFront. Date and time become one ``time``, in UTC
        unless the log declares local time.
    Excel
        One sheet of a workbook, which needs ``format="xlsx"`` whatever its name. A formula gives
        its last saved result, or a warning if it has none.

    **Continued and damaged lines.** In syslog, or under a `pattern` that ends in free text, a line
    that does not start like an event is added to the message above it. Any other line that does
    not parse stays as a row with missing cells, and gives a warning. In a log, its text is kept in
    ``url``, ``message`` or the last column. The file is refused if over 10% of a log's rows, or 1%
    of JSON Lines, are damaged. Outside CSV, an undecodable byte becomes U+FFFD, with a warning.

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
        with open_data(paths, options, max_held_bytes=math.inf) as data:
            try:
                return _to_typed_frame(data)
            except CellError as error:
                raise ValueError(f"{data.locate(error) or data}: {error.args[0]}") from None
    except ValueError as error:
        raise ValueError(_FLAG.sub(_as_keyword, str(error))) from None


def _to_typed_frame(data: Data) -> pd.DataFrame:
    """Read all rows, and convert the columns that hold numbers or times."""
    frame = typed_frame(data.whole(), data.options, is_text=data.kind != "parquet")
    if data.is_sparse:
        frame.attrs[SPARSE] = True
    return frame


def _as_keyword(flag: re.Match[str]) -> str:
    """Rewrite a flag such as "--skip-rows 2" as the keyword "skip_rows=2"."""
    name = flag[1].replace("-", "_")
    value = flag[2] or ""
    if value and not value.isdecimal():
        value = repr(value)
    return f"{name}={value}"
