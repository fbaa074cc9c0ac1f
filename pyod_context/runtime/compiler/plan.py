"""The compiler's intermediate representation: what a graph does to one row, as a list of loops.

A *slot* is a numbered scratch variable that holds one scalar for each row. A tensor is represented
by a NumPy array of slot numbers, whose row axis has length 1. So NumPy does all slicing, joining,
transposing and broadcasting at compile time, and checks their bounds. Elementwise arithmetic is
lazy: it builds an expression tree, which is fused into the loop that finally reads it.

`operators.py` builds a `LoopPlan`. `loops.py` generates its code, after `allocate_slots` has given
each slot an offset in the scratch buffer.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

# The kinds of `Value` that are leaves of an expression.
SLOTS = "slots"  # Loaded from the scratch buffer.
CONSTANT = "constant"  # Known at compile time.
INPUT = "input"  # Loaded from one of the graph's inputs.

# The kinds of `Value` for indexing at run time. Any other kind is an elementwise ONNX operator.
INDEX = "index"  # An index, checked against a length.
LOOK_UP = "look up"  # A constant table's element at such an index.
PICK = "pick"  # The value in a range of slots at such an index.

# The kinds of `Instruction`, besides the reductions "Add", "Max", "Min" and "ArgMax".
STORE = "store"  # Evaluate an expression into slots.
DENSE = "dense"  # Multiply a vector by a constant matrix.
OUTPUT = "output"  # Write the function's result.

MAX_SLOTS = 2**20
"""The most elements that one row may have in a tensor, and the most iterations of all loops.

A larger graph, such as KNN's, spends its time in a few large operators, so it is left to ONNX
Runtime.
"""

_MAX_EXPRESSION_NODES = 24
"""The most nodes that an operand's expression tree may have and still be fused into a loop.

