"""What a graph does to one row, as a few loops over numbered cells.

A tensor is a NumPy array of its cells' numbers, with one entry along the rows. So NumPy does all
slicing, joining, turning and broadcasting while the plan is made, and checks each bound. Arithmetic
waits, as a formula, until something needs its cells. It then runs in one loop.

Where a plan's cells and constants lie.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

CELLS, CONSTANT, INPUT = "cells", "constant", "input"
"""The kinds of value that have no operands."""

INDEX, LOOK_UP, PICK = "index", "look up", "pick"
"""A place that is checked against a length; and the entry there, of a constant or of cells."""

STORE, DENSE, OUTPUT = "store", "dense", "output"
"""The kinds of step, beside the reductions."""

MOST_CELLS = 2**20
"""Of all loops together. A graph with more, such as KNN's, spends its time in few operators."""

_LONGEST_FORMULA = 24
"""Operations. A longer one runs out of registers."""


class UnsupportedError(ValueError):
    """The graph is left to ONNX Runtime."""


@contextmanager
def as_unsupported() -> Iterator[None]:
    """Turn any failure to compile into an `UnsupportedError`."""
    try:
        yield
    except UnsupportedError:
        raise
    except Exception as error:  # NumPy, LLVM and a damaged graph fail in many ways.
        raise UnsupportedError(f"{type(error).__name__}: {error}".splitlines()[0]) from None


