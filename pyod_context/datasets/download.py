"""Download and verify the public files, and define the `Dataset` that each loader returns.

The loaders in `public`, `tables` and `logs` call `fetch` with a file's name in registry.txt.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pooch

REGISTRY = Path(__file__).with_name("registry.txt")
"""The text file that lists each download's path in the data folder, its SHA-256 and its URL."""


@dataclass(frozen=True)
class Dataset:
    """A table with its labels, as `load_dataset` returns it.

    Attributes
    ----------
    X : pandas.DataFrame
        The rows, without the label.
    y : numpy.ndarray of int
        Each row's label: 1 for an anomaly, 0 for a normal row and -1 for unknown.
    context : tuple of str, default=()
        The columns that are the table's natural context, such as the user. It may have none.
    notes : pandas.DataFrame, default empty
        Anything else that the publisher says of each row, such as the kind of attack or the split
        into training and test rows. Use it to evaluate a detector, and never as an input.
    """

    X: pd.DataFrame
    y: np.ndarray
    context: tuple[str, ...] = ()
    notes: pd.DataFrame = field(default_factory=pd.DataFrame)


def files_in(subfolder: str) -> list[str]:
    """Return the sorted names of the registered files in a subfolder, such as "odds"."""
    return sorted(name for name in _store().registry if name.startswith(f"{subfolder}/"))


def fetch(name: str) -> Path:
    """Return the local path of a registered file. Download it if needed, and verify its SHA-256."""
    store = _store()
    path = Path(store.abspath) / name
    # Pooch would replace a changed file, and this one may be the user's own.
    if path.exists() and pooch.file_hash(path) != store.registry[name]:
        raise ValueError(f"{path} is not the published file. Delete it to download it again.")
    return path if path.exists() else Path(store.fetch(name))


def folder() -> Path:
    """Return the data folder: $PYOD_CONTEXT_DATA, or else the user's cache folder."""
    return Path(os.environ.get("PYOD_CONTEXT_DATA") or pooch.os_cache("pyod_context")).expanduser()


def _store() -> pooch.Pooch:
    store = pooch.Pooch(folder(), base_url="")
    store.load_registry(REGISTRY)
    return store
