"""Every converter's model, and a way to run a file that shares no code with the package."""

import json
from functools import cache, partial

import numpy as np
import onnxruntime
import pandas as pd
from pyod.models.auto_encoder import AutoEncoder
from pyod.models.copod import COPOD
from pyod.models.ecod import ECOD
from pyod.models.gmm import GMM
from pyod.models.hbos import HBOS
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from pyod.models.loda import LODA
from pyod.models.lof import LOF
from pyod.models.mcd import MCD
from pyod.models.ocsvm import OCSVM
from pyod.models.pca import PCA
from pythresh.thresholds.iqr import IQR

from pyod_context import CMDN, CVAE, CWAE, NPSAE, ContextWrapper
from tests.support import MAKERS, QUICK, history, make, today

PLAIN = {
    "AutoEncoder": partial(AutoEncoder, epoch_num=1, verbose=0),
    **{kind.__name__: partial(kind, random_state=0) for kind in (GMM, IForest, LODA, MCD, PCA)},
    **{kind.__name__: kind for kind in (COPOD, ECOD, HBOS, KNN, LOF, OCSVM)},
}


def wrapped(base, **parameters):
    return ContextWrapper(
        base(), context="user", ignore=["currency", "fee"], random_state=0, **parameters
    )


MODELS = {
    **{name: partial(make, name) for name in MAKERS},
    **{f"wrapped {name}": partial(wrapped, base) for name, base in PLAIN.items()},
    "wrapped NPSAE": partial(wrapped, partial(NPSAE, **QUICK)),
    "own models": partial(wrapped, KNN, min_context_rows=60),
    "several contexts": partial(make, "CWAE", ["user", "time", "amount"]),
    "no context": partial(make, "CWAE", None, contamination=IQR()),
    "chosen": partial(make, "CWAE", "auto"),
    "chosen number": partial(make, "CMDN", "auto", candidates="amount"),
    "separate decoders": partial(make, "CVAE", shared_decoder=False, hidden_neuron_list=[16, 8]),
    **{
        f"published {kind.__name__}": partial(
            kind.from_paper, context=["user", "amount"], contamination=0.1, **QUICK
        )
        for kind in (CWAE, CVAE, CMDN)
    },
}


@cache
def model_named(name):
    train = history()
    train.loc[::20, "items"] = np.nan
    return MODELS[name]().fit(train)


def hard_rows():
    """Ordinary rows, then each column missing, then unseen and far values."""
    rows = today()[:60].astype(object)
    for place in range(rows.shape[1]):
        rows.iloc[10 + place, place] = None
    rows.iloc[30:33, 0], rows.iloc[32:35, 3] = "new user", "XX"
    rows.iloc[40:44, 2] = [0, -5, 1e9, np.inf]
    return rows


def feeds(session, rows):
    """The inputs, as export/FORMAT.md specifies them."""
    if isinstance(rows, np.ndarray):
        return {"numbers": rows}
    schema = json.loads(session.get_modelmeta().custom_metadata_map["schema"])
    columns = {column["name"]: column for column in schema["columns"]}

    def cell(tensor, column, value):
        if tensor == "numbers":
            return value.timestamp() if isinstance(value, pd.Timestamp) else value
        text = "" if value is None else str(value)
        return (
            text
            if tensor == "text"
            else ([None, *column["vocabulary"], text].index(text)) % (len(column["vocabulary"]) + 1)
        )

    dtypes = {"numbers": np.float64, "text": object, "codes": np.int32}
    return {
        tensor: np.array(
            [[cell(tensor, columns[n], row[n]) for n in names] for row in rows.to_dict("records")],
            dtypes[tensor],
        )
        for tensor, names in schema["inputs"].items()
    }


def open_file(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def run_file(path, rows):
    session = open_file(path)
    return session.run(["score", "label"], feeds(session, rows))
