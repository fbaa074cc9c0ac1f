"""What each mechanism of the default CWAE is worth: it is switched off, and all else stays."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

from benchmarks import false_alarms, runner, suites
from benchmarks.protocol import HALVES

MECHANISMS = {
    "nothing": {},
    "contrast": {"models.weighing._CONTRAST": 0, "models.weighing._NUMBER_CONTRAST": 0},
    "the contrast's reach": {"models.weighing._CONTRAST_REACH": np.inf},
    "allowances": {"models.leniency._SPREADS_ALLOWED": 0, "models.leniency._TELLING": 1e-9},
    "ceilings": {"models.leniency._LEAST_CEILING": 1e3},
    "mixtures": {"models.neighbourhood._MIXTURE_WEIGHT": 0},
    "k-means": {"models.neighbourhood._DISTANCE_WEIGHT": 0},
    "histograms": {"models.neighbourhood._HISTOGRAM_WEIGHT": 0},
    "trimming": {"torch.conditional._MOST_SUSPECTS": 0},
}
"""For each mechanism, the values of constants in `pyod_context.fitting` that switch it off."""


def measure(table: str, detector: str, seed: int) -> dict:
    with ExitStack() as patches:
        for constant, value in MECHANISMS[detector].items():
            patches.enter_context(patch(f"pyod_context.fitting.{constant}", value))
        if table in HALVES:
            return suites.measure(table, "CWAE", seed)
        rates = list(false_alarms.measure("payments", "CWAE", seed).values())
        return {"figure": np.nanmax(rates)}


def main() -> None:
    chosen = runner.options(__doc__, seeds=1)
    tables = suites.QUICK if chosen.quick else [key for key in HALVES if HALVES[key] == "design"]
    runs = runner.run("ablation", measure, [*tables, "false alarms"], MECHANISMS, chosen)
    runs["suite"] = runs["table"].str.split("/").str[0]
    runner.write("ablation", {"Without": runner.mean_and_spread(runs, "suite", "figure").T})


if __name__ == "__main__":
    main()
