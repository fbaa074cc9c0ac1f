"""The state of a daily job: a stream's memory, and enough of past runs to count no event twice."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pyod_context.runtime.detector import OnnxDetector
from pyod_context.runtime.files import refusing_damage
from pyod_context.runtime.state import as_arrays, as_snapshot, read_state, write_state
from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.tracks import Events
from pyod_context.scoring.review import Review
from pyod_context.table.schema import Encoded
from pyod_context.table.warnings import warn

_BEFORE = "before_"
"""The prefix under which the state before the last run is kept."""

_SAMPLE, _MOST_RUNS = 256, 2_000
"""Of older runs only a few fingerprints are kept: five years of days take 4 MiB."""

_LEAST_MATCHES = 3
"""Of those. Two files that were cut in the middle of a second may have one or two alike."""


class Ledger:
    """Events are known by fingerprints: all those of the last run, and a sample of each older one.

    A run that has every event of the last takes its place. One that has some skips them.
    """

    def __init__(self, detector: OnnxDetector, history: History, path: Path) -> None:
        self._reviewer, self._history, self._path = detector.reviewer, history, path
        self._digest, none = detector.metadata.history_digest, np.zeros(0, np.uint64)
        self._state = as_arrays(history.remembered) | {"last_run": none, "samples": none}
        if path.exists():
            self._state = {"last_run": none, "samples": none} | read_state(path, self._digest)
            as_snapshot(self._state, history)  # Or a part that is lost would start afresh.

    def review(self, frame: pd.DataFrame) -> Review:
        reviewer, history = self._reviewer, self._history
        events = reviewer.events(frame)
        prints = _fingerprints(events, reviewer.schema.encode(frame))
        own = prints[~np.isnan(events.times)]
        with refusing_damage(self._path):
            before = self._to_start_from(own)
        is_counted = self._counted(events.times, prints, before)
        new = events._replace(times=np.where(is_counted, np.nan, events.times))
        trace = history.trace(new, memory := history.memory(as_snapshot(before, history)))
        if n_late := trace.is_late.sum():
            warn(
                f"{n_late:,} events are older than others that {self._path} has counted. They are "
                "counted too, but see little of their past."
            )
        if is_counted.any():
            warn(
                f"{is_counted.sum():,} events were in the last run too. They are not counted "
                "again, and see only the past that is in this file."
            )
            past = np.where(is_counted[:, None], history.trace(events).past, trace.past)
            trace = replace(trace, events=events, past=past)
        if len(own):
            samples = np.append(before["samples"], np.sort(own)[:_SAMPLE])[-_SAMPLE * _MOST_RUNS :]
            self._state = as_arrays(memory.snapshot()) | {"last_run": own, "samples": samples}
            self._state |= {_BEFORE + name: array for name, array in before.items()}
        return Review(reviewer, frame, trace)

    def save(self) -> None:
        write_state(self._path, self._digest, self._state)

    def _to_start_from(self, prints: np.ndarray) -> dict[str, np.ndarray]:
        last_run = self._state["last_run"]
        prefix = _BEFORE if len(last_run) and _among(last_run, prints).all() else ""
        memory = as_arrays(as_snapshot(self._state, self._history, prefix))
        return memory | {name: self._state[prefix + name] for name in ("last_run", "samples")}

    def _counted(
        self, times: np.ndarray, prints: np.ndarray, state: dict[str, np.ndarray]
    ) -> np.ndarray:
        """Which events were in the last run. Raises if others were in an older one."""
        is_counted = _among(prints, state["last_run"])
        if _among(prints[~is_counted], state["samples"]).sum() >= _LEAST_MATCHES:
            raise ValueError(
                f"{self._path} has counted events of this file in a run before the last, and "
                "cannot go back that far. Leave those events out, or run without --state."
            )
        # Alike rows at one time alone, where more follow, are those of a log cut at that time.
        # With an ID of their own, they are the same events.
        is_cut = len(np.unique(times[is_counted])) == 1 and not is_counted.all()
        return is_counted & (not is_cut or bool(self._reviewer.schema.identifiers))


def _fingerprints(events: Events, rows: Encoded) -> np.ndarray:
    """Of what the model reads in each row, to the precision that every file format keeps.

    Alike rows are numbered, so that each has its own.
    """
    with np.errstate(over="ignore"):
        parts = [events.times, events.ids, rows.codes, rows.numbers.astype(np.float32)]
    cells = pd.concat(map(pd.DataFrame, parts), axis=1)
    prints = pd.util.hash_pandas_object(cells, index=False)
    numbered = pd.concat([prints, prints.groupby(prints).cumcount()], axis=1)
    return pd.util.hash_pandas_object(numbered, index=False).to_numpy()


def _among(prints: np.ndarray, others: np.ndarray) -> np.ndarray:
    return pd.Index(prints).isin(others)
