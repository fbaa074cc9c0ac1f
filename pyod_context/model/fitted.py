"""`FittedState`: everything that a detector learns, as plain data.

`FitPlan.fit` makes it. The detector scores and explains through its `reviewer`, `storage/` saves
it, `export/` writes it as ONNX, and `updating/` derives new states from it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from pyod_context.history.history import History
from pyod_context.model.fields import Lookup
from pyod_context.model.leave_one_out import LeaveOneOut
from pyod_context.model.novelty import Novelty
from pyod_context.model.rows import Rows
from pyod_context.model.scorer import Scorer
from pyod_context.review.description import Description
from pyod_context.review.expectations import Expectation
from pyod_context.review.reasons import Reviewer
from pyod_context.storage.codec import stored
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Schema
from pyod_context.updating.verdicts import Tally

Method: TypeAlias = Literal["held_out", "max"] | None
"""The `calibration` parameter: nats on out-of-fold rows, each context's maximum, or none."""


@stored("calibration")
@dataclass(frozen=True)
class Calibration:
    """What is kept from calibrating, in order to calibrate again or to set another threshold.

    Attributes
    ----------
    training_rows : (codes,) for each column of `Rows.groups`
        How many training rows each group had.
    groups, group_rows : (calibration groups, columns of `Rows.groups`) and (calibration groups,)
        The groups seen so far, and their sizes in the rows of the last calibration.
    synthetic
        The raw scores of synthetic anomalies, for the histogram rule in `thresholds.py`.
    validation_scores
        If there are any, the threshold is set on these and not on the training rows' scores. For
        events, the rows of any incident are left out.
    """

    method: Method
    training_rows: tuple[np.ndarray, ...]
    groups: np.ndarray
    group_rows: np.ndarray
    synthetic: np.ndarray
    validation_scores: np.ndarray


@stored("fitted_state")
@dataclass(frozen=True)
class FittedState:
    """The plain data from which a detector scores, explains and exports.

    Attributes
    ----------
    scorer
        Scores each row by itself.
    expectations
        What each scored column usually holds, for reasons.
    candidate_losses
        If the context was chosen: each candidate and its validation loss, the best first.
    history
        If the rows are events, the signals that are added to the scorer's scores.
    tallies
        The categories that feedback has linked to anomalies, for reasons.
    """

    scorer: Scorer
    calibration: Calibration
    expectations: tuple[Expectation, ...]
    candidate_losses: tuple[tuple[Name, float], ...]
    history: History | None = None
    tallies: tuple[Tally, ...] = ()

    @property
    def schema(self) -> Schema:
        return self.scorer.features.schema

    @cached_property
    def description(self) -> Description:
        """What a `Reviewer` needs to know about the model, apart from how to score."""
        features = self.scorer.features
        return Description(
            self.schema,
            features.context,
            self.expectations,
            features.direction,
            features.column_weights,
            self.history,
            self.scorer.part_names,
            self.tallies,
        )

    @cached_property
    def reviewer(self) -> Reviewer:
        """The object that turns a table into scores, explanations and reasons."""
        scorer = self.scorer
        return Reviewer(
            self.description,
            lambda rows: scorer.compute(rows).scores,
            lambda rows: scorer.compute(rows).cells,
            lambda rows: scorer.compute_itemised(rows).parts,
        )

    @cached_property
    def uncalibrated(self) -> "FittedState":
        """The state whose scores are the raw ones, with only `Novelty` and `LeaveOneOut`."""
        steps = (s for s in self.scorer.adjustments if isinstance(s, Novelty | LeaveOneOut))
        return replace(self, scorer=replace(self.scorer, adjustments=(*steps,)), history=None)

    def from_raw(self, raw: np.ndarray) -> np.ndarray:
        """Return the scores of ordinary rows of unknown context that have these raw scores."""
        steps = filter(None, (step.for_ordinary_rows() for step in self.scorer.adjustments))
        return replace(self.scorer, adjustments=(*steps,)).adjust(
            raw, self._rows_of_unknown_context(len(raw))
        )

    def to_raw(self, scores: np.ndarray) -> np.ndarray:
        """Return the raw scores that give these scores in an unknown context."""
        return self.scorer.undo(scores, self._rows_of_unknown_context(len(scores)))

    def context_thresholds(self, threshold: float) -> pd.DataFrame:
        """List each calibration group, its rows, and the raw score that reaches `threshold`."""
        features, groups = self.scorer.features, self.calibration.groups
        cuts = self.scorer.undo(np.full(len(groups), threshold), features.typical_rows(groups))
        figures = {"n_rows": self.calibration.group_rows, "threshold": cuts}
        keys = [features.describe_group(p, groups[:, p]) for p in range(features.n_calibrated)]
        named = {f"{key.name} (context)" if key.name in figures else key.name: key for key in keys}
        return pd.DataFrame(named | figures).take(self._group_order()).reset_index(drop=True)

    def _rows_of_unknown_context(self, n_rows: int) -> Rows:
        features = self.scorer.features
        return features.typical_rows(np.zeros((n_rows, len(features.groups)), np.int64))

    def _group_order(self) -> np.ndarray:
        """Return the order to list groups in: categories by frequency, bins and times by code."""
        fields, calibration = self.scorer.features.groups, self.calibration
        parts = zip(fields, calibration.training_rows, calibration.groups.T, strict=True)
        keys = [-rows[codes] if isinstance(f, Lookup) else codes for f, rows, codes in parts]
        return np.lexsort([np.arange(len(calibration.groups)), *reversed(keys)])
