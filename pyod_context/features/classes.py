"""A bound on how many values of a column a network tells apart."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Classes:
    """For each column, a table from code to class. Rare and unseen codes share class 0."""

    tables: tuple[np.ndarray, ...]

    @classmethod
    def fit(
        cls, codes: np.ndarray, sizes: list[int], most: int | None, least_rows: int = 0
    ) -> Self:
        """Give a class to the `most` commonest codes, if they have `least_rows` rows."""
        tables = []
        for column, size in zip(codes.T, sizes, strict=True):
            counts = np.bincount(column, minlength=size)[1:]
            kept = np.argsort(-counts, kind="stable")[:most]
            kept = kept[counts[kept] >= least_rows]
            tables.append(np.zeros(size, np.int64))
            tables[-1][kept + 1] = np.arange(1, len(kept) + 1)
        return cls(tuple(tables))

    @property
    def sizes(self) -> list[int]:
        return [int(table.max()) + 1 for table in self.tables]

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        classes = np.empty((len(codes), len(self.tables)), np.int64)
        for place, table in enumerate(self.tables):
            classes[:, place] = table[codes[:, place]]
        return classes
