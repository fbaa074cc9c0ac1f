"""What every engine that runs a graph on a GPU has in common."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

Arrays: TypeAlias = Mapping[str, np.ndarray]


class NoGpuError(RuntimeError):
    """A GPU was asked for and cannot be used. The message gives the cause and the cure."""


class GpuEngine:
    """Runs one graph on a GPU. Threads may share it.

    Attributes
    ----------
    name
        What `OnnxDetector.batch_engine_` shows.
    chunk_bytes
        How large the graph's widest tensor may be in one call.
    """

    name: str
    chunk_bytes: int

    def __init__(self) -> None:
        self._process_id = os.getpid()

    def __call__(self, feeds: Arrays) -> np.ndarray:
        """Return the graph's outputs side by side, with a row for each row of the inputs."""
        raise NotImplementedError

    @property
    def is_inherited(self) -> bool:
        """Whether this process was forked after the engine started, and so cannot use it."""
        return os.getpid() != self._process_id


@contextmanager
def as_no_gpu(what_failed: str, cure: str = "") -> Iterator[None]:
    """Turn any error of a driver or a provider into a `NoGpuError`."""
    try:
        yield
    except NoGpuError:
        raise
    except Exception as error:  # These libraries' errors share no narrower class.
        cause = str(error).strip().rstrip(".")
        raise NoGpuError(f"{what_failed}: {cause}. {cure}".strip()) from error


def side_by_side(outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Join a graph's outputs into one matrix, with a row for each row."""
    if len(outputs) == 1 and outputs[0].ndim == 2:
        return outputs[0]
    return np.column_stack(outputs)
