"""PyOD's inherited methods, made to work with every form of `contamination` and on large tables.

What every detector offers. Each method hands its work to a `FitPlan` or to the `FittedState`.
"""

import os
from abc import abstractmethod
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import timedelta
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pyod.models.base import BaseDetector
from scipy.stats import binom
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pyod_context.detectors.parameters import check_choice, check_roles, roles_of
from pyod_context.history.fitting import judge, thresholded_on
from pyod_context.model.calibration import recalibrate
from pyod_context.model.features import Features
from pyod_context.model.fitted import FittedState, Method
from pyod_context.model.large.fit import fit_source
from pyod_context.model.large.sources import opened
from pyod_context.model.plan import Fit, FitPlan, encode_to_calibrate
from pyod_context.model.thresholds import (
    Contamination,
    HistogramRule,
    check_contamination,
    fit_threshold,
)
from pyod_context.model.training import FittedModel, Training
from pyod_context.review.drift import Profile, find_drift
from pyod_context.review.drift_fitting import fit_profiles
from pyod_context.storage import detectors
from pyod_context.storage.detectors import PlainPickle
from pyod_context.storage.files import Origin
from pyod_context.tables.frames import Names, Table
from pyod_context.tables.time_formats import TimeFormat
from pyod_context.updating.experience import Experience
from pyod_context.updating.feedback import add_verdicts, with_verdicts
from pyod_context.updating.quarantine import read_wait
from pyod_context.updating.restating import without_verdicts
from pyod_context.updating.retraining import rescored
from pyod_context.updating.update import Update


