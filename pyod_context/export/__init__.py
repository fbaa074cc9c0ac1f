"""Record a fitted detector as an ONNX graph, check it against Python, and write the file.

Each scoring formula is written once, as NumPy code. Export runs that same code on symbolic tensors,
which record the graph. In reading order:

- `arrays`: the array interface, which is the part of NumPy that a formula may use.
- `tensor`: `Tensor`, the symbolic array.
- `graph`: the builder that collects the nodes and constants.
- `operations`: the ONNX nodes for each function of the array interface.
- `converters`: the registry that finds the scoring formula for a detector's class.
- `pyod_models`: the scoring formulas for PyOD's own detectors.
- `interface`: the graph's inputs (raw, encoded or float32), and the inputs and outputs for history.
- `float32`: the changes that a model needs for the float32 form.
- `probes`: synthetic rows for the check, and the handling of ties at the threshold.
- `subjects`: one description of a model to export, whether it is ours or PyOD's.
- `layout`: an optimisation that stores tensors with few columns transposed.
- `writer`: `to_onnx`, which builds the graph, checks it and writes the file.
- `in_memory`: scores large tables in Python through that graph.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyod_context.export.tensor import Tensor

__all__ = ["Tensor"]


def __getattr__(name: str) -> object:
    """Import `Tensor` on first use, so that the array interface alone does not load ONNX."""
    if name != "Tensor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pyod_context.export.tensor import Tensor

    return Tensor
