"""Any table as a pandas DataFrame, and its columns by name."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

Table: TypeAlias = Any
"""A pandas, Polars or Arrow table, a 2-D array, or a list of rows."""

Name: TypeAlias = str | int
Names: TypeAlias = Name | Sequence[Name] | None


def as_frame(table: Table) -> pd.DataFrame:
    """Return `table` as a DataFrame. Columns without names are labelled 0, 1, 2..."""
    if isinstance(table, pd.DataFrame):
        frame = table
    elif hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        # Arrow's own dtypes keep large integer IDs exact next to missing values.
        frame = without_index(pa.table(table)).to_pandas(types_mapper=_exact_integers)
    elif isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        frame = pd.DataFrame(list(table), dtype=object)
    elif getattr(getattr(table, "dtype", None), "names", None):
        frame = pd.DataFrame(table)
    else:
        frame = pd.DataFrame(_as_matrix(table))
    repeated = [name for name, n in Counter(map(str, frame.columns)).items() if n > 1]
    if repeated:
        raise ValueError(f"The column name {repeated[0]!r} is used more than once.")
    return frame


def without_index(table: pa.Table) -> pa.Table:
    """Drop the row labels that pandas stores. An index with a name stays, as a column."""
    kept = [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    return table.select(kept).replace_schema_metadata()


def has_names(frame: pd.DataFrame) -> bool:
    """Whether the columns have labels of their own, and not just positions."""
    return names_of(frame) != tuple(range(frame.shape[1]))


def names_of(frame: pd.DataFrame) -> tuple[Name, ...]:
    return tuple(map(_as_name, frame.columns))


def resolve(wanted: Names, names: Sequence[Name], parameter: str) -> tuple[Name, ...]:
    """Find the columns that a parameter lists. An integer is a name first, then a position."""
    if wanted is None:
        return ()
    items = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    return tuple(dict.fromkeys(_resolve_one(_as_name(item), names, parameter) for item in items))


def nearest(name: object, names: Iterable[object]) -> str:
    """A sentence that offers the name closest to a mistaken one."""
    known = {str(other).casefold().strip(): other for other in names}
    matches = get_close_matches(str(name).casefold().strip(), known, n=1, cutoff=0)
    return f"The nearest name is {known[matches[0]]!r}." if matches else "There are no columns."


def _as_name(label: object) -> Name:
    is_integer = isinstance(label, int | np.integer) and not isinstance(label, bool)
    return int(str(label)) if is_integer else str(label)


def _resolve_one(item: Name, names: Sequence[Name], parameter: str) -> Name:
    if item in names:
        return item
    if isinstance(item, int) and -len(names) <= item < len(names):
        return names[item]
    raise ValueError(f"{parameter}: there is no column {item!r}. {nearest(item, names)}")


def _exact_integers(dtype: pa.DataType) -> pd.ArrowDtype | None:
    return pd.ArrowDtype(dtype) if pa.types.is_integer(dtype) else None


def _as_matrix(table: Table) -> np.ndarray:
    if isinstance(table, str | os.PathLike):
        raise TypeError(f"Only fit takes a path. Read {table} first, as with pandas.read_parquet.")
    if hasattr(table, "toarray"):
        raise TypeError("Sparse input is not supported: pass a dense array or a DataFrame.")
    matrix = np.asarray(table, dtype=object if isinstance(table, list | tuple) else None)
    if matrix.ndim != 2:
        raise ValueError(
            f"Expected a table of rows and columns, got a {type(table).__name__} of shape "
            f"{matrix.shape}. Reshape your data: one row is [[...]], or frame.iloc[[i]]."
        )
    return matrix
