"""A detector's pickle: its class, and plain data."""

from typing import Any

import pandas as pd

from pyod_context.detectors import migration
from pyod_context.state import version1
from pyod_context.state.codec import decode, encode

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
        self.__dict__.update(migration.migrate(attributes) if version <= 3 else attributes)
        self._loaded()


def _plain(parameter: Any) -> Any:
    """Users pass `frame.columns[:2]` and `torch.device("cpu")`, which mean the same as builtins."""
    if isinstance(parameter, pd.Index | pd.Series | pd.api.extensions.ExtensionArray):
        return parameter.tolist()
    return str(parameter) if type(parameter).__module__ == "torch" else parameter
