import numpy as np
import pandas as pd
import pytest

from pyod_context import CWAE
from pyod_context.datasets import make_payments
from tests.support import CONTEXTUAL, make


@pytest.mark.parametrize("name", CONTEXTUAL)
def test_new_normal_rows_are_flagged_alike_in_contexts_of_every_size(name):
    payments, _ = make_payments(24_000, n_users=1_200, contamination=0, random_state=1)
    payments = payments.sample(frac=1, random_state=0)
    train, new = payments[:12_000], payments[12_000:]
    flagged = make(name, contamination=0.05).fit(train).predict(new)
    sizes = train["user"].value_counts().reindex(new["user"], fill_value=0).to_numpy()
    for low, high in [(0, 1), (0, 10), (10, 100), (100, np.inf)]:
        assert 0.025 <= flagged[(low <= sizes) & (sizes < high)].mean() <= 0.1, (low, high)


def test_a_noisy_context_gets_a_higher_threshold():
    rng = np.random.default_rng(0)
    host = np.tile(["calm", "noisy"], 3000)
    frame = pd.DataFrame(
        {"host": host, "load": rng.normal(size=6000) * np.where(host == "calm", 1, 8)}
    )
    detector = CWAE(context="host", contamination=0.05, epoch_num=8, random_state=0).fit(
        frame[:3000]
    )
    cuts = detector.context_thresholds_.set_index("host")
    assert cuts["n_rows"].tolist() == [1500, 1500]
    assert cuts.loc["noisy", "threshold"] > cuts.loc["calm", "threshold"] + 1
    rates = pd.Series(detector.predict(frame[3000:])).groupby(host[3000:]).mean()
    assert rates.between(0.025, 0.1).all()
