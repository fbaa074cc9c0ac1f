"""Any table scores the same in memory, as records, and after a trip through a file."""

import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from pyod_context import OnnxDetector
from pyod_context.cli import main
from tests.support import assert_parity, make

N = 120
WORDS = ["NA", "null", "a,b", 'say "hi"', "two\nlines", "=1+1", "007", "7", "Zürich", "日本", "-"]


def times(rng):
    return pd.Timestamp("2026-03-10") + pd.to_timedelta(rng.integers(40 * 86_400_000, size=N), "ms")


KINDS = {
    "float": lambda rng: rng.normal(size=N) * 10.0 ** rng.integers(-8, 9),
    "float32": lambda rng: rng.normal(size=N).astype(np.float32),
    "infinite": lambda rng: rng.choice([np.inf, -np.inf, 0.5, 1.5, 2.5], N),
    "integer": lambda rng: pd.array(rng.poisson(5, N), "Int64"),
    "long_id": lambda rng: pd.array(2**62 + rng.integers(5, size=N), "Int64"),
    "decimal": lambda rng: [Decimal(int(n)) / 100 for n in rng.integers(9999, size=N)],
    "boolean": lambda rng: pd.array(rng.random(N) < 0.3, "boolean"),
    "text": lambda rng: rng.choice(WORDS, N),
    "bytes": lambda rng: pd.Series(rng.choice(["up", "down"], N)).map(str.encode),
    "category": lambda rng: pd.Categorical(rng.choice([1.5, 2.0, 10.0], N)),
    "address": lambda rng: [f"192.168.100.{n}" for n in rng.integers(98, 104, N)],
    "datetime": times,
    "zoned": lambda rng: times(rng).tz_localize("UTC").tz_convert("Europe/Berlin"),
    "date": lambda rng: times(rng).date,
    "clock": lambda rng: times(rng).time,
    "month": lambda rng: times(rng).to_period("M"),
    "duration": lambda rng: pd.to_timedelta(rng.integers(-(10**8), 10**9, N), "ms"),
    "days": lambda rng: pd.to_timedelta(rng.integers(9, size=N), "D"),
}


@pytest.mark.parametrize("seed", range(2 * len(KINDS)))
@pytest.mark.slow
def test_every_route_gives_one_score(seed, tmp_path):
    """Each kind leads one table twice, the second time as its context."""
    rng, names = np.random.default_rng(seed), [*KINDS]
    chosen = dict.fromkeys([names[seed // 2], *rng.choice(names, 4).tolist()])
    table = pd.DataFrame({name: KINDS[name](rng) for name in chosen}).assign(full=rng.random(N))
    for name in chosen:
        table.loc[rng.random(N) < rng.choice([0, 0.1]), name] = None
    model, scored = tmp_path / "model.onnx", tmp_path / "scored.parquet"
    with warnings.catch_warnings(action="ignore"):
        detector = make("CWAE", names[seed // 2] if seed % 2 else None).fit(table)
    detector.to_onnx(model)
    wanted, served = detector.decision_function(table), OnnxDetector(model, "cpu")
    assert_parity([served.score_record(row).score for row in table.to_dict("records")], wanted)
    table.to_csv(tmp_path / "rows.csv", index=False)
    table.to_parquet(tmp_path / "rows.parquet")
    for rows in tmp_path.glob("rows.*"):
        assert not main(["score", str(model), str(rows), "-o", str(scored)])
        assert_parity(pd.read_parquet(scored, columns=["score"])["score"], wanted)
