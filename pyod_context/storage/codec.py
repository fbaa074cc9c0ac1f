"""Convert fitted objects to and from plain data, for the pickles and files of `storage.detectors`.

Plain data is made of builtins only, so it can be read under any version of NumPy and pandas. An
object becomes a record: a dict of its `kind` and its `fields`. The stored format depends only on
kinds and field names, so classes and modules may be moved or renamed freely. Objects of
unregistered types, such as those of other libraries, pass through unchanged.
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
Reader = TypeVar("Reader", bound=Callable[..., Any])

_WRITERS: dict[type, Callable[[Any], dict[str, Any]]] = {}
_READERS: dict[str, Callable[..., Any]] = {}


def stored(kind: str, **stored_names: str) -> Callable[[Class], Class]:
    """Return a class decorator that registers a dataclass under `kind`, which must never change.

    Field names are stored too. To rename a field, pass `new_name="stored_name"`.
    """

    def register(cls: Class) -> Class:
        names = {stored_names.get(field.name, field.name): field.name for field in fields(cls)}
        _register(
            cls,
            kind,
            lambda value: {key: getattr(value, name) for key, name in names.items()},
            lambda **values: cls(**{names.get(key, key): value for key, value in values.items()}),
        )
        return cls

    return register


def migrates(kind: str) -> Callable[[Reader], Reader]:
    """Return a decorator for a function that builds today's object from an old kind's fields."""

    def register(read: Reader) -> Reader:
        _READERS[kind] = read
        return read

    return register


def is_stored(cls: type) -> bool:
    """Return whether this very class, and not just a parent, was marked with `stored`."""
    return cls in _WRITERS


def record(kind: str, /, **values: Any) -> dict[str, Any]:
    """Return an object's stored form, a dict of `kind` and `fields`, called its record.

    Any dict among `values` must itself be a record.
    """
    return {"kind": kind, "fields": values}


def encode(value: Any) -> Any:
    """Return `value` as plain data, with each registered object replaced by its record."""
    if type(value) in (list, tuple):
        return type(value)(map(encode, value))
    if isinstance(value, np.generic):
        return record("scalar", array=encode(np.asarray(value)))
    return _WRITERS[type(value)](value) if type(value) in _WRITERS else value


def decode(value: Any) -> Any:
    """Rebuild the objects that `encode` turned into plain data."""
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
    """Register `split`, which returns an instance's fields, and `join`, which rebuilds it."""
    _WRITERS[cls] = lambda value: record(kind, **{k: encode(v) for k, v in split(value).items()})
    _READERS[kind] = join


def _split_array(array: np.ndarray) -> dict[str, Any]:
    """Return an array's fields as builtins.

    NumPy's own pickles are not portable: they name internal modules that moved in NumPy 2.
    """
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

# These classes are registered here, so that their modules need not import this one.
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
