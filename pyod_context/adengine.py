"""Register this package's detectors with PyOD's `ADEngine`, which picks a detector for a table."""

from typing import Any

import numpy as np
import pandas as pd
from pyod.utils.ad_engine import make_plan

from pyod_context.tables.frames import as_frame

_MIXED = "mixed"
"""The "dtype" in the engine's profile of a table that has non-numeric or missing cells."""

_MAX_REASONS = 3
"""The most reasons that are given for one row."""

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
"""Each detector's full name, what it is best for, and its paper, for the engine's knowledge base.
"""


def register_detectors(engine: Any) -> Any:
    """Add this package's detectors to a PyOD ``ADEngine``.

    The engine can then list, explain and build ``CWAE``, ``CVAE``, ``CMDN``, ``CADI``, ``NPSAE``
    and ``ContextWrapper`` by name. It also accepts tables with text, datetimes or gaps, for which
    it plans ``CWAE``, with ``CADI`` as the alternative. Its plans for other data do not change. For
    these detectors, ``explain_findings`` gives our reasons if it is passed the table as ``X``.

    Parameters
    ----------
    engine : pyod.utils.ad_engine.ADEngine
        The engine, which is changed in place.

    Returns
    -------
    pyod.utils.ad_engine.ADEngine
        The same engine.

    Examples
    --------
    >>> import pandas as pd
    >>> from pyod.utils.ad_engine import ADEngine
    >>> from pyod_context import register_detectors
    >>> engine = register_detectors(ADEngine())
    >>> table = pd.DataFrame({"user": ["ann", "bob", "ann"], "amount": [9.5, 120.0, 11.0]})
    >>> engine.plan_detection(engine.profile_data(table))["detector_name"]
    'CWAE'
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
    _patch_methods(engine)
    return engine


def _patch_methods(engine: Any) -> None:
    """Wrap engine methods to allow mixed tables and `contamination="auto"`, and to give reasons."""
    profile_data = engine.profile_data
    plan_detection = engine.plan_detection
    suggest_next_step = engine.suggest_next_step
    explain_findings = engine.explain_findings

    def profile(X: Any, data_type: str | None = None) -> dict:
        if data_type not in (None, "tabular") or not _is_mixed(X):
            return profile_data(X, data_type)
        # The engine profiles a numeric table with the same shape and missing cells.
        stand_in = np.where(as_frame(X).isna(), np.nan, 0)
        return profile_data(stand_in) | {"dtype": _MIXED}

    def plan(
        profile: dict, priority: str = "balanced", constraints: dict | None = None, **options: Any
    ) -> dict:
        if profile.get("dtype") != _MIXED:
            return plan_detection(profile, priority, constraints, **options)
        excluded = (constraints or {}).get("exclude_detectors", ())
        names = [name for name in ("CWAE", "CADI", "CVAE", "CMDN") if name not in excluded]
        if not names:
            reason = "Every detector that reads this table is excluded."
            return make_plan("", reason=reason, note="no_valid_plan")
        reason = "The table has text, datetimes or gaps, which PyOD's own detectors cannot read."
        alternatives = [make_plan(name, reason=reason) for name in names[1:2]]
        return make_plan(names[0], reason=reason, alternatives=alternatives)

    def explain(
        result: dict,
        indices: list[int] | None = None,
        top_k: int = 5,
        X: Any = None,
        feature_names: list[str] | None = None,
    ) -> list[dict]:
        detector = result.get("detector")
        if X is None or type(detector).__name__ not in _ENTRIES:
            return explain_findings(result, indices, top_k, X, feature_names)
        return _with_reasons(explain_findings(result, indices, top_k), detector, X, feature_names)

    def suggest(result: dict, analysis: dict, feedback: str | None = None) -> dict:
        parameters = result["plan"].get("params", {})
        if isinstance(parameters.get("contamination"), str):
            resolved = parameters | {"contamination": result["detector"].contamination_}
            result = result | {"plan": result["plan"] | {"params": resolved}}
        return suggest_next_step(result, analysis, feedback)

    engine.profile_data = profile
    engine.plan_detection = plan
    engine.suggest_next_step = suggest
    engine.explain_findings = explain


def _with_reasons(
    entries: list[dict], detector: Any, X: Any, names: list[str] | None
) -> list[dict]:
    """Add each row's reasons to its narrative, and list them as its `contributing_features`."""
    review = detector._fitted_state().reviewer.review(X)
    columns = review.reviewer.schema.names
    for entry in entries:
        row = review.take(np.array([entry["index"]]))
        [phrases] = row.phrases(_MAX_REASONS)
        entry["narrative"] += "".join(f" Reason: {phrase}." for phrase in phrases)
        entry["contributing_features"] = features = []
        for reason in row.reasons(_MAX_REASONS).itertuples():
            index = columns.index(reason.column) if reason.column in columns else None
            features.append(
                {
                    "feature": index,
                    "name": names[index] if names and index is not None else str(reason.column),
                    "value": reason.value,
                    "expected": reason.expected,
                    "contribution": float(reason.contribution),
                }
            )
    return entries


def _is_mixed(X: Any) -> bool:
    """Return whether `X` is a DataFrame or Arrow table with a non-numeric or missing cell."""
    is_table = isinstance(X, pd.DataFrame) or hasattr(X, "__arrow_c_stream__")
    if not is_table:
        return False
    frame = as_frame(X)
    return any(dtype.kind not in "biuf" for dtype in frame.dtypes) or frame.isna().any(axis=None)
