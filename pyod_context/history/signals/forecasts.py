"""Signals that forecast each reading from the ones before it: `Forecast` and `Roughness`.

Both read one register, `Course`, which runs a `Predictor` over an actor's readings. With r the
reading less its seasonal profile and its drift, the forecast is an autoregression on differences:

    f = r₁ + a₁ + Σ aᵢ (rᵢ - r₁)        r₁ is the last reading, and i runs from 2 to 8

It does not depend on the level, so it follows a trend or a counter. On a smooth series it continues
the waveform, and on noise it is the recent mean.

An *outlier* misses its forecast by over four deviations. It must not spoil later forecasts:

- A lone outlier is replaced by its forecast.
- If the next reading agrees with it, the level has stepped, and the remembered readings move too.
- A later step back to the earlier level is expected, so the end of an incident is not flagged.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array, look_up, reshape_rows
from pyod_context.history.baselines import Moments
from pyod_context.history.log import Log
from pyod_context.history.registers import Lag, OfCells, Past, Register, Repeats, Step
from pyod_context.history.seasons import Calendar, Season
from pyod_context.history.signal import Phrases, Wording
from pyod_context.history.signals.readings import (
    MIN_SEASON_GAIN,
    Band,
    Reading,
    best_season,
    resolutions_of,
    seasonal_loss,
)
from pyod_context.model.clocks import is_counter
from pyod_context.model.rows import fill_missing
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.frames import Name
from pyod_context.tables.phrases import show_name

_N_LAGS = 8
"""The readings that a forecast uses in a regular log. In an irregular one it uses only the last."""

_OUTLIER_DEVIATIONS = 4.0
"""The error, in deviations, beyond which a reading is an outlier."""

_MEAN_ERROR = 0.8
"""The mean absolute value of a normally distributed error, in deviations."""

_ROUGHNESS_RATE = 0.25
"""The weight of the latest error in the running mean of absolute errors."""

_STEP_PERSISTENCE = 0.95
"""The share of a step in a wandering reading that is still held against the next reading. The row
model does not judge such a column, so nothing else would notice that the step lasts."""

_ROWS_PER_WEIGHT = 6
"""The fewest readings, for each weight of the autoregression, from which an actor gets its own."""


@stored("predictor")
@dataclass(frozen=True, eq=False)
class Predictor:
    """The constants of the forecast of k columns. They are fitted once, and updates leave them.

    Each table has a row for each actor code. Code 0 has typical values, for new actors.

    Attributes
    ----------
    period
        The usual time between readings, which is infinite in an irregular log.
    profiles : (actors × slots of the season, k)
        The mean reading, less its drift.
    drifts : (actors, k)
        The change in a unit of time, which is measured from `origin`.
    weights : (lags, actors, k)
        The aᵢ of the formula.
    deviations : (actors, k)
        The size of a usual error.
    persistence : (k,)
        `_STEP_PERSISTENCE`, or 0 for a column whose steps are not held against later readings.
    """

    season: Season
    period: float
    origin: float
    profiles: np.ndarray
    drifts: np.ndarray
    weights: np.ndarray
    deviations: np.ndarray
    persistence: np.ndarray

    def __eq__(self, other: object) -> bool:
        """Compare by value, so that two signals still share one `Course` after they are loaded."""
        return isinstance(other, Predictor) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    def baseline(self, actors: Array, seconds: Array, times: Array) -> Array:
        """Return the part of each event's readings that is their drift and seasonal profile."""
        drifted = look_up(self.drifts, actors) * reshape_rows(fill_missing(times - self.origin), 1)
        n_slots = int(np.prod(self.season.shape))
        if n_slots == 1:
            return drifted
        slots = self.season.slots(actors, seconds, times)
        return drifted + look_up(self.profiles, actors * n_slots + slots)

    @cached_property
    def _content(self) -> bytes:
        arrays = self.profiles, self.drifts, self.weights, self.deviations, self.persistence
        return b"".join(x.tobytes() for x in (np.array([self.period, self.origin]), *arrays))


