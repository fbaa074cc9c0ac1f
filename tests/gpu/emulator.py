"""An emulated NVIDIA card, on which the real cuda-core launches our real kernels.

Importing this module installs it for the whole process, so use it only in a subprocess:
`pytest -p tests.gpu.emulator -m gpu`. A kernel's body is the text from which its PTX was made,
compiled for the CPU, with the thread's indices as arguments.
"""

import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from pyod_context.runtime.compiler import targets


def build_driver():
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "libcuda.so.1"), Path(__file__).with_suffix(".c")
        flags = ["-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["gcc", *flags, source, "-o", library], check=True)
        return ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def for_the_cpu(text):
    text = re.sub(r"declare i32 @llvm\.nvvm.*", "", text)
    text = re.sub(r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"add i32 %\1, 0", text)
    return text.replace("ptx_kernel void @score(", "void @score(i32 %ctaid, i32 %ntid, i32 %tid, ")


def to_ptx_and_machine_code(text, to_ptx=targets.to_ptx):
    assembly = to_ptx(text)
    BODIES[assembly.encode()] = targets.compile_for_host(for_the_cpu(text))
    return assembly


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def body_of(assembly):
    return BODIES[assembly].get_function_address("score")


def count(name):
    """Read one of the driver's counters."""
    return ctypes.c_int.in_dll(DRIVER, name).value


class OnCard(np.ndarray):
    """An array of the GPU library `emulated_arrays`."""

    __module__ = "emulated_arrays"
    __cuda_array_interface__ = property(lambda self: self.__array_interface__)


BODIES, DRIVER = {}, build_driver()
ctypes.c_void_p.in_dll(DRIVER, "body_of").value = ctypes.cast(body_of, ctypes.c_void_p).value
targets.to_ptx = to_ptx_and_machine_code
sys.modules["emulated_arrays"] = SimpleNamespace(
    float64=np.float64,
    empty_like=np.empty_like,
    asarray=lambda array, dtype=None: np.asarray(array, dtype).view(OnCard),
)
