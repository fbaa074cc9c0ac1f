"""Compile a graph for this processor, and call it.

Compile a graph to one CUDA kernel, in NVIDIA's assembly language PTX.

The kernel wraps the function that `loops.py` writes for the CPU. Each thread calls it for a few
consecutive rows, with a scratch buffer on its own stack. Its parameters are the address of the
constants, that of each input, that of the output, and the number of rows.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import onnx

from pyod_context.runtime.compiler import loops
from pyod_context.runtime.compiler.operators import plan_of
from pyod_context.runtime.compiler.plan import UnsupportedError, aligned, as_unsupported
from pyod_context.runtime.pruning import without_rows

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
def _llvm_for_host() -> Any:
    from llvmlite import binding  # It is optional.

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def _batch_width() -> int:
    """Two registers of float32."""
    return 32 if _llvm_for_host().get_host_cpu_features().get("avx512f") else 16


@lru_cache(maxsize=16)
def _compiled(text: str) -> Any:
    """The loops are written as they should run, so no optimiser goes over them."""
    llvm = _llvm_for_host()
    module = llvm.parse_assembly(text, llvm.create_context())
    module.verify()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


KERNEL_NAME = "score"

ROWS_PER_THREAD = 2
"""Each weight that a thread loads serves all its rows, but its stack grows with them. This is an
estimate: `benchmarks/gpu.py` times the other choices."""

_SUMS_IN_REGISTERS = 64
"""The float32 sums of a matrix product that a thread holds at once, of its 255 registers."""

_MOST_SCRATCH_BYTES = 2**15
"""The driver reserves a stack for every thread that could run, which at this size is 8 GiB on an
H100."""

_OLDEST_CARD = "sm_70"
"""The driver compiles PTX for the card at hand, which may be of this generation or any later."""

_KERNEL = """
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
define ptx_kernel void @{name}(ptr noalias readonly align 64 %constants, {parameters}, i64 %n) {{
entry:
%scratch = alloca [{scratch_bytes} x i8], align 64
%arrays = alloca [{n_arrays} x ptr]
%block32 = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
%size32 = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
%member32 = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
%block = zext i32 %block32 to i64
%size = zext i32 %size32 to i64
%member = zext i32 %member32 to i64
%before = mul i64 %block, %size
%thread = add i64 %before, %member
%first = mul i64 %thread, {rows_per_thread}
%left = sub i64 %n, %first
%has_rows = icmp sgt i64 %left, 0
br i1 %has_rows, label %work, label %done
work:
%is_last = icmp slt i64 %left, {rows_per_thread}
%own = select i1 %is_last, i64 %left, i64 {rows_per_thread}
{addresses}
%flag = call i8 @run(ptr %constants, ptr %scratch, ptr %arrays, i64 %own) alwaysinline
%failed = icmp ne i8 %flag, 0
br i1 %failed, label %fail, label %done
fail:
store double 0x7FF8000000000000, ptr %start{output}
br label %done
done:
ret void
}}
"""
"""If an index is out of range, which takes a damaged graph, the thread's first score is NaN."""

_ADDRESS = """%offset{k} = mul i64 %first, {row_bytes}
%start{k} = getelementptr i8, ptr %array{k}, i64 %offset{k}
%slot{k} = getelementptr ptr, ptr %arrays, i64 {k}
store ptr %start{k}, ptr %slot{k}"""


def write_kernel(graph: onnx.GraphProto, rows_per_thread: int) -> loops.Program:
    """Write a graph's kernel in LLVM's language, or raise `UnsupportedError`."""
    inputs = [*without_rows(graph.input).values()]
    with as_unsupported():
        n_sums = _SUMS_IN_REGISTERS // rows_per_thread
        program = loops.write(plan_of(graph), rows_per_thread, len(inputs), n_sums)
    if program.scratch_bytes > _MOST_SCRATCH_BYTES:
        raise UnsupportedError(f"a thread would need {program.scratch_bytes:,} bytes of stack")
    row_bytes = [like.itemsize * math.prod(like.shape[1:]) for like in inputs]
    row_bytes.append(8 * program.output_width)
    kernel = _KERNEL.format(
        name=KERNEL_NAME,
        parameters=", ".join(f"ptr noalias %array{k}" for k in range(len(row_bytes))),
        addresses="\n".join(_ADDRESS.format(k=k, row_bytes=n) for k, n in enumerate(row_bytes)),
        scratch_bytes=program.scratch_bytes,
        n_arrays=len(row_bytes),
        output=len(inputs),
        rows_per_thread=rows_per_thread,
    )
    body = program.text.replace("define i8 @run", "define internal i8 @run")
    return program._replace(text=body + kernel)


@lru_cache(maxsize=16)
def to_ptx(text: str) -> str:
    """Optimise the text of `write_kernel`, and return its PTX."""
    llvm = _llvm_for_gpu()
    triple = "nvptx64-nvidia-cuda"
    machine = llvm.Target.from_triple(triple).create_target_machine(_OLDEST_CARD, opt=2)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module)


@cache
def _llvm_for_gpu() -> Any:
    from llvmlite import binding  # It is optional.

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding
