"""The code generator: turn a `LoopPlan` into one function in LLVM IR, for `targets.py` to compile.

The function takes the rows in tiles of `width`, with one row in each vector lane. In outline:

    run(constants, scratch, arrays, n):
        for each tile of the n rows:
            for each instruction of the plan:
                for i in range(its size):
                    scratch[its slot i] = its expression, evaluated at flat index i
        return whether any index was out of range

`arrays` holds the address of each input, and then that of the output. An index that is out of range
sets a flag at the start of `scratch` and reads element 0, so it never reads outside its table.
"""

from typing import NamedTuple

import numpy as np

from pyod_context.runtime.compiler import plan as kinds
from pyod_context.runtime.compiler.lanes import BOOL, FORMULAS, INT32, INT64, TYPES, Code, Lanes
from pyod_context.runtime.compiler.operators import DENSE_BLOCK
from pyod_context.runtime.compiler.plan import (
    ConstantPool,
    Instruction,
    LoopPlan,
    Value,
    allocate_slots,
)

_MAX_ELEMENT_LANES = 16
"""The most elements of a single row that an elementwise loop takes at once."""

_MAX_UNROLLED_ELEMENTS = 64
"""The most elements of a single row for which a loop is unrolled. More would slow compilation."""

_FUNCTION = """{declared}
define i8 @run(ptr noalias %constants, ptr noalias %scratch, ptr noalias %arrays, i64 %n) #0 {{
entry:
{body}
}}
attributes #0 = {{ nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }}
"""


class Program(NamedTuple):
    """A generated function: its LLVM IR, constant pool, scratch size and output width."""

    text: str
    constants: np.ndarray
    scratch_bytes: int
    output_width: int


def write(plan: LoopPlan, width: int, n_inputs: int, n_accumulators: int) -> Program:
    """Generate a plan's LLVM function, which processes `width` rows at a time.

    If `width` is above one, a matrix product accumulates `n_accumulators` float32 columns at a
    time, or half as many of float64.
    """
    steps, slot_offsets, scratch_bytes = allocate_slots(plan, width)
    code = Code(width)
    constants = ConstantPool()
    code.do(f"store <{width} x i8> zeroinitializer, ptr %scratch")
    n_padded = code.let(f"add i64 %n, {width - 1}")
    n_tiles = code.let(f"udiv i64 {n_padded}, {width}")
    with code.loop(n_tiles) as tile:
        writer = _Writer(code, slot_offsets, constants, tile, n_inputs, n_accumulators)
        for step in steps:
            writer.write(step)
    flags = code.let(f"load <{width} x i8>, ptr %scratch")
    any_flag = code.call("i8", f"vector.reduce.or.v{width}i8", (f"<{width} x i8>", flags))
    code.do(f"ret i8 {code.let(any_flag)}")
    text = _FUNCTION.format(declared="\n".join(sorted(code.declared)), body=code.body())
    return Program(text, constants.to_buffer(), scratch_bytes, steps[-1].value.array.size)


