"""The order of events in a Spark DataFrame, and the pauses among them."""

from typing import TYPE_CHECKING

import numpy as np

from pyod_context.scoring.history.memory import Fading
from pyod_context.scoring.history.pauses import Pauses

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

TIME, *ORDER = (f"_pyod_context_{name}" for name in ("time", "file", "block", "row"))
"""Events are sorted by these columns. The last alone tells rows apart."""


def with_order(frame: "DataFrame") -> "DataFrame":
    """With each row's place in the input. Spark itself reads a folder's largest files first."""
    from pyspark.errors import AnalysisException
    from pyspark.sql import functions

    row = functions.monotonically_increasing_id()

    def placed(file: object, block: object) -> "DataFrame":
        columns = *map(functions.lit, (file, block)), row
        return frame.withColumns(dict(zip(ORDER, columns, strict=True)))

    try:
        ordered = placed(functions.input_file_name(), functions.input_file_block_start())
        _ = ordered.schema
    except AnalysisException:  # A row of a join is of no one file.
        return placed("", functions.lit(0).cast("long"))
    return ordered


def pauses_in(frame: "DataFrame", before: Pauses, fading: Fading) -> Pauses:
    """No pause fits within the longest lull, so the first and last time in each such step tell."""
    from pyspark.sql import functions

    time = frame[TIME]
    later = frame.where((time > fading.end) & ~functions.isnan(time))
    steps = later.groupBy(functions.floor(time / fading.longest_lull))
    bounds = [row[1:] for row in steps.agg(functions.min(time), functions.max(time)).collect()]
    return before.after(np.sort(np.ravel(bounds)), fading.end, fading.longest_lull)
