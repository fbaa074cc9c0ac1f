"""Keep incidents out of the scores that a threshold is set on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.history.history import History, Trace
from pyod_context.table.frames import Table
from pyod_context.table.schema import Schema


class Judged(NamedTuple):
    """Rows that a threshold is set on, each with the `nats` that its past added to its score."""

    scores: np.ndarray
    nats: np.ndarray
    in_incident: np.ndarray

    @classmethod
    def of(cls, trace: Trace) -> "Judged":
        return cls(trace.scores, trace.nats.sum(axis=1), trace.in_incident)

    @classmethod
    def alone(cls, scores: np.ndarray) -> "Judged":
        return cls(scores, np.zeros(len(scores), np.float32), np.zeros(len(scores), bool))


def judge(history: History, schema: Schema, table: Table, alone: np.ndarray) -> Judged:
    """Rows other than training's, given their scores by themselves."""
    cells = history.cells(schema, schema.encode(frame := schema.select(table)))
    own = np.column_stack([alone, np.zeros(len(alone)), cells])
    return Judged.of(history.trace(history.events(schema, frame, own)))


def thresholded_on(state: FittedState, judged: Judged) -> FittedState:
    """One flood may outnumber the share to flag, and would then hide every lesser attack.

    So incidents are flagged on top of that share.
    """
    calm = judged.scores[~judged.in_incident]
    return replace(state, calibration=replace(state.calibration, validation_scores=calm))
