"""CSV and Parquet files as batches. CSV cells stay text, which the table layer then reads."""

import re
from argparse import Namespace
from collections.abc import Collection, Generator, Iterable, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from tqdm import tqdm

from pyod_context.table.frames import as_frame, without_index
from pyod_context.table.inference import MAX_COLUMNS
from pyod_context.table.schema import Schema

_BATCH_BYTES, _BATCH_ROWS = 2**22, 2**16
"""Of CSV and of Parquet: little memory, yet enough rows that a call to score costs nothing."""

_COMMA_NUMBER = r"[-+]?(\d*|\d{1,3}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?"


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def batches(options: Namespace) -> Generator[pa.Table, None, None]:
    """The rows of `options.data`, in one batch or more, with a progress bar."""
    if not options.data.is_file():
        raise FileNotFoundError(f"There is no file {options.data}.")
    with tqdm(
        desc=options.data.name, unit=" rows", unit_scale=True, disable=options.quiet or None
    ) as bar:
        for table in _parquet(options.data) if is_parquet(options.data) else _csv(options):
            yield table
            bar.update(len(table))


def frame_for(schema: Schema, table: pa.Table, decimal: str) -> pd.DataFrame:
    """The columns that a model uses, under its names for them."""
    kinds, frame = schema.describe(), as_frame(table)
    frame.columns = [
        match_case(name, map(str, kinds.index), frame.columns) for name in frame.columns
    ]
    frame = schema.select(frame)
    if decimal == ".":
        return frame
    # Whole-number IDs were numbers first, and lost their thousands marks in `fit`.
    whole = [c.name for c in schema.categories if "".join(c.vocabulary).isdecimal()]
    return with_decimal_points(frame, [*kinds.index[kinds.isin(["number", "position"])], *whole])


def match_case(name: str, known: Iterable[str], taken: Collection[str] = ()) -> str:
    """The known name that differs from `name` in case or spaces only, if there is exactly one."""
    matches = [other for other in known if other.casefold().strip() == name.casefold().strip()]
    return matches[0] if len(matches) == 1 and matches[0] not in taken else name


def comma_columns(frame: pd.DataFrame) -> list[str]:
    """The text columns that mostly hold numbers with a decimal comma, or that should."""
    numeric = rf"{_COMMA_NUMBER}|[-+]?\d*\.\d+"
    text = (
        (name, cells[cells != ""])
        for name, cells in frame.items()
        if pd.api.types.is_string_dtype(cells)
    )
    return [
        name
        for name, cells in text
        if cells.str.fullmatch(numeric).mean() > 0.5
        and (cells.str.contains(",").any() or cells.str.count(r"\.").max() < 3)
    ]


def with_decimal_points(frame: pd.DataFrame, names: Iterable[object]) -> pd.DataFrame:
    """Turn 1.234,5 into 1234.5 in the named columns."""
    frame = frame.copy()
    for name in names:
        if pd.api.types.is_string_dtype(cells := frame[name]):
            fits = cells.str.fullmatch(_COMMA_NUMBER)
            if len(strays := cells[~fits & cells.str.contains(".", regex=False)]):
                raise ValueError(
                    f"Column {name!r} has {strays.iloc[0]!r}, but --decimal is a comma."
                )
            frame[name] = cells.mask(fits, cells.str.replace(".", "").str.replace(",", "."))
    return frame


def _parquet(path: Path) -> Iterator[pa.Table]:
    with pyarrow.parquet.ParquetFile(path) as file:
        if not file.metadata.num_rows:
            yield without_index(file.read())
        for batch in file.iter_batches(_BATCH_ROWS):
            yield without_index(pa.table(batch))


def _csv(options: Namespace) -> Iterator[pa.Table]:
    names = None
    for batch in _csv_text(options):
        columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
        # Spreadsheets save a blank line as a row of empty cells.
        filled = pc.not_equal(pc.binary_join_element_wise(*columns, ""), "")
        table = pa.table(columns, batch.schema.names).filter(filled)
        if names is None and len(table):
            names, table = (
                _header([column[0].as_py() for column in table.columns], options),
                table[1:],
            )
        if names:
            yield table.rename_columns(names)
    if names is None:
        raise ValueError(f"{options.data} is empty.")


def _csv_text(options: Namespace) -> Iterator[pa.RecordBatch]:
    """Every line as text cells, the header too."""
    try:
        yield from pyarrow.csv.open_csv(
            options.data,
            pyarrow.csv.ReadOptions(
                autogenerate_column_names=True,
                block_size=_BATCH_BYTES,
                encoding=options.encoding,
                skip_rows=options.skip_rows,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=options.sep,
                newlines_in_values=True,
                invalid_row_handler=lambda row: (
                    "error" if row.text.strip(f" \t{options.sep}") else "skip"
                ),
            ),
            pyarrow.csv.ConvertOptions(
                column_types={f"f{i}": pa.string() for i in range(10 * MAX_COLUMNS)}
            ),
        )
    except (pa.ArrowInvalid, UnicodeError, LookupError) as error:
        cause = re.sub(r"[^\x20-\x7e]", "?", str(error))[:160]
        raise ValueError(
            f"Cannot read {options.data} as {options.encoding} text separated by {options.sep!r}: "
            f"{cause}. Check --sep, --encoding, and --skip-rows for a title above the header."
        ) from None


def _header(names: list[str], options: Namespace) -> list[str]:
    if len(names) == 1 and (other := re.search(r"[;,\t|]", names[0])):
        raise ValueError(f"{options.data} reads as one wide column. Pass --sep {other[0]!r}")
    if sum(map(bool, names)) <= len(names) / 2:
        title = next(filter(None, names))
        raise ValueError(
            f"{options.data} starts with {title!r}, not a header. Skip a title with --skip-rows."
        )
    return [name or f"column {place}" for place, name in enumerate(names, 1)]
