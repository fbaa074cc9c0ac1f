"""From a fitted detector to one ONNX file."""

from pyod_context.arrays.tensor import Tensor
from pyod_context.export.converters import register_converter
from pyod_context.export.writer import to_onnx

__all__ = ["Tensor", "register_converter", "to_onnx"]
