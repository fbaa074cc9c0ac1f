"""A plan as one function in LLVM's language, which takes `width` rows at a time.

It is called with its constants, a scratch, the addresses of its inputs and its output, and the
number of rows. It returns whether an index was out of range. Such an index reads entry 0.
"""

from typing import NamedTuple

import numpy as np

from pyod_context.runtime.compiler import plan as kinds
from pyod_context.runtime.compiler.lanes import BOOL, FORMULAS, INT32, INT64, TYPES, Code, Lanes
from pyod_context.runtime.compiler.operators import DENSE_BLOCK
from pyod_context.runtime.compiler.plan import Constants, Instruction, LoopPlan, Value, place_cells

_SUMS = 8
"""The float32 vectors of a product that a CPU keeps in registers: enough to keep it busy."""

_FUNCTION = """{declared}
define i8 @run(ptr noalias %constants, ptr noalias %scratch, ptr noalias %arrays, i64 %n) #0 {{
entry:
{body}
}}
attributes #0 = {{ nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }}
"""


class Program(NamedTuple):
    text: str
    constants: np.ndarray
    scratch_bytes: int
    output_width: int


def write(plan: LoopPlan, width: int, n_inputs: int, n_sums: int = _SUMS) -> Program:
    """Write a plan's function. With several rows, a product keeps `n_sums` columns in registers."""
    steps, places, n_bytes = place_cells(plan, width)
    code, constants = Code(width), Constants()
    code.do(f"store <{width} x i8> zeroinitializer, ptr %scratch")
    n_tiles = code.let(f"udiv i64 {code.let(f'add i64 %n, {width - 1}')}, {width}")
    with code.loop(n_tiles) as tile:
        writer = _Writer(code, places, constants, tile, n_inputs, n_sums)
        for step in steps:
            writer.write(step)
    flags = code.let(f"load <{width} x i8>, ptr %scratch")
    any_flag = code.call("i8", f"vector.reduce.or.v{width}i8", (f"<{width} x i8>", flags))
    code.do(f"ret i8 {code.let(any_flag)}")
    text = _FUNCTION.format(declared="\n".join(sorted(code.declared)), body="\n".join(code.lines))
    return Program(text, constants.joined(), n_bytes, steps[-1].value.array.size)


