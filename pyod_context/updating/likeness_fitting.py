"""Fit the `likeness.Likeness` adjustment to the verdicts, for `feedback`.

It has two parts. With ten verdicts or more of each class, a small network learns to tell confirmed
rows from dismissed ones (`_train`). It is trusted as far as it beats the score on verdicts that it
did not train on (`_trust`). Until then a simple rule raises the scores of categories with many
confirmed anomalies (`_suspicion`).

Both use each category's *record*, its counts of verdicts. As in any target encoding, a training row
must not see its own label in that record.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from pyod_context.model.fields import Lookup
from pyod_context.model.fitted import FittedState
from pyod_context.model.network import Layer
from pyod_context.model.rows import Scored, join
from pyod_context.updating.experience import KeptRows, Reservoir, Verdicts
from pyod_context.updating.likeness import Likeness, VerdictInputs
from pyod_context.updating.restating import leaving_one_out, statistics_of

_PRIOR_ROWS = 0.3
"""A category's share of anomalies is smoothed by this many rows at the overall rate. One verdict
outweighs them."""

_SHARE_GAIN = 3.0
"""The factor on a category's shares of anomalies as network inputs. It brings them to the range of
the log counts of verdicts, so that neither trains slower."""

_LOG_GAIN = 0.5
"""The factor on a category's log counts of verdicts as network inputs. It brings them to the range
of the shares of anomalies."""

_BLAME_WEIGHTS = np.array([0.2, 0, 0.8])
"""The weights of a category's anomalies, normal rows and missed anomalies in `Record.blame`. An
anomaly that the score missed counts in full, and one that it caught counts a fifth. Otherwise a
victim's ordinary payments would be flagged after a few confirmed extreme ones."""

_SPAN_FACTORS = np.array([0.25, 1, 4])
"""The decay times of a category's counts of verdicts, as multiples of history's longest span: about
a day to a fortnight."""

_MAX_RUN_AGE = 3.0
"""The cap on the age of a category's run of consecutive confirmed anomalies, as a multiple of the
longest decay time. Older runs are too few to learn from."""

_MIN_ROWS_PER_CLASS = 10
"""The fewest confirmed rows, and the fewest dismissed rows, needed to train the network."""

_MAX_ANOMALIES = 10_000
"""The most confirmed rows that the network trains on, to bound the cost. The per-category counts
still include all verdicts."""

_MAX_NORMAL_ROWS = 30_000
"""The most dismissed rows that the network trains on."""

_ASSUMED_NORMAL_QUANTILE = 0.05
"""Sampled rows that score below this quantile of the reviewed rows are added as normal. Verdicts
come from the top of a queue, and would otherwise teach that every row is suspect."""

_FLAGGED_ODDS = 0.2
"""A row is flagged for its likeness alone if about one in six such rows is an anomaly. Where
anomalies are common it takes higher odds, so that false alarms keep within `contamination`."""

_NO_TRUST_Z = 1.0
"""The network gets no weight if it beats the score by at most this many standard errors, which may
be chance."""

_FULL_TRUST_Z = 4.0
"""The network gets full weight if it beats the score by this many standard errors. The weight rises
linearly from `_NO_TRUST_Z`."""

_MAX_RAMPS_PER_NUMBER = 32
"""The most ramps (network inputs that rise from 0 to 1 over an interval) for one number."""

_MAX_RAMPS = 96
"""The most ramps (network inputs that rise from 0 to 1 over an interval) for all numbers."""

_MIN_ANOMALIES_PER_RAMP = 20
"""About the fewest confirmed anomalies that one ramp input spans, to learn its weight from."""

_MIN_RAMP_WIDTH = 0.02
"""The least width of a ramp input, in deviations. A narrower one would magnify an exported graph's
rounding errors."""

_SUSPICION_NATS = 2.0
"""The nats added to a category's rows for each factor of e in its confirmed anomalies beyond
chance."""


