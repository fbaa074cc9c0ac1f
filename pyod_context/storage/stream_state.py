"""Save and restore what a stream remembers between runs.

`runtime.stream` and the `--state` option read and write a `State`. It is stored as an .npz file,
which export/FORMAT.md specifies.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyod_context.history.gaps import Pauses
from pyod_context.history.history import History
from pyod_context.history.ledger import Ledger
from pyod_context.history.store import LAST_TIME, EntryTable, Snapshot
from pyod_context.history.tracks import Events
from pyod_context.runtime.format import Metadata
from pyod_context.storage import legacy_history as legacy
from pyod_context.storage.files import (
    UNREADABLE,
    Origin,
    read_archive,
    reporting_damage,
    write_archive,
)

STREAM_VERSION = 3

_HELD_ARRAYS = "held_times", "held_ids", "held_cells", "held_alone", "held_lift"
"""The file's name for each field of the held-back `Events`, in their order."""

_BEFORE_PREFIX = "before_"
"""The prefix of the names of the arrays that hold `State.before`."""


@dataclass(frozen=True)
class StreamMemory:
    """A stream's memory at one moment.

    Attributes
    ----------
    snapshot
        The history state of each key.
    ledger
        The events already counted, by which repeated deliveries are recognised.
    held
        Events dated far ahead of the rest, which have been scored but not yet counted.
    n_passed_over
        How many of those, from the first, are counted only when the log reaches their time.
    """

    snapshot: Snapshot
    ledger: Ledger
    held: Events
    n_passed_over: int = 0

    @classmethod
    def of(cls, history: History) -> Self:
        """Return the memory as it was at the end of training."""
        empty = np.zeros(0)
        ids = np.zeros((0, len(history.layout.followed)), np.int64)
        cells = np.zeros((0, len(history.layout.read)))
        return cls(history.remembered, Ledger(), Events(empty, ids, cells, empty, empty))

    @property
    def n_events(self) -> int:
        return self.snapshot.n_events + len(self.held.times)

    def merged_with_training(self, history: History) -> Self:
        """Return this memory merged with what an updated model remembers from its training.

        That update may have learned events that this stream never saw.
        """
        return replace(self, snapshot=self.snapshot.merged(history.remembered))


@dataclass(frozen=True)
class State:
    """The contents of a state file.

    Attributes
    ----------
    now
        The current memory, or None if there is none, as for a model without history.
    before
        The memory before a daily job's last run.
    origin
        The file that this state was read from.
    """

    now: StreamMemory | None
    before: StreamMemory | None = None
    origin: Origin | None = None

    def write(self, path: str | os.PathLike[str], model: Metadata) -> Origin:
        """Write the state to `path`, marked as belonging to `model`, and return its `Origin`."""
        arrays = {"stream_version": STREAM_VERSION, "model": model.history_digest}
        arrays |= {"fit": model.lineage} | _as_arrays(self.now)
        arrays |= {_BEFORE_PREFIX + name: array for name, array in _as_arrays(self.before).items()}
        return write_archive(path, arrays, self.origin)

    @classmethod
    def read(cls, path: str | os.PathLike[str], model: Metadata) -> Self:
        """Read a state that was saved for `model`, or for another update of the same fit."""
        try:
            arrays, origin = read_archive(path)
            version, digest = int(arrays["stream_version"]), str(arrays["model"])
        except UNREADABLE:
            raise ValueError(f"{path} is not a saved stream, or is truncated or damaged.") from None
        if version > STREAM_VERSION:
            raise ValueError(
                f"{path} has stream version {version}, newer than this release reads "
                f"({STREAM_VERSION}). Upgrade pyod_context."
            )
        is_same_model = digest == model.history_digest
        if not is_same_model and str(arrays.get("fit", digest)) != model.lineage:
            raise ValueError(
                f"{path} was saved by a stream of another model. Use that model or an update of "
                "it, or start a new stream: this one remembers all up to the end of its training."
            )
        history = model.history
        if not history:
            return cls(None, None, origin)
        before = {
            n.removeprefix(_BEFORE_PREFIX): x
            for n, x in arrays.items()
            if n.startswith(_BEFORE_PREFIX)
        }
        with reporting_damage(path):
            memories = [_from_arrays(part, history, version) for part in (arrays, before) if part]
        if not is_same_model:
            memories = [memory.merged_with_training(history) for memory in memories]
        return cls(memories[0], memories[1] if before else None, origin)


