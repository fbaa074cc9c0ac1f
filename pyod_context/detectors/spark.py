"""Fit a detector on a Spark DataFrame, by passing it to `fit` as a `SparkSource`."""

from typing import TYPE_CHECKING, TypeVar

from pyod_context.detectors.base import Detector
from pyod_context.model.large.spark import SparkSource

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

AnyDetector = TypeVar("AnyDetector", bound=Detector)


def fit_spark(detector: AnyDetector, frame: "DataFrame") -> AnyDetector:
    """Fit a detector on all rows of a Spark DataFrame.

    Parameters
    ----------
    detector : CWAE, CVAE, CMDN, CADI, NPSAE or ContextWrapper
        The detector to fit. It is changed in place.
    frame : pyspark.sql.DataFrame
        The training rows, of any number. The fields of a struct become columns with dotted names,
        such as `user.id`. The frame is read several times, so cache it if it is costly to compute.

    Returns
    -------
    detector
        The same detector, fitted. If the model was trained on a sample, `decision_scores_` and
        `labels_` describe that sample.

    Raises
    ------
    TypeError
        If `detector` is not from this package. Put a plain PyOD detector in a `ContextWrapper`.

    Notes
    -----
    The executors compute and merge the statistics of each context, so they need the full install
    of this package. The driver receives those statistics and a random sample of up to about a
    million rows, on which it trains the model and sets the threshold. Columns in `ignore` are
    never transferred. Spark Connect works too.

    With `time`, the executors also score the events and go through them in order of time. That
    takes one shuffle for each actor column, or a single task if there is no actor. The driver
    chooses the history signals from the first million events or so.

    Examples
    --------
    >>> from pyod_context import CWAE, fit_spark
    >>> payments = spark.read.parquet("payments")  # doctest: +SKIP
    >>> detector = fit_spark(CWAE(context="user"), payments)  # doctest: +SKIP
    """
    if not isinstance(detector, Detector):
        raise TypeError(
            f"fit_spark takes a detector of pyod_context, got {type(detector).__name__}. "
            "Put a PyOD detector inside ContextWrapper."
        )
    return detector.fit(SparkSource.of(frame, detector.ignore))
