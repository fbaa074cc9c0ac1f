"""Write samples of what this release stores: `python -m tests.released.write FOLDER`.

Each sample is a pickle, an ONNX file, and a CSV of the detector's answers for 1/rows.csv. A sample
that exists is never written again. Only the public interface is used, so any release can run this.
"""

import gzip
import pickle
import sys
import tempfile
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import torch
from pyod.models.ecod import ECOD
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from pythresh.thresholds.iqr import IQR

from pyod_context import CADI, CMDN, CVAE, CWAE, NPSAE, ContextWrapper, OnnxDetector
from pyod_context.cli import main
from pyod_context.datasets import make_payments

QUICK = {"epoch_num": 3, "random_state": 0}
TINY = QUICK | {"embedding_dim": 2, "hidden_neuron_list": (6,), "latent_dim": 3}
FOREST = {"n_estimators": 4, "max_depth": 4, "random_state": 0}
EMPHASIS = {"direction": {"amount": "high"}, "column_weights": {"channel": 0.5, "items": 0}}


def rows_to_score(sample=""):
    rows = pd.read_csv(Path(__file__).with_name("1") / "rows.csv").loc[:, :"items"]
    if "derived" in sample:
        return with_structure(rows)
    return (
        with_messages(rows).replace("Paid 21", "Paid 2100", regex=True)
        if "messages" in sample
        else rows
    )


def history(seed=0):
    payments, _ = make_payments(200, n_users=5, contamination=0, random_state=seed)
    rng = np.random.default_rng(seed)
    items = np.where(rng.random(200) < 0.1, np.nan, rng.integers(1, 9, 200))
    return payments.assign(items=items)


def burst():
    """After the end of training. The saved stream has counted the first twenty."""
    rows = history().iloc[[0] * 30]
    return rows.assign(time=pd.date_range("2026-05-01", periods=30, freq="s"))


def scan():
    """A long run of one channel at many shops, and then another channel."""
    rows = burst().assign(shop=[f"shop {n}" for n in range(30)])
    others = sorted(set(history()["channel"]) - {rows["channel"].iloc[0]})
    return pd.concat([rows, rows[-1:].assign(channel=others[0])], ignore_index=True)


def detectors():
    unfitted = {
        "cvae": CVAE(context="user", device=torch.device("cpu"), **TINY),
        "cvae-paper": CVAE.from_paper(context="user", **TINY),
        "cmdn": CMDN(context="user", n_components=2, **TINY),
        "cmdn-auto": CMDN(candidates="amount", n_components=2, **TINY),
        "cmdn-paper": CMDN.from_paper(context="amount", n_components=2, **TINY),
        "cwae-continuous": CWAE(context="amount", max_categories=3, **TINY),
        "cwae-none": CWAE(context=None, contamination=IQR(), **TINY),
        "cwae-paper-auto": CWAE.from_paper(n_bins=4, **TINY),
        "cwae-raw": CWAE(context="user", calibration=None, **TINY),
        "cwae-recalibrated": CWAE(context=["user", "channel", "amount"], **TINY),
        "cwae-emphasis": CWAE(context="user", **EMPHASIS, **TINY),
        "cwae-neighbourhood": CWAE(context=None, ignore="user", **TINY),
        "cwae-events": CWAE(context="user", time="time", entities="shop", **TINY),
        "cwae-time-format": CWAE(context="user", time="time", time_format="dmy", **TINY),
        "cwae-updated": CWAE(context="user", time="time", **TINY),
        "wrapper-updated": ContextWrapper(ECOD(), context="user", random_state=0),
        "cadi-positions": CADI(context=None, time="items", **FOREST),
        "cadi-emphasis": CADI(context=["user", "shop"], **EMPHASIS, **FOREST),
        "cadi-auto": CADI(**FOREST | {"random_state": np.random.default_rng(0)}),
        "cadi-paper": CADI.from_paper(context=["user", "channel"], **FOREST),
        "npsae-default": NPSAE(**QUICK),
        "npsae-paper": NPSAE.from_paper(**QUICK),
        "wrapper-ecod": ContextWrapper(ECOD(), context="amount", random_state=0),
        "wrapper-iforest": ContextWrapper(IForest(n_estimators=3), random_state=0),
        "wrapper-npsae": ContextWrapper(NPSAE(**QUICK), context="user", random_state=0),
        "wrapper-own": ContextWrapper(KNN(), context="user", min_context_rows=40, random_state=0),
    }
    fitted = {name: detector.fit(history()) for name, detector in unfitted.items()}
    fitted["cadi-actors"] = CADI(candidates="user", **FOREST).fit(of_many_users())
    fitted["cadi-readings"] = CADI(context="user", time="time", **FOREST).fit(regular())
    fitted["cadi-wandering"] = CADI(time="time", **FOREST).fit(wandering())
    sessions = CADI(context="user", time="time", entities="channel", **FOREST)
    fitted["cadi-sessions"] = sessions.fit(short_lived())
    if "text" in CADI().get_params():
        fitted["cadi-messages"] = CADI(context="user", time="time", text="shop", **FOREST)
        fitted["cadi-messages"].fit(with_messages(history()))
    fitted["cwae-derived"] = CWAE(context="user", **TINY).fit(with_structure(history()))
    fitted["cwae-recalibrated"].recalibrate(history(), contamination=0.2)
    for name in ("cwae-updated", "wrapper-updated"):
        fitted[name].partial_fit(later())
        fitted[name].feedback(history(), history()["shop"] == "groceries")
        fitted[name].feedback(later()[-5:], [0] * 5)
    return fitted


