"""The kinds of signal. Each class's docstring gives its formula and the reasons for it.

Read `history.signal.Signal` first, and then:

- `counts`: too much activity (`Rate`, `Schedule`, `Volume`).
- `streak`: odd rows that follow each other (`Streak`).
- `pace`: events that come too late or too soon (`Pace`).
- `values`: an unexpected actor or value (`First`, `Newcomer`, `Repeat`, `Order`).
- `readings`: a number that stays off its seasonal level (`Shift`).
- `forecasts`: a number that breaks with its recent values (`Forecast`, `Roughness`).

A signal declares its keyed statistic (`registers` and `levels`), its baseline (by deriving from
`Peaked` or `Seasonal`) and the bounds on its tail (`slopes`). To add a kind, define a `@stored`
subclass of `Signal` in any module of this folder.
"""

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
"""Every kind that the fit asks to `propose` signals. Sorting by name fixes the signals' order."""
