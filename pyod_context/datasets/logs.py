"""Loaders for three large public logs of recurring actors. Rows are events in time order.

Loaders for smaller public logs: sessions, a car's bus, requests, ratings and readings.
"""

import gzip
import json
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pandas as pd

from pyod_context.datasets.download import Dataset, fetch, files_in, folder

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

_LOANS = 2_500
"""The first so many of its 13,087 cases."""

_APACHE = (
    r'(?P<ip>\S+) \S+ \S+ \[(?P<time>.*?)\] "(?P<method>\S*) ?(?P<url>\S*).*?" '
    r'(?P<status>\d+) (?P<bytes>\d+) "(?P<referer>.*?)" "(?P<agent>.*)"'
)
_SSHD = (
    r"(?P<time>.{15}) \S+ sshd\S+ (?P<outcome>Accepted|Failed) \S+ for (?:invalid user )?"
    r"(?P<user>.*) from (?P<ip>\S+)"
)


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


def loans() -> Dataset:
    """It has no labels. An activity is its name and its step in the life cycle."""
    with gzip.open(fetch("logs/BPIC12.xes.gz")) as file:
        traces = ElementTree.parse(file).findall("{*}trace")[:_LOANS]
    log = pd.DataFrame(
        {"case": f"c{number}"} | {cell.get("key"): cell.get("value") for cell in event}
        for number, trace in enumerate(traces)
        for event in trace.findall("{*}event")
    )
    rows = log[["case"]].assign(
        time=pd.to_datetime(log["time:timestamp"], utc=True, format="ISO8601"),
        activity=log["concept:name"] + " " + log["lifecycle:transition"],
        resource="r" + log["org:resource"],
    )
    return Dataset(rows, np.full(len(rows), -1), ("case",))


def can(attack: str) -> Dataset:
    """`time` is in seconds. Some injected IDs are published as in 290.0."""
    log = pd.read_csv(fetch(f"logs/can/{attack}.zip"), dtype={"CAN_ID": str, "PAYLOAD_HEX": str})
    payload = {f"byte {n}": "x" + log["PAYLOAD_HEX"].str[2 * n : 2 * n + 2] for n in range(8)}
    rows = pd.DataFrame(
        {"time": log["timestamp"], "id": "x" + log["CAN_ID"].str.removesuffix(".0")}
    )
    return Dataset(rows.assign(**payload), log["ANOMALY"].to_numpy(int), ("id",))


def web() -> Dataset:
    """Four rotated files, of which 4 is the oldest. `notes` has each attack's steps."""
    files = {n: fetch(f"logs/web/access{n}.log").read_text().splitlines() for n in (4, 3, 2, 1)}
    lines = pd.concat({number: pd.Series(lines) for number, lines in files.items()})
    log = lines.str.extract(_APACHE).astype({"bytes": int})
    log["time"] = pd.to_datetime(log["time"], format="%d/%b/%Y:%H:%M:%S %z")
    labels = map(json.loads, fetch("logs/web/labels2.jsonl").read_text().splitlines())
    steps = {(2, label["line"] - 1): " ".join(label["labels"]) for label in labels}
    notes = pd.DataFrame([(steps.get(key, ""), key[0] <= 2) for key in log.index])
    notes = notes.set_axis(["attack", "is_test"], axis=1)
    return Dataset(
        log.reset_index(drop=True), (notes["attack"] != "").to_numpy(int), ("ip",), notes
    )


def sshd() -> Dataset:
    """Each attempt to log in. It has no labels."""
    log = pd.Series(fetch("logs/auth.log").read_text().splitlines()).str.extract(_SSHD).dropna()
    log["time"] = pd.to_datetime("2017 " + log["time"], format="%Y %b %d %H:%M:%S")
    return Dataset(log.reset_index(drop=True), np.full(len(log), -1), ("ip",))


def bitcoin_otc() -> Dataset:
    """`time` is in seconds from the first rating."""
    log = pd.read_csv(fetch("logs/bitcoin-otc.csv"), dtype={"u": str, "i": str})
    rows = pd.DataFrame({"time": log["ts"], "source": "u" + log["u"], "target": "u" + log["i"]})
    return Dataset(rows, log["label"].to_numpy(int), ("source",))


def skab() -> Dataset:
    """All runs as one table. `position` is a row's number in its run."""
    runs = {Path(file).stem: pd.read_csv(fetch(file), sep=";") for file in files_in("logs/skab")}
    log = pd.concat(runs, names=["run", "position"]).reset_index()
    rows = log.drop(columns=["datetime", "anomaly", "changepoint"])
    return Dataset(rows, log["anomaly"].to_numpy(int), ("run",))
