"""Pickle, save and load detectors.

A pickle holds the detector's class, and its attributes as the plain data of `storage.codec`. State
from an earlier release is migrated as it is read.

`save` writes the same state as one NumPy .npz file without pickle, which export/FORMAT.md
specifies. Its `tree` member is the state as JSON, and the other members hold the bytes of the
arrays. A wrapped PyOD model has no plain form, so it is stored as its name and parameters, and
`load` fits it again on the same rows.
"""

import json
import os
from datetime import timedelta
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyod_context.model.relative import Estimator
from pyod_context.storage import (  # noqa: F401  (Each registers kinds of earlier releases.)
    legacy_models,
    version1,
    version3,
    version4,
)
from pyod_context.storage.codec import decode, encode
from pyod_context.storage.files import UNREADABLE, read_archive, reporting_damage, write_archive
from pyod_context.storage.names import OURS, WRAPPED, class_of

if TYPE_CHECKING:
    from pyod_context.detectors.base import Detector

STATE_VERSION = 5
"""The format version of a detector's pickled or saved attributes. When a stored kind or field
changes its meaning, raise this and add a migration like `version1`.
"""

SAVED_VERSION = 1
"""The version of the layout of a saved detector's .npz file."""

_FILE_ATTRIBUTES = "_origin", "_files"
"""Attributes that belong to the file a detector was loaded from, and are left out of its state."""

_PYTHRESH_PACKAGE = "pythresh.thresholds"


class PlainPickle:
    """A mixin that pickles a detector's attributes as versioned plain data."""

    def _loaded(self) -> None:
        """Finish unpickling, once the attributes are restored. Subclasses may override this."""

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: encode(_as_builtin(value))
            for name, value in vars(self).items()
            if name not in _FILE_ATTRIBUTES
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


def save(detector: "Detector", path: str | os.PathLike[str]) -> None:
    """Write a fitted detector to `path` atomically, and record that file as its origin."""
    blobs: dict[str, Any] = {}
    tree = json.dumps(_to_json((detector, detector._files), blobs)).encode()
    arrays = {"saved_version": SAVED_VERSION, "tree": np.frombuffer(tree, np.uint8), **blobs}
    detector._origin = write_archive(path, arrays, detector._origin)


def load(path: str | os.PathLike[str]) -> Any:
    """Load a detector from a file written by its `save` method or by the command line.

    Parameters
    ----------
    path : str or os.PathLike
        An .npz file from `save`, from ``pyod-context fit --save`` or from ``pyod-context update``.
        To open an ONNX file, use `OnnxDetector` instead.

    Returns
    -------
    detector : CWAE, CVAE, CMDN, CADI, NPSAE or ContextWrapper
        The fitted detector, of the class that was saved. It can score rows, and can go on learning
        with `partial_fit` and `feedback`.

    Raises
    ------
    ValueError
        If the file is not a saved detector, is truncated or damaged, or was written in a newer
        format than this release reads.
    OSError
        If the file cannot be opened, for example because it does not exist.

    Notes
    -----
    The file is plain data. It holds no pickles or other code, and no code is run from it.

    A wrapped PyOD model is stored as its name, its parameters and its training features, and is
    fitted again here. So loading a `ContextWrapper` takes about as long as fitting its base
    detector.

    The detector remembers which file it came from. Saving it to the same path raises
    `FileExistsError` if another job has written that file in the meantime.

    Files from earlier releases are migrated as they are read. A detector that release 0.1.0 fitted
    still scores, but kept too little to learn or to report drift.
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
    with reporting_damage(path):
        detector, files = _from_json(json.loads(blobs["tree"].tobytes()), blobs)
        for member in getattr(detector._fitted_state().scorer.model, "members", ()):
            if isinstance(member, Estimator) and type(member.detector).__name__ in WRAPPED:
                member.detector.fit(np.asarray(member.fitted_on, np.float64))
    detector._files = files
    detector._origin = origin
    return detector


def _as_builtin(parameter: Any) -> Any:
    """Convert a parameter such as `frame.columns[:2]` or `torch.device("cpu")` to a builtin."""
    if isinstance(parameter, pd.Index | pd.Series | pd.api.extensions.ExtensionArray):
        return parameter.tolist()
    return str(parameter) if type(parameter).__module__ == "torch" else parameter


def _to_json(value: Any, blobs: dict[str, Any]) -> Any:
    """Return `value` in a form that JSON can hold, and move the bytes in it to `blobs`.

    A value that JSON has no type for becomes an object with one key, which names its type.
    """

    def convert_values(entries: dict[str, Any]) -> dict[str, Any]:
        return {name: _to_json(item, blobs) for name, item in entries.items()}

    kind = type(value)
    match value:
        case None | str() | int() | float():
            return value
        case np.number() | np.bool_():
            return value.item()
        case list():
            return [_to_json(item, blobs) for item in value]
        case tuple() | range():
            return {"tuple": _to_json(list(value), blobs)}
        case dict():
            return {"dict": convert_values(value)}
        case bytes():
            name = f"bytes_{len(blobs)}"
            blobs[name] = np.frombuffer(value, np.uint8)
            return {"bytes": name}
        case timedelta():
            return {"seconds": value.total_seconds()}
    if kind.__name__ in WRAPPED and kind is class_of(kind.__name__):
        return {"pyod": [kind.__name__, convert_values(value.get_params(deep=False))]}
    if kind.__name__ in (*OURS, "ContextWrapper") and kind is class_of(kind.__name__):
        return {"detector": [kind.__name__, _to_json(value.__getstate__(), blobs)]}
    if kind.__module__ == f"{_PYTHRESH_PACKAGE}.{kind.__name__.lower()}":
        return {"pythresh": [kind.__name__, convert_values(value.get_params(deep=False))]}
    raise TypeError(
        f"This detector holds a {kind.__name__}, which has no plain form: pickle it instead. "
        f"save takes our own detectors, and wrappers of {', '.join(WRAPPED)}."
    )


def _from_json(value: Any, blobs: dict[str, np.ndarray]) -> Any:
    """Invert `_to_json`. Each blob is removed from `blobs` as it is used."""

    def convert_values(entries: dict[str, Any]) -> dict[str, Any]:
        return {name: _from_json(item, blobs) for name, item in entries.items()}

    match value:
        case list():
            return [_from_json(item, blobs) for item in value]
        case {"tuple": items}:
            return tuple(_from_json(items, blobs))
        case {"dict": entries}:
            return convert_values(entries)
        case {"bytes": name}:
            return blobs.pop(name).tobytes()
        case {"seconds": seconds}:
            return timedelta(seconds=seconds)
        case {"pyod": [name, parameters]}:
            return class_of(name)(**convert_values(parameters))
        case {"pythresh": [name, parameters]}:
            module = import_module(f"{_PYTHRESH_PACKAGE}.{name.lower()}")
            return getattr(module, name)(**convert_values(parameters))
        case {"detector": [name, state]}:
            detector = object.__new__(class_of(name))
            detector.__setstate__(_from_json(state, blobs))
            return detector
    return value
