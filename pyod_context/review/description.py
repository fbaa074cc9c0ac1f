"""What is known of a model apart from its formulas. A detector and its file give the same.

The parts of a score that add to no streak, or each such row would count against the next.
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
    """The defaults describe a plain PyOD model.

    Attributes
    ----------
    expectations
        What each scored column usually holds, in words.
    part_names
        The parts that add up to a row's score by itself.
    tallies
        The categories that verdicts speak against.
    """

    schema: Schema
    context: tuple[Name, ...] = ()
    expectations: tuple[Expectation, ...] = ()
    direction: dict[Name, str] = field(default_factory=dict)
    column_weights: dict[Name, float] = field(default_factory=dict)
    history: History | None = None
    part_names: tuple[Name, ...] = (DETECTOR,)
    tallies: tuple[Tally, ...] = ()


def lifts_among(names: Sequence[object]) -> list[int]:
    return [n for n, name in enumerate(names) if name == CONFIRMED or str(name).endswith(NEW_FORM)]


def lift_in(parts: Array, names: Sequence[object]) -> Array:
    """How far those have raised the scores that these parts add up to."""
    return np.maximum(parts[:, lifts_among(names)], 0).sum(axis=1)
