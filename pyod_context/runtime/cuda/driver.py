"""The few calls of NVIDIA's driver that the Runtime does not offer."""

import ctypes
import math
import os
import weakref
from functools import cache

import numpy as np

_FOR_EVERY_CONTEXT = 1
"""CU_MEMHOSTALLOC_PORTABLE."""


def has_gpu() -> bool:
    try:
        return _driver().cuInit(0) == 0
    except OSError:
        return False


def pinned(like: np.ndarray, n_rows: int) -> np.ndarray:
    """Zeros in memory that the GPU copies by itself, without waiting on a core or its kernels."""
    shape, address = (n_rows, *like.shape[1:]), ctypes.c_void_p()
    size = like.itemsize * math.prod(shape)
    _call("cuMemHostAlloc", ctypes.byref(address), ctypes.c_size_t(size), _FOR_EVERY_CONTEXT)
    memory = (ctypes.c_byte * size).from_address(address.value or 0)
    weakref.finalize(memory, _call, "cuMemFreeHost", address).atexit = False
    array = np.asarray(memory).view(like.dtype).reshape(shape)
    array[:] = 0
    return array


def _call(name: str, *arguments: object) -> None:
    """In the first GPU's primary context, which the Runtime, torch and CuPy all share."""
    _driver().cuCtxPushCurrent_v2(_context())
    status = getattr(_driver(), name)(*arguments)
    _driver().cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
    if status:
        raise RuntimeError(f"{name} failed with CUDA error {status}.")


@cache
def _context() -> ctypes.c_void_p:
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _driver().cuDeviceGet(ctypes.byref(device), 0)
    _driver().cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    return context


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
