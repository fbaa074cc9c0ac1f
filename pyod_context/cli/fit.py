"""Learn what is normal from a table, and write the model as one ONNX file.

Each row is judged against the rows that share its context, such as the same
user. With --time, rows are events, which are also judged by what their actors
did before. Column types are inferred, and names match in any letter case. The
command prints the column types, the context and the threshold.

The input may be larger than memory, except with --scores. Beyond 1,048,576
rows (fewer if they are wide), every row counts in the contexts' statistics and
the event history, and a random sample trains the model and sets the threshold.
A table needs at least 10 rows and, without --time, a column that varies.

The ONNX file can score but not learn. To update the model later, add --save.

Example:
  pyod-context fit history.csv --context user --contamination 0.01 -o model.onnx
"""

import sys
from argparse import Namespace
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

import pyod_context
from pyod_context.cli.inputs import open_inputs
from pyod_context.cli.writing import check_outputs, with_scores, write
from pyod_context.storage.files import together
from pyod_context.storage.names import NAMES, OURS, WRAPPED, class_of
from pyod_context.tables.frames import MAX_COLUMNS, abridge, as_frame
from pyod_context.tables.reading.cells import NumberFormat, frame_for, match_case, time_format_of
from pyod_context.tables.reading.data import Data

if TYPE_CHECKING:
    from pyod_context.model.large.sources import Source


def run(options: Namespace) -> None:
    check_outputs([options.output, options.scores, options.save], options.data)
    with open_inputs(options) as options:
        _fit(options)


def fit_detector(options: Namespace, table: pa.Table | None) -> Any:
    """Fit the detector that the flags describe, on the whole `table` or else on batches."""
    from pyod_context.model.large.sources import Source

    data = options.data
    columns = _column_parameters(options, data.names)
    # The fit refuses this too, but only after it has built every column.
    if len(data.names) - len(columns.get("ignore", ())) > MAX_COLUMNS:
        raise ValueError(f"{data} has {len(data.names):,} columns; the limit is {MAX_COLUMNS:,}.")
    detector = _build_detector(options, columns)
    source = Source(lambda: data.batches() if table is None else [table])
    marks = NumberFormat.of(data.options)
    if marks != NumberFormat():
        source = _with_plain_numbers(source, marks, columns)
    detector.fit(source if table is None else pa.concat_tables(source.read()))
    _refuse_nothing_learned(detector, data)
    detector._reading = data.to_remember()
    if options.save:
        detector._files = tuple(part.file.digest() for part in data.parts)
    return detector


def _fit(options: Namespace) -> None:
    """Fit, and write the outputs. The input is read in batches, unless --scores needs every row."""
    data = options.data
    table = data.whole() if options.scores else None
    detector = fit_detector(options, table)
    with together():
        detector.to_onnx(options.output, inputs=options.inputs)
        if table is not None:
            reviewer = detector._fitted_state().reviewer
            review = reviewer.review(frame_for(reviewer.schema, table, data))
            reasons = review.main_reasons(detector.labels_)
            scored = with_scores(table, detector.decision_scores_, detector.threshold_, reasons)
            write([scored], options.scores, data.options)
        if options.save:
            detector.save(options.save)
    describe(detector, options)


def _refuse_nothing_learned(detector: Any, data: Data) -> None:
    """Raise if every scored column is constant, unless there is a history of events to learn."""
    state = detector._fitted_state()
    rows = detector._require_experience("be checked").sample.rows
    named_context = () if hasattr(detector, "context_scores_") else detector.context_
    scored = [column.name for column in state.schema.columns if column.name not in named_context]
    if not state.history and all(len(pd.unique(state.schema.cells(rows, n))) == 1 for n in scored):
        raise ValueError(
            f"There is nothing to learn from {data}: no column in use varies ({abridge(scored)}). "
            "If it is a raw log, pass --format, --pattern or --records; and --text for messages."
        )


