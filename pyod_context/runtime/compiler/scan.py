"""Compile the loop that takes events through a stateful graph, one after another.

The graph is a *step*: it takes an event's inputs and the state entries of the event's keys, and
returns the updated entries followed by its results. All entries lie in one float64 array, the
*pool*. In outline, the generated function is:

    for each of the n events:
        pool = locate(state, batch, event)
        point the step's inputs at this event's row
        for each part: copy the entry at pool[offsets[event, part]] into the step's input
        run the step
        for each part whose offset is not 0: copy the updated entry back to the pool
        copy the step's other outputs to results[event]

`history/engine.py` calls this loop, and supplies `locate`, which fills in the event's offsets.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pyod_context.runtime.compiler.lanes import Code
from pyod_context.runtime.compiler.plan import address_of, aligned
from pyod_context.runtime.compiler.procedures import Procedure
from pyod_context.runtime.compiler.targets import Kernel, compile_for_host

_JOB_FIELDS = "n", "locate", "step", "batch", "constants", "scratch", "offsets", "results"
"""The first fields of a job, the one array of integers that the loop takes. The addresses of the
step's inputs and of its output follow twice: for the first event, and for the current one."""


class Scan:
    """The compiled loop around a `step` that was compiled for single rows. Threads may share it.

    The step's last input holds the entries, side by side, with these `widths`.
    """

    def __init__(self, locate: Procedure, step: Kernel, widths: Sequence[int]) -> None:
        self._locate = locate
        self._step = step
        row_bytes = [template.itemsize * template.shape[1] for template in step.inputs]
        self._engine = compile_for_host(_write(row_bytes, widths, step.program.output_width))
        address = self._engine.get_function_address("scan")
        signature = ctypes.c_bool, ctypes.c_void_p, ctypes.c_void_p
        # PYFUNCTYPE keeps the GIL. For one event, releasing it would take longer than the work.
        self._scan_one = ctypes.PYFUNCTYPE(*signature)(address)
        self._scan_many = ctypes.CFUNCTYPE(*signature)(address)

    def bind(
        self,
        batch: ctypes.Structure,
        inputs: Sequence[np.ndarray],
        offsets: np.ndarray,
        results: np.ndarray,
    ) -> Callable[[int], bool]:
        """Return a function that runs the loop on these C-ordered arrays, for one thread.

        `inputs` are the step's, but for the entries. The function takes the state's address, and
        returns whether an index was out of range. Such an event is not counted.
        """
        program = self._step.program
        entries = np.empty(self._step.inputs[-1].shape[1])
        buffers = [*inputs, entries, np.empty(program.output_width)]
        arrays = [program.constants, aligned(program.scratch_bytes), offsets, results]
        arrays += 2 * buffers
        addresses = self._locate.address, self._step.address, ctypes.addressof(batch)
        job = np.array([len(results), *addresses, *map(address_of, arrays)])
        scan = self._scan_one if len(results) == 1 else self._scan_many
        run: Any = partial(scan, ctypes.c_void_p(address_of(job)))
        run.keeps_alive = self, job, batch, arrays
        return run


def _write(row_bytes: Sequence[int], widths: Sequence[int], output_width: int) -> str:
    """Return the LLVM IR of the loop, for a step whose inputs have rows of these sizes."""
    code = Code(1)

    def element(dtype: str, array: str, index: str | int) -> str:
        return code.let(f"getelementptr {dtype}, ptr {array}, i64 {index}")

    def load(dtype: str, array: str, index: str | int) -> str:
        return code.let(f"load {dtype}, ptr {element(dtype, array, index)}")

    def copy(source: str, target: str, n_numbers: int) -> None:
        vector = f"<{n_numbers} x double>"
        numbers = code.let(f"load {vector}, ptr {source}, align 8")
        code.do(f"store {vector} {numbers}, ptr {target}, align 8")

    job = {name: load("ptr", "%job", index) for index, name in enumerate(_JOB_FIELDS)}
    n_buffers = len(row_bytes) + 1
    *inputs, entries, output = (load("ptr", "%job", len(job) + k) for k in range(n_buffers))
    current = element("ptr", "%job", len(job) + n_buffers)
    failed = code.allocate("i8")
    code.do(f"store i8 0, ptr {failed}")
    starts = np.cumsum([0, *widths]).tolist()
    n_results = output_width - starts[-1]
    with code.loop(load("i64", "%job", _JOB_FIELDS.index("n"))) as event:
        code.do(f"%pool = call ptr {job['locate']}(ptr %state, ptr {job['batch']}, i64 {event})")
        for k, array in enumerate(inputs):
            row = element(f"[{row_bytes[k]} x i8]", array, event)
            code.do(f"store ptr {row}, ptr {element('ptr', current, k)}")
        event_offsets = element(f"[{len(widths)} x i64]", job["offsets"], event)
        offsets = [load("i64", event_offsets, part) for part in range(len(widths))]
        parts = [*zip(offsets, starts, widths, strict=False)]
        for offset, start, width in parts:
            copy(element("double", "%pool", offset), element("double", entries, start), width)
        arguments = f"ptr {job['constants']}, ptr {job['scratch']}, ptr {current}, i64 1"
        code.do(f"%flag = call i8 {job['step']}({arguments})")
        any_flag = code.let(f"or i8 %flag, {load('i8', failed, 0)}")
        code.do(f"store i8 {any_flag}, ptr {failed}")
        for offset, start, width in parts:
            # An entry that must not be stored goes to the input buffer, which is no longer needed.
            has_key = code.let(f"icmp ne i64 {offset}, 0")
            is_stored = code.let(f"and i1 {has_key}, {code.let('icmp eq i8 %flag, 0')}")
            in_pool = element("double", "%pool", offset)
            target = code.let(f"select i1 {is_stored}, ptr {in_pool}, ptr {entries}")
            copy(element("double", output, start), target, width)
        results = element(f"[{n_results} x double]", job["results"], event)
        copy(element("double", output, starts[-1]), results, n_results)
    code.do(f"ret i8 {load('i8', failed, 0)}")
    return "define i8 @scan(ptr %job, ptr %state) {\nentry:\n" + code.body() + "\n}\n"
