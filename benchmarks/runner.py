"""What the benchmarks share: options, a cache that lets a run resume, and the written table."""

import argparse
import hashlib
import json
import time
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import version
from itertools import product
from pathlib import Path

import pandas as pd
from tqdm import tqdm

import pyod_context

CACHE = Path(__file__).with_name("cache")

Measure = Callable[[str, str, int], dict]
"""From a table's name, a detector's name and a seed to the figures of one run."""


@cache
def code_version() -> str:
    """A digest of our source, the benchmarks' and the libraries. Runs of other code are stale."""
    digest = hashlib.sha256()
    for folder in (Path(pyod_context.__file__).parent, Path(__file__).parent):
        for path in sorted(folder.rglob("*.py")):
            digest.update(path.read_bytes())
    for library in ("numpy", "pandas", "pyod", "scikit-learn", "torch"):
        digest.update(version(library).encode())
    return digest.hexdigest()[:12]


def options(description: str, seeds: int = 5) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a few small tables and one seed")
    parser.add_argument("--seeds", type=int, default=seeds, help="run seeds 0 to N - 1")
    parser.add_argument("--only", nargs="+", metavar="DETECTOR", help="run just these")
    parser.add_argument("--redo", action="store_true", help="measure again what is cached")
    parser.add_argument("--cached", action="store_true", help="measure nothing; tabulate the cache")
    chosen = parser.parse_args()
    chosen.seeds = 1 if chosen.quick else chosen.seeds
    return chosen


def run(
    name: str,
    measure: Measure,
    tables: Iterable[str],
    detectors: Iterable[str],
    chosen: argparse.Namespace,
) -> pd.DataFrame:
    """Measure each table, detector and seed that is not cached for this code. A row a run."""
    CACHE.mkdir(exist_ok=True)
    path = CACHE / f"{name}.jsonl"
    path.touch()
    detectors = [detector for detector in detectors if not chosen.only or detector in chosen.only]
    keys = list(product(range(chosen.seeds), tables, detectors))
    done = {} if chosen.redo else _read(path)
    pending = [] if chosen.cached else [key for key in keys if key not in done]
    for seed, table, detector in tqdm(pending, desc=name):
        start = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            figures = measure(table, detector, seed)
        row = {"code": code_version(), "seed": seed, "table": table, "detector": detector}
        with path.open("a") as file:
            print(json.dumps(row | {"seconds": time.perf_counter() - start} | figures), file=file)
    done = _read(path)
    return pd.DataFrame([done[key] for key in keys if key in done])


def mean_and_spread(runs: pd.DataFrame, by: str, figure: str) -> pd.DataFrame:
    """For each value of `by` and each detector: the mean, ± the standard deviation over seeds."""
    by_seed = runs.groupby([by, "detector", "seed"], sort=False)[figure].mean()
    cells = by_seed.groupby([by, "detector"], sort=False).apply(
        lambda seeds: f"{seeds.mean():.3f}" + (f" ± {seeds.std():.3f}" if len(seeds) > 1 else "")
    )
    return cells.unstack().reindex(index=runs[by].unique(), columns=runs["detector"].unique())


def write(name: str, tables: dict[str, pd.DataFrame]) -> None:
    """Print the tables as Markdown, and save them beside the cache, also as CSV files."""
    for number, table in enumerate(tables.values(), 1):
        table.to_csv(CACHE / f"{name}-{number}.csv")
    text = "\n".join(f"## {title}\n\n{_markdown(table)}\n" for title, table in tables.items())
    (CACHE / f"{name}.md").write_text(text, encoding="utf-8")
    print(text)


def _markdown(table: pd.DataFrame) -> str:
    table = (
        table.round(3)
        .fillna("")
        .rename_axis(table.index.names if table.index.names[0] else "")
        .reset_index()
        .astype(str)
    )
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def _read(path: Path) -> dict[tuple[int, str, str], dict]:
    rows = map(json.loads, path.read_text().splitlines())
    current = (row for row in rows if row.pop("code", None) == code_version())
    return {(row["seed"], row["table"], row["detector"]): row for row in current}
