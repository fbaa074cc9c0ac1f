"""Fit on a Spark DataFrame."""

from typing import TYPE_CHECKING, TypeVar

from pyod_context.detectors.base import Detector
from pyod_context.model.large.spark import SparkSource

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

AnyDetector = TypeVar("AnyDetector", bound=Detector)


def fit_spark(detector: AnyDetector, frame: "DataFrame") -> AnyDetector:
    """Fit `detector` on all rows of `frame`, and return it.

    The executors count each context's statistics and merge them, for which they need this package.
    The driver gets those and a sample of up to a million rows, on which it trains the model. With
    `time=`, the executors then go through the events, some actors each. `frame` is read several
    times, so cache one that is costly to compute. A struct's fields get dotted names.
    """
    if not isinstance(detector, Detector):
        raise TypeError(
            f"fit_spark takes a detector of pyod_context, got {type(detector).__name__}. "
            "Put a PyOD detector inside ContextWrapper."
        )
    return detector.fit(SparkSource.of(frame, detector.ignore))
