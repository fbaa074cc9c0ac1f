"""`to_onnx`: build a model's graph, check it against Python, and write the file.

`subjects.py` supplies the model's outputs, both as tensors to record and as values to compare with.
The file is read by `runtime.detector.OnnxDetector`, and export/FORMAT.md specifies it.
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
from pyod_context.export.layout import row_shapes, transpose_narrow_tensors
from pyod_context.export.subjects import Subject, subject_of
from pyod_context.runtime.engines import probe_history
from pyod_context.runtime.format import (
    CELLS,
    MEASURES,
    NEW_ENTRIES,
    NUMBERS,
    PARTS,
    PAST,
    ROW_SCORE,
    SIGNALS,
    Metadata,
)
from pyod_context.runtime.onnx_runtime import open_on_cpu
from pyod_context.runtime.reductions import reduce_numbers
from pyod_context.storage.files import replacing
from pyod_context.tables.frames import Table, as_frame
from pyod_context.tables.schema import Encoded
from pyod_context.tables.values import rounded_down

TOLERANCE = 1e-4
"""How far the graph's outputs may be from Python's, absolute plus relative."""

FLOAT32_TOLERANCE = 1e-3
"""How far the graph's outputs may be from Python's with `inputs="float32"`."""

MAX_BYTES = 2**31 - 2**20
"""The largest model that can be exported: Protobuf's size limit, less room for the names and shapes
that `Graph.n_bytes` leaves out."""

_FLOAT32_MARGIN = 2
"""The factor by which a raw or encoded graph must beat `TOLERANCE` to keep its float32 parts, since
other rows may round a little worse than those that are checked."""

_MAX_SHARE_ACROSS_STEPS = 0.005
"""The share of checked rows that may differ from Python in the float32 form, for a model with trees
or bins. Rounding may take a value across a tree's split or a bin's edge."""

_MAX_SHARE_TIED = 0.01
"""The share of checked rows whose contributions may differ from Python's. A row that is equally
near two cluster centres has one score, but two correct sets of contributions."""

_CHECK_CHUNK_BYTES = 2**26
"""The size of the graph's widest tensor in one chunk of the check, which bounds its memory."""


class ParityError(ValueError):
    """The graph's outputs differ from Python's by more than the tolerance."""


