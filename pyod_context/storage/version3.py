"""From a detector of state version 2 or 3 to today's. Its scores stay, and it goes on learning."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyod_context.history.history import Lineage
from pyod_context.history.metadata import digest_in_format_2
from pyod_context.model.fitted import FittedState
from pyod_context.storage.codec import stored
from pyod_context.storage.legacy_history import Habit, History
from pyod_context.updating.deliveries import Deliveries
from pyod_context.updating.experience import (
    LEARNED,
    REFUSED,
    WAITING,
    DismissedEvents,
    Experience,
    Kept,
    Reservoir,
    Verdicts,
)

_SUSPECT = 3
"""A sampled row's status, beside those that today's have too."""


@stored("sample")
@dataclass(frozen=True)
class _Sample(Kept):
    lots: np.ndarray
    turns: np.ndarray
    status: np.ndarray
    alone: np.ndarray
    nats: np.ndarray
    is_calm: np.ndarray


@stored("waiting")
@dataclass(frozen=True)
class _Waiting(Kept):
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
    """The `attributes` are decoded already."""
    if not (state := attributes.get("_state")):
        return attributes
    kept, digest = attributes.get("_experience"), ""
    if isinstance(old := state.history, History):
        state = replace(state, history=(history := old.current(kept.habits if kept else ())))
        digest = digest_in_format_2(old, history.names)
        if kept:
            both = {"waiting": kept.waiting, "dismissed": kept.dismissed}
            relaid = {n: replace(x, past=old.relaid(x.past, history)) for n, x in both.items()}
            kept = replace(kept, **relaid)
    if state.history:
        state = replace(
            state, history=replace(state.history, lineage=Lineage.of(digest, state.schema))
        )
    return attributes | {"_state": state, "_experience": kept and _experience(state, kept)}


def _experience(state: FittedState, old: _Experience) -> Experience:
    """It counted the rows since the fit, and knew which had come only while it kept them all."""
    rows, schema, history = _reservoir(state, old.sample, old.waiting), state.schema, state.history
    deliveries = Deliveries.of_fit(schema, old.sample.rows, old.sample.times)
    if history and not old.is_whole:
        deliveries = deliveries.up_to(history.fading.end)
    n_fitted = max(int(state.calibration.group_rows.sum()) - old.n_learned, 0)
    n_known = rows.n_known.copy()
    n_known[:, 0] += n_fitted
    return Experience(
        replace(rows, n_known=n_known),
        deliveries,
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
    """A waiting row that was sampled too was kept twice, and is known by its lot."""
    settled = sample.take(~np.isin(sample.lots, waiting.lots))
    order = np.argsort(sample.lots)
    places = order.take(np.searchsorted(sample.lots[order], waiting.lots), mode="clip")
    twins, by_actor = (
        sample.take(places),
        np.zeros((settled.size, waiting.known.shape[1]), np.int64),
    )
    is_twin = twins.lots == waiting.lots
    is_suspect = is_twin & (twins.status == _SUSPECT) | ~waiting.is_flagged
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
        by_actor,
        by_actor > 0,
        waiting.past[:0],
    )
    return learned.join(
        Reservoir(
            *waiting.rows,
            waiting.times,
            waiting.lots,
            waiting.turns,
            np.full(waiting.size, WAITING, np.int8),
            np.where(is_twin, twins.alone, state.scorer.compute(waiting.rows).scores),
            twins.nats * is_twin,
            waiting.is_flagged,
            np.zeros(waiting.size, bool),
            np.where(is_twin, twins.is_calm, ~waiting.is_burst),
            waiting.known,
            is_suspect[:, None].repeat(waiting.known.shape[1], axis=1),
            waiting.past,
        )
    )
