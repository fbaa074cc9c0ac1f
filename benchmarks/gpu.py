"""CWAE on a GPU: fit time on census, scoring rate on bank, parity and placement."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort

from benchmarks.protocol import split
from pyod_context import CWAE, OnnxDetector
from pyod_context.runtime.sessions import CUDA


def check_placement(path: Path) -> None:
    """Raises unless every node runs on CUDA."""
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    ort.InferenceSession(path, options, [CUDA])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--device", default="cuda", help="cpu checks the script itself")
    chosen = parser.parse_args()

    bank = split("bank", 0)
    model = CWAE(context="job", device=chosen.device, random_state=0).fit(bank.train)
    with tempfile.TemporaryDirectory() as folder:
        model.to_onnx(path := Path(folder, "bank.onnx"), inputs="encoded")
        served = OnnxDetector(path, chosen.device)
        if served.device_ == "cuda":
            check_placement(path)
            print("Placement: every node runs on CUDA")
    found, wanted = served.decision_function(bank.test), model.decision_function(bank.test)
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    print(f"Parity: the largest difference is {np.abs(found - wanted).max():.1e}")

    schema = served.metadata.schema
    rows = schema.encode(schema.select(bank.test))
    rows = rows.take(np.random.default_rng(0).integers(len(bank.test), size=chosen.rows))
    for _ in range(2):  # The first round sizes the Runtime's memory.
        start = time.perf_counter()
        for first in range(0, chosen.rows, served._chunk_rows):
            served._scorer(rows.take(slice(first, first + served._chunk_rows)))
    rate = chosen.rows / (time.perf_counter() - start)
    print(f"Scoring encoded rows on {served.device_}, copies counted: {rate:,.0f} rows a second")

    census, start = split("census", 0).train, time.perf_counter()
    CWAE(device=chosen.device, random_state=0).fit(census)
    print(f"Fit on census, choosing the context: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
