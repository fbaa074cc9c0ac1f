"""The statistics of two chunks add up to those of both, though the second meets new codes."""

import numpy as np
import pandas as pd

from pyod_context.model.counts import Frequencies
from pyod_context.model.effects import GroupSums
from pyod_context.storage.codec import encode
from pyod_context.tables.columns import Category

RNG = np.random.default_rng(0)
GROUPS = np.r_[RNG.integers(0, 6, (200, 2)), RNG.integers(0, 9, (300, 2))]
CODES = (GROUPS + RNG.integers(2, size=(500, 2))) // 2 + 1


def test_frequencies():
    def of(rows):
        groups, codes = GROUPS[rows], CODES[rows]
        return Frequencies.of(groups, groups.max(axis=0) + 1, codes, codes.max(axis=0) + 1)

    first, second = of(slice(200)), of(slice(200, None))
    assert first.overall.sizes != second.overall.sizes
    assert encode(first + second) == encode(second + first) == encode(of(slice(None)))


def test_group_sums():
    table = pd.DataFrame({"group": GROUPS[:, 0], "x": GROUPS[:, 0] / 9 + RNG.normal(size=500)})

    def of(rows):
        sums = (np.bincount(rows["group"], rows["x"] ** power)[:, None] for power in range(3))
        return GroupSums.shrunk(*sums, 0.0)

    merged, whole = of(table[:200]) + of(table[200:]), of(table)
    by_group = table.groupby("group")["x"]
    assert merged.strength == whole.strength
    np.testing.assert_allclose(
        merged.means[:, 0], by_group.sum() / (by_group.size() + whole.strength)
    )


def test_a_code_never_changes_and_chunks_give_the_codes_of_the_whole():
    cells = pd.Series(["b", None, "a", "a", "c", "a", "c", "c", "c", "d"])
    first = Category("x", ()).extended(cells[:4])
    both = first.extended(cells[4:])
    assert both == Category("x", ()).extended(cells) == Category("x", ("b", "", "a", "c", "d"))
    assert (first.encode(cells[:4]) == both.encode(cells[:4])).all()
