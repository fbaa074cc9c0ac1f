"""The parameters that give a detector a context and a history."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from pyod_context.detectors.base import Detector
from pyod_context.fitting.plan import Plan
from pyod_context.fitting.selection import Contest, Selection, by_counts
from pyod_context.scoring.cases import find_cases
from pyod_context.table.frames import Name, Names, Table
from pyod_context.table.windows import Window


@dataclass(kw_only=True, eq=False, repr=False)
class ContextualDetector(Detector):
    """A detector that takes a context, or chooses one."""

    context: Names | Literal["auto"] = "auto"
    candidates: Names = None
    time: Name | None = None
    entities: Names = None
    direction: Mapping[Name, Literal["high", "low"]] | None = None
    column_weights: Mapping[Name, float] | None = None

    def cases(self, X: Table, window: Window | None = None, *, by: Names = None) -> pd.DataFrame:
        """The events of each context in each window of time, the most suspicious first.

        Parameters
        ----------
        X : table
        window : duration or number, optional
            Such as "10min"; a number, where time is a number. By default, about the time in which
            a typical actor has sixteen events. "all" judges each context as a finished session.
        by : column or list of columns, optional
            In place of the context, such as an entity that attacks many users.

        Returns
        -------
        DataFrame
            The context columns, `start`, `end`, `n_rows`, `score` and `reason`. An actor that
            should have appeared and did not has a case with `n_rows` 0.
        """
        return find_cases(self._fitted_state().reviewer.review(X), window, by).table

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
            super()._plan(),
            time=self.time,
            entities=self.entities,
            direction=self.direction,
            column_weights=self.column_weights,
        )
        if isinstance(self.context, str) and self.context == "auto":
            return replace(plan, candidates=self.candidates, choose=self._chooser())
        return replace(plan, context=self.context)

    def _chooser(self) -> Callable[[Contest], Selection]:
        return by_counts
