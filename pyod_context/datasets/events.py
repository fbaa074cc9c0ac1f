"""Loaders for public logs, whose rows are events in time order."""

import json
from zipfile import ZipFile

import numpy as np
import pandas as pd

from pyod_context.datasets.dataset import Dataset
from pyod_context.datasets.download import fetch, folder

SITES = ("fox", "harrison", "russellmitchell", "santos", "shaw", "wardbeck", "wheeler", "wilson")

_N_USERS, _CLEAN_COMMANDS, _BLOCK = 50, 5_000, 100
"""Schonlau et al. label each block of 100 commands, after each user's first 5,000."""

NAB = {
    "taxi": "nyc_taxi.csv",
    "temperature": "ambient_temperature_system_failure.csv",
    "cpu": "cpu_utilization_asg_misconfiguration.csv",
}

_BATADAL_ATTACKS = {
    "2016-09-13 23:00": 50,
    "2016-09-26 11:00": 24,
    "2016-10-09 09:00": 60,
    "2016-10-29 19:00": 94,
    "2016-11-26 17:00": 60,
    "2016-12-06 07:00": 94,
    "2016-12-14 15:00": 110,
}
"""Each attack's start and hours, from Taormina et al. The file's own flags are incomplete."""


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


def hdfs() -> Dataset:
    """A row for each event. The files have no times, so `position` is the row's number."""
    sessions = pd.DataFrame(
        (part, line.rpartition(",")[2].split())
        for part in ("train", "normal", "abnormal")
        for line in fetch(f"logs/hdfs/{part}").read_text().splitlines()
    ).set_axis(["part", "event"], axis=1)
    log = sessions.explode("event").reset_index(names="session").reset_index(names="position")
    rows = log[["position"]].assign(session="s" + log["session"].astype(str), event="E" + log.event)
    notes = pd.DataFrame({"is_test": log["part"] != "train"})
    return Dataset(rows, (log["part"] == "abnormal").to_numpy(int), ("session",), notes)


def cloudwalk() -> Dataset:
    ids = dict.fromkeys(["merchant_id", "user_id", "device_id"], str)
    log = pd.read_csv(fetch("logs/cloudwalk.csv"), dtype=ids, parse_dates=["transaction_date"])
    log = log.sort_values("transaction_date", ignore_index=True).drop(columns="transaction_id")
    return Dataset(log.drop(columns="has_cbk"), log["has_cbk"].to_numpy(int), ("user_id",))


def batadal() -> Dataset:
    """The year without attacks, then the later months, which are published to two decimals."""
    files = (fetch(f"logs/batadal/{part}.csv") for part in ("train", "later"))
    parts = [pd.read_csv(file, skipinitialspace=True) for file in files]
    log = pd.concat(parts, ignore_index=True).drop(columns="ATT_FLAG")
    log["DATETIME"] = times = pd.to_datetime(log["DATETIME"], format="%d/%m/%y %H")
    attacks = (pd.date_range(start, periods=n, freq="h") for start, n in _BATADAL_ATTACKS.items())
    is_attack = times.isin(np.concatenate([*attacks])).to_numpy(int)
    return Dataset(log, is_attack, notes=pd.DataFrame({"is_test": log.index >= len(parts[0])}))


def nab(file: str) -> Dataset:
    log = pd.read_csv(fetch(f"logs/nab/{file}"), parse_dates=["timestamp"])
    windows = json.loads(fetch("logs/nab/combined_windows.json").read_text())
    within = [log["timestamp"].between(*window) for window in windows[f"realKnownCause/{file}"]]
    return Dataset(log, np.any(within, axis=0).astype(int))
