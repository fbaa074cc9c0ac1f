"""Fit the floors of `Novelty`, from how often each column had a new, dirty or outlying cell."""

import numpy as np

from pyod_context.fitting.tails import fit_score_tail, nats_of_share, tail_width
from pyod_context.fitting.training import Training
from pyod_context.scoring.adjustments.novelty import NO_FLOOR, Novelty, new_codes_in
from pyod_context.scoring.features import ColumnSums
from pyod_context.scoring.fields import MISSING_SEGMENT, Lookup
from pyod_context.table.frames import Name


def fit_novelty(training: Training, raw: np.ndarray, resolution: float) -> Novelty | None:
    """`raw` holds the training rows' raw scores, out of fold. None if no cell can have a floor."""
    features, rows = training.features, training.new_rows
    tail = fit_score_tail(raw, resolution)

    def floor(name: Name, n_rows: np.ndarray) -> np.ndarray:
        weight = features.weights_of([name])[0]
        raw_scores = tail.undo(nats_of_share(n_rows, rows.size) * weight)
        return raw_scores if weight else np.full(len(n_rows), NO_FLOOR)

    # A named context is no evidence, and `ContextRarity` scores a chosen one.
    places = np.flatnonzero(
        [isinstance(f, Lookup) and f.name not in features.context for f in features.discrete]
    )
    fields = [features.discrete[place] for place in places]
    is_new, codes = new_codes_in(places, features, training.statistics), rows.discrete
    true_codes = training.rows.discrete
    if_new = [
        floor(field.name, _occasions(true_codes[own[codes[:, place]], place]))[0]
        for field, own, place in zip(fields, is_new, places, strict=True)
    ]
    by_segment = []
    for field, found in zip(features.segments, rows.segments.T, strict=True):
        counts, is_odd = np.bincount(found, minlength=field.size), np.array(field.is_odd)
        # Where some cells are missing, that may be usual in their context, which the model judges.
        is_odd[MISSING_SEGMENT] = not counts[MISSING_SEGMENT] and field.name in features.scored
        by_segment.append(np.where(is_odd, floor(field.name, counts), NO_FLOOR))
    names = [field.name for field in (*fields, *features.segments)]
    if not names:
        return None
    blamed = [features.scored.index(name) if name in features.scored else -1 for name in names]
    columns = ColumnSums(np.array(blamed), len(features.scored))
    softness = max(tail_width(raw), resolution) / 2
    return Novelty(places, np.array(if_new), is_new, tuple(by_segment), softness, columns)


def _occasions(codes: np.ndarray) -> np.ndarray:
    """Return how often new values came, as (1,). A burst of k rows counts 1 + log k times."""
    return (1 + np.log(np.unique(codes, return_counts=True)[1])).sum(keepdims=True)
