"""Say which columns of a table have moved since a model was trained, and how.

Example: pyod-context drift model.onnx today.csv
"""

from argparse import Namespace

import numpy as np
import pandas as pd
import pyarrow as pa

from pyod_context.cli.inputs import with_files
from pyod_context.cli.messages import traced, with_flags
from pyod_context.cli.writing import check_outputs, write
from pyod_context.runtime.detector import OnnxDetector
from pyod_context.tables.errors import CellError
from pyod_context.tables.reading.cells import frame_for
from pyod_context.tables.reading.data import Data
from pyod_context.tables.sampling import RowSampler

_MOST_ROWS = 2**16
"""A random sample of so many shows any change that is large enough to report."""


class Watch:
    """The drift of a file that comes a batch at a time."""

    def __init__(self, detector: OnnxDetector, data: Data) -> None:
        self._detector, self._data = detector, data
        self._sample = RowSampler(np.random.default_rng(0))

    @property
    def n_rows(self) -> int:
        return self._sample.n_rows

    def add(self, table: pa.Table) -> None:
        self._sample.add(table, _MOST_ROWS)

    def drift(self) -> pd.DataFrame:
        schema = self._detector.metadata.schema
        drift = self._detector.drift(frame := frame_for(schema, self._sample.table, self._data))
        for name in drift.index[drift["drifted"]]:
            try:
                schema[name].encode(frame[name])
            except CellError as error:
                drift.at[name, "detail"] = with_flags(traced(error, [self._data]))
        return drift


def run(options: Namespace) -> None:
    check_outputs([options.output], [*options.data, options.model])
    detector = OnnxDetector(options.model, "cpu")
    with with_files(options, detector.metadata.reading) as options:
        watch = Watch(detector, data := options.data)
        for table in data.batches():
            watch.add(table)
        if not watch.n_rows:
            raise ValueError(f"{data} has no rows.")
        drift = watch.drift()
    if options.output:
        table = drift.rename(str).reset_index()
        write([pa.Table.from_pandas(table, preserve_index=False)], options.output, data.options)
    moved = drift[drift["drifted"]].sort_values("distance", ascending=False)
    print(f"{len(moved)} of {len(drift)} columns have moved since training.")
    for name, detail in moved["detail"].items():
        print(f"{name}: {detail}")
