"""Loaders for eight tables as people keep them: with text, codes, gaps and mistyped cells."""

from collections.abc import Sequence

import pandas as pd

from pyod_context.datasets.download import Dataset, fetch
from pyod_context.tables.values import NO_NUMBER

DIRTY: dict[str, Sequence[str]] = {
    "hospital": ["index"],
    "beers": ["index", "ounces"],
    "tax": [],
    "buildings": [],
}
"""Tables that have a corrected copy, and the columns to leave out. Every `ounces` cell differs."""

LABELLED: dict[str, tuple[str, Sequence[str]]] = {
    "claims": ("fraud_reported", ["policy_number"]),
    "ai4i": ("Machine failure", ["Class", "Unnamed: 7", "TWF", "HDF", "PWF", "OSF", "RNF"]),
    "payments": ("label", []),
    "shill": ("Class", ["Record_ID"]),
}
"""Tables that have a label: its column, and the columns to leave out."""


def with_wrong_cells(name: str) -> Dataset:
    """Load a table whose anomalies are the rows that differ from its corrected copy.

    `notes` has True for each wrong cell. Spaces and the spelling of a gap make no difference.
    """
    dirty, clean = (fetch(f"tables/{name}-{copy}.csv") for copy in ("dirty", "clean"))
    texts = [pd.read_csv(path, dtype=str, keep_default_na=False) for path in (dirty, clean)]
    written, corrected = (table.apply(_plain).to_numpy() for table in texts)
    is_wrong = pd.DataFrame(written != corrected, columns=texts[0].columns)
    is_wrong = is_wrong.drop(columns=DIRTY[name])
    table = pd.read_csv(dirty, low_memory=False).drop(columns=DIRTY[name])
    return Dataset(table, is_wrong.any(axis=1).to_numpy(int), notes=is_wrong)


def labelled(name: str) -> Dataset:
    """Load a table whose anomalies have a label of 1 or YES."""
    label, left_out = LABELLED[name]
    table = pd.read_csv(fetch(f"tables/{name}.csv"))
    is_anomaly = table.pop(label).isin([1, "YES"])
    return Dataset(table.drop(columns=left_out), is_anomaly.to_numpy(int))


def _plain(cells: pd.Series) -> pd.Series:
    texts = cells.str.replace(" ", "")
    is_gap = texts.str.lower().isin(NO_NUMBER) | texts.str.startswith("nan(")
    return texts.mask(is_gap, "")
