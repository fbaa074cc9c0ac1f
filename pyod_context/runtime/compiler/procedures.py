"""Compile a Python function that works on ctypes structures to machine code.

History looks up keys and notes pauses with loops and branches, which a graph cannot express. That
code is written once, in a small subset of Python. It runs as it stands where machine code cannot,
and this module translates its syntax tree to LLVM IR. The subset has:

- Floats, booleans and unsigned 64-bit integers. Only machine code wraps around, so an integer must
  never be negative, and a product that may overflow must be masked.
- Pointers, and structures whose fields are `c_uint64`, `c_double` or pointers. Indices are not
  checked, so the caller must reserve enough room.
- Assignments to a single target, `if`, `while`, `return`, and `for` over a `range(n)` or a tuple.
  A variable keeps the type of its first value.
- Global constants, `math.isnan`, and calls with positional arguments to other such functions and
  to methods of structures. All calls are inlined.
"""

import ast
import inspect
import math
import textwrap
from collections.abc import Callable
from ctypes import POINTER, Structure, c_bool, c_double, c_uint64, sizeof
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from pyod_context.runtime.compiler.lanes import Code, float_literal
from pyod_context.runtime.compiler.plan import UnsupportedError, address_of, as_unsupported
from pyod_context.runtime.compiler.targets import compile_for_host

_TYPES = {c_bool: "i1", c_uint64: "i64", c_double: "double"}
"""LLVM's name for each type of number. All other values are pointers."""

_OPCODES: dict[type, tuple[str, str | None]] = {
    ast.Add: ("add", "fadd"),
    ast.Sub: ("sub", "fsub"),
    ast.Mult: ("mul", "fmul"),
    ast.BitAnd: ("and", None),
    ast.BitXor: ("xor", None),
    ast.RShift: ("lshr", None),
    ast.Eq: ("icmp eq", "fcmp oeq"),
    ast.NotEq: ("icmp ne", "fcmp une"),
    ast.Lt: ("icmp ult", "fcmp olt"),
    ast.LtE: ("icmp ule", "fcmp ole"),
    ast.Gt: ("icmp ugt", "fcmp ogt"),
}
"""LLVM's instruction for each binary operator: on integers, and on floats."""


def pointer_to(array: np.ndarray, element: Any) -> Any:
    """Return a C-ordered array as a value for a pointer field, which then keeps the array alive."""
    view = (element * 0).from_address(address_of(array))
    view.owner = array
    return view


def grown(array: np.ndarray, n_used: int, n_more: int) -> np.ndarray:
    """Return the array if it has room for `n_more` rows, or else a longer copy of its used rows."""
    if n_used + n_more <= len(array):
        return array
    longer = np.empty((2 * n_used + n_more, *array.shape[1:]), array.dtype)
    longer[:n_used] = array[:n_used]
    return longer


class Procedure(NamedTuple):
    """The `address` of a compiled function, and the execution engine that owns its code."""

    address: int
    engine: Any


@cache
def compile_procedure(function: Callable, *parameters: Any) -> Procedure:
    """Compile a function whose parameters have these ctypes types, or raise `UnsupportedError`.

    A structure is passed by its address.
    """
    with as_unsupported():
        code = Code(1)
        arguments = [_Scalar(f"%p{k}", _as_value(kind)) for k, kind in enumerate(parameters)]
        result = _Inliner(code, function).inline(arguments)
        assert result
        head = f"define {result.type} @run({', '.join(map(str, arguments))}) {{"
        text = "\n".join([head, code.body(), f"ret {result}", "}"])
        engine = compile_for_host(text, has_variables=True)
        return Procedure(engine.get_function_address("run"), engine)


class _Scalar(NamedTuple):
    """An LLVM register or literal, and its ctypes type. `str` gives the typed operand."""

    name: str
    kind: Any

    @property
    def type(self) -> str:
        return _TYPES.get(self.kind, "ptr")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class _Place(NamedTuple):
    """The address of a variable, a field or an element, and the ctypes type of what is there."""

    address: str
    kind: Any