A larger operand is stored in slots first, since fusing it would run out of registers.
"""

_CACHE_LINE = 64
"""The size of a CPU cache line, in bytes. Buffers are aligned to it, so that vectors load fast."""


class UnsupportedError(ValueError):
    """The compiler cannot handle the graph, which is then left to ONNX Runtime."""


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
    """A tensor for one row, as a node of an expression tree.

    Attributes
    ----------
    kind
        `SLOTS`, `CONSTANT`, `INPUT`, `INDEX`, `LOOK_UP`, `PICK`, or the name of an elementwise ONNX
        operator.
    array
        The slot numbers (`SLOTS`), the values (`CONSTANT`) or the column numbers (`INPUT`). For any
        other kind, only its shape matters.
    row_axis
        The axis that stands for the rows, or None if the value is the same for all rows.
    operands
        The node's children, already broadcast to its shape.
    detail
        The input's number and width (`INPUT`), the length to check against (`INDEX`), the table
        (`LOOK_UP`), or the consecutive slots to choose from (`PICK`).
    """

    kind: str
    dtype: np.dtype
    array: np.ndarray
    row_axis: int | None = None
    operands: tuple["Value", ...] = ()
    detail: Any = None

    @classmethod
    def of(cls, constant: Any, dtype: Any = None) -> Self:
        """Return a compile-time constant."""
        array = np.asarray(constant, dtype)
        return cls(CONSTANT, array.dtype, array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def axis(self, number: int) -> int:
        """Return an axis as a non-negative number. Raise if it is the row axis."""
        axis = range(self.array.ndim)[number]
        if axis == self.row_axis:
            raise UnsupportedError("it works along the rows")
        return axis

    def row_axis_after(self, axis: int, n_added: int) -> int | None:
        """Return the row axis once `n_added` axes go in at `axis`; `n_added=-1` removes it."""
        if self.row_axis is None or self.row_axis <= axis:
            return self.row_axis
        return self.row_axis + n_added

    def rearranged(self, move: Callable[[np.ndarray], np.ndarray], row_axis: int | None) -> Self:
        """Apply a reshape, transpose or selection to every node. It emits no code."""
        operands = tuple(operand.rearranged(move, row_axis) for operand in self.operands)
        return replace(
            self, array=np.asarray(move(self.array)), row_axis=row_axis, operands=operands
        )

    def walk(self) -> Iterator["Value"]:
        """Yield every node of the expression tree."""
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def slots_read(self) -> list[np.ndarray]:
        """Return the numbers of all slots that the expression may read."""
        loads = (node for node in self.walk() if node.kind in (SLOTS, PICK))
        return [(node.array if node.kind == SLOTS else node.detail).ravel() for node in loads]


class Instruction(NamedTuple):
    """One loop, which evaluates `value` and writes `size` slots of `dtype` from slot `first` on.

    `weights` is the matrix of a `DENSE` instruction.
    """

    kind: str
    value: Value
    first: int
    size: int
    dtype: np.dtype
    weights: np.ndarray | None = None


@dataclass
class LoopPlan:
    """A program under construction: its instructions in order. Each slot is written only once."""

    steps: list[Instruction] = field(default_factory=list)
    n_slots: int = 0
    _n_iterations: int = 0

    def elementwise(
        self, kind: str, *operands: Value, dtype: Any = None, detail: Any = None
    ) -> Value:
        """Return a lazy elementwise operation, with NumPy's broadcasting.

        Its type is that of the last operand, unless `dtype` is given.
        """
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        check_size(shape)
        axes = {o.row_axis + len(shape) - o.array.ndim for o in operands if o.row_axis is not None}
        if len(axes) > 1 or any(shape[axis] != 1 for axis in axes):
            raise UnsupportedError(f"its {kind} mixes rows")
        row_axis = next(iter(axes), None)

        def broadcast(operand: Value) -> Value:
            # A repeated operand is stored, or each repetition would compute it again.
            is_repeated = operand.array.size < math.prod(shape)
            if is_repeated or len([*operand.walk()]) > _MAX_EXPRESSION_NODES:
                operand = self.materialise(operand)
            return operand.rearranged(lambda array: np.broadcast_to(array, shape), row_axis)

        dtype = np.dtype(dtype or operands[-1].dtype)
        shape_only = np.broadcast_to(False, shape)
        return Value(kind, dtype, shape_only, row_axis, tuple(map(broadcast, operands)), detail)

    def gather(self, x: Value, indices: Value, axis: int = 0, offsets: Any = 0) -> Value:
        """Return the elements of `x` at `indices` along an axis, which are known only at run time.

        The flat index into `x` is `indices * stride + offsets`, so `offsets` selects the position
        along the other axes.
        """
        if not 0 < x.array.size < 2**31 or indices.dtype.kind != "i":
            raise UnsupportedError("a table is empty or huge")
        flat = self.elementwise(INDEX, indices, dtype=np.int32, detail=x.shape[axis])
        stride = math.prod(x.shape[axis + 1 :])
        if stride > 1:
            flat = self.elementwise("Mul", flat, Value.of(stride, np.int32))
        if np.any(offsets):
            flat = self.elementwise("Add", flat, Value.of(offsets, np.int32))
        if x.kind == CONSTANT:
            return self.elementwise(LOOK_UP, flat, dtype=x.dtype, detail=x.array)
        found = self.elementwise(PICK, flat, dtype=x.dtype, detail=self.store(x).array)
        return replace(found, row_axis=x.row_axis) if found.row_axis is None else found

    def reduce(self, kind: str, x: Value, axis: int, keepdims: int) -> Value:
        """Emit a reduction along an axis. `kind` is "Add", "Max", "Min" or "ArgMax"."""
        axis = x.axis(axis)
        dtype = np.dtype(np.int64) if kind == "ArgMax" else x.dtype
        length = x.shape[axis]
        matrix = x.rearranged(lambda array: np.moveaxis(array, axis, -1).reshape(-1, length), None)
        kept_axis = (1,) if keepdims else ()
        shape = (*x.shape[:axis], *kept_axis, *x.shape[axis + 1 :])
        slots = self.emit(kind, matrix, len(matrix.array), dtype).reshape(shape)
        return Value(SLOTS, dtype, slots, x.row_axis_after(axis, 0 if keepdims else -1))

    def materialise(self, value: Value) -> Value:
        """Return the value in a form that takes one load to read: slots or a constant."""
        return value if value.kind in (SLOTS, CONSTANT) else self.store(value)

    def in_slots(self, value: Value) -> Value:
        """Return the value in slots, even if it is a constant."""
        return value if value.kind == SLOTS else self.store(value)

    def store(self, value: Value) -> Value:
        """Emit a loop that evaluates the value into new, consecutive slots."""
        slots = self.emit(STORE, value, value.array.size, value.dtype)
        return Value(SLOTS, value.dtype, slots.reshape(value.shape), value.row_axis)

    def emit(
        self, kind: str, value: Value, size: int, dtype: Any, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Append an instruction, and return the numbers of the `size` new slots that it writes."""
        check_size([value.array.size])
        self._n_iterations += max(value.array.size, size)
        check_size([self._n_iterations])
        self.steps.append(Instruction(kind, value, self.n_slots, size, np.dtype(dtype), weights))
        self.n_slots += size
        return np.arange(self.n_slots - size, self.n_slots)


