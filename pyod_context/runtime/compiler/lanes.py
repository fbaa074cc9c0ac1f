"""A small builder of LLVM IR as text, for vectors that have one lane for each row.

`Code` collects a function's instructions. `Lanes` is a vector value, whose Python operators emit
more of them. `FORMULAS` implements ONNX's elementwise operators on such values. `loops.py`
generates a plan's code with these three.
"""

import math
import operator
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partialmethod
from itertools import count
from typing import Any

import numpy as np

BOOL = np.dtype(bool)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

TYPES = {BOOL: "i1", INT32: "i32", INT64: "i64", FLOAT32: "float", FLOAT64: "double"}
"""LLVM's name for each type that the compiler supports."""

_N_EXP_TERMS = {FLOAT32: 8, FLOAT64: 14}
"""The number of terms that the series in `exp` needs to reach each type's last digit."""

_N_LOG_TERMS = {FLOAT32: 5, FLOAT64: 10}
"""The number of terms that the series in `log` needs to reach each type's last digit."""

_LOG_2_PARTS = 0.693359375, -2.121944400546905827679e-4
"""Two floats that add up to ln 2.

The first has so few bits that its product with an exponent is exact.
"""


class Code:
    """An LLVM function under construction, whose vectors have `width` lanes by default.

    `lines` holds its body, and `declared` the declarations of the intrinsics that it calls.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.lines: list[str] = []
        self.declared: set[str] = set()
        self._allocations: list[str] = []
        self._numbers = count()
        self._block = "entry"
        self._available: dict[str, str] = {}  # The results that `let` may reuse, by instruction.

    def let(self, instruction: str) -> str:
        """Emit an instruction without side effects, and return the name of its result.

        An identical instruction since the last store or branch is reused.
        """
        if instruction not in self._available:
            self._available[instruction] = name = f"%v{next(self._numbers)}"
            self.lines.append(f"{name} = {instruction}")
        return self._available[instruction]

    def do(self, instruction: str) -> None:
        """Emit a store or a branch. No earlier result is reused, since a load may then differ."""
        self.lines.append(instruction)
        self._available = {}

    def allocate(self, llvm_type: str) -> str:
        """Reserve a variable of this type on the function's stack, and return its address."""
        name = f"%v{next(self._numbers)}"
        self._allocations.append(f"{name} = alloca {llvm_type}")
        return name

    def body(self) -> str:
        """Return the text of all instructions so far."""
        return "\n".join([*self._allocations, *self.lines])

    def call(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        """Declare an intrinsic, and return the text of a call to it for `let` or `do`.

        `result` is its return type, and each argument is a type and a value.
        """
        self.declared.add(f"declare {result} @llvm.{name}({', '.join(t for t, _ in arguments)})")
        return f"call {result} @llvm.{name}({', '.join(map(' '.join, arguments))})"

    def constant(self, value: Any, dtype: np.dtype, width: int | None = None) -> "Lanes":
        """Return a vector with a compile-time constant in every lane."""
        text = str(int(value)) if dtype.kind != "f" else float_literal(float(dtype.type(value)))
        return Lanes(self, f"splat ({TYPES[dtype]} {text})", dtype, width or self.width)

    def splat(self, scalar: str, dtype: np.dtype, width: int | None = None) -> "Lanes":
        """Return a vector with a run-time scalar in every lane."""
        zero = self.constant(0, dtype, width)
        first = zero.emit(f"insertelement {zero.type} poison, {TYPES[dtype]} {scalar}, i32 0")
        return zero.emit(f"shufflevector {first}, {first}, <{zero.width} x i32> zeroinitializer")

    @contextmanager
    def loop(self, n: int | str, carried: "list[Lanes] | None" = None) -> Iterator[str]:
        """Emit a loop of `n` iterations, at least one, around a `with` block. Yield its counter.

        `carried` lists the loop-carried vectors. It holds their initial values on entry, and
        their phi nodes inside the block, which must replace each with its next value. Those are
        the final values after the loop.
        """
        if n == 1:
            yield "0"
            return
        before = self._block
        head = self.new_label()
        carried = carried or []
        self.start_block(f"br label %{head}", head)
        phi_line = len(self.lines)
        initial = [*carried]
        carried[:] = [x.with_name(f"%{head}.{number}") for number, x in enumerate(initial)]
        yield f"%{head}.i"
        next_i = self.let(f"add nuw nsw i64 %{head}.i, 1")
        phis = [f"%{head}.i = phi i64 [0, %{before}], [{next_i}, %{self._block}]"]
        for number, (start, end) in enumerate(zip(initial, carried, strict=True)):
            sources = f"[{start.name}, %{before}], [{end.name}, %{self._block}]"
            phis.append(f"%{head}.{number} = phi {start.type} {sources}")
        self.lines[phi_line:phi_line] = phis
        is_done = self.let(f"icmp eq i64 {next_i}, {n}")
        self.start_block(f"br i1 {is_done}, label %{head}.end, label %{head}", f"{head}.end")

    def new_label(self) -> str:
        """Return a name that nothing else in the function has."""
        return f"b{next(self._numbers)}"

    def start_block(self, branch: str, block: str) -> None:
        """End the current block with the instruction `branch`, and begin the one named `block`."""
        self.do(f"{branch}\n{block}:")
        self._block = block


@dataclass(frozen=True)
class Lanes:
    """An LLVM vector value. Its operators emit instructions into `code`.

    `name` is a register or a literal, and `str` gives the typed operand, as in `<8 x float> %v3`.
    A Python number as the other operand becomes a constant vector of the same type.
    """

    code: Code
    name: str
    dtype: np.dtype
    width: int

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return f"<{self.width} x {TYPES[self.dtype]}>"

    @property
    def suffix(self) -> str:
        """The suffix that selects an intrinsic's overload for this type, such as `v8f32`."""
        return f"v{self.width}{self.dtype.kind}{8 * self.dtype.itemsize}"

    def with_name(self, name: str, dtype: np.dtype | None = None) -> "Lanes":
        """Return the vector called `name`, of this width and by default of this type."""
        return Lanes(self.code, name, self.dtype if dtype is None else dtype, self.width)

    def emit(self, instruction: str, dtype: np.dtype | None = None) -> "Lanes":
        """Emit an instruction whose result has this width, and by default this type."""
        return self.with_name(self.code.let(instruction), dtype)

    def coerce(self, other: Any) -> "Lanes":
        """Return a number as a constant vector of this type, and a vector unchanged."""
        is_number = not isinstance(other, Lanes)
        return self.code.constant(other, self.dtype, self.width) if is_number else other

    def binary(self, for_floats: str, for_integers: str, other: Any) -> "Lanes":
        """Emit whichever of two opcodes suits this type. A comparison gives booleans."""
        name = for_floats if self.dtype.kind == "f" else for_integers
        return self.emit(
            f"{name} {self}, {self.coerce(other).name}", BOOL if "cmp" in name else None
        )

    def intrinsic(self, name: str, *others: Any) -> "Lanes":
        """Call an LLVM intrinsic whose arguments and result all have this type."""
        arguments = ((x.type, x.name) for x in (self, *map(self.coerce, others)))
        return self.emit(self.code.call(self.type, f"{name}.{self.suffix}", *arguments))

    def convert(self, opcode: str, dtype: np.dtype) -> "Lanes":
        return self.emit(f"{opcode} {self} to {self.with_name('', dtype).type}", dtype)

    def astype(self, dtype: np.dtype) -> "Lanes":
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.binary("fcmp une", "icmp ne", 0)
        is_wider = dtype.itemsize > self.dtype.itemsize
        opcodes = {"bi": "zext", "bf": "uitofp", "if": "sitofp", "fi": "fptosi"}
        if is_wider:
            opcodes |= {"ii": "sext", "ff": "fpext"}
        else:
            opcodes |= {"ii": "trunc", "ff": "fptrunc"}
        opcode = opcodes[self.dtype.kind + dtype.kind]
        cast = self.convert(opcode, dtype)
        # A float that is out of range gives poison, which would defeat an index's bounds check.
        return cast.emit(f"freeze {cast}") if opcode == "fptosi" else cast

    def where(self, condition: "Lanes", other: Any) -> "Lanes":
        """Keep the lanes where the condition holds, and take `other` elsewhere, as in pandas."""
        return self.emit(f"select {condition}, {self}, {self.coerce(other)}")

    def mask(self, condition: "Lanes", other: Any) -> "Lanes":
        """Take `other` where the condition holds, and keep the lanes elsewhere, as in pandas."""
        return self.coerce(other).where(condition, self)

    def at_least(self, low: Any) -> "Lanes":
        return self.mask(self < low, low)

    def at_most(self, high: Any) -> "Lanes":
        return self.mask(self > high, high)

    def is_nan(self) -> "Lanes":
        return self.binary("fcmp uno", "icmp ne", self)

    # The opcode "unsupported" fails to parse, which leaves the graph to ONNX Runtime. Integer
    # division is among those, since dividing by 0 would crash the process.
    __add__ = partialmethod(binary, "fadd", "add")
    __sub__ = partialmethod(binary, "fsub", "sub")
    __mul__ = partialmethod(binary, "fmul", "mul")
    __truediv__ = partialmethod(binary, "fdiv", "unsupported")
    __lt__ = partialmethod(binary, "fcmp olt", "icmp slt")
    __le__ = partialmethod(binary, "fcmp ole", "icmp sle")
    __gt__ = partialmethod(binary, "fcmp ogt", "icmp sgt")
    __and__ = partialmethod(binary, "unsupported", "and")
    __or__ = partialmethod(binary, "unsupported", "or")
    __lshift__ = partialmethod(binary, "unsupported", "shl")
    __rshift__ = partialmethod(binary, "unsupported", "ashr")
    equals = partialmethod(binary, "fcmp oeq", "icmp eq")


def exp(x: Lanes) -> Lanes:
    """Emit exp(x) as 2^n exp(r), where r = x - n log 2 is small enough for a Taylor series.

    A result near the smallest normal number, or below it, is flushed to 0.
    """
    info = np.finfo(x.dtype)
    integers = np.dtype(f"i{x.dtype.itemsize}")
    x = x.at_least(info.minexp * math.log(2)).at_most((info.maxexp + 1) * math.log(2))
    # Adding this rounds to an integer, and leaves the biased exponent of 2^(n - 1) in the low bits.
    shifter = 1.5 * 2**info.nmant - info.minexp
    rounded = x.intrinsic("fmuladd", 1 / math.log(2), shifter)
    n = rounded - shifter
    for part in _LOG_2_PARTS:
        x = n.intrinsic("fmuladd", -part, x)
    half_power = (rounded.convert("bitcast", integers) << info.nmant).convert("bitcast", x.dtype)
    coefficients = [2 / math.factorial(k) for k in range(_N_EXP_TERMS[x.dtype])]
    return _polynomial(x, coefficients) * half_power


def log(x: Lanes) -> Lanes:
    """Emit log(x) as n log 2 + 2 artanh((m - 1) / (m + 1)), where x = 2^n m with m near 1."""
    info = np.finfo(x.dtype)
    integers = np.dtype(f"i{x.dtype.itemsize}")
    is_subnormal = x < info.smallest_normal
    bits = x.mask(is_subnormal, x * 2**info.nmant).convert("bitcast", integers)
    exponent = (bits - np.array(0.5**0.5, x.dtype).view(integers)) >> info.nmant
    m = (bits - (exponent << info.nmant)).convert("bitcast", x.dtype)
    n = exponent.astype(INT32).astype(x.dtype)
    ratio = (m - 1) / (m + 1)
    coefficients = [2 / (2 * k + 1) for k in range(_N_LOG_TERMS[x.dtype])]
    log_m = ratio * _polynomial(ratio * ratio, coefficients)
    result = n.mask(is_subnormal, n - info.nmant).intrinsic("fmuladd", math.log(2), log_m)
    return result.where(x < np.inf, x).mask(x.equals(0), -np.inf).mask(x < 0, np.nan)


def _polynomial(x: Lanes, coefficients: list[float]) -> Lanes:
    """Emit a polynomial by Horner's rule. The constant coefficient comes first."""
    total = x.coerce(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.intrinsic("fmuladd", x, coefficient)
    return total


def _abs(x: Lanes) -> Lanes:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else x.mask(x < 0, x * -1)


def float_literal(number: float) -> str:
    """Return LLVM's exact spelling of a float of either width: its float64 bits in hex."""
    return "0x" + struct.pack(">d", number).hex()


FORMULAS: dict[str, Callable[..., Lanes]] = {
    "Abs": _abs,
    "Add": operator.add,
    "And": operator.and_,
    "Div": operator.truediv,
    "Equal": Lanes.equals,
    "Exp": exp,
    "Floor": lambda x: x.intrinsic("floor"),
    "Greater": operator.gt,
    "IsNaN": Lanes.is_nan,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Log": log,
    "Max": lambda a, b: a.at_least(b).mask(b.is_nan(), b),
    "Min": lambda a, b: a.at_most(b).mask(b.is_nan(), b),
    "Mul": operator.mul,
    "Neg": lambda x: x * -1,
    "Not": lambda x: x.equals(False),
    "Or": operator.or_,
    "Relu": lambda x: x.at_least(0),
    "Sign": lambda x: x.mask(x > 0, 1).mask(x < 0, -1),
    "Softplus": lambda x: x.at_least(0) + log(exp(_abs(x) * -1) + 1),
    "Sqrt": lambda x: x.intrinsic("sqrt"),
    "Sub": operator.sub,
    "Where": lambda condition, a, b: a.where(condition, b),
}
"""The code for each elementwise operator, by its ONNX name. NaN propagates as it does in NumPy."""
