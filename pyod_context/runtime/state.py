"""A stream's saved state: one NumPy .npz file, without pickle. export/FORMAT.md specifies it."""

import os
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np

from pyod_context.runtime.files import refusing_damage, replacing
from pyod_context.scoring.history.memory import Snapshot

STREAM_VERSION = 1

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
    return {name: np.asarray(value) for name, value in vars(snapshot).items()}


def as_snapshot(arrays: Mapping[str, np.ndarray], width: int) -> Snapshot:
    """`width` is that of the model's entries."""
    with refusing_damage("The saved stream"):
        keys, entries = arrays["keys"], arrays["entries"]
        if (keys.dtype, entries.dtype, entries.shape) != (np.uint64, float, (*keys.shape, width)):
            raise ValueError("its keys and entries do not match.")
        return Snapshot(keys, entries, int(arrays["n_events"]), float(arrays["resumed"]))
