"""Our detectors in PyOD's `ADEngine`."""

from typing import Any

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

    The engine can then list, explain and build them by name. Its routing rules stay as they are.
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
            "weaknesses": ["Sees bursts in time, but not the order of values in a sequence"],
            "best_for": best_for,
            "avoid_when": "The data is text, images or a time series",
            "benchmark_refs": [],
            "benchmark_rank": {},
            "paper": dict(paper),
            "default_params": {},
            "preprocessing_mode": "internal",
            "requires": ["torch"] if is_neural else [],
        }
    return engine
