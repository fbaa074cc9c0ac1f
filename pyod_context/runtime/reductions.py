"""Reduce a row's float64 numbers to the float32 inputs of an `inputs="float32"` file.

float32 cannot hold a Unix time, or a reading with a large offset. So before the graph runs, each
column is reduced in float64 by rules that the file names. export/FORMAT.md specifies the rules.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx

from pyod_context.export.arrays import Array, search_each
from pyod_context.export.graph import Graph
from pyod_context.model.fields import signed_log, turn_of
from pyod_context.tables.columns import UNREADABLE

HOUR = 3_600

HOURS_IN_A_CALENDAR = 24 * 7 * 1_461
"""Hours, weekdays and the ends of months all repeat after 28 years. float32 holds this exactly."""


@dataclass(frozen=True)
class Reduction:
    """The rule for one input, from the cell x of the column at `place` among the measures.

    "linear" gives x - centre. "log" gives sign(u) log(1 + |u|), where u = (x - centre) / scale, and
    "log_of_size" does the same with |x|. "hours" gives the whole hours since 1970, modulo
    `HOURS_IN_A_CALENDAR`. "rank" counts the `edges` below x, and gives -1 for an unreadable cell.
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
        own = [number for number, rule in enumerate(reductions) if rule.kind == kind]
        cells = measures[:, [reductions[number].place for number in own]]
        with np.errstate(over="ignore"):
            reduced = _apply([reductions[number] for number in own], cells)
            parts.append(np.where(np.isnan(cells), np.nan, reduced).astype(np.float32))
        order += own
    return np.hstack(parts)[:, np.argsort(order)]


def _apply(rules: Sequence[Reduction], cells: Array) -> Array:
    """Apply rules of one kind, each to its own column of `cells`."""
    centres, scales = np.array([(rule.centre, rule.scale) for rule in rules]).T
    match rules[0].kind:
        case "linear":
            return cells - centres
        case "log":
            return signed_log(cells, centres, scales)
        case "log_of_size":
            return signed_log(np.abs(cells), centres, scales)
        case "hours":
            return np.where(cells == UNREADABLE, np.nan, turn_of(cells, HOUR, HOURS_IN_A_CALENDAR))
        case "rank":
            edges = [np.array([UNREADABLE, *rule.edges]) for rule in rules]
            return search_each(edges, cells, "left").astype(np.float64) - 1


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
