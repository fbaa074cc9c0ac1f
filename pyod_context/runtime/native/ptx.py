"""Compile a graph to one CUDA kernel, in NVIDIA's assembly language PTX.

The kernel wraps the function that `loops.py` writes for the CPU. Each thread calls it for a few
consecutive rows, with a scratch buffer on its own stack. Its parameters are the address of the
constants, that of each input, that of the output, and the number of rows.
"""

import math
from functools import cache, lru_cache
from typing import Any

import onnx

from pyod_context.arrays.pruning import without_rows
from pyod_context.runtime.native import loops
from pyod_context.runtime.native.operators import plan_of
from pyod_context.runtime.native.plan import UnsupportedError, as_unsupported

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
    llvm = _llvm()
    triple = "nvptx64-nvidia-cuda"
    machine = llvm.Target.from_triple(triple).create_target_machine(_OLDEST_CARD, opt=2)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module)


@cache
def _llvm() -> Any:
    from llvmlite import binding  # It is optional.

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding
