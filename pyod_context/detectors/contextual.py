"""The parameters that give a detector a context."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from pyod_context.detectors.base import Detector
from pyod_context.fitting.plan import Plan
from pyod_context.fitting.selection import Contest, Selection, by_counts
from pyod_context.table.frames import Name, Names


@dataclass(kw_only=True, eq=False, repr=False)
class ContextualDetector(Detector):
    """A detector that takes a context, or chooses one."""

    context: Names | Literal["auto"] = "auto"
    candidates: Names = None
    direction: Mapping[Name, Literal["high", "low"]] | None = None
    column_weights: Mapping[Name, float] | None = None

    @property
    def context_scores_(self) -> pd.DataFrame:
        """Each `candidate` and its `validation_loss`, the best first."""
        losses = self._fitted_state().candidate_losses
        if not losses:
            raise AttributeError('context_scores_ exists only after a fit with context="auto".')
        names, values = zip(*losses, strict=True)
        return pd.DataFrame(
            {"candidate": pd.Series(names, dtype=object), "validation_loss": values}
        )

    def _plan(self) -> Plan:
        plan = replace(
            super()._plan(), direction=self.direction, column_weights=self.column_weights
        )
        if isinstance(self.context, str) and self.context == "auto":
            return replace(plan, candidates=self.candidates, choose=self._chooser())
        return replace(plan, context=self.context)

    def _chooser(self) -> Callable[[Contest], Selection]:
        return by_counts