class PyodConventions(BaseDetector):
    """PyOD takes any `contamination` that is not a float for a PyThresh object, or does arithmetic
    on it. These methods go by the fitted `threshold_` and `contamination_` instead.
    """

    # PyOD's version edits the global warning filters.
    get_params = BaseEstimator.get_params

    def predict(self, X: Table, return_confidence: bool = False) -> Any:
        """1 for each row whose `decision_function` exceeds `threshold_`, else 0."""
        scores = self.decision_function(X)
        labels = (scores > self.threshold_).astype(int)
        return (labels, self._confidence(scores)) if return_confidence else labels

    def predict_proba(
        self, X: Table, method: str = "linear", return_confidence: bool = False
    ) -> Any:
        """PyOD's probabilities of normal and anomalous, by its "linear" or "unify" `method`."""
        if method not in ("linear", "unify"):
            raise ValueError(f"method must be 'linear' or 'unify', got {method!r}.")
        scores, known = self.decision_function(X), self.decision_scores_
        linear = ((scores - known.min()) / (np.ptp(known) or 1)).clip(0, 1)
        anomalous = linear if method == "linear" else self._unify_scores(scores)
        probabilities = np.column_stack([1 - anomalous, anomalous])
        return (probabilities, self._confidence(scores)) if return_confidence else probabilities

    def predict_confidence(self, X: Table) -> np.ndarray:
        """How likely each label is to stay the same if the training rows were drawn again."""
        return self._confidence(self.decision_function(X))

    def predict_with_rejection(self, X: Table, *args: Any, **kwargs: Any) -> Any:
        """As in PyOD: `predict`, with -2 for rows too near the threshold to tell."""
        twin = self._with_share()
        result = BaseDetector.predict_with_rejection(twin, X, *args, **kwargs)
        self.rejection_threshold_ = twin.rejection_threshold_
        return result

    def compute_rejection_stats(self, *args: Any, **kwargs: Any) -> tuple[float, float, float]:
        """As in PyOD: the expected rejection rate, its upper bound, and that of the cost."""
        return BaseDetector.compute_rejection_stats(self._with_share(), *args, **kwargs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @staticmethod
    def _pyod_attributes(scores: np.ndarray, cut: float, share: float | None) -> dict[str, Any]:
        """What PyOD's methods and ensembles read from a fitted detector."""
        labels = (scores > cut).astype(int)
        return {
            "decision_scores_": scores,
            "threshold_": cut,
            "labels_": labels,
            # PyOD's confidence needs int(rows * contamination) to be 1 or more.
            "contamination_": max(share or float(labels.mean()), 1.5 / len(scores)),
            "_classes": 2,
            "_mu": scores.mean(),
            "_sigma": scores.std(),
        }

    def _with_share(self) -> BaseDetector:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        # PyOD's formulas hold only for shares that it would accept.
        twin.contamination = min(getattr(self, "contamination_", 0.5), 0.5)
        return twin

    def _confidence(self, scores: np.ndarray) -> np.ndarray:
        """Perini et al.'s example-wise confidence, by sorting where PyOD compares every pair."""
        n = len(self.decision_scores_)
        below = np.searchsorted(np.sort(self.decision_scores_), scores, side="right")
        ranks, places = np.unique(below, return_inverse=True)
        anomalous = 1 - binom.cdf(n - int(n * self.contamination_), n, (1 + ranks) / (2 + n))
        return np.where(scores > self.threshold_, anomalous[places], 1 - anomalous[places])


@dataclass(kw_only=True, eq=False, repr=False)
class Detector(PlainPickle, PyodConventions):
    """A detector without a context. docs/reference.md describes its parameters and attributes."""

    contamination: Contamination = 0.1
    categorical: Names = None
    numeric: Names = None
    ignore: Names = None
    text: Names = None
    time_format: TimeFormat = None
    calibration: Method = "held_out"
    adapt_after: int | str | timedelta | None = None
    random_state: int | np.random.RandomState | np.random.Generator | None = None

    _state: FittedState = field(init=False)
    _rule: Contamination = field(init=False)
    _experience: Experience | None = field(init=False, default=None)
    _roles: dict[str, str] | None = field(init=False, default=None)
    _origin: Origin | None = field(init=False, default=None)
    _files: tuple[str, ...] = field(init=False, default=())
    _reading: dict[str, Any] | None = field(init=False, default=None)

    def fit(self, X: Table, y: object = None, *, validation: Table | None = None) -> Self:
        """Learn what is normal. If this fails, the detector stays as it was.

        Parameters
        ----------
        X : table
            A pandas, Polars or Arrow table, a 2-D array or a list of rows. Or, read in bounded
            memory: the path of Parquet data, a `pyarrow.dataset` or a record batch reader.
        y : ignored
        validation : table, optional
            Clean rows to choose the context and to calibrate on. Without them, rows of X serve.
        """
        self._check_parameters()
        plan, rng = self._plan(), _generator(self.random_state)
        with opened(X, bool(getattr(self, "verbose", 0))) as source:
            fit = (
                fit_source(plan, source, validation, rng)
                if source
                else plan.fit(X, validation, rng)
            )
        fitted = self._attributes(fit, self.contamination) | {"_rule": self.contamination}
        fitted |= {"_roles": roles_of(self), "_files": (), "_reading": None}
        self.__dict__ = {k: v for k, v in vars(self).items() if not k.endswith("_")} | fitted
        return self

    def partial_fit(self, X: Table, y: object = None) -> Self:
        """Learn further rows, and any new values. If this fails, the detector stays as it was.

        Flagged rows wait for `adapt_after`. If their actor has gone on like that, they are its new
        habit. With `time=`, the memory moves on to the last of these events. Rows that were learned
        before, and a few with stray times, are left out with a warning.
        """
        if not hasattr(self, "_state"):
            return self.fit(X)
        self._check_parameters()
        check_roles(self, self._roles)
        rate = min(self.contamination_, 0.5)  # NPSAE's published rule may flag every row.
        update = Update(self._plan(), self.adapt_after, self.threshold_, rate)
        if fit := update(self._state, kept := self._kept("be updated"), X):
            like = self._state if fit.experience.trained_at == kept.trained_at else None
            self.__dict__.update(self._attributes(fit, self.contamination_, like))
        return self

    def feedback(self, X: Table, verdicts: ArrayLike) -> Self:
        """Learn from reviewed rows. If this fails, the detector stays as it was.

        Parameters
        ----------
        X : table
            The rows, which may be days old. With `time=`, others that came with them show their
            past, so pass those too.
        verdicts : array
            For each row: 1 anomaly, 0 normal, NaN unknown. They add to those of earlier calls, and
            replace any on the same row.
        """
        experience = self._kept("take verdicts")
        learned = add_verdicts(self._state, experience, X, verdicts, self.threshold_)
        self._state, self._experience = learned
        return self

    def recalibrate(
        self, X: Table | None = None, contamination: Contamination | None = None
    ) -> Self:
        """Set new thresholds without training again.

        With `X`, each context's scale comes from those rows, and `decision_scores_` and `labels_`
        describe them. With `contamination`, that rule holds. Both last through updates.
        """
        state, scores = without_verdicts(self._fitted_state()), self.decision_scores_
        experience, before = self._experience, state.scorer
        rule = self._rule if contamination is None else contamination
        check_contamination(rule)
        if X is not None:
            state, scores = recalibrate(state, encode_to_calibrate(state.schema, X, "X"))
            if state.history:
                judged = judge(state.history, state.schema, X, scores)
                state, scores = thresholded_on(state, judged), judged.scores
            if experience:
                rows = rescored(experience.reservoir, before, state.scorer)
                experience = replace(experience, reservoir=rows).calibrated_on(state, X)
        like = self._state if X is None and rule == self._rule else None
        self.__dict__.update(self._thresholded(state, scores, experience, rule, like), _rule=rule)
        return self

    def decision_function(self, X: Table) -> np.ndarray:
        """Each row's score, on one scale across contexts. Higher is more anomalous.

        With `time=`, a row sees the end of training and the earlier rows of `X`. Nothing changes.
        """
        return self._fitted_state().reviewer.scores(X)

    def raw_score(self, X: Table) -> np.ndarray:
        """Each row's score before calibration: the units of `context_thresholds_`."""
        return self._fitted_state().raw_scores(X)

    def explain(self, X: Table) -> pd.DataFrame:
        """How surprising each cell is, and any signal of history: a row for each row."""
        return self._fitted_state().reviewer.review(X).explain()

    def score_parts(self, X: Table) -> pd.DataFrame:
        """Named columns that add up to `decision_function`: cells, calibration, history."""
        return self._fitted_state().reviewer.review(X).score_parts()

    def reasons(self, X: Table, top: int = 3) -> pd.DataFrame:
        """Each row's `top` most surprising cells or signals, with what was expected.

        Events see only the rows that are passed with them, so pass all and then pick some.
        """
        return self._fitted_state().reviewer.review(X).reasons(top)

    def drift(self, X: Table) -> pd.DataFrame:
        """Which columns have moved from the rows learned so far.

        Returns
        -------
        DataFrame
            For each column: `distance`, the largest change in a share of rows, from 0 to 1;
            `drifted`, if that is neither slight nor chance; and then the `detail` in words.
        """
        self._kept("tell drift")
        return find_drift(self._profiles(), self._state.schema, X)

    def to_onnx(
        self,
        path: str | os.PathLike[str],
        *,
        inputs: Literal["raw", "encoded", "float32"] = "raw",
        sample: Table | None = None,
    ) -> None:
        """Write one ONNX file, thresholds inside. See `pyod_context.to_onnx`."""
        from pyod_context.export.writer import to_onnx  # Fitting and scoring need no ONNX Runtime.

        to_onnx(self, path, inputs=inputs, sample=sample)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that the detector has learned and kept, as plain data, for `pyod_context.load`.

        The file is written whole or not at all. It is refused if another job has written this
        detector's own file since it was loaded.
        """
        check_is_fitted(self, "_state")
        detectors.save(self, path)

    @property
    def columns_(self) -> pd.Series:
        """Each training column's kind: category, message, number, datetime, position, left out."""
        return self._fitted_state().schema.describe()

    @property
    def context_thresholds_(self) -> pd.DataFrame:
        """Each calibration group, its `n_rows`, and its `threshold` in units of `raw_score`."""
        return self._fitted_state().context_thresholds(self.threshold_)

    @abstractmethod
    def _fit_model(self, training: Training) -> FittedModel: ...

    def _n_counted(self, features: Features) -> int:
        """By how many columns of `Rows.groups` the model wants its content counted."""
        return len(features.groups)

    def _plan(self) -> FitPlan:
        return FitPlan(
            self._fit_model,
            self._n_counted,
            self.calibration,
            holds_out=self.calibration != "max",
            categorical=self.categorical,
            numeric=self.numeric,
            ignore=self.ignore,
            text=self.text,
            time_format=self.time_format,
        )

    def _histogram_rule(self) -> HistogramRule:
        return HistogramRule()

    def _check_parameters(self) -> None:
        check_contamination(self.contamination)
        check_choice("calibration", self.calibration, ("held_out", "max", None))
        read_wait(self.adapt_after, is_dated=getattr(self, "time", None) is not None)

    def _loaded(self) -> None:
        if hasattr(self, "_state") and not self._roles:
            self._roles = roles_of(self)

    def _fitted_state(self) -> FittedState:
        check_is_fitted(self, "_state")
        return self._state

    def _kept(self, purpose: str) -> Experience:
        check_is_fitted(self, "_state")
        if self._experience is None:
            raise ValueError(
                f"This detector was fitted by an older release, which kept too little for it to "
                f"{purpose}. It still scores and exports. Fit it again."
            )
        return self._experience

    def _profiles(self) -> tuple[Profile, ...]:
        kept = self._experience
        return fit_profiles(self._state.scorer.features, kept.sample) if kept else ()

    def _attributes(self, fit: Fit, rule: Contamination, like: FittedState | None = None) -> dict:
        state, scores, experience = fit
        names = state.schema.names
        fitted = self._thresholded(state, scores, experience, rule, like)
        fitted |= {"context_": state.scorer.features.context, "n_features_in_": len(names)}
        if all(isinstance(name, str) for name in names):
            fitted["feature_names_in_"] = np.array(names, object)
        return fitted

    def _thresholded(
        self,
        state: FittedState,
        scores: np.ndarray,
        experience: Experience | None,
        rule: Contamination,
        like: FittedState | None = None,
    ) -> dict:
        """The threshold is set before any verdicts, which are then measured from it."""
        cut = fit_threshold(state, scores, rule, self._histogram_rule())
        share = float(rule) if isinstance(rule, Real) else None
        state = with_verdicts(state, experience, cut, like) if experience else state
        return {"_state": state, "_experience": experience} | self._pyod_attributes(
            scores, cut, share
        )


def _generator(
    seed: int | np.random.RandomState | np.random.Generator | None,
) -> np.random.Generator:
    """Return a generator of our own. The caller's is neither used up nor shared.

    Its stream differs from that of `default_rng(seed)`. The user may have shuffled the rows with
    that, and the same permutation would sort them back into their groups.
    """
    seed = deepcopy(seed)
    source = seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed
    return np.random.default_rng(np.random.default_rng(source).integers(2**32, size=4))