class _Inliner:
    """Emits one call of a function into `code`."""

    def __init__(self, code: Code, function: Callable) -> None:
        self._code = code
        self._function = function
        self._variables: dict[str, _Place] = {}
        self._exit = code.new_label()

    def inline(self, arguments: list[_Scalar]) -> _Scalar | None:
        """Emit the function's body, and return its result if it has one."""
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(self._function))).body
        assert isinstance(definition, ast.FunctionDef)
        for parameter, argument in zip(definition.args.args, arguments, strict=True):
            self._set(parameter.arg, argument)
        self._block(definition.body)
        self._jump(self._exit, then=self._exit)
        return self._load(self._variables["return"]) if "return" in self._variables else None

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant()):  # This is a docstring.
                pass
            case ast.Expr(ast.Call() as call):
                self._call(call)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, operator, value):
                self._assign(target, self._value(ast.BinOp(target, operator, value)))
            case ast.If(test, body, otherwise):
                self._choose(test, partial(self._block, body), partial(self._block, otherwise))
            case ast.While(test, body, []):
                self._repeat(lambda: self._value(test), partial(self._block, body))
            case ast.For(target, ast.Tuple(elements), body, []):
                for element in [*map(self._value, elements)]:
                    self._assign(target, element)
                    self._block(body)
            case ast.For(ast.Name() as index, ast.Call(ast.Name("range"), [stop]), body, []):
                limit = self._value(stop)
                increment = ast.AugAssign(index, ast.Add(), ast.Constant(1))
                self._assign(index, _constant(0))
                self._repeat(
                    lambda: self._binary(ast.Lt(), self._value(index), limit),
                    partial(self._block, [*body, increment]),
                )
            case ast.Return(value):
                if value:
                    self._set("return", self._value(value))
                self._jump(self._exit, then=self._code.new_label())
            case _:
                raise UnsupportedError(f"it has the statement {ast.unparse(node)}")

    def _value(self, node: ast.expr) -> _Scalar:
        """Emit an expression, and return its value."""
        if self._is_global(node):
            return _constant(self._evaluate(node))
        match node:
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._load(self._place(node))
            case ast.BinOp(left, operator, right):
                return self._binary(operator, self._value(left), self._value(right))
            case ast.Compare(left, [operator], [right]):
                return self._binary(operator, self._value(left), self._value(right))
            case ast.Compare(left, [operator, *operators], [middle, *others]):
                head = ast.Compare(left, [operator], [middle])
                tail = ast.Compare(middle, operators, others)
                return self._value(ast.BoolOp(ast.And(), [head, tail]))
            case ast.UnaryOp(ast.Not(), operand):
                return self._value(ast.IfExp(operand, ast.Constant(False), ast.Constant(True)))
            case ast.BoolOp(_, [only]):
                return self._truth(self._value(only))
            case ast.BoolOp(ast.And() as operator, [first, *others]):
                rest = ast.BoolOp(operator, others)
                return self._value(ast.IfExp(first, rest, ast.Constant(False)))
            case ast.BoolOp(ast.Or() as operator, [first, *others]):
                rest = ast.BoolOp(operator, others)
                return self._value(ast.IfExp(first, ast.Constant(True), rest))
            case ast.IfExp(test, chosen, otherwise):
                name = self._code.new_label()
                self._choose(
                    test,
                    lambda: self._set(name, self._value(chosen)),
                    lambda: self._set(name, self._value(otherwise)),
                )
                return self._load(self._variables[name])
            case ast.Call() if result := self._call(node):
                return result
        raise UnsupportedError(f"it has the expression {ast.unparse(node)}")

    def _call(self, node: ast.Call) -> _Scalar | None:
        arguments = [*map(self._value, node.args)]
        if isinstance(node.func, ast.Attribute) and not self._is_global(node.func):
            receiver = self._value(node.func.value)
            function = getattr(receiver.kind._type_, node.func.attr)
            arguments.insert(0, receiver)
        else:
            function = self._evaluate(node.func)
        if function is math.isnan:
            return self._binary(ast.NotEq(), *2 * arguments)
        return _Inliner(self._code, function).inline(arguments)

    def _is_global(self, node: ast.expr) -> bool:
        """Return whether an expression reads no variable and calls nothing."""
        return not any(
            isinstance(part, ast.Call) or getattr(part, "id", None) in self._variables
            for part in ast.walk(node)
        )

    def _evaluate(self, node: ast.expr) -> Any:
        """Return the value of an expression that `_is_global`."""
        return eval(ast.unparse(node), self._function.__globals__)

    def _binary(self, operator: ast.AST, left: _Scalar, right: _Scalar) -> _Scalar:
        kind = c_double if c_double in (left.kind, right.kind) else c_uint64
        opcode = _OPCODES[type(operator)][kind is c_double]
        left, right = self._converted(left, kind), self._converted(right, kind)
        result = self._code.let(f"{opcode} {left}, {right.name}")
        return _Scalar(result, c_bool if isinstance(operator, ast.cmpop) else kind)

    def _converted(self, value: _Scalar, kind: Any) -> _Scalar:
        """Widen a boolean or an integer. LLVM refuses any other conversion."""
        if value.kind is kind:
            return value
        opcode = "uitofp" if kind is c_double else "zext"
        return _Scalar(self._code.let(f"{opcode} {value} to {_TYPES[kind]}"), kind)

    def _truth(self, value: _Scalar) -> _Scalar:
        if value.kind in _TYPES:
            return self._binary(ast.NotEq(), value, _constant(0))
        return _Scalar(self._code.let(f"icmp ne {value}, null"), c_bool)

    def _place(self, node: ast.expr) -> _Place:
        match node:
            case ast.Name(name):
                return self._variables[name]
            case ast.Attribute(owner, name):
                pointer = self._value(owner)
                structure = pointer.kind._type_
                offset = getattr(structure, name).offset
                address = self._code.let(f"getelementptr i8, {pointer}, i64 {offset}")
                return _Place(address, dict(structure._fields_)[name])
            case ast.Subscript(array, index):
                pointer = self._value(array)
                element = pointer.kind._type_
                size = sizeof(element)
                position = self._converted(self._value(index), c_uint64)
                address = self._code.let(f"getelementptr [{size} x i8], {pointer}, {position}")
                return _Place(address, element)
        raise UnsupportedError(f"it assigns to {ast.unparse(node)}")

    def _load(self, place: _Place) -> _Scalar:
        """Return the value at a place. The value of a structure is its address."""
        value = _Scalar(place.address, _as_value(place.kind))
        if value.kind is not place.kind:
            return value
        return _Scalar(self._code.let(f"load {value.type}, ptr {place.address}"), place.kind)

    def _assign(self, target: ast.expr, value: _Scalar) -> None:
        if isinstance(target, ast.Name):
            self._set(target.id, value)
        else:
            self._store(self._place(target), value)

    def _set(self, name: str, value: _Scalar) -> None:
        """Assign to a variable, which is allocated on first use."""
        if name not in self._variables:
            self._variables[name] = _Place(self._code.allocate(value.type), value.kind)
        self._store(self._variables[name], value)

    def _store(self, place: _Place, value: _Scalar) -> None:
        self._code.do(f"store {self._converted(value, place.kind)}, ptr {place.address}")

    def _choose(self, test: ast.expr, if_true: Callable, if_false: Callable) -> None:
        """Emit a branch. Each of the two functions emits one of its arms."""
        otherwise, end = self._code.new_label(), self._code.new_label()
        self._jump_unless(self._value(test), otherwise)
        if_true()
        self._jump(end, then=otherwise)
        if_false()
        self._jump(end, then=end)

    def _repeat(self, test: Callable[[], _Scalar], body: Callable) -> None:
        """Emit a `while` loop. The two functions emit its condition and its body."""
        head, end = self._code.new_label(), self._code.new_label()
        self._jump(head, then=head)
        self._jump_unless(test(), end)
        body()
        self._jump(head, then=end)

    def _jump(self, label: str, *, then: str) -> None:
        """End the current block with a jump to `label`, and begin the block `then`."""
        self._code.start_block(f"br label %{label}", then)

    def _jump_unless(self, condition: _Scalar, label: str) -> None:
        following = self._code.new_label()
        branch = f"br {self._truth(condition)}, label %{following}, label %{label}"
        self._code.start_block(branch, following)


def _as_value(kind: Any) -> Any:
    """Return the type in which a value is passed around: for a structure, a pointer to it."""
    return POINTER(kind) if issubclass(kind, Structure) else kind


def _constant(number: float) -> _Scalar:
    if isinstance(number, float):
        return _Scalar(float_literal(number), c_double)
    return _Scalar(str(int(number)), c_bool if isinstance(number, bool) else c_uint64)
