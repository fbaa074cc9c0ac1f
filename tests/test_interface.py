"""Pin the names and parameters that the manual documents, so that none changes by accident."""

import tomllib
from inspect import getdoc, getmembers, isfunction, signature

import pytest
from numpydoc.docscrape import NumpyDocString
from packaging.requirements import Requirement

import pyod_context
from pyod_context import datasets, evaluation, plots
from tests.support import ROOT

EVERY = "adapt_after calibration categorical contamination ignore numeric random_state "
EVERY += "text time_format "
CONTEXT = "candidates column_weights context direction entities time "
TRAINED = "batch_size device epoch_num lr optimizer_name stop_loss verbose "
NETWORK = (
    "bias context_statistics embedding_dim hidden_neuron_list latent_dim max_categories selection "
)
AUTOENCODER = EVERY + CONTEXT + TRAINED + NETWORK + "hide_cells n_bins shared_decoder "
SIGNATURES = {
    "CWAE": AUTOENCODER + "mmd_weight",
    "CVAE": AUTOENCODER + "kl_weight",
    "CMDN": EVERY + CONTEXT + TRAINED + NETWORK + "n_components",
    "CADI": EVERY + CONTEXT + "margin max_depth max_samples n_estimators",
    "NPSAE": EVERY
    + TRAINED
    + "candidate latent_share mean_weight noise_draws noise_share noise_units",
    "ContextWrapper": EVERY + CONTEXT + "base_estimator min_context_rows n_jobs",
    "OnnxDetector": "path device n_jobs cuda_graph_rows compile",
    "fit_spark": "detector frame",
    "load": "path",
    "read_table": "path format pattern records year sheet sep decimal thousands encoding skip_rows "
    "time_format",
    "register_converter": "kind converter",
    "register_detectors": "engine",
    "score_spark": "frame path device",
    "to_onnx": "model path inputs sample",
}
MODULES = {
    pyod_context: " ".join(SIGNATURES),
    datasets: "Dataset list_datasets load_dataset load_sales make_payments",
    evaluation: "Complexity Metrics complexity contamination_ratio evaluate point_difficulty "
    "sample_subset semantic_variation verdict",
    plots: "plot_context_scores plot_contributions plot_histogram plot_thresholds",
}


def documented_parameters(documented):
    entries = NumpyDocString(getdoc(documented))["Parameters"]
    return [name.strip(" *") for entry in entries for name in entry.name.split(",")]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_names(module):
    assert sorted(module.__all__) == sorted(MODULES[module].split())


@pytest.mark.parametrize("name", SIGNATURES)
def test_parameters_are_pinned_and_documented(name):
    parameters = signature(getattr(pyod_context, name)).parameters
    assert sorted(parameters) == sorted(SIGNATURES[name].split())
    assert sorted(documented_parameters(getattr(pyod_context, name))) == sorted(parameters)


@pytest.mark.parametrize("owner", ["CWAE", "OnnxDetector"])
def test_public_methods_document_their_parameters(owner):
    for name, method in getmembers(getattr(pyod_context, owner), isfunction):
        if not name.startswith("_") and method.__module__.startswith("pyod_context"):
            parameters = set(signature(method).parameters) - {"self"}
            assert set(documented_parameters(method)) == parameters, name


@pytest.mark.parametrize(
    ("system", "machine", "wheel"),
    [
        ("linux", "x86_64", "onnxruntime-gpu"),
        ("linux", "aarch64", "onnxruntime-gpu"),
        ("win32", "AMD64", "onnxruntime-gpu"),
        ("darwin", "arm64", "onnxruntime"),
    ],
)
def test_each_platform_gets_one_runtime(system, machine, wheel):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    platform = {"sys_platform": system, "platform_machine": machine}
    chosen = [r for r in map(Requirement, project["dependencies"]) if "onnxruntime" in r.name]
    assert [r.name for r in chosen if r.marker.evaluate(platform)] == [wheel]
