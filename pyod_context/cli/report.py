"""Write one HTML page with the worst cases and rows in words, and any columns that drifted.

Example: pyod-context report model.onnx today.csv -o report.html
"""

from argparse import Namespace
from pathlib import Path

from pyod_context.cli.drift import Watch
from pyod_context.cli.inputs import running
from pyod_context.review.report import Summary, render
from pyod_context.storage.files import replacing
from pyod_context.tables.frames import as_frame
from pyod_context.tables.reading.cells import match_case

_IDENTIFIERS = 2
"""Columns that the model does not use, shown beside each anomaly: enough to find the row again."""


def run(options: Namespace) -> None:
    with running(options, needs_time=bool(options.window or options.by)) as job:
        summary = Summary(job.detector, job.threshold, options.top, options.window, job.by)
        kinds = {str(name): kind for name, kind in job.detector.columns_.items()}
        watch = Watch(job.detector, job.data)
        for table, review in job.reviews():
            watch.add(table)
            unused = [
                name
                for name in table.column_names
                if kinds.get(match_case(name, kinds), "left out") == "left out"
            ]
            summary.add(review, as_frame(table)[unused[:_IDENTIFIERS]])
        drift = watch.drift() if job.detector.metadata.profiles else None
        with replacing(options.output) as scratch:
            scratch.write_text(render(summary, drift, Path(str(job.data)).name), encoding="utf-8")
    print(f"Wrote {options.output}")
