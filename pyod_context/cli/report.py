"""Write an HTML report of the most anomalous rows, with reasons.

The report is a single page. It also lists the columns that have drifted since
training and, for a model that was fitted with --time, the top cases as the
cases command ranks them. --by, --window and --state need such a model.

Example:
  pyod-context report model.onnx today.csv -o report.html
"""

from argparse import Namespace
from pathlib import Path

from pyod_context.cli.drift import DriftMonitor
from pyod_context.cli.inputs import scoring_job
from pyod_context.review.report import Summary, render
from pyod_context.storage.files import replacing
from pyod_context.tables.frames import as_frame
from pyod_context.tables.reading.cells import match_case

_MAX_ID_COLUMNS = 2
"""How many unused columns, such as IDs, are shown with an anomaly so that its row can be found."""


def run(options: Namespace) -> None:
    with scoring_job(options, needs_time=bool(options.window or options.by)) as job:
        summary = Summary(job.detector, job.threshold, options.top, options.window, job.by)
        kinds = {str(name): kind for name, kind in job.detector.columns_.items()}
        monitor = DriftMonitor(job.detector, job.data)
        for table, review in job.reviews():
            monitor.add(table)
            unused = [
                name
                for name in table.column_names
                if kinds.get(match_case(name, kinds), "left out") == "left out"
            ]
            summary.add(review, as_frame(table)[unused[:_MAX_ID_COLUMNS]])
        drift = monitor.drift() if job.detector.metadata.profiles else None
        with replacing(options.output) as scratch:
            scratch.write_text(render(summary, drift, Path(str(job.data)).name), encoding="utf-8")
    print(f"Wrote {options.output}")