class CourseState(NamedTuple):
    """What `Course` keeps of each column, besides its last residuals. Each field is (n, k).

    Attributes
    ----------
    n_readings, last_time
        The number of readings so far, and the time of the last.
    pending
        The error of the last reading if it was an outlier, or else 0.
    step, lasting_step
        The last step in level that has not been undone, and what is still held against readings.
    roughness
        A running mean of the absolute errors, in deviations. An exact repeat counts as no error.
    """

    n_readings: Array
    last_time: Array
    pending: Array
    step: Array
    lasting_step: Array
    roughness: Array


class Forecasted(NamedTuple):
    """The result of forecasting each event's readings. `errors` is NaN where there is none."""

    expected: Array
    errors: Array
    lags: list[Array]
    state: CourseState


@dataclass(frozen=True)
class Course(OfCells):
    """Each column's last few residuals, without outliers, and then its `CourseState`."""

    predictor: Predictor

    @property
    def spans(self) -> tuple[float, ...]:
        return super().spans * (len(self.predictor.weights) + len(CourseState._fields))

    def step(self, past: Past) -> Step:
        *_, lags, state = self.forecast(past)
        is_missing = np.isnan(past.cells(*self.names))
        both = zip(self._parts(past), [*lags, *state], strict=True)
        return Step(0.0, np.hstack([np.where(is_missing, old, new) for old, new in both]))

    def forecast(self, past: Past) -> Forecasted:
        """Return each reading's error, and the register's parts once it has taken the reading."""
        predictor = self.predictor
        n_lags = len(predictor.weights)
        parts = self._parts(past)
        lags, state = parts[:n_lags], CourseState(*parts[n_lags:])
        actors = past.codes(self.track.actor, len(predictor.drifts))
        held, times = self.held(past), past.events.times
        seconds = past.cells(predictor.season.time)[:, 0]
        baseline = predictor.baseline(actors, seconds, times)
        residuals = held - baseline
        intercept, *weights = (look_up(table, actors) for table in predictor.weights)
        terms = (weight * (lag - lags[0]) for weight, lag in zip(weights, lags[1:], strict=True))
        forecast = sum(terms, lags[0] + intercept)

        error = residuals - forecast
        deviation = look_up(predictor.deviations, actors)
        now = reshape_rows(fill_missing(times), 1)
        n_periods = np.maximum((now - state.last_time) / predictor.period, 1)
        is_warm = state.n_readings >= n_lags
        is_far = (np.abs(error) > _OUTLIER_DEVIATIONS * deviation) & is_warm
        confirms = is_far & (np.abs(error - state.pending) < np.abs(error) / 2)
        returns = is_far & ~confirms & (np.abs(error + state.step) < np.abs(error) / 2)
        # After missed readings, a far one is more likely a new level than an outlier.
        moves = confirms | returns | (is_far & (n_periods > 1.5)) | (state.n_readings == 0)
        is_outlier = is_far & ~moves

        latest = np.where(is_outlier, forecast + np.sign(error) * deviation, residuals)
        earlier = [np.where(moves, lag - forecast + residuals, lag) for lag in lags[:-1]]
        is_step = confirms & (np.abs(error + state.step) > np.abs(error) / 2)
        ends_step = confirms | returns
        lasting_step = np.where(is_step, error, np.where(ends_step, 0, state.lasting_step))
        lasting_step = lasting_step * predictor.persistence
        expected_step = np.where(confirms, state.pending, np.where(returns, -state.step, 0))
        surprise = error - expected_step
        size = np.minimum(np.abs(surprise) / deviation, _OUTLIER_DEVIATIONS)
        size = np.where(held == past[Lag(self.track, self.names)], 0, size)
        roughness = state.roughness + (size - state.roughness) * _ROUGHNESS_RATE
        state = CourseState(
            n_readings=state.n_readings + 1,
            last_time=now + 0 * held,
            pending=np.where(is_outlier, error, 0),
            step=np.where(is_step, error, np.where(ends_step, 0, state.step)),
            lasting_step=lasting_step,
            roughness=np.where(is_warm, roughness, _MEAN_ERROR),
        )
        errors = np.where(is_warm & (held != 0), surprise / n_periods + lasting_step, np.nan)
        expected = baseline + forecast + expected_step - lasting_step
        return Forecasted(expected, errors, [latest, *earlier], state)

    def _parts(self, past: Past) -> list[Array]:
        k = len(self.names)
        numbers = past[self]
        return [numbers[:, start : start + k] for start in range(0, len(self.spans), k)]


