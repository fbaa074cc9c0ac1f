"""The metadata of an exported file, the names of its tensors, and the checks on opening it.

Export builds a `Metadata` with `describe`, and attaches it to the graph with a checksum.
`OnnxDetector` opens a file with `read` and `parse`. export/FORMAT.md specifies the format.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import onnx
import pandas as pd
from google.protobuf.message import DecodeError
from onnx.external_data_helper import uses_external_data

from pyod_context.history import metadata as history_format
from pyod_context.history.history import History
from pyod_context.review.description import Description
from pyod_context.review.drift import Profile
from pyod_context.review.expectations import Expectation
from pyod_context.runtime.reductions import Reduction
from pyod_context.storage.files import reporting_damage
from pyod_context.tables.derived import NetworkPrefix, Span
from pyod_context.tables.frames import Name
from pyod_context.tables.messages import Message
from pyod_context.tables.schema import Schema
from pyod_context.updating.verdicts import Tally

FORMAT_VERSION = 8
"""The newest format version that this release reads and writes.

A file gets the lowest version that has all of its features: 4 for history, 5 for messages, 6 for
the float32 form, 7 for IP networks, spans between dates or the second rule for message
templates, and 8 for a history that counts late events by their arrival. A file with none of those
has version 1.
"""

PRODUCER = "pyod_context"

HISTORY = "history"
"""The key of the metadata entry for history, which a file has if its rows are events."""

CODES = "codes"
"""The name of the tensor of the category codes of `Encoded` rows, in every form of graph."""

MEASURES = "measures"
"""The name of the tensor of the numbers of `Encoded` rows, in every form of graph."""

NUMBERS = "numbers"
"""The name of the graph's numeric input. In the float32 form, it holds the reduced `MEASURES`."""

PARTS = "parts"
"""The name of the tensor of the parts that add up to a score.

It is not an output, since clients may rely on the number of outputs.
"""

# The further tensors of a file that has a history.
TIMES = "times"  # Input: the times that the history step needs.
ENTRIES = "entries"  # Input: the stored state of the event's actors and pairs.
ROW_SCORE = "alone"  # Output: the score without history.
SIGNALS = "signals"  # Output: the value of each signal.
NEW_ENTRIES = "new_entries"  # Output: the state to store after the event.
CELLS = "cells"  # Internal: the cells that the signals read, for a record's reasons.
PAST = "past"  # Internal: the values that describe the event's past, for the same.

_CHECKSUM_KEYS = [
    "format_version",
    "detector",
    "threshold",
    "context",
    "context_thresholds",
    "schema",
    "usual",
    "row_bytes",
    "versions",
]
"""The metadata entries that the checksum covers. After version 1 it also covers `HISTORY`."""

Entry = TypeVar("Entry")


def _parsed_entry(read: "Callable[[Metadata], Entry]") -> "cached_property[Entry]":
    """Make a cached property of `read`, and report any failure to parse as a damaged file."""
    return cached_property(reporting_damage("The file's metadata")(read))


