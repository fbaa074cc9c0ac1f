"""Load public event logs and time series: alerts, commands, payments, requests and sensors.

`public.load_dataset` calls these loaders, and credits the sources.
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
"""The eight testbeds of the AIT Alert Data Set."""

_N_USERS = 50
"""The number of users in Schonlau et al.'s masquerade data."""

_N_CLEAN_COMMANDS = 5_000
"""The number of commands at the start of each masquerade user's log that hold no anomaly."""

_COMMANDS_PER_LABEL = 100
"""The number of consecutive commands that one label covers in the masquerade data."""

NAB = {
    "taxi": "nyc_taxi.csv",
    "temperature": "ambient_temperature_system_failure.csv",
    "cpu": "cpu_utilization_asg_misconfiguration.csv",
}
"""The file of each series from the Numenta Anomaly Benchmark."""

_BATADAL_ATTACKS = {
    "2016-09-13 23:00": 50,
    "2016-09-26 11:00": 24,
    "2016-10-09 09:00": 60,
    "2016-10-29 19:00": 94,
    "2016-11-26 17:00": 60,
    "2016-12-06 07:00": 94,
    "2016-12-14 15:00": 110,
}
"""The start of each attack in the BATADAL data, and its length in hours.

They are from Taormina et al., because the file's own labels are incomplete.
"""

_N_LOANS = 2_500
"""How many of the 13,087 applications in the BPI Challenge 2012 log `loans` takes, from its start.
"""

_APACHE = (
    r'(?P<ip>\S+) \S+ \S+ \[(?P<time>.*?)\] "(?P<method>\S*) ?(?P<url>\S*).*?" '
    r'(?P<status>\d+) (?P<bytes>\d+) "(?P<referer>.*?)" "(?P<agent>.*)"'
)
_SSHD = (
    r"(?P<time>.{15}) \S+ sshd\S+ (?P<outcome>Accepted|Failed) \S+ for (?:invalid user )?"
    r"(?P<user>.*) from (?P<ip>\S+)"
)


def alerts(site: str) -> Dataset:
    """Load one site's intrusion alerts. `notes` names the attack that raised each, or has "-"."""
    with ZipFile(fetch("events/alerts_csv.zip")) as archive:
        log = pd.read_csv(archive.open(f"alerts_csv/{site}_alerts.txt"))
    log = log.sort_values("time", kind="stable", ignore_index=True)
    rows = log[["time", "host", "short"]].assign(time=pd.to_datetime(log["time"], unit="s"))
    attack = log["event_label"].rename("attack")
    return Dataset(rows, (attack != "-").to_numpy(int), ("host",), attack.to_frame())


def masquerade() -> Dataset:
    """Load 50 users' shell commands. The anomalies are blocks that another user typed."""
    users = [f"User{number}" for number in range(1, _N_USERS + 1)]
    commands = {user: fetch(f"events/sea/{user}").read_text().splitlines() for user in users}
    rows = pd.DataFrame(commands).rename_axis(index="position", columns="user").stack()
    blocks = np.loadtxt(fetch("events/sea/label.txt"), int)
    clean = np.zeros((_N_CLEAN_COMMANDS, _N_USERS), int)
    labels = np.vstack([clean, blocks.repeat(_COMMANDS_PER_LABEL, axis=0)])
    return Dataset(rows.rename("command").reset_index(), labels.ravel(), ("user",))


def cards() -> Dataset:
    """Load the Fraud Detection Handbook's simulated card payments, from a file that the user makes.

    It is published only as pickles, which can run code, so nothing is downloaded.
    """
    path = folder() / "events" / "handbook.parquet"
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. docs/datasets.md says how to make it.")
    log = pd.read_parquet(path)
    rows = log[["time", "customer", "terminal", "amount"]]
    return Dataset(rows, log["fraud"].to_numpy(int), ("customer",), log[["scenario"]])


