"""Add a score, a label and a reason to each row of a table.

The output has the input's columns, followed by:

  score   higher is more anomalous
  label   1 if the score is above the threshold, and otherwise 0
  reason  the main reason, for a flagged row or one that --top keeps

An input column with one of these names gets the suffix _input.

Rows are scored in batches, in bounded memory. A model that was fitted with
--time reads all rows into memory, since events may be in any order. It scores
each event after the training events and the earlier events of the input.

Example:
  pyod-context score model.onnx today.csv --top 100 -o scored.csv
"""

from argparse import Namespace
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from pyod_context.cli.inputs import Job, scoring_job
from pyod_context.cli.writing import print_summary, with_scores, write
from pyod_context.review.cases import diverse_top_rows
from pyod_context.review.reasons import highest


def run(options: Namespace) -> None:
    n_rows = n_flagged = 0

    def scored(job: Job) -> Iterator[pa.Table]:
        nonlocal n_rows, n_flagged
        for table, review in job.reviews():
            scores = review.scores
            needs_reason = scores > job.threshold
            n_rows += len(scores)
            n_flagged += int(needs_reason.sum())
            if options.top is not None:
                rows = diverse_top_rows(review, job.threshold, options.top)
                table = table.take(rows)
                review = review.take(rows)
                scores = scores[rows]
                needs_reason = np.ones(len(rows), bool)
            yield with_scores(table, scores, job.threshold, review.main_reasons(needs_reason))

    with scoring_job(options) as job:
        tables = scored(job) if options.top is None else [_worst(scored(job), options.top)]
        write(tables, options.output, job.data.options)
    print_summary(
        f"Flagged {n_flagged:,} of {n_rows:,} rows, above {job.threshold:.4g}.", options.output
    )


def _worst(tables: Iterable[pa.Table], top: int) -> pa.Table:
    """Return the `top` highest-scoring rows of all the batches, holding one batch at a time."""
    kept: list[pa.Table] = []
    for table in tables:
        both = pa.concat_tables([*kept, table])
        kept = [both.take(highest(both["score"].to_numpy(), top))]
    return kept[0]
