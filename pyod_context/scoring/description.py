"""What is known of a model apart from its formulas. A detector and its file give the same."""

from dataclasses import dataclass, field

from pyod_context.scoring.history.history import History
from pyod_context.scoring.scorer import DETECTOR
from pyod_context.table.expectations import Expectation
from pyod_context.table.frames import Name
from pyod_context.table.schema import Schema
from pyod_context.table.verdicts import Tally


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