def check_size(shape: Sequence[int]) -> None:
    """Raise `UnsupportedError` if a tensor of this shape is empty or too large to compile."""
    if not 0 < math.prod(shape) <= MAX_SLOTS:
        raise UnsupportedError(f"a row has no numbers, or over {MAX_SLOTS:,}")


class _LiveRange(NamedTuple):
    """Scratch bytes from `start` up to `end`, in use until instruction `last_use` has run."""

    start: int
    end: int
    last_use: int


def allocate_slots(plan: LoopPlan, width: int) -> tuple[list[Instruction], np.ndarray, int]:
    """Drop dead instructions, and lay out the scratch buffer for `width` rows at a time.

    Return the live instructions, each slot's byte offset, and the buffer's size in bytes. This is
    a linear scan with first fit: memory is reused after its last read, so that the buffer stays in
    the processor's cache. The first cache line is reserved for the out-of-range flags.
    """
    last_uses = _last_uses(plan)
    live = sorted(last_uses)
    offsets = np.zeros(plan.n_slots, np.int64)
    in_use: list[_LiveRange] = []
    n_bytes = _CACHE_LINE
    for number in live:
        step = plan.steps[number]
        in_use = sorted(taken for taken in in_use if taken.last_use >= number)
        slot_bytes = width * step.dtype.itemsize
        size = _round_up_to_cache_line(step.size * slot_bytes)
        start = _first_gap(in_use, size)
        in_use.append(_LiveRange(start, start + size, last_uses[number]))
        offsets[step.first : step.first + step.size] = start + slot_bytes * np.arange(step.size)
        n_bytes = max(n_bytes, start + size)
    return [plan.steps[number] for number in live], offsets, n_bytes


def _last_uses(plan: LoopPlan) -> dict[int, int]:
    """Map each instruction that the output depends on to the last one that reads its slots."""
    writers = np.repeat(range(len(plan.steps)), [step.size for step in plan.steps])
    last_uses = {n: n for n, step in enumerate(plan.steps) if step.kind == OUTPUT}
    for number in reversed(range(len(plan.steps))):
        if number not in last_uses:
            continue
        for slots in plan.steps[number].value.slots_read():
            for writer in np.unique(writers[slots]).tolist():
                last_uses.setdefault(writer, number)
    return last_uses


def _first_gap(in_use: Sequence[_LiveRange], size: int) -> int:
    """Return the lowest offset that has `size` free bytes. `in_use` must be sorted."""
    start = _CACHE_LINE
    for taken in in_use:
        if taken.start - start >= size:
            break
        start = max(start, taken.end)
    return start


class ConstantPool:
    """The constant arrays of a program, in one buffer. Equal arrays are stored once."""

    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self._size = 0

    def offset_of(self, array: np.ndarray) -> int:
        """Return an array's byte offset in the pool, and add the array if it is new."""
        content = array.tobytes()
        if content not in self._offsets:
            self._offsets[content] = self._size
            self._size += _round_up_to_cache_line(len(content))
        return self._offsets[content]

    def to_buffer(self) -> np.ndarray:
        buffer = aligned(self._size)
        for content, offset in self._offsets.items():
            buffer[offset : offset + len(content)] = np.frombuffer(content, np.uint8)
        return buffer


def address_of(array: np.ndarray) -> int:
    """Return the address of a contiguous array, in a quarter of the time that NumPy takes."""
    return pa.py_buffer(array).address


def aligned(n_bytes: int) -> np.ndarray:
    """Return an uninitialised byte buffer that starts on a cache line."""
    room = np.empty(n_bytes + _CACHE_LINE, np.uint8)
    return room[-address_of(room) % _CACHE_LINE :][:n_bytes]


def _round_up_to_cache_line(n_bytes: int) -> int:
    return n_bytes + -n_bytes % _CACHE_LINE
