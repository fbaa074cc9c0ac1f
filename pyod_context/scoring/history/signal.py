"""What every signal is: some registers, a baseline, a miss, and words."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.registers import Past, Register
from pyod_context.scoring.history.tracks import Track
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.scoring.rows import fill_missing
from pyod_context.scoring.tail import Tail
from pyod_context.table.frames import Name

ADDING_SHARE = 0.1
"""A signal adds nats to at most this share of normal events, so a dozen hide no odd cell."""


@dataclass(frozen=True, kw_only=True)
class Signal:
    """One forecast of an actor's next event. The fit calibrates its miss, as it does a cell's.

    Registers depend on events alone, and never on the baseline. So one pass through a log serves
    every fold, and an update leaves what is remembered as it is.

    Attributes
    ----------
    track
        Whose events it follows.
    tail, free
        Each of its misses adds what its nats exceed `free` by, so an ordinary event adds nothing.
    """

    kind: ClassVar[str]

    slopes: ClassVar[tuple[float, float]]
    """The least and the most nats for a unit of miss. The least holds even with attacks in
    training, and the most keeps a trivial miss trivial."""

    is_lasting: ClassVar[bool] = True
    """Whether one event's miss is much like the next one's, as that of a fading count is."""

    walks_back: ClassVar[bool] = True
    """Whether a baseline of later events suits earlier ones."""

    track: Track
    tail: Tail | None = None
    free: float = 0.0

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        """Those that the log supports, with nothing learned yet."""
        raise NotImplementedError

    @property
    def registers(self) -> tuple[Register, ...]:
        """Each comes after those that its step reads."""
        return ()

    def miss(self, past: Past) -> Array:
        """(n, k): how far off each of its k forecasts is. NaN where it has none."""
        raise NotImplementedError

    def describe(self, past: Past, wording: Wording) -> Phrases:
        raise NotImplementedError

    def learned(self, past: Past) -> Self:
        """With these events in its baseline. They all have a key on its track."""
        return self

    def faded(self, shares: np.ndarray) -> Self:
        """With only these shares of what it has learned of each actor, by code."""
        return self

    def accepting(self, past: Past) -> Self:
        """With what these events did as usual for their actors, however seldom they do it."""
        return self

    def excusing(self, past: Past) -> Self:
        """The same, but only until it next learns."""
        return self

    def watched(self, past: Past, duration: float) -> Self:
        """Once these events have come, learned or not, and the log has lasted so long."""
        return self

    def served(self) -> Self:
        """Without what only learning needs."""
        return self

    @property
    def name(self) -> str:
        return f"{self.track.name}: {self.kind}"

    @property
    def columns(self) -> tuple[Name, ...]:
        """The cells that it reads, besides its actor."""
        return ()

    @property
    def weights(self) -> np.ndarray | float:
        """For each miss, from `column_weights`."""
        return self.track.weight

    @property
    def overlaps(self) -> str | None:
        """The name of a signal that sees the same thing. This adds only what that one does not."""
        return None

    def nats(self, past: Past) -> Array:
        """(n, k): what each miss adds."""
        assert self.tail
        misses = self.miss(past)
        beyond = np.maximum(self.tail(fill_missing(misses)) - self.free, 0)
        return np.where(np.isnan(misses), 0, beyond) * self.weights

    @property
    def tolerances(self) -> np.ndarray:
        """(k,): the size from which each miss adds nats."""
        assert self.tail
        tails = map(self.tail.component, range(len(self.tail.knots)))
        return np.concatenate([tail.undo(np.array([self.free])) for tail in tails])

    def worst(self, past: Past) -> tuple[np.ndarray, np.ndarray]:
        """An index of (n, k) arrays that picks the miss that adds most in each row."""
        return np.arange(len(past.array)), self.nats(past).argmax(axis=1)

    def limits(self, misses: np.ndarray) -> tuple[float, float]:
        """The `slopes` for one of its forecasts, given that one's misses out of sample."""
        return self.slopes

    def calibrated(self, tail: Tail) -> Self:
        return replace(self, tail=tail, free=float(np.log(len(tail.knots) / ADDING_SHARE)))


@dataclass(frozen=True, kw_only=True)
class OfColumn(Signal):
    """A signal that follows the values of one category. `weight` is from `column_weights`."""

    column: Name
    weight: float

    @property
    def name(self) -> str:
        return f"{super().name} of {self.column}"

    @property
    def columns(self) -> tuple[Name, ...]:
        return (self.column,)

    @property
    def weights(self) -> float:
        return self.weight * self.track.weight
