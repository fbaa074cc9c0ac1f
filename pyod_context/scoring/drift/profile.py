"""A column's distribution, as the shares of rows that meet a few conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyod_context.table.columns import UNSEEN, Category, Column
from pyod_context.table.frames import Name

MISSING, NEW, OTHER = range(3)
"""The first conditions. One follows for each common value, or else for being above each edge."""

_LEAST_CHANGE = 0.2
"""In Cohen's h, his "small" effect: from 50% to 60% of rows, or from none to 1%."""

_SURE = 30.0
"""Of a G-test. Chance gets there once in twenty million, and a table has thousands of shares."""

_RANGE_BY_CHANCE = 8.0
"""The shares of eight parts of independent rows range over so many standard errors of the whole."""


class Creep(NamedTuple):
    """The `code` of an `actor` column, and the medians of its `first` and its `latest` rows."""

    actor: Name
    code: int
    first: float
    latest: float


@dataclass(frozen=True)
class Profile:
    """Of `n_rows` training rows.

    Attributes
    ----------
    marks
        A category's commonest codes, or edges between a number's values.
    shares, lows, highs
        For each condition: in all training rows, and how far that ranged in the course of training.
        Those by an edge are shares of the rows that have a number.
    size
        The median size of the numbers that are not zero.
    creep
        The actors whose learned numbers have moved far, the furthest first.
    """

    name: Name
    n_rows: int
    marks: Sequence[float]
    shares: Sequence[float] = ()
    lows: Sequence[float] = ()
    highs: Sequence[float] = ()
    size: float = 0.0
    creep: Sequence[Creep] = ()

    def measure(self, column: Column, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of some encoded cells that meets each condition, and out of how many."""
        totals = np.full(OTHER + 1 + len(self.marks), len(cells))
        if isinstance(column, Category):
            counts = np.bincount(cells, minlength=column.size + 1)
            common, gaps = counts[np.array(self.marks, int)], counts[gap_code(column)]
            counts = np.append([gaps, counts[UNSEEN], len(cells) - gaps - common.sum()], common)
        else:
            present = np.sort(cells[~np.isnan(cells)])
            above = len(present) - np.searchsorted(present, self.marks, "right")
            counts = np.append([len(cells) - len(present), 0, 0], above)
            totals[OTHER + 1 :] = len(present)
        return np.where(totals, counts / totals.clip(1), self.shares or 0.0), totals

    def in_runs(self, totals: np.ndarray) -> np.ndarray:
        """How many independent rows the `totals` are worth, where known values come in runs.

        The runs are as long as it takes to explain how far each share ranged in training.
        """
        shares, ranges = np.array(self.shares), np.subtract(self.highs, self.lows)
        runs = ranges**2 * self.n_rows / (_RANGE_BY_CHANCE**2 * shares * (1 - shares) + 1e-9)
        runs[: OTHER + 1] = 1
        return totals / runs.clip(1)

    def changes(self, shares: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Cohen's h from each share's usual range; 0 where that is slight, or may be chance."""
        usual = shares.clip(self.lows, self.highs)
        known = np.full(len(shares), float(self.n_rows))
        known[OTHER + 1 :] *= 1 - self.shares[MISSING]
        pooled = (shares * totals + usual * known) / (totals + known).clip(1)
        evidence = 2 * (totals * _divergence(shares, pooled) + known * _divergence(usual, pooled))
        change = 2 * (np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(usual)))
        return np.where((evidence > _SURE) & (np.abs(change) > _LEAST_CHANGE), change, 0.0)


def gap_code(column: Category) -> int:
    """A context has none, so its gaps take the code after the last."""
    return column.encode_one(None) or column.size


def typical_size(numbers: np.ndarray) -> float:
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    return float(np.quantile(sizes, 0.5, method="lower")) if len(sizes) else 0.0


def _divergence(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Kullback and Leibler's, between two coins."""
    p, q = (share.clip(1e-12, 1 - 1e-12) for share in (p, q))
    return p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
