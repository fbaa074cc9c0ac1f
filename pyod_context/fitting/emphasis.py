"""Check the user's `direction` and `column_weights` against the columns."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from pyod_context.scoring.features import Features
from pyod_context.table.frames import Name, resolve


def with_emphasis(
    features: Features, direction: Mapping[Name, str] | None, weights: Mapping[Name, float] | None
) -> Features:
    sides = _by_name(features, direction, "direction", "{'amount': 'high'}")
    for name, side in sides.items():
        if side not in ("high", "low"):
            raise ValueError(f"direction: {name!r} must be 'high' or 'low', got {side!r}.")
        if name not in (field.name for field in features.values):
            raise ValueError(
                f"direction: column {name!r} has no high or low side. Only a number has, and not "
                "as the context or in bins."
            )
    weighed = _by_name(features, weights, "column_weights", "{'channel': 0.5}")
    for name, weight in weighed.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise ValueError(f"column_weights: {name!r} must be 0 or more, got {weight!r}.")
    weighed = {name: float(weight) for name, weight in weighed.items()}
    if not any(weighed.get(field.name, 1) for field in features.content):
        raise ValueError("column_weights: every column has weight 0, so nothing is left to score.")
    return replace(features, direction=sides, column_weights=weighed)


def named_in(mapping: object, names: tuple[Name, ...], parameter: str) -> tuple[Name, ...]:
    return resolve([*mapping], names, parameter) if isinstance(mapping, Mapping) else ()


def _by_name(features: Features, given: object, parameter: str, example: str) -> dict[Name, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"{parameter} must be a dict, such as {example}; got {given!r}.")
    named = {resolve(key, features.schema.names, parameter)[0]: v for key, v in given.items()}
    for name in named:
        if name not in features.scored:
            raise ValueError(f"{parameter}: column {name!r} is the context, ignored or left out.")
    return named
