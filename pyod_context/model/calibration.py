"""Fit the adjustments that put every context's scores on one scale.

`FitPlan` passes in a fitted model with its out-of-fold raw scores, and gets back a `FittedState`
with a complete `Scorer`. `calibrate` fits the adjustments, and `recalibrate` corrects them on later
rows.

`calibrate_without_self_support` also keeps an odd training row odd when it is scored again. The fit
scores each row with the other folds' statistics. But the fitted model holds the statistics of all
rows, in which a card's only payment at some shop makes that shop look familiar. So the odd rows
that gain from their own counts are removed from the statistics, just as an update keeps out its
flagged rows. None of this depends on `contamination`, which only places the threshold.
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
from pyod_context.model.scorer import Adjustment, Scorer, round_raw_scores
from pyod_context.model.shifts import Observed, TailCalibration, fit_shifts
from pyod_context.model.tails import fit_score_tail, tail_width
from pyod_context.model.training import FittedModel, Training, remove_rows
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.schema import Encoded

_UNKNOWN_CONTEXT_ROWS = 1_000
"""The rows with an unknown context to calibrate on: enough to estimate their rate of false alarms
to about a tenth."""

_RESOLUTION = 0.1
"""The smallest meaningful difference between two calibrated scores."""

_WIDTH_PRIOR_ROWS = 20
"""The weight, in rows, of the prior that held-out and learned rows have the same tail width."""

_MAX_REMOVED_SHARE = 0.12
"""The largest share of the rows that may be removed from the statistics, a little over the default
`contamination`. Each removal makes a similar new row look odd too. Where most contexts meet most
values only once or twice, that costs some accuracy and raises the rate of false alarms."""

_MIN_GAIN = 0.1
"""The drop in score, in nats, above which a high-scoring row is removed from the statistics. The
drop is from its out-of-fold score to its score with its own fold counted."""

_MIN_GAIN_IF_WRAPPED = 1.0
"""Replaces `_MIN_GAIN` for a forest or a wrapped model. Its scores move more by chance, and
removing all the rows that do so would make it flag too many new rows."""

_MIN_HABIT_ROWS = 30
"""The fewest rows with one value in one context for which removal is capped at a quarter."""

_REORDERED_SHARE = 0.2
"""The share of the rows whose training scores follow the order of the fitted model."""

_MIN_FLAGGED_AGAIN = 0.87
"""The lowest wanted ratio of training rows flagged by `predict` to those flagged in `labels_`, at
any threshold. The training scores are lowered to reach it."""

_MAX_FLAGGED_AGAIN = 0.92
"""The highest wanted ratio of training rows flagged by `predict` to those flagged in `labels_`.
Above it, the training scores are raised. It is below 1 because rows that the model has learned
score lower than new ones."""

_MAX_LOWERED = 0.2
"""The most that a training score is lowered, in nats. One that would need more is left alone, so a
model that has memorised its rows keeps its threshold, which holds for new rows."""

_MAX_RAISED = 2.0
"""The most that a training score is raised above the fitted model's score for its row, in nats. An
ordinary row must not take the score of a far outlier that ranks just above it."""


class Calibrated(NamedTuple):
    """A calibrated model without history, and its training rows' scores as if they were new.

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
    """Fit the adjustments of a model by `method`, and score the training rows.

    The default method, "held_out", fits its own `Novelty`. The others apply any given `floors`
    before their scales, and keep the validation rows' scores for the threshold.
    """
    features = training.features
    rows = training.out_of_fold_rows
    raw = round_raw_scores(fitted.raw)
    scorer = Scorer(features, fitted.model)
    validation_scores = np.zeros(0)
    all_rows = rows if validation is None else rows.join(validation)
    if method == "held_out":
        scorer, scores = _fit_default_adjustments(
            scorer, training, raw, fitted.resolution, validation
        )
        resolution = _RESOLUTION
    else:
        floored = replace(scorer, adjustments=(*floors,))
        raw = floored.adjust(raw, rows)
        raw = raw if validation is None else np.append(raw, floored.scores(validation))
        scales = _published_scales(features, method, raw, all_rows.groups, fitted.resolution)
        scores = replace(scorer, adjustments=(scales,)).adjust(raw, all_rows)
        scores, validation_scores = np.split(scores, [rows.size])
        scorer = replace(scorer, adjustments=(*floors, scales))
        resolution = fitted.resolution / np.exp(scales.overall[1])
    counted = training.rows if validation is None else training.rows.join(validation)
    tally = grouping_of(features).tally(counted.groups, rows.groups[:0])
    group_rows = training.statistics.group_rows
    calibration = Calibration(method, group_rows, *tally, fitted.synthetic, validation_scores)
    return Calibrated(FittedState(scorer, calibration, (), ()), scores, float(resolution))


