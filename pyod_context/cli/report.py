"""Write one HTML page with the worst rows in words, the scores, and the contexts flagged most.

Example: pyod-context report model.onnx today.csv -o report.html
"""

from argparse import Namespace

from pyod_context.cli.reading import batches, frame_for
from pyod_context.cli.score import load
from pyod_context.report.page import render
from pyod_context.report.summary import Summary
from pyod_context.runtime.files import replacing


def run(options: Namespace) -> None:
    detector, threshold = load(options)
    summary = Summary(detector, threshold, options.top)
    for table in batches(options):
        summary.add(frame_for(detector, table, options.decimal))
    with replacing(options.output) as scratch:
        scratch.write_text(render(summary, options.data.name), encoding="utf-8")
    print(f"Wrote {options.output}")
