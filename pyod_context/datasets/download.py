"""What a loader returns.

Where the public files come from, and where they are kept.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pooch


@dataclass(frozen=True)
class Dataset:
    """A table `X`, its labels `y` (1 anomalous, 0 normal, -1 unknown) and its natural context.

    `notes` is what else the publisher says of each row, such as the kind of attack. It is for
    judging a detector, and never an input.
    """

    X: pd.DataFrame
    y: np.ndarray
    context: tuple[str, ...] = ()
    notes: pd.DataFrame = field(default_factory=pd.DataFrame)


REGISTRY = Path(__file__).with_name("registry.txt")


def files_in(part: str) -> list[str]:
    """The registered files of a folder, such as "odds"."""
    return sorted(name for name in _store().registry if name.startswith(f"{part}/"))


def fetch(name: str) -> Path:
    """The path of a file whose checksum is right, downloaded if need be."""
    store = _store()
    path = Path(store.abspath) / name
    # Pooch would replace a changed file, and this one may be the user's own.
    if path.exists() and pooch.file_hash(path) != store.registry[name]:
        raise ValueError(f"{path} is not the published file. Delete it to download it again.")
    return path if path.exists() else Path(store.fetch(name))


def folder() -> Path:
    return Path(os.environ.get("PYOD_CONTEXT_DATA") or pooch.os_cache("pyod_context")).expanduser()


def _store() -> pooch.Pooch:
    store = pooch.Pooch(folder(), base_url="")
    store.load_registry(REGISTRY)
    return store
