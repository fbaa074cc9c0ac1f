"""The symbolic array with which a scoring formula is recorded as an ONNX graph.

NumPy hands each call on a `Tensor` to `RECORDERS`, which `operations.py` fills. The recorder then
adds nodes to the tensor's `Graph`.
"""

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
"""For each function of the array interface, the function that adds its nodes to a graph."""

RECORDERS_32_BIT: dict[Callable[..., Any], Callable[..., "Tensor"]] = {}
"""The node-building functions that override those of `RECORDERS` in a 32-bit graph."""


class Tensor(NDArrayOperatorsMixin):
    """A symbolic array that records the operations on it as an ONNX graph.

    A converter, as given to `register_converter`, receives a tensor in place of the rows to score.
    It holds no values. Each operation on it adds nodes to the graph, and returns a new tensor.
    Numbers and NumPy arrays among the operands become constants of the graph. The exporter creates
    the tensors, so a converter never calls this constructor.

    Parameters
    ----------
    graph : Graph
        The graph under construction.
    name : str
        The value's name in the graph. An empty name stands for a tensor with no columns. Whatever
        is computed from that has none either, and `np.hstack` leaves it out.
    dtype : data-type
        The type of the elements.

    Raises
    ------
    TypeError
        If a tensor is used as a truth value, converted to an array, indexed in an unsupported way,
        or passed to a NumPy function that cannot be recorded.

    Notes
    -----
    The first axis is the rows. A tensor knows its `dtype`, but not its shape or length, so take any
    sizes from the fitted model. These operations can be recorded:

    - Operators: `+`, `-`, `*`, `/`, `**`, `@`, `abs` and comparisons; and `&`, `|` and `~` on
      booleans.
    - Indexing by column: `x[:, 2]`, `x[:, 1:3]` and `x[:, [0, 2]]`. A slice needs an explicit stop,
      and no negative bound.
    - NumPy's `abs`, `exp`, `expm1`, `floor`, `hstack`, `isnan`, `log`, `log1p`, `maximum`,
      `minimum`, `sign`, `sqrt`, `square`, `take_along_axis`, `tanh` and `where`.
    - The methods of this class. Write `x.sum(axis=1)`, since `np.sum` is not recorded.
    - Any other operator of ONNX's opset 18, through `op`.

    Code may branch on the fitted model, but not on a tensor: use `np.where` in place of `if`.
    """

    def __init__(self, graph: "Graph", name: str, dtype: DTypeLike) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    def op(
        self, operator: str, *others: Operand, dtype: DTypeLike | None = None, **attributes: Any
    ) -> "Tensor":
        """Apply an ONNX operator with this tensor as its first input, as in `x.op("Erf")`.

        Parameters
        ----------
        operator : str
            The operator's name in ONNX.
        *others : Tensor or array-like
            Its further inputs. An array or a number becomes a constant of this tensor's type.
        dtype : data-type, optional
            The type of the result. By default, that of this tensor.
        **attributes
            The node's attributes.

        Returns
        -------
        Tensor
            The operator's first output.
        """
        inputs = [self, *(self.like(other) for other in others)]
        result_type = self.dtype if dtype is None else dtype
        return self.graph.node(operator, inputs, [result_type], **attributes)[0]

    def like(self, value: Operand) -> "Tensor":
        """Return `value` as a constant of this tensor's type. A tensor is returned unchanged."""
        return self.graph.constant(value, self.dtype)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        """Cast to `dtype`. A 32-bit graph uses float32 and int32 in place of 64-bit types."""
        dtype = self.graph.stored_type(dtype)
        if self.dtype == dtype:
            return self
        if self.name in self.graph.looked_up:
            table, codes = self.graph.looked_up[self.name]
            return codes.look_up(table, dtype)
        return self.op("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    cast = astype

    def clip(self, low: float, high: float) -> "Tensor":
        """Limit the values to the range from `low` to `high`."""
        return self.op("Clip", low, high)

    def reduce(self, operator: str, axis: int = -1, *, keepdims: bool = False) -> "Tensor":
        """Apply one of ONNX's reductions along an axis: `x.reduce("Mean")` is ReduceMean."""
        return self.op(f"Reduce{operator}", self._integers([axis]), keepdims=int(keepdims))

    def sum(self, axis: int, *, keepdims: bool = False) -> "Tensor":
        """Return the sum along an axis."""
        return self.reduce("Sum", axis, keepdims=keepdims)

    def max(self, axis: int, *, keepdims: bool = False) -> "Tensor":
        """Return the maximum along an axis."""
        return self.reduce("Max", axis, keepdims=keepdims)

    def min(self, axis: int, *, keepdims: bool = False) -> "Tensor":
        """Return the minimum along an axis."""
        return self.reduce("Min", axis, keepdims=keepdims)

    def argmax(self, axis: int) -> "Tensor":
        """Return the index of the maximum along an axis."""
        if not self.graph.portable:
            return self.op("ArgMax", dtype=np.int64, axis=axis, keepdims=0)
        # CUDA has no ArgMax at our opset before ONNX Runtime 1.21.
        inputs = [self, self._integers([1])]
        _, indices = self.graph.node("TopK", inputs, [self.dtype, np.int64], axis=axis)
        return indices.astype(np.int64).op("Squeeze", self._integers([axis]))

    def top(self, k: int) -> "Tensor":
        """Return the indices of each row's `k` largest values, the largest first."""
        inputs = [self, self._integers([k])]
        _, indices = self.graph.node("TopK", inputs, [self.dtype, np.int64], axis=1)
        return indices.astype(np.int64)

    def reshape(self, *shape: int) -> "Tensor":
        """Reshape each row to `shape`. Unlike in NumPy, the shape leaves out the first axis."""
        return self.op("Reshape", self._integers([0, *shape]))

    def columns(self, places: Sequence[int] | np.ndarray) -> "Tensor":
        """Return the columns at the given indices, as `x[:, places]` does."""
        if not len(places):
            return self.graph.no_columns(self.dtype)
        first, last = places[0], places[-1]
        step = max((last - first) // max(len(places) - 1, 1), 1)
        # ONNX Runtime slices several times as fast as it gathers, but WebGPU slices only floats.
        can_slice = self.dtype.kind == "f" or not self.graph.is_32_bit
        if can_slice and first >= 0 and list(places) == list(range(first, last + 1, step)):
            return self.op("Slice", *map(self._integers, ([first], [last + 1], [1], [step])))
        return self.op("Gather", self.graph.constant(places, np.int64), axis=1)

    def column(self, place: int) -> "Tensor":
        """Return one column as a vector, as `x[:, place]` does."""
        return self.op("Gather", self.graph.constant(place, np.int64), axis=1)

    def look_up(self, table: Operand, dtype: DTypeLike) -> "Tensor":
        """Return `table[x]` with the type `dtype`, where this tensor holds the indices."""
        found = self.graph.constant(table, dtype).op("Gather", self)
        if found.name and not isinstance(table, Tensor):
            self.graph.looked_up[found.name] = np.asarray(table, dtype), self
        return found

    def select(self, if_true: Operand, if_false: Operand) -> "Tensor":
        """Return `np.where(x, if_true, if_false)`, where this tensor is the condition."""
        return RECORDERS[np.where](self, if_true, if_false)

    def equals(self, other: Operand) -> "Tensor":
        """Return the elementwise comparison `x == other`."""
        return RECORDERS[np.equal](self, other)

    def is_nan(self) -> "Tensor":
        """Return whether each element is NaN."""
        return self._recorder(np.isnan)(self)

    def __getitem__(self, index: object) -> "Tensor":
        match index:
            case (slice(start=None, stop=None, step=None), int() | np.integer() as column):
                return self.column(int(column))
            case (slice(start=None, stop=None, step=None), slice(stop=int(stop)) as part) if (
                min(part.start or 0, stop) >= 0
            ):
                return self.columns(range(stop)[part])
            case (slice(start=None, stop=None, step=None), list() | np.ndarray() as columns) if (
                np.asarray(columns).dtype != bool
            ):
                return self.columns(columns)
        raise TypeError("A Tensor takes x[:, 2], x[:, 1:3] or x[:, [0, 2]], and no other index.")

    def __array_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any], kwargs: Any
    ) -> "Tensor":
        if function not in RECORDERS:
            raise TypeError(f"{function.__name__} cannot be recorded. Use Tensor.op instead.")
        empty = [value for value in args if isinstance(value, Tensor) and not value.name]
        return empty[0] if empty else self._recorder(function)(*args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> "Tensor":
        # Tensors are immutable, so `x += 1` is recorded as `x = x + 1`.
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
