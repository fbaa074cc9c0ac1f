"""Time CWAE on an NVIDIA GPU, beside ONNX Runtime's provider, the host's cores and an AutoEncoder.

The table is bank. A machine without a network needs PYOD_CONTEXT_DATA to name a folder that has it.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
import torch

from benchmarks import runner, speed
from pyod_context import CWAE, OnnxDetector
from pyod_context.runtime.cuda import CudaKernel
from pyod_context.runtime.engines import NoGpuError

TORCH_BATCH_ROWS = 2**19
CHECKED_ROWS = 10_000
ROWS_PER_THREAD = 1, 2, 4


def gpu_detectors(path) -> dict[str, OnnxDetector]:
    """Open a file with our kernel, and with ONNX Runtime's provider if that is installed."""
    detectors = {"Our kernel": OnnxDetector(path, "cuda")}
    if (engine := detectors["Our kernel"].batch_engine_) != "cuda kernel":
        raise SystemExit(f"The kernel does not run: {engine}")
    try:
        detectors["ONNX Runtime's provider"] = OnnxDetector(path, "cuda", compile=False)
    except NoGpuError as error:
        print(f"ONNX Runtime's provider is left out. {error}")
    return detectors


def autoencoder(picks: np.ndarray, device: str, *, starts_on_device: bool):
    """Return a call that scores the picked rows with PyOD's AutoEncoder, in eager torch."""
    network = speed.fitted("bank", "AutoEncoder").model.to(device).eval()
    matrix = torch.from_numpy(speed.matrices("bank")[1].astype(np.float32)[picks])
    matrix = matrix.to(device) if starts_on_device else matrix

    @torch.no_grad()
    def score() -> None:
        batches = (batch.to(device) for batch in matrix.split(TORCH_BATCH_ROWS))
        scores = torch.cat([(network(x) - x).norm(dim=1) for x in batches])
        (scores[-1] if starts_on_device else scores).cpu()  # Either copy waits for the GPU.

    return score


def from_a_dataframe(picks: np.ndarray, torch_device: str) -> speed.Sides:
    """Ours start from categoricals, and the AutoEncoder from a matrix that is ready on the host."""
    path, frame = speed.exported("bank", "CWAE"), speed.distinct_rows("bank").astype("category")
    detectors = gpu_detectors(path) | {"The host's cores": OnnxDetector(path, "cpu")}
    wanted = speed.fitted("bank", "CWAE").decision_function(frame[:CHECKED_ROWS])
    for served in detectors.values():
        found = served.decision_function(frame[:CHECKED_ROWS])
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    frame = frame.take(picks)
    sides = {name: partial(served.decision_function, frame) for name, served in detectors.items()}
    return sides | {"AutoEncoder": autoencoder(picks, torch_device, starts_on_device=False)}


def from_the_card(picks: np.ndarray, torch_device: str, to_card) -> speed.Sides:
    """Only a model that was fitted on an array takes a tensor, so this one is fitted on codes."""
    schema = speed.fitted("bank", "CWAE")._fitted_state().schema
    train, rows = (
        schema.encode(schema.select(table)).codes
        for table in (speed.training("bank"), speed.distinct_rows("bank"))
    )
    context = schema.index_of(speed.CONTEXTS["bank"])
    detector = CWAE(context=context, categorical=range(train.shape[1]), random_state=0).fit(train)
    detector.to_onnx(path := runner.CACHE / "bank-codes.onnx")
    detectors = gpu_detectors(path)
    for n_rows in ROWS_PER_THREAD:
        served = detectors[f"Our kernel, {n_rows} rows a thread"] = OnnxDetector(path, "cuda")
        served._tensor_scorer.engine = CudaKernel(served._tensor_scorer.graph, n_rows)
    tensor = to_card(rows[picks].astype(np.float32))
    wanted = detector.decision_function(rows[picks[:CHECKED_ROWS]])
    for served in detectors.values():
        found = served.decision_function(tensor[:CHECKED_ROWS]).tolist()
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    sides = {name: partial(served.decision_function, tensor) for name, served in detectors.items()}
    return sides | {"AutoEncoder": autoencoder(picks, torch_device, starts_on_device=True)}


def measure(n_rows: int, torch_device: str, to_card) -> dict[str, pd.DataFrame]:
    """Check every side's scores against Python's, and then race them."""
    runner.CACHE.mkdir(exist_ok=True)
    picks = np.random.default_rng(0).integers(speed.ROWS, size=n_rows)
    races = {
        "From a DataFrame": partial(from_a_dataframe, picks, torch_device),
        "From the card": partial(from_the_card, picks, torch_device, to_card),
    }
    return {title: speed.rates(speed.race(sides(), 3), n_rows) for title, sides in races.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    n_rows = parser.parse_args().rows
    print(torch.cuda.get_device_name())
    runner.write("gpu", measure(n_rows, "cuda", partial(torch.asarray, device="cuda")))


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
