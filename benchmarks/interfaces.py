"""Time the public methods and commands on small and large tables, each beside a floor or a peer.

The models are fitted on 20,000 rows, and the timed call gets the later rows of the same table. Each
figure is the shortest of as many runs as fit into a second, after one run that warms up.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
from pyod.models.iforest import IForest

from benchmarks import runner
from pyod_context import CWAE, OnnxDetector, load, read_table
from pyod_context.datasets import make_payments

N_TRAINING_ROWS = 20_000
SHAPES = ("narrow", "wide", "text")
SIZES = (100, 10_000, 1_000_000)
SECONDS_TO_REPEAT = 1.0
MAX_RECORDS = 10_000

COMMAND = "import sys; from pyod_context.cli import main; sys.exit(main())"
COPY = "import sys, pyarrow.csv as c; c.write_csv(c.read_csv(sys.argv[1]), sys.argv[2])"

LOG_PATTERNS = {
    "apache": (
        r'^(?<ip>\S+) \S+ (?<user>\S+) \[(?<time>[^\]]+)\] "(?<method>\S+) (?<url>\S+) '
        r'(?<protocol>[^"]+)" (?<status>\d+) (?<bytes>\d+) "(?<referer>[^"]*)" "(?<agent>[^"]*)"$'
    ),
    "syslog": (
        r"^(?<time>\w+ +\d+ \S+) (?<host>\S+) (?<program>[^\[]+)\[(?<pid>\d+)\]: (?<message>.*)$"
    ),
}
"""The regular expressions with which Polars splits each kind of log. It leaves all cells text."""

SCORING_METHODS = (
    "decision_function",
    "predict",
    "predict_proba",
    "predict_confidence",
    "predict_with_rejection",
    "raw_score",
)
REVIEW_METHODS = ("explain", "score_parts", "reasons", "findings", "report", "drift")

Work = Callable[[], object]
Race = tuple[str, Work, str, Work]
"""The name and the work of our side, and those of the floor or the peer."""


def make_table(shape: str, n_rows: int) -> pd.DataFrame:
    """Return payments in order of time. "wide" adds 40 columns, and "text" a message and an ID."""
    rng = np.random.default_rng(0)
    table = make_payments(n_rows, n_users=500, random_state=0)[0]
    if shape == "wide":
        numbers = (rng.normal(size=(n_rows, 5)) @ rng.normal(size=(5, 30))).round(3)
        numbers += rng.normal(size=numbers.shape).round(3)
        kinds = {f"kind {i}": rng.choice([*"abcdefgh"], n_rows) for i in range(10)}
        return table.join(pd.DataFrame(numbers.round(3)).add_prefix("number ")).assign(**kinds)
    if shape == "text":
        verbs = pd.Series(rng.choice(["Accepted", "Declined", "Retried", "Queued"], n_rows))
        till, wait = (pd.Series(rng.integers(1, n, n_rows)).astype(str) for n in (900, 5_000))
        note = verbs + " payment at till " + till + " after " + wait + " ms, receipt sent"
        return table.assign(
            note=note, reference=[f"{n:x}" for n in rng.integers(2**60, size=n_rows)]
        )
    return table


def log_lines(kind: str, rows: pd.DataFrame) -> pd.Series:
    """Return payments as the lines of an Apache access log or of syslog."""
    user, shop, amount = (rows[name].astype(str) for name in ("user", "shop", "amount"))
    number = rows.groupby("user").ngroup()
    if kind == "syslog":
        start = rows["time"].dt.strftime("%b %e %T") + " till payments[" + number.astype(str)
        return start + "]: Accepted " + amount + " from " + user + " for " + shop
    address = "192.0." + (number // 256).astype(str) + "." + (number % 256).astype(str)
    time = rows["time"].dt.strftime(" [%d/%b/%Y:%T +0000] ")
    request = '"GET /' + shop.str.replace(" ", "-") + "?amount=" + amount + ' HTTP/1.1" 200 '
    agent = ' "https://example.com/" "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Firefox/128.0"'
    return address + " - " + user + time + request + (number * 7).astype(str) + agent


def split_in_polars(path: Path, pattern: str) -> pd.DataFrame:
    lines = pl.read_csv(path, has_header=False, separator="\0", quote_char=None).to_series()
    return lines.str.extract_groups(pattern).struct.unnest().to_pandas()


class Bench:
    """A table, the models that were fitted on its start, and the races on its other rows."""

    def __init__(self, shape: str, n_rows: int, folder: Path) -> None:
        table = make_table(shape, N_TRAINING_ROWS + n_rows)
        self.training, self.rows = table[:N_TRAINING_ROWS], table[N_TRAINING_ROWS:]
        self.folder = folder
        self.new = partial(CWAE, context="user", contamination=0.01, random_state=0)

    @cached_property
    def detector(self) -> CWAE:
        return self.new().fit(self.training)

    @cached_property
    def with_time(self) -> CWAE:
        return self.new(time="time").fit(self.training)

    @cached_property
    def served(self) -> OnnxDetector:
        self.detector.to_onnx(self.folder / "model.onnx")
        return OnnxDetector(self.folder / "model.onnx", "cpu")

    @cached_property
    def served_with_time(self) -> OnnxDetector:
        self.with_time.to_onnx(self.folder / "events.onnx")
        return OnnxDetector(self.folder / "events.onnx", "cpu")

    @cached_property
    def csv(self) -> Path:
        self.rows.to_csv(self.folder / "rows.csv", index=False)
        return self.folder / "rows.csv"

    @cached_property
    def matrix(self) -> np.ndarray:
        """The rows as numbers for PyOD, with a code for each category."""
        codes = {name: pd.factorize(cells)[0] for name, cells in self.rows.items()}
        return pd.DataFrame(codes | dict(self.rows.select_dtypes("number").items())).to_numpy(float)

    @cached_property
    def file_floor(self) -> tuple[str, Work]:
        return "the file's scores", partial(self.served.decision_function, self.rows)

    def scoring(self) -> Iterator[Race]:
        forest = IForest(random_state=0).fit(self.matrix[:N_TRAINING_ROWS])
        peer = "IForest", partial(forest.decision_function, self.matrix)
        yield "file: decision_function", self.file_floor[1], *peer
        for name in SCORING_METHODS:
            yield name, partial(getattr(self.detector, name), self.rows), *self.file_floor

    def reviewing(self) -> Iterator[Race]:
        for name in REVIEW_METHODS:
            yield name, partial(getattr(self.detector, name), self.rows), *self.file_floor
            yield f"file: {name}", partial(getattr(self.served, name), self.rows), *self.file_floor

    def events(self) -> Iterator[Race]:
        served = self.served_with_time
        yield "file with time=", partial(served.decision_function, self.rows), *self.file_floor
        yield "cases", partial(self.with_time.cases, self.rows), *self.file_floor
        rows = self.rows[:MAX_RECORDS]
        records = rows.to_dict("records")
        batches = [rows[start : start + 100] for start in range(0, len(rows), 100)]

        def one_by_one() -> list:
            return [*map(served.stream().score_record, records)]

        def in_batches() -> list:
            return [*map(served.stream().decision_function, batches)]

        yield "stream in batches of 100", in_batches, "one by one", one_by_one
        score = self.served.score_record
        yield (
            "score_record and reasons",
            lambda: [score(record).reasons() for record in records[:100]],
            "its score alone",
            lambda: [*map(score, records[:100])],
        )

    def learning(self) -> Iterator[Race]:
        peer = "IForest's fit", partial(IForest(random_state=0).fit, self.matrix)
        verdicts = np.where(np.arange(len(self.rows)) < 100, np.arange(len(self.rows)) % 2, np.nan)
        yield "fit", partial(self.new().fit, self.rows), *peer
        yield "partial_fit", lambda: deepcopy(self.detector).partial_fit(self.rows), *peer
        yield "feedback", lambda: deepcopy(self.detector).feedback(self.rows, verdicts), *peer
        yield "recalibrate", lambda: deepcopy(self.detector).recalibrate(self.rows), *peer
        saved = self.folder / "saved.npz"
        yield "to_onnx", partial(self.detector.to_onnx, self.folder / "again.onnx"), *peer
        yield "save and load", lambda: (self.detector.save(saved), load(saved)), *peer

    def reading(self) -> Iterator[Race]:
        lines, parquet = self.folder / "rows.jsonl", self.folder / "rows.parquet"
        self.rows.to_json(lines, orient="records", lines=True, date_format="iso")
        self.rows.to_parquet(parquet, index=False)
        readers = {
            self.csv: pyarrow.csv.read_csv,
            lines: pyarrow.json.read_json,
            parquet: pyarrow.parquet.read_table,
        }
        for path, read in readers.items():
            floor = "Arrow, to pandas", lambda path=path, read=read: read(path).to_pandas()
            yield f"read_table: {path.suffix}", partial(read_table, path), *floor

    def logs(self) -> Iterator[Race]:
        for kind, pattern in LOG_PATTERNS.items():
            path = self.folder / f"{kind}.log"
            path.write_text("\n".join(log_lines(kind, self.rows)) + "\n")
            year = self.rows["time"].min().year if kind == "syslog" else None
            peer = "Polars' extract_groups", partial(split_in_polars, path, pattern)
            yield f"read_table: {kind}", partial(read_table, path, kind, year=year), *peer

    def score_command(self) -> Iterator[Race]:
        _ = self.served  # This writes the model's file.
        yield self._command("score model.onnx rows.csv -o out.csv")

    def commands(self) -> Iterator[Race]:
        _ = self.served, self.served_with_time

        def update() -> None:
            self.detector.save(self.folder / "first.npz")
            (self.folder / "updated.npz").write_bytes((self.folder / "first.npz").read_bytes())
            self._python(COMMAND, "update updated.npz rows.csv -o out.onnx")

        yield self._command("inspect model.onnx")
        yield self._command("drift model.onnx rows.csv")
        yield self._command("cases events.onnx rows.csv -o out.csv")
        yield self._command("report model.onnx rows.csv -o out.html")
        yield self._command("fit rows.csv --context user -o out.onnx")
        yield self._command("audit rows.csv --context user -o out.html")
        yield "command: update", update, *self._command("update")[2:]

    def _command(self, line: str) -> Race:
        copy = partial(self._python, COPY, f"{self.csv.name} copy.csv")
        ours = partial(self._python, COMMAND, line)
        return f"command: {line.split()[0]}", ours, "a process that copies the file", copy

    def _python(self, code: str, arguments: str) -> None:
        command = [sys.executable, "-c", code, *arguments.split()]
        subprocess.run(command, cwd=self.folder, capture_output=True, check=True)


GROUPS = (
    "scoring",
    "reviewing",
    "events",
    "learning",
    "reading",
    "logs",
    "score_command",
    "commands",
)


def shortest_time(work: Work) -> float:
    """Return the seconds of the fastest run. A run of over ten seconds is not repeated."""
    seconds: list[float] = []
    while not seconds or (seconds[0] < 10 and sum(seconds[1:]) < SECONDS_TO_REPEAT):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def measure(shape: str, n_rows: int, groups: list[str]) -> Iterator[dict]:
    """Run the races of these groups on one table, and yield each result as it is known."""
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(shape, n_rows, Path(folder))
        floors: dict[object, float] = {}
        for group in groups:
            for name, ours, against, theirs in getattr(bench, group)():
                key = (name, against) if group in ("reading", "logs") else against
                if key not in floors:
                    floors[key] = shortest_time(theirs)
                seconds = shortest_time(ours)
                result = {"call": name, "against": against, "table": shape, "rows": n_rows}
                result |= {"seconds": round(seconds, 5), "ratio": round(seconds / floors[key], 2)}
                print(*result.values(), sep=" | ", flush=True)
                yield result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--tables", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--rows", nargs="+", type=int, default=SIZES)
    chosen = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        results = pd.DataFrame(
            result
            for n_rows in chosen.rows
            for shape in chosen.tables
            for result in measure(shape, n_rows, chosen.only)
        )
    results["column"] = results["table"] + ", " + results["rows"].map("{:,}".format)
    tables = {
        title: results.pivot_table(figure, ["call", "against"], "column", sort=False)
        for title, figure in {"Times as long": "ratio", "Seconds": "seconds"}.items()
    }
    runner.CACHE.mkdir(exist_ok=True)
    runner.write("interfaces", tables)


if __name__ == "__main__":
    main()
