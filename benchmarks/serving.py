"""`pyod-context serve` under 64 clients, with a stalled one beside them and an update halfway."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import runner
from pyod_context import CWAE
from pyod_context.datasets import make_payments

N_CLIENTS = 64
LOADS = {"records": (1, 12_800), "batches of 100": (100, 64_000)}
"""The events in a request, and in all."""


def request(body: bytes) -> bytes:
    return b"POST /score HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


async def client(port: int, requests: list[bytes], seconds: list[float]) -> int:
    """Send one after another on one connection, and return how many failed."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    n_failed = 0
    for message in requests:
        start = time.perf_counter()
        writer.write(message)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
        seconds.append(time.perf_counter() - start)
        n_failed += not head.startswith(b"HTTP/1.1 200")
    writer.close()
    return n_failed


async def load(port: int, shares: list[list[bytes]], folder: Path) -> dict:
    _, stalled = await asyncio.open_connection("127.0.0.1", port)
    stalled.write(request(b" " * 100)[:-50])
    seconds, start = list[float](), time.perf_counter()
    clients = asyncio.gather(*(client(port, own, seconds) for own in shares))
    while len(seconds) < sum(map(len, shares)) / 2 and not clients.done():
        await asyncio.sleep(0.05)
    (folder / "updated.onnx").replace(folder / "model.onnx")
    n_failed, elapsed = sum(await clients), time.perf_counter() - start
    stalled.close()
    median, worst = np.quantile(seconds, [0.5, 0.99]) * 1_000
    return {"elapsed": elapsed, "median, ms": median, "99%, ms": worst, "failed": n_failed}


def measure(table: str, detector: str, seed: int) -> dict:
    """Each user's events go through one client, so that they stay in order."""
    size, n_events = LOADS[table]
    rows = make_payments(40_000 + n_events, n_users=1_000, random_state=seed)[0].sort_values("time")
    model = CWAE(context="user", time="time", contamination=0.01, random_state=seed)
    events, shares = rows[40_000:], []
    for _, own in events.groupby(pd.factorize(events["user"])[0] % N_CLIENTS):
        records = json.loads(own.to_json(orient="records", date_format="iso", date_unit="us"))
        bodies = records if size == 1 else [records[n : n + size] for n in range(0, len(own), size)]
        shares.append([request(json.dumps(body).encode()) for body in bodies])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.fit(rows[:39_000]).to_onnx(folder / "model.onnx")
        model.partial_fit(rows[39_000:40_000]).to_onnx(folder / "updated.onnx")
        flags = ["serve", "model.onnx", "--state", "state.npz", "--port", "0", "--save-every", "2"]
        command = [Path(sys.executable).with_name("pyod-context"), *flags]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
            try:
                figures = asyncio.run(
                    load(int(server.stdout.readline().split()[-1]), shares, folder)
                )
            finally:
                server.terminate()
        with np.load(folder / "state.npz") as state:
            n_lost = n_events - int(state["n_events"])
    return {"events a second": n_events / figures.pop("elapsed"), **figures, "not counted": n_lost}


def main() -> None:
    chosen = runner.options(__doc__, seeds=1)
    runs = runner.run("serving", measure, [*LOADS][: 1 if chosen.quick else None], ["CWAE"], chosen)
    figures = runs.drop(columns=["seed", "seconds", "detector"]).groupby("table").mean()
    runner.write("serving", {f"{N_CLIENTS} clients": figures.round()})


if __name__ == "__main__":
    main()
