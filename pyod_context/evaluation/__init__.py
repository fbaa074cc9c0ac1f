"""The measures of data sets and of results that the two papers use."""

from pyod_context.evaluation.complexity import Complexity, complexity
from pyod_context.evaluation.difficulty import (
    contamination_ratio,
    point_difficulty,
    sample_subset,
    semantic_variation,
)
from pyod_context.evaluation.metrics import Metrics, evaluate, verdict

__all__ = [
    "Complexity",
    "Metrics",
    "complexity",
    "contamination_ratio",
    "evaluate",
    "point_difficulty",
    "sample_subset",
    "semantic_variation",
    "verdict",
]
