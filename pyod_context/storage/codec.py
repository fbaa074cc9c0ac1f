"""Between objects and plain data: builtins alone, which any NumPy and pandas can read back.

A record is a dict of its `kind` and its `fields`. Kinds and field names are the stored format, so
classes and files may move freely. Objects of other libraries pass through as they are.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from pyod_context.review.expectations import Expectation
from pyod_context.tables.columns import Category, Datetime, Number, Position
from pyod_context.tables.derived import NetworkPrefix, Span
from pyod_context.tables.messages import Figures, Message
from pyod_context.tables.schema import Schema
from pyod_context.tables.timeline import Instant
from pyod_context.updating.verdicts import Tally

Class = TypeVar("Class", bound=type)

_WRITERS: dict[type, Callable[[Any], dict[str, Any]]] = {}
_READERS: dict[str, Callable[..., Any]] = {}


def stored(kind: str, **first_names: str) -> Callable[[Class], Class]:
    """Let a dataclass be stored, under a name that must never change.

    Nor may its fields' names, so `first_names` has the stored name of each renamed field.
    """

    def register(cls: Class) -> Class:
        names = {first_names.get(field.name, field.name): field.name for field in fields(cls)}
        _register(
            cls,
            kind,
            lambda value: {key: getattr(value, name) for key, name in names.items()},
            lambda **values: cls(**{names.get(key, key): value for key, value in values.items()}),
        )
        return cls

    return register


def is_stored(cls: type) -> bool:
    """Return whether this very class, and not just a parent, was marked with `stored`."""
    return cls in _WRITERS


def record(kind: str, /, **values: Any) -> dict[str, Any]:
    """The plain form of an object. Among `values`, a dict must be a record already."""
    return {"kind": kind, "fields": values}


def encode(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(encode, value))
    if isinstance(value, np.generic):
        return record("scalar", array=encode(np.asarray(value)))
    return _WRITERS[type(value)](value) if type(value) in _WRITERS else value


def decode(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(decode, value))
    if type(value) is not dict:
        return value
    if value["kind"] not in _READERS:
        raise ValueError(
            f"This detector has a part, {value['kind']!r}, that this release does not know. "
            "Upgrade pyod_context."
        )
    return _READERS[value["kind"]](**{name: decode(v) for name, v in value["fields"].items()})


def _register(
    cls: type, kind: str, split: Callable[[Any], dict[str, Any]], join: Callable[..., Any]
) -> None:
    _WRITERS[cls] = lambda value: record(kind, **{k: encode(v) for k, v in split(value).items()})
    _READERS[kind] = join


def _split_array(array: np.ndarray) -> dict[str, Any]:
    """NumPy's own pickles name inner modules, which moved in its version 2."""
    content = array.ravel().tolist() if array.dtype == object else array.tobytes()
    return {"dtype": array.dtype.str, "shape": array.shape, "content": content}


def _join_array(dtype: str, shape: tuple[int, ...], content: Any) -> np.ndarray:
    read = np.fromiter if np.dtype(dtype) == object else np.frombuffer
    return read(content, dtype).reshape(shape).copy()


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    bits = getattr(np.random, state["bit_generator"])()
    bits.state = state
    return bits


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_bit_generator(state))
    generator.set_state(state)
    return generator


_READERS["scalar"] = lambda array: array[()]
_register(dict, "dict", lambda value: {"items": list(value.items())}, lambda items: dict(items))
_register(np.ndarray, "array", _split_array, _join_array)
_register(
    np.random.Generator,
    "generator",
    lambda generator: {"state": generator.bit_generator.state},
    lambda state: np.random.Generator(_bit_generator(state)),
)
_register(
    np.random.RandomState,
    "random_state",
    lambda generator: {"state": generator.get_state(legacy=False)},
    _random_state,
)
stored("category")(Category)
stored("message")(Message)
stored("figures")(Figures)
stored("network_prefix")(NetworkPrefix)
stored("span")(Span)
stored("number")(Number)
stored("datetime")(Datetime)
stored("position")(Position)
stored("instant")(Instant)
stored("schema")(Schema)
stored("expectation")(Expectation)
stored("tally")(Tally)
