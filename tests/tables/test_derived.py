"""Networks of addresses, and spans between dates."""

import numpy as np
import pandas as pd
import pytest

from pyod_context.tables.derived import NetworkPrefix
from pyod_context.tables.inference import infer_schema
from tests.support import assert_parity, make

NETWORKS = {
    "192.0.2.77": "192.0.2.0/24",
    " ::FFFF:192.0.2.77": "192.0.2.0/24",
    "2001:0DB8:0:1:a:b:c:d": "2001:db8:0:1::/64",
    "2001:db8::1": "2001:db8:0:0::/64",
    "fe80::1%eth0": "fe80:0:0:0::/64",
    "::1": "0:0:0:0::/64",
    "a host": "",
}


def orders(n=600, seed=0):
    rng = np.random.default_rng(seed)
    placed = pd.Timestamp("2026") + pd.to_timedelta(rng.uniform(0, 200, n), unit="D")
    shipped = placed + pd.to_timedelta(rng.uniform(1, 4, n), unit="D")
    return pd.DataFrame({"user": rng.choice([*"abc"], n), "placed": placed, "shipped": shipped})


@pytest.mark.parametrize("address", NETWORKS)
def test_an_address_has_one_network_however_it_is_written(address):
    assert NetworkPrefix("network", ()).text_of(address) == NETWORKS[address]


def test_unrelated_dates_have_no_span():
    assert not infer_schema(orders().assign(shipped=orders(seed=1)["shipped"])).spans


def test_an_end_before_its_start_is_flagged_through_every_interface(serve):
    detector, rows = make("CWAE", contamination=0.01).fit(orders()), orders(20, 1)
    rows.loc[0, "shipped"] = rows["placed"][0] - pd.Timedelta(days=2)
    scores, served = detector.decision_function(rows), serve(detector)
    assert scores.argmax() == 0
    assert scores[0] > detector.threshold_
    assert served.reasons(rows, top=1)["column"][0] == "days from placed to shipped"
    assert_parity([served.score_record(row).score for row in rows.to_dict("records")], scores)
