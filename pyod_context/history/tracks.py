"""What is followed through time: each actor, and each actor with a value of another column."""

import hashlib
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from pyod_context.storage.codec import stored
from pyod_context.tables.columns import Category, Column, map_distinct
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import GOLDEN, Schema
from pyod_context.tables.values import as_text, respell

Ids = TypeVar("Ids", int, np.ndarray)

NOBODY, EVERYONE = 0, 1
"""The id of a missing value; and that of the one actor of a model that has none."""

HASHED = 2**62
"""The least id of a value that has no code."""

NO_KEY = 0
"""The key of an event that lacks a track's actor or its value."""

ALL_BITS = 2**64 - 1
"""Of a key."""


class Events(NamedTuple):
    """Rows as history takes them.

    Attributes
    ----------
    times : (n,)
    ids : (n, 1 + followed columns) int64
        EVERYONE, then the id of each column's value.
    cells : (n, columns that signals read) float64
        Codes and numbers, as they are encoded.
    alone : (n,)
        Each row's score by its own cells.
    lift : (n,)
        The part of that which adds to no streak, such as likeness to confirmed anomalies.
    """

    times: np.ndarray
    ids: np.ndarray
    cells: np.ndarray
    alone: np.ndarray
    lift: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Events":
        return Events(*(array[rows] for array in self))

    def join(self, other: "Events") -> "Events":
        return Events(*map(np.concatenate, zip(self, other, strict=True)))


@stored("followed")
@dataclass(frozen=True)
class Track:
    """An `actor` column, or a pair of one and a `value` column. None is all events as one actor.

    Attributes
    ----------
    number
        Its place among the tracks, which keeps its keys apart from theirs.
    weight
        From `column_weights`.
    """

    number: int
    actor: Name | None
    value: Name | None
    weight: float

    @property
    def actor_name(self) -> str:
        return "all events" if self.actor is None else str(self.actor)

    @property
    def name(self) -> str:
        return self.actor_name + ("" if self.value is None else f" with {self.value}")


def identify(column: Column | None, value: object) -> int:
    """A known value's code. Any other gets a hash, so that each newcomer has its own history."""
    text = value if type(value) is str else as_text(value)
    if not text.strip():
        return NOBODY
    if not isinstance(column, Category):
        return _hash(respell(text))
    return column.encode_one(text) or _hash(respell(column.text_of(text)))


def identify_all(column: Column | None, cells: pd.Series) -> np.ndarray:
    return map_distinct(cells, partial(identify, column), np.int64)


def identifiers_in(schema: Schema, frame: pd.DataFrame) -> np.ndarray:
    """The ids of the schema's `identifiers` in a selected frame: (n, identifiers)."""
    ids = np.full((len(frame), len(schema.identifiers)), NOBODY)
    for place, name in enumerate(schema.identifiers):
        if name in frame:
            ids[:, place] = identify_all(None, frame[name])
    return ids


def key_of(number: Ids, is_replay: Any, actor: Ids, value: Ids) -> Ids:
    """From a track's number and an event's ids: plain integers, or arrays of uint64.

    NOBODY gives NO_KEY. Events from the time of training are a replay, and get keys of their own.
    So they neither see later training rows, nor are counted on top of themselves.
    """
    key: Any = 0
    for part in (2 * number + 1 + is_replay, actor, value):
        key = (key + part) * GOLDEN & ALL_BITS
        key ^= key >> 32
    return key * ((actor != NOBODY) & (value != NOBODY))


def _hash(text: str) -> int:
    """Above any code, and within int64."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) >> 2 | HASHED
