"""Keep incidents out of the scores that a threshold is set on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.history.history import History
from pyod_context.table.frames import Table
from pyod_context.table.schema import Schema


class Judged(NamedTuple):
    """Rows that a threshold is set on, each scored with the past that it had."""

    scores: np.ndarray
    in_incident: np.ndarray


def judge(history: History, schema: Schema, table: Table, alone: np.ndarray) -> Judged:
    """Rows other than training's, given their scores by themselves."""
    trace = history.trace(history.events(schema, schema.select(table), alone))
    return Judged(trace.scores, trace.in_incident)


def thresholded_on(state: FittedState, judged: Judged) -> FittedState:
    """One flood may outnumber the share to flag, and would then hide every lesser attack.

    So incidents are flagged on top of that share.
    """
    calm = judged.scores[~judged.in_incident]
    return replace(state, calibration=replace(state.calibration, validation_scores=calm))