def hdfs() -> Dataset:
    """Load the HDFS log, one row per event. It has no times, so `position` gives the order."""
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
    """Load CloudWalk's sample of payments. The anomalies are chargebacks."""
    ids = dict.fromkeys(["merchant_id", "user_id", "device_id"], str)
    log = pd.read_csv(fetch("logs/cloudwalk.csv"), dtype=ids, parse_dates=["transaction_date"])
    log = log.sort_values("transaction_date", ignore_index=True).drop(columns="transaction_id")
    return Dataset(log.drop(columns="has_cbk"), log["has_cbk"].to_numpy(int), ("user_id",))


def batadal() -> Dataset:
    """Load a water network's hourly readings: a year without attacks, then months with seven.

    The later months are published to only two decimals.
    """
    files = (fetch(f"logs/batadal/{part}.csv") for part in ("train", "later"))
    parts = [pd.read_csv(file, skipinitialspace=True) for file in files]
    log = pd.concat(parts, ignore_index=True).drop(columns="ATT_FLAG")
    log["DATETIME"] = pd.to_datetime(log["DATETIME"], format="%d/%m/%y %H")
    attacks = (pd.date_range(start, periods=n, freq="h") for start, n in _BATADAL_ATTACKS.items())
    is_attack = log["DATETIME"].isin(np.concatenate([*attacks])).to_numpy(int)
    return Dataset(log, is_attack, notes=pd.DataFrame({"is_test": log.index >= len(parts[0])}))


def nab(file: str) -> Dataset:
    """Load a Numenta Anomaly Benchmark series. Each reading in a labelled window is an anomaly."""
    log = pd.read_csv(fetch(f"logs/nab/{file}"), parse_dates=["timestamp"])
    windows = json.loads(fetch("logs/nab/combined_windows.json").read_text())
    within = [log["timestamp"].between(*window) for window in windows[f"realKnownCause/{file}"]]
    return Dataset(log, np.any(within, axis=0).astype(int))


def loans() -> Dataset:
    """Load unlabelled loan applications. `activity` is a step's name and life-cycle state."""
    with gzip.open(fetch("logs/BPIC12.xes.gz")) as file:
        traces = ElementTree.parse(file).findall("{*}trace")[:_N_LOANS]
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
    """Load the frames of a car's CAN bus, with `time` in seconds. The anomalies were injected.

    Some injected IDs are published with a decimal, as in "290.0", which is removed.
    """
    log = pd.read_csv(fetch(f"logs/can/{attack}.zip"), dtype={"CAN_ID": str, "PAYLOAD_HEX": str})
    payload = {f"byte {n}": "x" + log["PAYLOAD_HEX"].str[2 * n : 2 * n + 2] for n in range(8)}
    rows = pd.DataFrame(
        {"time": log["timestamp"], "id": "x" + log["CAN_ID"].str.removesuffix(".0")}
    )
    return Dataset(rows.assign(**payload), log["ANOMALY"].to_numpy(int), ("id",))


def web() -> Dataset:
    """Load an Apache log from four rotated files, of which number 4 is the oldest.

    `notes` has the attack steps of each request, and marks the two newest files as the test set.
    """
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
    """Load each attempt to log in from a real, unlabelled auth.log."""
    log = pd.Series(fetch("logs/auth.log").read_text().splitlines()).str.extract(_SSHD).dropna()
    log["time"] = pd.to_datetime("2017 " + log["time"], format="%Y %b %d %H:%M:%S")
    return Dataset(log.reset_index(drop=True), np.full(len(log), -1), ("ip",))


def bitcoin_otc() -> Dataset:
    """Load traders' ratings of each other. `time` is in seconds since the first rating."""
    log = pd.read_csv(fetch("logs/bitcoin-otc.csv"), dtype={"u": str, "i": str})
    rows = pd.DataFrame({"time": log["ts"], "source": "u" + log["u"], "target": "u" + log["i"]})
    return Dataset(rows, log["label"].to_numpy(int), ("source",))


def skab() -> Dataset:
    """Load all runs of the SKAB pump as one table. `position` is a row's number in its run."""
    runs = {Path(file).stem: pd.read_csv(fetch(file), sep=";") for file in files_in("logs/skab")}
    log = pd.concat(runs, names=["run", "position"]).reset_index()
    rows = log.drop(columns=["datetime", "anomaly", "changepoint"])
    return Dataset(rows, log["anomaly"].to_numpy(int), ("run",))
