"""Order: a value that seldom follows the actor's last ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.registers import Ever, Lag, Past
from pyod_context.scoring.history.signal import OfColumn
from pyod_context.scoring.history.transitions import MOST_VALUES, Transitions
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.state.codec import stored
from pyod_context.table.phrases import show_name

_LEAST_GAIN = 0.1
"""In nats for an event of the later half, over knowing the actor alone."""

_MOST_COLUMNS = 2
"""Those that gain most. Each costs about as much as all other signals."""

_RARE = 1e-4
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
        miss = np.log((alone + _RARE) / (chance + _RARE))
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
