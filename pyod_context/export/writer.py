"""Check a finished graph against Python.

Build a model's graph, check it against Python, and write the file.
"""

import math
import os
from collections import defaultdict
from importlib.metadata import version
from typing import get_args

import numpy as np
import onnx

import pyod_context
from pyod_context.export.graph import Graph
from pyod_context.export.interface import Form, feeds, input_columns, read_inputs
from pyod_context.export.layout import row_shapes, turn_columns
from pyod_context.export.subjects import Subject, subject_of
from pyod_context.runtime.engines import open_on_cpu, probe_history
from pyod_context.runtime.format import (
    ALONE,
    CELLS,
    MEASURES,
    NEW_ENTRIES,
    NUMBERS,
    PARTS,
    PAST,
    SIGNALS,
    Metadata,
)
from pyod_context.runtime.reductions import reduce_numbers
from pyod_context.storage.files import replacing
from pyod_context.tables.frames import Table, as_frame
from pyod_context.tables.schema import Encoded
from pyod_context.tables.values import rounded_down

TOLERANCE = 1e-4
"""Absolute plus relative."""

FLOAT32_TOLERANCE = 1e-3
"""The same for the float32 form."""

_MOST_ON_A_STEP = 0.005
"""In the float32 form, a value within rounding of a tree's split or a bin's edge may take its other
side. So for a model that has such steps, this share of the rows may differ."""

_MOST_TIED = 0.01
"""A row that is equally near two centres has one score, but two right sets of contributions. So
this share of the rows may differ in those."""

_BYTES_TO_CHECK_AT_ONCE = 2**26
"""Of the graph's widest tensor, which bounds the memory that a large sample needs."""


class ParityError(ValueError):
    """A graph and Python disagree."""


