"""Look through one file: learn what is normal in it, and report what is not.

This is fit and report in one step, on the same rows. It takes the flags of fit,
and writes a page of findings that you can check and mark. An output that ends
in .csv, .jsonl or .parquet gets all findings as a table instead. Rows are
numbered from 1, after the header. All rows are held in memory.

Name who the rows belong to with --context, and the money with --impact. To
teach the model your verdicts later with update, add --save.

Example:
  pyod-context audit payments.csv --context card --impact amount -o report.html
"""

from argparse import Namespace

from pyod_context.cli.fit import describe, fit_detector
from pyod_context.cli.inputs import open_inputs
from pyod_context.cli.report import write_queue
from pyod_context.cli.writing import check_outputs
from pyod_context.review.report import Contents
from pyod_context.storage.files import together
from pyod_context.tables.frames import resolve
from pyod_context.tables.reading.cells import frame_for, match_case


def run(options: Namespace) -> None:
    check_outputs([options.output, options.save], options.data)
    with open_inputs(options) as options, together():
        data = options.data
        # A misspelled column is refused before the fit, and not after it.
        for flag, names in (("impact", [options.impact]), ("show", options.show or [])):
            resolve(
                [match_case(name, data.names) for name in names if name], tuple(data.names), flag
            )
        table = data.whole()
        detector = fit_detector(options, table)
        reviewer = detector._reviewer_for(table)
        review = reviewer.review(frame_for(reviewer.schema, table, data))
        contents = Contents("", type(detector).__name__)
        write_queue(options, table, review, detector.threshold_, contents)
        if options.save:
            detector.save(options.save)
    describe(detector, options)
