"""Loaders for public tables with known anomalies. docs/datasets.md credits each one."""

import csv
import tarfile
from collections.abc import Callable
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd

from pyod_context.datasets import logs, tables
from pyod_context.datasets import logs as events
from pyod_context.datasets.download import Dataset, fetch, files_in
from pyod_context.tables.frames import nearest

_ARFF_FILES = {
    "bank": "categorical/bank-additional-ful-nominal.arff",
    "cmc": "categorical/cmc-nominal.arff",
    "sf": "categorical/solar-flare_FvsAll-cleaned.arff",
    "u2r": "categorical/kddcup99-corrected-u2rvsnormal-nominal-cleaned.arff",
    "sick": "mixed/sick.arff",
    "seismic": "mixed/seismic-bumps.arff",
}
_QCAD_CONTENT = {
    "Concrete": ["Strength"],
    "QSRanking": [
        "Academic Reputation",
        "Employer Reputation",
        "Faculty Student",
        "Citations per Faculty",
        "International Faculty",
        "International Students",
    ],
    "abalone": ["Whole weight", "Shucked weight", "Viscera weight", "Shell weight", "Rings"],
    "airfoil": ["SSPL"],
    "bodyfat": ["Density", "BodyFat"],
    "fish": ["Weight"],
    "gasEmission": ["TEY", "CO", "NOX"],
    "heartFailure": [
        "creatinine_phosphokinase",
        "ejection_fraction",
        "platelets",
        "serum_creatinine",
        "serum_sodium",
        "time",
    ],
    "parkinson": ["motor_UPDRS", "total_UPDRS"],
    "toxicity": ["LC50"],
}


def list_datasets() -> list[str]:
    """The names that `load_dataset` takes."""
    return list(_loaders())


def load_dataset(name: str) -> Dataset:
    """Load a public table by name.

    Files are downloaded once and checked against their SHA-256. Set the environment variable
    ``PYOD_CONTEXT_DATA`` to use a folder that already holds them.
    """
    loaders = _loaders()
    if name not in loaders:
        raise ValueError(f"There is no data set {name!r}. {nearest(name, loaders)}")
    return loaders[name]()


def load_sales() -> pd.DataFrame:
    """Torgo's 401,146 sales reports: ID, Prod, Quant, Val, and Insp ("ok", "fraud" or "unkn")."""
    import rdata

    classes = dict(rdata.conversion.DEFAULT_CLASS_MAP)
    classes["tbl_df"] = classes["data.frame"]
    path = fetch("mixed/sales.RData")
    sales = rdata.read_rda(path, constructor_dict=classes, default_encoding="ascii")["sales"]
    return sales.rename(columns=str).astype({"Quant": float}).reset_index(drop=True)


def _loaders() -> dict[str, Callable[[], Dataset]]:
    arrays = files_in("odds") + files_in("adbench")
    return {
        "sales": _sales,
        "census": _census,
        "spotify": _spotify,
        "nsl-kdd": _nsl_kdd,
        "banknote": _banknote,
        **{name: partial(_arff, file) for name, file in _ARFF_FILES.items()},
        **{Path(file).stem: partial(_arrays, file) for file in arrays},
        **{f"qcad-{name}": partial(_qcad, name) for name in _QCAD_CONTENT},
        **{f"odd-{Path(file).stem}": partial(_oddbench, file) for file in files_in("oddbench")},
        **{f"alerts-{site}": partial(events.alerts, site) for site in events.SITES},
        **{name: partial(tables.with_wrong_cells, name) for name in tables.DIRTY},
        **{name: partial(tables.labelled, name) for name in tables.LABELLED},
        "masquerade": events.masquerade,
        "cards": events.cards,
        "hdfs": logs.hdfs,
        "loans": logs.loans,
        **{f"can-{attack}": partial(logs.can, attack) for attack in ("replay", "fuzzed-id")},
        "web": logs.web,
        "sshd": logs.sshd,
        "cloudwalk": logs.cloudwalk,
        "bitcoin-otc": logs.bitcoin_otc,
        "skab": logs.skab,
        "batadal": logs.batadal,
        **{f"nab-{name}": partial(logs.nab, file) for name, file in logs.NAB.items()},
    }


def _sales() -> Dataset:
    sales = load_sales()
    verdict = sales.pop("Insp")
    return Dataset(
        sales, np.select([verdict == "fraud", verdict == "ok"], [1, 0], -1), ("ID", "Prod")
    )


def _census() -> Dataset:
    with tarfile.open(fetch("categorical/census-income-full-nominal.tar.xz")) as archive:
        member = archive.extractfile("census-income-full-nominal.arff")
        assert member is not None
        return _parse_arff(member.read().decode())


def _spotify() -> Dataset:
    genres = [pd.read_csv(fetch(file)) for file in files_in("spotify")]
    tracks = pd.concat(genres).drop_duplicates().reset_index(drop=True)
    popular = tracks.pop("popularity") > 75
    return Dataset(tracks, popular.to_numpy(int), ("track_genre",))


def _nsl_kdd() -> Dataset:
    names = list(pd.read_csv(fetch("mixed/nsl-kdd-fields.csv"), header=None)[0])
    table = pd.read_csv(fetch("mixed/nsl-kdd-train-20.txt"), names=[*names, "attack", "level"])
    return Dataset(table[names], (table["attack"] != "normal").to_numpy(int), ("service",))


def _banknote() -> Dataset:
    table = pd.read_csv(fetch("mixed/banknote.csv"), skipinitialspace=True)
    return Dataset(table.drop(columns="Class"), table["Class"].to_numpy(int))


def _qcad(name: str) -> Dataset:
    table = pd.read_csv(fetch(f"qcad/{name}Gene.csv"), index_col=0).reset_index(drop=True)
    labels = table.pop("ground_truth").to_numpy(int)
    return Dataset(table, labels, tuple(table.columns.drop(_QCAD_CONTENT[name])))


def _arrays(file: str) -> Dataset:
    from scipy.io import loadmat

    arrays = loadmat(fetch(file)) if file.endswith(".mat") else dict(np.load(fetch(file)))
    return Dataset(pd.DataFrame(arrays["X"].astype(float)), arrays["y"].ravel().astype(int))


def _oddbench(file: str) -> Dataset:
    with np.load(fetch(file)) as arrays:
        train, test, labels = arrays["train"], arrays["test"], arrays["test_labels"]
    rows = pd.DataFrame(np.vstack([train, test]).astype(float))
    notes = pd.DataFrame({"is_test": rows.index >= len(train)})
    return Dataset(rows, np.append(np.zeros(len(train)), labels).astype(int), notes=notes)


def _arff(file: str) -> Dataset:
    return _parse_arff(fetch(file).read_text(encoding="latin-1"))


def _parse_arff(text: str) -> Dataset:
    """Read an ARFF file whose anomalies are the rarer value of its last column.

    SciPy's reader refuses the comments and spaces in these headers.
    """
    start = text.lower().index("\n@data")
    lines = [line for line in text[:start].splitlines() if line.lower().startswith("@attribute")]
    names = [fields[1] for fields in csv.reader(lines, delimiter=" ", quotechar="'")]
    table = pd.read_csv(
        StringIO(text[start + len("\n@data") :]),
        names=names,
        dtype={
            n: "category" if "{" in line else float for n, line in zip(names, lines, strict=True)
        },
        comment="%",
        na_values="?",
        keep_default_na=False,
    )
    label = table.pop(names[-1])
    return Dataset(table, (label == label.value_counts().idxmin()).to_numpy(int))
