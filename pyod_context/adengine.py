"""Our detectors in PyOD's `ADEngine`."""

from typing import Any

import numpy as np
import pandas as pd
from pyod.utils.ad_engine import make_plan

from pyod_context.tables.frames import as_frame

_MIXED = "mixed"
"""In a profile, the dtype of a table that has more than numbers."""

_CWAE_PAPER = {"id": "cwae", "short": "King et al., 2025"}
_ENTRIES = {
    "CWAE": (
        "Conditional Wasserstein Autoencoder",
        "Mixed tables in which what is normal depends on a user, host or product",
        _CWAE_PAPER,
    ),
    "CVAE": ("Conditional Variational Autoencoder", "Comparing against CWAE", _CWAE_PAPER),
    "CMDN": (
        "Conditional Mixture Density Network",
        "Numbers with several modes in each context",
        _CWAE_PAPER,
    ),
    "CADI": (
        "Density-Aware Isolation Forest, after CADI",
        "Contextual detection without a neural network",
        {"id": "cadi", "short": "Yepmo et al., SAC 2024"},
    ),
    "NPSAE": (
        "Non-Parametric Stochastic Autoencoder",
        "Clean numeric training data, when the share of anomalies is unknown",
        {"id": "npsae", "short": "Alampay and Abu"},
    ),
    "ContextWrapper": (
        "Context Wrapper",
        "Giving a context to the PyOD detector in params['base_estimator']",
        _CWAE_PAPER,
    ),
}


def register_detectors(engine: Any) -> Any:
    """Add our detectors to a `pyod.utils.ad_engine.ADEngine`, and return it.

    The engine can then list, explain and build them by name. It gives a table with text or
    datetimes to CWAE, and routes others as before.
    """
    for name, (full_name, best_for, paper) in _ENTRIES.items():
        is_neural = name not in ("CADI", "ContextWrapper")
        engine.kb.algorithms[name] = {
            "class_path": f"pyod_context.{name}",
            "full_name": full_name,
            "status": "shipped",
            "data_types": ["tabular"],
            "category": "deep_learning" if is_neural else "ensemble",
            "complexity": {"time": "O(n)", "space": "O(n)"},
            "strengths": ["Reads text, IDs, datetimes and missing values", "Exports to ONNX"],
            "weaknesses": ["Sees only an actor's last two values in a sequence"],
            "best_for": best_for,
            "avoid_when": "The data is prose, images or audio",
            "benchmark_refs": [],
            "benchmark_rank": {},
            "paper": dict(paper),
            "default_params": {},
            "preprocessing_mode": "internal",
            "requires": ["torch"] if is_neural else [],
        }
    _teach(engine)
    return engine


def _teach(engine: Any) -> None:
    """The engine's own methods take only numbers: in a table, and as a contamination."""
    profile_data, plan_detection = engine.profile_data, engine.plan_detection
    suggest_next_step = engine.suggest_next_step

    def profile(X: Any, data_type: str | None = None) -> dict:
        if data_type not in (None, "tabular") or not _is_mixed(X):
            return profile_data(X, data_type)
        gaps = np.where(as_frame(X).isna(), np.nan, 0)
        return profile_data(gaps) | {"dtype": _MIXED}

    def plan(profile: dict, *others: Any, **options: Any) -> dict:
        if profile.get("dtype") != _MIXED:
            return plan_detection(profile, *others, **options)
        reason = "The table has text or datetimes, which PyOD's own detectors cannot read."
        return make_plan("CWAE", reason=reason, alternatives=[make_plan("CADI", reason=reason)])

    def suggest(result: dict, analysis: dict, feedback: str | None = None) -> dict:
        parameters = result["plan"].get("params", {})
        if isinstance(parameters.get("contamination"), str):
            in_force = parameters | {"contamination": result["detector"].contamination_}
            result = result | {"plan": result["plan"] | {"params": in_force}}
        return suggest_next_step(result, analysis, feedback)

    engine.profile_data, engine.plan_detection, engine.suggest_next_step = profile, plan, suggest


def _is_mixed(X: Any) -> bool:
    is_table = isinstance(X, pd.DataFrame) or hasattr(X, "__arrow_c_stream__")
    return is_table and any(dtype.kind not in "biuf" for dtype in as_frame(X).dtypes)
