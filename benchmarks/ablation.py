"""What each mechanism of the default CWAE is worth: it is switched off, and all else stays."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks import false_alarms, planted, runner, suites
from benchmarks.protocol import HALVES, suite_task
from pyod_context import CWAE
from pyod_context.model.mixtures_fitting import _SHAPES
from pyod_context.model.rarity import fit_rarity
from pyod_context.model.tails import Limits

MECHANISMS = {
    "nothing": {},
    "weights of views": {"row_model_fitting._BASE_VIEW_WEIGHT": 1e9},
    "contrast": {"row_model_fitting._CONTRAST": 0},
    "discount of noise": {"row_model_fitting._chances": lambda gains: np.full(len(gains), 0.999)},
    "discount of numbers": {"row_model_fitting._NUMBER_DISCOUNT": 0},
    "credit for skewed categories": {"row_model_fitting._SKEW_AS_GAIN": 0},
    "swapped values": {"row_model_fitting._SWAP_CHANCE": 1e-30},
    "choice of passes": {"row_model_fitting._PASS_ASSIGNMENTS": 1},
    "trimmed training": {"torch.conditional._MAX_TRIMMED_ROWS": 0},
    "least slope of numbers": {
        "tails._NUMBER_LIMITS": Limits(0.0, 4.0, 0.01),
        "tails._MIN_SLOPE_UNNAMED": 0.0,
    },
    "exception for tied numbers": {"tails._TIED_CHANCE": 1},
    "floors of new cells": {"calibration.fit_novelty": lambda *_: None},
    "leaving a training row out": {"leave_one_out._MIN_GAIN": np.inf},
    "fine mixture, scaled": {"mixtures_fitting._SHAPES": _SHAPES[1:]},
    "fine mixture, plain": {"mixtures_fitting._SHAPES": (_SHAPES[0], *_SHAPES[2:])},
    "coarse mixture": {"mixtures_fitting._SHAPES": (*_SHAPES[:2], _SHAPES[3])},
    "broad mixture": {"mixtures_fitting._SHAPES": _SHAPES[:3]},
    "all mixtures": {"row_model_fitting._share_of_numbers": lambda features: 0.0},
    "network beside mixtures": {"row_model_fitting._network_weight": lambda training: 1e-6},
    "rarity of a context": {"calibration.fit_rarity": lambda training, _: fit_rarity(training, 0)},
    "shifts by context": {"shifts._MIN_SHIFT": 0.0, "shifts._MAX_SHIFT": 0.0},
    "scales by size": {"shifts._SCALE_PRIOR_ROWS": np.inf},
}
"""For each mechanism, what to replace in `pyod_context.model` to switch it off."""

FALSE_ALARMS = "false alarms, worst band"


def measure(table: str, detector: str, seed: int) -> dict:
    with ExitStack() as patches:
        for name, value in MECHANISMS[detector].items():
            patches.enter_context(patch(f"pyod_context.model.{name}", value))
        if table == FALSE_ALARMS:
            return {"figure": np.nanmax([*false_alarms.measure("payments", "CWAE", seed).values()])}
        task = suite_task(table, seed)
        fitted = CWAE(context=task.context, random_state=seed).fit(task.train)
    figures = {"figure": suites.figure_of(task, suites.our_scores(fitted, task))}
    if task.test is None:
        return figures
    return figures | planted.caught(planted.clean_task(table, seed), seed, fitted)


def main() -> None:
    chosen = runner.options(__doc__, seeds=1)
    tables = suites.QUICK if chosen.quick else [key for key in HALVES if HALVES[key] == "design"]
    runs = runner.run("ablation", measure, [*tables, FALSE_ALARMS], MECHANISMS, chosen)
    runs["suite"] = runs["table"].str.split("/").str[0]
    by_suite = runner.mean_and_spread(runs, "suite", "figure").T
    caught = runs.groupby("detector", sort=False)[planted.KINDS].mean()
    runner.write("ablation", {"Without": pd.concat([by_suite, caught], axis=1)})


if __name__ == "__main__":
    main()
