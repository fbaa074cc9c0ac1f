"""Load eight messy tables, with text, codes, missing values and mistyped cells.

`public.load_dataset` calls these loaders, and credits the sources.
"""

from collections.abc import Sequence

import pandas as pd

from pyod_context.datasets.download import Dataset, fetch
from pyod_context.tables.values import NO_NUMBER

WITH_CORRECTED_COPY: dict[str, Sequence[str]] = {
    "hospital": ["index"],
    "beers": ["index", "ounces"],
    "tax": [],
    "buildings": [],
}
"""The tables that have a corrected copy, and the columns to drop from each.

"ounces" is dropped because every one of its cells differs from the corrected copy.
"""

LABELLED: dict[str, tuple[str, Sequence[str]]] = {
    "claims": ("fraud_reported", ["policy_number"]),
    "ai4i": ("Machine failure", ["Class", "Unnamed: 7", "TWF", "HDF", "PWF", "OSF", "RNF"]),
    "payments": ("label", []),
    "shill": ("Class", ["Record_ID"]),
}
"""For each labelled table, the name of its label column and the other columns to drop."""


def with_wrong_cells(name: str) -> Dataset:
    """Load a table whose anomalies are the rows that differ from its corrected copy.

    `notes` is True at each wrong cell. Spaces, and how a missing value is spelled, do not count.
    """
    dirty, clean = (fetch(f"tables/{name}-{copy}.csv") for copy in ("dirty", "clean"))
    texts = [pd.read_csv(path, dtype=str, keep_default_na=False) for path in (dirty, clean)]
    written, corrected = (table.apply(_normalize).to_numpy() for table in texts)
    is_wrong = pd.DataFrame(written != corrected, columns=texts[0].columns)
    is_wrong = is_wrong.drop(columns=WITH_CORRECTED_COPY[name])
    table = pd.read_csv(dirty, low_memory=False).drop(columns=WITH_CORRECTED_COPY[name])
    return Dataset(table, is_wrong.any(axis=1).to_numpy(int), notes=is_wrong)


def labelled(name: str) -> Dataset:
    """Load a table whose anomalies have a label of 1 or YES."""
    label, left_out = LABELLED[name]
    table = pd.read_csv(fetch(f"tables/{name}.csv"))
    is_anomaly = table.pop(label).isin([1, "YES"])
    return Dataset(table.drop(columns=left_out), is_anomaly.to_numpy(int))


def _normalize(cells: pd.Series) -> pd.Series:
    """Remove spaces, and turn every spelling of a missing value into ""."""
    texts = cells.str.replace(" ", "")
    is_missing = texts.str.lower().isin(NO_NUMBER) | texts.str.startswith("nan(")
    return texts.mask(is_missing, "")
