"""First: an actor that seldom meets a new value meets one.

Newcomer: an actor appears in a log where new ones are rare.

Repeat: an actor brings an ID again that none ever did, as when an invoice is paid twice.

Order: a value that seldom follows the actor's last ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from pyod_context.export.arrays import Array, look_up, reshape_rows
from pyod_context.history.log import Log
from pyod_context.history.registers import Ever, Lag, Past
from pyod_context.history.signal import OfColumn, Phrases, Signal, Wording
from pyod_context.history.signals.counts import Capped
from pyod_context.history.tracks import Track
from pyod_context.history.transitions import MOST_VALUES, Transitions
from pyod_context.model.counts import PSEUDO_COUNT, add_padded, padded, shrinkage
from pyod_context.model.rows import fill_missing
from pyod_context.model.tails import as_novelty
from pyod_context.storage.codec import stored
from pyod_context.tables.phrases import show_name

_PRIOR_EVENTS = 20
"""An actor with fewer is taken to meet new values about as often as all do."""

_ROUTINE = 1.0
"""In nats. A first time is no miss for an actor who has one in every three events."""


@stored("first")
@dataclass(frozen=True, kw_only=True)
class First(Capped):
    """At a pair's first event, the level is log(1 + the events of its `owner` so far).

    What is usual is log(1 + the values that the actor had once). By Good and Turing, the
    difference is -log of the chance that its next value is new.
    """

    kind: ClassVar = "first"
    slopes: ClassVar = 0.5, 3.0
    walks_back: ClassVar = False

    owner: Track
    routine: float = _ROUTINE
    n_events: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))
    n_once: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        for pair in log.pairs:
            if not log.is_short_lived(owner := log.track_of(pair.actor)):
                yield cls(track=pair, owner=owner)

    def levels(self, past: Past) -> Array:
        so_far = fill_missing(past[Ever(self.owner)])
        return np.where(past[Ever(self.track)] == 0, np.log1p(so_far), 0)

    def miss(self, past: Past) -> Array:
        return np.maximum(self.excess(past) - self.routine, 0)

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        ever = past[Ever(self.track)][:, 0].round()
        firsts, seconds = (np.bincount(groups[ever == n], minlength=size) for n in (0, 1))
        n_events = add_padded(self.n_events, np.bincount(groups, minlength=size))
        return replace(self, n_events=n_events, n_once=add_padded(self.n_once, firsts - seconds))

    def baseline(self) -> np.ndarray:
        once = self.n_once.clip(0)
        typical = once.sum() / max(np.count_nonzero(self.n_events), 1)
        return np.log1p(once + typical * (1 - shrinkage(self.n_events, _PRIOR_EVENTS)))[:, None]

    def served(self) -> Self:
        none = self.n_events[:1]
        return replace(self, n_events=none, n_once=none, accepted=self.accepted[:1])

    def describe(self, past: Past, wording: Wording) -> Phrases:
        odds = np.exp(self.excess(past)[:, 0])
        return Phrases(
            ["first time"] * len(odds), [f"expected once in {n:,.0f} events" for n in odds]
        )


_RARE = 0.01
"""Of events. With more from newcomers, they alone would fill the queue."""

_NOVELTY = 4.0
"""Where there has been none at all, a newcomer is lifted as a new value in a closed set is."""


@stored("newcomer")
@dataclass(frozen=True, kw_only=True)
class Newcomer(Signal):
    """The miss is -log of the `share` of events that newcomers have, less log n at the nth."""

    kind: ClassVar = "newcomer"
    walks_back: ClassVar = False
    slopes: ClassVar = 0.5, 1.0

    share: float
    novelty: float
    is_known: np.ndarray = field(default_factory=partial(np.zeros, 1, bool))

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        for track in log.of_actors:
            n_new, n_events = log.newcomers(track)
            share = (n_new + PSEUDO_COUNT) / (n_events + 1)
            if track.actor is not None and share < _RARE:
                yield cls(track=track, share=share, novelty=_NOVELTY * (n_new == 0))

    def miss(self, past: Past) -> Array:
        is_known = look_up(self.is_known, past.codes(self.track.actor, len(self.is_known)))
        ever = past[Ever(self.track)]
        surprise = np.maximum(-np.log(self.share * (fill_missing(ever) + 1)), 0)
        return np.where(
            reshape_rows(is_known, 1) | np.isnan(ever), 0, as_novelty(surprise, self.novelty)
        )

    def watched(self, past: Past, duration: float) -> Self:
        codes = past.codes(self.track.actor)
        is_known = padded(self.is_known, codes.max(initial=0) + 1)
        is_known[codes] = True
        return replace(self, is_known=is_known)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        return Phrases(
            [
                f"event number {n + 1:,.0f}" if n else "first event ever"
                for n in past[Ever(self.track)][:, 0]
            ],
            [f"newcomers usually have under one event in {0.5 / self.share:,.0f}"]
            * len(past.array),
        )


@stored("repeat")
@dataclass(frozen=True, kw_only=True)
class Repeat(Signal):
    """The miss is -log of the share of training's `n_events` that repeated their pair.

    It goes by the actor too, so that numbering which starts afresh in each file seldom collides.
    """

    kind: ClassVar = "repeat"
    is_lasting: ClassVar = False
    slopes: ClassVar = 1.0, 2.0

    n_events: int = 0
    n_repeats: int = 0

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        return (cls(track=track) for track in log.of_identifiers)

    def miss(self, past: Past) -> Array:
        surprise = -np.log((self.n_repeats + PSEUDO_COUNT) / (self.n_events + 1))
        return np.where(past[Ever(self.track)] > 0, surprise, 0.0)

    def learned(self, past: Past) -> Self:
        n_repeats = self.n_repeats + int(np.sum(past[Ever(self.track)] > 0))
        return replace(self, n_events=self.n_events + len(past.array), n_repeats=n_repeats)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        gaps = past.gap(self.track)[:, 0]
        return Phrases(
            [f"again after {wording.duration(gap)}" if gap > 0 else "again" for gap in gaps],
            [f"{self.n_repeats or 'none'} of {self.n_events:,} came twice before"] * len(gaps),
        )


_LEAST_GAIN = 0.1
"""In nats for an event of the later half, over knowing the actor alone."""

_MOST_COLUMNS = 2
"""Those that gain most. Each costs about as much as all other signals."""

_ADDED_PROBABILITY = 1e-4
"""Added to both chances. A value that is simply rare is judged by its own cell alone."""


@stored("order")
@dataclass(frozen=True, kw_only=True)
class Order(OfColumn):
    """The miss is log P(the value in `column`) / P(it | the last two).

    Attributes
    ----------
    by_actor
        Whether each actor has its own transitions. Short-lived ones share theirs.
    """

    kind: ClassVar = "order"
    is_lasting: ClassVar = False
    slopes: ClassVar = 0.0, 1.0

    by_actor: bool
    transitions: Transitions

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        by_actor = not log.is_short_lived(log.first)
        gains = {c: log.order_gain(c, by_actor=by_actor) for c in log.values(MOST_VALUES)}
        for column in sorted(gains, key=lambda column: -gains[column])[:_MOST_COLUMNS]:
            if gains[column] > _LEAST_GAIN:
                yield cls(
                    track=log.first,
                    column=column.name,
                    weight=log.features.column_weights.get(column.name, 1.0),
                    by_actor=by_actor,
                    transitions=Transitions(column.size),
                )

    @property
    def registers(self) -> tuple[Lag, Lag]:
        return Lag(self.track, self.columns), Lag(self.track, self.columns, 2)

    def miss(self, past: Past) -> Array:
        alone, *_, chance = self.transitions.chances(self._steps(past))
        miss = np.log((alone + _ADDED_PROBABILITY) / (chance + _ADDED_PROBABILITY))
        return np.where(np.isnan(past[Ever(self.track)]), np.nan, miss)

    def learned(self, past: Past) -> Self:
        steps = self._steps(past)[~np.isnan(past[Ever(self.track)][:, 0])]
        return replace(self, transitions=self.transitions.with_steps(steps))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        steps, spell = self._steps(past), partial(wording.value, self.column)
        both = zip(wording.cells(self.column), steps, strict=True)
        return Phrases(
            [
                f"{show_name(self.column)} {cell} {self.transitions.after(step, spell)}"
                for cell, step in both
            ],
            [f"usually {spell(code)} comes then" for code in self.transitions.likeliest(steps)],
        )

    def _steps(self, past: Past) -> Array:
        """A value that is newer than the fit is unseen."""
        (last, before), size = self.registers, self.transitions.size
        held = np.hstack([past[before], past[last], last.held(past)])
        values = np.where(held == 0, size, np.where(held < size, held, 0))
        return np.hstack([past.cells(self.track.actor) * float(self.by_actor), values]).astype(
            np.int64
        )
