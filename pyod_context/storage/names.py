"""Look up detector classes by the names that the command line and saved files use.

Importing this module imports none of the detectors.
"""

from importlib import import_module
from typing import Any

import pyod_context

OURS = ("CWAE", "CVAE", "CMDN", "CADI", "NPSAE")
"""This package's detectors, apart from `ContextWrapper`."""

WRAPPED = ("IForest", "KNN", "LOF", "PCA", "HBOS", "GMM", "MCD", "OCSVM", "ECOD", "COPOD", "LODA")
"""The PyOD detectors that can be wrapped by name, and saved without pickle."""

NAMES = {name.lower(): name for name in (*OURS, *WRAPPED)}
"""The class name for each lower-case name."""


def class_of(name: str) -> Any:
    """Import and return the detector class called `name`."""
    if name in WRAPPED:
        return getattr(import_module(f"pyod.models.{name.lower()}"), name)
    if name in (*OURS, "ContextWrapper"):
        return getattr(pyod_context, name)
    raise ValueError(f"There is no detector {name!r} in this release. Upgrade pyod_context.")
