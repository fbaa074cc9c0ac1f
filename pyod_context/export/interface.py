"""The inputs of an exported graph, and the inputs and outputs that history adds.

`writer.py` calls `read_inputs`, which turns the inputs of each form into encoded rows for the
model: the codes of the categories, and the numbers. For a model with `time=`, `subjects.py` then
appends the history part. Each key's state goes in as an input and comes out updated as an output,
so the graph itself is stateless.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from pyod_context.export.arrays import Array, look_up_each, search_each
from pyod_context.export.graph import Graph
from pyod_context.export.tensor import Tensor
from pyod_context.history.history import History
from pyod_context.history.registers import advance
from pyod_context.history.tracks import Events
from pyod_context.model.rows import fill_missing
from pyod_context.runtime.format import (
    CELLS,
    CODES,
    ENTRIES,
    MEASURES,
    NEW_ENTRIES,
    NUMBERS,
    PAST,
    ROW_SCORE,
    SIGNALS,
    TIMES,
)
from pyod_context.runtime.reductions import Reduction
from pyod_context.tables.columns import UNSEEN, Category, Column
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded, Schema
from pyod_context.tables.values import as_number

Form: TypeAlias = Literal["raw", "encoded", "float32"]

_NEVER_SEEN = -1.234567890123e-300
"""A stand-in for an unseen category. No vocabulary holds it, either as a number or as text."""


def input_columns(
    schema: Schema, form: Form, reductions: Sequence[Reduction] = ()
) -> dict[str, list[Name]]:
    """Return each input of the graph, and the columns that it takes.

    In the float32 form, `numbers` has a column for each of the `reductions`.
    """
    if form == "raw" and schema.is_array:
        return {"numbers": list(schema.names)}
    measures = [schema.measures[rule.place] for rule in reductions] or schema.measures
    kinds = {"numbers": measures, "text" if form == "raw" else CODES: schema.categories}
    return {name: [column.name for column in columns] for name, columns in kinds.items() if columns}


def read_inputs(
    graph: Graph, schema: Schema, form: Form, reductions: Sequence[Reduction] = ()
) -> Encoded:
    """Add the inputs to a graph, and return the tensors that stand for encoded rows.

    Except in the float32 form, the encoded rows are named `CODES` and `MEASURES` in the graph, so
    that `OnnxDetector` can encode the rows itself and enter the graph there.
    """
    dtypes: dict[str, Any] = {
        NUMBERS: graph.stored_type(np.float64),
        "text": object,
        CODES: np.int32,
    }
    given: dict[str, Any] = {name: graph.no_columns(dtype) for name, dtype in dtypes.items()}
    for name, columns in input_columns(schema, form, reductions).items():
        given[name] = graph.input(name, dtypes[name], len(columns))
    codes, numbers = given[CODES], given[NUMBERS]
    if form == "float32":
        return Encoded(_within_vocabulary(schema, codes), numbers)
    if form == "encoded":
        codes = _within_vocabulary(schema, codes.astype(np.int64))
    else:
        if schema.is_array:
            codes, numbers = encode_array(schema, numbers)
        elif schema.categories:
            text = given["text"]
            codes = np.hstack(
                [_encode_text(c, text[:, [i]]) for i, c in enumerate(schema.categories)]
            )
        codes = graph.landmark(CODES, codes.astype(np.int32), len(schema.categories))
    measures: Any = graph.landmark(MEASURES, numbers, len(schema.measures))
    return Encoded(codes.astype(np.int64), measures)


def encode_array(schema: Schema, array: Any) -> Encoded:
    """Encode a numeric array that has all the training columns, with categories as numbers."""

    def columns(group: Sequence[Column]) -> Array:
        return array[:, [schema.names.index(column.name) for column in group]]

    values = columns(schema.categories)
    codes = _encode_numbers(schema, values) if schema.categories else values.astype(np.int64)
    return Encoded(codes, columns(schema.measures))


def feeds(schema: Schema, form: Form, rows: Encoded) -> dict[str, np.ndarray]:
    """Decode rows into the graph's inputs, as a user of plain ONNX Runtime would pass them."""
    if form != "raw":
        arrays = {CODES: rows.codes, "numbers": rows.numbers}
    elif schema.is_array:
        arrays = {NUMBERS: schema.as_matrix(rows, unseen=_NEVER_SEEN)}
    else:
        arrays = {"numbers": rows.numbers, "text": np.empty(rows.codes.shape, object)}
        for index, category in enumerate(schema.categories):
            words = np.array([repr(_NEVER_SEEN), *category.vocabulary], object)
            arrays["text"][:, index] = words[rows.codes[:, index]]
    return {name: arrays[name] for name in input_columns(schema, form)}


