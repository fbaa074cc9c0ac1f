"""Where a plan's cells and constants lie."""

from collections.abc import Sequence

import numpy as np

from pyod_context.runtime.native.plan import OUTPUT, Plan, Step

_LINE = 64
"""Bytes. A vector that starts on a cache line is read at once."""


def place_cells(plan: Plan, width: int) -> tuple[list[Step], np.ndarray, int]:
    """Return the steps that the output needs, each cell's place in the scratch, and its size.

    A step's cells are used again once the last step that reads them is over, so they stay in the
    processor's cache. The first line is left for flags.
    """
    owners = np.repeat(range(len(plan.steps)), [step.size for step in plan.steps])
    last_read = {n: n for n, step in enumerate(plan.steps) if step.kind == OUTPUT}
    for number in reversed(range(len(plan.steps))):
        for cells in plan.steps[number].value.cells_read() if number in last_read else ():
            for owner in np.unique(owners[cells]).tolist():
                last_read.setdefault(owner, number)
    places, taken, n_bytes = np.zeros(plan.n_cells, np.int64), list[tuple[int, int, int]](), _LINE
    for number in sorted(last_read):
        step, taken = plan.steps[number], sorted(t for t in taken if t[2] >= number)
        cell = width * step.dtype.itemsize
        start = _first_gap(taken, size := _in_lines(step.size * cell))
        taken.append((start, start + size, last_read[number]))
        places[step.first : step.first + step.size] = start + cell * np.arange(step.size)
        n_bytes = max(n_bytes, start + size)
    return [plan.steps[number] for number in sorted(last_read)], places, n_bytes


class Constants:
    """Arrays, end to end. Equal ones share their place."""

    def __init__(self) -> None:
        self._places, self._size = dict[bytes, int](), 0

    def place_of(self, array: np.ndarray) -> int:
        if (content := array.tobytes()) not in self._places:
            self._places[content] = self._size
            self._size += _in_lines(len(content))
        return self._places[content]

    def joined(self) -> np.ndarray:
        whole = aligned(self._size)
        for content, place in self._places.items():
            whole[place : place + len(content)] = np.frombuffer(content, np.uint8)
        return whole


def aligned(n_bytes: int) -> np.ndarray:
    room = np.empty(n_bytes + _LINE, np.uint8)
    return room[-room.ctypes.data % _LINE :][:n_bytes]


def _first_gap(taken: Sequence[tuple[int, int, int]], size: int) -> int:
    start = _LINE
    for first, beyond, _ in taken:
        if first - start >= size:
            break
        start = max(start, beyond)
    return start


def _in_lines(n_bytes: int) -> int:
    return n_bytes + -n_bytes % _LINE
