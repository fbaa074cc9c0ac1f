"""The compiler's back ends: machine code for this CPU, and PTX assembly for an NVIDIA GPU.

Both start from the LLVM function that `loops.py` generates. `Kernel` compiles it in this process
and calls it, for `runtime/sessions.py`. `write_kernel` wraps it as a CUDA kernel and `to_ptx`
compiles that, for `runtime/cuda.py` to launch.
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
from pyod_context.runtime.compiler.plan import UnsupportedError, address_of, aligned, as_unsupported
from pyod_context.runtime.pruning import row_templates

_SIGNATURE = ctypes.c_int8, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64
"""The generated function's return type, and then the types of its parameters."""


class Kernel:
    """A graph compiled for this CPU. Threads may share it.

    With `for_batches` it vectorises across rows. Otherwise it takes one row at a time, which has
    the lower latency. Raises `UnsupportedError` if the compiler cannot handle the graph, or if
    llvmlite is not installed or the host does not let generated code run.
    """

    def __init__(self, graph: onnx.GraphProto, *, for_batches: bool) -> None:
        self.inputs = [*row_templates(graph.input).values()]
        with as_unsupported():
            width, n_accumulators = _batch_tile() if for_batches else (1, 1)
            self.program = loops.write(plan_of(graph), width, len(self.inputs), n_accumulators)
            self._engine = compile_for_host(self.program.text)
        # PYFUNCTYPE keeps the GIL. For one row, releasing it would take longer than the work.
        function_type = ctypes.CFUNCTYPE if for_batches else ctypes.PYFUNCTYPE
        self.address = self._engine.get_function_address("run")
        self._run = function_type(*_SIGNATURE)(self.address)

    def __call__(self, *inputs: np.ndarray) -> np.ndarray | None:
        """Return the outputs side by side as float64, or None if an index was out of range."""
        run, output = self.bind([x if x.flags.carray else x.copy() for x in inputs])
        return None if len(output) and run() else output

    def bind(self, inputs: Sequence[np.ndarray]) -> tuple[Callable[[], int], np.ndarray]:
        """Bind the kernel to input arrays, and return a function and its output array.

        Each call of the function fills the output from the inputs' current contents. It returns 0,
        or nonzero if an index was out of range. It has one scratch buffer, so it serves one thread.
        """
        n_rows = len(inputs[0])
        for given, template in zip(inputs, self.inputs, strict=True):
            matches = (given.dtype, given.shape) == (template.dtype, (n_rows, *template.shape[1:]))
            if not (matches and given.flags.c_contiguous):
                raise ValueError(f"An input is {given.dtype} {given.shape}, unlike the graph's.")
        output = np.empty((n_rows, self.program.output_width))
        addresses = np.array([*map(address_of, inputs), address_of(output)], np.uintp)
        arrays = self.program.constants, aligned(self.program.scratch_bytes), addresses
        pointers = map(ctypes.c_void_p, map(address_of, arrays))
        run: Any = partial(self._run, *pointers, ctypes.c_int64(n_rows))
        run.keeps_alive = self, arrays, inputs, output
        return run, output


@cache
def _llvm_for_host() -> Any:
    from llvmlite import binding  # It is optional.

    binding.check_jit_execution()  # This raises on a host that denies executable memory.
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def _batch_tile() -> tuple[int, int]:
    """Return how many rows to process at once, and how many columns of a matrix product.

    The rows fill two vector registers in float32. So the product's sums take half of the registers,
    of which AVX-512 has 32 and AVX2 has 16. More sums would spill to memory.
    """
    return (32, 8) if _llvm_for_host().get_host_cpu_features().get("avx512f") else (16, 4)


@lru_cache(maxsize=16)
def compile_for_host(text: str, *, has_variables: bool = False) -> Any:
    """JIT-compile LLVM IR for this CPU, and return the execution engine that owns the code.

    No optimisation passes run, since the loops are generated in their final form. But if the code
    `has_variables` on the stack, one pass moves them to registers.
    """
    llvm = _llvm_for_host()
    module = llvm.parse_assembly(text, llvm.create_context())
    module.verify()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    if has_variables:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


KERNEL_NAME = "score"

ROWS_PER_THREAD = 2
"""The number of rows that each CUDA thread scores.

Each weight that a thread loads serves all its rows, but its stack grows with them. This is an
estimate: `benchmarks/gpu.py` times the other choices.
"""

_ACCUMULATORS_PER_THREAD = 64
"""How many of a CUDA thread's 255 registers accumulate the float32 sums of a matrix product."""

_MAX_STACK_BYTES = 2**15
"""The largest scratch buffer that a CUDA thread may have on its stack.

The driver reserves a stack for every thread that could run, which at this size is 8 GiB on an H100.
"""

_MIN_GPU_ARCHITECTURE = "sm_70"
"""The GPU architecture that the PTX targets. The driver compiles it for this or any later one."""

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
"""The LLVM IR template of the CUDA kernel, which calls the generated function `@run`.

If an index is out of range, which happens only in a damaged graph, the thread's first output is set
to NaN.
"""

_ARRAY_ADDRESS = """%offset{k} = mul i64 %first, {row_bytes}
%start{k} = getelementptr i8, ptr %array{k}, i64 %offset{k}
%slot{k} = getelementptr ptr, ptr %arrays, i64 {k}
store ptr %start{k}, ptr %slot{k}"""
"""The LLVM IR template that points `%arrays[k]` at this thread's first row of array k."""


def write_kernel(graph: onnx.GraphProto, rows_per_thread: int) -> loops.Program:
    """Return a graph's CUDA kernel as LLVM IR, or raise `UnsupportedError`.

    Each thread calls the function from `loops.py` for `rows_per_thread` consecutive rows, with a
    scratch buffer on its own stack. The kernel's parameters are the addresses of the constants, of
    each input and of the output, and then the number of rows.
    """
    inputs = [*row_templates(graph.input).values()]
    with as_unsupported():
        n_accumulators = _ACCUMULATORS_PER_THREAD // rows_per_thread
        program = loops.write(plan_of(graph), rows_per_thread, len(inputs), n_accumulators)
    if program.scratch_bytes > _MAX_STACK_BYTES:
        raise UnsupportedError(f"a thread would need {program.scratch_bytes:,} bytes of stack")
    row_bytes = [template.itemsize * math.prod(template.shape[1:]) for template in inputs]
    row_bytes.append(8 * program.output_width)
    kernel = _KERNEL.format(
        name=KERNEL_NAME,
        parameters=", ".join(f"ptr noalias %array{k}" for k in range(len(row_bytes))),
        addresses="\n".join(
            _ARRAY_ADDRESS.format(k=k, row_bytes=n) for k, n in enumerate(row_bytes)
        ),
        scratch_bytes=program.scratch_bytes,
        n_arrays=len(row_bytes),
        output=len(inputs),
        rows_per_thread=rows_per_thread,
    )
    body = program.text.replace("define i8 @run", "define internal i8 @run")
    return program._replace(text=body + kernel)


@lru_cache(maxsize=16)
def to_ptx(text: str) -> str:
    """Optimise the LLVM IR from `write_kernel`, and return it as PTX assembly."""
    llvm = _llvm_for_gpu()
    triple = "nvptx64-nvidia-cuda"
    machine = llvm.Target.from_triple(triple).create_target_machine(_MIN_GPU_ARCHITECTURE, opt=2)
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
