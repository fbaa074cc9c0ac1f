"""Write one HTML page with the worst rows in words, the scores, and the contexts flagged most.

Example: pyod-context report model.onnx today.csv -o report.html
"""

from argparse import Namespace

from pyod_context.cli.reading import batches, frame_for, match_case
from pyod_context.cli.score import load
from pyod_context.report.page import render
from pyod_context.report.summary import Summary
from pyod_context.runtime.files import replacing
from pyod_context.table.frames import as_frame

_IDENTIFIERS = 2
"""Columns that the model does not use, shown beside each anomaly: enough to find the row again."""


def run(options: Namespace) -> None:
    detector, threshold = load(options)
    summary = Summary(detector, threshold, options.top)
    kinds = {str(name): kind for name, kind in detector.columns_.items()}
    for table in batches(options):
        unused = [
            name
            for name in table.column_names
            if kinds.get(match_case(name, kinds), "left out") == "left out"
        ]
        summary.add(
            frame_for(detector, table, options.decimal),
            as_frame(table)[unused[:_IDENTIFIERS]],
        )
    with replacing(options.output) as scratch:
        scratch.write_text(render(summary, options.data.name), encoding="utf-8")
    print(f"Wrote {options.output}")
