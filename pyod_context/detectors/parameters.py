"""Checks of constructor arguments. They run in `fit`, since constructors only store."""

import math
from collections.abc import Sequence
from numbers import Integral, Real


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