def to_onnx(
    model: object,
    path: str | os.PathLike[str],
    *,
    inputs: Form = "raw",
    sample: Table | None = None,
) -> None:
    """Write a fitted detector as one ONNX file, with its thresholds inside.

    The graph is first run and compared with Python. If they differ, or anything else fails, nothing
    is written, and any file at `path` is left as it was. `OnnxDetector` serves the result without
    torch or PyOD, and plain ONNX Runtime can run it too.

    Parameters
    ----------
    model : detector
        A fitted detector of this package, or a fitted PyOD model that has a converter (see Notes).
    path : str or path-like
        The file to write.
    inputs : {"raw", "encoded", "float32"}, default "raw"
        The form of the graph's inputs. `OnnxDetector` serves all three.

        - "raw" takes text and numbers. Choose it for plain ONNX Runtime in any language, and for
          forests on a CPU.
        - "encoded" takes category codes in place of text, and every node runs on CUDA. Choose it
          for an NVIDIA GPU. Trees and per-context models are slower on a CPU in this form.
        - "float32" takes codes, and numbers that the client has reduced to float32 by rules in the
          file. Apart from any history, it computes in 32 bits. Choose it for WebGPU, and for other
          runtimes that lack fast float64.
    sample : DataFrame or array-like, optional
        The rows on which to check the graph. They are not stored. By default the check uses
        synthetic rows, and some training rows if the model keeps any. Pass a sample for a plain
        PyOD model: the check then covers your data, and a DataFrame gives the columns their names.
        Without names, columns are matched by position.

    Returns
    -------
    None
        The result is the file at `path`.

    Raises
    ------
    TypeError
        If the model's class, or that of its base detector, has no converter. A subclass does not
        inherit its parent's. Also if a base detector has its own `time`.
    ValueError
        If `inputs` or `sample` is invalid, a parameter of the model cannot be exported, the graph
        fails the check, or the file would exceed 2 GiB. Also if a plain model does not record its
        number of features, and there is no `sample`.
    sklearn.exceptions.NotFittedError
        If the model is not fitted.

    See Also
    --------
    register_converter : Make another detector class exportable.

    Notes
    -----
    **The check.** Scores and contributions must agree with Python's within 1e-4, absolute plus
    relative. One row in 100 may differ in its contributions alone, since a row that is equally near
    two cluster centres has two correct sets. A model with `time` is checked with state from the end
    of training. Rows that tie at the threshold keep their label.

    **Precision.** The raw and encoded forms use float32 for some steps, such as a network's layers.
    If that is not accurate enough, those are written in float64, which scores more slowly. The
    float32 form is checked to 1e-3, and a model that misses that is refused. This often happens to
    `ContextWrapper` around ECOD or COPOD, and to a plain ECOD, COPOD, HBOS or LODA whose columns
    have a large offset. In that form, one row in 200 may differ if the model has trees or bins,
    since rounding can take a value across a split.

    **PyOD models.** These can be exported, alone or inside `ContextWrapper`:

    - IForest, PCA, HBOS, MCD and LODA.
    - GMM, if it was fitted on floats. On integers, scikit-learn rounds its scores.
    - KNN and LOF, with a Minkowski metric and dense data. The file holds the training rows. LOF
      needs `novelty=True`. Its score is ambiguous where different rows tie for the last neighbour,
      and it is refused if the check meets such a case.
    - OCSVM, except with a precomputed or callable kernel.
    - ECOD and COPOD. The file scores against the training distribution. PyOD pools that with the
      batch, so its scores for a large batch differ. If training rows tie at the threshold, the
      file's threshold is moved so that they keep their labels.
    - AutoEncoder, except with the softmax activation.

    The graph of a plain model scores NaN, with the label 1, for a row that has a missing or
    infinite value, and `OnnxDetector` raises. IForest is the exception: it scores a missing value
    as scikit-learn would, and `OnnxDetector` warns. The file of a plain model does not support
    `explain`, `reasons` or `drift`.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import numpy as np
    >>> from pyod.models.pca import PCA
    >>> from pyod_context import OnnxDetector, to_onnx
    >>> rows = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = PCA().fit(rows)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "model.onnx")
    ...     to_onnx(model, path, sample=rows)
    ...     served = OnnxDetector(path, device="cpu")
    >>> np.allclose(served.decision_function(rows), model.decision_function(rows))
    True
    """
    if inputs not in get_args(Form):
        raise ValueError(f"inputs must be 'raw', 'encoded' or 'float32', got {inputs!r}.")
    if sample is not None and not len(as_frame(sample)):
        raise ValueError("sample has no rows to check the graph on. Pass some, or leave it out.")
    subject = subject_of(model, sample)
    schema = subject.description.schema
    rows = subject.probes if sample is None else schema.encode(schema.select(sample))
    content = serialise(subject, inputs, rows)
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def serialise(subject: Subject, form: Form, rows: Encoded) -> bytes:
    """Return the file's content, with as much float32 in it as the form and the model allow."""
    if form == "float32":
        try:
            return _build_and_check(subject, form, rows, np.float32, FLOAT32_TOLERANCE)
        except OverflowError as error:
            raise ValueError(
                f"Cannot export {subject.name} with inputs='float32': {error}. "
                "Use inputs='encoded'."
            ) from None
    try:
        return _build_and_check(subject, form, rows, np.float32, TOLERANCE / _FLOAT32_MARGIN)
    except ParityError:
        return _build_and_check(subject, form, rows, np.float64, TOLERANCE)


def _build_and_check(
    subject: Subject, form: Form, rows: Encoded, dtype: type, tolerance: float
) -> bytes:
    """Return the serialised model if it matches Python. `arrays.narrow` casts to `dtype`."""
    graph = Graph(portable=form != "raw", narrow=dtype, is_32_bit=form == "float32")
    proto, metadata = _build(subject, form, graph)
    content = proto.SerializeToString()
    check_parity(content, subject, form, rows, metadata.row_bytes, tolerance)
    return content