class _Writer:
    """The steps for one `tile` of rows. Lanes beyond the last row repeat it."""

    def __init__(
        self,
        code: Code,
        places: np.ndarray,
        constants: Constants,
        tile: str,
        n_inputs: int,
        n_sums: int,
    ) -> None:
        self._code, self._places, self._constants = code, places, constants
        self._tile, self._n_inputs, self._n_sums = tile, n_inputs, n_sums

    def write(self, step: Instruction) -> None:
        code, value = self._code, step.value
        own = np.arange(step.first, step.first + step.size)
        if step.kind == kinds.DENSE:
            self._multiply(step)
        elif step.kind == kinds.OUTPUT:
            with code.loop(value.array.size) as i:
                self._scatter(
                    self._read(value, i), *self._in_array(self._n_inputs, value.array.size, i)
                )
        elif step.kind == kinds.STORE:
            with code.loop(step.size) as i:
                self._store(self._read(value, i).astype(step.dtype), self._cell(own, i))
        else:
            with code.loop(step.size) as i:
                self._store(self._reduce(step, i), self._cell(own, i))

    def _read(self, value: Value, i: str) -> Lanes:
        """Its entry at a flat place."""
        code, dtype, array = self._code, value.dtype, value.array.ravel()
        operands = [self._read(operand, i) for operand in value.operands]
        match value.kind:
            case kinds.CELLS:
                return self._load(dtype, self._cell(array, i))
            case kinds.CONSTANT if (array == array[0]).all():
                return code.constant(array[0], dtype)
            case kinds.CONSTANT:
                return code.spread(self._entry(array, i), dtype)
            case kinds.INPUT:
                number, width = value.detail
                return self._gather(dtype, *self._in_array(number, width, self._number(array, i)))
            case kinds.INDEX:
                return self._checked(operands[0], value.detail)
            case kinds.LOOK_UP:
                return self._gather(dtype, self._table(value.detail), operands[0])
            case kinds.PICK:
                places = operands[0] * code.width + self._lane_numbers(INT32)
                first = self._cell(value.detail.ravel()[:1], "0")
                return self._gather(dtype, first, places)
            case "Cast":
                return operands[0].astype(dtype)
        return FORMULAS[value.kind](*operands)

    def _checked(self, places: Lanes, length: int) -> Lanes:
        """A negative place counts from the end."""
        places = places.mask(places < 0, places + length)
        is_beyond = places.binary("", "icmp uge", length)
        self._store(self._load(BOOL, "%scratch") | is_beyond, "%scratch")
        return places.mask(is_beyond, 0).astype(INT32)

    def _reduce(self, step: Instruction, run: str) -> Lanes:
        code, value, length = self._code, step.value, step.value.shape[1]
        least = -np.inf if value.dtype.kind == "f" else np.iinfo(value.dtype).min
        start = {"Add": 0, "Min": -(least + 1)}.get(step.kind, least)
        held = [code.constant(start, value.dtype), code.constant(0, INT32)]
        first = code.let(f"mul i64 {run}, {length}")
        del held[1 + (step.kind == "ArgMax") :]
        with code.loop(length, held) as i:
            x = self._read(value, code.let(f"add i64 {first}, {i}"))
            if step.kind == "ArgMax":
                place = code.spread(code.let(f"trunc i64 {i} to i32"), INT32)
                held[:] = held[0].at_least(x), held[1].mask(x > held[0], place)
            else:
                held[0] = FORMULAS[step.kind](held[0], x)
        return held[-1].astype(step.dtype)

    def _multiply(self, step: Instruction) -> None:
        """Several columns of the product at a time. With one row, they are a vector's lanes."""
        code, dtype, weights = self._code, step.dtype, step.weights
        assert weights is not None
        (n_in, n_out), is_one_row = weights.shape, code.width == 1
        most = min(DENSE_BLOCK if is_one_row else self._n_sums * 4 // dtype.itemsize, n_out)
        size = 1 << (most - 1).bit_length()
        n_sums, width = (1, size) if is_one_row else (size, code.width)
        blocks = (
            np.pad(weights, [(0, 0), (0, -n_out % size)]).reshape(n_in, -1, size).swapaxes(0, 1)
        )
        own = np.arange(step.first, step.first + len(blocks) * size).reshape(-1, size)
        with code.loop(len(blocks)) as block:
            sums = [code.constant(0, dtype, width)] * n_sums
            first = code.let(f"mul i64 {block}, {n_in}")
            with code.loop(n_in, sums) as i:
                x = self._read(step.value, i)
                row = code.let(f"mul i64 {code.let(f'add i64 {first}, {i}')}, {size}")
                row = code.let(
                    f"getelementptr {TYPES[dtype]}, ptr {self._table(blocks)}, i64 {row}"
                )
                if is_one_row:
                    x = code.spread(code.let(f"extractelement {x}, i32 0"), dtype, size)
                    factors = [self._load(dtype, row, size)]
                else:
                    factors = [code.spread(self._at(dtype, row, k), dtype) for k in range(size)]
                sums[:] = (
                    x.intrinsic("fmuladd", *both) for both in zip(factors, sums, strict=True)
                )
            for k, total in enumerate(sums):
                self._store(total, self._cell(own[:, k], block))

    def _cell(self, cells: np.ndarray, i: str) -> str:
        place = self._number(self._places[cells], i)
        return self._code.let(f"getelementptr i8, ptr %scratch, i64 {place}")

    def _number(self, numbers: np.ndarray, i: str) -> str:
        """One of some whole numbers: by arithmetic if they are evenly spaced, or from a table."""
        code, steps = self._code, np.diff(numbers)
        if not steps.any():
            return str(numbers[0])
        if (steps == steps[0]).all():
            return code.let(f"add i64 {code.let(f'mul i64 {i}, {steps[0]}')}, {numbers[0]}")
        return code.let(f"zext i32 {self._entry(numbers.astype(np.int32), i)} to i64")

    def _table(self, array: np.ndarray) -> str:
        place = self._constants.place_of(array)
        return self._code.let(f"getelementptr i8, ptr %constants, i64 {place}")

    def _entry(self, array: np.ndarray, i: str) -> str:
        return self._at(array.dtype, self._table(array), i)

    def _at(self, dtype: np.dtype, start: str, i: str | int) -> str:
        address = self._code.let(f"getelementptr {TYPES[dtype]}, ptr {start}, i64 {i}")
        return self._code.let(f"load {TYPES[dtype]}, ptr {address}")

    def _in_array(self, number: int, width: int, column: str) -> tuple[str, Lanes]:
        """The start of an input or of the output, and the places of a column's cells in it."""
        code = self._code
        address = code.let(f"getelementptr ptr, ptr %arrays, i64 {number}")
        first = code.spread(code.let(f"mul i64 {self._tile}, {code.width}"), INT64)
        rows = (first + self._lane_numbers(INT64)).at_most(code.spread("%n", INT64) - 1)
        return code.let(f"load ptr, ptr {address}"), rows * width + code.spread(column, INT64)

    def _lane_numbers(self, dtype: np.dtype) -> Lanes:
        numbers = ",".join(f"{TYPES[dtype]} {lane}" for lane in range(self._code.width))
        return Lanes(self._code, f"<{numbers}>", dtype, self._code.width)

    def _gather(self, dtype: np.dtype, start: str, places: Lanes) -> Lanes:
        code, (kind, suffix) = self._code, _in_memory(self._code.constant(0, dtype))
        name, addresses = (
            f"masked.gather.{suffix}.v{code.width}p0",
            self._each(dtype, start, places),
        )
        found = code.let(code.call(kind, name, *addresses, (kind, "poison")))
        return self._from_memory(dtype, found, code.width)

    def _scatter(self, x: Lanes, start: str, places: Lanes) -> None:
        name, addresses = (
            f"masked.scatter.{x.suffix}.v{x.width}p0",
            self._each(x.dtype, start, places),
        )
        self._code.do(self._code.call("void", name, (x.type, x.name), *addresses))

    def _each(self, dtype: np.dtype, start: str, places: Lanes) -> list[tuple[str, str]]:
        """The arguments that give each lane an address: those, their alignment, and a full mask."""
        code, every = self._code, self._code.constant(True, BOOL)
        kind = "i8" if dtype == BOOL else TYPES[dtype]
        addresses = code.let(f"getelementptr {kind}, ptr {start}, {places}")
        alignment = ("i32", str(dtype.itemsize))
        return [(f"<{code.width} x ptr>", addresses), alignment, (every.type, every.name)]

    def _load(self, dtype: np.dtype, address: str, width: int | None = None) -> Lanes:
        like = self._code.constant(0, dtype, width)
        found = self._code.let(f"load {_in_memory(like)[0]}, ptr {address}, align {dtype.itemsize}")
        return self._from_memory(dtype, found, like.width)

    def _from_memory(self, dtype: np.dtype, name: str, width: int) -> Lanes:
        if dtype == BOOL:
            name = self._code.let(f"icmp ne <{width} x i8> {name}, zeroinitializer")
        return Lanes(self._code, name, dtype, width)

    def _store(self, x: Lanes, address: str) -> None:
        kind = _in_memory(x)[0]
        name = self._code.let(f"zext {x} to {kind}") if x.dtype == BOOL else x.name
        self._code.do(f"store {kind} {name}, ptr {address}, align {x.dtype.itemsize}")


def _in_memory(x: Lanes) -> tuple[str, str]:
    """Its type and its suffix there. A truth value takes a byte."""
    return (f"<{x.width} x i8>", f"v{x.width}i8") if x.dtype == BOOL else (x.type, x.suffix)
