"""Fit the adjustments that put every context's scores on one scale."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyod_context.fitting.leaving_out import leave_out
from pyod_context.fitting.lesson import FittedModel, Lesson
from pyod_context.fitting.scales import (
    UNKNOWN_ROWS,
    Grouping,
    scales_of_maxima,
    scales_of_spreads,
    with_unknown_contexts,
)
from pyod_context.fitting.tails import match
from pyod_context.scoring.adjustments.rarity import Rarity
from pyod_context.scoring.adjustments.scales import Scales
from pyod_context.scoring.features import Features
from pyod_context.scoring.fitted import Calibration, FittedState, Method
from pyod_context.scoring.rows import Rows
from pyod_context.scoring.scorer import Scorer, settled
from pyod_context.scoring.statistics.frequencies import Frequencies
from pyod_context.table.schema import Encoded

_CALIBRATED_RESOLUTION = 0.1
"""Scores are in deviations by then, and a tenth of one is a trifle."""

_ACTOR_WORTH = 0.1
"""Of a kind's rarity. In full, the quietest actors fill the queue with their ordinary rows."""


class _Sample(NamedTuple):
    """Rows to calibrate on. The first `n_training` trained the model, which never saw `fresh`."""

    rows: Rows
    scores: np.ndarray
    resolution: float
    n_training: int
    fresh: Rows


def calibrate(
    lesson: Lesson, fitted: FittedModel, method: Method, validation: Rows | None
) -> tuple[Scorer, Calibration, np.ndarray]:
    """Return also the training rows' scores, as new rows would get them."""
    features, rows = lesson.features, lesson.rows
    scorer = Scorer(features, fitted.model)
    sample = _training_sample(scorer, lesson, fitted, method, validation)
    training_rows = lesson.group_rows
    scales, scores = _fit_scales(scorer, method, training_rows, sample)
    scorer = replace(scorer, adjustments=(scales,))
    scores, validated = np.split(scores, [rows.size])
    if method == "held_out":
        # The training rows' scores now lie like the validation rows', and are more.
        validated = np.zeros(0)
    if method == "held_out" and features.blamed_context:
        rarity = Rarity.fit(features, lesson.group_counts, rows, fitted.context_worth)
        nats = _left_out(rarity, lesson)
        rarity = _of_actors(rarity, nats, rows) if features.trusts_context else rarity
        scorer = replace(scorer, adjustments=(scales, rarity))
        scores = scores + nats * rarity.weight
    tally = grouping_of(features).tally(sample.rows.groups, rows.groups[:0])
    return scorer, Calibration(method, training_rows, *tally, fitted.synthetic, validated), scores


def recalibrate(state: FittedState, encoded: Encoded) -> tuple[FittedState, np.ndarray]:
    """Calibrate on rows that the model did not learn from. Return also their scores.

    The new scales correct those from `fit`, so a context that is absent keeps its own.
    """
    calibration, (first, *later) = state.calibration, state.scorer.adjustments
    scorer = replace(state.scorer, adjustments=(first,))
    rows = scorer.features.compute(encoded)
    sample = _Sample(rows, scorer.scores(rows), _CALIBRATED_RESOLUTION, 0, rows)
    correction, scores = _fit_scales(scorer, calibration.method, calibration.training_rows, sample)
    others = tuple(adjustment for adjustment in later if not isinstance(adjustment, Scales))
    groups, group_rows = grouping_of(scorer.features).tally(rows.groups, calibration.groups)
    state = replace(
        state,
        scorer=replace(scorer, adjustments=(first, correction, *others)),
        calibration=replace(
            calibration, groups=groups, group_rows=group_rows, validation_scores=np.zeros(0)
        ),
    )
    return state, replace(scorer, adjustments=others).adjust(scores, rows)


def _training_sample(
    scorer: Scorer, lesson: Lesson, fitted: FittedModel, method: Method, validation: Rows | None
) -> _Sample:
    rows, held_out, raw = lesson.rows, lesson.held_out, settled(fitted.raw)
    if method == "held_out":
        raw[~held_out] = match(raw[~held_out], raw[held_out])
    if validation is None:
        return _Sample(rows, raw, fitted.resolution, rows.size, rows.take(held_out))
    reference = scorer.scores(validation)
    both = np.append(match(raw, reference) if method == "held_out" else raw, reference)
    return _Sample(rows.join(validation), both, fitted.resolution, rows.size, validation)


def _of_actors(rarity: Rarity, left_out: np.ndarray, rows: Rows) -> Rarity:
    """A new value counts in full if no training row was one: by Good and Turing, none is due."""
    of_a_new_one = rarity.nats(rows.take(slice(1)).without([0])).item()
    is_closed = left_out.max() < of_a_new_one - 1  # A single other row takes off log 5.
    novelty = 1 / _ACTOR_WORTH if is_closed else 1.0
    return replace(rarity, weight=rarity.weight * _ACTOR_WORTH, novelty=novelty)


def _left_out(rarity: Rarity, lesson: Lesson) -> np.ndarray:
    """The nats of each training row's context, had the row been new."""
    rows, nats = lesson.rows, np.empty(lesson.rows.size)
    counted = Frequencies(rarity.counts, ()), rows._replace(codes=rows.groups)
    for is_chosen, others in leave_out(*counted, lesson.periods):
        nats[is_chosen] = replace(rarity, counts=others.overall).nats(rows.take(is_chosen))
    return nats


def _fit_scales(
    scorer: Scorer, method: Method, training_rows: tuple[np.ndarray, ...], sample: _Sample
) -> tuple[Scales, np.ndarray]:
    """The scales to put after `scorer`, and the sample's scores under them."""
    rows, raw, resolution, n_training, fresh = sample
    # Scales by context would cancel the evidence that an untrusted context carries.
    grouping = grouping_of(scorer.features) if scorer.features.trusts_context else Grouping(())
    if method is None:
        return Scales(np.zeros(2)), raw
    if method == "max":
        scales = scales_of_maxima(grouping, raw, rows.groups, resolution)
        return scales, scales.spread(rows.groups).standardise(raw)
    is_training = np.arange(rows.size) < n_training
    scales, own = scales_of_spreads(
        grouping, raw, rows.groups, resolution, training_rows, is_training
    )
    scores = own.standardise(raw)
    # Blanked, training rows keep little advantage, and that beats the noise of too few fresh ones.
    pool = fresh if fresh.size >= UNKNOWN_ROWS else rows
    return with_unknown_contexts(scales, pool, scorer.scores, scores, training_rows), scores


def grouping_of(features: Features) -> Grouping:
    return Grouping(features.group_sizes[: features.n_calibrated])
