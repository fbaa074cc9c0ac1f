"""Reduce a row's float64 numbers to the float32 inputs of an `inputs="float32"` file.

float32 cannot hold a Unix time, or a reading with a large offset. So before the graph runs, each
column is reduced in float64 by a rule that the file names. export/FORMAT.md specifies the rules.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx

from pyod_context.arrays import Array
from pyod_context.arrays.graph import Graph
from pyod_context.scoring.fields import signed_log, turn_of

HOUR = 3_600

HOURS_IN_A_CALENDAR = 24 * 7 * 1_461
"""Hours, weekdays and the ends of months all repeat after 28 years. float32 holds this exactly."""


@dataclass(frozen=True)
class Reduction:
    """The rule for one column, with cell x.

    "linear" gives x - centre. "log" gives sign(u) log(1 + |u|), where u = (x - centre) / scale.
    "hours" gives the whole hours since 1970, modulo `HOURS_IN_A_CALENDAR`.
    """

    kind: Literal["linear", "log", "hours"]
    centre: float = 0.0
    scale: float = 1.0


def reduce_numbers(reductions: Sequence[Reduction], numbers: Array) -> Array:
    """Apply each column's rule, and return float32. A missing number stays NaN."""
    kinds = np.array([rule.kind for rule in reductions])
    centres = np.array([rule.centre for rule in reductions])
    scales = np.array([rule.scale for rule in reductions])
    with np.errstate(over="ignore"):
        reduced = numbers - centres
        if (kinds == "log").any():
            reduced = np.where(kinds == "log", signed_log(numbers, centres, scales), reduced)
        if (kinds == "hours").any():
            hours = turn_of(numbers, HOUR, HOURS_IN_A_CALENDAR)
            reduced = np.where(kinds == "hours", hours, reduced)
        return np.where(np.isnan(numbers), np.nan, reduced).astype(np.float32)


def prepend_reduction(
    model: onnx.ModelProto, reductions: Sequence[Reduction], source: str, target: str
) -> None:
    """Make the model compute its float32 input `target` from a float64 input `source`, in place.

    An engine that has float64 then reduces the numbers itself, with no step in Python.
    """
    graph, width = Graph(portable=True), len(reductions)
    numbers: Any = graph.input(source, np.float64, width)
    reduced: Any = reduce_numbers(reductions, numbers)
    graph.output(target, reduced, width)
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
