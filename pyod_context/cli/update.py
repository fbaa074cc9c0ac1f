"""Update a saved detector with new rows or verdicts, and export it again.

The detector is the file that fit --save wrote. It is updated in place, and the
new model is written to -o. Both files are replaced only when both are ready,
so a run that fails changes nothing and can be repeated. A second command on
the same detector waits ten seconds, and is then refused.

New rows are held in memory, and a column that has drifted gives a warning.
Rows that were learned before are left out with a warning, so exports may
overlap. Give events in order of time. The update also advances the event
history, so a daily job that runs update does not need --state.

Without --inputs, the new model takes the same inputs as the one it replaces.

A verdict is 1 for an anomaly, 0 for a normal row, or missing for a row that
was not reviewed. Anything else is refused. The --verdicts file has the model's
columns and a column of verdicts, such as the output of score with one column
added. Or it has that column alone, with a line for each new row. In that case
write NA for a missing verdict, because blank lines are skipped.

If you edit verdicts in a spreadsheet, keep the seconds of times and keep IDs
as text. A warning tells you if they seem to have changed.

Example:
  pyod-context update detector.npz today.csv --verdicts reviewed.csv -o model.onnx
"""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import pyod_context
from pyod_context.cli.inputs import open_inputs
from pyod_context.cli.writing import check_outputs, unescape_formulas
from pyod_context.runtime.detector import OnnxDetector
from pyod_context.storage.files import locked, together
from pyod_context.tables.columns import UNSEEN, Datetime
from pyod_context.tables.errors import CellError, warn
from pyod_context.tables.frames import as_frame, suggest_name
from pyod_context.tables.reading.cells import frame_for, match_case
from pyod_context.tables.reading.data import Data
from pyod_context.tables.schema import Schema
from pyod_context.tables.values import as_text
from pyod_context.updating.verdicts import read_verdicts

_MAX_P_VALUE = 1e-3
"""The significance level for warning that reviewed times have lost their seconds.

It applies to the chance that they all fall on whole minutes. Where seconds are uniformly random,
two such times are enough.
"""


def run(options: Namespace) -> None:
    if not (options.data or options.verdicts):
        raise ValueError("There is nothing to learn. Give a file of new rows, --verdicts, or both.")
    inputs = [*(options.data or ()), *(options.verdicts or ())]
    check_outputs([options.output, options.detector], inputs)
    with locked(options.detector):
        detector = pyod_context.load(options.detector)
        with open_inputs(options, detector._reading) as files:
            done = _learn(detector, files)
        with together():
            detector.to_onnx(options.output, inputs=options.inputs or _form_of(options.output))
            detector.save(options.detector)
    print(
        f"Took {'; '.join(done) or 'nothing new'}. The threshold is {detector.threshold_:.4g}. "
        f"Wrote {options.output} and {options.detector}"
    )


def _form_of(path: Path) -> str:
    """Return the --inputs form of the model at `path`, or "raw" if there is no model there."""
    try:
        return OnnxDetector(path, "cpu", compile=False).metadata.form
    except (OSError, ValueError):
        return "raw"


def _learn(detector: Any, options: Namespace) -> list[str]:
    """Apply the new rows and the verdicts, and return a phrase about each for the summary.

    A file whose digest the detector has recorded is not parsed again.
    """
    schema = detector._fitted_state().schema
    done = []
    new = options.data and options.data.without(detector._files)
    if new and len(new.parts) < len(options.data.parts):
        old = ", ".join(str(part.file) for part in options.data.parts if part not in new.parts)
        warn(f"The rows of {old} were learned before, and are not counted again.")
    reviewed = _read_reviewed(options, schema) if options.verdicts else None

    if new and new.parts:
        rows = frame_for(schema, _read(options, new), new)
        for name, detail in detector.drift(rows).query("drifted")["detail"].items():
            warn(f"Column {name!r} has drifted: {detail}")
        before = detector._require_experience("be updated")
        after = detector.partial_fit(rows)._experience
        n_new = 0 if after is before else after.n_latest
        # With history, an update may skip some events, so their file must stay readable later.
        if not detector._fitted_state().history:
            detector._files += tuple(part.file.digest() for part in new.parts)
        if "year" in (detector._reading or {}) and new.kind == "syslog":
            detector._reading = new.to_remember()  # Advance the remembered year.
        if n_new:
            done.append(f"{n_new:,} rows")
    if reviewed:
        frame, verdicts = reviewed
        _warn_of_unknown_values(detector._fitted_state().schema, frame, options.verdicts)
        _warn_of_lost_seconds(detector, frame, options.verdicts)
        detector.feedback(frame, verdicts)
        done.append(f"{np.sum(verdicts == 1):,} confirmed and {np.sum(verdicts == 0):,} dismissed")
    return done


def _read(options: Namespace, data: Data) -> pa.Table:
    """Read all rows. If the command has two inputs, an error says that flags apply to both."""
    try:
        return data.whole()
    except ValueError as error:
        message = str(error)
        if options.data and options.verdicts:
            message += " (Flags apply to both files. If those differ, run update once for each.)"
        raise ValueError(message) from None


def _read_reviewed(options: Namespace, schema: Schema) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the reviewed rows and their verdicts.

    The file holds both, or only a column of verdicts with one for each of the new rows.
    """
    path = options.verdicts
    table = unescape_formulas(_read(options, path))
    name = match_case(options.verdict_column, table.column_names)
    if name not in table.column_names:
        raise ValueError(
            f"{path} has no column {name!r}. {suggest_name(name, table.column_names)} "
            "Add one with 1 "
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
    """Warn of categories in reviewed rows that the detector has never seen.

    Reviewed rows have nearly always been learned, so a spreadsheet probably changed 007 into 7.
    """
    for column in schema.categories:
        cells = rows[column.name]
        unseen = cells[column.encode(cells) == UNSEEN]
        new = [text for text in map(as_text, unseen) if text]
        if new:
            warn(
                f"{len(new):,} rows of {path} have a {column.name!r} that no learned row had, such "
                f"as {new[0]!r}. If a spreadsheet has changed it, correct it and run again."
            )


def _warn_of_lost_seconds(detector: Any, rows: pd.DataFrame, path: Data) -> None:
    """Warn if the reviewed rows' times have no seconds, although the learned rows' times do.

    A spreadsheet saves times as it displays them, and the rows then match no learned row.
    """
    schema = detector._fitted_state().schema
    learned = detector._require_experience("take verdicts").reservoir.rows
    for column in (column for column in schema.measures if isinstance(column, Datetime)):
        whole_minute_share = np.mean(np.nan_to_num(schema.cells(learned, column.name)) % 60 == 0)
        seconds = np.nan_to_num(column.encode(rows[column.name])) % 60
        if not seconds.any() and whole_minute_share ** len(seconds) < _MAX_P_VALUE:
            warn(
                f"No {column.name!r} in {path} has seconds, as the learned rows' do. If a "
                "spreadsheet has dropped them, these verdicts replace no earlier ones, and a "
                "confirmed row may yet be learned as normal. Save the times in full, and run again."
            )
