"""From rows to a conditional network's tensors."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pyod_context.features.classes import Classes
from pyod_context.features.effects import Effects, Spread
from pyod_context.features.fields import Lookup
from pyod_context.features.layout import Layout, Rows, group_counts

INPUT_LIMIT = 5.0
"""Scaled numbers are clipped here on their way in, so that one wild cell spoils no others."""

LOCATION_LIMIT = 20.0
"""Likewise for a context's location, which infinities among its training rows would blow up."""

_ROWS_TO_EMBED = 30
_MOST_EMBEDDED = 2_048


class Batch(NamedTuple):
    """Rows as tensors.

    Attributes
    ----------
    groups : (n, categorical context fields)
        Which embedding each gets.
    facts : (n, facts)
        What else is known of the context. All zero if it is hidden.
    classes : (n, discrete content fields)
    values, present : (n, continuous content fields)
        A missing value is 0 in both.
    location, log_scale : (n, continuous content fields)
        Where the row's context differs from all rows.
    """

    groups: Tensor
    facts: Tensor
    classes: Tensor
    values: Tensor
    present: Tensor
    location: Tensor
    log_scale: Tensor

    def take(self, rows: Tensor) -> "Batch":
        return Batch(*(tensor.index_select(0, rows) for tensor in self))

    def to(self, device: str | torch.device) -> "Batch":
        """In float32, for training."""
        return Batch(
            *(t.to(device, torch.float32 if t.is_floating_point() else None) for t in self)
        )

    def keep_context(self, kept: Tensor) -> "Batch":
        """Hide the context of the rows where `kept`, (n, 1), is false."""
        groups, facts, classes, values, present, location, log_scale = self
        return Batch(
            groups * kept, facts * kept, classes, values, present, location * kept, log_scale * kept
        )


@dataclass(frozen=True)
class Inputs:
    """What a network is told about a row.

    With statistics, it is told where each number lies in the row's context, and only large groups
    get an embedding. So a small context needs no training steps, and cannot be learned by heart.

    Attributes
    ----------
    group_facts : (codes, facts) for each categorical context field
        The group's size, and its own number if it is one.
    """

    group_classes: Classes
    content_classes: Classes
    effects: Effects
    group_facts: tuple[np.ndarray, ...]

    @classmethod
    def fit(
        cls, layout: Layout, rows: Rows, statistics: bool, max_categories: int | None
    ) -> tuple[Self, Batch]:
        """Return also the training rows' batch, with each row left out of its own statistics."""
        groups, sizes = (
            rows.groups[:, : layout.n_categorical],
            layout.group_sizes[: layout.n_categorical],
        )
        embedded = (_MOST_EMBEDDED, _ROWS_TO_EMBED) if statistics else (None, 0)
        described = len(sizes) if statistics else 0
        effects, own = Effects.fit(groups[:, :described], sizes[:described], rows.values)
        counts = [group_counts(groups[:, i], sizes[i]) for i in range(described)]
        inputs = cls(
            Classes.fit(groups, sizes, *embedded),
            Classes.fit(rows.codes, layout.code_sizes, max_categories),
            effects,
            tuple(_facts(layout.groups[i], count) for i, count in enumerate(counts)),
        )
        others = [_facts(layout.groups[i], np.maximum(c - 1, 0)) for i, c in enumerate(counts)]
        return inputs, inputs._batch(rows, own, tuple(others))

    def __call__(self, rows: Rows) -> Batch:
        spread = self.effects(rows.groups[:, : len(self.group_facts)])
        return self._batch(rows, spread, self.group_facts)

    def _batch(self, rows: Rows, spread: Spread, group_facts: tuple[np.ndarray, ...]) -> Batch:
        location, log_scale = (
            own - all for own, all in zip(spread, self.effects.overall, strict=True)
        )
        facts = [
            np.nan_to_num(rows.covariates).clip(-INPUT_LIMIT, INPUT_LIMIT),
            ~np.isnan(rows.covariates),
            *([location.clip(-LOCATION_LIMIT, LOCATION_LIMIT), log_scale] if group_facts else []),
            *(table[rows.groups[:, part]] for part, table in enumerate(group_facts)),
        ]
        arrays = (
            self.group_classes(rows.groups),
            np.hstack(facts, dtype=float),
            self.content_classes(rows.codes),
            np.nan_to_num(rows.values),
            (~np.isnan(rows.values)).astype(float),
            location,
            log_scale,
        )
        return Batch(*map(torch.from_numpy, arrays))


def _facts(field: object, counts: np.ndarray) -> np.ndarray:
    ordinals = [field.ordinals] if isinstance(field, Lookup) and field.ordinals else []
    return np.column_stack([np.log1p(counts) / 4, *ordinals])
