"""Fields within fields, as JSON has them. A model knows each by its dotted name."""

import json
from collections.abc import Iterator, Mapping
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
    for outer, path in _splits(str(name)):
        if outer in record and _may_nest(record[outer]):
            return _follow(path, record[outer])
    raise KeyError(name)


def inner_column(frame: pd.DataFrame, name: Name) -> pd.Series | None:
    for outer, path in _splits(str(name)):
        if outer in frame and all(map(_may_nest, frame[outer])):
            return pd.Series(map(partial(_follow, path), frame[outer]), frame.index, object)
    return None


def _follow(path: str, fields: object) -> object:
    if not isinstance(fields, Mapping):
        return None
    if path in fields:
        return None if isinstance(fields[path], Mapping) else as_cell(fields[path])
    found = (_follow(rest, fields[outer]) for outer, rest in _splits(path) if outer in fields)
    return next((value for value in found if value is not None), None)


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """At each dot, since a field's own name may have some."""
    return ((name[:place], name[place + 1 :]) for place, mark in enumerate(name) if mark == ".")


def _may_nest(value: object) -> bool:
    return isinstance(value, Mapping) or (not isinstance(value, np.ndarray) and is_missing(value))
