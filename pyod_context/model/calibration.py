"""Fit the adjustments that put every context's scores on one scale.

`FitPlan` passes in a fitted model with its out-of-fold raw scores, and gets back a `FittedState`
with a complete `Scorer`. `calibrate` fits the adjustments, and `recalibrate` corrects them on later
rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyod_context.model.counts import shrinkage
from pyod_context.model.features import Features, grouping_of
from pyod_context.model.fitted import Calibration, FittedState, Method
from pyod_context.model.leave_one_out import fit_leave_one_out
from pyod_context.model.novelty import Novelty, fit_novelty
from pyod_context.model.rarity import fit_rarity
from pyod_context.model.rows import Rows
from pyod_context.model.scales import Scales, scales_of_maxima
from pyod_context.model.scorer import Adjustment, Scorer, round_raw_scores
from pyod_context.model.shifts import Observed, fit_shifts
from pyod_context.model.tails import fit_score_tail, tail_width
from pyod_context.model.training import FittedModel, Training
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.schema import Encoded

_UNKNOWN_CONTEXT_ROWS = 1_000
"""The rows with an unknown context to calibrate on: enough to estimate their rate of false alarms
to about a tenth."""

_RESOLUTION = 0.1
"""The smallest meaningful difference between two calibrated scores."""

_WIDTH_PRIOR_ROWS = 20
"""The weight, in rows, of the prior that held-out and learned rows have the same tail width."""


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


def calibrate_with_floors(
    training: Training, fitted: FittedModel, method: Method, validation: Rows | None
) -> Calibrated:
    """Calibrate a model so that, under any `method`, a never-seen cell gets the default floor."""
    in_nats = calibrate(training, fitted, "held_out", validation)
    if method == "held_out":
        return in_nats
    floors = [step for step in in_nats.state.scorer.adjustments if isinstance(step, Novelty)]
    return calibrate(training, fitted, method, validation, floors)


def without_self_support(calibrated: Calibrated, training: Training) -> Calibrated:
    """Make the odd training rows score as they did out of fold when they are scored again."""
    state, scores, resolution = calibrated
    scorer, scores = fit_leave_one_out(training, state.scorer, scores, resolution)
    return Calibrated(replace(state, scorer=scorer), scores, resolution)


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
        correction = fit_shifts(tail, observed, sizes, observed.nats)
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
    calibration = fit_shifts(tail, observed, group_rows, out_of_fold.nats)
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