def of_many_users():
    """Each with a level of their own. Times are text with an offset."""
    rows, user = history(), np.arange(200) % 20
    times = rows["time"].dt.tz_localize("Etc/GMT+5").astype(str)
    return rows.assign(
        user=[f"u{n}" for n in user], amount=5 * user + rows["amount"] % 3, time=times
    )


def regular():
    """Two users report each hour. The items count upwards, and the shops come in runs."""
    rows, hours = history(), np.arange(200) // 2
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(hours, unit="h")
    shops = np.where(hours // 9 % 2, "groceries", "fuel")
    return rows.assign(user=["u0", "u1"] * 100, time=times, items=3 * hours + 1, shop=shops)


def wandering():
    """An hourly amount that falls, and has left its course as the rows to score begin."""
    hours, noise = np.arange(600), np.random.default_rng(0).normal(size=600)
    amounts = 40 - hours / 20 + noise / 5 - 2 * (hours >= 596)
    times = pd.date_range(end="2026-03-27 20:00", periods=600, freq="h")
    return pd.DataFrame({"time": times, "amount": amounts})


def short_lived():
    """Fifty users each take the same four steps, with invoices that never repeat."""
    rows, steps = history(), ["fuel", "groceries", "fuel", "online"]
    users, invoices = (f"u{n // 4}" for n in range(200)), (f"i{n}" for n in range(200))
    return rows.assign(
        user=[*users], time=np.sort(rows["time"]), shop=steps * 50, invoice=[*invoices]
    )


def with_messages(rows):
    """In place of half of the shops."""
    notes = [
        f"Paid {n % 9 + 20} at {'abcde'[n % 5] * (n % 30 + 1)} today" for n in range(len(rows))
    ]
    return rows.assign(shop=rows["shop"].where(np.arange(len(rows)) % 2 == 0, notes))


def with_structure(rows):
    """With refunds, a placeholder, one dirty cell, addresses in networks, and a second date."""
    place = np.arange(len(rows))
    amounts = (rows["amount"] * np.where(place % 7, 1, -1)).astype(object).mask(place == 1, "1x")
    return rows.assign(
        amount=amounts,
        items=rows["items"].mask(place % 9 == 0, -999),
        address=[f"192.0.{n % 3}.{n % 40}" for n in place],
        shipped=pd.to_datetime(rows["time"]) + pd.to_timedelta(place % 30 + 10, unit="h"),
    )


def later():
    """With a new user, and five alike false alarms at the end."""
    rows = history(1)[:60].replace({"user": {"u0": "new"}})
    rows = pd.concat([rows, history().iloc[[0] * 5].assign(amount=5_000.0)], ignore_index=True)
    return rows.assign(time=pd.date_range("2026-04-06", periods=65, freq="7h"))


def save_for_update(folder):
    """What the command line keeps from day to day, and the scores of the file that it wrote."""
    for name in ("cwae", "iforest"):
        if (path := folder / f"saved-{name}.npz").exists():
            continue
        with tempfile.TemporaryDirectory() as scratch:
            data, model = Path(scratch, "history.csv"), Path(scratch, "model.onnx")
            history().to_csv(data, index=False)
            flags = f"--context user --time time --detector {name} --save {path} -o {model}"
            main(["fit", str(data), *flags.split()])
            answers(OnnxDetector(model, "cpu"), rows_to_score()).to_csv(
                path.with_suffix(".csv"), index=False
            )


def save_a_job(folder):
    """A daily job after two runs, and in scores.csv what one run on all three days gives."""
    if (job := folder / "job").exists():
        return
    job.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        rows, model = Path(scratch, "rows.csv"), job / "model.onnx"
        history().to_csv(rows, index=False)
        flags = f"--context user --time time --detector hbos --save {job}/detector.npz -o {model}"
        main(["fit", str(rows), *flags.split()])
        for day in (later()[:20], later()[20:40]):
            day.to_csv(rows, index=False)
            main(f"score {model} {rows} --state {job}/state.npz -o {scratch}/out.csv".split())
    scores = OnnxDetector(job / "model.onnx", "cpu").decision_function(later())
    pd.DataFrame({"score": scores}).to_csv(job / "scores.csv", index=False)


def misdated(rows):
    return rows.assign(time=rows["time"] + pd.Timedelta(days=365))


def save_ledgers(folder):
    """Detectors that have had one update: with the wrong year, with a clock, and with no times."""
    if (ledgers := folder / "ledgers").exists():
        return
    ledgers.mkdir()
    for name, options, rows in (
        ("leapt", {"time": "time"}, misdated(later())),
        ("clock", {}, later()),
        ("undated", {"ignore": "time"}, later()),
    ):
        detector = CADI(context="user", **options, **FOREST).fit(history())
        save_pickle(ledgers, name, detector.partial_fit(rows))


def save_in_float32(folder, fitted):
    """Files in the float32 form, if this release writes it, with their detectors' answers."""
    forms = get_args(CWAE.to_onnx.__annotations__["inputs"])
    for name in ("cwae-none", "cwae-updated", "cadi-messages", "cwae-derived"):
        path = folder / f"{name}-float32.onnx"
        if "float32" in forms and not path.exists():
            fitted[name].to_onnx(path, inputs="float32")
            told = answers(fitted[name], rows_to_score(name))
            told.to_csv(path.with_suffix(".csv"), index=False)


def answers(scorer, rows):
    """What a detector and its file both tell of each row."""
    main = scorer.reasons(rows, top=1)
    told = {
        "score": scorer.decision_function(rows),
        "label": scorer.predict(rows),
        "expected": main["expected"],
        "median threshold": scorer.context_thresholds_["threshold"].median(),
    }
    return pd.DataFrame(told).join(scorer.explain(rows).add_prefix("cell "))


def save_pickle(folder, name, stored):
    with gzip.GzipFile(folder / f"{name}.pickle.gz", "xb", mtime=0) as file:
        pickle.dump(stored, file)


def write(folder):
    for name, detector in (fitted := detectors()).items():
        if (folder / f"{name}.csv").exists():
            continue
        save_pickle(folder, name, detector)
        answers(detector, rows_to_score(name)).to_csv(folder / f"{name}.csv", index=False)
        detector.to_onnx(folder / f"{name}.onnx")
    if not (folder / "cmdn.served.pickle.gz").exists():
        save_pickle(folder, "cmdn.served", OnnxDetector(folder / "cmdn.onnx", "cpu"))
    if not (folder / "cwae-events.npz").exists():
        stream = OnnxDetector(folder / "cwae-events.onnx", "cpu").stream()
        stream.decision_function(burst()[:20])
        stream.save(folder / "cwae-events.npz")
    if not (folder / "scan.csv").exists():
        served = OnnxDetector(folder / "cwae-events.onnx", "cpu")
        answers(served, scan()).to_csv(folder / "scan.csv", index=False)
    save_in_float32(folder, fitted)
    save_for_update(folder)
    save_a_job(folder)
    save_ledgers(folder)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
