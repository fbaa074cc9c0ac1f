"""Two ways to run rows from the host's memory on a GPU. Both take and give arrays by name."""

from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import starmap
from typing import TypeAlias

import numpy as np
import onnx
import onnxruntime as ort

from pyod_context.arrays.pruning import without_rows
from pyod_context.runtime.cuda import driver
from pyod_context.runtime.cuda.provider import NoCudaError, as_no_cuda, open_on_cuda

Arrays: TypeAlias = Mapping[str, np.ndarray]

_TRIAL_RUNS = 5
"""The Runtime runs a graph twice or three times before it captures and replays it."""


class Pinned:
    """Each call borrows a set of pinned buffers, and the Runtime gives each a stream of its own.

    So with calls from several threads, one's copies overlap with another's kernels.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self._session, self._idle = open_on_cuda(model), deque[Arrays]()
        self._inputs, self._outputs = map(without_rows, (model.graph.input, model.graph.output))
        # A session opens on a card that the wheel has no kernels for, and without cuDNN.
        with as_no_cuda("failed on a first row"):
            self(_filled(self._inputs, 1, 0))

    def __call__(self, feeds: Arrays) -> list[np.ndarray]:
        buffers, binding = self._borrow(n := _n_rows(feeds)), self._session.io_binding()
        for name, array in feeds.items():
            buffers[name][:n] = array
            binding.bind_cpu_input(name, buffers[name][:n])
        results = [buffers[name][:n] for name in self._outputs]
        for name, array in zip(self._outputs, results, strict=True):
            binding.bind_output(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        if n:
            self._session.run_with_iobinding(binding)
        results = [array.copy() for array in results]
        self._idle.append(buffers)
        return results

    def _borrow(self, n_rows: int) -> Arrays:
        """Pinning takes milliseconds, so buffers are kept, and grow by doubling."""
        try:
            if _n_rows(buffers := self._idle.pop()) >= n_rows:
                return buffers
        except IndexError:
            pass
        size = 2 ** max(n_rows - 1, 0).bit_length()
        return {name: driver.pinned(a, size) for name, a in (self._inputs | self._outputs).items()}


class Replayed:
    """A CUDA graph of `n_rows`, which launches all its kernels at once. Fewer rows are padded, and
    more go the `usual` way.
    """

    def __init__(self, model: onnx.ModelProto, n_rows: int, usual: Pinned) -> None:
        self._session = open_on_cuda(model, enable_cuda_graph="1")
        self._n_rows, self._usual, self._binding = n_rows, usual, self._session.io_binding()
        # The Runtime would capture the graph anew for each thread that ran it.
        self._thread = ThreadPoolExecutor(1)
        inputs, outputs = map(without_rows, (model.graph.input, model.graph.output))
        self._staged = {name: driver.pinned(like, n_rows) for name, like in inputs.items()}
        self._inputs, self._outputs = (_on_gpu(_filled(a, n_rows, 0)) for a in (inputs, outputs))
        for name, value in self._inputs.items():
            self._binding.bind_ortvalue_input(name, value)
        for name, value in self._outputs.items():
            self._binding.bind_ortvalue_output(name, value)
        for run in range(_TRIAL_RUNS):
            feeds = _filled(inputs, n_rows, run % 2)
            with as_no_cuda("could not capture a graph"):
                pairs = zip(self(feeds), usual(feeds), strict=True)
            if not all(starmap(_agree, pairs)):
                raise NoCudaError("A CUDA graph gave other scores here. Leave out cuda_graph_rows.")

    def __call__(self, feeds: Arrays) -> list[np.ndarray]:
        if _n_rows(feeds) > self._n_rows:
            return self._usual(feeds)
        return self._thread.submit(self._replay, feeds).result()

    def _replay(self, feeds: Arrays) -> list[np.ndarray]:
        for name, array in feeds.items():
            self._staged[name][: len(array)] = array
            self._inputs[name].update_inplace(self._staged[name])
        self._session.run_with_iobinding(self._binding)
        return [value.numpy()[: _n_rows(feeds)].copy() for value in self._outputs.values()]


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=1e-4, atol=1e-4, equal_nan=True)


def _n_rows(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def _filled(likes: Arrays, n_rows: int, value: int) -> Arrays:
    return {name: np.full((n_rows, *a.shape[1:]), value, a.dtype) for name, a in likes.items()}


def _on_gpu(arrays: Arrays) -> dict[str, ort.OrtValue]:
    return {name: ort.OrtValue.ortvalue_from_numpy(a, "cuda", 0) for name, a in arrays.items()}
