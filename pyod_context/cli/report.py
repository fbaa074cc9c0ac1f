"""Write a review queue: the odd rows, grouped by their cause, as an HTML page.

Each finding opens to its rows and a chart. Mark findings as confirmed or
dismissed, and pass the page's download to update --verdicts. The page is one
file that makes no network request. It also lists the columns that have drifted
since training and, for a model that was fitted with --time, the top cases as
the cases command ranks them. --by, --window and --state need such a model.

An output that ends in .csv, .jsonl or .parquet gets the findings as a table.
Rows are numbered from 1, after the header. All rows are held in memory.

Example:
  pyod-context report model.onnx today.csv --impact amount -o report.html
"""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from pyod_context.cli.drift import DriftMonitor
from pyod_context.cli.inputs import scoring_job
from pyod_context.cli.writing import write
from pyod_context.review.findings import find_findings, read_impact
from pyod_context.review.reasons import Review
from pyod_context.review.report import N_FINDINGS, Contents, build_report
from pyod_context.tables.frames import as_frame
from pyod_context.tables.reading.cells import NumberFormat, match_case
from pyod_context.tables.reading.data import Data

_TABLE_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".pq"}
"""The suffixes of an output that gets the findings as a table, and not as a page."""


def run(options: Namespace) -> None:
    with scoring_job(options, needs_time=bool(options.window or options.by)) as job:
        [(table, review)] = job.reviews(at_once=True)
        drift = None
        if job.detector.metadata.profiles and len(table):
            monitor = DriftMonitor(job.detector, job.data)
            monitor.add(table)
            drift = monitor.drift()
        contents = Contents(
            "", job.detector.metadata.detector, drift, window=options.window, by=job.by
        )
        write_queue(job.options, table, review, job.threshold, contents)
    print(f"Wrote {options.output}")


def write_queue(
    options: Namespace, table: pa.Table, review: Review, threshold: float, contents: Contents
) -> None:
    """Write the findings to the output, as a page or as a table. The flags complete `contents`."""
    data: Data = options.data
    names = table.column_names
    frame = as_frame(table).set_axis(pd.RangeIndex(1, len(table) + 1))
    impact = options.impact and match_case(options.impact, names)
    amounts = None
    if impact:
        numeric = [impact] if impact in names else []
        plain = NumberFormat.of(data.options).normalize(frame, numeric)
        amounts = read_impact(review, frame.assign(**plain), impact)
    if _TABLE_SUFFIXES & {suffix.lower() for suffix in options.output.suffixes}:
        findings = find_findings(review, threshold, amounts, options.top).table(frame.index)
        write([pa.Table.from_pandas(findings, preserve_index=False)], options.output, data.options)
        return
    contents = replace(
        contents,
        title=Path(str(data)).name,
        impact=impact,
        show=[match_case(name, names) for name in options.show or ()],
        top=N_FINDINGS if options.top is None else options.top,
        separator=data.options.sep,
    )
    build_report(review, threshold, frame, amounts, contents).save(options.output)
