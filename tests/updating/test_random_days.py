"""Random days of a job that is fed badly and restarted often, beside a run on the clean log."""

import shutil
import tempfile
import warnings
from copy import copy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pyod_context import OnnxDetector, load
from pyod_context.history.registers import Count, Ever
from tests.support import assert_parity, make
from tests.updating.days import days, payments

FIRST_DAY = 20

FAULTS = st.fixed_dictionaries(
    {
        "n_again": st.sampled_from([0, 1, 30, 5_000]),
        "stray_days": st.lists(st.sampled_from([30, 365, 40_000]), max_size=2, unique=True),
        "is_sent_twice": st.booleans(),
    }
)


@cache
def fitted():
    detector = make("CADI", time="time", contamination=0.02, adapt_after="2D", n_estimators=5)
    return detector.fit(days(0, FIRST_DAY))


def spoiled(rows, earlier, n_again, stray_days, is_sent_twice):
    """The deliveries of some new rows, with the end of the `earlier` ones, and misdated copies."""
    strays = (rows[-1:].assign(time=rows["time"].max() + pd.Timedelta(days=n)) for n in stray_days)
    delivery = pd.concat([rows, earlier.sort_values("time").tail(n_again), *strays])
    return [delivery] * (1 + is_sent_twice)


class Job(RuleBasedStateMachine):
    """`detector` and `stream` are fed badly. `plain` is not, and is never saved."""

    def __init__(self):
        super().__init__()
        self.folder, self.day = Path(tempfile.mkdtemp()), FIRST_DAY
        self.detector, self.plain = copy(fitted()), copy(fitted())
        self.learned = days(0, FIRST_DAY)
        self.scored = self.evaluation_mask = self.delayed = self.learned[:0]
        self.first = self.served = self.export()
        self.stream = self.served.stream()

    def teardown(self):
        shutil.rmtree(self.folder)

    def export(self):
        self.detector.to_onnx(self.folder / "model.onnx")
        return OnnxDetector(self.folder / "model.onnx", "cpu")

    @rule(faults=FAULTS, n_late=st.sampled_from([0, 3]), visitor=st.sampled_from(["u0", "a", "b"]))
    def score(self, faults, n_late, visitor):
        """A day, but for a few rows that come with the next."""
        rows = pd.concat([days(self.day), payments(self.day, 4, user=visitor, amount=300)])
        rows, self.delayed = pd.concat([self.delayed, rows[n_late:]]), rows[:n_late]
        answers = [self.stream.decision_function(d) for d in spoiled(rows, self.scored, **faults)]
        assert_parity(answers[-1][: len(rows)], answers[0][: len(rows)])
        self.scored, self.evaluation_mask = (
            pd.concat([old, rows]) for old in (self.scored, self.evaluation_mask)
        )
        self.day += 1

    @precondition(lambda self: len(self.evaluation_mask))
    @rule(faults=FAULTS)
    def update(self, faults):
        for delivery in spoiled(self.evaluation_mask, self.learned, **faults):
            self.detector.partial_fit(delivery)
        self.plain.partial_fit(self.evaluation_mask)
        self.learned, self.evaluation_mask = (
            pd.concat([self.learned, self.evaluation_mask]),
            self.learned[:0],
        )

    @rule(is_confirmed=st.booleans(), n_times=st.integers(1, 2))
    def feedback(self, is_confirmed, n_times):
        rows = self.learned.nlargest(5, "amount")
        for detector in [self.plain] + [self.detector] * n_times:
            detector.feedback(rows, [is_confirmed] * 5)

    @rule()
    def save_and_load(self):
        self.detector.save(self.folder / "detector.npz")
        self.detector = load(self.folder / "detector.npz")

    @rule(takes_update=st.booleans())
    def restart(self, takes_update):
        self.stream.save(self.folder / "state.npz")
        self.served = self.export() if takes_update else self.served
        self.stream = self.served.stream(self.folder / "state.npz")

    @invariant()
    def the_detector_is_the_plain_one(self):
        probe = pd.concat([days(self.day), payments(self.day, 4, user="a", amount=300)])
        assert_parity(*(own.decision_function(probe) for own in (self.detector, self.plain)))
        assert self.detector.threshold_ == pytest.approx(self.plain.threshold_)

    @invariant()
    def the_stream_has_counted_the_clean_log(self):
        """Its counts are those that the first file finds in one call. A copy is asked for them."""
        probe = pd.concat([payments(self.day, 1, user=user) for user in ("u0", "u1", "a", "b")])
        self.stream.save(self.folder / "copy.npz")
        found = self.served.stream(self.folder / "copy.npz")._review(probe)[0].trace
        wanted = self.first.reviewer.review(pd.concat([self.scored, probe])).trace
        layout = wanted.history.layout.in_past
        counts = np.r_[
            *(at for register, at in layout.items() if isinstance(register, Count | Ever))
        ]
        assert_parity(found.past[:, counts], wanted.past[-len(probe) :, counts])


@pytest.mark.slow
def test_a_badly_fed_job_ends_like_a_plain_one():
    options = settings(max_examples=25, stateful_step_count=14, deadline=None, derandomize=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(learned before|taken for a mistake|after later ones)")
        run_state_machine_as_test(Job, settings=options)
