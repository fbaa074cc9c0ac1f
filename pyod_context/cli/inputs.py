"""Open what a command reads: its data files, its model, and any state from earlier runs.

`open_inputs` serves every command that reads rows. `scoring_job` adds the model and the state for
score, cases and report, which get their scored batches from `Job.reviews`.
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

from pyod_context.cli.messages import describe_cell_error
from pyod_context.cli.writing import check_outputs
from pyod_context.history.feed import Feed
from pyod_context.review.reasons import Review
from pyod_context.runtime.detector import OnnxDetector
from pyod_context.storage.files import locked, together
from pyod_context.storage.stream_state import State
from pyod_context.tables.errors import CellError, warn
from pyod_context.tables.reading.cells import frame_for, match_case
from pyod_context.tables.reading.data import Data, open_data
from pyod_context.tables.reading.files import OPTION_NAMES

_VERDICT_OPTIONS = "sep", "decimal", "thousands"
"""The input options, among those that a model stores, that apply to a file of verdicts.

Such a file is usually one that the score command wrote, which is like its input only in these.
"""

_RAW_INPUT_OPTIONS = "pattern", "records", "year", "sheet"
"""The options for raw logs, documents and workbooks, which apply only to the new rows if a command
also has verdicts.
"""


@contextmanager
def open_inputs(
    options: Namespace, remembered: Mapping[str, Any] | None = None
) -> Iterator[Namespace]:
    """Yield a copy of `options` in which the paths `data` and `verdicts` are open `Data`.

    `remembered` holds the input options that the model stored. An error in the block gains the file
    and line of its cell, and a note of any remembered flags that were applied.
    """
    flags = vars(options)
    given = {name: flags[name] for name in OPTION_NAMES if flags[name] is not None}
    files = dict[str, Data]()
    with ExitStack() as stack:
        if options.data:
            data = open_data(options.data, given, remembered, quiet=options.quiet)
            files["data"] = stack.enter_context(data)
        if paths := getattr(options, "verdicts", None):
            marks = {n: value for n, value in (remembered or {}).items() if n in _VERDICT_OPTIONS}
            for_verdicts = _options_for_verdicts(given, paths[0]) if options.data else given
            data = open_data(paths, for_verdicts, marks | {"format": "csv"}, quiet=options.quiet)
            files["verdicts"] = stack.enter_context(data)
        try:
            yield Namespace(**vars(options) | files)
        except CellError as error:
            raise ValueError(
                describe_cell_error(error, files.values()) + _remembered_flags_note(files, given)
            ) from None
        except ValueError as error:
            if note := _remembered_flags_note(files, given):
                raise ValueError(f"{error}{note}") from None
            raise


def _remembered_flags_note(files: Mapping[str, Data], given: Mapping[str, Any]) -> str:
    """Return a note on the flags that came from the model and may not suit these files, or ""."""
    data = files.get("data")
    in_use = data.options.to_remember(data.kind) if data else {}
    flags = " ".join(
        f"--{name.replace('_', '-')} {shlex.quote(str(value))}"
        for name, value in in_use.items()
        if name not in (*given, "format", "year")
    )
    return f" (fit was told {flags}. For other files, give other values.)" if flags else ""


def _options_for_verdicts(given: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Return the given options that also apply to the file of verdicts at `path`.

    A raw log cannot have a column of verdicts, so the flags for one are meant for the new rows.
    """
    is_table = given.get("format", "csv").startswith(
        ("csv", "json", "parquet", path.suffix[1:] or "csv")
    )
    return {
        n: v
        for n, v in given.items()
        if n not in _RAW_INPUT_OPTIONS and (is_table or n != "format")
    }


@dataclass
class Job:
    """One run of a scoring command: its flags, its model, and its state if --state was given."""

    options: Namespace
    detector: OnnxDetector
    state: State | None

    @property
    def data(self) -> Data:
        return self.options.data

    @property
    def threshold(self) -> float:
        """The value of --threshold, or else the model's threshold."""
        given = self.options.threshold
        return self.detector.threshold_ if given is None else given

    @property
    def by(self) -> list[str] | None:
        """The columns of --by, spelled as the model spells them."""
        names = list(map(str, self.detector.columns_.index))
        return self.options.by and [match_case(name, names) for name in self.options.by]

    def reviews(self, *, at_once: bool = False) -> Iterator[tuple[pa.Table, Review]]:
        """Yield each batch of input rows with its scores and reasons.

        All rows are one batch with `at_once`, and for a model with history, since events may be in
        any order.
        """
        reviewer = self.detector.reviewer
        tables = self.data.batches()
        for table in [pa.concat_tables(tables)] if at_once or reviewer.history else tables:
            frame = frame_for(reviewer.schema, table, self.data)
            review = (
                self._review_with_state(self.state, frame) if self.state else reviewer.review(frame)
            )
            yield table, review

    def _review_with_state(self, state: State, frame: pd.DataFrame) -> Review:
        """Score events after those in `state`, and update `self.state` to include them.

        If the input has every event that the last run added, it replaces that run: it is scored
        from the state before that run. So a job can be repeated, or run again on a log that has
        grown.
        """
        frame = self.detector.reviewer.select(frame)
        path = self.options.state
        feed = Feed(self.detector, state.now, is_live=False)
        if state.now and state.before:
            earlier = Feed(self.detector, state.before, is_live=False)
            n_added = state.now.n_events - state.before.n_events
            if 0 < n_added <= feed.n_known(frame) - earlier.n_known(frame):
                feed = earlier
        before = feed.remembered()
        review = feed.review(frame)
        now = feed.remembered()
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
def scoring_job(options: Namespace, *, needs_time: bool = False) -> Iterator[Job]:
    """Open the model, data and state as a `Job`, and save the state when the block succeeds.

    The output and the state are replaced together, and the state is locked meanwhile. With
    `needs_time`, a model without history is refused.
    """
    check_outputs([options.output, options.state], [*options.data, options.model])
    detector = OnnxDetector(options.model, options.device)
    path = options.state
    if (needs_time or path) and not detector.metadata.history:
        raise ValueError(
            f"{options.model} scores each row alone, so it has no cases, windows or state. "
            "Fit it with --time."
        )
    with (
        open_inputs(options, detector.metadata.reading) as options,
        locked(path) if path else nullcontext(),
        together(),
    ):
        state = None
        if path:
            state = State.read(path, detector.metadata) if path.exists() else State(None)
        job = Job(options, detector, state)
        yield job
        if job.state and job.state.now:
            job.state.write(path, detector.metadata)
