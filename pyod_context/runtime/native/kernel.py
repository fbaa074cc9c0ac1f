"""Compile a graph for this processor, and call it."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import onnx

from pyod_context.arrays.pruning import without_rows
from pyod_context.runtime.native import loops
from pyod_context.runtime.native.memory import aligned
from pyod_context.runtime.native.operators import plan_of
from pyod_context.runtime.native.plan import as_unsupported

_SIGNATURE = ctypes.c_int8, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64


class Kernel:
    """A graph's outputs, side by side as float64. Threads may share it.

    One that is not `for_batches` takes one row at a time, sooner. Raises `UnsupportedError` for a
    graph that it cannot take, and without llvmlite.
    """

    def __init__(self, graph: onnx.GraphProto, *, for_batches: bool) -> None:
        self._inputs = [*without_rows(graph.input).values()]
        with as_unsupported():
            width = _batch_width() if for_batches else 1
            self._program = loops.write(plan_of(graph), width, len(self._inputs))
            self._engine = _compiled(self._program.text)
        # For one row, letting go of the interpreter's lock would take longer than the work.
        kind = (ctypes.CFUNCTYPE if for_batches else ctypes.PYFUNCTYPE)(*_SIGNATURE)
        self._run = kind(self._engine.get_function_address("run"))

    def __call__(self, *inputs: np.ndarray) -> np.ndarray | None:
        """None if a place in a table is out of range."""
        run, output = self.bound([np.require(x, requirements=["C", "ALIGNED"]) for x in inputs])
        return None if len(output) and run() else output

    def bound(self, inputs: Sequence[np.ndarray]) -> tuple[Callable[[], int], np.ndarray]:
        """A call that fills an output from what these arrays then hold, and is 0 if it could."""
        n_rows = len(inputs[0])
        for given, like in zip(inputs, self._inputs, strict=True):
            is_alike = (given.dtype, given.shape) == (like.dtype, (n_rows, *like.shape[1:]))
            if not (is_alike and given.flags.c_contiguous):
                raise ValueError(f"An input is {given.dtype} {given.shape}, unlike the graph's.")
        output = np.empty((n_rows, self._program.output_width))
        addresses = np.array([array.ctypes.data for array in (*inputs, output)], np.uintp)
        arrays = self._program.constants, aligned(self._program.scratch_bytes), addresses
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in arrays)
        run: Any = partial(self._run, *pointers, ctypes.c_int64(n_rows))
        run.keeps_alive = self, arrays, inputs, output
        return run, output


@cache
def _llvm() -> Any:
    from llvmlite import binding  # It is optional.

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def _batch_width() -> int:
    """Two registers of float32."""
    return 32 if _llvm().get_host_cpu_features().get("avx512f") else 16


@lru_cache(maxsize=16)
def _compiled(text: str) -> Any:
    """The loops are written as they should run, so no optimiser goes over them."""
    llvm = _llvm()
    module = llvm.parse_assembly(text, llvm.create_context())
    module.verify()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine
