"""Fit, export and score a synthetic payments table. Run by `make demo`."""

import sys
from pathlib import Path

from sklearn.metrics import roc_auc_score

from pyod_context import CWAE, OnnxDetector
from pyod_context.cli import main
from pyod_context.datasets import make_payments

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "demo")
folder.mkdir(exist_ok=True)
model, today_csv = folder / "model.onnx", folder / "today.csv"

payments, is_fraud = make_payments(25_000, random_state=0)
history, today = payments[:20_000], payments[20_000:]
history.to_csv(folder / "history.csv", index=False)
today.to_csv(today_csv, index=False)
print(f"Fitting on {len(history):,} synthetic payments by {history['user'].nunique()} users...")
CWAE(context="user", contamination=0.01, random_state=0).fit(history).to_onnx(model)

served = OnnxDetector(model)
scores = served.decision_function(today)
auroc = roc_auc_score(is_fraud[20_000:], scores)
print(f"Scored {len(today):,} later payments with {model}: AUROC {auroc:.3f}\n")

worst = today.assign(score=scores).nlargest(5, "score")
reasons = served.reasons(worst, top=2).join(worst[["user", "score"]], on="row")
shown = reasons.set_index(["row", "user", "score", "column"])[["value", "expected"]]
print(shown.rename(lambda score: f"{score:.1f}", level="score").to_string(), "\n")

sys.exit(main(["report", str(model), str(today_csv), "-o", str(folder / "report.html")]))