@dataclass(frozen=True, kw_only=True)
class OfCourse(Reading):
    """Base class for the signals that read a `Course`."""

    predictor: Predictor

    @property
    def registers(self) -> tuple[Register, ...]:
        return Lag(self.track, self.names), self._course

    def limits(self, misses: np.ndarray) -> tuple[float, float]:
        """Return the slope bounds unchanged: a forecast follows a drift, so errors do not grow."""
        return self.slopes

    @property
    def _course(self) -> Course:
        return Course(self.track, self.names, self.predictor)


@stored("forecast")
@dataclass(frozen=True, kw_only=True)
class Forecast(OfCourse):
    """A reading is far from what the actor's last few readings led one to expect.

    The level is the error of the forecast, and the miss is that of `Seasonal`. It covers every
    number of a regular log. In an irregular log, it covers those that wander or change slowly.
    """

    kind: ClassVar = "forecast"
    is_lasting: ClassVar = False
    caption: ClassVar = "reading"
    words: ClassVar = "is", "its last readings suggested"

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        if names := _forecast_columns(log):
            predictor = _fit_predictor(log)
            resolutions = resolutions_of(log, names) / 2
            moments = Moments.of_nothing(predictor.season.shape, 0 * resolutions, resolutions)
            yield cls.of(log, names, predictor.season, moments, predictor=predictor)

    def levels(self, past: Past) -> Array:
        return self._course.forecast(past).errors

    def learned(self, past: Past) -> Self:
        """Learn each error for its actor, and again for the unseen actor.

        All errors together so serve a new actor, whose wandering numbers nothing else judges. Its
        seasonal profile is unknown, so that holds only where there is no season.
        """
        actors, slots, levels = past.codes(self.track.actor), self.slots(past), self.levels(past)
        moments = self.moments.with_levels(actors, slots, levels)
        is_plain = (self.predictor.profiles == 0).all(axis=0)
        pooled = np.where(is_plain, levels, np.nan)
        return replace(self, moments=moments.with_levels(0 * actors + UNSEEN, 0 * slots, pooled))

    def band(self, past: Past) -> Band:
        """Return the readings themselves, and the range that would have added no nats."""
        _, low, high = super().band(past)
        expected = self._course.forecast(past).expected
        return Band(past.cells(*self.names), expected + low, expected + high)


_ROUGHNESS_OFFSET = 0.1
"""What is added to the roughness before its logarithm. It bounds the level of a frozen reading."""

_MIN_ROUGHNESS_SPREAD = 0.2
"""The least spread of the logarithm of the roughness. That of normal errors is about 0.25."""

_MIN_REPEATS_TO_TELL = 3
"""The fewest repeats in a row that a reason gives as the cause of a steady reading."""


@stored("roughness")
@dataclass(frozen=True, kw_only=True)
class Roughness(OfCourse):
    """A regular reading has lately been far more erratic than usual, or far steadier.

        level = log(0.1 + a running mean of |error| / deviation)

    The miss is that of `Seasonal`. A wrong waveform raises the level, and a frozen sensor lowers
    it. The level is bounded on both sides, so neither can drown the other signals.
    """

    kind: ClassVar = "roughness"
    caption: ClassVar = ""

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        if log.period and (names := _forecast_columns(log)):
            zeros = np.zeros(len(names))
            moments = Moments.of_nothing((1, 1), zeros, zeros + _MIN_ROUGHNESS_SPREAD)
            signal = cls.of(log, names, Calendar(log.time), moments, predictor=_fit_predictor(log))
            yield replace(signal, signs=zeros)

    @property
    def registers(self) -> tuple[Register, ...]:
        return *super().registers, Repeats(self.track, self.names)

    def levels(self, past: Past) -> Array:
        _, errors, _, state = self._course.forecast(past)
        return np.where(np.isnan(errors), np.nan, np.log(state.roughness + _ROUGHNESS_OFFSET))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        worst = self.worst(past)
        repeats = self.registers[-1]
        n_repeats = ((past[repeats] + 1) * repeats.step(past).add)[worst]
        is_erratic = self.z_scores(past)[worst] > 0
        found, expected = [], []
        for column, n, erratic in zip(worst[1], n_repeats, is_erratic, strict=True):
            name = show_name(self.names[column])
            if erratic:
                found.append(f"{name} has lately been erratic")
            elif n >= _MIN_REPEATS_TO_TELL:
                found.append(f"{name} the same {n + 1:,.0f} times in a row")
            else:
                found.append(f"{name} has lately been very steady")
            expected.append(f"it usually varies {'less' if erratic else 'more'}")
        return Phrases(found, expected)


