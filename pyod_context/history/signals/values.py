"""Signals for an unexpected actor or categorical value: `First`, `Newcomer`, `Repeat` and `Order`.

Each test statistic (the *miss*) is based on minus the log of an estimated probability. `Signal`
says how it becomes nats.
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
from pyod_context.history.transitions import MAX_VALUES, Transitions
from pyod_context.model.counts import PSEUDO_COUNT, add_padded, padded, shrinkage
from pyod_context.model.rows import fill_missing
from pyod_context.model.tails import as_novelty
from pyod_context.storage.codec import stored
from pyod_context.tables.phrases import show_name

_PRIOR_EVENTS = 20
"""The prior weight, in events, of the average actor in `First`. An actor with fewer events is taken
to meet new values about as often as the average one."""

_ROUTINE_NATS = 2.3
"""The nats subtracted from the test statistic of `First`, so that a new value is free for an actor
who meets one in ten events. The row model already judges such a value, and more would raise the
false alarms of actors with many events."""


@stored("first_time")
@dataclass(frozen=True, kw_only=True)
class First(Capped):
    """An actor that seldom meets a new value meets one, as when a card is used at a new shop.

    At a pair's first event, where n is the actor's number of events so far, and k is its number of
    new values in the learned events:

        miss = max(0, log(1 + n) - log(1 + k) - 2.3)

    So k / n estimates the chance that the actor's next value is new, and the miss is -log of that
    chance, less 2.3 nats. In k, a value's weight rises from 0 at the actor's first event to 2 at
    its last learned one. That leaves a steady rate of new values as it is, and discounts the usual
    values, which every actor meets early. For an actor with few events, k is raised by up to the
    average actor's. Short-lived actors do not get this signal.

    Attributes
    ----------
    owner
        The actor's own track. `track` is the pair's.
    routine
        The nats that are subtracted.
    n_events
        By actor code: the number of learned events.
    tally
        By actor code: what k is computed from. Each new value adds the actor's n at that time.
    """

    kind: ClassVar = "first"
    is_lasting: ClassVar = False
    slopes: ClassVar = 0.5, 3.0
    judges_earlier_events: ClassVar = False

    owner: Track
    routine: float = _ROUTINE_NATS
    n_events: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))
    tally: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        for pair in log.pairs:
            owner = log.track_of(pair.actor)
            if not log.is_short_lived(owner):
                yield cls(track=pair, owner=owner)

    def levels(self, past: Past) -> Array:
        so_far = fill_missing(past[Ever(self.owner)])
        return np.where(past[Ever(self.track)] == 0, np.log1p(so_far), 0)

    def miss(self, past: Past) -> Array:
        return np.maximum(self.excess(past) - self.routine, 0)

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        added = np.bincount(groups, self._tallied(past), size).round().astype(np.int64)
        n_events = add_padded(self.n_events, np.bincount(groups, minlength=size))
        return replace(self, n_events=n_events, tally=add_padded(self.tally, added))

    def _tallied(self, past: Past) -> np.ndarray:
        """Return what each event adds to its actor's `tally`."""
        return np.where(past[Ever(self.track)] == 0, fill_missing(past[Ever(self.owner)]), 0)[:, 0]

    def _n_new_values(self) -> np.ndarray:
        """Return each actor's k."""
        return 2 * self.tally / np.maximum(self.n_events, 1)

    def baseline(self) -> np.ndarray:
        n_values = self._n_new_values()
        typical = n_values.sum() / max(np.count_nonzero(self.n_events), 1)
        prior = typical * (1 - shrinkage(self.n_events, _PRIOR_EVENTS))
        return np.log1p(n_values + prior)[:, None]

    def served(self) -> Self:
        stub = self.n_events[:1]
        return replace(self, n_events=stub, tally=stub, accepted=self.accepted[:1])

    def describe(self, past: Past, wording: Wording) -> Phrases:
        odds = np.exp(self.excess(past)[:, 0])
        return Phrases(
            ["first time"] * len(odds), [f"expected once in {n:,.0f} events" for n in odds]
        )


_MAX_NEWCOMER_SHARE = 0.01
"""The share of events from new actors below which `Newcomer` is proposed. With more, they alone
would fill the queue of alerts."""

_NOVELTY_WEIGHT = 4.0
"""The weight with which `as_novelty` boosts a new actor, if training had no newcomer at all."""

_PRIOR_ACTORS = 50
"""The boost has half its weight where training had this many actors. That a few were always the
same ones is weak evidence that no other can come."""


