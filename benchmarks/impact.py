"""How much of the fraudulent amount the top of a queue holds, with and without `impact=`."""

import numpy as np
import pandas as pd

from benchmarks import protocol, runner
from pyod_context import CWAE

N_REVIEWED = 100
WAYS = ["findings", "findings, by impact", "z-score", "z-score times amount"]


def task(table: str) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray, dict, str]:
    """Return the training rows, the rows to review, their labels, the call and the amount."""
    if table == "cards":
        log = protocol.cards()
        call = {"context": log.context, "time": log.time, "entities": log.entities}
        return log.train, log.test[log.labels >= 0], log.labels[log.labels >= 0], call, "amount"
    sales = protocol.uninspected("sales", 0)
    return sales.train, sales.test, sales.labels, {"context": sales.context}, "Val"


def measure(table: str, detector: str, seed: int) -> dict:
    train, rows, labels, call, amount = task(table)
    rows = rows.reset_index(drop=True)
    if detector.startswith("z-score"):
        [actor, *_] = np.atleast_1d(call["context"])
        usual = (
            train.groupby(actor, observed=True)[amount].agg(["mean", "std"]).reindex(rows[actor])
        )
        z = (rows[amount] - usual["mean"].to_numpy()) / usual["std"].to_numpy()
        ranked = z * rows[amount] if detector.endswith("amount") else z
        reviewed = ranked.nlargest(N_REVIEWED).index
    else:
        fitted = CWAE(**call, random_state=seed).fit(train)
        findings = fitted.findings(rows, impact=amount if detector.endswith("impact") else None)
        reviewed = np.unique(findings["rows"][:N_REVIEWED].sum())
    fraud = rows[amount].fillna(0) * labels
    return {
        "amount": fraud[reviewed].sum() / fraud.sum(),
        "rows": len(reviewed),
        "precision": labels[reviewed].mean(),
    }


def main() -> None:
    chosen = runner.options(__doc__)
    tables = ["sales"] if chosen.quick else ["sales", "cards"]
    runs = runner.run("impact", measure, tables, WAYS, chosen)
    titles = {
        "amount": f"Share of the fraudulent amount in the top {N_REVIEWED}",
        "rows": "Rows to review",
        "precision": "Share of those rows that are frauds",
    }
    runner.write("impact", {t: runner.mean_and_spread(runs, "table", k) for k, t in titles.items()})


if __name__ == "__main__":
    main()
