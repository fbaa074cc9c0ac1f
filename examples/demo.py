"""Fit, export and score synthetic payments with a burst among them. Run by `make demo`."""

import sys
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

from pyod_context import CWAE, OnnxDetector
from pyod_context.cli import main
from pyod_context.datasets import make_payments

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "demo")
folder.mkdir(exist_ok=True)
model, today_csv = folder / "model.onnx", folder / "today.csv"

payments, is_fraud = make_payments(25_000, random_state=0)
history, today = payments[:20_000], payments[20_000:]
burst = today.iloc[[0] * 40].copy()  # One ordinary payment, made again every second.
burst["time"] += pd.to_timedelta(range(1, 41), unit="s")
today, is_fraud = pd.concat([today, burst], ignore_index=True), [*is_fraud[20_000:], *[1] * 40]
history.to_csv(folder / "history.csv", index=False)
today.to_csv(today_csv, index=False)
print(f"Fitting on {len(history):,} synthetic payments by {history['user'].nunique()} users...")
CWAE(context="user", time="time", contamination=0.01, random_state=0).fit(history).to_onnx(model)

served = OnnxDetector(model)
auroc = roc_auc_score(is_fraud, served.decision_function(today))
print(f"Scored {len(today):,} later payments with {model}: AUROC {auroc:.3f}")
print(f"Flagged {served.predict(today)[-40:].sum()} of a burst of 40. The first cases:\n")
for case in served.cases(today, window="1h").head(5).itertuples():
    print(f"{case.user:>5}  {case.start:%a %d %b %H:%M}  score {case.score:.1f}  {case.reason}")
print()

report = ["report", model, today_csv, "--window", "1h", "-o", folder / "report.html"]
sys.exit(main([*map(str, report)]))