@stored("newcomer")
@dataclass(frozen=True, kw_only=True)
class Newcomer(Signal):
    """An unknown actor appears in a log where new actors are rare.

    At the nth event of an actor that neither training nor an update has seen:

        miss = max(0, -log(share × n))

    So the surprise wears off as the actor stays. If training had no newcomer, `as_novelty` boosts
    the miss. The signal is proposed only where `share` is under 1%.

    Attributes
    ----------
    share
        The smoothed share of events in training's second half whose actor was not in the first.
    novelty
        The weight of the boost, or 0.
    is_known
        By actor code: whether the actor has been seen.
    """

    kind: ClassVar = "newcomer"
    judges_earlier_events: ClassVar = False
    slopes: ClassVar = 0.5, 1.0

    share: float
    novelty: float
    is_known: np.ndarray = field(default_factory=partial(np.zeros, 1, bool))

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        for track in log.of_actors:
            n_new, n_events = log.newcomers(track)
            share = (n_new + PSEUDO_COUNT) / (n_events + 1)
            if track.actor is not None and share < _MAX_NEWCOMER_SHARE:
                closedness = shrinkage(log.actors[track.actor].nunique(), _PRIOR_ACTORS)
                novelty = _NOVELTY_WEIGHT * closedness * (n_new == 0)
                yield cls(track=track, share=share, novelty=novelty)

    def miss(self, past: Past) -> Array:
        is_known = look_up(self.is_known, past.codes(self.track.actor, len(self.is_known)))
        ever = past[Ever(self.track)]
        surprise = np.maximum(-np.log(self.share * (fill_missing(ever) + 1)), 0)
        return np.where(
            reshape_rows(is_known, 1) | np.isnan(ever), 0, as_novelty(surprise, self.novelty)
        )

    def with_arrivals(self, past: Past, duration: float) -> Self:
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
    """An actor presents a normally unique ID again, as when an invoice is paid twice.

    If the pair of the first actor and the ID has occurred before:

        miss = -log(the smoothed share of learned events that were repeats)

    That share is `n_repeats` of `n_events`. The key includes the actor, so that numbering which
    starts afresh in each file seldom collides.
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
        n_before = f"{self.n_repeats:,}" if self.n_repeats else "none"
        return Phrases(
            [f"again after {wording.duration(gap)}" if gap > 0 else "again" for gap in gaps],
            [f"{n_before} of {self.n_events:,} came twice before"] * len(gaps),
        )


_MIN_ORDER_GAIN = 0.1
"""The nats per event that knowing the last two values must save for `Order` to be proposed. It is
measured on training's later half, against knowing the actor alone."""

_MAX_ORDER_COLUMNS = 2
"""The most columns that get `Order`. Each costs about as much as all other signals."""

_ADDED_PROBABILITY = 1e-4
"""Additive smoothing for the two probabilities that `Order` compares. With it, a value that is rare
in every position has a ratio near 1, and is scored only for its rarity, by the row model."""


@stored("order")
@dataclass(frozen=True, kw_only=True)
class Order(OfColumn):
    """A value in `column` seldom follows the actor's last two values.

        miss = log((P(value) + 0.0001) / (P(value | the last two) + 0.0001))

    Both come from `Transitions`, with Witten-Bell smoothing. The ratio measures only the order,
    since the row model already judges how rare the value is. It is proposed for up to two columns
    in which order saves more than 0.1 nats per event on the later half of training.

    Attributes
    ----------
    by_actor
        Whether each actor has its own probabilities. Short-lived actors share theirs.
    """

    kind: ClassVar = "order"
    is_lasting: ClassVar = False
    slopes: ClassVar = 0.0, 1.0

    by_actor: bool
    transitions: Transitions

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        by_actor = not log.is_short_lived(log.first)
        gains = {c: log.order_gain(c, by_actor=by_actor) for c in log.values(MAX_VALUES)}
        for column in sorted(gains, key=lambda column: -gains[column])[:_MAX_ORDER_COLUMNS]:
            if gains[column] > _MIN_ORDER_GAIN:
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
        marginal, *_, conditional = self.transitions.chances(self._steps(past))
        miss = np.log((marginal + _ADDED_PROBABILITY) / (conditional + _ADDED_PROBABILITY))
        return np.where(np.isnan(past[Ever(self.track)]), np.nan, miss)

    def learned(self, past: Past) -> Self:
        steps = self._steps(past)[~np.isnan(past[Ever(self.track)][:, 0])]
        return replace(self, transitions=self.transitions.with_steps(steps))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        steps = self._steps(past)
        spell = partial(wording.value, self.column)
        both = zip(wording.cells(self.column), steps, strict=True)
        return Phrases(
            [
                f"{show_name(self.column)} {cell} {self.transitions.after(step, spell)}"
                for cell, step in both
            ],
            [f"usually {spell(code)} comes then" for code in self.transitions.likeliest(steps)],
        )

    def _steps(self, past: Past) -> Array:
        """Return each event's actor and last three codes. A value newer than the fit is unseen."""
        last, before = self.registers
        size = self.transitions.size
        codes = np.hstack([past[before], past[last], last.held(past)])
        # A register holds 0 for no value, which `Transitions` codes as `size`, the start.
        values = np.where(codes == 0, size, np.where(codes < size, codes, 0))
        actors = past.cells(self.track.actor) * float(self.by_actor)
        return np.hstack([actors, values]).astype(np.int64)