@dataclass(frozen=True)
class Metadata:
    """The metadata of an exported file: text `entries`, each parsed when first needed."""

    entries: Mapping[str, str]

    @classmethod
    def describe(
        cls,
        model: Description,
        *,
        detector: str,
        threshold: float,
        context_thresholds: pd.DataFrame,
        form: str,
        inputs: Mapping[str, list[Name]],
        reductions: tuple[Reduction, ...] | None,
        profiles: tuple[Profile, ...],
        reading: Mapping[str, Any] | None,
        versions: Mapping[str, str],
    ) -> Self:
        """Return the metadata of a model that is being exported.

        `detector` is the name of its class, `inputs` lists the columns in each input of the graph,
        `reading` holds the command line's flags for data files, and `versions` those of libraries.
        """
        groups = context_thresholds.astype(object).where(context_thresholds.notna(), None)
        # These are stored inside the "schema" entry, beside the schema's own keys.
        extras: dict[str, Any] = {
            "form": form,
            "inputs": inputs,
            PARTS: model.part_names,
            "tallies": [*map(asdict, model.tallies)],
            "profiles": [*map(asdict, profiles)],
            "within_usual": next((entry.within for entry in model.expectations), None),
            # As pairs, since JSON would turn a position into text.
            "direction": [*model.direction.items()],
            "column_weights": [*model.column_weights.items()],
        }
        if reading:
            extras["reading"] = reading
        if reductions is not None:
            extras["reductions"] = [*map(asdict, reductions)]
        needs_version = {
            1: True,
            4: model.history is not None,
            5: any(isinstance(column, Message) for column in model.schema.columns),
            6: reductions is not None,
            7: any(
                isinstance(column, NetworkPrefix | Span) or getattr(column, "rule", 1) > 1
                for column in model.schema.columns
            ),
            8: bool(model.history and model.history.layout.late_by_arrival),
        }
        values: dict[str, Any] = {
            "format_version": max(version for version, needs in needs_version.items() if needs),
            "threshold": threshold,
            "context": model.context,
            "context_thresholds": groups.to_dict("split", index=False),
            "schema": model.schema.to_json() | extras,
            "usual": [entry.to_json() for entry in model.expectations],
            "versions": versions,
        }
        if model.history:
            values[HISTORY] = history_format.to_json(model.history)
        as_json = {
            key: json.dumps(value, separators=(",", ":"), allow_nan=False)
            for key, value in values.items()
        }
        return cls({"detector": detector, **as_json})

    def with_row_bytes(self, row_bytes: int) -> Self:
        """Return a copy with `row_bytes`, which is known only once the graph is built."""
        return replace(self, entries={**self.entries, "row_bytes": str(row_bytes)})

    @property
    def detector(self) -> str:
        """The name of the model's class."""
        return self.entries["detector"]

    @cached_property
    def has_history_step(self) -> bool:
        """Whether the graph itself updates the history's entries, as it does from version 4."""
        return self.entries["format_version"] not in ("1", "2", "3")

    @_parsed_entry
    def row_bytes(self) -> int:
        """The bytes that one row takes in the graph's widest tensor, for sizing batches."""
        return int(self.entries["row_bytes"])

    @_parsed_entry
    def threshold(self) -> float:
        return float(self.entries["threshold"])

    @_parsed_entry
    def context(self) -> tuple[Name, ...]:
        return tuple(json.loads(self.entries["context"]))

    @_parsed_entry
    def context_thresholds(self) -> pd.DataFrame:
        return pd.DataFrame(**json.loads(self.entries["context_thresholds"]))

    @_parsed_entry
    def schema(self) -> Schema:
        """The schema that encodes tables. For a plain PyOD model, it refuses unreadable cells."""
        is_plain_model = self.entries["usual"] == "[]"
        return replace(Schema.from_json(self._schema), is_strict=is_plain_model)

    @_parsed_entry
    def inputs(self) -> dict[str, list[Name]]:
        """The columns that go into each input of the graph."""
        return self._schema["inputs"]

    @_parsed_entry
    def form(self) -> str:
        """The `inputs` argument of the export. For an older file, it is inferred from the graph."""
        if self.reductions is not None:
            return "float32"
        return self._schema.get("form", "encoded" if CODES in self.inputs else "raw")

    @_parsed_entry
    def reductions(self) -> tuple[Reduction, ...] | None:
        """How each column of `NUMBERS` is reduced to float32, or None in the other forms."""
        rules = self._schema.get("reductions")
        return None if rules is None else tuple(Reduction(**rule) for rule in rules)

    @_parsed_entry
    def description(self) -> Description:
        """What a `Reviewer` needs to know about the model, apart from its graph."""
        extras = self._schema
        usual = json.loads(self.entries["usual"])
        return Description(
            self.schema,
            self.context,
            tuple(Expectation(**entry, within=extras.get("within_usual")) for entry in usual),
            dict(extras.get("direction", ())),
            dict(extras.get("column_weights", ())),
            self.history,
            tuple(extras.get(PARTS, ())),
            tuple(Tally(**tally) for tally in extras.get("tallies", ())),
        )

    @_parsed_entry
    def profiles(self) -> tuple[Profile, ...]:
        """The distribution of each column in the learned rows, for `drift`."""
        return tuple(Profile(**profile) for profile in self._schema.get("profiles", ()))

    @_parsed_entry
    def reading(self) -> dict[str, Any]:
        """The flags with which the command line read the training files."""
        return dict(self._schema.get("reading", {}))

    @_parsed_entry
    def history(self) -> History | None:
        """The history signals and their state at the end of training, or None without `time`."""
        text = self._history
        return history_format.from_json(json.loads(text)) if text else None

    @cached_property
    def history_digest(self) -> str:
        """A hash of the history entry, which does not depend on input form or threshold."""
        return hashlib.sha256(self._history.encode()).hexdigest()

    @property
    def lineage(self) -> str:
        """An identifier of the fit, which is equal for all of its updates."""
        return (self.history and self.history.lineage.digest) or self.history_digest

    @_parsed_entry
    def versions(self) -> dict[str, str]:
        """The versions of the libraries that wrote the file."""
        return json.loads(self.entries["versions"])

    @property
    def _history(self) -> str:
        """The text of the history entry, or "" if there is none that the checksum covers."""
        return self.entries.get(HISTORY, "") if HISTORY in _checksum_keys(self.entries) else ""

    @cached_property
    def _schema(self) -> dict[str, Any]:
        """The parsed "schema" entry, including the extras that `describe` adds to it."""
        return json.loads(self.entries["schema"])

    def attach(self, model: onnx.ModelProto) -> None:
        """Store the entries in `model`, with a checksum of them and of its graph."""
        model.producer_name = PRODUCER
        onnx.helper.set_model_props(
            model, {**self.entries, "checksum": _checksum(model, self.entries)}
        )


