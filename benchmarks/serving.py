"""`pyod-context serve` beside a Starlette route that only echoes, with one client and with 64.

The two servers get the same requests in alternating rounds, so that other load affects both alike.
One stalled client is connected throughout, and the model is updated before the last round.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import runner
from pyod_context import CWAE
from pyod_context.datasets import make_payments

LOADS = {
    "1 client": (1, 1, 5_000),
    "64 clients": (64, 1, 12_800),
    "64 clients, batches of 100": (64, 100, 64_000),
}
"""The number of clients, and the events in a request and in all."""

MODELS = {"with time=": "time", "without time=": None}
N_ROUNDS = 10
N_TRAINING_ROWS = 40_000
MAIN = "import sys; from pyod_context.cli import main; sys.exit(main())"


def request(body: bytes) -> bytes:
    head = b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    return head % len(body) + body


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


async def load(port: int, shares: list[list[bytes]]) -> dict:
    """Send each share of the requests from a client of its own, and return the round's figures."""
    _, stalled = await asyncio.open_connection("127.0.0.1", port)
    stalled.write(request(b" " * 100)[:-50])
    seconds, start = list[float](), time.perf_counter()
    n_failed = sum(await asyncio.gather(*(client(port, own, seconds) for own in shares)))
    elapsed = time.perf_counter() - start
    stalled.close()
    median, worst = np.quantile(seconds, [0.5, 0.99]) * 1_000
    return {"rate": len(seconds) / elapsed, "median": median, "worst": worst, "failed": n_failed}


def shares_of(events: pd.DataFrame, n_clients: int, size: int) -> list[list[bytes]]:
    """Return each client's requests. A user's events go through one client, to stay in order."""
    shares = []
    for _, own in events.groupby(pd.factorize(events["user"])[0] % n_clients):
        records = json.loads(own.to_json(orient="records", date_format="iso", date_unit="us"))
        bodies = records if size == 1 else [records[n : n + size] for n in range(0, len(own), size)]
        shares.append([request(json.dumps(body).encode()) for body in bodies])
    return shares


@contextmanager
def started(*arguments: str | Path) -> Iterator[int]:
    """Run Python with these arguments, and yield the port at the end of its first line."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline().split()[-1])
        finally:
            process.terminate()


def measure(table: str, detector: str, seed: int) -> dict:
    """Return the medians over the rounds of one load, for one of `MODELS`."""
    n_clients, size, n_events = LOADS[table]
    rows, _ = make_payments(N_TRAINING_ROWS + n_events, n_users=1_000, random_state=seed)
    rows = rows.sort_values("time")
    training, events = rows[:N_TRAINING_ROWS], rows[N_TRAINING_ROWS:]
    model = CWAE(context="user", time=MODELS[detector], contamination=0.01, random_state=seed)
    our_rounds, echo_rounds = [], []
    with tempfile.TemporaryDirectory() as name:
        served, updated, state = (Path(name, file) for file in ("a.onnx", "b.onnx", "state.npz"))
        model.fit(training[:-1_000]).to_onnx(served)
        model.partial_fit(training[-1_000:]).to_onnx(updated)
        flags = ["--port", "0"]
        if model.time:
            flags += ["--state", str(state), "--save-every", "2"]
        with (
            started("-c", MAIN, "serve", served, *flags) as our_port,
            started("-m", "benchmarks.echo") as echo_port,
        ):
            for number, part in enumerate(np.array_split(np.arange(n_events), N_ROUNDS), 1):
                shares = shares_of(events.iloc[part], n_clients, size)
                echo_rounds.append(asyncio.run(load(echo_port, shares)))
                if number == N_ROUNDS:
                    updated.replace(served)
                    time.sleep(1)  # The server looks for a new file once a second.
                our_rounds.append(asyncio.run(load(our_port, shares)))
        n_lost = 0
        if model.time:
            with np.load(state) as saved:
                n_lost = n_events - int(saved["n_events"])
    ours, echo = pd.DataFrame(our_rounds), pd.DataFrame(echo_rounds)
    return {
        "median, ms": ours["median"].median(),
        "99%, ms": ours["worst"].median(),
        "requests a second": round(ours["rate"].median()),
        "echo's median, ms": echo["median"].median(),
        "time / echo's": (ours["median"] / echo["median"]).median(),
        "throughput / echo's": (ours["rate"] / echo["rate"]).median(),
        "failed": int(ours["failed"].sum()),
        "not counted": n_lost,
    }


def main() -> None:
    chosen = runner.options(__doc__, seeds=1)
    runs = runner.run("serving", measure, [*LOADS][: 2 if chosen.quick else None], MODELS, chosen)
    figures = runs.drop(columns=["seed", "seconds"]).groupby(["table", "detector"]).mean()
    runner.write("serving", {"The server beside an echo": figures})


if __name__ == "__main__":
    main()