@dataclass(frozen=True)
class Value:
    """A tensor. Its `operands` have its shape.

    Attributes
    ----------
    array
        The cells' numbers, the constants, or the columns of an input. A formula needs its shape.
    row_axis
        None, if it is the same for all rows.
    detail
        An input's number and width, an index's length, or the table of a look-up or a pick.
    """

    kind: str
    dtype: np.dtype
    array: np.ndarray
    row_axis: int | None = None
    operands: tuple["Value", ...] = ()
    detail: Any = None

    @classmethod
    def of(cls, constant: Any, dtype: Any = None) -> Self:
        array = np.asarray(constant, dtype)
        return cls(CONSTANT, array.dtype, array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def axis(self, number: int) -> int:
        """One to work along, counted from the first."""
        if (axis := range(self.array.ndim)[number]) == self.row_axis:
            raise UnsupportedError("it works along the rows")
        return axis

    def rows_after(self, axis: int, n_more: int) -> int | None:
        """The `row_axis` once another `axis` has become so many more."""
        return None if self.row_axis is None else self.row_axis + n_more * (self.row_axis > axis)

    def moved(self, move: Callable[[np.ndarray], np.ndarray], row_axis: int | None) -> Self:
        operands = tuple(operand.moved(move, row_axis) for operand in self.operands)
        return replace(
            self, array=np.asarray(move(self.array)), row_axis=row_axis, operands=operands
        )

    def parts(self) -> Iterator["Value"]:
        yield self
        for operand in self.operands:
            yield from operand.parts()

    def cells_read(self) -> list[np.ndarray]:
        own = (part for part in self.parts() if part.kind in (CELLS, PICK))
        return [(part.array if part.kind == CELLS else part.detail).ravel() for part in own]


class Instruction(NamedTuple):
    """One loop. It reads a `value`, and writes `size` cells of a `dtype` from number `first` on."""

    kind: str
    value: Value
    first: int
    size: int
    dtype: np.dtype
    weights: np.ndarray | None = None


@dataclass
class LoopPlan:
    steps: list[Instruction] = field(default_factory=list)
    n_cells: int = 0
    _n_read: int = 0

    def formula(self, kind: str, *operands: Value, dtype: Any = None, detail: Any = None) -> Value:
        """Cell by cell, with NumPy's broadcasting."""
        check_size(shape := np.broadcast_shapes(*(operand.shape for operand in operands)))
        axes = {o.row_axis + len(shape) - o.array.ndim for o in operands if o.row_axis is not None}
        if len(axes) > 1 or any(shape[axis] != 1 for axis in axes):
            raise UnsupportedError(f"its {kind} mixes rows")
        row_axis = next(iter(axes), None)

        def spread(operand: Value) -> Value:
            is_repeated = operand.array.size < math.prod(shape)
            if is_repeated or len([*operand.parts()]) > _LONGEST_FORMULA:
                operand = self.ready(operand)
            return operand.moved(lambda array: np.broadcast_to(array, shape), row_axis)

        dtype, blank = np.dtype(dtype or operands[-1].dtype), np.broadcast_to(False, shape)
        return Value(kind, dtype, blank, row_axis, (*map(spread, operands),), detail)

    def entries(self, x: Value, places: Value, axis: int = 0, starts: Any = 0) -> Value:
        """Those of x that lie so many `places` along an axis from `starts`, its flat places."""
        if not 0 < x.array.size < 2**31 or places.dtype.kind != "i":
            raise UnsupportedError("a table is empty or huge")
        flat = self.formula(INDEX, places, dtype=np.int32, detail=x.shape[axis])
        if (stride := math.prod(x.shape[axis + 1 :])) > 1:
            flat = self.formula("Mul", flat, Value.of(stride, np.int32))
        if np.any(starts):
            flat = self.formula("Add", flat, Value.of(starts, np.int32))
        if x.kind == CONSTANT:
            return self.formula(LOOK_UP, flat, dtype=x.dtype, detail=x.array)
        found = self.formula(PICK, flat, dtype=x.dtype, detail=self.copied(x).array)
        return replace(found, row_axis=x.row_axis) if found.row_axis is None else found

    def reduced(self, kind: str, x: Value, axis: int, keepdims: int) -> Value:
        """By "Add", "Max", "Min" or "ArgMax"."""
        axis, dtype = x.axis(axis), np.dtype(np.int64) if kind == "ArgMax" else x.dtype
        runs = x.moved(lambda array: np.moveaxis(array, axis, -1).reshape(-1, x.shape[axis]), None)
        shape = (*x.shape[:axis], *[1] * bool(keepdims), *x.shape[axis + 1 :])
        cells = self.add(kind, runs, len(runs.array), dtype).reshape(shape)
        return Value(CELLS, dtype, cells, x.rows_after(axis, -(not keepdims)))

    def ready(self, value: Value) -> Value:
        """One that costs a single load to read."""
        return value if value.kind in (CELLS, CONSTANT) else self.copied(value)

    def in_cells(self, value: Value) -> Value:
        return value if value.kind == CELLS else self.copied(value)

    def copied(self, value: Value) -> Value:
        """In cells that follow each other."""
        cells = self.add(STORE, value, value.array.size, value.dtype)
        return Value(CELLS, value.dtype, cells.reshape(value.shape), value.row_axis)

    def add(
        self, kind: str, value: Value, size: int, dtype: Any, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the numbers of the step's cells."""
        check_size([value.array.size])
        self._n_read += max(value.array.size, size)
        check_size([self._n_read])
        self.steps.append(Instruction(kind, value, self.n_cells, size, np.dtype(dtype), weights))
        self.n_cells += size
        return np.arange(self.n_cells - size, self.n_cells)


def check_size(shape: Sequence[int]) -> None:
    if not 0 < math.prod(shape) <= MOST_CELLS:
        raise UnsupportedError(f"a row has no numbers, or over {MOST_CELLS:,}")


_LINE = 64
"""Bytes. A vector that starts on a cache line is read at once."""


def place_cells(plan: LoopPlan, width: int) -> tuple[list[Instruction], np.ndarray, int]:
    """Return the steps that the output needs, each cell's place in the scratch, and its size.

    A step's cells are used again once the last step that reads them is over, so they stay in the
    processor's cache. The first line is left for flags.
    """
    owners = np.repeat(range(len(plan.steps)), [step.size for step in plan.steps])
    last_read = {n: n for n, step in enumerate(plan.steps) if step.kind == OUTPUT}
    for number in reversed(range(len(plan.steps))):
        for cells in plan.steps[number].value.cells_read() if number in last_read else ():
            for owner in np.unique(owners[cells]).tolist():
                last_read.setdefault(owner, number)
    places, taken, n_bytes = np.zeros(plan.n_cells, np.int64), list[tuple[int, int, int]](), _LINE
    for number in sorted(last_read):
        step, taken = plan.steps[number], sorted(t for t in taken if t[2] >= number)
        cell = width * step.dtype.itemsize
        start = _first_gap(taken, size := _in_lines(step.size * cell))
        taken.append((start, start + size, last_read[number]))
        places[step.first : step.first + step.size] = start + cell * np.arange(step.size)
        n_bytes = max(n_bytes, start + size)
    return [plan.steps[number] for number in sorted(last_read)], places, n_bytes


class Constants:
    """Arrays, end to end. Equal ones share their place."""

    def __init__(self) -> None:
        self._places, self._size = dict[bytes, int](), 0

    def place_of(self, array: np.ndarray) -> int:
        if (content := array.tobytes()) not in self._places:
            self._places[content] = self._size
            self._size += _in_lines(len(content))
        return self._places[content]

    def joined(self) -> np.ndarray:
        whole = aligned(self._size)
        for content, place in self._places.items():
            whole[place : place + len(content)] = np.frombuffer(content, np.uint8)
        return whole


def aligned(n_bytes: int) -> np.ndarray:
    room = np.empty(n_bytes + _LINE, np.uint8)
    return room[-room.ctypes.data % _LINE :][:n_bytes]


def _first_gap(taken: Sequence[tuple[int, int, int]], size: int) -> int:
    start = _LINE
    for first, beyond, _ in taken:
        if first - start >= size:
            break
        start = max(start, beyond)
    return start


def _in_lines(n_bytes: int) -> int:
    return n_bytes + -n_bytes % _LINE
