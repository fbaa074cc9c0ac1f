"""Record a fitted detector as an ONNX graph, check it against Python, and write the file."""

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