@dataclass(frozen=True)
class Record:
    """The verdicts on each code of one discrete column.

    Attributes
    ----------
    codes, is_anomaly : (verdicts,)
        Each reviewed row's code in the column, and its verdict.
    size
        The number of codes that the column has.
    missed : (verdicts,)
        Near 1 for an anomaly that the row score missed, near 0 for one that it caught, and 0 for a
        normal row. A missed anomaly is evidence against its categories, whereas an extreme amount
        explains itself.
    """

    codes: np.ndarray
    size: int
    is_anomaly: np.ndarray
    missed: np.ndarray

    def tallies(self) -> np.ndarray:
        """Return each code's counts of anomalies and of normal rows, with shape (codes, 2)."""
        return self._sums[:, :2]

    def blame(self) -> np.ndarray:
        """Return each code's count of anomalies at present, weighted by `_BLAME_WEIGHTS`."""
        return self._sums @ _BLAME_WEIGHTS

    def current(self) -> np.ndarray:
        """Return the network's inputs for each code, for scoring future rows."""
        return self._measures(self._sums)

    def for_training(
        self, codes: np.ndarray, times: np.ndarray, verdict_indices: np.ndarray
    ) -> np.ndarray:
        """Return the network's inputs for training rows, leaving out each row's own verdict.

        `verdict_indices` has the index of that verdict, or -1 for a row without one.
        """
        left_out = np.where(verdict_indices >= 0, self._indicators[:, verdict_indices], 0).T
        return self._measures((self._sums[codes] - left_out).clip(0))

    def _measures(self, sums: np.ndarray) -> np.ndarray:
        """Return log counts of both classes, and smoothed shares of all and of missed anomalies."""
        total = sums[:, :1] + sums[:, 1:2]
        prior = self.is_anomaly.mean() * _PRIOR_ROWS
        shares = (sums[:, ::2] + prior) / (total + _PRIOR_ROWS)
        return np.hstack([_LOG_GAIN * np.log1p(sums[:, :2]), _SHARE_GAIN * shares])

    @cached_property
    def _sums(self) -> np.ndarray:
        """The sums of `_indicators` for each code, with shape (codes, 3)."""
        return np.column_stack(
            [np.bincount(self.codes, weights, self.size) for weights in self._indicators]
        )

    @cached_property
    def _indicators(self) -> np.ndarray:
        """Each verdict's count as an anomaly, a normal row and a missed anomaly: (3, verdicts)."""
        return np.array([self.is_anomaly, ~self.is_anomaly, self.missed], float)


