"""Convert any supported table to a pandas DataFrame, and find its columns by name.

Fitting and `Schema.select` pass their input through `as_frame`. A field nested in another, as in
JSON, is known by its dotted name, such as "user.id".
"""

import copy
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from pyod_context.tables.arrow_text import is_arrow_text
from pyod_context.tables.values import as_text, is_missing

Table: TypeAlias = Any
"""A pandas, Polars or Arrow table, a 2-D array, a sparse matrix, or a list of rows."""

SPARSE = "pyod_context.sparse"
"""A key of `DataFrame.attrs`: the frame was read from records, which may omit fields."""

MAX_COLUMNS = 2_000
"""The most columns that a model may be fitted on.

With more, a fit outgrows a laptop's memory, and a model file its 2 GiB.
"""

MAX_SPARSE_CELLS = 2**27
"""The most cells in a sparse matrix. It is made dense, and this many float64 cells take 1 GiB."""

_MIN_NAME_SIMILARITY = 0.7
"""A name is suggested for a mistaken one only if their `difflib` ratio reaches this."""

Name: TypeAlias = str | int
Names: TypeAlias = Name | Sequence[Name] | None

_to_json = partial(json.dumps, ensure_ascii=False)


class Columns:
    """A lightweight stand-in for a DataFrame, which holds only the columns to be encoded.

    Building a real DataFrame takes longer than encoding a short table does. `sources` maps the name
    of each column here to its name in `frame`.
    """

    def __init__(self, frame: pd.DataFrame, sources: Mapping[Name, Name]) -> None:
        self.index, self.attrs = frame.index, frame.attrs
        self._cells = {name: frame[source] for name, source in sources.items()}

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: Name) -> bool:
        return name in self._cells

    def __getitem__(self, name: Name) -> pd.Series:
        return self._cells[name]

    def __setitem__(self, name: Name, cells: pd.Series) -> None:
        self._cells[name] = cells

    def copy(self, *, deep: Literal[False]) -> Self:
        other = copy.copy(self)
        other._cells = dict(self._cells)
        return other

    @property
    def has_arrow_types(self) -> bool:
        """Whether any column has an `ArrowDtype`, which `as_frame` may have to convert."""
        return any(isinstance(cells.dtype, pd.ArrowDtype) for cells in self._cells.values())


def as_frame(table: Table) -> pd.DataFrame:
    """Return `table` as a DataFrame. Columns without names are labelled 0, 1, 2..."""
    return as_frame_and_names(table)[0]


def as_frame_and_names(table: Table) -> tuple[pd.DataFrame, tuple[Name, ...]]:
    """Return `as_frame(table)` and its `names_of`, which take a while to read from pandas."""
    if isinstance(table, pd.DataFrame):
        frame = _without_views(table)
    elif type(table).__module__.startswith("polars.") and hasattr(table, "to_dict"):
        frame = _from_polars(table)
    elif hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        frame = _from_arrow(pa.table(table.to_arrow() if hasattr(table, "to_arrow") else table))
    elif isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        frame = pd.DataFrame(list(table), dtype=object)
    elif getattr(getattr(table, "dtype", None), "names", None):
        frame = pd.DataFrame({name: _for_pandas(table[name]) for name in table.dtype.names})
    else:
        frame = pd.DataFrame(_as_matrix(table), copy=False)
    names = names_of(frame)
    refuse_repeated(names)
    return frame, names


def count_rows(table: Table) -> int:
    """Return how many rows a table has without converting it, or 0 if it does not say."""
    if shape := getattr(table, "shape", None):
        return shape[0]
    return len(table) if isinstance(table, list | tuple) else 0


def refuse_repeated(names: Iterable[object]) -> None:
    """Raise ValueError if two columns have the same name, compared as text."""
    texts = [*map(str, names)]
    if len(set(texts)) < len(texts):
        repeated = next(text for text, n in Counter(texts).items() if n > 1)
        raise ValueError(f"The column name {repeated!r} is used more than once.")


