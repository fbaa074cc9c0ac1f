"""What the tests share: a small table, quick detectors, and a few helpers."""

import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from pyod.models.iforest import IForest

from pyod_context import CADI, CMDN, CVAE, CWAE, NPSAE, ContextWrapper
from pyod_context.datasets import make_payments

ROOT = Path(__file__).parent.parent
QUICK = {"epoch_num": 8, "random_state": 0}

MAKERS = {
    "CWAE": partial(CWAE, **QUICK),
    "CVAE": partial(CVAE, **QUICK),
    "CMDN": partial(CMDN, **QUICK),
    "NPSAE": partial(NPSAE, **QUICK),
    "CADI": partial(CADI, n_estimators=25, random_state=0),
    "ContextWrapper": partial(ContextWrapper, IForest(n_estimators=25), random_state=0),
}
NEURAL = ["CWAE", "CVAE", "CMDN", "NPSAE"]
CONTEXTUAL = [name for name in MAKERS if name != "NPSAE"]


def make(name, context="user", **parameters):
    return MAKERS[name](**({} if name == "NPSAE" else {"context": context}) | parameters)


@cache
def _payments():
    payments, _ = make_payments(900, n_users=15, contamination=0, random_state=0)
    rng = np.random.default_rng(0)
    return payments.assign(
        items=rng.integers(1, 9, 900), online=rng.random(900) < 0.3, currency="EUR", fee=1.5
    )


def history():
    return _payments()[:800].copy()


def today():
    return _payments()[800:].copy()


@cache
def fitted(name):
    """Shared between tests, which must not change it."""
    return make(name).fit(history())


def numbers(n_rows=300, width=4, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, width))


def assert_parity(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def skip_if_its_libraries_are_newer(sample):
    """State 1 holds pandas 3's own objects, and a wrapped estimator scikit-learn's."""
    if sample.name.endswith(".pickle.gz") and sample.parent.name == "1":
        pytest.importorskip("pandas", "3")
    if sample.name in ("wrapper-iforest.pickle.gz", "wrapper-own.pickle.gz"):
        pytest.importorskip("sklearn", "1.9")


def run(*command, **options):
    """Run a program, and return what it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def run_python(code, *arguments):
    return run(sys.executable, "-c", code, *arguments)