@dataclass(frozen=True)
class RecentRecord(Record):
    """A record for events, whose counts decay exponentially over each of several `spans`.

    A verdict arrives a `delay` after its event. So a training row sees the record as it stood one
    delay before its time, which also leaves out its own verdict.

    The inputs also describe the code's *run*: its anomalies since its last normal row. The run and
    its age tell a terminal that is still compromised from one that was.
    """

    times: np.ndarray
    spans: np.ndarray
    delay: float

    def tallies(self) -> np.ndarray:
        return self._at(*self._every_code)[0][-1, :, :2]

    def blame(self) -> np.ndarray:
        return (
            self._at(np.arange(self.size), self._every_code[1] + self.delay)[0][-1] @ _BLAME_WEIGHTS
        )

    def current(self) -> np.ndarray:
        return self._measures_at(*self._every_code)

    def for_training(
        self, codes: np.ndarray, times: np.ndarray, verdict_indices: np.ndarray
    ) -> np.ndarray:
        return self._measures_at(codes, np.fmax(times, self.times.min()) - self.delay)

    def _measures_at(self, codes: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the network's inputs for each code and time: per span, then for the run."""
        faded, (length, missed, age) = self._at(codes, times)
        run = [length > 0, np.log1p(length) / 2, np.log1p(missed), missed / length.clip(1)]
        run.append((age / self.spans[-1]).clip(0, _MAX_RUN_AGE))
        return np.hstack([*map(self._measures, faded), 2 * np.column_stack(run)])

    def _at(self, codes: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the record of each code at each time.

        That is the decayed sums, with shape (spans, n, 3), and the run's length, missed anomalies
        and age, with shape (3, n).
        """
        keys, sums, runs = self._running
        # Find each code's last verdict. Complex numbers sort by real part, then by imaginary part.
        last = np.searchsorted(keys, codes + 1j * times, "right") - 1
        is_found = (last >= 0) & (keys.real[last] == codes)
        ages = (times - keys.imag[last]) * is_found
        run = runs[:, last] * is_found
        run[2] += ages * (run[0] > 0)
        decay = np.exp(-ages / self.spans[:, None]) * is_found
        return sums[:, last] * decay[..., None], run

    @property
    def _every_code(self) -> tuple[np.ndarray, np.ndarray]:
        """All codes, each paired with the time of the latest verdict."""
        return np.arange(self.size), np.full(self.size, self.times.max())

    @cached_property
    def _running(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The verdicts' sorted keys, code + i * time, and the sums and the run after each."""
        order = np.lexsort([self.times, self.codes])
        codes, times, indicators = self.codes[order], self.times[order], self._indicators[:, order]
        is_same_code = np.diff(codes, prepend=-1) == 0
        gaps = np.diff(times, prepend=0) * is_same_code
        decays = np.exp(-gaps / self.spans[:, None]) * is_same_code
        sums = [_running_sums(np.tile(decay, (3, 1)), indicators.copy()).T for decay in decays]
        continues_run = is_same_code * indicators[0] * np.roll(indicators[0], 1)
        runs = _running_sums(
            np.tile(continues_run, (3, 1)),
            np.array([indicators[0], indicators[2], gaps * continues_run]),
        )
        return codes + 1j * times, np.array(sums), runs


def fit_likeness(
    state: FittedState,
    verdicts: Verdicts,
    sample: Reservoir,
    threshold: float,
    unit: float,
    max_false_alarms: float,
    rng: np.random.Generator,
) -> tuple[Likeness, list[np.ndarray]]:
    """Fit a `Likeness` to the verdicts. Return it, and `Record.tallies` for each discrete column.

    `sample` must be shuffled, and `unit` is the size of one nat in scores. The network's decision
    threshold is set so that it flags at most `max_false_alarms` of the dismissed rows.
    """
    features, is_anomaly = state.scorer.features, verdicts.is_anomaly
    anomalies = verdicts.rows.take(is_anomaly)
    missed = np.zeros(verdicts.size)
    missed[is_anomaly] = expit((threshold - state.scorer.compute(anomalies).scores) / unit - 1)
    records, is_trained_on = _records(state, verdicts, missed)
    ramps = _ramps(features.compute(anomalies).numbers)
    effects = statistics_of(state).effects
    current = tuple(record.current() for record in records)
    has_effects = effects.parts and len(effects.centre)
    inputs = VerdictInputs(threshold, unit, *ramps, current, effects if has_effects else None)
    layers: tuple[Layer, ...] = ()
    trust = 0.0
    if _are_enough(is_anomaly):
        if not _are_enough(is_anomaly[is_trained_on]):
            is_trained_on[:] = True
        layers, trust = _train(
            state, verdicts, is_trained_on, sample, inputs, records, max_false_alarms, rng
        )
    tallies = [record.tallies() for record in records]
    rows = features.compute(sample.rows)
    # Only categories are suspected, and not bins or times. A table of zeros is stored empty.
    suspicions = [
        _suspicion(record, codes) * unit * (1 - trust) * isinstance(field, Lookup)
        for field, record, codes in zip(features.discrete, records, rows.discrete.T, strict=True)
    ]
    kept = tuple(table if table.any() else table[:0] for table in suspicions)
    return Likeness(inputs, layers if trust else (), trust, kept), tallies


def _are_enough(is_anomaly: np.ndarray) -> bool:
    return min(is_anomaly.sum(), (~is_anomaly).sum()) >= _MIN_ROWS_PER_CLASS


def _records(
    state: FittedState, verdicts: Verdicts, missed: np.ndarray
) -> tuple[list[Record], np.ndarray]:
    """Return a record for each discrete column, and a mask of the verdicts to train on.

    With `time=`, the earliest verdicts are masked out, since their records had only just begun.
    """
    features, history, times = state.scorer.features, state.history, verdicts.times
    columns = zip(features.discrete, features.compute(verdicts.rows).discrete.T, strict=True)
    arguments = [
        (field, (codes, field.size, verdicts.is_anomaly, missed)) for field, codes in columns
    ]
    if not history or np.isnan(times).all():
        return [Record(*parts) for _, parts in arguments], np.ones(verdicts.size, bool)
    spans = _SPAN_FACTORS * history.fading.spans[-1]
    times = np.fmax(times, np.nanmin(times))
    # The delay is how far the verdicts lag behind the next rows to be scored, which come a little
    # after the last that were learned.
    delay = max(history.fading.end - times.max(), 0) + spans[0] / 2
    records = [
        RecentRecord(*parts, times, spans, delay) if isinstance(field, Lookup) else Record(*parts)
        for field, parts in arguments
    ]
    return records, times >= min(times.min() + delay + spans[-1], np.median(times))


def _ramps(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the columns, starts and widths of ramps: inputs that rise linearly from 0 to 1.

    Each ramp lies between two neighbouring quantiles of a column of the anomalies' `numbers`.
    """
    n_rows, width = numbers.shape
    n_ramps = min(
        _MAX_RAMPS_PER_NUMBER, _MAX_RAMPS // max(width, 1), n_rows // _MIN_ANOMALIES_PER_RAMP
    )
    ramps = [np.zeros((3, 0))]
    for column, values in enumerate(np.nan_to_num(numbers).T):
        edges = np.unique(
            (np.quantile(values, np.linspace(0, 1, n_ramps + 1)) / _MIN_RAMP_WIDTH).round()
        )
        starts, widths = edges[:-1] * _MIN_RAMP_WIDTH, np.diff(edges) * _MIN_RAMP_WIDTH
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
    max_false_alarms: float,
    rng: np.random.Generator,
) -> tuple[tuple[Layer, ...], float]:
    """Train the network on the verdicts. Return its layers, and its weight (trust) from 0 to 1.

    `train_classifier` averages five networks of 24 hidden units, each of which leaves out a fifth
    of the rows. That gives every verdict out-of-fold log odds, which set the decision threshold and
    the trust.
    """
    from pyod_context.model.torch.classifier import train_classifier

    def inputs_of(kept: KeptRows, indices: np.ndarray) -> np.ndarray:
        rows = state.scorer.features.compute(kept.rows)
        pairs = zip(records, rows.discrete.T, strict=True)
        looked_up = [record.for_training(codes, kept.times, indices) for record, codes in pairs]
        return inputs.with_records(_score_as_new(state, kept), rows, looked_up)

    is_anomaly = verdicts.is_anomaly
    rate = float(is_anomaly[is_trained_on].mean())
    anomalies = rng.permutation(np.flatnonzero(is_trained_on & is_anomaly))[:_MAX_ANOMALIES]
    normal = rng.permutation(np.flatnonzero(is_trained_on & ~is_anomaly))[:_MAX_NORMAL_ROWS]
    indices = np.append(anomalies, normal)
    x = inputs_of(verdicts.take(indices), indices)  # Its first column rises with the score.
    y = is_anomaly[indices]
    others = sample.take(slice(len(y)))
    unreviewed = inputs_of(others, np.full(others.size, -1))
    unreviewed = unreviewed[unreviewed[:, 0] < np.quantile(x[:, 0], _ASSUMED_NORMAL_QUANTILE)]
    hidden, output, log_odds = train_classifier(
        np.vstack([x, unreviewed]), np.append(y, np.zeros(len(unreviewed), bool)), rng
    )
    # Subsampling the two classes unequally has lowered the log odds by this much.
    sampling_offset = np.log(rate / (1 - rate) * len(normal) / len(anomalies))
    cut = np.log(_FLAGGED_ODDS) - sampling_offset
    allowed_share = max_false_alarms / np.sum(~is_anomaly)
    if allowed_share < 1:
        # Raise the cut until at most this share of the dismissed rows is over it, counting the nats
        # that history adds. A row that is not in the sample gets the nats of a random one that is.
        in_sample = verdicts.take(normal).indices_in(sample, state.schema)
        nats = sample.nats[
            np.where(in_sample < 0, rng.integers(sample.size, size=len(in_sample)), in_sample)
        ]
        cut = max(cut, np.quantile(log_odds[len(anomalies) : len(y)] + nats, 1 - allowed_share))
    assert output.bias is not None
    output = Layer(output.weight, output.bias - cut)
    return (hidden, output), _trust(log_odds[: len(y)], x[:, :1], y)


def _score_as_new(state: FittedState, kept: KeptRows) -> Scored:
    """Score kept rows, leaving each event up to the end of training out of the counts.

    Flagged events are not learned. Without this, the network could tell them from the learned
    events by their unseen values alone.
    """
    is_learned = kept.times <= (state.history.fading.end if state.history else -np.inf)
    new = state.scorer.compute(kept.rows.take(~is_learned))
    learned = leaving_one_out(state).compute(kept.rows.take(is_learned))
    original_order = np.argsort(np.argsort(is_learned, kind="stable"))
    return Scored(*(array[original_order] for array in join([new, learned])))


def _trust(log_odds: np.ndarray, scores: np.ndarray, is_anomaly: np.ndarray) -> float:
    """Return how surely, from 0 to 1, out-of-fold log odds predict verdicts better than scores.

    Each is calibrated by a logistic regression, and their log losses are compared by a paired
    z-statistic. A network that ranks the classes the wrong way round gets 0.
    """

    def losses(x: np.ndarray) -> np.ndarray:
        probabilities = LogisticRegression().fit(x, is_anomaly).predict_proba(x)
        return -np.log(probabilities[np.arange(len(x)), is_anomaly.astype(int)].clip(1e-6))

    gains = losses(scores) - losses(log_odds[:, None])
    z = gains.mean() * np.sqrt(len(gains)) / (gains.std() or 1)
    is_right = log_odds[is_anomaly].mean() > log_odds[~is_anomaly].mean()
    return float(np.clip((z - _NO_TRUST_Z) / (_FULL_TRUST_Z - _NO_TRUST_Z), 0, 1) * is_right)


def _suspicion(record: Record, codes: np.ndarray) -> np.ndarray:
    """Return the nats to add to the rows of each code for its confirmed anomalies.

    They are 2 log(1 + excess) times the share of its verdicts that are confirmed. The excess is the
    code's `blame` less what chance explains: one anomaly, plus twice the code's expected part of
    all blame. `codes` are those of sampled rows, and give that expectation.
    """
    blame, tallies = record.blame(), record.tallies()
    shares = np.bincount(codes, minlength=record.size) / len(codes)
    excess = (blame - 2 * shares * blame.sum() - 1).clip(0)
    excess[0] = 0  # The code of unseen values.
    return _SUSPICION_NATS * np.log1p(excess) * tallies[:, 0] / np.maximum(tallies.sum(axis=1), 1)


def _running_sums(kept: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Solve s[i] = kept[i] * s[i - 1] + added[i] along each row, overwriting `added`.

    Two steps compose into one of the same form. So the odd indices are a problem of half the size,
    and the even ones follow from them.
    """
    if kept[:, 1:].any():
        even, odd = np.s_[:, :-1:2], np.s_[:, 1::2]
        added[odd] = _running_sums(kept[odd] * kept[even], added[odd] + kept[odd] * added[even])
        added[:, 2::2] += kept[:, 2::2] * added[:, 1:-1:2]
    return added
