"""Retired signals of counts and categories, kept so that stored models still open.

They score, explain and learn as they always did. `Breadth` and `Run` have no successor.
`First`, `Streak` and `Schedule` have replaced the others. `legacy_readings` has those of numbers.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from pyod_context.export.arrays import Array, reshape_rows
from pyod_context.history.baselines import HOUR
from pyod_context.history.registers import Count, Ever, Lag, Past, Register, Repeats
from pyod_context.history.seasons import Calendar
from pyod_context.history.signal import OfColumn, Phrases, Wording
from pyod_context.history.signals.counts import Partners, Peaked, Schedule
from pyod_context.history.signals.streak import Oddness
from pyod_context.history.signals.values import First
from pyod_context.history.tracks import Track
from pyod_context.model.tails import as_novelty
from pyod_context.storage import legacy_readings  # noqa: F401 (It registers its stored classes.)
from pyod_context.storage.codec import migrates, stored
from pyod_context.tables.frames import Name
from pyod_context.tables.phrases import show_name


@dataclass(frozen=True, kw_only=True)
class Bursting(Peaked):
    """Base class for signals of bursts, whose test statistic is the squared excess."""

    slopes: ClassVar = 3.0, 6.0

    def miss(self, past: Past) -> Array:
        return self.excess(past) ** 2


@stored("breadth")
@dataclass(frozen=True, kw_only=True)
class Breadth(Bursting):
    """An actor has met far more distinct partners lately than it usually does, as in a scan.

    Partners are the values of the `other` actor column. For each span but the longest:

        level = log(fading count of distinct partners, with this event's)
        miss = max(0, level - the actor's usual peak)², at the worst span

    More partners mean more events, so it adds only the nats that the actor's rate does not.
    """

    kind: ClassVar = "breadth"

    pair: Track
    other: Name
    spans: tuple[float, ...]

    @property
    def registers(self) -> tuple[Partners]:
        return (Partners(self.track, self.pair, self.spans),)

    @property
    def name(self) -> str:
        return f"{super().name} of {self.other}"

    @property
    def weights(self) -> float:
        return self.pair.weight

    @property
    def overlaps(self) -> str:
        return f"{self.track.name}: rate"

    def levels(self, past: Past) -> Array:
        return np.log1p(self.registers[0].others(past))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        indices, levels, caps = self.highest(past)
        spans = np.take(self.spans, indices)
        other = show_name(self.other)
        counts, windows, multiples = wording.lately(self.track, np.exp(levels), spans, self.pair)
        return Phrases(
            [f"{n} values of {other} {window}" for n, window in zip(counts, windows, strict=True)],
            [f"usually under {peak + 1:,.0f}" for peak in np.exp(caps) * multiples],
        )


@dataclass(frozen=True)
class RecentRepeats(Repeats):
    """A count of consecutive repeats that fades over `span`, so a habit makes no endless run."""

    span: float

    @property
    def spans(self) -> tuple[float, ...]:
        return (self.span,)


@stored("run")
@dataclass(frozen=True, kw_only=True)
class Run(OfColumn, Bursting):
    """A value changes after far more repeats than is usual, as when a guessed password succeeds.

        level = log(1 + the repeats in `column` before this event)
        miss = max(0, level - the actor's usual peak)² if the value changes, and otherwise 0

    The repeats fade over the second longest span. It follows the first actor.
    """

    kind: ClassVar = "run"
    is_lasting: ClassVar = False

    span: float

    @property
    def registers(self) -> tuple[Register, Register, Register]:
        subject = self.track, self.columns
        return Lag(*subject), Repeats(*subject), RecentRepeats(*subject, self.span)

    def levels(self, past: Past) -> Array:
        return np.log1p(past[self.registers[2]])

    def miss(self, past: Past) -> Array:
        # `keep` is 1 where the value repeats, so only the event that ends a run has a miss.
        return super().miss(past) * (1 - self.registers[1].step(past).keep)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        lasts, repeats = (past[register][:, 0] for register in self.registers[:2])
        name = show_name(self.column)
        found = [
            f"{name} {cell} after {wording.value(self.column, last)} {n + 1:,.0f} times in a row"
            for cell, last, n in zip(wording.cells(self.column), lasts, repeats, strict=True)
        ]
        usual = np.exp(self.caps(past)[:, 0])
        within = wording.duration(self.span)
        return Phrases(found, [f"usually under {n + 1:,.0f} in {within}" for n in usual])


@stored("first", tally="n_once")
@dataclass(frozen=True, kw_only=True)
class GoodTuringFirst(First):
    """A `First` whose k counts only the values that the actor had exactly once.

    `novelty` is the weight with which `as_novelty` boosts a chance below 1 in 100.
    """

    is_lasting: ClassVar = True

    novelty: float = 0.0

    def miss(self, past: Past) -> Array:
        return np.maximum(as_novelty(self.excess(past), self.novelty) - self.routine, 0)

    def _tallied(self, past: Past) -> np.ndarray:
        n_before = past[Ever(self.track)][:, 0].round()
        return np.select([n_before == 0, n_before == 1], [1, -1])

    def _n_new_values(self) -> np.ndarray:
        return self.tally.clip(0)


_ORDINARY_ROW_CAP = 2.2
"""The most nats that a streak adds to an ordinary row, which so stays below the usual threshold."""

_N_LATEST = 3
"""How many of an actor's latest events must have been odd, together, for a streak to go on."""

_TOP_TENTH = math.log(5)
"""Where the top tenth of row scores begins, in nats above the median."""


@stored("streak")
@dataclass(frozen=True, kw_only=True)
class CappedStreak(Peaked):
    """An actor's recent rows have had high row scores, one after another.

    A row's *oddness* is the nats by which its row score exceeds training's 97th percentile, and at
    most 5. Over the actor's earlier events, fading by the `span` nearest to 16 typical gaps:

        level = log((1 + Σ oddness) / (1 + count × the mean oddness of a training row))
        miss = max(0, level - the actor's usual peak)

    It mainly strengthens the evidence of a row that is odd itself. The nats are limited to
    `cap_slope` for each nat by which the row's own score is into the top tenth, plus 2.2, which
    alone leaves a row below the usual threshold. That second part is also limited to the oddness of
    three of the actor's latest events (over `latest_span`), on average, so it ends soon after an
    incident. The whole is at most `max_nats`.
    """

    kind: ClassVar = "streak"
    slopes: ClassVar = 5.0, 10.0

    spans: tuple[float, ...]
    span: float
    latest_span: float
    cap_slope: float = 4.0
    max_nats: float = math.inf

    @property
    def registers(self) -> tuple[Register, ...]:
        latest = Oddness(self.track, self.latest_span), Count(self.track, (self.latest_span,))
        return Oddness(self.track, self.span), Count(self.track, self.spans), *latest

    def levels(self, past: Past) -> Array:
        oddness, counts = (past[register] for register in self.registers[:2])
        rows = counts[:, [self.spans.index(self.span)]]
        return np.log((oddness + 1) / (rows * past.scale.mean_oddness + 1))

    def nats(self, past: Past) -> Array:
        oddness, n_latest = (past[register] for register in self.registers[2:])
        least = np.minimum(oddness / np.maximum(n_latest / _N_LATEST, 1), _ORDINARY_ROW_CAP)
        cap = np.minimum(self._row_excess(past) * self.cap_slope + least, self.max_nats)
        return np.minimum(super().nats(past), cap)

    def _row_excess(self, past: Past) -> Array:
        """Return the nats by which each row score exceeds the 90th percentile, or 0."""
        row_nats = reshape_rows(past.scale.nats(past.events.row_scores), 1)
        return np.maximum(row_nats - _TOP_TENTH, 0)

    def with_accepted(self, past: Past) -> Self:
        """Change nothing, since a streak ends by itself once its rows no longer score as odd."""
        return self

    with_excused = with_accepted

    def describe(self, past: Past, wording: Wording) -> Phrases:
        within = wording.duration(self.span)
        n_events = len(past.array)
        return Phrases(
            [f"several odd events in about {within}"] * n_events, ["usually few"] * n_events
        )


@stored("streak")
@dataclass(frozen=True, kw_only=True)
class LingeringStreak(CappedStreak):
    """A `CappedStreak` without a `latest_span`, which so goes on for a while after an incident.

    Its nats are multiplied by `gain`. They are limited to `least_cap`, plus `cap_slope` for each
    nat by which the row's own score is into the top tenth.
    """

    latest_span: float = 0.0
    least_cap: float = 2.2
    gain: float = 1.0

    @property
    def registers(self) -> tuple[Register, ...]:
        return super().registers[:2]

    def nats(self, past: Past) -> Array:
        cap = self._row_excess(past) * self.cap_slope + self.least_cap
        return np.minimum(Peaked.nats(self, past) * self.gain, cap)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        _, levels, caps = self.highest(past)
        return Phrases(
            [f"lately {times:,.1f} times as odd as normal" for times in np.exp(levels)],
            [f"usually at most {times:,.1f} times" for times in np.exp(caps)],
        )


@migrates("streak")
def _streak(latest_span: float | None = None, **stored_fields: Any) -> CappedStreak:
    """Read either class of streak, since both are stored under one kind.

    Some files give a `CappedStreak` the further fields of `LingeringStreak`, at their defaults.
    """
    if not latest_span:
        return LingeringStreak(**stored_fields)
    for name in ("least_cap", "gain"):
        stored_fields.pop(name, None)
    return CappedStreak(latest_span=latest_span, **stored_fields)


@migrates("schedule_of_events")
def _hourly_schedule(time: Name, n_actors: int, **fields: Any) -> Schedule:
    """Read the old `Schedule`, which knew only the hours of the day and judged every actor."""
    season = Calendar(time, 24)
    members = np.arange(n_actors)
    return Schedule(cycle="day", season=season, members=members, longest_span=HOUR, **fields)