_MAX_CHANGE_RATIO = 0.5
"""A column changes slowly if its changes spread less than this share of what its values do."""


def _forecast_columns(log: Log) -> list[Name]:
    """Return the numbers whose last readings say something of the next."""

    def changes_slowly(name: Name) -> bool:
        changes = log.changes(name)
        both = changes, log.cells[name][changes.dropna().index]
        of_changes, of_values = ((x - log.by_actor(x).transform("mean")).abs().mean() for x in both)
        return of_changes < _MAX_CHANGE_RATIO * of_values

    scored = log.features.scored
    return [n for n in log.readings if log.period or n not in scored or changes_slowly(n)]


def _fit_predictor(log: Log) -> Predictor:
    """Fit the forecast of the log's `_forecast_columns`, once for both signals.

    It takes the readings' best season if that lowers its errors on the later half of the log.
    """
    if Predictor in log.shared:
        return log.shared[Predictor]
    names = _forecast_columns(log)
    readings = log.numbers(names)
    wanders = np.array([name not in log.features.scored for name in names])
    actors, times = log.first_codes, log.times.to_numpy()
    origin = float(np.median(times))
    drifts = np.zeros((actors.max() + 1, len(names)))
    if log.period and wanders.any():
        drifts = _drifts(readings, actors, times) * wanders
    counts = np.array([is_counter(log.changes(name)) for name in names])
    detrended = readings - drifts[actors] * (times - origin)[:, None]
    resolutions = resolutions_of(log, names)

    def fit(season: Season, is_used: np.ndarray) -> tuple[Predictor, np.ndarray]:
        """Fit on some rows, and return the predictor and the errors of all rows."""
        slots = log.slots(season)
        moments = Moments.of_nothing(season.shape, np.nanmedian(detrended, axis=0), resolutions)
        moments = moments.with_levels(actors[is_used], slots[is_used], detrended[is_used])
        profiles = moments.seasonal_parts(len(drifts)) * ~counts
        residuals = detrended - profiles[actors * int(np.prod(season.shape)) + slots]
        n_lags = _N_LAGS if log.period else 1
        weights, deviations, errors = _autoregress(residuals, actors, is_used, n_lags)
        deviations = np.maximum(deviations, resolutions / 2)
        persistence = _STEP_PERSISTENCE * (wanders & ~counts & bool(log.period))
        period = log.period or np.inf
        parts = profiles, drifts, weights, deviations, persistence
        return Predictor(season, period, origin, *parts), errors

    season: Season = Calendar(log.time)
    if log.period and not counts.all():
        season = best_season(log, detrended[:, ~counts], resolutions[~counts], log.period)
    if season.shape != (1, 1):

        def loss(option: Season) -> float:
            return seasonal_loss(fit(option, ~log.is_later)[1][log.is_later] / resolutions)

        if loss(season) > loss(Calendar(log.time)) - MIN_SEASON_GAIN:
            season = Calendar(log.time)
    log.shared[Predictor] = fit(season, np.ones(len(actors), bool))[0]
    return log.shared[Predictor]


