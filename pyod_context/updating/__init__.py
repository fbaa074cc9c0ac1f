"""Teach a fitted detector new rows (`partial_fit`) and analysts' verdicts (`feedback`).

A detector has a `FittedState`, which scores rows, and an `Experience`, the rows and verdicts that
it keeps in order to learn more. Both are immutable. The code here returns new ones, which the
detector swaps in last, so a call that raises changes nothing.

Terms
-----
update
    One call of `partial_fit`.
flagged
    Scored above the threshold.
learned
    Counted in the per-context statistics, and available for training the model again.
waiting
    Held in quarantine and not yet learned, so that an attack does not become the new normal.
actor
    One value of a categorical context column, such as one user. All rows together count as one more
    actor.
reservoir
    The kept rows: a bounded random *sample* of all rows so far, plus the waiting rows.
verdict
    An analyst's label. The row is *confirmed* as an anomaly (1) or *dismissed* as normal (0).
history, past
    With `time=`, rows are events. An event's *past* is what `History` knew of its actors when it
    came. History's signals add to the *row score*, which comes from the row's own cells.
nats
    Surprise as a natural logarithm: one nat more is e times rarer.

One call of `partial_fit`
-------------------------
`update.Update` runs these steps.

1. `arrivals.admit` encodes the table. It drops rows with implausible times, and rows that the
   `history.ledger.Ledger` has counted before.
2. `Update._score_and_queue` scores the new rows, advances the history, and adds the rows to the
   reservoir (`experience`) as waiting.
3. `quarantine.settle` decides for every waiting row, new or old, whether it is learned, waits on,
   or is refused. Most unflagged rows are learned at once.
4. `update._learn` discounts the old rows of actors whose behaviour has changed (`retraining`), and
   adds the learned rows to the statistics (`restating`).
5. If the data have grown or changed enough, `retraining.retrained` trains the model again.
6. `Update._threshold_rows` picks recent scores. The detector sets its threshold on them, and calls
   `feedback.with_verdicts` to put the effect of earlier verdicts back.

One call of `feedback`
----------------------
`feedback.add_verdicts` runs these steps. The threshold does not move.

1. `verdicts.read_verdicts` checks the labels. They join the earlier verdicts in the `Experience`,
   and the adjustments fitted to those are removed from the state.
2. Confirmed rows in the reservoir are marked as refused. A waiting row with a verdict is settled at
   the next update.
3. History is told to excuse the dismissed events that it had got flagged.
4. `likeness_fitting` fits a `likeness.Likeness` to all kept verdicts. It raises the scores of rows
   that resemble confirmed anomalies.
5. `dismissals_fitting` fits a `dismissals.Dismissals`. It lowers the scores of recurring kinds of
   false alarm. Both are appended to the scorer's adjustments.

Read `experience` first, and then the modules in the order above. Serving imports `verdicts`,
`likeness` and `dismissals`, so those must not import SciPy, scikit-learn or torch.
"""
