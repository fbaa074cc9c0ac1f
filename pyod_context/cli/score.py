"""Add a score, a label and any main reason to each row of a table.

Example: pyod-context score model.onnx today.csv --top 100 -o scored.csv
"""

from argparse import Namespace
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from pyod_context.cli.inputs import Job, running
from pyod_context.cli.writing import report, with_scores, write
from pyod_context.review.cases import varied
from pyod_context.review.reasons import highest


def run(options: Namespace) -> None:
    n_rows = n_flagged = 0

    def scored(job: Job) -> Iterator[pa.Table]:
        nonlocal n_rows, n_flagged
        for table, review in job.reviews():
            scores = review.scores
            is_wanted = scores > job.threshold
            n_rows, n_flagged = n_rows + len(scores), n_flagged + int(is_wanted.sum())
            if options.top is not None:
                rows = varied(review, job.threshold, options.top)
                table, review, scores = table.take(rows), review.take(rows), scores[rows]
                is_wanted = np.ones(len(rows), bool)
            yield with_scores(table, scores, job.threshold, review.main_reasons(is_wanted))

    with running(options) as job:
        tables = scored(job) if options.top is None else [_worst(scored(job), options.top)]
        write(tables, options.output, job.data.options)
    report(f"Flagged {n_flagged:,} of {n_rows:,} rows, above {job.threshold:.4g}.", options.output)


def _worst(tables: Iterable[pa.Table], top: int) -> pa.Table:
    kept: list[pa.Table] = []
    for table in tables:
        both = pa.concat_tables([*kept, table])
        kept = [both.take(highest(both["score"].to_numpy(), top))]
    return kept[0]
