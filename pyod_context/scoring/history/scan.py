"""Take many events of one track through their entries at once."""

import numpy as np
import pandas as pd

from pyod_context.scoring.history.registers import Register, Step
from pyod_context.scoring.history.rule import Lapse
from pyod_context.scoring.history.store import LAST, OpenTable
from pyod_context.scoring.history.tracks import NO_KEY


class Scan:
    """The events that have a key, which come in order of time. They are held in runs of one key.

    Attributes
    ----------
    rows
        Their places among all events.
    before, gaps, is_late
        For each: its key's latest time until then, and what the `Lapse` from that shows.
    """

    def __init__(
        self, table: OpenTable, keys: np.ndarray, times: np.ndarray, patience: float
    ) -> None:
        # Numbered in few bits, keys sort in linear time.
        numbers = pd.factorize(keys)[0].astype(np.min_scalar_type(len(keys)))
        order = np.argsort(numbers, kind="stable")
        self.rows = order[keys[order] != NO_KEY]
        keys, times = keys[self.rows], times[self.rows]
        self._firsts = firsts = np.flatnonzero(keys != np.append(np.uint64(NO_KEY), keys[:-1]))
        sizes = np.diff(firsts, append=len(keys))
        self._table, self._slots, self._lasts = (
            table,
            table.slots_of(keys[firsts]),
            firsts + sizes - 1,
        )
        self._entries = table.recent[self._slots].T
        known = self._entries[LAST].copy()
        is_mistaken = Lapse.of(times[firsts] - known, patience).is_mistaken
        clock = np.fmax(times, np.where(is_mistaken, np.nan, known).repeat(sizes))
        self.before = np.roll(clock, 1)
        self.before[firsts], self._entries[LAST] = known, clock[self._lasts]
        lapse = Lapse.of(times - self.before, patience)
        self.gaps, self.is_late = lapse.gaps(times - self.before), lapse.is_late
        # As (n, 1), and with each register's numbers along memory.
        self._lapse = Lapse(*(part[:, None] for part in lapse))
        self._is_plain = not (self.is_late.any() or is_mistaken.any())

    def advance(self, register: Register, columns: slice, own: Step) -> np.ndarray:
        """Return the register's past for each of `rows`, (n, its numbers): 0 for a late one."""
        firsts, held, spans = self._firsts, self._entries[columns], np.array(register.spans)
        shape = len(spans), len(self.rows)
        keep, add = (x if isinstance(x, float) else x.T.take(self.rows, axis=1).T for x in own)
        if self._is_plain:  # The rule then comes to this, at a third of the cost.
            rates = -1 / spans[:, None]
            left = np.exp(rates * self._lapse.length.T).T if rates.any() else np.ones((1, 1))
            keep = left * keep
        else:
            left = self._lapse.left([register])
            keep, add = self._lapse.step([register], left, Step(keep, add))
            left = left * ~self._lapse.is_late
        kept, added = (
            np.array(np.broadcast_to(np.transpose(x), shape), order="C") for x in (keep, add)
        )
        added[:, firsts] += kept[:, firsts] * held
        kept[:, firsts] = 0
        sums = running_sums(kept, added)
        past = np.roll(sums, 1, axis=1)
        past[:, firsts] = held
        self._entries[columns] = sums[:, self._lasts]
        return past.T * left

    def close(self) -> None:
        self._table.recent[self._slots] = self._entries.T


def running_sums(kept: np.ndarray, added: np.ndarray) -> np.ndarray:
    """s[i] = kept[i] * s[i - 1] + added[i] along each row, in place of `added`.

    Two steps make one of the same form. So the odd places are a problem of half the size, and the
    even ones follow from them.
    """
    if kept[:, 1:].any():
        even, odd = np.s_[:, :-1:2], np.s_[:, 1::2]
        added[odd] = running_sums(kept[odd] * kept[even], added[odd] + kept[odd] * added[even])
        added[:, 2::2] += kept[:, 2::2] * added[:, 1:-1:2]
    return added
