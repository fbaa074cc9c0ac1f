"""Learn what is normal from a table, and write one ONNX file.

Example: pyod-context fit history.csv --context user --contamination 0.01 -o model.onnx
"""

import sys
from argparse import Namespace
from importlib import import_module
from typing import Any

import pandas as pd
import pyarrow as pa

import pyod_context
from pyod_context.cli.reading import (
    batches,
    comma_columns,
    frame_for,
    match_case,
    with_decimal_points,
)
from pyod_context.cli.writing import check_outputs, with_scores, write
from pyod_context.runtime.detector import OnnxDetector
from pyod_context.table.frames import as_frame

_OURS = ("cwae", "cvae", "cmdn", "cadi", "npsae")
_WRAPPED = {
    name.lower(): name
    for name in (
        "IForest",
        "KNN",
        "LOF",
        "PCA",
        "HBOS",
        "GMM",
        "MCD",
        "OCSVM",
        "ECOD",
        "COPOD",
        "LODA",
    )
}
DETECTORS = (*_OURS, *_WRAPPED)


def run(options: Namespace) -> None:
    check_outputs([options.output, options.scores], [options.data])
    table = pa.concat_tables(batches(options))
    frame, columns = as_frame(table), _columns(options, table.column_names)
    if options.decimal == ",":
        as_typed = [
            n for flag in ("categorical", "entities", "ignore") for n in columns.get(flag, [])
        ]
        frame = with_decimal_points(
            frame, [name for name in comma_columns(frame) if name not in as_typed]
        )
    detector = _detector(options, columns).fit(frame)
    detector.to_onnx(options.output, inputs=options.inputs)
    if options.scores:
        served = OnnxDetector(options.output)
        review = served.reviewer.review(frame_for(served.metadata.schema, table, options.decimal))
        reasons = review.main_reasons(detector.labels_)
        write(
            [with_scores(table, detector.decision_scores_, detector.threshold_, reasons)],
            options.scores,
            options,
        )
    _describe(detector, frame, options)


def _columns(options: Namespace, names: list[str]) -> dict[str, Any]:
    """The flags that list columns, as parameters."""
    flags = ("context", "entities", "candidates", "categorical", "numeric", "ignore")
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
    if options.context in (["auto"], ["none"]):
        given["context"] = "auto" if options.context == ["auto"] else None
    return given


def _detector(options: Namespace, columns: dict[str, Any]) -> Any:
    """NPSAE with a context, like PyOD's detectors, goes inside the wrapper."""
    shared = {"random_state": options.seed, **columns}
    if options.contamination is not None:
        shared["contamination"] = options.contamination
    training = {
        "epoch_num": options.epochs,
        "device": options.device,
        "verbose": int(not options.quiet and sys.stderr.isatty()),
    }
    if options.detector in (*_WRAPPED, "cadi"):
        if options.epochs is not None or options.device:
            raise ValueError(
                f"--epochs and --device are for neural detectors, not {options.detector}."
            )
        training = {}
    if options.detector in _WRAPPED:
        if options.from_paper:
            raise ValueError(f"--from-paper is for {', '.join(_OURS)}, not {options.detector}.")
        base = getattr(import_module(f"pyod.models.{options.detector}"), _WRAPPED[options.detector])
        return pyod_context.ContextWrapper(base(), **shared)
    kind = getattr(pyod_context, options.detector.upper())
    make = kind.from_paper if options.from_paper else kind
    if options.detector == "npsae":
        contextual = {"candidates", "time", "entities", "direction", "column_weights"}
        if shared.get("context") or contextual & {*shared}:
            shared.setdefault("contamination", "auto")
            return pyod_context.ContextWrapper(make(**training), **shared)
        shared.pop("context", None)
    return make(**shared, **training)


def _describe(detector: Any, frame: pd.DataFrame, options: Namespace) -> None:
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
    print(
        f"{'threshold:':<11}{detector.threshold_:.4g}, which flags "
        f"{detector.labels_.sum():,} of {len(frame):,} training rows"
    )
    print(f"Wrote {options.output}")
