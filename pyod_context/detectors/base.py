"""The base classes of every detector, and the public methods that all detectors share.

`PyodConventions` adapts the methods that are inherited from PyOD. `Detector` adds fitting,
updating, explaining and exporting. It holds little logic: `fit` turns the parameters into a
`FitPlan`, the plan fits a `FittedState`, and the scoring methods pass their work to that state.
A subclass supplies the model by overriding `_fit_model`.
"""

import os
from abc import abstractmethod
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import timedelta
from numbers import Real
from typing import Any, Literal, Self
from weakref import WeakKeyDictionary, ref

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
from pyod_context.review.findings import findings_table, read_impact
from pyod_context.review.reasons import Reviewer
from pyod_context.review.report import Contents, Report, build_report
from pyod_context.storage import detectors
from pyod_context.storage.detectors import PlainPickle
from pyod_context.storage.files import Origin
from pyod_context.tables.frames import Name, Names, Table, as_frame, count_rows
from pyod_context.tables.time_formats import TimeFormat
from pyod_context.updating.experience import Experience
from pyod_context.updating.feedback import add_verdicts, with_verdicts
from pyod_context.updating.quarantine import parse_adapt_after
from pyod_context.updating.restating import without_verdicts
from pyod_context.updating.retraining import rescored
from pyod_context.updating.update import Update

_MIN_ROWS_FOR_GRAPH = 2**13
"""The smallest table that is scored through the model's graph.

NumPy takes about as long to score this many rows as it takes to record the graph.
"""

_CALLS_TO_COMPILE = 2**8
"""The number of small tables after which a model's formulas are compiled.

NumPy's overhead on this many calls is about the time that the compiler takes.
"""

_SMALL_CALLS: WeakKeyDictionary[Any, tuple[ref[FittedState], float, int]] = WeakKeyDictionary()
"""Each detector's latest state and threshold, and how many small tables it has scored with them."""