def _build(subject: Subject, form: Form, graph: Graph) -> tuple[onnx.ModelProto, Metadata]:
    """Record the model in an empty graph, and return the ONNX model and its attached metadata."""
    model = subject.description
    reductions = subject.reductions if form == "float32" else ()
    outputs = subject.record(graph, read_inputs(graph, model.schema, form, reductions))
    graph.output("score", outputs["score"])
    threshold = rounded_down(subject.threshold) if graph.is_32_bit else subject.threshold
    # Written as "not <=", so that a NaN score is labelled an anomaly.
    graph.output("label", (~(outputs["score"] <= threshold)).astype(np.int64))
    graph.landmark(PARTS, outputs[PARTS], len(model.part_names))
    if model.expectations:
        graph.output("contributions", outputs["contributions"], len(model.expectations))
    if history := model.history:
        graph.output(ROW_SCORE, outputs[ROW_SCORE])
        graph.output(SIGNALS, outputs[SIGNALS], len(history.signals))
        graph.output(NEW_ENTRIES, outputs[NEW_ENTRIES], 2 * sum(history.layout.entry_widths))
        graph.landmark(CELLS, outputs[CELLS], len(history.layout.read))
        graph.landmark(PAST, outputs[PAST], history.layout.past_width)
    metadata = Metadata.describe(
        model,
        detector=subject.name,
        threshold=subject.threshold,
        context_thresholds=subject.context_thresholds,
        form=form,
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
    if form != "float32":  # Transposing speeds up a CPU, but only adds nodes for a GPU.
        transpose_narrow_tensors(proto.graph, shapes)
    # Servers size their chunks by the widest tensor.
    widest = max(template.itemsize * math.prod(template.shape[1:]) for template in shapes.values())
    metadata = metadata.with_row_bytes(widest)
    metadata.attach(proto)
    return proto, metadata


def check_parity(
    content: bytes, subject: Subject, form: Form, rows: Encoded, row_bytes: int, tolerance: float
) -> None:
    """Raise `ParityError` unless the serialised graph gives `rows` the outputs that Python does."""
    session = open_on_cpu(content)
    chunk_size = max(1, _CHECK_CHUNK_BYTES // row_bytes)
    n_rows = len(rows.codes)
    may_cross_steps = form == "float32" and subject.has_steps
    n_across_steps = _MAX_SHARE_ACROSS_STEPS * n_rows if may_cross_steps else 0.0
    # For each output, how many more rows may differ.
    allowed = defaultdict(lambda: n_across_steps, contributions=_MAX_SHARE_TIED * n_rows)
    for start in range(0, n_rows, chunk_size):
        chunk = rows.take(slice(start, start + chunk_size))
        expected = subject.compute(chunk)
        found = session.run([*expected], _inputs_for(subject, form, chunk))
        for (output, in_python), in_graph in zip(expected.items(), found, strict=True):
            absolute = tolerance
            if form == "float32" and output == "score":
                absolute *= min(subject.score_size, 1)  # Or tiny scores would always pass.
            is_close = np.isclose(
                in_graph, in_python, tolerance, absolute, equal_nan=output == NEW_ENTRIES
            )
            wrong = np.argwhere(~is_close)
            allowed[output] -= len(np.unique(wrong[:, 0]))
            if allowed[output] < 0:
                index = tuple(wrong[0])
                phrases = {"score": "", "contributions": "a contribution of "}
                what = phrases.get(output, f"the {output!r} of ")
                hint = ""
                if "LOF" in subject.name:
                    hint += " LOF's score is ambiguous where distances tie."
                if form == "float32":
                    hint += f" {subject.name} is too sharp for float32: use inputs='encoded'."
                raise ParityError(
                    f"Nothing was written: the graph of {subject.name} scores {what}row "
                    f"{start + index[0]} of the check as {in_graph[index]:.7g}, and Python as "
                    f"{in_python[index]:.7g}.{hint}"
                )


def _inputs_for(subject: Subject, form: Form, rows: Encoded) -> dict[str, np.ndarray]:
    """Return the graph's inputs for encoded rows, with synthetic state for any history."""
    history = subject.description.history
    inputs = feeds(subject.description.schema, form, rows)
    if form == "float32" and subject.reductions:
        inputs[NUMBERS] = reduce_numbers(subject.reductions, rows.numbers)
        if history:
            inputs[MEASURES] = rows.numbers
    if history:
        inputs |= probe_history(history, len(rows.codes))
    return inputs
