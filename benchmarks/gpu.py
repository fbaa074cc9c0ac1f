"""CWAE on a GPU: placement and parity, then races beside an AutoEncoder in eager torch."""

import argparse
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnxruntime as ort
import torch

from benchmarks import runner, speed
from benchmarks.protocol import split
from pyod_context import CWAE, OnnxDetector
from pyod_context.runtime.cuda.provider import CUDA

BATCH_ROWS = 2**19


def check(served: OnnxDetector) -> None:
    rows = speed.distinct_rows("bank")
    found, wanted = (d.decision_function(rows) for d in (served, speed.fitted("bank", "CWAE")))
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    print(f"Parity: the largest difference is {np.abs(found - wanted).max():.1e}")
    if served.device_ == "cuda":
        options = ort.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        ort.InferenceSession(speed.exported("bank", "CWAE"), options, [CUDA])
        print(f"Placement: every node runs on {torch.cuda.get_device_name()}")


def batches(served: OnnxDetector, n_rows: int) -> speed.Sides:
    """The first two start from categoricals, and the others from encoded rows. Copies count."""
    device, picks = served.device_, np.random.default_rng(0).integers(speed.ROWS, size=n_rows)
    rows = served.metadata.schema.encode(speed.distinct_rows("bank")).take(picks)
    parts = [rows.take(slice(at, at + BATCH_ROWS)) for at in range(0, n_rows, BATCH_ROWS)]
    matrix = torch.from_numpy(speed.matrices("bank")[1].astype(np.float32)[picks])
    network = speed.fitted("bank", "AutoEncoder").model.to(device).eval()

    @torch.no_grad()
    def eager(table: torch.Tensor) -> torch.Tensor:
        on_device = (part.to(device) for part in table.split(BATCH_ROWS))
        return torch.cat([(network(x) - x).norm(dim=1) for x in on_device]).cpu()

    def threaded() -> list[np.ndarray]:
        with ThreadPoolExecutor(served.reviewer.threads) as pool:
            return [*pool.map(served.reviewer.score_block, parts)]

    # Only a model that was fitted on an array takes a tensor, so this one gets the codes as such.
    on_codes = CWAE(context=0, categorical=range(rows.codes.shape[1]), random_state=0)
    on_codes.fit(rows.codes[:20_000]).to_onnx(path := runner.CACHE / "codes.onnx")
    codes = torch.from_numpy(rows.codes).to(device, torch.float32)
    frame = speed.distinct_rows("bank").astype("category").take(picks)
    on_cpu = OnnxDetector(speed.exported("bank", "CWAE"), "cpu")
    return {
        "CWAE, from a DataFrame": partial(served.decision_function, frame),
        "The same on all of the host's cores": partial(on_cpu.decision_function, frame),
        "CWAE, from the host": threaded,
        "AutoEncoder, from the host": partial(eager, matrix),
        "CWAE, a tensor": partial(OnnxDetector(path, device).decision_function, codes),
        "AutoEncoder, a tensor": partial(eager, matrix.to(device)),
    }


def records(device: str) -> speed.Sides:
    path, rows = (
        speed.exported("bank", "CWAE"),
        speed.distinct_rows("bank")[:999].to_dict("records"),
    )
    detectors = {
        "On the CPU": OnnxDetector(path, "cpu"),
        "Kernel by kernel": OnnxDetector(path, device),
        "As a CUDA graph": OnnxDetector(path, device, cuda_graph_rows=1),
    }
    return {name: speed.each(served.score_record, rows) for name, served in detectors.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--device", default="cuda", help="cpu checks the script itself")
    chosen = parser.parse_args()
    runner.CACHE.mkdir(exist_ok=True)
    check(served := OnnxDetector(speed.exported("bank", "CWAE"), chosen.device))
    census = split("census", 0).train
    fits = {d: partial(CWAE(device=d, random_state=0).fit, census) for d in ("cpu", chosen.device)}
    tables = {
        "Batches of bank": speed.rates(speed.race(batches(served, chosen.rows), 3), chosen.rows),
        "One record": speed.latencies(speed.race(records(chosen.device), 5, calls=200)),
        "Fit on census": speed.ranked(speed.race(fits, 1)),
    }
    runner.write("gpu", tables)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