def check_parity(
    content: bytes, subject: Subject, form: Form, rows: Encoded, row_bytes: int, tolerance: float
) -> None:
    """Raise unless the graph gives `rows` the scores and contributions that Python does."""
    session, size = open_on_cpu(content), max(1, _BYTES_TO_CHECK_AT_ONCE // row_bytes)
    on_a_step = _MOST_ON_A_STEP * len(rows.codes) * (form == "float32" and subject.has_steps)
    allowed = defaultdict(lambda: on_a_step, contributions=_MOST_TIED * len(rows.codes))
    for start in range(0, len(rows.codes), size):
        chunk = rows.take(slice(start, start + size))
        wanted = subject.compute(chunk)
        given = feeds(subject.description.schema, form, chunk)
        if form == "float32" and subject.reductions:
            given[NUMBERS] = reduce_numbers(subject.reductions, chunk.numbers)
            if subject.description.history:
                given[MEASURES] = chunk.numbers
        if history := subject.description.history:
            given |= probe_history(history, len(chunk.codes))
        found = session.run([*wanted], given)
        for (output, ours), graphs in zip(wanted.items(), found, strict=True):
            absolute = tolerance
            if form == "float32" and output == "score":
                absolute *= min(subject.score_size, 1)  # Or tiny scores would always pass.
            is_close = np.isclose(
                graphs, ours, tolerance, absolute, equal_nan=output == NEW_ENTRIES
            )
            wrong = np.argwhere(~is_close)
            allowed[output] -= len(np.unique(wrong[:, 0]))
            if allowed[output] < 0:
                place = tuple(wrong[0])
                what = {"score": "", "contributions": "a contribution of "}.get(
                    output, f"the {output!r} of "
                )
                hint = " LOF's score is ambiguous where distances tie." * ("LOF" in subject.name)
                if form == "float32":
                    hint += f" {subject.name} is too sharp for float32: use inputs='encoded'."
                raise ParityError(
                    f"Nothing was written: the graph of {subject.name} scores {what}row "
                    f"{start + place[0]} of the check as {graphs[place]:.7g}, and Python as "
                    f"{ours[place]:.7g}.{hint}"
                )


MAX_BYTES = 2**31 - 2**20
"""Protobuf's limit, less room for the names and shapes that a graph's own count leaves out."""

_FLOAT32_MARGIN = 2
"""A float32 graph must pass the check by this factor, since other rows may round a little worse."""


def to_onnx(
    model: object,
    path: str | os.PathLike[str],
    *,
    inputs: Form = "raw",
    sample: Table | None = None,
) -> None:
    """Write a fitted detector as one ONNX file, with its thresholds inside.

    The graph's scores and contributions are first checked against Python's. If they differ by more
    than 1e-4, absolute plus relative, or anything else fails, nothing is written. One row in a
    hundred may differ in its contributions alone, since a tie has two right answers. A model that
    is too sharp for float32 is written in float64, which scores more slowly.

    With `inputs="float32"` the tolerance is 1e-3, and such a model is refused. In a model with
    trees or bins, one row in 200 may then differ, since rounding can take a value across a split.

    Parameters
    ----------
    model : detector
        One of ours, or a plain PyOD model that has a converter.
    path : str or path
    inputs : {"raw", "encoded", "float32"}
        "raw" takes text and numbers, and suits plain ONNX Runtime in any language. "encoded" takes
        codes in place of text, and every node runs on CUDA. "float32" is like "encoded" with 32-bit
        arithmetic alone, which WebGPU needs. `OnnxDetector` serves all three.
    sample : table, optional
        Rows to check on, in place of our own. They are not stored. For a plain PyOD model, a
        DataFrame also gives the columns their names.
    """
    if inputs not in get_args(Form):
        raise ValueError(f"inputs must be 'raw', 'encoded' or 'float32', got {inputs!r}.")
    if sample is not None and not len(as_frame(sample)):
        raise ValueError("sample has no rows to check the graph on. Pass some, or leave it out.")
    subject = subject_of(model, sample)
    schema = subject.description.schema
    rows = subject.probes if sample is None else schema.encode(schema.select(sample))
    content = _fastest_exact_file(subject, inputs, rows)
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def _fastest_exact_file(subject: Subject, form: Form, rows: Encoded) -> bytes:
    """Return the file's content, with as much float32 in it as the form and the model allow."""
    if form == "float32":
        try:
            return _checked(subject, form, rows, np.float32, FLOAT32_TOLERANCE)
        except OverflowError as error:
            raise ValueError(
                f"Cannot export {subject.name} with inputs='float32': {error}. "
                "Use inputs='encoded'."
            ) from None
    try:
        return _checked(subject, form, rows, np.float32, TOLERANCE / _FLOAT32_MARGIN)
    except ParityError:
        return _checked(subject, form, rows, np.float64, TOLERANCE)


def _checked(subject: Subject, form: Form, rows: Encoded, dtype: type, tolerance: float) -> bytes:
    graph = Graph(portable=form != "raw", narrow=dtype, is_32_bit=form == "float32")
    proto, metadata = _build(subject, form, graph)
    content = proto.SerializeToString()
    check_parity(content, subject, form, rows, metadata.row_bytes, tolerance)
    return content


def _build(subject: Subject, form: Form, graph: Graph) -> tuple[onnx.ModelProto, Metadata]:
    model = subject.description
    reductions = subject.reductions if form == "float32" else ()
    outputs = subject.record(graph, read_inputs(graph, model.schema, form, reductions))
    graph.output("score", outputs["score"])
    threshold = rounded_down(subject.threshold) if graph.is_32_bit else subject.threshold
    # Not "greater", so that a row without a score never passes as normal.
    graph.output("label", (~(outputs["score"] <= threshold)).astype(np.int64))
    graph.landmark(PARTS, outputs[PARTS], len(model.part_names))
    if model.expectations:
        graph.output("contributions", outputs["contributions"], len(model.expectations))
    if history := model.history:
        graph.output(ALONE, outputs[ALONE])
        graph.output(SIGNALS, outputs[SIGNALS], len(history.signals))
        graph.output(NEW_ENTRIES, outputs[NEW_ENTRIES], 2 * sum(history.layout.entry_widths))
        graph.landmark(CELLS, outputs[CELLS], len(history.layout.read))
        graph.landmark(PAST, outputs[PAST], history.layout.past_width)
    metadata = Metadata.describe(
        model,
        detector=subject.name,
        threshold=subject.threshold,
        context_thresholds=subject.context_thresholds,
        inputs=input_columns(model.schema, form, reductions),
        reductions=subject.reductions if form == "float32" else None,
        profiles=subject.profiles,
        reading=subject.reading,
        versions={
            "pyod_context": pyod_context.__version__,
            "pyod": version("pyod"),
            "onnx": onnx.__version__,
        },
    )
    if graph.n_bytes() + sum(map(len, metadata.entries.values())) > MAX_BYTES:
        raise ValueError("The model needs over 2 GiB, which is more than an ONNX file can hold.")
    proto = graph.model()
    shapes = row_shapes(proto)
    if form != "float32":  # Turned tables are faster on a CPU, and only more nodes for a GPU.
        turn_columns(proto.graph, shapes)
    # Servers size their chunks by the widest tensor.
    widest = max(like.itemsize * math.prod(like.shape[1:]) for like in shapes.values())
    metadata = metadata.with_row_bytes(widest)
    metadata.attach(proto)
    return proto, metadata
