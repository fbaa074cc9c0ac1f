"""A category's record: the verdicts that its rows have had, as a network's inputs.

Fit what lifts rows that are like the confirmed anomalies.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from pyod_context.history.memory import running_sums
from pyod_context.model.fields import Lookup
from pyod_context.model.fitted import FittedState
from pyod_context.model.network import Layer
from pyod_context.model.rows import Scored, join
from pyod_context.updating.experience import Kept, Reservoir, Verdicts
from pyod_context.updating.likeness import Likeness, VerdictInputs
from pyod_context.updating.restating import leaving_one_out, statistics_of

_PRIOR_ROWS = 0.3
"""A share of anomalies starts from so many rows at the overall rate: one verdict outweighs it."""

_SHARE_GAIN, _LOG_GAIN = 3.0, 0.5
"""These give shares and the logs of counts a like range, so that neither trains slower."""

_BLAME = np.array([0.2, 0, 0.8])
"""For an anomaly, a normal row and a miss. An anomaly that its own cells gave away counts a fifth,
or a victim's ordinary payments would be flagged after a few confirmed wild ones."""

_OLDEST_RUN = 3.0
"""In longest spans. Older runs are too few to learn from."""


@dataclass(frozen=True)
class Record:
    """The verdicts on one column's codes, which have a `size`.

    `missed` is near 1 for an anomaly that its own cells did not give away. Such a one speaks
    against its categories, where a wild amount speaks for itself.
    """

    codes: np.ndarray
    size: int
    is_anomaly: np.ndarray
    missed: np.ndarray

    def tallies(self) -> np.ndarray:
        """Each code's anomalies and normal rows."""
        return self._sums[:, :2]

    def blame(self) -> np.ndarray:
        """Each code's anomalies, as far as they speak against it today."""
        return self._sums @ _BLAME

    def now(self) -> np.ndarray:
        """For each code."""
        return self._measures(self._sums)

    def then(self, codes: np.ndarray, times: np.ndarray, places: np.ndarray) -> np.ndarray:
        """As some rows would have met it. Those with a verdict, at `places`, do not meet that."""
        own = np.where(places >= 0, self._own[:, places], 0).T
        return self._measures((self._sums[codes] - own).clip(0))

    def _measures(self, sums: np.ndarray) -> np.ndarray:
        total, prior = sums[:, :1] + sums[:, 1:2], self.is_anomaly.mean() * _PRIOR_ROWS
        shares = (sums[:, ::2] + prior) / (total + _PRIOR_ROWS)
        return np.hstack([_LOG_GAIN * np.log1p(sums[:, :2]), _SHARE_GAIN * shares])

    @cached_property
    def _sums(self) -> np.ndarray:
        return np.column_stack([np.bincount(self.codes, own, self.size) for own in self._own])

    @cached_property
    def _own(self) -> np.ndarray:
        return np.array([self.is_anomaly, ~self.is_anomaly, self.missed], float)


