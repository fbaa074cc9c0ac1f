"""Fields within fields, as JSON has them. A model knows each by its dotted name."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pyod_context.table.frames import Name
from pyod_context.table.values import as_text, is_missing

_dump = partial(json.dumps, ensure_ascii=False)


def as_cell(value: Any) -> Any:
    """A list is one text, whichever way its members are typed."""
    if isinstance(value, list | np.ndarray):
        return _dump([as_text(as_cell(member)) for member in value])
    if isinstance(value, Mapping):
        return _dump({key: as_text(as_cell(inner)) for key, inner in value.items()})
    return value


def inner_value(record: Mapping[str, object], name: Name) -> object:
    """Raises KeyError unless the record has the outermost field. An inner one may be absent."""
    outer, _, path = str(name).partition(".")
    if not (isinstance(value := record[outer], Mapping) or is_missing(value)):
        raise KeyError(name)
    return _follow(path, value)


def inner_column(frame: pd.DataFrame, name: Name) -> pd.Series | None:
    outer, _, path = str(name).partition(".")
    if outer in frame and any(isinstance(cell, Mapping) for cell in frame[outer]):
        return pd.Series(map(partial(_follow, path), frame[outer]), frame.index, object)
    return None


def _follow(path: str, value: object) -> object:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return as_cell(value)
