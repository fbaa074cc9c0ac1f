"""Arithmetic on vectors that have a lane for each row, written in LLVM's language."""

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

BOOL, INT32, INT64, FLOAT32, FLOAT64 = map(np.dtype, ("?", "i4", "i8", "f4", "f8"))
TYPES = {BOOL: "i1", INT32: "i32", INT64: "i64", FLOAT32: "float", FLOAT64: "double"}

_TERMS = {FLOAT32: (8, 5), FLOAT64: (14, 10)}
"""Of the series for exp and for log: as many as it takes to reach the last digit."""

_LOG_2 = 0.693359375, -2.121944400546905827679e-4
"""In two parts, of which the first has so few digits that a product with it is exact."""


class Code:
    """The body of a function, and the declarations that it needs."""

    def __init__(self, width: int) -> None:
        self.width, self.lines, self.declared = width, list[str](), set[str]()
        self._numbers, self._block, self._known = count(), "entry", dict[str, str]()

    def let(self, instruction: str) -> str:
        """Its result's name. Within a block, an instruction that comes again is not repeated."""
        if instruction not in self._known:
            self._known[instruction] = name = f"%v{next(self._numbers)}"
            self.lines.append(f"{name} = {instruction}")
        return self._known[instruction]

    def do(self, instruction: str) -> None:
        """One that writes to memory, and so may change what a load gives."""
        self.lines.append(instruction)
        self._known = {}

    def call(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        """Of an intrinsic. Each argument is a type and a value."""
        self.declared.add(f"declare {result} @llvm.{name}({', '.join(t for t, _ in arguments)})")
        return f"call {result} @llvm.{name}({', '.join(map(' '.join, arguments))})"

    def constant(self, value: Any, dtype: np.dtype, width: int | None = None) -> "Lanes":
        text = str(int(value)) if dtype.kind != "f" else _bits_of(float(dtype.type(value)))
        return Lanes(self, f"splat ({TYPES[dtype]} {text})", dtype, width or self.width)

    def spread(self, scalar: str, dtype: np.dtype, width: int | None = None) -> "Lanes":
        like = self.constant(0, dtype, width)
        first = like.like(f"insertelement {like.type} poison, {TYPES[dtype]} {scalar}, i32 0")
        return like.like(f"shufflevector {first}, {first}, <{like.width} x i32> zeroinitializer")

    @contextmanager
    def loop(self, n: int | str, carried: "list[Lanes] | None" = None) -> Iterator[str]:
        """Yield its count, which has one step or more. Each step replaces the `carried` vectors."""
        if n == 1:
            yield "0"
            return
        before, head, carried = self._block, f"b{next(self._numbers)}", carried or []
        self._start(f"br label %{head}", head)
        place, starts = len(self.lines), [*carried]
        carried[:] = [x.named(f"%{head}.{number}") for number, x in enumerate(starts)]
        yield f"%{head}.i"
        following = self.let(f"add nuw nsw i64 %{head}.i, 1")
        phis = [f"%{head}.i = phi i64 [0, %{before}], [{following}, %{self._block}]"]
        for number, (start, end) in enumerate(zip(starts, carried, strict=True)):
            sources = f"[{start.name}, %{before}], [{end.name}, %{self._block}]"
            phis.append(f"%{head}.{number} = phi {start.type} {sources}")
        self.lines[place:place] = phis
        is_done = self.let(f"icmp eq i64 {following}, {n}")
        self._start(f"br i1 {is_done}, label %{head}.end, label %{head}", f"{head}.end")

    def _start(self, branch: str, block: str) -> None:
        self.do(f"{branch}\n{block}:")
        self._block = block


@dataclass(frozen=True)
class Lanes:
    """A vector. As text, it is its type and its name. A number beside it becomes one like it."""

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
        """Of an intrinsic's name."""
        return f"v{self.width}{self.dtype.kind}{8 * self.dtype.itemsize}"

    def named(self, name: str, dtype: np.dtype | None = None) -> "Lanes":
        return Lanes(self.code, name, self.dtype if dtype is None else dtype, self.width)

    def like(self, instruction: str, dtype: np.dtype | None = None) -> "Lanes":
        return self.named(self.code.let(instruction), dtype)

    def alike(self, other: Any) -> "Lanes":
        is_number = not isinstance(other, Lanes)
        return self.code.constant(other, self.dtype, self.width) if is_number else other

    def binary(self, for_floats: str, for_integers: str, other: Any) -> "Lanes":
        name = for_floats if self.dtype.kind == "f" else for_integers
        return self.like(
            f"{name} {self}, {self.alike(other).name}", BOOL if "cmp" in name else None
        )

    def intrinsic(self, name: str, *others: Any) -> "Lanes":
        arguments = ((x.type, x.name) for x in (self, *map(self.alike, others)))
        return self.like(self.code.call(self.type, f"{name}.{self.suffix}", *arguments))

    def converted(self, how: str, dtype: np.dtype) -> "Lanes":
        return self.like(f"{how} {self} to {self.named('', dtype).type}", dtype)

    def astype(self, dtype: np.dtype) -> "Lanes":
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.binary("fcmp une", "icmp ne", 0)
        is_wider = dtype.itemsize > self.dtype.itemsize
        ways = {"bi": "zext", "bf": "uitofp", "if": "sitofp", "fi": "fptosi"}
        ways |= {"ii": "sext", "ff": "fpext"} if is_wider else {"ii": "trunc", "ff": "fptrunc"}
        cast = self.converted(how := ways[self.dtype.kind + dtype.kind], dtype)
        # A float that is out of range gives poison, which would undo the check of an index.
        return cast.like(f"freeze {cast}") if how == "fptosi" else cast

    def where(self, condition: "Lanes", other: Any) -> "Lanes":
        """As in pandas: its own lanes where the condition holds."""
        return self.like(f"select {condition}, {self}, {self.alike(other)}")

    def mask(self, condition: "Lanes", other: Any) -> "Lanes":
        return self.alike(other).where(condition, self)

    def at_least(self, low: Any) -> "Lanes":
        return self.mask(self < low, low)

    def at_most(self, high: Any) -> "Lanes":
        return self.mask(self > high, high)

    def is_nan(self) -> "Lanes":
        return self.binary("fcmp uno", "icmp ne", self)

    __add__ = partialmethod(binary, "fadd", "add")
    __sub__ = partialmethod(binary, "fsub", "sub")
    __mul__ = partialmethod(binary, "fmul", "mul")
    __truediv__ = partialmethod(binary, "fdiv", "unsupported")  # Dividing by 0 would crash.
    __lt__ = partialmethod(binary, "fcmp olt", "icmp slt")
    __le__ = partialmethod(binary, "fcmp ole", "icmp sle")
    __gt__ = partialmethod(binary, "fcmp ogt", "icmp sgt")
    __and__ = partialmethod(binary, "unsupported", "and")
    __or__ = partialmethod(binary, "unsupported", "or")
    __lshift__ = partialmethod(binary, "unsupported", "shl")
    __rshift__ = partialmethod(binary, "unsupported", "ashr")
    equals = partialmethod(binary, "fcmp oeq", "icmp eq")


def exp(x: Lanes) -> Lanes:
    """As 2^n exp(r), with a small r. A result next to the least normal number, or below, is 0."""
    info, integers = np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    x = x.at_least(info.minexp * math.log(2)).at_most((info.maxexp + 1) * math.log(2))
    # Adding so large a number rounds, and leaves the exponent of 2^(n - 1) in the low bits.
    large = 1.5 * 2**info.nmant - info.minexp
    rounded = x.intrinsic("fmuladd", 1 / math.log(2), large)
    n = rounded - large
    for part in _LOG_2:
        x = n.intrinsic("fmuladd", -part, x)
    half = (rounded.converted("bitcast", integers) << info.nmant).converted("bitcast", x.dtype)
    return _series(x, [2 / math.factorial(k) for k in range(_TERMS[x.dtype][0])]) * half


def log(x: Lanes) -> Lanes:
    """As n log 2 + 2 artanh((m - 1) / (m + 1)), where x = 2^n m with m near 1."""
    info, integers = np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    is_tiny = x < info.smallest_normal
    bits = x.mask(is_tiny, x * 2**info.nmant).converted("bitcast", integers)
    exponent = (bits - np.array(0.5**0.5, x.dtype).view(integers)) >> info.nmant
    m = (bits - (exponent << info.nmant)).converted("bitcast", x.dtype)
    n, ratio = exponent.astype(INT32).astype(x.dtype), (m - 1) / (m + 1)
    near = ratio * _series(ratio * ratio, [2 / (2 * k + 1) for k in range(_TERMS[x.dtype][1])])
    found = n.mask(is_tiny, n - info.nmant).intrinsic("fmuladd", math.log(2), near)
    return found.where(x < np.inf, x).mask(x.equals(0), -np.inf).mask(x < 0, np.nan)


def _series(x: Lanes, coefficients: list[float]) -> Lanes:
    total = x.alike(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.intrinsic("fmuladd", x, coefficient)
    return total


def _abs(x: Lanes) -> Lanes:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else x.mask(x < 0, x * -1)


def _bits_of(number: float) -> str:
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
"""By ONNX's names. NaN passes through them as it does in NumPy."""
