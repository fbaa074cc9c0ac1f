"""The files that a command names, opened by its flags and by what its model remembers.

What the commands that score share: a model, a file of rows, and any state from earlier runs.
"""

import shlex
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from pyod_context.cli.messages import traced
from pyod_context.cli.writing import check_outputs
from pyod_context.history.feed import Feed
from pyod_context.review.reasons import Review
from pyod_context.runtime.detector import OnnxDetector
from pyod_context.storage.files import locked, together
from pyod_context.storage.stream_state import State
from pyod_context.tables.errors import CellError, warn
from pyod_context.tables.reading.cells import frame_for, match_case
from pyod_context.tables.reading.data import Data, opened
from pyod_context.tables.reading.files import NAMES

_AS_WRITTEN = "sep", "decimal", "thousands"
"""A file of verdicts is mostly one that `score` wrote, which is like its input in these alone."""

_OF_LOGS = "pattern", "records", "year", "sheet"


@contextmanager
def with_files(
    options: Namespace, remembered: Mapping[str, Any] | None = None
) -> Iterator[Namespace]:
    """The options, with `Data` for their paths. An error about a cell gets its file and line."""
    given = {name: value for name in NAMES if (value := getattr(options, name)) is not None}
    files = dict[str, Data]()
    with ExitStack() as stack:
        if options.data:
            data = opened(options.data, given, remembered, quiet=options.quiet)
            files["data"] = stack.enter_context(data)
        if paths := getattr(options, "verdicts", None):
            marks = {n: value for n, value in (remembered or {}).items() if n in _AS_WRITTEN}
            own = _of_a_table(given, paths[0]) if options.data else given
            data = opened(paths, own, marks | {"format": "csv"}, quiet=options.quiet)
            files["verdicts"] = stack.enter_context(data)
        try:
            yield Namespace(**vars(options) | files)
        except CellError as error:
            raise ValueError(traced(error, files.values()) + _recalled(files, given)) from None
        except ValueError as error:
            if recalled := _recalled(files, given):
                raise ValueError(f"{error}{recalled}") from None
            raise


def _recalled(files: Mapping[str, Data], given: Mapping[str, Any]) -> str:
    """The flags that the user did not type, and which may not suit these files."""
    data = files.get("data")
    own = data.options.to_remember(data.kind) if data else {}
    told = {name: value for name, value in own.items() if name not in (*given, "format", "year")}
    flags = " ".join(f"--{n.replace('_', '-')} {shlex.quote(str(v))}" for n, v in told.items())
    return f" (fit was told {flags}. For other files, give other values.)" * bool(flags)


def _of_a_table(given: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """A raw log has no column of verdicts, so its flags are not meant for them."""
    is_table = given.get("format", "csv").startswith(
        ("csv", "json", "parquet", path.suffix[1:] or "csv")
    )
    return {n: v for n, v in given.items() if n not in _OF_LOGS and (is_table or n != "format")}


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
