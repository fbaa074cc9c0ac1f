"""A part of a file's graph, ready to run on the CPU or on CUDA."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx

from pyod_context.arrays.pruning import prune
from pyod_context.runtime.cuda.buffers import Arrays, Pinned, Replayed
from pyod_context.runtime.format import CODES, ENTRIES, MEASURES, TIMES
from pyod_context.runtime.options import open_on_cpu

_STARTS = (CODES, MEASURES, TIMES, ENTRIES)


class Session:
    """From encoded rows, and any entries, to some outputs."""

    def __init__(
        self, model: onnx.ModelProto, outputs: Sequence[str], device: str, graph_rows: int | None
    ) -> None:
        # The Runtime runs every node whatever is asked of it, and encodes text slower than we do.
        part = prune(model, outputs, _STARTS)
        self._inputs = [(value.name, _STARTS.index(value.name)) for value in part.graph.input]
        self._run: Callable[[Arrays], list[np.ndarray]]
        if device == "cpu":
            self._run = partial(open_on_cpu(part.SerializeToString()).run, list(outputs))
        else:
            usual = Pinned(part)
            self._run = Replayed(part, graph_rows, usual) if graph_rows else usual

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """The codes, the numbers, and the times and entries if an output needs them."""
        return self._run({name: arrays[place] for name, place in self._inputs})