def calibrate_without_self_support(
    training: Training,
    fitted: FittedModel,
    method: Method,
    validation: Rows | None,
    removes_odd_rows: bool,
) -> Calibrated:
    """Calibrate a model, optionally after removing odd training rows from its statistics.

    With `removes_odd_rows`, it removes the high-scoring rows whose own counts lower their scores.
    They are picked under the default calibration, whatever the `method`.
    """
    features = training.features
    in_nats = calibrate(training, fitted, "held_out", validation)
    if method == "held_out" and not removes_odd_rows:
        return in_nats
    statistics = training.statistics
    if removes_odd_rows and fitted.model.statistics:
        oddest = _oddest(in_nats.scores, _MAX_REMOVED_SHARE)
        gains = in_nats.scores[oddest] - in_nats.state.scorer.scores(training.rows.take(oddest))
        min_gain = _MIN_GAIN if fitted.model.adds_cells else _MIN_GAIN_IF_WRAPPED
        removed = training.rows.take(_sparing_habits(training, oddest[gains > min_gain]))
        statistics = remove_rows(statistics, features, removed, rescales=False)
        fitted = fitted._replace(model=fitted.model.with_statistics(features, statistics))

    floors = [step for step in in_nats.state.scorer.adjustments if isinstance(step, Novelty)]
    calibrated = calibrate(training, fitted, method, validation, floors)
    if not removes_odd_rows:
        return calibrated
    state = replace(
        calibrated.state,
        scorer=calibrated.state.scorer.with_statistics(features, statistics),
        calibration=replace(calibrated.state.calibration, training_rows=statistics.group_rows),
    )
    scores = _in_the_models_order(calibrated.scores, state.scorer, training.rows)
    return calibrated._replace(state=state, scores=scores)


def recalibrate(state: FittedState, encoded: Encoded) -> tuple[FittedState, np.ndarray]:
    """Calibrate on rows that the model has not learned. Return the new state and their scores.

    This adds a correction after the calibration from `fit`, in place of any earlier correction. So
    contexts that do not appear in the new rows keep their shifts from `fit`.
    """
    calibration = state.calibration
    features = state.scorer.features
    steps = state.scorer.adjustments
    corrections = [step for step in steps if step.calibrates][1:]
    kept = tuple(step for step in steps if not any(step is old for old in corrections))
    scorer = replace(state.scorer, adjustments=kept)
    rows = features.compute(encoded)
    scores = scorer.scores(rows)
    correction: Adjustment
    if calibration.method == "held_out":
        tail = fit_score_tail(scores, 1.0)
        sizes = _sizes_of_shifted_groups(features, calibration.training_rows)
        observed = Observed(tail.of_one(scores), rows.groups, _group_sizes(rows, sizes))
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


def _fit_default_adjustments(
    scorer: Scorer, training: Training, raw: np.ndarray, resolution: float, validation: Rows | None
) -> tuple[Scorer, np.ndarray]:
    """Fit the default adjustments, and return the scorer and the training rows' scores.

    In order, they are `Novelty`, `ContextRarity` if the context's rarity counts, and
    `TailCalibration`. The learned rows' `raw` scores are first moved, in place, to match those of
    the held-out rows.
    """
    features = scorer.features
    rows = training.out_of_fold_rows
    held_out = training.held_out
    unadjusted = scorer
    group_rows = _sizes_of_shifted_groups(features, training.statistics.group_rows)
    sizes = training.out_of_fold(
        lambda fold, others: _group_sizes(
            fold, _sizes_of_shifted_groups(features, others.group_rows)
        )
    )
    raw[~held_out] = _match_distribution(raw[~held_out], raw[held_out], resolution)
    novelty = fit_novelty(training, raw, resolution)
    if novelty:
        scorer = replace(scorer, adjustments=(novelty,))
        raw = scorer.adjust(raw, rows)
    if features.blamed_context:
        rarity, added = fit_rarity(training, max(tail_width(raw), resolution))
        scorer = replace(scorer, adjustments=(*scorer.adjustments, rarity))
        raw = raw + added
    if validation is not None:
        # Each row takes the score that is as rare among the validation rows.
        nats = fit_score_tail(raw, resolution).of_one(raw)
        raw = fit_score_tail(scorer.scores(validation), resolution).undo(nats)

    tail = fit_score_tail(raw, resolution)
    out_of_fold = Observed(tail.of_one(raw), rows.groups, sizes)
    observed = out_of_fold
    for part in range(len(group_rows)):
        # Too few rows may have had a new context, so the latest are added with theirs blanked.
        n_wanted = max(_UNKNOWN_CONTEXT_ROWS - np.count_nonzero(rows.groups[:, part] == UNSEEN), 0)
        blanked = rows.take(np.argsort(-training.ranks)[:n_wanted]).without([part])
        nats = tail.of_one(unadjusted.scores(blanked))
        observed = observed.join(Observed(nats, blanked.groups, _group_sizes(blanked, group_rows)))
    calibration = TailCalibration(tail, fit_shifts(observed, group_rows, out_of_fold.nats))
    scorer = replace(scorer, adjustments=(*scorer.adjustments, calibration))
    return scorer, out_of_fold.scores(calibration)


