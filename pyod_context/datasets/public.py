"""Load a public data set by name.

This module maps every name to its loader. It holds the loaders of the standard benchmark tables,
and takes the others from `tables` and `logs`.
"""

import csv
import tarfile
from collections.abc import Callable
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd

from pyod_context.datasets import logs, tables
from pyod_context.datasets.download import Dataset, fetch, files_in
from pyod_context.tables.frames import suggest_name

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
"""The columns to score in each QCAD benchmark table. All its other columns are the context."""


def list_datasets() -> list[str]:
    """Return the names that `load_dataset` takes.

    Returns
    -------
    list of str
        The names. Listing them downloads nothing.

    Examples
    --------
    >>> from pyod_context.datasets import list_datasets
    >>> [name for name in list_datasets() if name.startswith("nab-")]
    ['nab-taxi', 'nab-temperature', 'nab-cpu']
    """
    return list(_loaders())


def load_dataset(name: str) -> Dataset:
    """Load a public data set by name, and download it on first use.

    Parameters
    ----------
    name : str
        One of the names from `list_datasets`. They are described under Notes.

    Returns
    -------
    Dataset
        The rows ``X``, the labels ``y``, the natural ``context`` and any ``notes`` on the rows.

    Raises
    ------
    ValueError
        If the name is unknown, or a file does not have its published SHA-256.
    FileNotFoundError
        For ``"cards"``, if you have not made its file.

    Notes
    -----
    Files are kept in your cache folder, and checked against their SHA-256 at each load. To use
    another folder, or files that you already have, set the environment variable
    ``PYOD_CONTEXT_DATA``. The folder is laid out as in ``pyod_context/datasets/registry.txt``,
    with paths such as ``mixed/sales.RData``.

    The loaders have been run on local copies with those checksums, but the public addresses
    themselves are untested. Each file keeps its publisher's terms. QCAD and CloudWalk state none.

    .. list-table:: Tables
       :header-rows: 1

       * - Name
         - Source
         - Anomalies
       * - ``sales``
         - Torgo, DMwR2
         - Reports that inspectors found fraudulent
       * - ``bank``, ``census``, ``cmc``, ``sf``, ``u2r``
         - UCI tables, as prepared by Pang et al. (ADRepository)
         - The rarer class
       * - ``spotify``
         - Pandya, Spotify tracks
         - Popularity above 75, a rule inferred from King et al.'s count
       * - ``nsl-kdd``
         - Tavallaee et al.
         - Attacks
       * - ``sick``
         - Garavan Institute and Quinlan, UCI
         - Sick patients
       * - ``seismic``
         - Sikora and Wrobel, UCI
         - Hazardous shifts
       * - ``banknote``
         - Lohweg, UCI
         - Class 1
       * - ``qcad-*``
         - Li and van Leeuwen, QCAD
         - Injected by the authors
       * - ``cardio`` and the other 16 tables of PyOD's benchmark
         - Rayana, ODDS
         - As published
       * - ``annthyroid``, ``cover``, ``donors``, ``magic.gamma``, ``mammography``, ``PageBlocks``,
           ``Waveform``
         - Han et al., ADBench
         - As published
       * - ``odd-*``
         - 40 tables of OddBench, from the MacrOData benchmark
         - As published. ``notes`` has the test split.
       * - ``hospital``, ``beers``
         - Mahdavi et al., Raha
         - Rows that differ from a corrected copy. ``notes`` marks the wrong cells.
       * - ``tax``
         - Arocena et al., BART, in the copy of Ni et al.
         - Rows with injected errors. ``notes`` marks the wrong cells.
       * - ``buildings``
         - The US General Services Administration, with errors by Ahmadi et al., Matelda
         - Rows with injected errors. ``notes`` marks the wrong cells.
       * - ``claims``
         - Motor insurance claims from Kaggle
         - Reported fraud
       * - ``ai4i``
         - Matzka, UCI (synthetic)
         - Machine failures
       * - ``payments``
         - Chio and Freeman, *Machine Learning and Security*
         - Fraud
       * - ``shill``
         - Alzahrani and Sadaoui, UCI
         - Shill bids

    .. list-table:: Event logs and time series
       :header-rows: 1

       * - Name
         - Source
         - Anomalies
       * - ``alerts-*``
         - Landauer, Skopik and Wurzenberger, AIT Alert Data Set (eight sites)
         - Intrusion alerts that an attack raised. ``notes`` names the attack.
       * - ``masquerade``
         - Schonlau et al., masquerading users
         - Commands in a block of 100 that another user typed
       * - ``cards``
         - Le Borgne, Siblini, Lebichot and Bontempi, *Reproducible Machine Learning for Credit Card
           Fraud Detection*
         - Simulated fraud. ``notes`` has the scenario: 1 for a large amount, 2 for a compromised
           terminal and 3 for a compromised card.
       * - ``hdfs``
         - Xu et al.'s HDFS log, as event numbers by Landauer, Skopik and Wurzenberger
         - The events of an abnormal session. ``notes`` has the test split.
       * - ``loans``
         - van Dongen, BPI Challenge 2012 (the first 2,500 loan applications)
         - Unlabelled
       * - ``can-replay``, ``can-fuzzed-id``
         - Stabili et al., DAGA (a real car's CAN bus)
         - Frames that the authors injected
       * - ``web``
         - Landauer et al., AIT Log Data Set 2 (a testbed's Apache log)
         - The attacker's requests. ``notes`` has the attack's steps and a test split.
       * - ``sshd``
         - Elastic's examples (login attempts from a real log of 2017)
         - Unlabelled
       * - ``bitcoin-otc``
         - Kumar et al.'s Bitcoin OTC ratings, as prepared for SLADE by Lee et al.
         - As published
       * - ``skab``
         - Katser and Kozitsin, SKAB (a real pump)
         - As published
       * - ``cloudwalk``
         - CloudWalk's sample of payments, which it calls hypothetical
         - Chargebacks
       * - ``batadal``
         - Taormina et al., BATADAL (a simulated water network)
         - The hours of seven attacks. ``notes`` has the test split.
       * - ``nab-taxi``, ``nab-temperature``, ``nab-cpu``
         - Ahmad, Lavin et al., the Numenta Anomaly Benchmark
         - Readings in a labelled window

    ``cards`` is published only as pickles, which can run code, so it is not downloaded. To make
    it, concatenate the daily files of the repository Fraud-Detection-Handbook/simulated-data-raw
    (at commit 6e67dbd). Name the columns ``time``, ``customer``, ``terminal``, ``amount``,
    ``fraud`` and ``scenario``, and save them in the data folder as ``events/handbook.parquet``.
    """
    loaders = _loaders()
    if name not in loaders:
        advice = suggest_name(name, loaders, "data sets")
        raise ValueError(f"There is no data set {name!r}. {advice}")
    return loaders[name]()


