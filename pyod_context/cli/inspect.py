"""Show a model file's columns, thresholds and versions.

It prints the detector, the context, the threshold, the graph's inputs, the
versions that wrote the file, each column's type, and the first ten contexts'
thresholds on the raw score. For a model that was fitted with --time, it also
prints the actors, time spans and signals of the event history.

Example:
  pyod-context inspect model.onnx --json
"""

import json
from argparse import Namespace
from typing import Any

from pyod_context.runtime.format import parse, read
from pyod_context.tables.columns import Category
from pyod_context.tables.phrases import show_duration

_JSON_ENTRIES = (
    "format_version",
    "versions",
    "threshold",
    "context",
    "schema",
    "context_thresholds",
)
"""The entries of the ONNX file's metadata that --json prints."""

_MAX_GROUPS_SHOWN = 10
"""The most contexts whose thresholds are printed, so that the summary fits in a terminal."""


def run(options: Namespace) -> None:
    model, metadata = parse(read(options.model), str(options.model))
    facts: dict[str, Any] = {"detector": metadata.detector} | {
        key: json.loads(metadata.entries[key]) for key in _JSON_ENTRIES
    }
    if history := metadata.history:
        facts["history"] = {
            "time": history.timeline.name,
            "tracks": [track.name for track in history.tracks],
            "spans": [show_duration(span, history.timeline) for span in history.fading.spans],
            "keys": history.remembered.n_keys,
            "signals": history.names,
        }
    if options.json:
        print(json.dumps(facts, indent=2))
        return
    versions = ", ".join(f"{name} {version}" for name, version in metadata.versions.items())
    print(f"detector:  {metadata.detector}")
    print(f"context:   {', '.join(map(str, metadata.context)) or 'none'}")
    if history:
        time, tracks, spans, keys, signals = facts["history"].values()
        print(f"time:      {time}, counted over {', '.join(spans)}")
        print(f"history:   {', '.join(tracks)}; {keys:,} keys remembered")
        print("signals:  ", "\n           ".join(signals))
    print(f"threshold: {metadata.threshold:.6g}, on the score, in every context")
    print(f"inputs:    {', '.join(value.name for value in model.graph.input)}")
    print(f"versions:  format {facts['format_version']}, {versions}\n")

    kinds = metadata.schema.describe().to_frame()
    sizes = {
        c.name: f"{sum(map(bool, c.vocabulary)):,}"
        for c in metadata.schema.columns
        if isinstance(c, Category)
    }
    details: dict[str, dict] = {
        "values": sizes,
        "direction": metadata.description.direction,
        "weight": metadata.description.column_weights,
    }
    for title, known in details.items():
        if known:
            kinds[title] = [known.get(name, "") for name in kinds.index]
    print(kinds.to_string())
    groups = metadata.context_thresholds
    shown = groups.head(_MAX_GROUPS_SHOWN)
    print("\nThe same threshold in raw scores, before each context is calibrated.")
    print(f"{len(shown)} of {len(groups):,} groups; --json has them all.")
    print(shown.to_string(index=False, na_rep="unknown"))
