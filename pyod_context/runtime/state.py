"""A stream's saved state: one NumPy .npz file, without pickle. export/FORMAT.md specifies it."""

import os
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np

from pyod_context.runtime.files import refusing_damage, replacing
from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.pauses import Pauses
from pyod_context.scoring.history.store import Snapshot, Table
from pyod_context.scoring.legacy import history as legacy

STREAM_VERSION = 2

UNREADABLE = (
    BadZipFile,
    EOFError,
    KeyError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)
"""What NumPy raises on a damaged archive."""


def write_state(path: str | os.PathLike[str], model: str, arrays: Mapping[str, np.ndarray]) -> None:
    """Whole or not at all. `model` is the `Metadata.history_digest` that the state belongs to."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, stream_version=STREAM_VERSION, model=model, **arrays)  # type: ignore[arg-type]


def read_state(path: str | os.PathLike[str], model: str) -> dict[str, np.ndarray]:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
        version, owner = int(arrays.pop("stream_version")), str(arrays.pop("model"))
    except UNREADABLE:
        raise ValueError(f"{path} is not a saved stream, or is truncated or damaged.") from None
    if version > STREAM_VERSION:
        raise ValueError(
            f"{path} has stream version {version}, newer than this release reads "
            f"({STREAM_VERSION}). Upgrade pyod_context."
        )
    if owner != model:
        raise ValueError(
            f"{path} was saved by a stream of another model. Use that model, or start a new "
            "stream: this one remembers all up to the end of its own training."
        )
    return arrays


def as_arrays(snapshot: Snapshot) -> dict[str, np.ndarray]:
    arrays = {
        "n_events": snapshot.n_events,
        "latest": snapshot.pauses.latest,
        "pauses": snapshot.pauses.bounds,
    }
    for table in snapshot.tables:
        arrays |= {f"keys_{table.width}": table.keys, f"entries_{table.width}": table.entries}
    return {name: np.asarray(value) for name, value in arrays.items()}


def as_snapshot(arrays: Mapping[str, np.ndarray], history: History, prefix: str = "") -> Snapshot:
    """From the arrays of either version whose names have a `prefix`."""
    own = {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
    widths = [table.width for table in history.remembered.tables]
    with refusing_damage("The saved stream"):
        if "resumed" in own:
            parts = own["keys"], own["entries"], int(own["n_events"]), float(own["resumed"])
            snapshot = legacy.Snapshot(*parts).current(history.fading.end)
        else:
            tables = (Table(own[f"keys_{width}"], own[f"entries_{width}"]) for width in widths)
            pauses = Pauses(float(own["latest"]), own["pauses"].reshape(-1, 2))
            snapshot = Snapshot(tuple(tables), pauses, int(own["n_events"]))
        for table, width in zip(snapshot.tables, widths, strict=True):
            found = table.keys.dtype, table.entries.dtype, table.entries.shape
            if found != (np.uint64, float, (*table.keys.shape, width)):
                raise ValueError("its keys and entries do not match.")
    return snapshot
