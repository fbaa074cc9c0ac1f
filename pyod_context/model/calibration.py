"""Fit the adjustments that put every context's scores on one scale.

Keep an odd training row from vouching for itself when it is scored again.

The fit scores each row by the other folds' statistics. The fitted model holds the statistics of all
rows, in which a card's only payment at some shop makes that shop look familiar. So the odd rows
that gain from their own counts are taken out of the statistics, as an update keeps out its flagged
rows. None of this depends on `contamination`, which only places the threshold.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.model.counts import shrinkage
from pyod_context.model.features import Features, grouping_of
from pyod_context.model.fitted import Calibration, FittedState, Method
from pyod_context.model.novelty import Novelty, fit_novelty
from pyod_context.model.rarity import fit_rarity
from pyod_context.model.rows import Rows
from pyod_context.model.scales import Scales, scales_of_maxima
from pyod_context.model.scorer import Adjustment, Scorer, settled
from pyod_context.model.shifts import Observed, TailCalibration, fit_shifts
from pyod_context.model.tails import fit_score_tail, tail_width
from pyod_context.model.training import FittedModel, Training, remove_rows
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.schema import Encoded

_UNKNOWN_ROWS = 1_000
"""So many rows place the rate of false alarms in unknown contexts to about a tenth."""

_RESOLUTION = 0.1
"""The smallest meaningful difference between two calibrated scores."""

_PRIOR_ROWS = 20
"""So few held-out rows measure a width about as well as taking it for unchanged does."""


class Calibrated(NamedTuple):
    """A model without history, and its training rows' scores as new rows would get them.

    `score_resolution` is the smallest meaningful difference between two scores.
    """

    state: FittedState
    scores: np.ndarray
    score_resolution: float


def calibrate(
    training: Training,
    fitted: FittedModel,
    method: Method,
    validation: Rows | None,
    floors: Sequence[Adjustment] = (),
) -> Calibrated:
    """Calibrate a model by `method`. Any `floors` come before a method other than the default."""
    features, rows, raw = training.features, training.new_rows, settled(fitted.raw)
    scorer, validated = Scorer(features, fitted.model), np.zeros(0)
    every = rows if validation is None else rows.join(validation)
    if method == "held_out":
        scorer, scores = _with_tail(scorer, training, raw, fitted.resolution, validation)
        resolution = _RESOLUTION
    else:
        floored = replace(scorer, adjustments=(*floors,))
        raw = floored.adjust(raw, rows)
        raw = raw if validation is None else np.append(raw, floored.scores(validation))
        scales = _published_scales(features, method, raw, every.groups, fitted.resolution)
        scores = replace(scorer, adjustments=(scales,)).adjust(raw, every)
        scores, validated = np.split(scores, [rows.size])
        scorer = replace(scorer, adjustments=(*floors, scales))
        resolution = fitted.resolution / np.exp(scales.overall[1])
    counted = training.rows if validation is None else training.rows.join(validation)
    tally = grouping_of(features).tally(counted.groups, rows.groups[:0])
    group_rows = training.statistics.group_rows
    calibration = Calibration(method, group_rows, *tally, fitted.synthetic, validated)
    return Calibrated(FittedState(scorer, calibration, (), ()), scores, float(resolution))


def recalibrate(state: FittedState, encoded: Encoded) -> tuple[FittedState, np.ndarray]:
    """Calibrate on rows that the model did not learn from. Return also their scores.

    This corrects the calibration from `fit`, so a context that is absent keeps its own shift.
    """
    calibration, features, steps = (
        state.calibration,
        state.scorer.features,
        state.scorer.adjustments,
    )
    corrections = [step for step in steps if step.calibrates][1:]
    kept = tuple(step for step in steps if not any(step is old for old in corrections))
    scorer, rows = replace(state.scorer, adjustments=kept), features.compute(encoded)
    scores = scorer.scores(rows)
    correction: Adjustment
    if calibration.method == "held_out":
        tail, sizes = fit_score_tail(scores, 1.0), _shifted(features, calibration.training_rows)
        observed = Observed(tail.of_one(scores), rows.groups, _sizes(rows, sizes))
        correction = TailCalibration(tail, fit_shifts(observed, sizes, observed.nats))
    else:
        correction = _published_scales(
            features, calibration.method, scores, rows.groups, _RESOLUTION
        )
    groups, group_rows = grouping_of(features).tally(rows.groups, calibration.groups)
    state = replace(
        state,
        scorer=replace(scorer, adjustments=(*kept, correction)),
        calibration=replace(
            calibration, groups=groups, group_rows=group_rows, validation_scores=np.zeros(0)
        ),
    )
    return state, replace(scorer, adjustments=(correction,)).adjust(scores, rows)


def _with_tail(
    scorer: Scorer, training: Training, raw: np.ndarray, resolution: float, validation: Rows | None
) -> tuple[Scorer, np.ndarray]:
    """Calibrate on the training rows, once their scores lie like those of rows never learned."""
    features, rows, held_out = scorer.features, training.new_rows, training.held_out
    model, group_rows = scorer, _shifted(features, training.statistics.group_rows)
    sizes = training.out_of_fold(lambda x, others: _sizes(x, _shifted(features, others.group_rows)))
    raw[~held_out] = _like(raw[~held_out], raw[held_out], resolution)
    if novelty := fit_novelty(training, raw, resolution):
        scorer = replace(scorer, adjustments=(novelty,))
        raw = scorer.adjust(raw, rows)
    if features.blamed_context:
        rarity, added = fit_rarity(training, max(tail_width(raw), resolution))
        scorer, raw = replace(scorer, adjustments=(*scorer.adjustments, rarity)), raw + added
    if validation is not None:
        # Each row takes the score that is as rare among the validation rows.
        nats = fit_score_tail(raw, resolution).of_one(raw)
        raw = fit_score_tail(scorer.scores(validation), resolution).undo(nats)

    tail = fit_score_tail(raw, resolution)
    own = observed = Observed(tail.of_one(raw), rows.groups, sizes)
    for part in range(len(group_rows)):
        # Rows with their context blanked make up for too few that had a new one.
        n_wanted = max(_UNKNOWN_ROWS - np.count_nonzero(rows.groups[:, part] == UNSEEN), 0)
        blanked = rows.take(np.argsort(-training.ranks)[:n_wanted]).without([part])
        nats = tail.of_one(model.scores(blanked))
        observed = observed.join(Observed(nats, blanked.groups, _sizes(blanked, group_rows)))
    last = TailCalibration(tail, fit_shifts(observed, group_rows, own.nats))
    return replace(scorer, adjustments=(*scorer.adjustments, last)), own.scores(last)


def _like(scores: np.ndarray, reference: np.ndarray, resolution: float) -> np.ndarray:
    """Shift and stretch `scores` to the median and the width of `reference`.

    This is how rows that a model learned lose their advantage. That advantage is never negative, so
    held-out rows that score lower were only lucky.
    """
    centre, widths = (
        np.median(scores),
        [tail_width(x) + resolution / 2 for x in (scores, reference)],
    )
    shift = max(np.median(reference) - centre, 0)
    stretch = max(np.log(widths[1] / widths[0]), 0) * shrinkage(len(reference), _PRIOR_ROWS)
    return centre + shift + (scores - centre) * np.exp(stretch)


def _published_scales(
    features: Features, method: Method, raw: np.ndarray, groups: np.ndarray, resolution: float
) -> Scales:
    if method is None:
        return Scales(np.zeros(2))
    return scales_of_maxima(features, raw, groups, resolution)


def _shifted(features: Features, group_rows: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    """Shifts by context would cancel the evidence that an untrusted context carries."""
    return group_rows[: features.n_calibrated * features.trusts_context]


def _sizes(rows: Rows, group_rows: tuple[np.ndarray, ...]) -> np.ndarray:
    sizes = [own[codes] for own, codes in zip(group_rows, rows.groups.T, strict=False)]
    return np.reshape(sizes, (len(group_rows), rows.size)).T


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
