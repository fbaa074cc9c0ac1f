"""A part of a file's graph, and the ways to run it: ONNX Runtime, machine code, or CUDA."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from timeit import repeat

import numpy as np
import onnx

from pyod_context.arrays.pruning import prune
from pyod_context.runtime.cuda.buffers import Arrays, Pinned, Replayed
from pyod_context.runtime.format import CODES, ENTRIES, MEASURES, TIMES, Metadata
from pyod_context.runtime.native.kernel import Kernel
from pyod_context.runtime.native.plan import UnsupportedError
from pyod_context.runtime.options import open_on_cpu
from pyod_context.runtime.probes import probe_file

_STARTS = (CODES, MEASURES, TIMES, ENTRIES)

_LEAST_GPU_ROWS = 2**10
"""One core scores so many in the millisecond that a GPU should need to launch a graph's kernels.
That is an estimate: no GPU has been timed."""

_ROWS_TO_RACE = 2**10
"""Enough that neither way's cost for a call decides."""

_ROWS_TO_COMPILE, _ROWS_OF_A_CALL = 2**16, 2**8
"""Batches are compiled once the Runtime would have spent about as long on them as that takes. A
call costs it as much as so many rows."""

_ROWS_TO_CHECK, _TOLERANCE = 64, 1e-3
"""A wrong kernel is far off. Made-up rows round worse in float32 than real ones do."""


@dataclass(frozen=True)
class Setup:
    """With `small_on_cpu`, a GPU gets only large batches, and any that replay a CUDA graph."""

    metadata: Metadata
    device: str
    compiles: bool
    small_on_cpu: bool
    graph_rows: int | None = None


class OneRow:
    """Arrays to fill, and a call that gives the outputs end to end, in an array that it reuses."""

    def __init__(self, session: "Session") -> None:
        self._arrays = probe_file(session.setup.metadata, 1)
        self.codes, self.numbers, self.times, self.entries = (
            self._arrays.get(name, np.zeros((1, 0)))[0] for name in _STARTS
        )
        self._session, self._run = session, None
        if kernel := session.row_kernel:
            self._run, [self._output] = kernel.bound([*session.feeds(self._arrays).values()])

    def __call__(self) -> np.ndarray:
        if self._run and not self._run():
            return self._output
        return self._session(self._arrays).reshape(-1)


class Session:
    """From encoded rows, and any entries, to one output; or to several, side by side."""

    def __init__(self, model: onnx.ModelProto, outputs: Sequence[str], setup: Setup) -> None:
        # The Runtime runs every node whatever is asked of it, and encodes text slower than we do.
        self._part, self.setup = prune(model, outputs, _STARTS), setup
        self._names = [value.name for value in self._part.graph.input]
        self._is_flat = [len(v.type.tensor_type.shape.dim) for v in self._part.graph.output] == [1]
        self._own, self._turn = threading.local(), threading.Lock()
        self._n_rows = 0
        self.kernel: Kernel | None = None
        self._on_gpu: Callable[[Arrays], list[np.ndarray]] | None = None
        if setup.device == "cuda":
            usual = Pinned(self._part)
            self._on_gpu = (
                Replayed(self._part, setup.graph_rows, usual) if setup.graph_rows else usual
            )
        else:
            _ = self._on_cpu

    def __call__(self, arrays: Arrays) -> np.ndarray:
        feeds = self.feeds(arrays)
        if self._on_gpu and self._is_for_gpu(len(arrays[CODES])):
            return _joined(self._on_gpu(feeds))
        if self.kernel and (found := self.kernel(*feeds.values())) is not None:
            return found[:, 0] if self._is_flat else found
        return _joined(self._on_cpu(feeds))

    def feeds(self, arrays: Arrays) -> Arrays:
        """Those that this part of the graph takes, in its order."""
        return {name: arrays[name] for name in self._names}

    def expect(self, n_rows: int) -> None:
        """Before a table, all of whose rows are then scored in one way."""
        if self._n_rows < _ROWS_TO_COMPILE and not self._is_for_gpu(n_rows):
            with self._turn:
                n_before, n_after = self._n_rows, self._n_rows + max(n_rows, _ROWS_OF_A_CALL)
                if n_before < _ROWS_TO_COMPILE <= n_after:
                    self.kernel = self._faster(self._compiled(for_batches=True))
                self._n_rows = n_after

    def one_row(self) -> OneRow:
        """This thread's own."""
        if (row := getattr(self._own, "row", None)) is None:
            row = self._own.row = OneRow(self)
        return row

    @cached_property
    def row_kernel(self) -> Kernel | None:
        return None if self._is_for_gpu(1) else self._compiled(for_batches=False)

    @cached_property
    def _on_cpu(self) -> Callable[[Arrays], list[np.ndarray]]:
        return partial(open_on_cpu(self._part.SerializeToString()).run, None)

    def _is_for_gpu(self, n_rows: int) -> bool:
        is_small = (
            self.setup.small_on_cpu and (self.setup.graph_rows or 0) < n_rows < _LEAST_GPU_ROWS
        )
        return self.setup.device == "cuda" and not is_small

    def _compiled(self, *, for_batches: bool) -> Kernel | None:
        """None, unless it gives what the Runtime does."""
        if not self.setup.compiles:
            return None
        try:
            kernel = Kernel(self._part.graph, for_batches=for_batches)
        except UnsupportedError:
            return None
        try:
            feeds = self._probes(_ROWS_TO_CHECK)
            wanted, found = np.column_stack(self._on_cpu(feeds)), kernel(*feeds.values())
        except Exception:  # The Runtime's errors share no narrower class. It will raise them again.
            return None
        if found is None or found.shape != wanted.shape:
            return None
        is_close = np.allclose(found, wanted, _TOLERANCE, _TOLERANCE, equal_nan=True)
        return kernel if is_close else None

    def _faster(self, kernel: Kernel | None) -> Kernel | None:
        """The Runtime walks deep trees sooner, and on some processors multiplies sooner."""
        if not kernel:
            return None
        feeds = self._probes(_ROWS_TO_RACE)
        ways = partial(kernel, *feeds.values()), partial(self._on_cpu, feeds)
        ours, theirs = (min(repeat(way, number=1, repeat=3)) for way in ways)
        return kernel if ours < theirs else None

    def _probes(self, n_rows: int) -> Arrays:
        return self.feeds(probe_file(self.setup.metadata, n_rows))


def _joined(outputs: list[np.ndarray]) -> np.ndarray:
    return outputs[0] if len(outputs) == 1 else np.column_stack(outputs)
