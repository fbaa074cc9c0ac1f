"""What is followed through time: each actor, and each actor with a value of another column."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from pyod_context.scoring.history.memory import ALL_BITS
from pyod_context.state.codec import stored
from pyod_context.table.columns import Column, map_distinct
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded, Schema
from pyod_context.table.time import Timeline, read_times
from pyod_context.table.values import as_text, respell

Ids = TypeVar("Ids", int, np.ndarray)

NOBODY, EVERYONE = 0, 1
"""The id of a missing value; and that of the one actor of a model that has none."""

_GOLDEN = 0x9E3779B97F4A7C15
"""2^64 over the golden ratio: the usual odd multiplier, which spreads neighbours far apart."""


class Events(NamedTuple):
    """Rows as history takes them.

    Attributes
    ----------
    times : (n,)
    ids : (n, 1 + followed columns) int64
        EVERYONE, then the id of each column's value.
    alone : (n,)
        Each row's score by its own cells.
    lift : (n,)
        The part of that which is likeness to confirmed anomalies. It adds to no streak, or each of
        a suspect terminal's rows would count against the next.
    """

    times: np.ndarray
    ids: np.ndarray
    alone: np.ndarray
    lift: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Events":
        return Events(*(array[rows] for array in self))


@stored("track")
@dataclass(frozen=True)
class Track:
    """An `actor` column, or a pair of one and a `value` column. None is all events as one actor.

    Attributes
    ----------
    number
        Keeps its keys apart from those of other tracks.
    weight
        From `column_weights`.
    usual : (the actor's codes, levels)
        How high each of `Signals.levels` usually gets. Code 0 serves unseen actors.
    value_rows : (the value's codes,)
        How many training events a pair had with each value.
    """

    number: int
    actor: Name | None
    value: Name | None
    weight: float
    usual: np.ndarray
    value_rows: np.ndarray

    @property
    def name(self) -> str:
        actor = "all events" if self.actor is None else self.actor
        return str(actor) if self.value is None else f"{actor} with {self.value}"


def read_events(
    schema: Schema,
    timeline: Timeline,
    followed: Sequence[Name],
    frame: pd.DataFrame,
    own: np.ndarray,
) -> Events:
    """From a selected frame, and each of its rows' `alone` and `lift`."""
    ids = [map_distinct(frame[n], partial(identify, schema[n]), np.int64) for n in followed]
    times = read_times(timeline, frame[timeline.name])
    return Events(times, np.column_stack([np.full(len(frame), EVERYONE), *ids]), *own.T)


def known_events(
    schema: Schema, followed: Sequence[Name], rows: Encoded, times: np.ndarray, alone: np.ndarray
) -> Events:
    """From rows whose values are all in the vocabulary."""
    cells = ((schema.cells(rows, name), schema[name].encode_one(None)) for name in followed)
    ids = [np.where(codes == gap, NOBODY, codes) for codes, gap in cells]
    everyone = np.full(len(times), EVERYONE)
    return Events(times, np.column_stack([everyone, *ids]), alone, np.zeros(len(times)))


def identify(column: Column, value: object) -> int:
    """A known value's code. Any other gets a hash, so that each newcomer has its own history."""
    text = value if type(value) is str else as_text(value)
    return (int(column.encode_one(text)) or _hash(respell(text))) if text.strip() else NOBODY


def key_of(number: Ids, is_replay: Any, actor: Ids, value: Ids) -> Ids:
    """From a track's number and an event's ids: plain integers, or arrays of uint64.

    NOBODY gives NO_KEY. Events from the time of training are a replay, and get keys of their own.
    So they neither see later training rows, nor are counted on top of themselves.
    """
    key: Any = 0
    for part in (2 * number + 1 + is_replay, actor, value):
        key = (key + part) * _GOLDEN & ALL_BITS
        key ^= key >> 32
    return key * ((actor != NOBODY) & (value != NOBODY))


def _hash(text: str) -> int:
    """Above any code, and within int64."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) >> 2 | 2**62
