"""The detectors that a command or a saved file knows by name. Importing this loads none of them."""

from importlib import import_module
from typing import Any

import pyod_context

OURS = ("CWAE", "CVAE", "CMDN", "CADI", "NPSAE")
WRAPPED = ("IForest", "KNN", "LOF", "PCA", "HBOS", "GMM", "MCD", "OCSVM", "ECOD", "COPOD", "LODA")
NAMES = {name.lower(): name for name in (*OURS, *WRAPPED)}


def class_of(name: str) -> Any:
    if name in WRAPPED:
        return getattr(import_module(f"pyod.models.{name.lower()}"), name)
    if name in (*OURS, "ContextWrapper"):
        return getattr(pyod_context, name)
    raise ValueError(f"There is no detector {name!r} in this release. Upgrade pyod_context.")
