"""Reduce a row's float64 numbers to the float32 inputs of an `inputs="float32"` file.

float32 cannot hold a Unix time, or a reading with a large offset. So before the graph runs, each
column is reduced in float64 by rules that the file names. export/FORMAT.md specifies the rules.
`export/float32.py` chooses them, and the runtime applies them in NumPy or as nodes of the graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx

from pyod_context.export.arrays import Array, search_each
from pyod_context.export.graph import Graph
from pyod_context.model.fields import signed_log, step_in_cycle
from pyod_context.tables.columns import UNREADABLE

HOUR = 3_600

HOURS_IN_A_CALENDAR = 24 * 7 * 1_461
"""The hours in 28 years, after which weekdays and month ends repeat. It is exact in float32."""


@dataclass(frozen=True)
class Reduction:
    """The rule that computes one float32 input from a value x of a numeric or datetime column.

    `place` is that column's index among the schema's measures. The kinds give:

    - "linear": x - centre.
    - "log": sign(u) log(1 + |u|), where u = (x - centre) / scale.
    - "log_of_size": the same, with |x| for x.
    - "hours": the whole hours since 1970, modulo `HOURS_IN_A_CALENDAR`.
    - "rank": the number of `edges` below x, or -1 if the value is unreadable.
    """

    kind: Literal["linear", "log", "log_of_size", "hours", "rank"]
    place: int = 0
    centre: float = 0.0
    scale: float = 1.0
    edges: Sequence[float] = ()


def reduce_numbers(reductions: Sequence[Reduction], measures: Array) -> Array:
    """Return a float32 column for each rule. A missing number stays NaN."""
    parts, order = [], []
    for kind in dict.fromkeys(rule.kind for rule in reductions):
        of_kind = [number for number, rule in enumerate(reductions) if rule.kind == kind]
        values = measures[:, [reductions[number].place for number in of_kind]]
        with np.errstate(over="ignore"):
            reduced = _apply([reductions[number] for number in of_kind], values)
            parts.append(np.where(np.isnan(values), np.nan, reduced).astype(np.float32))
        order += of_kind
    return np.hstack(parts)[:, np.argsort(order)]


def _apply(rules: Sequence[Reduction], values: Array) -> Array:
    """Apply rules of one kind, each to the corresponding column of `values`."""
    centres, scales = np.array([(rule.centre, rule.scale) for rule in rules]).T
    match rules[0].kind:
        case "linear":
            return values - centres
        case "log":
            return signed_log(values, centres, scales)
        case "log_of_size":
            return signed_log(np.abs(values), centres, scales)
        case "hours":
            return np.where(
                values == UNREADABLE, np.nan, step_in_cycle(values, HOUR, HOURS_IN_A_CALENDAR)
            )
        case "rank":
            edges = [np.array([UNREADABLE, *rule.edges]) for rule in rules]
            return search_each(edges, values, "left").astype(np.float64) - 1


def prepend_reduction(
    model: onnx.ModelProto, reductions: Sequence[Reduction], source: str, target: str
) -> None:
    """Make the model compute its float32 input `target` from a float64 input `source`, in place.

    An engine that has float64 then reduces the numbers itself, with no step in Python.
    """
    graph = Graph(portable=True)
    numbers: Any = graph.input(source, np.float64, 1 + max(rule.place for rule in reductions))
    reduced: Any = reduce_numbers(reductions, numbers)
    graph.output(target, reduced, len(reductions))
    front = onnx.compose.add_prefix_graph(
        graph.model().graph, "reduction.", rename_inputs=False, rename_outputs=False
    )
    inputs = [value for value in model.graph.input if value.name not in (source, target)]
    nodes = [*front.node, *model.graph.node]
    del model.graph.input[:], model.graph.node[:]
    model.graph.input.extend([*inputs, *front.input])
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(front.initializer)
    model.graph.value_info.extend(front.output)