class _Writer:
    """Emits a plan's LLVM IR for one tile: a group of rows, with one in each vector lane.

    Strings such as `tile` and `i` are LLVM scalars: a register's name or a literal. In the last
    tile, the lanes beyond the last row repeat that row.
    """

    def __init__(
        self,
        code: Code,
        slot_offsets: np.ndarray,
        constants: ConstantPool,
        tile: str,
        n_inputs: int,
        n_accumulators: int,
    ) -> None:
        self._code = code
        self._slot_offsets = slot_offsets
        self._constants = constants
        self._tile = tile
        self._n_inputs = n_inputs
        self._n_accumulators = n_accumulators
        self._rectified: set[int] = set()  # The slots that hold a ReLU's output.

    def write(self, step: Instruction) -> None:
        """Emit the loop for one instruction."""
        code, value = self._code, step.value
        slots = np.arange(step.first, step.first + step.size)
        if step.kind == kinds.STORE and value.kind == "Relu":
            self._rectified.update(slots.tolist())
        if step.kind == kinds.DENSE:
            self._multiply(step)
        elif step.kind == kinds.OUTPUT:
            with code.loop(value.array.size) as i:
                x = self._evaluate(value, i)
                start, indices = self._column_in_array(self._n_inputs, value.array.size, i)
                self._scatter(x, start, indices)
        elif step.kind == kinds.STORE and code.width == 1 and self._suits_vectors(step):
            self._store_in_vectors(step, slots)
        elif step.kind == kinds.STORE:
            with code.loop(step.size) as i:
                x = self._evaluate(value, i).astype(step.dtype)
                self._store(x, self._slot_address(slots, i))
        else:
            with code.loop(step.size) as i:
                self._store(self._reduce(step, i), self._slot_address(slots, i))

    def _suits_vectors(self, step: Instruction) -> bool:
        """Return whether a store for one row can have consecutive elements in a vector's lanes.

        It must read no table. Scattered slots are read one by one, which only a short store repays.
        """
        for node in step.value.walk():
            if node.kind == kinds.SLOTS:
                if step.size > _MAX_UNROLLED_ELEMENTS and self._is_scattered(node):
                    return False
            elif node.kind == kinds.INPUT:
                if (np.diff(node.array.ravel()) != 1).any():
                    return False
            elif node.kind not in (kinds.CONSTANT, "Cast", *FORMULAS):
                return False
        return True

    def _is_scattered(self, value: Value) -> bool:
        """Return whether reading a value needs a gather, not one scalar or contiguous load."""
        if value.kind != kinds.SLOTS:
            return False
        strides = np.diff(self._slot_offsets[value.array.ravel()])
        return bool(strides.any() and (strides != value.dtype.itemsize).any())

    def _store_in_vectors(self, step: Instruction, slots: np.ndarray) -> None:
        """Emit a store for one row, with consecutive elements in the lanes of a vector.

        The last vector overlaps the one before it, so that none reaches beyond the end. If any
        operand is scattered, the loop is unrolled, so that every slot's address is a constant.
        """
        code = self._code
        width = min(_MAX_ELEMENT_LANES, 1 << step.size.bit_length() - 1)
        starts = np.arange(0, step.size, width).clip(max=step.size - width)

        def store_from(i: str) -> None:
            x = self._evaluate(step.value, i, width).astype(step.dtype)
            self._store(x, self._slot_address(slots, i))

        if any(map(self._is_scattered, step.value.walk())):
            for start in starts:
                store_from(str(start))
        else:
            with code.loop(len(starts)) as vector:
                store_from(self._integer_at(starts, vector))

    def _load_one_by_one(self, dtype: np.dtype, slots: np.ndarray) -> Lanes:
        """Load one row's element from each of these slots, into the lanes of a vector."""
        code = self._code
        vector = code.constant(0, dtype, len(slots))
        for lane, slot in enumerate(slots):
            x = self._load(dtype, self._slot_address(slot[None], "0"))
            scalar = code.let(f"extractelement {x}, i32 0")
            inserted = code.let(f"insertelement {vector}, {TYPES[dtype]} {scalar}, i32 {lane}")
            vector = Lanes(code, inserted, dtype, len(slots))
        return vector

    def _evaluate(self, value: Value, i: str, width: int | None = None) -> Lanes:
        """Emit an expression tree, and return its element at flat index `i`.

        With a `width`, return that many elements from `i` on, of a store that `_suits_vectors`.
        """
        code, dtype, array = self._code, value.dtype, value.array.ravel()
        operands = [self._evaluate(operand, i, width) for operand in value.operands]
        match value.kind:
            case kinds.SLOTS if width and self._is_scattered(value):
                return self._load_one_by_one(dtype, array[int(i) : int(i) + width])
            case kinds.SLOTS if width and (array == array[0]).all():
                x = self._load(dtype, self._slot_address(array, i))
                return code.splat(code.let(f"extractelement {x}, i32 0"), dtype, width)
            case kinds.SLOTS:
                return self._load(dtype, self._slot_address(array, i), width)
            case kinds.CONSTANT if (array == array[0]).all():
                return code.constant(array[0], dtype, width)
            case kinds.CONSTANT if width:
                start = self._element_address(dtype, self._constant_address(array), i)
                return self._load(dtype, start, width)
            case kinds.CONSTANT:
                return code.splat(self._load_constant(array, i), dtype)
            case kinds.INPUT:
                number, n_columns = value.detail
                column = self._integer_at(array, i)
                start, indices = self._column_in_array(number, n_columns, column)
                if width:
                    first = code.let(f"extractelement {indices}, i32 0")
                    return self._load(dtype, self._element_address(dtype, start, first), width)
                return self._gather(dtype, start, indices)
            case kinds.INDEX:
                return self._check_index(operands[0], value.detail)
            case kinds.LOOK_UP:
                return self._gather(dtype, self._constant_address(value.detail), operands[0])
            case kinds.PICK:
                # The slots are consecutive, and each holds one element for each lane.
                indices = operands[0] * code.width + self._lane_numbers(INT32)
                first = self._slot_address(value.detail.ravel()[:1], "0")
                return self._gather(dtype, first, indices)
            case "Cast":
                return operands[0].astype(dtype)
        return FORMULAS[value.kind](*operands)

    def _check_index(self, indices: Lanes, length: int) -> Lanes:
        """Emit a bounds check, which flags an index that is out of range and replaces it by 0.

        A negative index counts from the end.
        """
        indices = indices.mask(indices < 0, indices + length)
        is_out_of_range = indices.binary("", "icmp uge", length)
        self._store(self._load(BOOL, "%scratch") | is_out_of_range, "%scratch")
        return indices.mask(is_out_of_range, 0).astype(INT32)

    def _reduce(self, step: Instruction, result_index: str) -> Lanes:
        """Emit the inner loop of a reduction, over row `result_index` of its operand's matrix."""
        code, value = self._code, step.value
        length = value.shape[1]
        lowest = -np.inf if value.dtype.kind == "f" else np.iinfo(value.dtype).min
        highest = -(lowest + 1)
        identity = {"Add": 0, "Min": highest}.get(step.kind, lowest)
        carried = [code.constant(identity, value.dtype)]
        if step.kind == "ArgMax":
            carried.append(code.constant(0, INT32))
        first = code.let(f"mul i64 {result_index}, {length}")
        with code.loop(length, carried) as i:
            x = self._evaluate(value, code.let(f"add i64 {first}, {i}"))
            if step.kind == "ArgMax":
                best, best_index = carried
                index = code.splat(code.let(f"trunc i64 {i} to i32"), INT32)
                carried[0] = best.at_least(x)
                carried[1] = best_index.mask(x > best, index)
            else:
                carried[0] = FORMULAS[step.kind](carried[0], x)
        return carried[-1].astype(step.dtype)

    def _multiply(self, step: Instruction) -> None:
        """Emit a matrix product, one block of output columns at a time.

        Each column of a block has an accumulator, whose lanes are the rows. If a tile has only one
        row, there is one accumulator, whose lanes are the block's columns. Its time goes to loading
        weights, so the inputs that a ReLU has set to 0, about half, are then skipped.
        """
        code, dtype, weights = self._code, step.dtype, step.weights
        assert weights is not None
        n_in, n_out = weights.shape
        is_one_row = code.width == 1
        max_columns = DENSE_BLOCK if is_one_row else self._n_accumulators * 4 // dtype.itemsize
        block_size = 1 << (min(max_columns, n_out) - 1).bit_length()  # The next power of two.
        n_sums, width = (1, block_size) if is_one_row else (block_size, code.width)
        padded = np.pad(weights, [(0, 0), (0, -n_out % block_size)])
        blocks = padded.reshape(n_in, -1, block_size).swapaxes(0, 1)
        slots = np.arange(step.first, step.first + len(blocks) * block_size).reshape(-1, block_size)
        skips_zeros = is_one_row and self._rectified.issuperset(step.value.array.ravel().tolist())
        n_terms, nonzero = self._find_nonzero(step.value) if skips_zeros else (n_in, None)
        with code.loop(len(blocks)) as block:
            sums = [code.constant(0, dtype, width)] * n_sums
            first = code.let(f"mul i64 {block}, {n_in}")
            with code.loop(n_terms, sums) as term:
                i = self._load_scalar(INT64, nonzero, term) if nonzero else term
                x = self._evaluate(step.value, i)
                row_index = code.let(f"add i64 {first}, {i}")
                offset = code.let(f"mul i64 {row_index}, {block_size}")
                table = self._constant_address(blocks)
                row = code.let(f"getelementptr {TYPES[dtype]}, ptr {table}, i64 {offset}")
                if is_one_row:
                    x = code.splat(code.let(f"extractelement {x}, i32 0"), dtype, block_size)
                    factors = [self._load(dtype, row, block_size)]
                else:
                    factors = [
                        code.splat(self._load_scalar(dtype, row, k), dtype)
                        for k in range(block_size)
                    ]
                for k, factor in enumerate(factors):
                    sums[k] = x.intrinsic("fmuladd", factor, sums[k])
            for k, total in enumerate(sums):
                self._store(total, self._slot_address(slots[:, k], block))

    def _find_nonzero(self, value: Value) -> tuple[str, str]:
        """Emit a list of the indices at which one row is not 0, and return its length and address.

        The list is never empty, since a loop runs at least once: it may hold the index of a 0.
        """
        code = self._code
        indices = code.allocate(f"[{value.array.size} x i64]")
        count = [code.constant(0, INT64)]
        with code.loop(value.array.size, count) as i:
            end = code.let(f"extractelement {count[0]}, i32 0")
            code.do(f"store i64 {i}, ptr {self._element_address(INT64, indices, end)}")
            count[0] += self._evaluate(value, i).astype(BOOL).astype(INT64)
        return code.let(f"extractelement {count[0].at_least(1)}, i32 0"), indices

    def _slot_address(self, slots: np.ndarray, i: str) -> str:
        """Return the address of `slots[i]` in the scratch buffer."""
        offset = self._integer_at(self._slot_offsets[slots], i)
        return self._code.let(f"getelementptr i8, ptr %scratch, i64 {offset}")

    def _integer_at(self, numbers: np.ndarray, i: str) -> str:
        """Return `numbers[i]`: computed if they are evenly spaced, and else loaded from a table."""
        code = self._code
        strides = np.diff(numbers)
        if not strides.any():
            return str(numbers[0])
        if (strides == strides[0]).all():
            scaled = code.let(f"mul i64 {i}, {strides[0]}")
            return code.let(f"add i64 {scaled}, {numbers[0]}")
        loaded = self._load_constant(numbers.astype(np.int32), i)
        return code.let(f"zext i32 {loaded} to i64")

    def _constant_address(self, array: np.ndarray) -> str:
        offset = self._constants.offset_of(array)
        return self._code.let(f"getelementptr i8, ptr %constants, i64 {offset}")

    def _element_address(self, dtype: np.dtype, start: str, i: str | int) -> str:
        return self._code.let(f"getelementptr {TYPES[dtype]}, ptr {start}, i64 {i}")

    def _load_constant(self, array: np.ndarray, i: str) -> str:
        return self._load_scalar(array.dtype, self._constant_address(array), i)

    def _load_scalar(self, dtype: np.dtype, start: str, i: str | int) -> str:
        address = self._element_address(dtype, start, i)
        return self._code.let(f"load {TYPES[dtype]}, ptr {address}")

    def _column_in_array(self, number: int, width: int, column: str) -> tuple[str, Lanes]:
        """Return an array's address, and each lane's flat index for one of its `width` columns.

        `number` counts through the inputs, and then the output.
        """
        code = self._code
        address = code.let(f"getelementptr ptr, ptr %arrays, i64 {number}")
        first = code.splat(code.let(f"mul i64 {self._tile}, {code.width}"), INT64)
        rows = (first + self._lane_numbers(INT64)).at_most(code.splat("%n", INT64) - 1)
        return code.let(f"load ptr, ptr {address}"), rows * width + code.splat(column, INT64)

    def _lane_numbers(self, dtype: np.dtype) -> Lanes:
        numbers = ",".join(f"{TYPES[dtype]} {lane}" for lane in range(self._code.width))
        return Lanes(self._code, f"<{numbers}>", dtype, self._code.width)

    def _gather(self, dtype: np.dtype, start: str, indices: Lanes) -> Lanes:
        """Load `start[index]` for each lane's index."""
        code = self._code
        memory_type, suffix = _memory_type(code.constant(0, dtype))
        name = f"masked.gather.{suffix}.v{code.width}p0"
        addresses = self._lane_addresses(dtype, start, indices)
        loaded = code.let(code.call(memory_type, name, *addresses, (memory_type, "poison")))
        return self._from_memory(dtype, loaded, code.width)

    def _scatter(self, x: Lanes, start: str, indices: Lanes) -> None:
        """Store each lane of `x` at `start[index]`."""
        name = f"masked.scatter.{x.suffix}.v{x.width}p0"
        addresses = self._lane_addresses(x.dtype, start, indices)
        self._code.do(self._code.call("void", name, (x.type, x.name), *addresses))

    def _lane_addresses(self, dtype: np.dtype, start: str, indices: Lanes) -> list[tuple[str, str]]:
        """Return a gather's or scatter's arguments: the addresses, their alignment and a mask."""
        code = self._code
        all_lanes = code.constant(True, BOOL)
        element_type = "i8" if dtype == BOOL else TYPES[dtype]
        addresses = code.let(f"getelementptr {element_type}, ptr {start}, {indices}")
        alignment = ("i32", str(dtype.itemsize))
        return [(f"<{code.width} x ptr>", addresses), alignment, (all_lanes.type, all_lanes.name)]

    def _load(self, dtype: np.dtype, address: str, width: int | None = None) -> Lanes:
        zero = self._code.constant(0, dtype, width)
        memory_type, _ = _memory_type(zero)
        loaded = self._code.let(f"load {memory_type}, ptr {address}, align {dtype.itemsize}")
        return self._from_memory(dtype, loaded, zero.width)

    def _from_memory(self, dtype: np.dtype, name: str, width: int) -> Lanes:
        """Return a loaded vector as `Lanes`. Booleans are converted from bytes to bits."""
        if dtype == BOOL:
            name = self._code.let(f"icmp ne <{width} x i8> {name}, zeroinitializer")
        return Lanes(self._code, name, dtype, width)

    def _store(self, x: Lanes, address: str) -> None:
        memory_type = _memory_type(x)[0]
        name = self._code.let(f"zext {x} to {memory_type}") if x.dtype == BOOL else x.name
        self._code.do(f"store {memory_type} {name}, ptr {address}, align {x.dtype.itemsize}")


def _memory_type(x: Lanes) -> tuple[str, str]:
    """Return a vector's type in memory, and its intrinsic suffix. A boolean takes a byte there."""
    return (f"<{x.width} x i8>", f"v{x.width}i8") if x.dtype == BOOL else (x.type, x.suffix)