def _drifts(readings: np.ndarray, actors: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return each actor's median slope over an eighth of its readings. A reset hardly moves it."""
    drifts = np.full((actors.max() + 1, readings.shape[1]), np.nan)
    for actor, rows in pd.Series(actors).groupby(actors).indices.items():
        lag = max(len(rows) // 8, 1)
        elapsed = pd.Series(times[rows]).diff(lag).replace(0, np.nan)
        drifts[actor] = pd.DataFrame(readings[rows]).diff(lag).div(elapsed, axis=0).median()
    return _with_typical_values(drifts, 0.5)


def _autoregress(
    residuals: np.ndarray, actors: np.ndarray, is_used: np.ndarray, n_lags: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit `Predictor.weights` and `deviations` on the used rows. Also return all rows' errors."""
    n_actors, k = actors.max() + 1, residuals.shape[1]
    weights = np.full((n_actors, k, n_lags), np.nan)
    errors = np.full(residuals.shape, np.nan)
    deviations = np.full((n_actors, k), np.nan)
    known = pd.DataFrame(residuals).groupby(actors).ffill().to_numpy()
    for actor, rows in pd.Series(actors).groupby(actors).indices.items():
        n_used = np.count_nonzero(is_used[rows[n_lags:]])
        if n_used < _ROWS_PER_WEIGHT * max(n_lags, 2):
            continue
        # Each window is (rows, k, lags), with the latest reading first.
        windows = np.lib.stride_tricks.sliding_window_view(known[rows[:-1]], n_lags, axis=0)
        windows = windows[:, :, ::-1]
        changes = residuals[rows[n_lags:]] - windows[:, :, 0]
        inputs = windows - windows[:, :, :1]
        inputs[:, :, 0] = 1
        weights[actor], deviations[actor] = _robust_regression(inputs[:n_used], changes[:n_used])
        errors[rows[n_lags:]] = changes - (inputs * weights[actor]).sum(axis=2)
    if np.isnan(deviations).all():  # No actor has enough readings, so all share plain changes.
        changes = pd.DataFrame(known).groupby(actors).diff().to_numpy()
        deviations[UNSEEN] = _deviation(changes)
    weights = _with_typical_values(weights.reshape(n_actors, -1), None).reshape(weights.shape)
    return weights.transpose(2, 0, 1).copy(), _with_typical_values(deviations, 0.9), errors


def _robust_regression(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regress each column of `targets`, (n, k), on its `inputs`, (n, k, lags).

    Return the weights and the deviation of the errors. Rows with a large error or a wild input
    count for less (iteratively reweighted least squares), so anomalies do not shape the forecast.
    """
    n, _, n_lags = inputs.shape
    is_known = ~np.isnan(targets + inputs.sum(axis=2))
    inputs = (fill_missing(inputs) * is_known[:, :, None]).transpose(1, 0, 2)
    targets = (fill_missing(targets) * is_known).T
    sizes = np.abs(inputs[:, :, 1:]).max(axis=2, initial=0)
    leverage = _downweight(sizes, np.quantile(sizes, 0.9, axis=1))
    errors = targets - np.median(targets, axis=1, keepdims=True)
    for _ in range(3):
        deviations = _deviation(np.where(is_known, errors.T, np.nan))
        weighted = inputs * (leverage * _downweight(np.abs(errors), 2 * deviations))[:, :, None]
        gram = weighted.transpose(0, 2, 1) @ inputs
        # A slight ridge keeps a constant or a very smooth series solvable.
        gram += np.eye(n_lags) * (gram * 1e-5 + 1e-300)
        weights = np.linalg.solve(gram, weighted.transpose(0, 2, 1) @ targets[:, :, None])
        errors = targets - (inputs @ weights)[:, :, 0]
    deviations = _deviation(np.where(is_known, errors.T, np.nan))
    return weights[:, :, 0], deviations * np.sqrt((n + n_lags) / (n - n_lags))


def _downweight(sizes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return 1 for sizes, (k, n), up to their column's limit, and (limit / size)² beyond it."""
    return (np.maximum(limits[:, None], 1e-100) / np.maximum(sizes, limits[:, None] + 1e-100)) ** 2


def _deviation(errors: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, from its winsorized mean absolute error."""
    sizes = pd.DataFrame(np.abs(errors))
    return sizes.clip(upper=sizes.quantile(0.99), axis=1).mean().fillna(0).to_numpy() / _MEAN_ERROR


def _with_typical_values(table: np.ndarray, quantile: float | None) -> np.ndarray:
    """Fill the NaN in each column with that quantile of its other values, or with their mean."""
    frame = pd.DataFrame(table)
    typical = frame.mean() if quantile is None else frame.quantile(quantile)
    return frame.fillna(typical).fillna(0).to_numpy()
