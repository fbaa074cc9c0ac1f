"""What the commands that score share: a model, a file of rows, and any state from earlier runs."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa

from pyod_context.cli.inputs import with_files
from pyod_context.cli.writing import check_outputs
from pyod_context.reading.cells import frame_for, match_case
from pyod_context.reading.data import Data
from pyod_context.runtime.detector import OnnxDetector
from pyod_context.runtime.feed import Feed
from pyod_context.runtime.files import locked, together
from pyod_context.runtime.state import State
from pyod_context.scoring.review import Review
from pyod_context.table.warnings import warn


@dataclass
class Job:
    options: Namespace
    detector: OnnxDetector
    state: State | None

    @property
    def data(self) -> Data:
        return self.options.data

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
        reviewer, tables = self.detector.reviewer, self.data.batches()
        for table in [pa.concat_tables(tables)] if reviewer.history else tables:
            frame = frame_for(reviewer.schema, table, self.data)
            yield table, self._counted(self.state, frame) if self.state else reviewer.review(frame)

    def _counted(self, state: State, frame: pd.DataFrame) -> Review:
        """A file with every event that the last run counted takes that run's place."""
        frame, path = self.detector.reviewer.select(frame), self.options.state
        feed = Feed(self.detector, state.now, is_live=False)
        if state.now and state.before:
            earlier = Feed(self.detector, state.before, is_live=False)
            n_added = state.now.n_events - state.before.n_events
            feed = earlier if 0 < n_added <= feed.n_known(frame) - earlier.n_known(frame) else feed
        before, review, now = feed.remembered(), feed.review(frame), feed.remembered()
        if feed.n_repeats:
            warn(
                f"{feed.n_repeats:,} events were in an earlier run too, and are not counted again."
            )
        if feed.n_late:
            warn(
                f"{feed.n_late:,} events are older than others that {path} has counted. They are "
                "counted too, but see little of their past."
            )
        if strays := feed.describe_pending():
            warn(f"{strays} Such rows are scored, but counted only if the next run follows them.")
        if feed.n_repeats < len(frame):
            self.state = replace(state, now=now, before=before)
        return review


@contextmanager
def running(options: Namespace, *, needs_time: bool = False) -> Iterator[Job]:
    """The output and the state are replaced together, and no other job has the state meanwhile."""
    check_outputs([options.output, options.state], [*options.data, options.model])
    detector, path = OnnxDetector(options.model, options.device), options.state
    if (needs_time or path) and not detector.metadata.history:
        raise ValueError(
            f"{options.model} scores each row alone, so it has no cases, windows or state. "
            "Fit it with --time."
        )
    with (
        with_files(options, detector.metadata.reading) as options,
        locked(path) if path else nullcontext(),
        together(),
    ):
        state = path and (State.read(path, detector.metadata) if path.exists() else State(None))
        yield (job := Job(options, detector, state))
        if job.state and job.state.now:
            job.state.write(path, detector.metadata)
