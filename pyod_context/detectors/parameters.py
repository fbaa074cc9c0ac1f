"""Checks of constructor arguments. They run in `fit`, since constructors only store."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real

import numpy as np

_ROLES = (
    *("context", "candidates", "time", "entities", "categorical", "numeric", "ignore"),
    *("text", "time_format", "direction", "column_weights", "calibration"),
)
"""The parameters that say what a score means. Any other may change between updates."""


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_counts(*, optional: bool = False, **values: object) -> None:
    for name, value in values.items():
        if not (optional and value is None) and not (
            isinstance(value, Integral) and int(value) > 0
        ):
            raise ValueError(f"{name} must be a whole number above 0, got {value!r}.")


def check_range(name: str, value: object, low: float, high: float = math.inf) -> None:
    if not (isinstance(value, Real) and low <= float(value) <= high):
        bounds = f"{low} or more" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be a number, {bounds}; got {value!r}.")


def roles_of(detector: object) -> dict[str, str]:
    """In words, so that "user" is the same as ["user"], and a list that is changed later is not."""

    def spell(value: object) -> str:
        if isinstance(value, Mapping):
            return repr(dict(sorted((str(key), str(item)) for key, item in value.items())))
        items = np.ravel(np.array([] if value is None else value, object)).tolist()
        return repr([*map(str, items)] if len(items) != 1 else str(items[0])) if items else "None"

    return {name: spell(getattr(detector, name, None)) for name in _ROLES}


def check_roles(detector: object, fitted: dict[str, str] | None) -> None:
    for name, value in roles_of(detector).items():
        if fitted and value != fitted[name]:
            raise ValueError(
                f"{name} is {value} now, but was {fitted[name]} at fit, and partial_fit cannot "
                "change that. Set it back, or call fit."
            )
