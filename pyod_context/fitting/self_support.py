"""Keep an odd training row from vouching for itself when it is scored again.

The fit scores each row by the other folds' statistics. The fitted model holds the statistics of all
rows, in which a card's only payment at some shop makes that shop look familiar. So the odd rows
that gain from their own counts are taken out of the statistics, as an update keeps out its flagged
rows. None of this depends on `contamination`, which only places the threshold.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.fitting.calibration import Calibrated, calibrate
from pyod_context.fitting.statistics import remove_rows
from pyod_context.fitting.training import FittedModel, Training
from pyod_context.scoring.adjustments.novelty import Novelty
from pyod_context.scoring.fitted import Method
from pyod_context.scoring.rows import Rows
from pyod_context.scoring.scorer import Scorer
from pyod_context.table.columns import UNSEEN

_THINNED_SHARE = 0.12
"""The share of the rows that may leave the statistics, a little over the default `contamination`.
Each one that leaves makes a similar new row look odd too, so a larger share costs accuracy."""

_REORDERED_SHARE = 0.2
"""The share of the rows whose training scores follow the order of the fitted model."""

_LEAST_GAIN, _LEAST_GAIN_IF_WRAPPED = 0.1, 1.0
"""In nats. A row whose score falls further once its own fold is counted is taken out. A forest or
a wrapped model moves more by chance, and would flag too many new rows without all those."""

_FLAGGED_AGAIN = 0.87, 0.92
"""Each threshold is moved until the fitted model flags between these shares of as many training
rows as `labels_` has. The rest is the advantage of rows that the model has learned."""

_MOST_LOWERED, _MOST_RAISED = 0.2, 2.0
"""In nats. A model that knows its rows by heart keeps its threshold, which holds for new rows. And
an ordinary row does not take the score of a far outlier that ranks just above it."""


_HABIT = 30
"""So many rows of a value within one context are a habit."""


def calibrate_without_self_support(
    training: Training, fitted: FittedModel, method: Method, validation: Rows | None, thins: bool
) -> Calibrated:
    """Calibrate a model, and if it `thins`, take the odd rows out of its statistics first.

    What is odd is decided under the default calibration, whatever the `method`.
    """
    features = training.features
    in_nats = calibrate(training, fitted, "held_out", validation)
    if method == "held_out" and not thins:
        return in_nats
    statistics = training.statistics
    if thins and fitted.model.statistics:
        oddest = _oddest(in_nats.scores, _THINNED_SHARE)
        gains = in_nats.scores[oddest] - in_nats.state.scorer.scores(training.rows.take(oddest))
        least = _LEAST_GAIN if fitted.model.adds_cells else _LEAST_GAIN_IF_WRAPPED
        removed = training.rows.take(_sparing_habits(training, oddest[gains > least]))
        statistics = remove_rows(statistics, features, removed, grows=False)
        fitted = fitted._replace(model=fitted.model.with_statistics(features, statistics))

    floors = [step for step in in_nats.state.scorer.adjustments if isinstance(step, Novelty)]
    calibrated = calibrate(training, fitted, method, validation, floors)
    if not thins:
        return calibrated
    state = replace(
        calibrated.state,
        scorer=calibrated.state.scorer.with_statistics(features, statistics),
        calibration=replace(calibrated.state.calibration, training_rows=statistics.group_rows),
    )
    scores = _in_the_models_order(calibrated.scores, state.scorer, training.rows)
    return calibrated._replace(state=state, scores=scores)


def _in_the_models_order(scores: np.ndarray, scorer: Scorer, rows: Rows) -> np.ndarray:
    """Return the out-of-fold `scores`, with the highest dealt out as the fitted model ranks them.

    As a set those scores hold for later rows, so they move only a little.
    """
    oddest = _oddest(scores, _REORDERED_SHARE)
    again = scorer.scores(rows.take(oddest))
    order = np.argsort(-again, kind="stable")
    own, again, ranks = scores[oddest], again[order], np.arange(len(order))

    def if_flagging(share: float) -> np.ndarray:
        """Return the scores under which each threshold flags this share of its rows again."""
        above = again.take(np.ceil(ranks * share).astype(int)).clip(max=again + _MOST_RAISED)
        return above + (again - above) / 1_000  # Rows that differ do not tie.

    highest, lowest = map(if_flagging, _FLAGGED_AGAIN)
    lowered = np.where(own - highest < _MOST_LOWERED, highest.clip(own[-1], own), own)
    new_scores = scores.copy()
    new_scores[oddest[order]] = np.maximum(np.sort(lowered)[::-1], lowest)
    return new_scores


def _oddest(scores: np.ndarray, share: float) -> np.ndarray:
    return np.argsort(-scores, kind="stable")[: math.ceil(share * len(scores))]


def _sparing_habits(training: Training, wanted: np.ndarray) -> np.ndarray:
    """Return those of the `wanted` rows that can go without making a familiar value look new.

    A value that no fold met as a new one keeps half of its rows, which do vouch for each other. A
    context's habit keeps three quarters.
    """
    is_free = np.ones(len(wanted), bool)
    for codes, in_folds in zip(training.rows.discrete.T, training.new_rows.discrete.T, strict=True):
        n_before, n_rows = _counts(codes, wanted)
        is_free &= np.isin(codes[wanted], codes[in_folds == UNSEEN]) | (n_before < n_rows // 2)
        for contexts in training.rows.groups.T:
            n_before, n_rows = _counts(contexts * (codes.max() + 1) + codes, wanted)
            is_free &= (n_rows < _HABIT) | (n_before < n_rows // 4)
    return wanted[is_free]


def _counts(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each wanted row, count the wanted rows before it with its key, and all rows with it."""
    places = pd.factorize(keys)[0]
    own = places[wanted]
    return pd.Series(own).groupby(own).cumcount().to_numpy(), np.bincount(places)[own]