def load_sales() -> pd.DataFrame:
    """Load Torgo's 401,146 sales reports, with the inspectors' findings as a column.

    The file is downloaded on first use, as in `load_dataset`. ``load_dataset("sales")`` gives the
    same rows with the findings as labels.

    Returns
    -------
    pandas.DataFrame
        The columns ``ID`` (the salesperson), ``Prod`` (the product), ``Quant`` (the quantity),
        ``Val`` (the total value) and ``Insp``, which is "ok", "fraud", or "unkn" for a report that
        was not inspected.

    Raises
    ------
    ValueError
        If the file does not have its published SHA-256.
    """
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
        **{f"alerts-{site}": partial(logs.alerts, site) for site in logs.SITES},
        **{name: partial(tables.with_wrong_cells, name) for name in tables.WITH_CORRECTED_COPY},
        **{name: partial(tables.labelled, name) for name in tables.LABELLED},
        "masquerade": logs.masquerade,
        "cards": logs.cards,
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
    """Load an ODDS (.mat) or ADBench (.npz) file, which holds the arrays X and y."""
    from scipy.io import loadmat

    arrays = loadmat(fetch(file)) if file.endswith(".mat") else dict(np.load(fetch(file)))
    return Dataset(pd.DataFrame(arrays["X"].astype(float)), arrays["y"].ravel().astype(int))


def _oddbench(file: str) -> Dataset:
    """Load an OddBench table: its training rows, which are all normal, and then its test rows."""
    with np.load(fetch(file)) as arrays:
        train, test, labels = arrays["train"], arrays["test"], arrays["test_labels"]
    rows = pd.DataFrame(np.vstack([train, test]).astype(float))
    notes = pd.DataFrame({"is_test": rows.index >= len(train)})
    return Dataset(rows, np.append(np.zeros(len(train)), labels).astype(int), notes=notes)


def _arff(file: str) -> Dataset:
    return _parse_arff(fetch(file).read_text(encoding="latin-1"))


def _parse_arff(text: str) -> Dataset:
    """Parse an ARFF file. The anomalies are the rows with the rarer value of its last column.

    SciPy's reader refuses the comments and spaces in these files' headers.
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
