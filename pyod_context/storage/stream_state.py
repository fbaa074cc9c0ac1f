"""What a stream remembers, and the .npz file that holds it. export/FORMAT.md specifies that."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyod_context.history.gaps import Pauses
from pyod_context.history.history import History
from pyod_context.history.ledger import Held, Ledger
from pyod_context.history.store import LAST, EntryTable, Snapshot
from pyod_context.history.tracks import Events
from pyod_context.runtime.format import Metadata
from pyod_context.storage import legacy_history as legacy
from pyod_context.storage.files import (
    UNREADABLE,
    Origin,
    read_archive,
    refusing_damage,
    write_archive,
)

STREAM_VERSION = 3

_BEFORE = "before_"


@dataclass(frozen=True)
class Remembered:
    """The memory, the events that it has counted, and those that it holds back."""

    snapshot: Snapshot
    ledger: Ledger
    held: Held

    @classmethod
    def of(cls, history: History) -> Self:
        """At the end of training."""
        layout, none = history.layout, np.zeros(0)
        ids, cells = np.zeros((0, len(layout.followed)), np.int64), np.zeros((0, len(layout.read)))
        return cls(history.remembered, Ledger(), Held(Events(none, ids, cells, none, none)))

    @property
    def n_events(self) -> int:
        return self.snapshot.n_events + len(self.held.events.times)

    def carried_to(self, history: History) -> Self:
        """For another update of the same fit, which may have learned events that this never saw."""
        return replace(self, snapshot=self.snapshot.merged(history.remembered))


@dataclass(frozen=True)
class State:
    """What is remembered `now`, and what was `before` a daily job's last run."""

    now: Remembered | None
    before: Remembered | None = None
    origin: Origin | None = None

    def write(self, path: str | os.PathLike[str], model: Metadata) -> Origin:
        arrays = {"stream_version": STREAM_VERSION, "model": model.history_digest}
        arrays |= {"fit": model.lineage} | _as_arrays(self.now)
        arrays |= {_BEFORE + name: array for name, array in _as_arrays(self.before).items()}
        return write_archive(path, arrays, self.origin)

    @classmethod
    def read(cls, path: str | os.PathLike[str], model: Metadata) -> Self:
        try:
            arrays, origin = read_archive(path)
            version, owner = int(arrays["stream_version"]), str(arrays["model"])
        except UNREADABLE:
            raise ValueError(f"{path} is not a saved stream, or is truncated or damaged.") from None
        if version > STREAM_VERSION:
            raise ValueError(
                f"{path} has stream version {version}, newer than this release reads "
                f"({STREAM_VERSION}). Upgrade pyod_context."
            )
        is_own = owner == model.history_digest
        if not is_own and str(arrays.get("fit", owner)) != model.lineage:
            raise ValueError(
                f"{path} was saved by a stream of another model. Use that model or an update of "
                "it, or start a new stream: this one remembers all up to the end of its training."
            )
        if not (history := model.history):
            return cls(None, None, origin)
        before = {n.removeprefix(_BEFORE): x for n, x in arrays.items() if n.startswith(_BEFORE)}
        with refusing_damage(path):
            both = [_from_arrays(own, history, version) for own in (arrays, before) if own]
        both = both if is_own else [own.carried_to(history) for own in both]
        return cls(both[0], both[1] if before else None, origin)


def _as_arrays(remembered: Remembered | None) -> dict[str, object]:
    if not remembered:
        return {}
    snapshot, pauses = remembered.snapshot, remembered.snapshot.pauses
    arrays: dict[str, object] = {"n_events": snapshot.n_events}
    arrays |= {"latest": pauses.latest, "pauses": pauses.bounds}
    for table in snapshot.tables:
        arrays |= {f"keys_{table.width}": table.keys, f"entries_{table.width}": table.entries}
    arrays |= {f"ledger_{name}": array for name, array in vars(remembered.ledger).items()}
    arrays |= {f"held_{name}": array for name, array in remembered.held.events._asdict().items()}
    return arrays | {"held_passed_over": remembered.held.n_passed_over}


def _from_arrays(arrays: Mapping[str, np.ndarray], history: History, version: int) -> Remembered:
    snapshot = _snapshot(arrays, history, version)
    if version < 3:
        return _without_a_ledger(snapshot, history, is_of_a_job="last_run" in arrays)
    times, prints, nats = (arrays[f"ledger_{name}"] for name in ("times", "prints", "nats"))
    _check_shapes([times, prints, nats], [(len(times),)] * 3)
    held = Events(*(arrays[f"held_{name}"] for name in Events._fields))
    blank = Remembered.of(history).held.events
    _check_shapes([*held], [(len(held.times), *array.shape[1:]) for array in blank])
    ledger = Ledger(times, prints, nats, float(arrays["ledger_horizon"]))
    return Remembered(snapshot, ledger, Held(held, int(arrays["held_passed_over"])))


def _snapshot(arrays: Mapping[str, np.ndarray], history: History, version: int) -> Snapshot:
    widths, n_events = [table.width for table in history.remembered.tables], int(arrays["n_events"])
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


def _without_a_ledger(snapshot: Snapshot, history: History, *, is_of_a_job: bool) -> Remembered:
    """A daily job of an earlier release has counted all events up to its latest."""
    lasts = np.concatenate([table.entries[:, LAST] for table in snapshot.tables])
    end = history.fading.end
    latest = float(lasts[~history.pace.ahead(lasts, end)].max(initial=end))
    snapshot = replace(snapshot, pauses=replace(snapshot.pauses, latest=latest))
    ledger = Ledger(horizon=latest if is_of_a_job and latest > end else -np.inf)
    return replace(Remembered.of(history), snapshot=snapshot, ledger=ledger)


def _check_shapes(arrays: list[np.ndarray], shapes: list[tuple[int, ...]]) -> None:
    if [array.shape for array in arrays] != shapes or any(
        a.dtype.kind not in "iuf" for a in arrays
    ):
        raise ValueError("its arrays do not match.")
