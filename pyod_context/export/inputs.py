"""The front of a graph: from the inputs of either form to encoded rows."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from pyod_context.export.arrays import concat, fill_nan, look_up_each, search
from pyod_context.export.graph import Graph, Tensor
from pyod_context.runtime.format import CODES, MEASURES
from pyod_context.table.columns import UNSEEN, Category, Column
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded, Schema
from pyod_context.table.values import as_number

Form: TypeAlias = Literal["raw", "encoded"]

_NEVER_SEEN = -1.234567890123e-300


class EncodedTensors(NamedTuple):
    """`Encoded` in a graph, with int64 codes. None stands for no columns."""

    codes: Tensor | None
    numbers: Tensor | None


def input_columns(schema: Schema, form: Form) -> dict[str, list[Name]]:
    """Each input of the graph, and the columns that it takes."""
    if form == "raw" and schema.is_array:
        return {"numbers": list(schema.names)}
    kinds = {"numbers": schema.measures, "text" if form == "raw" else CODES: schema.categories}
    return {name: [column.name for column in columns] for name, columns in kinds.items() if columns}


def read_inputs(graph: Graph, schema: Schema, form: Form) -> EncodedTensors:
    dtypes = {"numbers": np.float64, "text": object, CODES: np.int32}
    given = {
        name: graph.input(name, dtypes[name], len(columns))
        for name, columns in input_columns(schema, form).items()
    }
    codes, numbers = given.get(CODES), given.get("numbers")
    if form == "raw":
        if numbers and schema.is_array:
            codes, numbers = encode_array(schema, numbers)
        elif schema.categories:
            codes = concat(
                _encode_text(column, given["text"], i) for i, column in enumerate(schema.categories)
            )
        codes = codes and graph.landmark(CODES, codes.cast(np.int32), len(schema.categories))
    numbers = numbers and graph.landmark(MEASURES, numbers, len(schema.measures))
    codes = codes and codes.cast(np.int64)
    if codes and form == "encoded":
        codes = _within_vocabulary(schema, codes)
    return EncodedTensors(codes, numbers)


def encode_array(schema: Schema, array: Tensor) -> EncodedTensors:
    """Encode the float64 array that a detector was fitted on, categories and all."""

    def columns(group: Sequence[Column]) -> Tensor | None:
        return array.columns([schema.names.index(c.name) for c in group]) if group else None

    categories = columns(schema.categories)
    return EncodedTensors(
        categories and _encode_numbers(schema, categories), columns(schema.measures)
    )


def feeds(schema: Schema, form: Form, rows: Encoded) -> dict[str, np.ndarray]:
    """Inputs that stand for encoded rows, as a user of plain ONNX Runtime would pass them."""
    if form == "encoded":
        arrays = {CODES: rows.codes, "numbers": rows.numbers}
    elif schema.is_array:
        arrays = {"numbers": np.zeros((len(rows.codes), len(schema.names)))}
        for column in schema.columns:
            cells = schema.cells(rows, column.name)
            if isinstance(column, Category):
                cells = np.array([_NEVER_SEEN, *map(as_number, column.vocabulary)])[cells]
            arrays["numbers"][:, schema.names.index(column.name)] = cells
    else:
        arrays = {"numbers": rows.numbers, "text": np.empty(rows.codes.shape, object)}
        for place, category in enumerate(schema.categories):
            words = np.array([repr(_NEVER_SEEN), *category.vocabulary], object)
            arrays["text"][:, place] = words[rows.codes[:, place]]
    return {name: arrays[name] for name in input_columns(schema, form)}


def _encode_text(column: Category, text: Tensor, place: int) -> Tensor:
    # The Runtime wants at least one key.
    words, codes = (
        (column.vocabulary, range(1, column.size)) if column.vocabulary else ([""], [UNSEEN])
    )
    return text.columns([place]).op(
        "LabelEncoder",
        dtype=np.int64,
        keys_strings=words,
        values_int64s=list(codes),
        default_int64=UNSEEN,
    )


def _encode_numbers(schema: Schema, cells: Tensor) -> Tensor:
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
    place = search(fill_nan(cells), keys, "right")
    found = look_up_each(place, [np.append(np.nan, key) for key in keys], np.float64).equals(cells)
    known = found.select(look_up_each(place, codes, np.int64), UNSEEN)
    return cells.is_nan().select([column.encode_one(None) for column in schema.categories], known)


def _within_vocabulary(schema: Schema, codes: Tensor) -> Tensor:
    """A code out of range would raise on the CPU and read zeros on CUDA. It is unseen instead."""
    valid = (codes < [column.size for column in schema.categories]).cast(np.int64)
    return codes.op("Max", UNSEEN) * valid
