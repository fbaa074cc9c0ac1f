"""The tables of `pyod_context.features` in a graph."""

import numpy as np
from numpy.typing import DTypeLike

from pyod_context.export.arrays import look_up_sparse, total
from pyod_context.export.graph import Tensor
from pyod_context.features.effects import Effects
from pyod_context.features.frequencies import Frequencies


def effect_of(effects: Effects, groups: Tensor, dtype: DTypeLike) -> tuple[Tensor, Tensor]:
    """The location and log scale that each row's groups add to `effects.overall`."""
    codes = [groups.column(part) for part in range(len(effects.parts))]
    location, log_scale = (
        total(
            code.look_up(part[which], dtype)
            for code, part in zip(codes, effects.parts, strict=True)
        )
        for which in (0, 1)
    )
    return location, log_scale


def surprise_in_context(
    frequencies: Frequencies, groups: Tensor | None, flat: Tensor, prior: Tensor
) -> Tensor:
    """-log `Evidence.probability(prior)`, where `flat` is codes + `frequencies.offsets`."""
    if groups is None or not frequencies.parts:
        return -prior.op("Log")
    width, matches, sizes = len(frequencies.counts), [], []
    for place, pairs in enumerate(frequencies.parts):
        group = groups.columns([place])
        column = np.searchsorted(frequencies.offsets, pairs.keys % width, side="right") - 1
        weighed = pairs.counts / pairs.strength[column]
        matches.append(
            look_up_sparse(group * width + flat, pairs.keys, weighed, prior.dtype, (group, width))
        )
        sizes.append(group.look_up(pairs.group_counts, prior.dtype) @ (1 / pairs.strength[None]))
    return ((total(sizes) + 1) / total([prior, *matches])).op("Log")