def _match_distribution(scores: np.ndarray, reference: np.ndarray, resolution: float) -> np.ndarray:
    """Shift and stretch `scores` towards the median and the tail width of `reference`.

    This removes the advantage of rows that a model has learned. The median is never lowered, nor
    the spread narrowed: that advantage cannot be negative, so held-out rows that score lower were
    only lucky.
    """
    centre = np.median(scores)
    width = tail_width(scores) + resolution / 2
    reference_width = tail_width(reference) + resolution / 2
    shift = max(np.median(reference) - centre, 0)
    stretch = max(np.log(reference_width / width), 0) * shrinkage(len(reference), _WIDTH_PRIOR_ROWS)
    return centre + shift + (scores - centre) * np.exp(stretch)


def _published_scales(
    features: Features, method: Method, raw: np.ndarray, groups: np.ndarray, resolution: float
) -> Scales:
    """Return the scales of `calibration="max"`, or the identity if `method` is None."""
    if method is None:
        return Scales(np.zeros(2))
    return scales_of_maxima(features, raw, groups, resolution)


def _sizes_of_shifted_groups(
    features: Features, group_rows: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, ...]:
    """Return the group sizes of the context columns whose groups get calibration shifts.

    An untrusted context gets none, since shifts would cancel the evidence that it carries.
    """
    return group_rows[: features.n_calibrated] if features.trusts_context else ()


def _group_sizes(rows: Rows, group_rows: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return the size of each row's group, (n, context columns)."""
    sizes = [table[codes] for table, codes in zip(group_rows, rows.groups.T, strict=False)]
    return np.reshape(sizes, (len(group_rows), rows.size)).T


def _in_the_models_order(scores: np.ndarray, scorer: Scorer, rows: Rows) -> np.ndarray:
    """Return the out-of-fold `scores`, with the highest reassigned in the fitted model's order.

    This makes `labels_` mostly agree with `predict` on the training rows. The distribution of the
    scores holds for later rows, so the values themselves move only a little.
    """
    oddest = _oddest(scores, _REORDERED_SHARE)
    rescored = scorer.scores(rows.take(oddest))
    order = np.argsort(-rescored, kind="stable")
    rescored = rescored[order]
    out_of_fold = scores[oddest]
    ranks = np.arange(len(order))

    def if_flagging(share: float) -> np.ndarray:
        """Return the scores under which each threshold flags this share of its rows again."""
        above = rescored.take(np.ceil(ranks * share).astype(int)).clip(max=rescored + _MAX_RAISED)
        return above + (rescored - above) / 1_000  # Rows that differ do not tie.

    highest = if_flagging(_MIN_FLAGGED_AGAIN)
    lowest = if_flagging(_MAX_FLAGGED_AGAIN)
    lowered = np.where(
        out_of_fold - highest < _MAX_LOWERED,
        highest.clip(out_of_fold[-1], out_of_fold),
        out_of_fold,
    )
    new_scores = scores.copy()
    new_scores[oddest[order]] = np.maximum(np.sort(lowered)[::-1], lowest)
    return new_scores


def _oddest(scores: np.ndarray, share: float) -> np.ndarray:
    """Return the indices of the highest `share` of the scores, highest first."""
    return np.argsort(-scores, kind="stable")[: math.ceil(share * len(scores))]


def _sparing_habits(training: Training, wanted: np.ndarray) -> np.ndarray:
    """Return those `wanted` rows that can be removed without making a familiar value look new.

    A value that no fold found unseen keeps half of its rows, since they are real evidence for each
    other. A value with at least `_MIN_HABIT_ROWS` rows in a context keeps three quarters of them.
    """
    is_removable = np.ones(len(wanted), bool)
    for codes, in_folds in zip(
        training.rows.discrete.T, training.out_of_fold_rows.discrete.T, strict=True
    ):
        n_before, n_rows = _count_by_key(codes, wanted)
        is_removable &= np.isin(codes[wanted], codes[in_folds == UNSEEN]) | (n_before < n_rows // 2)
        for contexts in training.rows.groups.T:
            n_before, n_rows = _count_by_key(contexts * (codes.max() + 1) + codes, wanted)
            is_removable &= (n_rows < _MIN_HABIT_ROWS) | (n_before < n_rows // 4)
    return wanted[is_removable]


def _count_by_key(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each wanted row, count the wanted rows before it with its key, and all rows with it."""
    codes = pd.factorize(keys)[0]
    wanted_codes = codes[wanted]
    n_before = pd.Series(wanted_codes).groupby(wanted_codes).cumcount().to_numpy()
    return n_before, np.bincount(codes)[wanted_codes]