def _with_plain_numbers(source: "Source", marks: NumberFormat, columns: dict[str, Any]) -> "Source":
    """Return a source whose numeric columns are rewritten from `marks` to plain numbers.

    A sample decides which columns are numeric. Those that a flag declares otherwise are left alone.
    """
    not_numeric = [
        n for flag in ("categorical", "entities", "ignore", "text") for n in columns.get(flag, [])
    ]
    sample = source.sample(np.random.default_rng(0))[0]
    names = [name for name in marks.numeric_columns(sample) if name not in not_numeric]

    def convert(table: pa.Table) -> pa.Table:
        for name, cells in marks.normalize(as_frame(table.select(names)), names).items():
            index = table.column_names.index(name)
            table = table.set_column(index, name, pa.array(cells, pa.string()))
        return table

    return replace(source, read=lambda: map(convert, source.read()))


def _column_parameters(options: Namespace, names: list[str]) -> dict[str, Any]:
    """Return the detector's parameters that name columns, spelled as in the file's `names`."""
    flags = ("context", "entities", "candidates", "categorical", "numeric", "ignore", "text")
    given: dict[str, Any] = {
        flag: [match_case(name, names) for name in getattr(options, flag)]
        for flag in flags
        if getattr(options, flag)
    }
    if options.time:
        given["time"] = match_case(options.time, names)
    for flag in ("direction", "column_weights"):
        if pairs := getattr(options, flag):
            given[flag] = {match_case(name, names): value for name, value in pairs}
    given["time_format"] = time_format_of(options.data.options, names)
    if options.context in (["auto"], ["none"]):
        given["context"] = "auto" if options.context == ["auto"] else None
    return given


def _build_detector(options: Namespace, columns: dict[str, Any]) -> Any:
    """Build the unfitted detector that the flags describe.

    A PyOD detector is wrapped in `ContextWrapper`. So is NPSAE if a context, a time or a related
    option is given.
    """
    shared = {"random_state": options.seed, "adapt_after": options.adapt_after, **columns}
    if options.contamination is not None:
        shared["contamination"] = options.contamination
    training = {
        "epoch_num": options.epochs,
        "device": options.device,
        "verbose": int(not options.quiet and sys.stderr.isatty()),
    }
    name = NAMES[options.detector]
    if name in (*WRAPPED, "CADI"):
        if options.epochs is not None or options.device:
            raise ValueError(
                f"--epochs and --device are for neural detectors, not {options.detector}."
            )
        training = {}
    if name in WRAPPED:
        if options.from_paper:
            raise ValueError(
                f"--from-paper is for {', '.join(OURS).lower()}, not {options.detector}."
            )
        return pyod_context.ContextWrapper(class_of(name)(), **shared)
    kind = class_of(name)
    make = kind.from_paper if options.from_paper else kind
    if options.detector == "npsae":
        contextual = {"candidates", "time", "entities", "direction", "column_weights"}
        if shared.get("context") or contextual & {*shared}:
            shared.setdefault("contamination", "auto")
            return pyod_context.ContextWrapper(make(**training), **shared)
        shared.pop("context", None)
    return make(**shared, **training)


def describe(detector: Any, options: Namespace) -> None:
    """Print the column types, the context, the threshold and the files that were written."""
    kinds = detector.columns_
    for kind, names in kinds.groupby(kinds).groups.items():
        print(f"{kind + ':':<11}{', '.join(map(str, names))}")
    how = ""
    if hasattr(detector, "context_scores_"):
        others = detector.context_scores_["candidate"].iloc[len(detector.context_) :][:3]
        how = (
            f" (chosen; next best: {', '.join(map(str, others))})"
            if detector.context_
            else " (no column helped)"
        )
    print(f"{'context:':<11}{', '.join(map(str, detector.context_)) or 'none'}{how}")
    labels = detector.labels_
    n_rows = detector.context_thresholds_["n_rows"].sum()
    rows = "training rows" if len(labels) == n_rows else f"rows sampled from {n_rows:,}"
    if options.time and labels.mean() > 2 * detector.contamination_:
        rows += ", since bursts are flagged on top of --contamination"
    print(
        f"{'threshold:':<11}{detector.threshold_:.4g}, which flags "
        f"{labels.sum():,} of {len(labels):,} {rows}"
    )
    print(f"Wrote {' and '.join(map(str, filter(None, [options.output, options.save])))}")
