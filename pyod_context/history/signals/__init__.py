"""A file for each kind of signal. The fit asks every one that it finds here."""

from importlib import import_module
from inspect import getmembers, isclass
from pkgutil import iter_modules

from pyod_context.history.signal import Signal
from pyod_context.storage.codec import is_stored

_MODULES = [import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__)]

KINDS: list[type[Signal]] = sorted(
    (
        kind
        for module in _MODULES
        for _, kind in getmembers(module, isclass)
        if issubclass(kind, Signal) and kind.__module__ == module.__name__ and is_stored(kind)
    ),
    key=lambda kind: kind.__name__,
)
