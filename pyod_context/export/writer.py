"""Build a model's graph, check it against Python, and write the file."""

import math
import os
from importlib.metadata import version

import numpy as np
import onnx

import pyod_context
from pyod_context.detectors.base import Detector
from pyod_context.export.converters import converter_for
from pyod_context.export.graph import MAX_BYTES, Graph
from pyod_context.export.inputs import Form, feeds, input_columns, read_inputs
from pyod_context.export.subjects import Subject, of_detector, of_plain_model
from pyod_context.runtime.files import replacing
from pyod_context.runtime.format import Metadata
from pyod_context.runtime.sessions import open_session
from pyod_context.table.frames import Table
from pyod_context.table.schema import Encoded

TOLERANCE = 1e-4

_BYTES_TO_CHECK_AT_ONCE = 2**26


def to_onnx(
    model: object,
    path: str | os.PathLike[str],
    *,
    inputs: Form = "raw",
    sample: Table | None = None,
) -> None:
    """Write a fitted detector as one ONNX file, with its thresholds inside.

    The graph's scores are first checked against Python's. If they differ by more than 1e-4,
    absolute plus relative, or anything else fails, nothing is written.

    Parameters
    ----------
    model : detector
        One of ours, or a plain PyOD model that has a converter.
    path : str or path
    inputs : {"raw", "encoded"}
        "raw" takes text and numbers, and suits plain ONNX Runtime in any language. "encoded" takes
        codes in place of text, and every node runs on CUDA. `OnnxDetector` serves both.
    sample : table, optional
        Rows to check on, in place of made-up ones. They are not stored. For a plain PyOD model, a
        DataFrame also gives the columns their names.
    """
    if inputs not in ("raw", "encoded"):
        raise ValueError(f"inputs must be 'raw' or 'encoded', got {inputs!r}.")
    converter_for(type(model))
    subject = of_detector(model) if isinstance(model, Detector) else of_plain_model(model, sample)
    schema, proto = subject.schema, _build(subject, inputs)
    row_bytes = _row_bytes(proto)
    Metadata.describe(
        detector=_name(model),
        threshold=subject.threshold,
        context=subject.context,
        context_thresholds=subject.context_thresholds,
        schema=schema,
        inputs=input_columns(schema, inputs),
        usual=subject.usual,
        row_bytes=row_bytes,
        versions={
            "pyod_context": pyod_context.__version__,
            "pyod": version("pyod"),
            "onnx": onnx.__version__,
        },
    ).attach(proto)
    if proto.ByteSize() > MAX_BYTES:
        raise ValueError("The model needs over 2 GiB, which is more than an ONNX file can hold.")
    content = proto.SerializeToString()
    rows = subject.probes if sample is None else schema.encode(schema.select(sample))
    _check_parity(content, subject, inputs, rows, row_bytes, _name(model))
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def _build(subject: Subject, form: Form) -> onnx.ModelProto:
    graph = Graph(portable=form == "encoded")
    score, cells = subject.build(read_inputs(graph, subject.schema, form))
    graph.output("score", score)
    # Not "greater", so that a row without a score never passes as normal.
    graph.output("label", (score <= subject.threshold).op("Not").cast(np.int64))
    if cells:
        graph.output("contributions", cells, len(subject.usual))
    return graph.model()


def _check_parity(
    content: bytes, subject: Subject, form: Form, rows: Encoded, row_bytes: int, name: str
) -> None:
    session, size = open_session(content, "cpu"), max(1, _BYTES_TO_CHECK_AT_ONCE // row_bytes)
    for start in range(0, len(rows.codes), size):
        chunk = rows.take(slice(start, start + size))
        (found,), wanted = (
            session.run(["score"], feeds(subject.schema, form, chunk)),
            subject.score(chunk),
        )
        wrong = np.flatnonzero(~np.isclose(found, wanted, rtol=TOLERANCE, atol=TOLERANCE))
        if len(wrong):
            hint = " LOF's score is ambiguous where distances tie." if "LOF" in name else ""
            raise ValueError(
                f"Nothing was written: the graph of {name} scores row {start + wrong[0]} of the "
                f"check as {found[wrong[0]]:.7g}, and Python as {wanted[wrong[0]]:.7g}.{hint}"
            )


def _row_bytes(proto: onnx.ModelProto) -> int:
    """The size, for each row, of the graph's widest tensor. Servers size their chunks by it."""
    sizes = [8]
    for value in onnx.shape_inference.infer_shapes(proto).graph.value_info:
        tensor = value.type.tensor_type
        first, *rest = tensor.shape.dim or [None]
        if first is not None and not first.dim_value:
            itemsize = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
            sizes.append(itemsize * math.prod(dim.dim_value for dim in rest))
    return max(sizes)


def _name(model: object) -> str:
    base = getattr(model, "base_estimator", None) if isinstance(model, Detector) else None
    return type(model).__name__ + (f"({_name(base)})" if base else "")