def _as_arrays(remembered: StreamMemory | None) -> dict[str, object]:
    if not remembered:
        return {}
    snapshot = remembered.snapshot
    pauses = snapshot.pauses
    arrays: dict[str, object] = {"n_events": snapshot.n_events}
    arrays |= {"latest": pauses.latest, "pauses": pauses.bounds}
    for table in snapshot.tables:
        arrays |= {f"keys_{table.width}": table.keys, f"entries_{table.width}": table.entries}
    for name in ("times", "prints", "nats", "horizon"):
        arrays[f"ledger_{name}"] = getattr(remembered.ledger, name)
    arrays |= dict(zip(_HELD_ARRAYS, remembered.held, strict=True))
    return arrays | {"held_passed_over": remembered.n_passed_over}


def _from_arrays(arrays: Mapping[str, np.ndarray], history: History, version: int) -> StreamMemory:
    """Invert `_as_arrays` for a file of any stream version, and check the arrays' shapes."""
    snapshot = _read_snapshot(arrays, history, version)
    if version < 3:
        return _with_inferred_ledger(snapshot, history, is_daily_job="last_run" in arrays)
    times, prints, nats = (arrays[f"ledger_{name}"] for name in ("times", "prints", "nats"))
    _check_shapes([times, prints, nats], [(len(times),)] * 3)
    held = Events(*(arrays[name] for name in _HELD_ARRAYS))
    blank = StreamMemory.of(history).held
    _check_shapes([*held], [(len(held.times), *array.shape[1:]) for array in blank])
    ledger = Ledger(times, prints, nats, float(arrays["ledger_horizon"]))
    return StreamMemory(snapshot, ledger, held, int(arrays["held_passed_over"]))


def _read_snapshot(arrays: Mapping[str, np.ndarray], history: History, version: int) -> Snapshot:
    widths = [table.width for table in history.remembered.tables]
    n_events = int(arrays["n_events"])
    if version == 1:
        parts = arrays["keys"], arrays["entries"], n_events, float(arrays["resumed"])
        snapshot = legacy.Snapshot(*parts).current(history.fading.end)
    else:
        tables = (
            EntryTable(arrays[f"keys_{width}"], arrays[f"entries_{width}"]) for width in widths
        )
        pauses = Pauses(float(arrays["latest"]), arrays["pauses"].reshape(-1, 2))
        snapshot = Snapshot(tuple(tables), pauses, n_events)
    for table, width in zip(snapshot.tables, widths, strict=True):
        _check_shapes([table.keys, table.entries], [(len(table.keys),), (len(table.keys), width)])
        if (table.keys.dtype, table.entries.dtype) != (np.uint64, float):
            raise ValueError("its keys or entries have the wrong type.")
    return snapshot


def _with_inferred_ledger(
    snapshot: Snapshot, history: History, *, is_daily_job: bool
) -> StreamMemory:
    """Return the memory for a file before stream version 3, which has no record of counted events.

    A daily job had counted every event up to its latest, so that time becomes `Ledger.horizon`.
    """
    last_times = np.concatenate([table.entries[:, LAST_TIME] for table in snapshot.tables])
    end = history.fading.end
    latest = float(last_times[~history.density.ahead(last_times, end)].max(initial=end))
    snapshot = replace(snapshot, pauses=replace(snapshot.pauses, latest=latest))
    ledger = Ledger(horizon=latest if is_daily_job and latest > end else -np.inf)
    return replace(StreamMemory.of(history), snapshot=snapshot, ledger=ledger)


def _check_shapes(arrays: list[np.ndarray], shapes: list[tuple[int, ...]]) -> None:
    """Raise a ValueError unless the arrays are numeric and have these shapes."""
    are_numeric = all(array.dtype.kind in "iuf" for array in arrays)
    if [array.shape for array in arrays] != shapes or not are_numeric:
        raise ValueError("its arrays do not match.")
