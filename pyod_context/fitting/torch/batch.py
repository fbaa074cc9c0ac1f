"""`Evidence` as float32 tensors."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyod_context.scoring.models.evidence import Evidence


class Batch(NamedTuple):
    groups: Tensor
    facts: Tensor
    classes: Tensor
    values: Tensor
    present: Tensor
    location: Tensor
    log_scale: Tensor

    @classmethod
    def of(cls, evidence: Evidence, device: str) -> "Batch":
        tensors = map(torch.from_numpy, evidence)
        return cls(
            *(t.to(device, torch.float32 if t.is_floating_point() else None) for t in tensors)
        )

    def take(self, rows: Tensor) -> "Batch":
        return Batch(*(tensor.index_select(0, rows) for tensor in self))

    def keep_context(self, kept: Tensor) -> "Batch":
        """Hide the context of the rows where `kept`, (n, 1), is false."""
        groups, facts, classes, values, present, location, log_scale = self
        return Batch(
            groups * kept, facts * kept, classes, values, present, location * kept, log_scale * kept
        )
