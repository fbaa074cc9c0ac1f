"""The detector that `update` carries on from: one NumPy .npz file, without pickle.

Its `tree` is the detector's plain state as JSON, and the arrays' bytes lie beside that. A wrapped
PyOD model has no plain form, so it is stored as its name and seed, and fitted again on the same
rows. export/FORMAT.md specifies the file.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from pyod_context.cli.detectors import WRAPPED, class_of
from pyod_context.runtime.files import refusing_damage, replacing
from pyod_context.runtime.state import UNREADABLE
from pyod_context.scoring.models.relative import Estimator

SAVED_VERSION = 1


@dataclass(frozen=True)
class Saved:
    """A detector, and the digest of each file that it has learned."""

    detector: Any
    files: tuple[str, ...]

    def write(self, path: Path) -> None:
        """Whole or not at all."""
        blobs: dict[str, Any] = {}
        tree = json.dumps(_as_json((self.detector, self.files), blobs)).encode()
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, saved_version=SAVED_VERSION, tree=np.frombuffer(tree, np.uint8), **blobs)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                blobs = dict(archive)
            version = int(blobs["saved_version"])
        except UNREADABLE:
            raise ValueError(
                f"{path} is not a saved detector, or is truncated or damaged. An ONNX file only "
                "scores: to update a model, fit it with --save detector.npz, and pass that file."
            ) from None
        if version > SAVED_VERSION:
            raise ValueError(
                f"{path} has version {version}, newer than this release reads ({SAVED_VERSION}). "
                "Upgrade pyod_context."
            )
        with refusing_damage(path):
            detector, files = _from_json(json.loads(blobs["tree"].tobytes()), blobs)
            members = getattr(detector._fitted_state().scorer.model, "members", ())
        for member in members:
            if isinstance(member, Estimator) and type(member.detector).__name__ in WRAPPED:
                member.detector.fit(np.asarray(member.fitted_on, np.float64))
        return cls(detector, files)


def _as_json(value: Any, blobs: dict[str, Any]) -> Any:
    """Whatever JSON has no type for is an object, whose one key says what it is."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_as_json(item, blobs) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _as_json(list(value), blobs)}
    if isinstance(value, dict):
        return {"dict": {name: _as_json(item, blobs) for name, item in value.items()}}
    if isinstance(value, bytes):
        blobs[name := f"bytes_{len(blobs)}"] = np.frombuffer(value, np.uint8)
        return {"bytes": name}
    if (name := type(value).__name__) in WRAPPED:
        seed = {key: seed for key, seed in value.get_params().items() if key == "random_state"}
        return {"pyod": [name, seed]}
    return {"detector": [name, _as_json(value.__getstate__(), blobs)]}


def _from_json(value: Any, blobs: dict[str, np.ndarray]) -> Any:
    match value:
        case list():
            return [_from_json(item, blobs) for item in value]
        case {"tuple": items}:
            return tuple(_from_json(items, blobs))
        case {"dict": entries}:
            return {name: _from_json(item, blobs) for name, item in entries.items()}
        case {"bytes": name}:
            return blobs.pop(name).tobytes()
        case {"pyod": [name, seed]}:
            return class_of(name)(**seed)
        case {"detector": [name, state]}:
            detector = object.__new__(class_of(name))
            detector.__setstate__(_from_json(state, blobs))
            return detector
    return value