def read(path: Path) -> bytes:
    """Return a file's content, with any weights that a tool has moved to a side file put back."""
    content = path.read_bytes()
    model = _decode(content, str(path))
    # MLflow's ONNX flavour, for one, moves the weights.
    moved = [tensor for tensor in model.graph.initializer if uses_external_data(tensor)]
    if not moved:
        return content
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except onnx.checker.ValidationError as error:
        raise ValueError(f"{path} has its weights in a side file. Copy that too: {error}") from None
    for tensor in moved:
        tensor.ClearField("data_location")
    return model.SerializeToString()


def parse(content: bytes, source: str) -> tuple[onnx.ModelProto, Metadata]:
    """Return the model and the metadata in the content of an exported file.

    Raise a ValueError that names `source` if the file is not ours, is damaged, or is too new.
    """
    model = _decode(content, source)
    entries = {entry.key: entry.value for entry in model.metadata_props}
    version = str(entries.get("format_version", ""))
    if model.producer_name != PRODUCER:
        raise ValueError(f"{source} was not written by pyod_context.to_onnx.")
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{source} has format version {version}, newer than this release reads "
            f"({FORMAT_VERSION}). Upgrade pyod_context."
        )
    if entries.get("checksum") != _checksum(model, entries):
        raise ValueError(
            f"{source} is damaged, or its graph or metadata was changed after export: "
            "the checksum does not match. Export it again."
        )
    return model, Metadata(entries)


def _decode(content: bytes, source: str) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(content)
    except DecodeError:
        raise ValueError(f"{source} is not an ONNX file, or is truncated or damaged.") from None


def _checksum_keys(entries: Mapping[str, str]) -> list[str]:
    return _CHECKSUM_KEYS if entries.get("format_version") == "1" else [*_CHECKSUM_KEYS, HISTORY]


def _checksum(model: onnx.ModelProto, entries: Mapping[str, str]) -> str:
    """Return the SHA-256 of the graph and our entries. Other tools may add entries freely."""
    digest = hashlib.sha256(model.graph.SerializeToString(deterministic=True))
    opsets = [[opset.domain, opset.version] for opset in model.opset_import]
    digest.update(json.dumps(opsets, default=repr).encode())
    for key in _checksum_keys(entries):
        digest.update(f"\n{key}={entries.get(key)}".encode())
    return digest.hexdigest()
