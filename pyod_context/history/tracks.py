"""Events, the tracks that group them, and the keys of those groups.

A track groups events by an actor (such as a card), or by an actor and the value of a second column.
`identify` turns a cell into an integer id, and `key_of` hashes an event's ids into the key under
which `Memory` keeps the group's state.
"""

import hashlib
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from pyod_context.storage.codec import stored
from pyod_context.tables.arrow_text import all_match, contiguous, is_arrow_text
from pyod_context.tables.columns import Category, Column, map_distinct
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import HASH_MULTIPLIER, Schema
from pyod_context.tables.values import as_text, canonical_spelling

Ids = TypeVar("Ids", int, np.ndarray)

NOBODY = 0
"""The id of a missing value."""

EVERYONE = 1
"""The id of the one actor that all events share when there is no actor column."""

HASHED = 2**62
"""The smallest hashed id. A value outside the vocabulary has no code, and gets a hash instead."""

NO_KEY = 0
"""The key of an event that lacks a track's actor or its value."""

ALL_BITS = 2**64 - 1
"""The mask of a key's 64 bits."""

_PLAIN_ID = r"\d+|[\w/#-]{6,}"
"""Matches the usual IDs, each of which is its own `canonical_spelling`."""

_BLANK_HASHER = hashlib.blake2b(digest_size=8)


class Events(NamedTuple):
    """The parts of n rows that history needs, as arrays.

    Attributes
    ----------
    times : (n,)
        NaN for a row without a usable time, which is not counted.
    ids : (n, 1 + followed columns) int64
        EVERYONE, then the id of the value in each column that a track groups by.
    cells : (n, columns that signals read) float64
        Encoded cells: codes for categories, and numbers for the rest.
    row_scores : (n,)
        The row score, which depends on the row's own cells and not on its past.
    lift : (n,)
        The part of the row score that `Streak` ignores, such as likeness to confirmed anomalies.
    """

    times: np.ndarray
    ids: np.ndarray
    cells: np.ndarray
    row_scores: np.ndarray
    lift: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Events":
        return Events(*[array[rows] for array in self])

    def join(self, *others: "Events") -> "Events":
        return Events(*map(np.concatenate, zip(self, *others, strict=True))) if others else self


@stored("followed")
@dataclass(frozen=True)
class Track:
    """A grouping of events: by an `actor` column, or by that and a `value` column (a pair).

    Attributes
    ----------
    number
        Its index among the tracks. It is hashed into the keys, to keep tracks apart.
    actor
        None if all events share one actor.
    value
        None unless the track is a pair.
    weight
        The product of its columns' `column_weights`, which scales its signals.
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
    """Return a cell's id: its code if the value is known, NOBODY if blank, or else a hash.

    The hash gives each unseen actor a history of its own.
    """
    text = value if type(value) is str else as_text(value)
    if not text.strip():
        return NOBODY
    if not isinstance(column, Category):
        return _hash(canonical_spelling(text))
    return column.encode_one(text) or _hash(canonical_spelling(column.text_of(text)))


def identify_all(column: Column, frame: pd.DataFrame, codes: np.ndarray) -> np.ndarray:
    """Return the id of each cell in a column of a selected frame, given its encoded `codes`."""
    if not isinstance(column, Category):
        return map_distinct(frame[column.name], partial(identify, column), np.int64)
    ids = codes.astype(np.int64)
    is_other = column.is_unseen_or_blank.take(ids)
    if np.count_nonzero(is_other):
        cells = frame[column.name][is_other]
        ids[is_other] = map_distinct(cells, partial(identify, column), np.int64)
    return ids


def identifiers_in(schema: Schema, frame: pd.DataFrame) -> np.ndarray:
    """Return the ids in a selected frame's identifier columns, as (n, identifiers)."""
    ids = np.full((len(frame), len(schema.identifiers)), NOBODY)
    for index, name in enumerate(schema.identifiers):
        if name in frame:
            ids[:, index] = _identify_each(frame[name])
    return ids


def _identify_each(cells: pd.Series) -> np.ndarray:
    """Return `identify` of each cell in a column of IDs, nearly all of which differ.

    If all are plain, only the digest itself is left to do for each one.
    """
    texts = None
    if cells.dtype == np.int64 or is_arrow_text(cells):
        texts = contiguous(pa.array(cells)).cast(pa.large_string())
    if texts is None or texts.null_count or not all_match(texts, _PLAIN_ID):
        return map_distinct(cells, partial(identify, None), np.int64)
    encoded = texts.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    digests = np.frombuffer(b"".join(map(_digest, encoded)), ">u8")
    return (digests >> 2 | HASHED).astype(np.int64)


def key_of(number: Ids, is_replay: Any, actor: Ids, value: Ids) -> Ids:
    """Hash a track's number and an event's ids (integers, or arrays of uint64) into a key.

    The key is NO_KEY if either id is NOBODY. An event dated within training is a *replay*, and gets
    a separate key, so that it neither sees later training rows nor is counted on top of itself.
    """
    key: Any = 0
    for part in (2 * number + 1 + is_replay, actor, value):
        key = (key + part) * HASH_MULTIPLIER & ALL_BITS
        key ^= key >> 32
    return key * ((actor != NOBODY) & (value != NOBODY))


def _hash(text: str) -> int:
    """Return a hash of the text that is above every code and fits in int64."""
    return int.from_bytes(_digest(text.encode(errors="surrogatepass"))) >> 2 | HASHED


def _digest(content: bytes) -> bytes:
    """Return the 8-byte BLAKE2b digest. Copying a hasher takes less time than making one."""
    hasher = _BLANK_HASHER.copy()
    hasher.update(content)
    return hasher.digest()
