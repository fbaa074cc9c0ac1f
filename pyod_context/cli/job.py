"""What the commands that score share: a model, a file of rows, and any state from earlier runs."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from pyod_context.cli.inputs.cells import frame_for, match_case
from pyod_context.cli.ledger import Ledger
from pyod_context.cli.writing import check_outputs
from pyod_context.runtime.detector import OnnxDetector
from pyod_context.scoring.review import Review


@dataclass(frozen=True)
class Job:
    options: Namespace
    detector: OnnxDetector
    ledger: Ledger | None

    @property
    def threshold(self) -> float:
        given = self.options.threshold
        return self.detector.threshold_ if given is None else given

    @property
    def by(self) -> list[str] | None:
        names = list(map(str, self.detector.columns_.index))
        return self.options.by and [match_case(name, names) for name in self.options.by]

    def reviews(self) -> Iterator[tuple[pa.Table, Review]]:
        """The file a batch at a time. Events come as one batch, since they may be in any order."""
        reviewer, tables = self.detector.reviewer, self.options.data.batches()
        for table in [pa.concat_tables(tables)] if reviewer.history else tables:
            frame = frame_for(reviewer.schema, table, self.options)
            yield table, self.ledger.review(frame) if self.ledger else reviewer.review(frame)


@contextmanager
def running(options: Namespace, *, needs_time: bool = False) -> Iterator[Job]:
    """The state moves on only once the output is written."""
    check_outputs([options.output, options.state], [*options.data.paths, options.model])
    detector = OnnxDetector(options.model, options.device)
    history = detector.metadata.history
    if (needs_time or options.state) and not history:
        raise ValueError(
            f"{options.model} scores each row alone, so it has no cases, windows or state. "
            "Fit it with --time."
        )
    ledger = Ledger(detector, history, options.state) if history and options.state else None
    yield Job(options, detector, ledger)
    if ledger:
        ledger.save()
