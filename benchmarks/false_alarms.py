"""The share of new normal rows flagged at contamination=0.05, by the size of their context."""

import numpy as np
import pandas as pd

from benchmarks import runner
from benchmarks.peers import our_detector
from benchmarks.protocol import SPOTIFY_TEXT, load
from pyod_context.datasets import make_payments

BANDS = {
    "unseen": (0, 1),
    "1-9 rows": (1, 10),
    "10-99 rows": (10, 100),
    "100 or more": (100, np.inf),
}
CONTEXTS = {"payments": "user", "sales": "ID", "spotify": "artists"}
ROWS = 30_000


def clean_rows(table: str, seed: int) -> pd.DataFrame:
    if table == "payments":
        rows = make_payments(2 * ROWS, n_users=3_000, contamination=0, random_state=seed)[0]
    else:
        text = [name for name in SPOTIFY_TEXT if name != CONTEXTS[table]]
        rows = load(table).X[load(table).y != 1].drop(columns=text, errors="ignore")
    return rows.sample(2 * ROWS, random_state=seed)


def measure(table: str, detector: str, seed: int) -> dict:
    rows, context = clean_rows(table, seed), CONTEXTS[table]
    train, new = rows[:ROWS], rows[ROWS:]
    model = our_detector(detector, seed, context=context, contamination=0.05)
    flagged = model.fit(train).predict(new)
    sizes = train[context].value_counts().reindex(new[context], fill_value=0).to_numpy()
    members = {band: (low <= sizes) & (sizes < high) for band, (low, high) in BANDS.items()}
    return {
        band: flagged[chosen].mean() if chosen.sum() >= 100 else np.nan
        for band, chosen in members.items()
    }


def main() -> None:
    chosen = runner.options(__doc__, seeds=3)
    tables = ["payments"] if chosen.quick else CONTEXTS
    runs = runner.run("false_alarms", measure, tables, ["CWAE", "ContextWrapper"], chosen)
    runner.write(
        "false_alarms", {"Flagged": runs.groupby(["detector", "table"])[list(BANDS)].mean()}
    )


if __name__ == "__main__":
    main()
