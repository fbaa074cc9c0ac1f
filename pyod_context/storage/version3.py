"""Migrate a detector of state version 2 or 3 to the current version.

`PlainPickle` calls `migrate` on the decoded attributes. The migrated detector gives the same
scores, and can go on learning. The field names of the classes here are those in the old files.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from pyod_context.history.history import Lineage
from pyod_context.history.metadata import pack_array
from pyod_context.model.fitted import FittedState
from pyod_context.storage.codec import stored
from pyod_context.storage.legacy_history import Habit, History
from pyod_context.updating.experience import (
    LEARNED,
    REFUSED,
    WAITING,
    DismissedEvents,
    Experience,
    KeptRows,
    Reservoir,
    Verdicts,
    first_ledger,
)

_SUSPECT = 3
"""The status of a suspect row in an old sample. The other statuses have kept their values."""


@stored("sample")
@dataclass(frozen=True)
class _Sample(KeptRows):
    """The old random sample of rows, which is migrated into a `Reservoir`.

    `lots` is the reservoir's `priority`, `turns` its `update_index`, `alone` its `row_score`, and
    `is_calm` its `sets_threshold`.
    """

    lots: np.ndarray
    turns: np.ndarray
    status: np.ndarray
    alone: np.ndarray
    nats: np.ndarray
    is_calm: np.ndarray


@stored("waiting")
@dataclass(frozen=True)
class _Waiting(KeptRows):
    """The old table of rows that wait to be learned, which is migrated into a `Reservoir` too.

    `lots` and `turns` are as in `_Sample`, and `known` is the reservoir's `n_known`.
    """

    lots: np.ndarray
    turns: np.ndarray
    past: np.ndarray
    known: np.ndarray
    is_flagged: np.ndarray
    is_burst: np.ndarray
    is_slight: np.ndarray


@stored("experience")
@dataclass(frozen=True)
class _Experience:
    """The old form of `Experience`, the data that a detector keeps in order to learn more.

    `is_whole` says that the sample holds every row. `trifle` is the `score_resolution`, `taught_at`
    is `trained_at`, and `n_turns` is `n_updates`. `n_learned` and `taught_at` count only the rows
    since the fit.
    """

    sample: _Sample
    waiting: _Waiting
    verdicts: Verdicts
    dismissed: DismissedEvents
    is_whole: bool
    seed: int
    trifle: float
    n_taught: int
    taught_at: int = 0
    n_learned: int = 0
    n_turns: int = 0
    n_added: int = 0
    habits: tuple[Habit, ...] = ()


def migrate(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return a detector's decoded attributes, with `History` and `Experience` in current form."""
    state = attributes.get("_state")
    if not state:
        return attributes
    experience = attributes.get("_experience")
    digest = ""
    old_history = state.history
    if isinstance(old_history, History):
        history = old_history.current(experience.habits if experience else ())
        state = replace(state, history=history)
        digest = _digest_in_format_2(old_history, history.names)
        if experience:
            tables = {"waiting": experience.waiting, "dismissed": experience.dismissed}
            converted = {
                name: replace(table, past=old_history.convert_past(table.past, history))
                for name, table in tables.items()
            }
            experience = replace(experience, **converted)
    if state.history:
        lineage = Lineage.of(digest, state.schema)
        state = replace(state, history=replace(state.history, lineage=lineage))
    if experience:
        experience = _experience(state, experience)
    return attributes | {"_state": state, "_experience": experience}


def _experience(state: FittedState, old: _Experience) -> Experience:
    """Convert an old `_Experience`, adding the rows of the fit to its counts.

    Only a sample of every row tells which rows the detector has received. Otherwise, all events up
    to the end of the history count as received.
    """
    rows = _reservoir(state, old.sample, old.waiting)
    no_ids = np.zeros((old.sample.size, 0), np.int64)
    ledger = first_ledger(state.schema, old.sample.rows, old.sample.times, no_ids)
    if state.history and not old.is_whole:
        ledger = replace(ledger, horizon=state.history.fading.end)
    n_fitted = max(int(state.calibration.group_rows.sum()) - old.n_learned, 0)
    n_known = rows.n_known.copy()
    n_known[:, 0] += n_fitted
    return Experience(
        replace(rows, n_known=n_known),
        ledger,
        old.verdicts,
        old.dismissed,
        old.seed,
        old.trifle,
        n_learned=n_fitted + old.n_learned,
        trained_at=n_fitted + old.taught_at,
        cutoff=np.inf if old.is_whole else float(old.sample.lots.max()),
        n_updates=old.n_turns,
        n_added=old.n_added,
    )


def _reservoir(state: FittedState, sample: _Sample, waiting: _Waiting) -> Reservoir:
    """Merge the sampled and the waiting rows into one reservoir.

    A waiting row that was also sampled is in both tables. Its copy in the sample is found by its
    random priority (`lots`), and supplies its scores.
    """
    settled = sample.take(~np.isin(sample.lots, waiting.lots))
    order = np.argsort(sample.lots)
    indices = order.take(np.searchsorted(sample.lots[order], waiting.lots), mode="clip")
    twins = sample.take(indices)
    n_known = np.zeros((settled.size, waiting.known.shape[1]), np.int64)
    has_twin = twins.lots == waiting.lots
    is_suspect = has_twin & (twins.status == _SUSPECT) | ~waiting.is_flagged
    learned = Reservoir(
        *settled.rows,
        settled.times,
        settled.lots,
        settled.turns,
        np.where(settled.status == LEARNED, LEARNED, REFUSED).astype(np.int8),
        settled.alone,
        settled.nats,
        settled.status != LEARNED,
        np.zeros(settled.size, bool),
        settled.is_calm,
        n_known,
        n_known > 0,
        waiting.past[:0],
    )
    return learned.join(
        Reservoir(
            *waiting.rows,
            waiting.times,
            waiting.lots,
            waiting.turns,
            np.full(waiting.size, WAITING, np.int8),
            np.where(has_twin, twins.alone, state.scorer.compute(waiting.rows).scores),
            twins.nats * has_twin,
            waiting.is_flagged,
            np.zeros(waiting.size, bool),
            np.where(has_twin, twins.is_calm, ~waiting.is_burst),
            waiting.known,
            is_suspect[:, None].repeat(waiting.known.shape[1], axis=1),
            waiting.past,
        )
    )


def _digest_in_format_2(old: History, names: list[str]) -> str:
    """Return the `Metadata.history_digest` that this history had in a file of format 2."""
    fading = {key: getattr(old.fading, key) for key in ("spans", "streak_span", "end", "patience")}
    arrays = "usual", "value_rows"
    data = fading | {
        "time": {"kind": old.timeline.kind, **asdict(old.timeline)},
        "followed": old.followed,
        "tracks": [
            vars(t) | {key: pack_array(getattr(t, key)) for key in arrays} for t in old.tracks
        ],
        "signals": names,
        "scale": {key: value for key, value in asdict(old.scale).items() if key != "growth"},
        "duration": old.duration,
        "keys": pack_array(old.remembered.keys),
        "entries": pack_array(old.remembered.entries),
    }
    return hashlib.sha256(json.dumps(data, separators=(",", ":")).encode()).hexdigest()
