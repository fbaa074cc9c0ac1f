"""A detector's pickle: its class, and plain data.

A detector as one NumPy .npz file, without pickle. export/FORMAT.md specifies it.

Its `tree` is the detector's plain state as JSON, and the arrays' bytes lie beside that. A wrapped
PyOD model has no plain form, so it is stored as its name and parameters, and fitted again on the
same rows.
"""

import json
import os
from datetime import timedelta
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import pyod_context.storage.legacy_models  # noqa: F401  (It registers earlier releases' kinds.)
from pyod_context.model.relative import Estimator
from pyod_context.storage import version1, version3
from pyod_context.storage.codec import decode, encode
from pyod_context.storage.files import UNREADABLE, read_archive, refusing_damage, write_archive
from pyod_context.storage.names import OURS, WRAPPED, class_of

if TYPE_CHECKING:
    from pyod_context.detectors.base import Detector


STATE_VERSION = 4
"""Raise it when a stored kind or field changes its meaning, and migrate as `version1` does."""

_OF_A_FILE = "_origin", "_files"
"""The attributes that belong to the file which a detector was loaded from."""


class PlainPickle:
    def _loaded(self) -> None:
        """Called once the attributes are back."""

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: encode(_plain(value))
            for name, value in vars(self).items()
            if name not in _OF_A_FILE
        }
        return state | {"state_version": STATE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("state_version")
        if version > STATE_VERSION:
            raise ValueError(
                f"This detector was saved with state version {version}, newer than this release "
                f"reads ({STATE_VERSION}). Upgrade pyod_context."
            )
        if version == 1:
            state = version1.migrate(state)
        attributes = {name: decode(value) for name, value in state.items()}
        self.__dict__.update(version3.migrate(attributes) if version <= 3 else attributes)
        self._loaded()


def _plain(parameter: Any) -> Any:
    """Users pass `frame.columns[:2]` and `torch.device("cpu")`, which mean the same as builtins."""
    if isinstance(parameter, pd.Index | pd.Series | pd.api.extensions.ExtensionArray):
        return parameter.tolist()
    return str(parameter) if type(parameter).__module__ == "torch" else parameter


SAVED_VERSION = 1

_THRESHOLDS = "pythresh.thresholds"


def save(detector: "Detector", path: str | os.PathLike[str]) -> None:
    blobs: dict[str, Any] = {}
    tree = json.dumps(_as_json((detector, detector._files), blobs)).encode()
    arrays = {"saved_version": SAVED_VERSION, "tree": np.frombuffer(tree, np.uint8), **blobs}
    detector._origin = write_archive(path, arrays, detector._origin)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a detector that its `save` method wrote, or `fit --save`. It can go on learning.

    The file holds no code, and none is run from it.
    """
    try:
        blobs, origin = read_archive(path)
        version = int(blobs["saved_version"])
    except UNREADABLE:
        raise ValueError(
            f"{path} is not a saved detector, or is truncated or damaged. An ONNX file only "
            "scores: to update a model, write it with detector.save() or fit --save detector.npz."
        ) from None
    if version > SAVED_VERSION:
        raise ValueError(
            f"{path} has version {version}, newer than this release reads ({SAVED_VERSION}). "
            "Upgrade pyod_context."
        )
    with refusing_damage(path):
        detector, files = _from_json(json.loads(blobs["tree"].tobytes()), blobs)
        for member in getattr(detector._fitted_state().scorer.model, "members", ()):
            if isinstance(member, Estimator) and type(member.detector).__name__ in WRAPPED:
                member.detector.fit(np.asarray(member.fitted_on, np.float64))
    detector._files, detector._origin = files, origin
    return detector


def _as_json(value: Any, blobs: dict[str, Any]) -> Any:
    """Whatever JSON has no type for is an object, whose one key says what it is."""

    def each(entries: dict[str, Any]) -> dict[str, Any]:
        return {name: _as_json(item, blobs) for name, item in entries.items()}

    kind = type(value)
    match value:
        case None | str() | int() | float():
            return value
        case np.number() | np.bool_():
            return value.item()
        case list():
            return [_as_json(item, blobs) for item in value]
        case tuple() | range():
            return {"tuple": _as_json(list(value), blobs)}
        case dict():
            return {"dict": each(value)}
        case bytes():
            blobs[name := f"bytes_{len(blobs)}"] = np.frombuffer(value, np.uint8)
            return {"bytes": name}
        case timedelta():
            return {"seconds": value.total_seconds()}
    if kind.__name__ in WRAPPED and kind is class_of(kind.__name__):
        return {"pyod": [kind.__name__, each(value.get_params(deep=False))]}
    if kind.__name__ in (*OURS, "ContextWrapper") and kind is class_of(kind.__name__):
        return {"detector": [kind.__name__, _as_json(value.__getstate__(), blobs)]}
    if kind.__module__ == f"{_THRESHOLDS}.{kind.__name__.lower()}":
        return {"pythresh": [kind.__name__, each(value.get_params(deep=False))]}
    raise TypeError(
        f"This detector holds a {kind.__name__}, which has no plain form: pickle it instead. "
        f"save takes our own detectors, and wrappers of {', '.join(WRAPPED)}."
    )


def _from_json(value: Any, blobs: dict[str, np.ndarray]) -> Any:
    def each(entries: dict[str, Any]) -> dict[str, Any]:
        return {name: _from_json(item, blobs) for name, item in entries.items()}

    match value:
        case list():
            return [_from_json(item, blobs) for item in value]
        case {"tuple": items}:
            return tuple(_from_json(items, blobs))
        case {"dict": entries}:
            return each(entries)
        case {"bytes": name}:
            return blobs.pop(name).tobytes()
        case {"seconds": seconds}:
            return timedelta(seconds=seconds)
        case {"pyod": [name, parameters]}:
            return class_of(name)(**each(parameters))
        case {"pythresh": [name, parameters]}:
            return getattr(import_module(f"{_THRESHOLDS}.{name.lower()}"), name)(**each(parameters))
        case {"detector": [name, state]}:
            detector = object.__new__(class_of(name))
            detector.__setstate__(_from_json(state, blobs))
            return detector
    return value
