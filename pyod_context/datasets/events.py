"""Loaders for three large public logs of recurring actors. Rows are events in time order."""

from zipfile import ZipFile

import numpy as np
import pandas as pd

from pyod_context.datasets.dataset import Dataset
from pyod_context.datasets.download import fetch, folder

SITES = ("fox", "harrison", "russellmitchell", "santos", "shaw", "wardbeck", "wheeler", "wilson")

_N_USERS, _CLEAN_COMMANDS, _BLOCK = 50, 5_000, 100
"""Schonlau et al. label each block of 100 commands, after each user's first 5,000."""


def alerts(site: str) -> Dataset:
    with ZipFile(fetch("events/alerts_csv.zip")) as archive:
        log = pd.read_csv(archive.open(f"alerts_csv/{site}_alerts.txt"))
    log = log.sort_values("time", kind="stable", ignore_index=True)
    rows = log[["time", "host", "short"]].assign(time=pd.to_datetime(log["time"], unit="s"))
    attack = log["event_label"].rename("attack")
    return Dataset(rows, (attack != "-").to_numpy(int), ("host",), attack.to_frame())


def masquerade() -> Dataset:
    users = [f"User{number}" for number in range(1, _N_USERS + 1)]
    commands = {user: fetch(f"events/sea/{user}").read_text().splitlines() for user in users}
    rows = pd.DataFrame(commands).rename_axis(index="position", columns="user").stack()
    blocks = np.loadtxt(fetch("events/sea/label.txt"), int)
    labels = np.vstack([np.zeros((_CLEAN_COMMANDS, _N_USERS), int), blocks.repeat(_BLOCK, axis=0)])
    return Dataset(rows.rename("command").reset_index(), labels.ravel(), ("user",))


def cards() -> Dataset:
    """Its publishers offer only pickles, which can run code, so we download nothing."""
    path = folder() / "events" / "handbook.parquet"
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. docs/datasets.md says how to make it.")
    log = pd.read_parquet(path)
    rows = log[["time", "customer", "terminal", "amount"]]
    return Dataset(rows, log["fraud"].to_numpy(int), ("customer",), log[["scenario"]])
