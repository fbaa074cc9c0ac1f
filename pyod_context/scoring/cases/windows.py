"""Score the events of each case together.

Rows that differ only in their time are *alike*, and count once. In nats of `TailScale`, each is
some way above a bar by its own cells, and history lifts it further. The lift is much the same
evidence for all, so n of them count as √n:

    odd = log(1 + Σ own + the greatest lift · √n)
    score = √(odd² + foreignness²)
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyod_context.scoring.cases.foreignness import foreignness
from pyod_context.scoring.cases.variety import kinds_of_oddness
from pyod_context.scoring.history.history import Trace
from pyod_context.scoring.history.signal import ADDING_SHARE
from pyod_context.scoring.review import Review
from pyod_context.scoring.statistics.counts import shrinkage
from pyod_context.table.frames import Name
from pyod_context.table.values import as_text

NOTHING, ALSO = "nothing unusual", ". Also "

_LEAST_BAR = 2.3
"""In nats: one normal row in twenty is higher. Among n rows the highest is about log n by chance,
so from ten on that is the bar, and a thousand ordinary rows add up to nothing."""

_FOREIGN_WEIGHT = 2.0
"""A window of values that are all e times commoner for others counts as much as one wild row."""

_PRIOR_ROWS = 20
"""A few rows may well all be someone else's by chance."""

THINGS = 3
"""A reason names up to so many."""


class Windows:
    """`cases` and `alike` number each row's case, and its set of alike rows.

    Attributes
    ----------
    tally
        For each case: its `score`, its `n_rows`, and its `worst` row.
    """

    def __init__(
        self,
        review: Review,
        trace: Trace,
        context: Sequence[Name],
        cases: np.ndarray,
        alike: np.ndarray,
    ) -> None:
        self._review, self._trace, self._context = review, trace, context
        history, scale, n_rows = trace.history, trace.history.scale, np.bincount(cases)
        # A fresh signal adds something to a tenth of normal events, so log(n / 10) to one of n.
        fresh = trace.nats[:, history.is_fresh]
        beyond_chance = (
            (fresh - np.log(n_rows * ADDING_SHARE).clip(0)[cases, None]).clip(0).sum(axis=1)
        )
        nats = scale.nats(review.scores) - fresh.sum(axis=1) + beyond_chance
        worst = pd.Series(nats).groupby(alike).idxmax().to_numpy(int)
        case, some = cases[worst], trace.events.take(worst)
        bar = np.maximum(np.log(np.bincount(case)), _LEAST_BAR)[case]
        excess, own = (
            nats[worst] - bar,
            (scale.nats(some.alone) + beyond_chance[worst] - bar).clip(0),
        )
        foreign = foreignness(history, some, context).sum(axis=1)
        rows = {
            "case": case,
            "excess": excess,
            "own": own,
            "lift": excess.clip(0) - own,
            "foreign": foreign,
        }
        self._rows = pd.DataFrame(rows, worst)
        by_case, n_odd = self._rows.groupby("case"), np.bincount(case, excess > 0).astype(int)
        odd = np.log1p(np.bincount(case, own) + by_case["lift"].max() * np.sqrt(n_odd))
        trust = shrinkage(n_rows, _PRIOR_ROWS)
        foreign = _FOREIGN_WEIGHT * trust * by_case["foreign"].mean().clip(lower=0)
        self.tally = pd.DataFrame(
            {
                # With no row above the bar, the nearest to it keeps ordinary cases in order.
                "score": np.hypot(odd, foreign) + by_case["excess"].max().clip(upper=0),
                "n_rows": n_rows,
                "n_odd": n_odd,
                "is_foreign": foreign > odd,
                "worst": by_case["excess"].idxmax().astype(int),
            }
        )

    def reasons(self, cases: pd.Index) -> pd.Series:
        tally, reasons = self.tally.loc[cases], pd.Series(NOTHING, cases, object)
        rows = self._rows[self._rows["case"].isin(cases)]
        reasons.update(self._odd_things(rows[rows["excess"] > 0]))
        is_foreign = tally["is_foreign"] & (tally["score"] > 0)
        reasons.update(self._foreign_values(rows[rows["case"].isin(cases[is_foreign])]))
        return reasons

    def _odd_things(self, rows: pd.DataFrame) -> pd.Series:
        """The worst row's reasons, and then those of the oddest rows of other kinds."""
        rows = rows.assign(kind=kinds_of_oddness(self._review.take(rows.index.to_numpy())))
        is_worst = rows.index.isin(self.tally["worst"])
        ranked = rows.assign(is_worst=is_worst).sort_values(
            ["is_worst", "own", "excess"], ascending=False
        )
        shown = ranked.drop_duplicates(["case", "kind"]).groupby("case").head(THINGS)
        found: dict[int, list[dict[object, str]]] = {}
        for case, phrases in zip(
            shown["case"], self._review.take(shown.index.to_numpy()).things(THINGS), strict=True
        ):
            found.setdefault(case, []).append(phrases)
        n_odd = self.tally["n_odd"]
        return pd.Series(
            {case: _joined(own, n_odd[case]) for case, own in found.items()}, dtype=object
        )

    def _foreign_values(self, rows: pd.DataFrame) -> pd.Series:
        history, most = self._trace.history, rows.groupby("case")["foreign"].idxmax().astype(int)
        places = foreignness(history, self._trace.events.take(most.to_numpy()), self._context)
        reasons = [
            f"the events are more like those of another {track.actor}, "
            f"such as {track.value} {as_text(self._review.frame[track.value].iat[row])}"
            for row, track in zip(
                most, (history.tracks[p] for p in places.argmax(axis=1)), strict=True
            )
        ]
        return pd.Series(reasons, most.index, object)


def _joined(rows: list[dict[object, str]], n_odd: int) -> str:
    """A new thing from each row that has one, and then more from the first rows."""
    told = dict[object, str]()
    for things in rows * THINGS:
        told |= dict([item for item in things.items() if item[0] not in told][:1])
    return ALSO.join(
        [*told.values()][:THINGS]
    ) + f" (the worst of {n_odd:,} distinct odd events)" * int(n_odd > 1)
