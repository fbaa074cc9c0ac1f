"""List the columns whose distribution has changed since training.

Each column is compared with the rows that the model has learned, and a change
is listed if it is neither slight nor likely to be chance. Changes in how
columns go together are not detected. Give whole days of a log, since a night
is not like a day. Of a large input, 65,536 random rows are compared.

With -o, a table is also written with a row for every column: distance (the
largest change in a share of rows, from 0 to 1), drifted (true or false) and
detail (the change in words). Drift does not change the exit status.

Example:
  pyod-context drift model.onnx today.csv
"""

from argparse import Namespace

import numpy as np
import pandas as pd
import pyarrow as pa

from pyod_context.cli.inputs import open_inputs
from pyod_context.cli.messages import describe_cell_error, with_flags
from pyod_context.cli.writing import check_outputs, write
from pyod_context.runtime.detector import OnnxDetector
from pyod_context.tables.errors import CellError
from pyod_context.tables.reading.cells import frame_for, without_unused_fields
from pyod_context.tables.reading.data import Data
from pyod_context.tables.sampling import RowSampler

_MAX_SAMPLE_ROWS = 2**16
"""The most input rows sampled to measure drift: enough to show any change worth reporting."""


class DriftMonitor:
    """Measures the drift of input that arrives in batches, from a random sample of its rows."""

    def __init__(self, detector: OnnxDetector, data: Data) -> None:
        self._detector = detector
        self._data = data
        self._sample = RowSampler(np.random.default_rng(0))

    @property
    def n_rows(self) -> int:
        return self._sample.n_rows

    def add(self, table: pa.Table) -> None:
        used = without_unused_fields(self._detector.metadata.schema, table, self._data)
        self._sample.add(used, _MAX_SAMPLE_ROWS)

    def drift(self) -> pd.DataFrame:
        """Return each column's drift. If a drifted column cannot be read, `detail` says where."""
        schema = self._detector.metadata.schema
        frame = frame_for(schema, self._sample.table, self._data)
        drift = self._detector.drift(frame)
        for name in drift.index[drift["drifted"]]:
            try:
                schema[name].encode(frame[name])
            except CellError as error:
                drift.at[name, "detail"] = with_flags(describe_cell_error(error, [self._data]))
        return drift


def run(options: Namespace) -> None:
    check_outputs([options.output], [*options.data, options.model])
    detector = OnnxDetector(options.model, "cpu")
    with open_inputs(options, detector.metadata.reading) as options:
        data = options.data
        monitor = DriftMonitor(detector, data)
        for table in data.batches():
            monitor.add(table)
        if not monitor.n_rows:
            raise ValueError(f"{data} has no rows.")
        drift = monitor.drift()
    if options.output:
        table = drift.rename(str).reset_index()
        write([pa.Table.from_pandas(table, preserve_index=False)], options.output, data.options)
    moved = drift[drift["drifted"]].sort_values("distance", ascending=False)
    print(f"{len(moved)} of {len(drift)} columns have moved since training.")
    for name, detail in moved["detail"].items():
        print(f"{name}: {detail}")
