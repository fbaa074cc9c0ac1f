"""Add a score, a label and any main reason to each row of a table, in bounded memory.

Example: pyod-context score model.onnx today.csv --top 100 -o scored.csv
"""

from argparse import Namespace
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from pyod_context.cli.reading import batches, frame_for
from pyod_context.cli.writing import check_outputs, with_scores, write
from pyod_context.report.words import main_reasons
from pyod_context.runtime.detector import OnnxDetector

Scored = tuple[pa.Table, np.ndarray]


def run(options: Namespace) -> None:
    detector, threshold = load(options)
    n_rows = n_flagged = 0

    def scored() -> Iterator[Scored]:
        nonlocal n_rows, n_flagged
        for table in batches(options):
            scores = detector.decision_function(frame_for(detector, table, options.decimal))
            n_rows, n_flagged = n_rows + len(scores), n_flagged + int(np.sum(scores > threshold))
            yield table, scores

    def explained(table: pa.Table, scores: np.ndarray) -> pa.Table:
        frame = frame_for(detector, table, options.decimal)
        is_wanted = (scores > threshold) | (options.top is not None)
        return with_scores(table, scores, threshold, main_reasons(detector, frame, is_wanted))

    kept = scored() if options.top is None else [_worst(scored(), options.top)]
    write((explained(*batch) for batch in kept), options.output, options)
    print(
        f"Flagged {n_flagged:,} of {n_rows:,} rows, above {threshold:.4g}. Wrote {options.output}"
    )


def load(options: Namespace) -> tuple[OnnxDetector, float]:
    """The model, and the threshold in force."""
    check_outputs([options.output], [options.data, options.model])
    detector = OnnxDetector(options.model, options.device)
    return detector, detector.threshold_ if options.threshold is None else options.threshold


def _worst(stream: Iterable[Scored], top: int) -> Scored:
    tables: list[pa.Table] = []
    scores = np.zeros(0)
    for table, new in stream:
        scores = np.append(scores, new)
        order = np.argsort(-scores, kind="stable")[:top]
        tables, scores = [pa.concat_tables([*tables, table]).take(order)], scores[order]
    return tables[0], scores
