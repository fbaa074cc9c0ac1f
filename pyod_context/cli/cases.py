"""Group events into cases, and rank the cases with a reason for each.

A case is the events of one context, such as one user, in one window of time.
The model must have been fitted with --time. All rows are read into memory.

The output has the columns that cases are grouped by, then start, end, n_rows,
score and reason, with the highest score first. A score above 0 means that
something stood out. It is not on the scale of the rows' scores. Several kinds
of unusual event rank above one kind that is repeated, and a reason names up to
three of them. A regular actor that has been silent for far longer than usual
is a case with n_rows 0.

Example:
  pyod-context cases model.onnx today.csv --window 10min --top 20 -o cases.csv
"""

from argparse import Namespace

import pyarrow as pa

from pyod_context.cli.inputs import scoring_job
from pyod_context.cli.writing import print_summary, write
from pyod_context.review.ranking import find_cases


def run(options: Namespace) -> None:
    with scoring_job(options, needs_time=True) as job:
        [(_, review)] = job.reviews()
        cases = find_cases(review, options.window, job.by, options.top)
        table = pa.Table.from_pandas(cases.table, preserve_index=False)
        write([table], options.output, job.data.options)
    print_summary(
        f"Ranked {cases.n_cases:,} cases of {len(review.frame):,} events.", options.output
    )
