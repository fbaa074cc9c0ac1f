"""Learn what is normal from a table, and write one ONNX file.

Example: pyod-context fit history.csv --context user --contamination 0.01 -o model.onnx
"""

import sys
from argparse import Namespace
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

import pyod_context
from pyod_context.cli.inputs import with_files
from pyod_context.cli.writing import check_outputs, with_scores, write
from pyod_context.storage.files import together
from pyod_context.storage.names import NAMES, OURS, WRAPPED, class_of
from pyod_context.tables.frames import abridge, as_frame
from pyod_context.tables.reading.cells import Marks, frame_for, match_case, time_format_of
from pyod_context.tables.reading.data import Data

if TYPE_CHECKING:
    from pyod_context.model.large.sources import Source


def run(options: Namespace) -> None:
    check_outputs([options.output, options.scores, options.save], options.data)
    with with_files(options) as options:
        _fit(options)


def _fit(options: Namespace) -> None:
    """The file is read a block at a time, unless each of its rows is to get a score."""
    from pyod_context.model.large.sources import Source

    data = options.data
    columns = _columns(options, data.names)
    detector = _detector(options, columns)
    table = data.whole() if options.scores else None
    source = Source(lambda: data.batches() if table is None else [table])
    if (marks := Marks.of(data.options)) != Marks():
        source = _without_marks(source, marks, columns)
    detector.fit(source if table is None else pa.concat_tables(source.read()))
    _refuse_nothing_learned(detector, data)
    detector._reading = data.to_remember()
    with together():
        detector.to_onnx(options.output, inputs=options.inputs)
        if table is not None:
            reviewer = detector._fitted_state().reviewer
            review = reviewer.review(frame_for(reviewer.schema, table, data))
            reasons = review.main_reasons(detector.labels_)
            scored = with_scores(table, detector.decision_scores_, detector.threshold_, reasons)
            write([scored], options.scores, data.options)
        if options.save:
            detector._files = tuple(part.file.digest() for part in data.parts)
            detector.save(options.save)
    _describe(detector, options)


def _refuse_nothing_learned(detector: Any, data: Data) -> None:
    """With a time, the events alone teach something."""
    state, rows = detector._fitted_state(), detector._kept("be checked").sample.rows
    named = () if hasattr(detector, "context_scores_") else detector.context_
    scored = [column.name for column in state.schema.columns if column.name not in named]
    if not state.history and all(len(pd.unique(state.schema.cells(rows, n))) == 1 for n in scored):
        raise ValueError(
            f"There is nothing to learn from {data}: no column in use varies ({abridge(scored)}). "
            "If it is a raw log, pass --format, --pattern or --records; and --text for messages."
        )


def _without_marks(source: "Source", marks: Marks, columns: dict[str, Any]) -> "Source":
    as_typed = [
        n for flag in ("categorical", "entities", "ignore", "text") for n in columns.get(flag, [])
    ]
    found = marks.numbers_in(source.sample(np.random.default_rng(0))[0])
    names = [name for name in found if name not in as_typed]

    def convert(table: pa.Table) -> pa.Table:
        for name, cells in marks.removed(as_frame(table.select(names)), names).items():
            place = table.column_names.index(name)
            table = table.set_column(place, name, pa.array(cells, pa.string()))
        return table

    return replace(source, read=lambda: map(convert, source.read()))


def _columns(options: Namespace, names: list[str]) -> dict[str, Any]:
    """The flags that list columns, as parameters."""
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


def _detector(options: Namespace, columns: dict[str, Any]) -> Any:
    """NPSAE with a context, like PyOD's detectors, goes inside the wrapper."""
    shared = {"random_state": options.seed, "adapt_after": options.adapt_after, **columns}
    if options.contamination is not None:
        shared["contamination"] = options.contamination
    training = {
        "epoch_num": options.epochs,
        "device": options.device,
        "verbose": int(not options.quiet and sys.stderr.isatty()),
    }
    if (name := NAMES[options.detector]) in (*WRAPPED, "CADI"):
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


def _describe(detector: Any, options: Namespace) -> None:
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
    labels, n_rows = detector.labels_, detector.context_thresholds_["n_rows"].sum()
    rows = "training rows" if len(labels) == n_rows else f"rows sampled from {n_rows:,}"
    is_over = options.time and labels.mean() > 2 * detector.contamination_
    rows += ", since bursts are flagged on top of --contamination" * bool(is_over)
    print(
        f"{'threshold:':<11}{detector.threshold_:.4g}, which flags "
        f"{labels.sum():,} of {len(labels):,} {rows}"
    )
    print(f"Wrote {' and '.join(map(str, filter(None, [options.output, options.save])))}")
