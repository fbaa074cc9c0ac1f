"""Bring a large log into order of time, by way of the disk."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pyod_context.fitting.history.walking import Stretch
from pyod_context.table.schema import Encoded


class Shelf:
    """Stretches of a log, cut at some times, each in a file of the `folder`."""

    def __init__(self, folder: Path, cuts: np.ndarray) -> None:
        self._folder, self._cuts = folder, cuts

    def put(self, stretch: Stretch) -> None:
        """Rows without a time go with the last."""
        places = np.searchsorted(self._cuts, stretch.times)
        for place in np.unique(places):
            rows, *others = stretch.take(places == place)
            with (self._folder / f"{place:09}").open("ab") as file:
                for array in (*rows, *others):
                    np.save(file, array)

    def __iter__(self) -> Iterator[Stretch]:
        for path in sorted(self._folder.iterdir()):
            parts, size = [], path.stat().st_size
            with path.open("rb") as file:
                while file.tell() < size:
                    rows = Encoded(np.load(file), np.load(file))
                    parts.append(Stretch(rows, *(np.load(file) for _ in Stretch._fields[1:])))
            yield Stretch.join(*parts)
