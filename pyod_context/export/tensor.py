"""A value in an ONNX graph, which stands in for a NumPy array."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, Union

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper

if TYPE_CHECKING:
    from pyod_context.export.graph import Graph


Operand: TypeAlias = Union["Tensor", ArrayLike]

RECORDERS: dict[Callable[..., Any], Callable[..., "Tensor"]] = {}
"""For each function of the array interface, what adds it to a graph."""

RECORDERS_32_BIT: dict[Callable[..., Any], Callable[..., "Tensor"]] = {}
"""The recorders that a 32-bit graph uses in place of those."""


class Tensor(NDArrayOperatorsMixin):
    """Rows that have yet to come. Operators and NumPy's functions add nodes to its graph.

    Other operands become the graph's constants. A tensor without a name has no columns: whatever
    is made from it has none either, and `np.hstack` drops it.
    """

    def __init__(self, graph: "Graph", name: str, dtype: DTypeLike) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    def op(
        self, operator: str, *others: Operand, dtype: DTypeLike | None = None, **attributes: Any
    ) -> "Tensor":
        """Apply an ONNX operator with this as its first input, as in `x.op("Erf")`."""
        inputs = [self, *(self.like(other) for other in others)]
        return self.graph.node(
            operator, inputs, [self.dtype if dtype is None else dtype], **attributes
        )[0]

    def like(self, value: Operand) -> "Tensor":
        return self.graph.constant(value, self.dtype)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        dtype = self.graph.stored_type(dtype)
        if self.dtype == dtype:
            return self
        if self.name in self.graph.looked_up:
            table, codes = self.graph.looked_up[self.name]
            return codes.look_up(table, dtype)
        return self.op("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    cast = astype

    def clip(self, low: float, high: float) -> "Tensor":
        return self.op("Clip", low, high)

    def reduce(self, operator: str, axis: int = -1, *, keepdims: bool = False) -> "Tensor":
        """For instance `x.reduce("Sum")` or `x.reduce("Min")`."""
        return self.op(f"Reduce{operator}", self._integers([axis]), keepdims=int(keepdims))

    def sum(self, axis: int, *, keepdims: bool = False) -> "Tensor":
        return self.reduce("Sum", axis, keepdims=keepdims)

    def max(self, axis: int, *, keepdims: bool = False) -> "Tensor":
        return self.reduce("Max", axis, keepdims=keepdims)

    def min(self, axis: int, *, keepdims: bool = False) -> "Tensor":
        return self.reduce("Min", axis, keepdims=keepdims)

    def argmax(self, axis: int) -> "Tensor":
        if not self.graph.portable:
            return self.op("ArgMax", dtype=np.int64, axis=axis, keepdims=0)
        # CUDA has no ArgMax at our opset before Runtime 1.21.
        inputs, types = [self, self._integers([1])], [self.dtype, np.int64]
        places = self.graph.node("TopK", inputs, types, axis=axis)[1]
        return places.astype(np.int64).op("Squeeze", self._integers([axis]))

    def top(self, k: int) -> "Tensor":
        """Return the indices of each row's `k` largest values, the largest first."""
        inputs, types = [self, self._integers([k])], [self.dtype, np.int64]
        return self.graph.node("TopK", inputs, types, axis=1)[1].astype(np.int64)

    def reshape(self, *shape: int) -> "Tensor":
        """Keep the rows, and give each this shape. NumPy's method takes the rows too."""
        return self.op("Reshape", self._integers([0, *shape]))

    def columns(self, places: Sequence[int] | np.ndarray) -> "Tensor":
        """x[:, places]."""
        if not len(places):
            return self.graph.no_columns(self.dtype)
        first, last = places[0], places[-1]
        step = max((last - first) // max(len(places) - 1, 1), 1)
        # The Runtime slices several times as fast as it gathers, but on WebGPU only floats.
        can_slice = self.dtype.kind == "f" or not self.graph.is_32_bit
        if can_slice and first >= 0 and list(places) == list(range(first, last + 1, step)):
            return self.op("Slice", *map(self._integers, ([first], [last + 1], [1], [step])))
        return self.op("Gather", self.graph.constant(places, np.int64), axis=1)

    def column(self, place: int) -> "Tensor":
        """x[:, place]."""
        return self.op("Gather", self.graph.constant(place, np.int64), axis=1)

    def look_up(self, table: Operand, dtype: DTypeLike) -> "Tensor":
        """table[x]."""
        found = self.graph.constant(table, dtype).op("Gather", self)
        if found.name and not isinstance(table, Tensor):
            self.graph.looked_up[found.name] = np.asarray(table, dtype), self
        return found

    def select(self, if_true: Operand, if_false: Operand) -> "Tensor":
        """np.where(x, if_true, if_false)."""
        return RECORDERS[np.where](self, if_true, if_false)

    def equals(self, other: Operand) -> "Tensor":
        return RECORDERS[np.equal](self, other)

    def is_nan(self) -> "Tensor":
        return self._recorder(np.isnan)(self)

    def __getitem__(self, index: object) -> "Tensor":
        match index:
            case (slice(start=None, stop=None, step=None), int() | np.integer() as place):
                return self.column(int(place))
            case (slice(start=None, stop=None, step=None), slice(stop=int(stop)) as part) if (
                min(part.start or 0, stop) >= 0
            ):
                return self.columns(range(stop)[part])
            case (slice(start=None, stop=None, step=None), list() | np.ndarray() as places) if (
                np.asarray(places).dtype != bool
            ):
                return self.columns(places)
        raise TypeError("A Tensor takes x[:, 2], x[:, 1:3] or x[:, [0, 2]], and no other index.")

    def __array_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any], kwargs: Any
    ) -> "Tensor":
        if function not in RECORDERS:
            raise TypeError(f"{function.__name__} cannot be recorded. Use Tensor.op instead.")
        empty = [value for value in args if isinstance(value, Tensor) and not value.name]
        return empty[0] if empty else self._recorder(function)(*args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> "Tensor":
        # `x += 1` only gives the name x to a new tensor.
        if "out" in kwargs and kwargs["out"][0] is args[0]:
            del kwargs["out"]
        if method != "__call__" or kwargs:
            raise TypeError(f"Only a plain call of {ufunc.__name__} can be recorded.")
        return self.__array_function__(ufunc, (), args, {})

    def __bool__(self) -> NoReturn:
        raise TypeError("A Tensor has no truth value. Use np.where for if, and & | ~ for logic.")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A Tensor holds no values, so it cannot become an array.")

    __hash__ = object.__hash__

    def _recorder(self, function: Callable[..., Any]) -> Callable[..., "Tensor"]:
        if self.graph.is_32_bit and function in RECORDERS_32_BIT:
            return RECORDERS_32_BIT[function]
        return RECORDERS[function]

    def _integers(self, values: ArrayLike) -> "Tensor":
        """Return a constant of shapes or axes, which ONNX takes as int64 in any graph."""
        return self.graph.initializer(np.asarray(values, np.int64))
