"""Teach a saved detector new rows and verdicts, and write a new ONNX file.

Example: pyod-context update detector.npz today.csv --verdicts reviewed.csv -o model.onnx
"""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import pyod_context
from pyod_context.cli.inputs import with_files
from pyod_context.cli.writing import check_outputs, without_apostrophes
from pyod_context.storage.files import locked, together
from pyod_context.tables.columns import UNSEEN, Datetime
from pyod_context.tables.errors import CellError, warn
from pyod_context.tables.frames import as_frame, nearest
from pyod_context.tables.reading.cells import frame_for, match_case
from pyod_context.tables.reading.data import Data
from pyod_context.tables.schema import Schema
from pyod_context.tables.values import as_text
from pyod_context.updating.verdicts import read_verdicts

_BY_CHANCE = 1e-3
"""Of times that all fall on whole minutes. Where seconds are random, two such are enough."""


def run(options: Namespace) -> None:
    """Both files are replaced together. So a run that fails loses nothing, and can be repeated."""
    if not (options.data or options.verdicts):
        raise ValueError("There is nothing to learn. Give a file of new rows, --verdicts, or both.")
    inputs = [*(options.data or ()), *(options.verdicts or ())]
    check_outputs([options.output, options.detector], inputs)
    with locked(options.detector):
        detector = pyod_context.load(options.detector)
        with with_files(options, detector._reading) as files:
            done = _learn(detector, files)
        with together():
            detector.to_onnx(options.output, inputs=options.inputs)
            detector.save(options.detector)
    print(
        f"Took {'; '.join(done) or 'nothing new'}. The threshold is {detector.threshold_:.4g}. "
        f"Wrote {options.output} and {options.detector}"
    )


def _learn(detector: Any, options: Namespace) -> list[str]:
    """Return what it took, in words. A file that was learned before is not even read."""
    schema, done = detector._fitted_state().schema, []
    new = options.data and options.data.without(detector._files)
    if new and len(new.parts) < len(options.data.parts):
        old = ", ".join(str(part.file) for part in options.data.parts if part not in new.parts)
        warn(f"The rows of {old} were learned before, and are not counted again.")
    reviewed = _reviewed(options, schema) if options.verdicts else None

    if new and new.parts:
        rows = frame_for(schema, _read(options, new), new)
        for name, detail in detector.drift(rows).query("drifted")["detail"].items():
            warn(f"Column {name!r} has drifted: {detail}")
        before = detector._kept("be updated")
        after = detector.partial_fit(rows)._experience
        n_new = after.n_latest * (after is not before)
        if not detector._fitted_state().history:  # Events may be left out, and come again.
            detector._files += tuple(part.file.digest() for part in new.parts)
        if "year" in (detector._reading or {}) and new.kind == "syslog":  # The year moves on.
            detector._reading = new.to_remember()
        done += [f"{n_new:,} rows"] * bool(n_new)
    if reviewed:
        frame, verdicts = reviewed
        _warn_of_unknown_values(detector._fitted_state().schema, frame, options.verdicts)
        _warn_of_lost_seconds(detector, frame, options.verdicts)
        detector.feedback(frame, verdicts)
        done.append(f"{np.sum(verdicts == 1):,} confirmed and {np.sum(verdicts == 0):,} dismissed")
    return done


def _read(options: Namespace, data: Data) -> pa.Table:
    try:
        return data.whole()
    except ValueError as error:
        both = " (Flags apply to both files. If those differ, run update once for each.)"
        raise ValueError(str(error) + both * bool(options.data and options.verdicts)) from None


def _reviewed(options: Namespace, schema: Schema) -> tuple[pd.DataFrame, np.ndarray]:
    """The file has rows and their verdicts; or verdicts alone, one for each of the new rows."""
    path, table = options.verdicts, without_apostrophes(_read(options, options.verdicts))
    name = match_case(options.verdict_column, table.column_names)
    if name not in table.column_names:
        raise ValueError(
            f"{path} has no column {name!r}. {nearest(name, table.column_names)} Add one with 1 "
            "for an anomaly and 0 for a normal row, or name it in --verdict-column."
        )
    source = options.data if table.num_columns == 1 and options.data else path
    new = table if source is path else _read(options, source)
    if len(table) != len(new):
        raise ValueError(
            f"{path} has {len(table):,} verdicts for {len(new):,} rows. Blank lines do not count: "
            "write NA for a row that was not reviewed."
        )
    try:
        rows = frame_for(schema, new, source)
        return rows, read_verdicts(as_frame(table)[name].to_numpy(object), rows.index)
    except CellError as error:
        error.column = error.column or name
        raise
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _warn_of_unknown_values(schema: Schema, rows: pd.DataFrame, path: Data) -> None:
    """Reviewed rows were nearly always learned first. But a spreadsheet turns 007 into 7."""
    for column in schema.categories:
        cells = rows[column.name]
        if new := [text for text in map(as_text, cells[column.encode(cells) == UNSEEN]) if text]:
            warn(
                f"{len(new):,} rows of {path} have a {column.name!r} that no learned row had, such "
                f"as {new[0]!r}. If a spreadsheet has changed it, correct it and run again."
            )


def _warn_of_lost_seconds(detector: Any, rows: pd.DataFrame, path: Data) -> None:
    """A spreadsheet saves times as it shows them. The rows then match none that was learned."""
    schema, learned = (
        detector._fitted_state().schema,
        detector._kept("take verdicts").reservoir.rows,
    )
    for column in (column for column in schema.measures if isinstance(column, Datetime)):
        usual = np.mean(np.nan_to_num(schema.cells(learned, column.name)) % 60 == 0)
        seconds = np.nan_to_num(column.encode(rows[column.name])) % 60
        if not seconds.any() and usual ** len(seconds) < _BY_CHANCE:
            warn(
                f"No {column.name!r} in {path} has seconds, as the learned rows' do. If a "
                "spreadsheet has dropped them, these verdicts replace no earlier ones, and a "
                "confirmed row may yet be learned as normal. Save the times in full, and run again."
            )
