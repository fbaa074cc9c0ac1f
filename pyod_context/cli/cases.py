"""Rank each context's windows of time, with a reason for each. The model needs --time.

Example: pyod-context cases model.onnx today.csv --window 10min --top 20 -o cases.csv
"""

from argparse import Namespace

import pyarrow as pa

from pyod_context.cli.inputs import running
from pyod_context.cli.writing import report, write
from pyod_context.review.ranking import find_cases


def run(options: Namespace) -> None:
    with running(options, needs_time=True) as job:
        [(_, review)] = job.reviews()
        cases = find_cases(review, options.window, job.by, options.top)
        table = pa.Table.from_pandas(cases.table, preserve_index=False)
        write([table], options.output, job.data.options)
    report(f"Ranked {cases.n_cases:,} cases of {len(review.frame):,} events.", options.output)
