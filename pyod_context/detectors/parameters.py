"""Check the detectors' constructor arguments.

As in scikit-learn, a constructor only stores its arguments, so `fit` and `partial_fit` call these.
"""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real

import numpy as np

_ROLE_PARAMETERS = (
    "context",
    "candidates",
    "time",
    "entities",
    "categorical",
    "numeric",
    "ignore",
    "text",
    "time_format",
    "direction",
    "column_weights",
    "calibration",
)
"""The parameters that may not change between updates, because they define what a score means."""


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Raise a ValueError unless `value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_counts(*, optional: bool = False, **values: object) -> None:
    """Raise a ValueError unless each value is a positive integer, or None if `optional`."""
    for name, value in values.items():
        if optional and value is None:
            continue
        if not (isinstance(value, Integral) and int(value) > 0):
            raise ValueError(f"{name} must be a whole number above 0, got {value!r}.")


def check_range(name: str, value: object, low: float, high: float = math.inf) -> None:
    """Raise a ValueError unless `value` is a number from `low` to `high`, inclusive."""
    if not (isinstance(value, Real) and low <= float(value) <= high):
        bounds = f"{low} or more" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be a number, {bounds}; got {value!r}.")


def roles_of(detector: object) -> dict[str, str]:
    """Return the parameters that may not change between updates, each as normalised text.

    As text, "user" equals ["user"], and a list that is later changed in place is noticed.
    """
    return {name: _as_text(getattr(detector, name, None)) for name in _ROLE_PARAMETERS}


def check_roles(detector: object, fitted: dict[str, str] | None) -> None:
    """Raise a ValueError if a parameter that updates may not change has changed since the fit.

    `fitted` is what `roles_of(detector)` returned at the fit.
    """
    for name, value in roles_of(detector).items():
        if fitted and value != fitted[name]:
            raise ValueError(
                f"{name} is {value} now, but was {fitted[name]} at fit, and partial_fit cannot "
                "change that. Set it back, or call fit."
            )


def _as_text(value: object) -> str:
    """Return the same text for equivalent forms of a parameter's value."""
    if isinstance(value, Mapping):
        pairs = sorted((str(key), str(item)) for key, item in value.items())
        return repr(dict(pairs))
    items = np.ravel(np.array([] if value is None else value, object)).tolist()
    if not items:
        return "None"
    texts = [str(item) for item in items]
    return repr(texts[0] if len(texts) == 1 else texts)
