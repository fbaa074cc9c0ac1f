"""Fit the adjustments that put every context's scores on one scale."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyod_context.fitting.maxima import scales_of_maxima
from pyod_context.fitting.novelty import fit_novelty
from pyod_context.fitting.rarity import fit_rarity
from pyod_context.fitting.shifts import Observed, fit_shifts
from pyod_context.fitting.tails import fit_score_tail, tail_width
from pyod_context.fitting.training import FittedModel, Training
from pyod_context.scoring.adjustments.calibration import TailCalibration
from pyod_context.scoring.adjustments.scales import Scales
from pyod_context.scoring.features import Features
from pyod_context.scoring.fitted import Calibration, FittedState, Method
from pyod_context.scoring.grouping import grouping_of
from pyod_context.scoring.rows import Rows
from pyod_context.scoring.scorer import Adjustment, Scorer, settled
from pyod_context.scoring.statistics.counts import shrinkage
from pyod_context.table.columns import UNSEEN
from pyod_context.table.schema import Encoded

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