def _encode_text(column: Category, text: Tensor) -> Any:
    """Record the mapping from a column's text to its category codes."""
    # ONNX Runtime needs at least one key.
    words = column.vocabulary or [""]
    codes = range(1, column.size) if column.vocabulary else [UNSEEN]
    return text.op(
        "LabelEncoder",
        dtype=np.int64,
        keys_strings=words,
        values_int64s=list(codes),
        default_int64=UNSEEN,
    )


def _encode_numbers(schema: Schema, values: Array) -> Array:
    """Return the codes of categories that are given as numbers, by binary search."""
    keys, codes = [], []
    for column in schema.categories:
        numbers = np.array([as_number(word) for word in column.vocabulary])
        if np.any(np.abs(numbers) > 2**53):
            raise ValueError(
                f"Column {column.name!r} has IDs too large for the float64 input of a detector "
                "fitted on an array. Export with inputs='encoded', or fit on a DataFrame."
            )
        order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
        keys.append(numbers[order])
        codes.append(np.append(UNSEEN, order + 1))
    index = search_each(keys, fill_missing(values), "right")
    is_known = look_up_each([np.append(np.nan, key) for key in keys], index) == values
    known = np.where(is_known, look_up_each(codes, index), UNSEEN)
    return np.where(np.isnan(values), [c.encode_one(None) for c in schema.categories], known)


def _within_vocabulary(schema: Schema, codes: Array) -> Array:
    """Replace out-of-range codes by `UNSEEN`. They would raise on a CPU and read zeros on CUDA."""
    return np.maximum(codes, UNSEEN) * (codes < [column.size for column in schema.categories])


def continue_in_64_bits(graph: Any, schema: Schema, rows: Encoded) -> Encoded:
    """End the 32-bit part of a graph, and return the rows with float64 numbers, for history.

    History needs the numbers before they were reduced, so they become one more input.
    """
    graph.is_32_bit = False
    if not schema.measures:
        return rows
    return rows._replace(numbers=graph.input(MEASURES, np.float64, len(schema.measures)))


def history_inputs(history: History, graph: Any) -> dict[str, Array]:
    """Add the inputs for history to a graph: the events' times and their keys' state entries."""
    widths = {TIMES: 1 + len(history.tracks), ENTRIES: 2 * sum(history.layout.entry_widths)}
    return {name: graph.input(name, np.float64, width) for name, width in widths.items()}


def history_outputs(
    history: History,
    schema: Schema,
    rows: Encoded,
    row_scores: Array,
    lift: Array,
    given: dict[str, Array],
) -> dict[str, Array]:
    """Return the outputs that history adds or changes. It works on tensors or on arrays.

    `row_scores` are the scores without history. `lift` is the part of them that `Streak` ignores,
    such as likeness to confirmed anomalies. `given` holds the inputs of `history_inputs`.
    """
    cells = history.cells(schema, rows)
    times = given[TIMES]
    scores64 = row_scores.astype(np.float64)
    events = Events(times[:, 0], np.zeros((0, 0)), cells, scores64, lift.astype(np.float64))
    past, entries = advance(
        history.layout, history.scale, history.fading.patience, events, times, given[ENTRIES]
    )
    nats = history.nats(past)
    return {
        "score": history.total(scores64, nats),
        ROW_SCORE: row_scores,
        SIGNALS: nats.astype(np.float32),
        NEW_ENTRIES: entries,
        CELLS: cells,
        PAST: past.array,
    }
