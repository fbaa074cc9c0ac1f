"""Fit what lifts rows that are like the confirmed anomalies."""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from pyod_context.fitting.updating.kept import Kept, Verdicts
from pyod_context.fitting.verdicts.records import RecentRecord, Record, measures
from pyod_context.scoring.adjustments.likeness import Likeness, VerdictInputs
from pyod_context.scoring.fields import Lookup
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.models.layer import Layer
from pyod_context.scoring.rows import Rows

_LEAST_OF_EACH = 10
"""With fewer anomalies, or fewer normal rows, no network is trained."""

_MOST_ANOMALIES, _MOST_NORMAL = 10_000, 40_000
"""To train on, which bounds its cost. Records count all verdicts."""

_UNREVIEWED = 0.05
"""Rows that score below all but this share of the reviewed ones are taken for normal. Verdicts
come from the top of a queue, and would otherwise teach that every row is suspect."""

_FLAGGED_ODDS = 0.2
"""A row is flagged for its likeness alone if about one in six such rows is an anomaly."""

_DOUBT, _CONVINCING = 1.0, 4.0
"""In standard errors of what the network gains over the score: from no trust, to all."""

_SPANS = np.array([0.25, 1, 4])
"""Of a record, in the history's longest span: from a day to a fortnight, after a month."""

_SUSPICION = 2.0
"""In nats, for each e-fold of a category's confirmed anomalies beyond what chance gives it."""


class Taught(NamedTuple):
    likeness: Likeness
    tallies: list[np.ndarray]


def fit_likeness(
    state: FittedState,
    verdicts: Verdicts,
    sample: Kept,
    threshold: float,
    unit: float,
    rng: np.random.Generator,
) -> Taught:
    """Return also each code's recent anomalies and normal rows, (codes, 2) for each field."""
    features, is_anomaly = state.scorer.features, verdicts.is_anomaly
    records = _records(state, verdicts)
    now, rate = [record.now() for record in records], float(is_anomaly.mean())
    inputs = VerdictInputs(threshold, unit, tuple(measures(tallies, rate) for tallies in now))
    layers, trust = tuple[Layer, ...](), 0.0
    if min(is_anomaly.sum(), (~is_anomaly).sum()) >= _LEAST_OF_EACH:
        layers, trust = _train(state, verdicts, sample, inputs, records, rng)
    tallies, rows = [each[:, -1] for each in now], features.compute(sample.rows)
    suspicions = [
        _suspicion(own, codes) * unit * (1 - trust) * isinstance(field, Lookup)
        for field, own, codes in zip(features.discrete, tallies, rows.discrete.T, strict=True)
    ]
    kept = tuple(table if table.any() else table[:0] for table in suspicions)
    return Taught(Likeness(inputs, layers if trust else (), trust, kept), tallies)


def _records(state: FittedState, verdicts: Verdicts) -> list[Record]:
    features, history, times = state.scorer.features, state.history, verdicts.times
    columns = zip(features.discrete, features.compute(verdicts.rows).discrete.T, strict=True)
    records = [(field, (codes, verdicts.is_anomaly, field.size)) for field, codes in columns]
    if not history or np.isnan(times).all():
        return [Record(*parts) for _, parts in records]
    spans, times = _SPANS * history.fading.spans[-1], np.fmax(times, np.nanmin(times))
    # The next rows to be scored come a little after the last that were learned.
    delay = max(history.fading.end - times.max(), 0) + spans[0] / 2
    return [
        RecentRecord(*parts, times, spans, delay) if isinstance(field, Lookup) else Record(*parts)
        for field, parts in records
    ]


def _train(
    state: FittedState,
    verdicts: Verdicts,
    sample: Kept,
    inputs: VerdictInputs,
    records: list[Record],
    rng: np.random.Generator,
) -> tuple[tuple[Layer, ...], float]:
    from pyod_context.fitting.torch.classifier import train_classifier

    def told(kept: Kept, places: np.ndarray) -> np.ndarray:
        rows: Rows = state.scorer.features.compute(kept.rows)
        both = zip(records, rows.discrete.T, strict=True)
        met = [measures(record.then(codes, kept.times, places), rate) for record, codes in both]
        return inputs.with_records(state.scorer.compute(kept.rows), rows, met)

    is_anomaly, rate = verdicts.is_anomaly, float(verdicts.is_anomaly.mean())
    anomalies = rng.permutation(np.flatnonzero(is_anomaly))[:_MOST_ANOMALIES]
    normal = rng.permutation(np.flatnonzero(~is_anomaly))[:_MOST_NORMAL]
    places = np.append(anomalies, normal)
    x, y = told(verdicts.take(places), places), is_anomaly[places]
    others = sample.take(rng.permutation(sample.size)[: min(len(y), _MOST_ANOMALIES)])
    unreviewed = told(others, np.full(others.size, -1))
    unreviewed = unreviewed[unreviewed[:, 0] < np.quantile(x[:, 0], _UNREVIEWED)]
    hidden, output, log_odds = train_classifier(
        np.vstack([x, unreviewed]), np.append(y, np.zeros(len(unreviewed), bool)), rng
    )
    thinning = np.log(rate / (1 - rate) * len(normal) / len(anomalies))
    output = Layer(output.weight, output.bias + thinning - np.log(_FLAGGED_ODDS))
    return (hidden, output), _trust(log_odds[: len(y)], x[:, :1], y)


def _trust(log_odds: np.ndarray, scores: np.ndarray, is_anomaly: np.ndarray) -> float:
    """From 0 to 1, by how surely the network tells left-out verdicts better than the score does."""

    def losses(x: np.ndarray) -> np.ndarray:
        chances = LogisticRegression().fit(x, is_anomaly).predict_proba(x)
        return -np.log(chances[np.arange(len(x)), is_anomaly.astype(int)].clip(1e-6))

    gains = losses(scores) - losses(log_odds[:, None])
    errors = gains.mean() * np.sqrt(len(gains)) / (gains.std() or 1)
    is_right = log_odds[is_anomaly].mean() > log_odds[~is_anomaly].mean()
    return float(np.clip((errors - _DOUBT) / (_CONVINCING - _DOUBT), 0, 1) * is_right)


def _suspicion(tallies: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """`codes` are those of a sample. One anomaly, or twice a code's share of all, says nothing."""
    anomalies, shares = tallies[:, 0], np.bincount(codes, minlength=len(tallies)) / len(codes)
    excess = (anomalies - 2 * shares * anomalies.sum() - 1).clip(0)
    excess[0] = 0
    return _SUSPICION * np.log1p(excess) * anomalies / np.maximum(tallies.sum(axis=1), 1)