class PyodConventions(BaseDetector):
    """PyOD's inherited methods, adapted to every form of `contamination` and to large tables.

    PyOD does arithmetic on `contamination`, or takes any value but a float for a PyThresh object,
    so "auto" and "max" would fail. These methods use the fitted `threshold_` and `contamination_`.
    """

    # Use scikit-learn's version, because PyOD's edits the global warning filters.
    get_params = BaseEstimator.get_params

    def predict(self, X: Table, return_confidence: bool = False) -> Any:
        """Label each row as an anomaly (1) or as normal (0).

        Parameters
        ----------
        X : table
            The rows, with the columns that were used in training.
        return_confidence : bool, default False
            Whether to also return the result of `predict_confidence`.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
            1 where `decision_function` is above `threshold_`, and 0 elsewhere.
        confidence : ndarray of shape (n_rows,)
            Returned only if `return_confidence` is True.

        Notes
        -----
        With `time`, the rules of `decision_function` say which earlier events a row is judged by.
        """
        scores = self.decision_function(X)
        labels = (scores > self.threshold_).astype(int)
        return (labels, self._confidence(scores)) if return_confidence else labels

    def predict_proba(
        self, X: Table, method: str = "linear", return_confidence: bool = False
    ) -> Any:
        """Map each row's score to the range from 0 to 1, as PyOD does.

        Parameters
        ----------
        X : table
            The rows, with the columns that were used in training.
        method : {"linear", "unify"}, default "linear"
            "linear" scales the scores between the lowest and the highest training score. "unify"
            standardises them by the training scores, and applies the Gaussian error function.
        return_confidence : bool, default False
            Whether to also return the result of `predict_confidence`.

        Returns
        -------
        probabilities : ndarray of shape (n_rows, 2)
            The columns are for normal and anomalous, and add up to 1.
        confidence : ndarray of shape (n_rows,)
            Returned only if `return_confidence` is True.

        Raises
        ------
        ValueError
            If `method` is unknown.

        Notes
        -----
        These are rescaled scores, and not calibrated probabilities of an anomaly.
        """
        if method not in ("linear", "unify"):
            raise ValueError(f"method must be 'linear' or 'unify', got {method!r}.")
        scores = self.decision_function(X)
        training = self.decision_scores_
        linear = ((scores - training.min()) / (np.ptp(training) or 1)).clip(0, 1)
        anomalous = linear if method == "linear" else self._unify_scores(scores)
        probabilities = np.column_stack([1 - anomalous, anomalous])
        return (probabilities, self._confidence(scores)) if return_confidence else probabilities

    def predict_confidence(self, X: Table) -> np.ndarray:
        """Estimate how likely each label is to stay the same with another training sample.

        This is the example-wise confidence of Perini et al., as in PyOD.

        Parameters
        ----------
        X : table
            The rows, with the columns that were used in training.

        Returns
        -------
        ndarray of shape (n_rows,)
            The confidence in each row's label, from 0 to 1.
        """
        return self._confidence(self.decision_function(X))

    def predict_with_rejection(self, X: Table, *args: Any, **kwargs: Any) -> Any:
        """Label each row as `predict` does, but give -2 to rows too near the threshold to tell.

        Parameters
        ----------
        X : table
            The rows, with the columns that were used in training.
        *args, **kwargs
            Passed to PyOD's method of this name: `T=32`, `return_stats=False`, `delta=0.1`,
            `c_fp=1`, `c_fn=1` and `c_r=-1`. A higher `T` rejects more rows. The last four are
            described in `compute_rejection_stats`.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
            1 for an anomaly, 0 for a normal row, and -2 for a rejected one.
        statistics : sequence of float
            The result of `compute_rejection_stats`. Returned only if `return_stats` is True.

        Notes
        -----
        As in PyOD, this sets the attribute `rejection_threshold_`.
        """
        proxy = self._with_numeric_contamination()
        # PyOD asks for the scores twice.
        scores = self.decision_function(X)
        proxy.decision_function = lambda _: scores
        result = BaseDetector.predict_with_rejection(proxy, X, *args, **kwargs)
        self.rejection_threshold_ = proxy.rejection_threshold_
        return result

    def compute_rejection_stats(self, *args: Any, **kwargs: Any) -> tuple[float, float, float]:
        """Estimate how many rows `predict_with_rejection` rejects, and at what cost.

        Parameters
        ----------
        *args, **kwargs
            Passed to PyOD's method of this name: `T=32`, `delta=0.1`, `c_fp=1`, `c_fn=1`, `c_r=-1`
            and `verbose=False`. The bound on the rate holds with probability `1 - delta`. `c_fp`,
            `c_fn` and `c_r` are the costs of a false positive, a false negative and a rejection.
            A negative `c_r` stands for `contamination_`.

        Returns
        -------
        expected_rejection_rate : float
            The expected share of rejected rows.
        max_rejection_rate : float
            An upper bound on that share.
        max_cost : float
            An upper bound on the cost.
        """
        return BaseDetector.compute_rejection_stats(
            self._with_numeric_contamination(), *args, **kwargs
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @staticmethod
    def _pyod_attributes(
        scores: np.ndarray, threshold: float, share: float | None
    ) -> dict[str, Any]:
        """Return the attributes that PyOD's methods and ensembles read from a fitted detector.

        `share` is the contamination that was asked for, if that is a number.
        """
        labels = (scores > threshold).astype(int)
        return {
            "decision_scores_": scores,
            "threshold_": threshold,
            "labels_": labels,
            # PyOD's confidence needs int(rows * contamination) to be 1 or more.
            "contamination_": max(share or float(labels.mean()), 1.5 / len(scores)),
            "_classes": 2,
            "_mu": scores.mean(),
            "_sigma": scores.std(),
        }

    def _with_numeric_contamination(self) -> BaseDetector:
        """Return a shallow copy whose `contamination` is a number, for PyOD's own methods."""
        proxy = object.__new__(type(self))
        proxy.__dict__.update(vars(self))
        # PyOD's formulas hold only for shares that it would accept.
        proxy.contamination = min(getattr(self, "contamination_", 0.5), 0.5)
        return proxy

    def _confidence(self, scores: np.ndarray) -> np.ndarray:
        """Return Perini et al.'s example-wise confidence in the labels of these scores.

        PyOD compares each score with every training score. Sorting gives the same far sooner.
        """
        n = len(self.decision_scores_)
        n_below = np.searchsorted(np.sort(self.decision_scores_), scores, side="right")
        ranks, inverse = np.unique(n_below, return_inverse=True)
        anomalous = 1 - binom.cdf(n - int(n * self.contamination_), n, (1 + ranks) / (2 + n))
        return np.where(scores > self.threshold_, anomalous[inverse], 1 - anomalous[inverse])


@dataclass(kw_only=True, eq=False, repr=False)
class Detector(PlainPickle, PyodConventions):
    """The base class of all detectors. It has no context until `ContextualDetector` adds one.

    The public fields are constructor parameters, which `docstrings.py` describes.
    """

    contamination: Contamination = 0.1
    categorical: Names = None
    numeric: Names = None
    ignore: Names = None
    text: Names = None
    time_format: TimeFormat = None
    calibration: Method = "held_out"
    adapt_after: int | str | timedelta | None = None
    random_state: int | np.random.RandomState | np.random.Generator | None = None

    # Everything that scoring and export need. It exists only after a fit.
    _state: FittedState = field(init=False)
    # The `contamination` in force, which `recalibrate` may have replaced.
    _rule: Contamination = field(init=False)
    # The sample of rows and the verdicts that updates need. Release 0.1.0 kept none.
    _experience: Experience | None = field(init=False, default=None)
    # The parameters that `partial_fit` cannot change, as they were at the fit.
    _roles: dict[str, str] | None = field(init=False, default=None)
    # The file that was last loaded or saved, to notice if another job writes it.
    _origin: Origin | None = field(init=False, default=None)
    # For the command line: the digests of the data files learned, and the flags that read them.
    _files: tuple[str, ...] = field(init=False, default=())
    _reading: dict[str, Any] | None = field(init=False, default=None)

    def fit(self, X: Table, y: object = None, *, validation: Table | None = None) -> Self:
        """Learn what is normal from a table, and set the threshold.

        Parameters
        ----------
        X : table, path or Arrow stream
            The training rows, 10 or more. They need not be free of anomalies. A *table* is a
            pandas, Polars or Arrow table, a 2-D array, a SciPy sparse matrix, or a list of rows or
            dicts. For data larger than memory, pass the path of a Parquet file or folder, a
            `pyarrow.dataset` or a record batch reader.
        y : None
            Ignored. To learn from labels, use `feedback`.
        validation : table, optional
            Clean rows on which to choose the context and to calibrate. By default, rows of `X` are
            held out for that.

        Returns
        -------
        self
            The fitted detector. If the call raises, the detector stays as it was.

        Raises
        ------
        ValueError
            If a parameter is invalid, there are too few rows, or a column cannot be read without
            a hint such as `time_format`.
        RuntimeError
            If `device` names a GPU that torch cannot use.

        Notes
        -----
        The kind of each column is inferred once, here, and `columns_` shows the result.

        **Events.** With `time`, the fit chooses the history signals that the log supports, with
        their time spans and seasons. Updates keep those, so train on a few typical weeks if you
        can. Rows in a burst of twelve times the usual peak are flagged in addition to
        `contamination`, so that one flood does not set the threshold. A few rows that seem
        misdated (see "stray times" in `partial_fit`) are left out of the history, with a warning.

        **Data larger than memory.** From a path or a stream, at most 1,048,576 rows are held in
        memory, and fewer if they are wide. A table within that limit is fitted as usual. Of a
        larger one, every row enters the statistics of the contexts and the history, while a random
        sample trains the model and sets the threshold. `decision_scores_` and `labels_` then
        describe that sample. Memory grows with the number of contexts and their distinct values.
        The rows are read twice, and with `time` a third time, to be sorted in the temporary
        folder. A record batch reader is first copied there. For Spark, see `fit_spark`.

        **Pipelines.** A scikit-learn `Pipeline` transforms `validation` only if it has
        `transform_input=["validation"]`. There is a warning if the validation rows are clearly on
        another scale than `X`.

        Examples
        --------
        >>> from pyod_context import CWAE
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", random_state=0).fit(payments)
        >>> detector.columns_[["user", "time", "amount"]].tolist()
        ['category', 'datetime', 'number']
        """
        self._check_parameters()
        plan = self._plan()
        rng = _independent_generator(self.random_state)
        is_verbose = bool(getattr(self, "verbose", 0))
        with opened(X, is_verbose) as source:
            if source:
                fit = fit_source(plan, source, validation, rng)
            else:
                fit = plan.fit(X, validation, rng)
        fitted = self._fitted_attributes(fit, self.contamination)
        fitted |= {
            "_rule": self.contamination,
            "_roles": roles_of(self),
            "_files": (),
            "_reading": None,
        }
        # Drop the public attributes of any earlier fit, since this one may not set them all.
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | fitted
        return self

    def partial_fit(self, X: Table, y: object = None) -> Self:
        """Learn further rows, including new categories, contexts and entities.

        On an unfitted detector, this is the same as `fit`. Score the rows before you learn them,
        because a learned row makes itself look normal.

        Parameters
        ----------
        X : table
            The new rows. With `time`, make successive calls in order of time.
        y : None
            Ignored. To learn from labels, use `feedback`.

        Returns
        -------
        self
            The updated detector. If the call raises, the detector stays as it was.

        Raises
        ------
        ValueError
            If `context`, `time`, `time_format`, `calibration` or any parameter that names columns
            has changed since the fit, or if release 0.1.0 fitted the detector.

        Notes
        -----
        **What an update changes.**

        - The counts and averages of each context include the new rows at once.
        - With `time`, the history moves on to the last of the new events.
        - The threshold is set again on about the latest 50,000 rows, to flag the same share. An
          actor with far too many flagged rows cannot raise it. To change the share, use
          `recalibrate`.
        - The network or forest is trained again once the rows have grown by a twelfth or by half
          the size of the kept sample, or once a context that it knows has changed its habits. That
          update takes as long as a fit on the sample. Other changed parameters apply from then on.
        - The kinds of the columns, and the choice, spans and calibration of the history signals,
          stay as the first fit found them.

        The detector keeps a random sample that favours recent rows. It has at most 131,072 rows,
        and fewer if there are over 16 columns. Once the rows outgrow it, the choice of context is
        final. The cost of an update therefore does not grow with the rows learned so far.

        **Flagged rows are quarantined**: they wait, unlearned, for `adapt_after`. If an actor has
        far too many flagged rows in one update, its other rows of that update wait too. After the
        wait, the flagged rows of each actor are treated in one of these ways:

        - If they came in each third of the wait, far more often than by chance, the actor has a
          new habit. They are learned, and its older rows lose half of their weight or more.
        - If they are far too many, but did not come throughout the wait, they are an incident, and
          are never learned.
        - If they are as few as `contamination` expects, they are learned. Otherwise the tails of
          the distribution would grow thinner with each update. Those that are not among the oddest
          1% do not wait at all.
        - If they are three or more, and most of a new actor's rows, they are its habit. They are
          learned at once, unless they came in a burst or lie far beyond everyone's range.
        - If most actors have them in the last rows of an update, they are a shared change, such as
          a new year in a column of years. They are learned at once, unless their numbers lie far
          beyond the usual range, as with a mistaken unit.

        An attack that lasts through the whole wait is learned as a habit, so set `adapt_after`
        above the time that your verdicts take. A verdict from `feedback` ends the wait: a
        dismissed row is learned at the next update, and a confirmed one never. A pause in all
        events does not count towards the wait.

        **Rows that were learned before** are left out, with a warning, so exports may overlap and
        a job may run twice. A row is recognised by the cells that the model reads. Equal rows
        within one table are all learned.

        - With `time`, or a datetime column that says when each row happened, the latest 524,288
          rows are recognised one by one. With `time`, any older event counts as learned, as do all
          events up to the end of a fit on data larger than memory. Where many rows are equal, a
          match needs an ID, or a whole period that is repeated.
        - In any table, a repeat of one of the last 500 tables, or of its new part, is recognised
          if it has the same order and about 15 rows or more.

        **Rows with stray times** are not learned, with a warning. A *stray* is a row that seems
        misdated, such as one of 2062 in a log of 2026. In general, strays are a few rows beyond a
        gap that is longer than a day, and than twice the third longest gap in training. "A few"
        means up to five rows after a gap of a week, or else at most a fifth of the call and 2% of
        the rows that the gap would usually hold. In a stream, and in an update that continues from
        the last one, any few rows beyond such a gap are strays. Where times are plain numbers, an
        eighth of the training period stands for a day.

        More rows beyond a gap are taken for a log that resumes. An update that leaps over more
        than 25 days gives a warning. If an update in the next 25 days goes back to before the
        leap, the updates since the leap are undone, with a warning. Pass them again if they were
        right.

        Examples
        --------
        >>> from pyod_context import CWAE
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", random_state=0).fit(payments[:800])
        >>> today = payments[800:]
        >>> labels = detector.predict(today)
        >>> detector = detector.partial_fit(today)
        """
        if not hasattr(self, "_state"):
            return self.fit(X)
        self._check_parameters()
        check_roles(self, self._roles)
        rate = min(self.contamination_, 0.5)  # NPSAE's published rule may flag every row.
        update = Update(self._plan(), self.adapt_after, self.threshold_, rate)
        experience = self._require_experience("be updated")
        fit = update(self._state, experience, X)
        if fit:
            is_same_model = fit.experience.trained_at == experience.trained_at
            previous = self._state if is_same_model else None
            self.__dict__.update(self._fitted_attributes(fit, self.contamination_, previous))
        return self

    def feedback(self, X: Table, verdicts: ArrayLike) -> Self:
        """Learn from rows that an analyst has confirmed as anomalies or dismissed as normal.

        Parameters
        ----------
        X : table
            The reviewed rows, which may be days old. With `time`, include the unreviewed rows of
            the same period if you have them, because they show what came before each event.
        verdicts : array-like of shape (n_rows,)
            For each row: 1 for an anomaly, 0 for a normal row, or NaN if it is unknown.

        Returns
        -------
        self
            The updated detector. If the call raises, the detector stays as it was.

        Raises
        ------
        ValueError
            If `verdicts` has the wrong length or any other value, if it is a Series with the index
            of `X` in another order, or if release 0.1.0 fitted the detector.

        Notes
        -----
        Verdicts accumulate over calls, and about the latest million are kept. A later verdict on a
        row replaces the earlier one. A row is recognised by the cells that the model reads. One
        that seems misdated (see "stray times" in `partial_fit`) is given the time of the nearest
        other row, with a warning. Verdicts have four effects:

        - Three or more dismissed alarms that are odd in the same column, and more alike than
          chance explains, define a kind of false alarm. There are at most 64 kinds. The odd cells
          of such rows are excused, but the rows are still flagged for anything else. The exception
          is `CADI.from_paper()`, whose scores saturate.
        - Dismissed bursts raise the usual rate of their actor.
        - If confirmed anomalies share a category, such as a terminal, its rows score higher,
          above all if the score had missed those anomalies. With `time`, this fades.
        - Once there are ten verdicts of each class, a small classifier also scores the rows. It is
          used only as far as it beats the score on held-out verdicts. It cannot clear a flagged row
          that is among the oddest 1%, so a kind of anomaly that was never labelled stays flagged.

        Verdicts do not move `threshold_`. Rows that resemble confirmed anomalies are flagged in
        addition to the share in `contamination`. A dismissed row that an update has learned stays
        in the statistics of its context, even if a later verdict confirms it.

        Examples
        --------
        >>> import numpy as np
        >>> from pyod_context import CWAE
        >>> from pyod_context.datasets import make_payments
        >>> payments, is_fraud = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", random_state=0).fit(payments[:800])
        >>> today = payments[800:]
        >>> is_reviewed = detector.predict(today) == 1
        >>> detector = detector.feedback(today, np.where(is_reviewed, is_fraud[800:], np.nan))
        """
        experience = self._require_experience("take verdicts")
        learned = add_verdicts(self._state, experience, X, verdicts, self.threshold_)
        self._state, self._experience = learned
        return self

    def recalibrate(
        self, X: Table | None = None, contamination: Contamination | None = None
    ) -> Self:
        """Calibrate the scores again, or set a new threshold, without training.

        Parameters
        ----------
        X : table, optional
            Ten or more rows on which to calibrate each context. Use rows that the detector has not
            learned, because learned rows score too low. `decision_scores_` and `labels_` then
            describe these rows. By default, the calibration stays as it is.
        contamination : float, "auto", "max" or PyThresh object, optional
            The new rule for the threshold, as in the constructor. By default, the rule in force.

        Returns
        -------
        self
            The recalibrated detector. If the call raises, the detector stays as it was.

        Raises
        ------
        ValueError
            If `contamination` is invalid, or `X` has too few rows.

        Notes
        -----
        Contexts that do not appear in `X` keep their old calibration.

        Both changes last through `partial_fit`. Rows from before `X` stop counting towards the
        threshold. `X` calibrates the model again whenever it is retrained, until later rows have
        taken its place. The constructor's `contamination` is not changed, so `fit` goes back to it.

        Examples
        --------
        >>> from pyod_context import CWAE
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", random_state=0).fit(payments[:800])
        >>> detector.recalibrate(payments[800:], contamination=0.02).contamination_
        0.02
        """
        state = without_verdicts(self._fitted_state())
        scores = self.decision_scores_
        experience = self._experience
        old_scorer = state.scorer
        rule = self._rule if contamination is None else contamination
        check_contamination(rule)
        if X is not None:
            state, scores = recalibrate(state, encode_to_calibrate(state.schema, X, "X"))
            if state.history:
                judged = judge(state.history, state.schema, X, scores)
                state = thresholded_on(state, judged)
                scores = judged.scores
            if experience:
                reservoir = rescored(experience.reservoir, old_scorer, state.scorer)
                experience = replace(experience, reservoir=reservoir).calibrated_on(state, X)
        is_unchanged = X is None and rule == self._rule
        previous = self._state if is_unchanged else None
        fitted = self._threshold_attributes(state, scores, experience, rule, previous)
        self.__dict__.update(fitted, _rule=rule)
        return self

    def decision_function(self, X: Table) -> np.ndarray:
        """Return the anomaly score of each row. Higher is more anomalous.

        Scores are on one scale across contexts, unless `calibration` is None. Scoring never changes
        the detector.

        Parameters
        ----------
        X : table
            The rows to score. Columns are matched by name, in any order, and extra ones are
            ignored. If this table or the training table has no names, they are matched by position.

        Returns
        -------
        ndarray of shape (n_rows,)
            The scores, in the order of the rows.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If the detector has not been fitted.
        ValueError
            If a column is missing or repeated, or is written in another format than in training.

        Notes
        -----
        A table of 8,192 rows or more is scored through the graph that `to_onnx` would write, on all
        cores. That graph is compiled, which takes about a second, for a table of 65,536 rows or
        more, and after many smaller ones. This may change a score's sixth digit. Rows near the
        threshold are scored as in a small table, so without `time` they keep their labels. After
        256 calls with small tables, their formulas are compiled too, but in full precision.

        Without `time`, the score of a row depends on that row alone. With `time`, it also depends
        on the history at the end of training and on the earlier events in `X`, but not on earlier
        calls. To remember events between calls, use `OnnxDetector.stream` or `partial_fit`. These
        rules hold for events in every method that scores:

        - Rows may come in any order. They are sorted by time, and equal times keep their order. A
          later event never changes the score of an earlier one.
        - A row with a missing time has no history, and is not counted in any. A row with a missing
          actor is treated so for that actor.
        - Rows from the training period, including its very last time, are a replay. They see each
          other but not the remembered history, so nothing is counted twice. If your times are only
          dates, end training with a complete day. If they are row counts, never restart the count.
        - Gaps are measured in real time, across any change of clocks. A time without a zone is
          read in the zone of training, and in a repeated hour as the first of the two. If training
          had no zone, times are taken as written, so prefer UTC.
        - Daily and weekly seasons follow the wall clock. Use UTC for readings that follow the sun,
          or a change of clocks shifts them by an hour.
        - A pause in all events does not count as any actor's silence. A pause is a gap of over
          twice the third longest in training, or the time from the last learned event to the next.

        Examples
        --------
        >>> from pyod_context import CWAE
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", random_state=0).fit(payments[:800])
        >>> today = payments[800:]
        >>> usual = detector.decision_function(today)
        >>> inflated = detector.decision_function(today.assign(amount=today["amount"] * 1_000))
        >>> bool(inflated.mean() > detector.threshold_ > usual.mean())
        True
        """
        return self._reviewer_for(X).scores(X)

    def raw_score(self, X: Table) -> np.ndarray:
        """Return the score of each row before calibration, history and verdicts.

        Parameters
        ----------
        X : table
            The rows, with the columns that were used in training.

        Returns
        -------
        ndarray of shape (n_rows,)
            The raw scores, in the units of `context_thresholds_`. They include what unseen or
            unreadable cells add.
        """
        return self._reviewer_for(X, is_raw=True).scores(X)

    def explain(self, X: Table) -> pd.DataFrame:
        """Return how surprising each cell is, and what each history signal adds.

        Parameters
        ----------
        X : table
            The rows, with the columns that were used in training.

        Returns
        -------
        pandas.DataFrame
            The contributions, with the index of `X`. Higher is more surprising, and a typical cell
            is near 0. There is a column for each scored column and, with `time`, for each history
            signal, such as `user: rate`. After `feedback` there may be the columns
            `verdicts: confirmed` and `verdicts: dismissed`.

        Notes
        -----
        The contributions do not add up to the score. Those of `score_parts` do.

        A named context is not scored, so it has no column. With `time`, neither has a counter or a
        number that *wanders*: one whose late training values lie far from its early ones. Only the
        signals of readings judge those, and their missing cells are not flagged.

        A *signal* measures the recent behaviour of an actor, such as a user, and the fit chooses
        among those below. A *pair* is two actors, or the first actor and one of the three other
        categories that have the most values.

        - `rate`: an actor or a pair has more events than usual. "Usual" is the actor's own
          peak in training, without incidents, or that of all actors for a new one. A rise that
          takes an eighth of the training period or longer is not a burst.
        - `schedule`: an actor has more events than usual for this point of the day, the month or
          its cycle.
        - `volume`: a short-lived actor, such as a session, has many events or partners in total.
        - `first`: a pair occurs for the first time.
        - `newcomer`: a new actor appears, in a log where new actors have under 1% of the events.
        - `repeat`: the first actor repeats an ID, such as an invoice number. The ID is the first
          left-out column of unique single words that are not row numbers. A table to score need
          not have that column, and naming it in `ignore` turns the signal off.
        - `order`: a category is unlikely after the actor's last two values.
        - `streak`: a row is somewhat odd, and so were the first actor's recent rows.
        - `pace`: the first actor's events have lately come far more slowly than usual, or it
          returns after a long silence. If it keeps to a period, an event that is too soon counts.
        - `shift`: the recent mean of a periodic actor's readings is off its seasonal level.
        - `forecast`: a reading is far from what the actor's last readings predict.
        - `roughness`: a reading has lately been far more erratic than usual, or far steadier.

        Examples
        --------
        >>> from pyod_context import CWAE
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", random_state=0).fit(payments[:800])
        >>> inflated = payments[800:].assign(amount=1e6)
        >>> detector.explain(inflated).mean().idxmax()
        'amount'
        """
        return self._reviewer_for(X).review(X).explain()

    def score_parts(self, X: Table) -> pd.DataFrame:
        """Split the score of each row into named parts that add up to `decision_function`.

        Parameters
        ----------
        X : table
            The rows, with the columns that were used in training.

        Returns
        -------
        pandas.DataFrame
            The parts, with the index of `X`. It has those of these columns that apply:

            - One for each scored column: its contribution to the raw score. Where the raw score is
              not a sum of contributions, as in a forest, `detector: raw score` replaces them.
            - `never seen`: what a new, unreadable or out-of-range cell adds. `explain` includes
              this in that cell's contribution. For an odd training row, it also has what the row
              would gain from its own counts.
            - `calibration: location`: the shift for the row's context.
            - `calibration: scale`: what converting the raw score to the common scale adds.
            - `context: rarity`: how rare the row's context is, if "auto" chose the column.
            - `verdicts: confirmed` and `verdicts: dismissed`: what `feedback` adds and takes away.
            - One for each history signal, such as `user: rate`, in the units of the score.

        Examples
        --------
        >>> import numpy as np
        >>> from pyod_context import CWAE
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", random_state=0).fit(payments[:800])
        >>> today = payments[800:]
        >>> total = detector.score_parts(today).sum(axis=1)
        >>> np.allclose(total, detector.decision_function(today), atol=1e-3)
        True
        """
        return self._reviewer_for(X).review(X).score_parts()

    def reasons(self, X: Table, top: int = 3) -> pd.DataFrame:
        """List the most surprising cells and signals of each row, with what was expected.

        Parameters
        ----------
        X : table
            The rows to explain. With `time`, pass all events of the period and filter the result,
            because the recent past of an event is in the other rows.
        top : int, default 3
            The most reasons to give for one row.

        Returns
        -------
        pandas.DataFrame
            A row for each reason, with the strongest first for each row of `X`. The columns are:

            - `row`: the index label in `X`.
            - `column`: the name of the column or the signal.
            - `value`: the cell, or for a signal a description of what happened.
            - `expected`: the usual values, in words. It is "depends on the rest of the row" if
              the cell is among them.
            - `given`: the context column that `expected` is conditioned on, or None for all rows.
            - `contribution`: as in `explain`.

        Raises
        ------
        ValueError
            If `top` is below 1.

        Notes
        -----
        Rows get reasons whether or not they are flagged. A column of weight 0 is never a reason,
        and a signal is one only where it adds to the score. Likeness to dismissed alarms is listed
        too, and ranks by how much it lowers the score.

        A count such as "41 events in a minute" is exact. It says "at least" if the period reaches
        back before `X`. If most of the events came before `X`, only a decayed count is known, and
        the reason reads "about 20 events lately".

        Examples
        --------
        >>> from pyod_context import CWAE
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", random_state=0).fit(payments[:800])
        >>> inflated = payments[800:801].assign(amount=1e6)
        >>> detector.reasons(inflated, top=1)[["row", "column", "value"]].values.tolist()
        [[800, 'amount', 1000000.0]]
        """
        return self._reviewer_for(X).review(X).reasons(top)

    def findings(self, X: Table, *, impact: Name | None = None) -> pd.DataFrame:
        """Group the flagged rows by their cause, and rank the groups as a queue to review.

        Parameters
        ----------
        X : table
            The rows. They may be the training table itself.
        impact : column, optional
            A column of amounts in `X`. Findings are then ranked by how odd and how large they are
            together. The model need not use the column.

        Returns
        -------
        pandas.DataFrame
            A row for each finding, the most important first. The columns are:

            - `score`: that of its oddest row, less any cause that another finding covers.
            - `impact`: the sum of its rows' absolute amounts, if `impact` is given.
            - `n_rows` and `rows`: how many rows it has, and a list of their index labels, the most
              important first.
            - `reason`: one or two sentences that can be checked against those rows.

        Raises
        ------
        ValueError
            If the `impact` column is missing or not numeric.

        Notes
        -----
        A value, a message template or a shift that is odd for three actors or more is one finding.
        So are one actor's rows that are odd in the same column, and the events of one burst. Every
        flagged row is in a finding. A row that would be flagged even without its finding's cause is
        also listed under its other one.

        With `impact`, the rank is by the sum of each row's amount times a weight, which is
        1 / (1 + exp(`threshold_` + 4 - score)).

        Examples
        --------
        >>> from pyod_context import CWAE
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> payments.loc[7, "amount"] = 1e6
        >>> detector = CWAE(context="user", random_state=0).fit(payments)
        >>> detector.findings(payments, impact="amount")["rows"][0][0]
        7
        """
        return findings_table(self._reviewer_for(X).review(X), self.threshold_, X, impact)

    def report(self, X: Table, *, impact: Name | None = None, show: Names = None) -> Report:
        """Return the top fifty `findings` as a page on which they can be checked and marked.

        Parameters
        ----------
        X : table
            The rows. They may be the training table itself.
        impact : column, optional
            A column of amounts to rank by, as for `findings`.
        show : column or list of columns, optional
            Further columns of `X` to show. Those named in `ignore`, and those that training did not
            have, are otherwise left out.

        Returns
        -------
        Report
            The page. It shows itself in a notebook, and its `save` writes one HTML file.

        Raises
        ------
        ValueError
            If `X` has no rows, or if a named column is missing.
        """
        drift = self.drift(X) if self._fitted_state() and self._experience else None
        contents = Contents("this table", type(self).__name__, drift, impact, show)
        review, table = self._reviewer_for(X).review(X), as_frame(X)
        amounts = read_impact(review, table, impact)
        return build_report(review, self.threshold_, table, amounts, contents)

    def drift(self, X: Table) -> pd.DataFrame:
        """Test whether each column is distributed as in the rows learned so far.

        Parameters
        ----------
        X : table
            The rows to compare. From a log, pass whole days, because a night differs from a day.

        Returns
        -------
        pandas.DataFrame
            A row for each column in use, indexed by its name. The columns are:

            - `distance`: the largest change in a share of rows, from 0 to 1. The shares are those
              of missing cells, new values, each common value, and numbers above a set of levels.
            - `drifted`: whether a change is both large enough to matter and unlikely to be chance.
            - `detail`: the change in words, such as "empty in 100% of rows, against 0%". It is
              empty if the column has not drifted.

        Raises
        ------
        ValueError
            If release 0.1.0 fitted the detector.

        Notes
        -----
        A change counts if Cohen's h is 0.2 or more, as from 50% to 60% of the rows, and the G
        statistic is 30 or more. So a few rows show only a gross change. In a log, a share may also
        vary as much as it did between the eighths of the training period, and values that come in
        runs need more rows.

        Columns are tested one at a time, so a change in how they go together is not found. A
        datetime drifts only by going missing. A lasting drift stops being reported once
        `partial_fit` has learned it.

        A number that creeps slowly for one actor may never be flagged. So `detail` also names the
        actors in `X` whose latest 20 learned values are over two mean absolute deviations from
        their first quarter. That needs 40 rows of the actor in the sample that the detector keeps.

        Examples
        --------
        >>> from pyod_context import CWAE
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", random_state=0).fit(payments[:800])
        >>> in_cents = payments[800:].assign(amount=payments["amount"] * 100)
        >>> bool(detector.drift(in_cents).loc["amount", "drifted"])
        True
        """
        self._require_experience("tell drift")  # Called only for the error that it may raise.
        return find_drift(self._profiles(), self._state.schema, X)

    def to_onnx(
        self,
        path: str | os.PathLike[str],
        *,
        inputs: Literal["raw", "encoded", "float32"] = "raw",
        sample: Table | None = None,
    ) -> None:
        """Write the fitted detector as one ONNX file, which includes its thresholds and history.

        Serve the file with `OnnxDetector`, or with ONNX Runtime in any language. It can score and
        explain, but it cannot learn. To keep a detector that can, use `save`.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        inputs : {"raw", "encoded", "float32"}, default "raw"
            What the graph takes. `OnnxDetector` serves all three forms.

            - "raw" takes text and numbers. Choose it for plain ONNX Runtime, and for forests on a
              CPU.
            - "encoded" takes category codes and numbers. Choose it for an NVIDIA GPU. Trees and
              per-context models are slower on a CPU in this form.
            - "float32" takes codes, and numbers that the client has reduced to float32. Choose it
              for WebGPU, and for other runtimes that lack fast float64.
        sample : table, optional
            Rows on which to check the graph against Python. By default, some training rows and
            synthetic ones are used.

        Raises
        ------
        ValueError
            If the graph fails the check, or the file would be larger than 2 GiB. Nothing is
            written then.

        Notes
        -----
        The graph's scores and contributions must match Python's to 1e-4, or to 1e-3 in the float32
        form. A model that cannot be expressed in ONNX is refused by name. The function
        `pyod_context.to_onnx` has the details, and also exports plain PyOD models.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> from pyod_context import CWAE, OnnxDetector
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", random_state=0).fit(payments)
        >>> with TemporaryDirectory() as folder:
        ...     detector.to_onnx(f"{folder}/model.onnx")
        ...     served = OnnxDetector(f"{folder}/model.onnx")
        >>> served.context_
        ('user',)
        """
        # Imported here, so that fitting and scoring do not load ONNX Runtime.
        from pyod_context.export.writer import to_onnx

        to_onnx(self, path, inputs=inputs, sample=sample)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the detector to a file, from which `pyod_context.load` restores it.

        The loaded detector can go on learning. The file is plain data, and holds no code.

        Parameters
        ----------
        path : str or path-like
            The file to write, in NumPy's `.npz` format.

        Raises
        ------
        TypeError
            If a `ContextWrapper` holds another model than IForest, KNN, LOF, PCA, HBOS, GMM, MCD,
            OCSVM, ECOD, COPOD, LODA or one from this package. Pickle such a detector instead.
        FileExistsError
            If the detector was loaded from this file or saved to it, and another job has written
            the file since.

        Notes
        -----
        The file is replaced whole or not at all, even if the process is killed. Every later
        release can open it. That also holds for a pickle of the detector, except that a wrapped
        model depends on its own library.

        A saved or pickled detector contains a sample of the training rows, and all rows that have
        verdicts. Protect it as you would the data.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> from pyod_context import CWAE, load
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", random_state=0).fit(payments)
        >>> with TemporaryDirectory() as folder:
        ...     detector.save(f"{folder}/detector.npz")
        ...     restored = load(f"{folder}/detector.npz")
        >>> restored.threshold_ == detector.threshold_
        True
        """
        check_is_fitted(self, "_state")
        detectors.save(self, path)

    @property
    def columns_(self) -> pd.Series:
        """How each training column was read, as a Series indexed by the column's name.

        The kinds are "category", "message", "number", "datetime", "position" and "left out". A
        position is a number that orders events, and is not scored.
        """
        return self._fitted_state().schema.describe()

    @property
    def context_thresholds_(self) -> pd.DataFrame:
        """The threshold of each group of rows that is calibrated together, as a DataFrame.

        The columns are the group's context values, its `n_rows`, and the `threshold` on `raw_score`
        at which its rows reach `threshold_`.
        """
        return self._fitted_state().context_thresholds(self.threshold_)

    @abstractmethod
    def _fit_model(self, training: Training) -> FittedModel:
        """Fit this detector's model of a single row. The `FitPlan` calls it."""

    def _n_counted(self, features: Features) -> int:
        """Return how many context columns (`Rows.groups`) the model needs category counts for."""
        return len(features.groups)

    def _plan(self) -> FitPlan:
        """Return the plan of a fit with these parameters. Subclasses add their own to it."""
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
        """Return the settings for `contamination="auto"`."""
        return HistogramRule()

    def _check_parameters(self) -> None:
        """Raise if a parameter is invalid. Subclasses add their own checks."""
        check_contamination(self.contamination)
        check_choice("calibration", self.calibration, ("held_out", "max", None))
        parse_adapt_after(self.adapt_after, is_dated=getattr(self, "time", None) is not None)

    def _loaded(self) -> None:
        """Record the parameters that updates may not change, if the loaded file lacks them."""
        if hasattr(self, "_state") and not self._roles:
            self._roles = roles_of(self)

    def _fitted_state(self) -> FittedState:
        """Return the fitted state, or raise scikit-learn's NotFittedError."""
        if not hasattr(self, "_state"):  # scikit-learn's own test is slow.
            check_is_fitted(self, "_state")
        return self._state

    def _reviewer_for(self, X: Table, *, is_raw: bool = False) -> Reviewer:
        """Return the reviewer whose engine suits the size of `X`, for final or for raw scores."""
        state = self._fitted_state()
        n_rows = count_rows(X)
        is_small = n_rows < _MIN_ROWS_FOR_GRAPH
        if is_small and self._count_small_call() <= _CALLS_TO_COMPILE:
            return (state.uncalibrated if is_raw else state).reviewer
        # Imported here, so that small jobs do not load the exporter.
        from pyod_context.export import in_memory

        if is_small:
            return in_memory.float64_reviewer(self, is_raw=is_raw)
        return in_memory.graph_reviewer(self, n_rows, is_raw=is_raw)

    def _count_small_call(self) -> int:
        """Count a small table, and return how many there have been since the model last changed."""
        state, threshold, n_calls = _SMALL_CALLS.get(self, (None, None, 0))
        is_unchanged = state is not None and state() is self._state and threshold == self.threshold_
        n_calls = n_calls + 1 if is_unchanged else 1
        _SMALL_CALLS[self] = ref(self._state), self.threshold_, n_calls
        return n_calls

    def _require_experience(self, purpose: str) -> Experience:
        """Return the rows and verdicts kept for updates, or raise an error that names `purpose`."""
        check_is_fitted(self, "_state")
        if self._experience is None:
            raise ValueError(
                f"This detector was fitted by an older release, which kept too little for it to "
                f"{purpose}. It still scores and exports. Fit it again."
            )
        return self._experience

    def _profiles(self) -> tuple[Profile, ...]:
        """Return the distribution of each column in the kept sample, for `drift`."""
        experience = self._experience
        return fit_profiles(self._state.scorer.features, experience.sample) if experience else ()

    def _fitted_attributes(
        self, fit: Fit, rule: Contamination, previous: FittedState | None = None
    ) -> dict:
        """Return the attributes to set after a fit or an update, without setting any."""
        state, scores, experience = fit
        names = state.schema.names
        fitted = self._threshold_attributes(state, scores, experience, rule, previous)
        fitted |= {"context_": state.scorer.features.context, "n_features_in_": len(names)}
        if all(isinstance(name, str) for name in names):
            fitted["feature_names_in_"] = np.array(names, object)
        return fitted

    def _threshold_attributes(
        self,
        state: FittedState,
        scores: np.ndarray,
        experience: Experience | None,
        rule: Contamination,
        previous: FittedState | None = None,
    ) -> dict:
        """Find the threshold by `rule`, and return the attributes that depend on it.

        `state` must have no verdicts applied. They are applied here, because their effect is
        measured from the threshold. `previous` is an earlier state with the same model, if there
        is one, from which what the verdicts taught can be reused.
        """
        threshold = fit_threshold(state, scores, rule, self._histogram_rule())
        share = float(rule) if isinstance(rule, Real) else None
        if experience:
            state = with_verdicts(state, experience, threshold, previous)
        pyod_attributes = self._pyod_attributes(scores, threshold, share)
        return {"_state": state, "_experience": experience} | pyod_attributes


def _independent_generator(
    seed: int | np.random.RandomState | np.random.Generator | None,
) -> np.random.Generator:
    """Return a new generator derived from `seed`, without advancing the caller's.

    Its stream differs from that of `default_rng(seed)`. The user may have shuffled the rows with
    that generator, and drawing the same permutation could sort them back into their groups.
    """
    seed = deepcopy(seed)
    source = seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed
    return np.random.default_rng(np.random.default_rng(source).integers(2**32, size=4))