@dataclass(frozen=True)
class RecentRecord(Record):
    """Where rows are events. A verdict comes a `delay` after its row, and fades over `spans`.

    It also tells of any *run*: the anomalies since the code's last normal row. A terminal that is
    compromised now differs from one that was by that, and by how long the run has lasted.
    """

    times: np.ndarray
    spans: np.ndarray
    delay: float

    def tallies(self) -> np.ndarray:
        return self._at(*self._every_code)[0][-1, :, :2]

    def blame(self) -> np.ndarray:
        return self._at(np.arange(self.size), self._every_code[1] + self.delay)[0][-1] @ _BLAME

    def now(self) -> np.ndarray:
        return self._measures_at(*self._every_code)

    def then(self, codes: np.ndarray, times: np.ndarray, places: np.ndarray) -> np.ndarray:
        return self._measures_at(codes, np.fmax(times, self.times.min()) - self.delay)

    def _measures_at(self, codes: np.ndarray, times: np.ndarray) -> np.ndarray:
        faded, (length, missed, age) = self._at(codes, times)
        run = [length > 0, np.log1p(length) / 2, np.log1p(missed), missed / length.clip(1)]
        run.append((age / self.spans[-1]).clip(0, _OLDEST_RUN))
        return np.hstack([*map(self._measures, faded), 2 * np.column_stack(run)])

    def _at(self, codes: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sums, (spans, rows, 3); and each run's length, missed anomalies and age."""
        ours, sums, runs = self._running
        # Complex numbers sort by their real part, and then by the other.
        last = np.searchsorted(ours, codes + 1j * times, "right") - 1
        is_found = (last >= 0) & (ours.real[last] == codes)
        ages = (times - ours.imag[last]) * is_found
        run = runs[:, last] * is_found
        run[2] += ages * (run[0] > 0)
        return sums[:, last] * (np.exp(-ages / self.spans[:, None]) * is_found)[..., None], run

    @property
    def _every_code(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.size), np.full(self.size, self.times.max())

    @cached_property
    def _running(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The verdicts by code and time, and the sums and the run that each leaves."""
        order = np.lexsort([self.times, self.codes])
        codes, times, own = self.codes[order], self.times[order], self._own[:, order]
        is_same = np.diff(codes, prepend=-1) == 0
        gaps = np.diff(times, prepend=0) * is_same
        kept = np.exp(-gaps / self.spans[:, None]) * is_same
        sums = [running_sums(np.tile(share, (3, 1)), own.copy()).T for share in kept]
        goes_on = is_same * own[0] * np.roll(own[0], 1)
        runs = running_sums(np.tile(goes_on, (3, 1)), np.array([own[0], own[2], gaps * goes_on]))
        return codes + 1j * times, np.array(sums), runs


_LEAST_OF_EACH = 10
"""With fewer anomalies, or fewer normal rows, no network is trained."""

_MOST_ANOMALIES, _MOST_NORMAL = 10_000, 30_000
"""The network trains on at most so many, which bounds its cost. Records count all verdicts."""

_UNREVIEWED = 0.05
"""Rows that score below all but this share of the reviewed ones are taken for normal. Verdicts
come from the top of a queue, and would otherwise teach that every row is suspect."""

_FLAGGED_ODDS = 0.2
"""A row is flagged for its likeness alone if about one in six such rows is an anomaly.
Where anomalies are common it takes more, so that false alarms keep within `contamination`."""

_DOUBT, _CONVINCING = 1.0, 4.0
"""Trust rises from none to all as the network gains so many standard errors over the score."""

_SPANS = np.array([0.25, 1, 4])
"""A record fades over these multiples of history's longest span: about a day to a fortnight."""

_RAMPS, _RAMPS_IN_ALL, _ANOMALIES_ON_A_RAMP, _STEEPEST = 32, 96, 20, 0.02
"""The most ramps for one number, and for all. None is narrower than a fiftieth of a deviation, or
it would magnify a graph's rounding."""

_SUSPICION = 2.0
"""In nats, for each e-fold of a category's confirmed anomalies beyond what chance gives it."""


def fit_likeness(
    state: FittedState,
    verdicts: Verdicts,
    sample: Reservoir,
    threshold: float,
    unit: float,
    most_false: float,
    rng: np.random.Generator,
) -> tuple[Likeness, list[np.ndarray]]:
    """Return also each code's recent anomalies and normal rows. The `sample` is shuffled.

    The network may flag at most `most_false` of the dismissed rows.
    """
    features, is_anomaly = state.scorer.features, verdicts.is_anomaly
    anomalies, missed = verdicts.rows.take(is_anomaly), np.zeros(verdicts.size)
    missed[is_anomaly] = expit((threshold - state.scorer.compute(anomalies).scores) / unit - 1)
    records, is_trained_on = _records(state, verdicts, missed)
    ramps = _ramps(features.compute(anomalies).numbers)
    effects, now = statistics_of(state).effects, tuple(record.now() for record in records)
    has_effects = effects.parts and len(effects.centre)
    inputs = VerdictInputs(threshold, unit, *ramps, now, effects if has_effects else None)
    layers, trust = tuple[Layer, ...](), 0.0
    if _are_enough(is_anomaly):
        is_trained_on |= not _are_enough(is_anomaly[is_trained_on])
        layers, trust = _train(
            state, verdicts, is_trained_on, sample, inputs, records, most_false, rng
        )
    tallies, rows = [record.tallies() for record in records], features.compute(sample.rows)
    suspicions = [
        _suspicion(record, codes) * unit * (1 - trust) * isinstance(field, Lookup)
        for field, record, codes in zip(features.discrete, records, rows.discrete.T, strict=True)
    ]
    kept = tuple(table if table.any() else table[:0] for table in suspicions)
    return Likeness(inputs, layers if trust else (), trust, kept), tallies


def _are_enough(is_anomaly: np.ndarray) -> bool:
    return min(is_anomaly.sum(), (~is_anomaly).sum()) >= _LEAST_OF_EACH


def _records(
    state: FittedState, verdicts: Verdicts, missed: np.ndarray
) -> tuple[list[Record], np.ndarray]:
    """Return also the verdicts to train on. The earliest met records that had only just begun."""
    features, history, times = state.scorer.features, state.history, verdicts.times
    columns = zip(features.discrete, features.compute(verdicts.rows).discrete.T, strict=True)
    given = [(field, (codes, field.size, verdicts.is_anomaly, missed)) for field, codes in columns]
    if not history or np.isnan(times).all():
        return [Record(*parts) for _, parts in given], np.ones(verdicts.size, bool)
    spans, times = _SPANS * history.fading.spans[-1], np.fmax(times, np.nanmin(times))
    # The next rows to be scored come a little after the last that were learned.
    delay = max(history.fading.end - times.max(), 0) + spans[0] / 2
    records = [
        RecentRecord(*parts, times, spans, delay) if isinstance(field, Lookup) else Record(*parts)
        for field, parts in given
    ]
    return records, times >= min(times.min() + delay + spans[-1], np.median(times))


def _ramps(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Between quantiles of the anomalies' numbers: each one's column, start and width."""
    n_rows, width = numbers.shape
    most = min(_RAMPS, _RAMPS_IN_ALL // max(width, 1), n_rows // _ANOMALIES_ON_A_RAMP)
    ramps = [np.zeros((3, 0))]
    for column, values in enumerate(np.nan_to_num(numbers).T):
        edges = np.unique((np.quantile(values, np.linspace(0, 1, most + 1)) / _STEEPEST).round())
        starts, widths = edges[:-1] * _STEEPEST, np.diff(edges) * _STEEPEST
        ramps.append(np.array([np.full(len(starts), column), starts, widths]))
    columns, starts, widths = np.hstack(ramps)
    return columns.astype(np.int64), starts, widths


def _train(
    state: FittedState,
    verdicts: Verdicts,
    is_trained_on: np.ndarray,
    sample: Reservoir,
    inputs: VerdictInputs,
    records: list[Record],
    most_false: float,
    rng: np.random.Generator,
) -> tuple[tuple[Layer, ...], float]:
    from pyod_context.model.torch.classifier import train_classifier

    def inputs_of(kept: Kept, places: np.ndarray) -> np.ndarray:
        rows = state.scorer.features.compute(kept.rows)
        both = zip(records, rows.discrete.T, strict=True)
        met = [record.then(codes, kept.times, places) for record, codes in both]
        return inputs.with_records(_as_it_came(state, kept), rows, met)

    is_anomaly, rate = verdicts.is_anomaly, float(verdicts.is_anomaly[is_trained_on].mean())
    anomalies = rng.permutation(np.flatnonzero(is_trained_on & is_anomaly))[:_MOST_ANOMALIES]
    normal = rng.permutation(np.flatnonzero(is_trained_on & ~is_anomaly))[:_MOST_NORMAL]
    places = np.append(anomalies, normal)
    x, y = inputs_of(verdicts.take(places), places), is_anomaly[places]
    others = sample.take(slice(len(y)))
    unreviewed = inputs_of(others, np.full(others.size, -1))
    unreviewed = unreviewed[unreviewed[:, 0] < np.quantile(x[:, 0], _UNREVIEWED)]
    hidden, output, log_odds = train_classifier(
        np.vstack([x, unreviewed]), np.append(y, np.zeros(len(unreviewed), bool)), rng
    )
    thinning = np.log(rate / (1 - rate) * len(normal) / len(anomalies))
    cut = np.log(_FLAGGED_ODDS) - thinning
    if (allowed := most_false / np.sum(~is_anomaly)) < 1:
        # History adds its nats on top. A row that the sample lacks gets those of a random other.
        twins = verdicts.take(normal).places_in(sample, state.schema)
        nats = sample.nats[np.where(twins < 0, rng.integers(sample.size, size=len(twins)), twins)]
        cut = max(cut, np.quantile(log_odds[len(anomalies) : len(y)] + nats, 1 - allowed))
    assert output.bias is not None
    output = Layer(output.weight, output.bias - cut)
    return (hidden, output), _trust(log_odds[: len(y)], x[:, :1], y)


def _as_it_came(state: FittedState, kept: Kept) -> Scored:
    """Score events that have been learned since without their own count.

    Flagged events are not learned. The network would otherwise tell them by their new values.
    """
    is_learned = kept.times <= (state.history.fading.end if state.history else -np.inf)
    parts = (
        scorer.compute(kept.rows.take(rows))
        for scorer, rows in ((state.scorer, ~is_learned), (leaving_one_out(state), is_learned))
    )
    order = np.argsort(np.argsort(is_learned, kind="stable"))
    return Scored(*(array[order] for array in join([*parts])))


def _trust(log_odds: np.ndarray, scores: np.ndarray, is_anomaly: np.ndarray) -> float:
    """From 0 to 1, by how surely the network tells left-out verdicts better than the score does."""

    def losses(x: np.ndarray) -> np.ndarray:
        chances = LogisticRegression().fit(x, is_anomaly).predict_proba(x)
        return -np.log(chances[np.arange(len(x)), is_anomaly.astype(int)].clip(1e-6))

    gains = losses(scores) - losses(log_odds[:, None])
    errors = gains.mean() * np.sqrt(len(gains)) / (gains.std() or 1)
    is_right = log_odds[is_anomaly].mean() > log_odds[~is_anomaly].mean()
    return float(np.clip((errors - _DOUBT) / (_CONVINCING - _DOUBT), 0, 1) * is_right)


def _suspicion(record: Record, codes: np.ndarray) -> np.ndarray:
    """`codes` are those of a sample. One anomaly, or twice a code's share of all, says nothing."""
    blame, tallies = record.blame(), record.tallies()
    shares = np.bincount(codes, minlength=record.size) / len(codes)
    excess = (blame - 2 * shares * blame.sum() - 1).clip(0)
    excess[0] = 0
    return _SUSPICION * np.log1p(excess) * tallies[:, 0] / np.maximum(tallies.sum(axis=1), 1)
