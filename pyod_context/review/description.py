"""Describe a model apart from its formulas: its columns, context, history and score parts.

`FittedState` builds a `Description` from a fit, and `runtime.format` reads the same one from an
ONNX file. `reasons.Reviewer` uses it to put scores into words.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.history.history import History
from pyod_context.model.scorer import DETECTOR
from pyod_context.review.expectations import Expectation
from pyod_context.storage.legacy_models import NEW_FORM
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Schema
from pyod_context.updating.likeness import CONFIRMED
from pyod_context.updating.verdicts import Tally


@dataclass(frozen=True)
class Description:
    """What reasons need to know of a model. The defaults describe a plain PyOD model.

    Attributes
    ----------
    expectations
        What each scored column usually holds, in words.
    direction, column_weights
        The detector's parameters of these names, by column.
    part_names
        The names of the parts that add up to a row's score before history.
    tallies
        The categories that were often confirmed as anomalies.
    """

    schema: Schema
    context: tuple[Name, ...] = ()
    expectations: tuple[Expectation, ...] = ()
    direction: dict[Name, str] = field(default_factory=dict)
    column_weights: dict[Name, float] = field(default_factory=dict)
    history: History | None = None
    part_names: tuple[Name, ...] = (DETECTOR,)
    tallies: tuple[Tally, ...] = ()


def lift_indices(names: Sequence[object]) -> list[int]:
    """Return the indices of the score parts that are kept out of history's streaks, the *lifts*.

    A lift, such as the likeness to confirmed anomalies, raises a score but adds nothing to
    history's streaks. Otherwise a category's bad record would count twice, and each such row would
    count against the next.
    """
    return [n for n, name in enumerate(names) if name == CONFIRMED or str(name).endswith(NEW_FORM)]


def total_lift(parts: Array, names: Sequence[object]) -> Array:
    """Return how much the parts that `lift_indices` selects have raised each row's score."""
    return np.maximum(parts[:, lift_indices(names)], 0).sum(axis=1)