def without_index(table: pa.Table) -> pa.Table:
    """Drop the row labels that pandas stores. An index with a name stays, as a column."""
    kept = [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    return table.select(kept).replace_schema_metadata()


def has_names(frame: pd.DataFrame) -> bool:
    """Return whether the columns have labels other than their positions 0, 1, 2..."""
    return names_of(frame) != tuple(range(frame.shape[1]))


def names_of(frame: pd.DataFrame) -> tuple[Name, ...]:
    """Return the column labels, each as a plain `int` or `str`."""
    labels = frame.columns
    if is_arrow_text(labels) and not labels.array.__arrow_array__().null_count:
        return tuple(labels.array.__arrow_array__().to_pylist())  # pandas is slow to list these.
    return tuple(map(_as_name, labels.tolist()))


def resolve(wanted: Names, names: Sequence[Name], parameter: str) -> tuple[Name, ...]:
    """Find the columns that a parameter lists. An integer is a name first, then a position."""
    if wanted is None:
        return ()
    items = as_name_list(wanted, names)
    return tuple(dict.fromkeys(_resolve_one(item, names, parameter) for item in items))


def as_name_list(wanted: Names, names: Sequence[Name]) -> list[Name]:
    """Return one name or several as a list. A tuple is several, unless it is a column's label."""
    is_one = isinstance(wanted, str) or (isinstance(wanted, tuple) and str(wanted) in names)
    if isinstance(wanted, Iterable) and not is_one:
        return [_as_name(label) for label in wanted]
    return [_as_name(wanted)]


def refuse_index(frame: pd.DataFrame, wanted: Iterable[Name]) -> None:
    """Raise ValueError if a wanted name belongs to the frame's index and not to a column."""
    for name in wanted:
        if name in frame.index.names and name not in names_of(frame):
            raise ValueError(f"{name!r} is the index, not a column. Call .reset_index() first.")


def abridge(names: Sequence[object]) -> str:
    """Return the first ten names, joined for a message."""
    return ", ".join(map(str, names[:10])) + (", ..." if len(names) > 10 else "")


def suggest_name(name: object, names: Iterable[object], what: str = "columns") -> str:
    """Return a sentence that suggests the name closest to a mistaken one, or lists the names."""
    known = {str(other).casefold().strip(): other for other in names}
    matches = get_close_matches(
        str(name).casefold().strip(), known, n=1, cutoff=_MIN_NAME_SIMILARITY
    )
    if matches:
        return f"The nearest name is {known[matches[0]]!r}."
    return f"The {what} are {abridge([*known.values()])}." if known else f"There are no {what}."


def _as_name(label: object) -> Name:
    if type(label) is str:
        return label
    is_integer = isinstance(label, int | np.integer) and not isinstance(label, bool)
    return int(str(label)) if is_integer else str(label)


def _resolve_one(item: Name, names: Sequence[Name], parameter: str) -> Name:
    if item in names:
        return item
    if isinstance(item, int) and -len(names) <= item < len(names):
        return names[item]
    raise ValueError(f"{parameter}: there is no column {item!r}. {suggest_name(item, names)}")


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    """Convert an Arrow table. Integers stay in Arrow, so large IDs are exact beside gaps."""
    table = without_index(table)
    plain = pa.schema(field.with_type(_plain_type(field.type)) for field in table.schema)
    if plain != table.schema:
        table = pa.table([*map(_as_plain, table.columns)], table.column_names)
    return table.to_pandas(types_mapper=_exact_integers)


def _from_polars(table: Any) -> pd.DataFrame:
    """Convert a Polars frame. Arrow has no type for its Python objects or its 128-bit integers."""
    kinds = {name: str(kind) for name, kind in table.schema.items()}
    foreign = [name for name, kind in kinds.items() if kind == "Object" or "Int128" in kind]
    # Polars' own export has no lists of string views, which pandas cannot take.
    frame = _from_arrow(table.drop(foreign).to_arrow() if foreign else table.to_arrow())
    if not foreign:
        return frame
    objects = {name: pd.Series(table[name].to_list(), dtype=object) for name in foreign}
    columns = dict(frame.items()) | objects
    return pd.DataFrame({name: columns[name] for name in kinds if name in columns})


def _without_views(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame whose Arrow columns have no view types, on which pandas cannot compute."""
    for index, dtype in enumerate(frame.dtypes.tolist()):
        kind = getattr(dtype, "pyarrow_dtype", None)
        if kind is not None and _plain_type(kind) != kind:
            cells = _as_plain(frame.iloc[:, index].array.__arrow_array__())
            frame = frame.copy(deep=False)
            frame.isetitem(index, pd.arrays.ArrowExtensionArray(cells))
    return frame


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Return the ordinary type that holds the values of a view type, or else the type itself."""
    if pa.types.is_dictionary(kind) and _plain_type(kind.value_type) != kind.value_type:
        return pa.dictionary(kind.index_type, _plain_type(kind.value_type), kind.ordered)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def _as_plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.cast(_plain_type(cells.type))


def _exact_integers(dtype: pa.DataType) -> pd.ArrowDtype | None:
    """Map Arrow's integer types to Arrow-backed dtypes, and leave other types to the default."""
    return pd.ArrowDtype(dtype) if pa.types.is_integer(dtype) else None


def _as_matrix(table: Table) -> np.ndarray:
    """Return an array, a sparse matrix or a list of rows as a 2-D array."""
    if isinstance(table, str | os.PathLike):
        raise TypeError(f"Only fit takes a path. Read {table} first, as with pandas.read_parquet.")
    if hasattr(table, "toarray"):
        table = _dense(table)
    if isinstance(table, list | tuple):
        table = [row.tolist() if np.ma.isMaskedArray(row) else row for row in table]
    dtype = object if isinstance(table, list | tuple) else None
    matrix = _for_pandas(np.asanyarray(table, dtype))
    if matrix.ndim != 2:
        raise ValueError(
            f"Expected a table of rows and columns, got a {type(table).__name__} of shape "
            f"{matrix.shape}. Reshape your data: one row is [[...]], or frame.iloc[[i]]."
        )
    return matrix


def _for_pandas(array: np.ndarray) -> np.ndarray:
    """Return an array that pandas accepts: in native byte order, with masked cells missing."""
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind == "T":
        array = array.astype(object)
    if array.dtype.kind == "f" and array.itemsize not in (4, 8):
        array = array.astype(np.float64)
    if not np.ma.is_masked(array):
        return np.asarray(array)
    if array.dtype.kind in "iu" and np.abs(array.astype(float)).max() < 2**53:
        array = array.astype(np.float64)
    if array.dtype.kind in "fmM":
        return np.where(np.ma.getmaskarray(array), np.array(None).astype(array.dtype), array)
    return np.where(np.ma.getmaskarray(array), np.array(None), np.asarray(array, object))


def _dense(matrix: Any) -> np.ndarray:
    if matrix.shape[-1] > MAX_COLUMNS or math.prod(matrix.shape) > MAX_SPARSE_CELLS:
        raise ValueError(
            f"The sparse matrix has shape {matrix.shape}; the limit is {MAX_COLUMNS:,} columns and "
            f"{MAX_SPARSE_CELLS:,} cells. Pass fewer rows at a time, or categories as they were "
            "before one-hot encoding."
        )
    return matrix.toarray()


def as_cell(value: Any) -> Any:
    """Return a list or a mapping as JSON text, and any other value unchanged.

    Members are written as text, so the result does not depend on their types.
    """
    if isinstance(value, list | np.ndarray):
        return _to_json([as_text(as_cell(member)) for member in value])
    if isinstance(value, Mapping):
        return _to_json({key: as_text(as_cell(inner)) for key, inner in value.items()})
    return value


def inner_value(record: Mapping[str, object], name: Name) -> object:
    """Return the nested field of a record that a dotted name refers to.

    Raises KeyError if the record lacks the outermost field. An absent inner field gives None.
    """
    for outer, path in _splits(str(name)):
        if outer in record and _may_nest(record[outer]):
            return _nested_value(path, record[outer])
    raise KeyError(name)


def inner_column(frame: pd.DataFrame, name: Name) -> pd.Series | None:
    """Return the nested field that a dotted name refers to, or None if no column can hold it."""
    for outer, path in _splits(str(name)):
        if outer in frame and all(map(_may_nest, frame[outer])):
            return pd.Series(map(partial(_nested_value, path), frame[outer]), frame.index, object)
    return None


def _nested_value(path: str, fields: object) -> object:
    """Return the cell at a dotted path within nested mappings, or None if there is none."""
    if not isinstance(fields, Mapping):
        return None
    if path in fields:
        return None if isinstance(fields[path], Mapping) else as_cell(fields[path])
    found = (_nested_value(rest, fields[outer]) for outer, rest in _splits(path) if outer in fields)
    return next((value for value in found if value is not None), None)


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Yield the name split in two at each dot, since a field's own name may contain dots."""
    return ((name[:i], name[i + 1 :]) for i, char in enumerate(name) if char == ".")


def _may_nest(value: object) -> bool:
    """Return whether a cell could belong to a column of mappings: it is one, or is missing."""
    return isinstance(value, Mapping) or (not isinstance(value, np.ndarray) and is_missing(value))
