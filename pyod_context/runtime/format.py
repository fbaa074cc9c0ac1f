"""The metadata of an exported file, and how a file is checked. export/FORMAT.md specifies it."""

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
from pyod_context.storage.files import refusing_damage
from pyod_context.tables.derived import NetworkPrefix, Span
from pyod_context.tables.frames import Name
from pyod_context.tables.messages import Message
from pyod_context.tables.schema import Schema
from pyod_context.updating.verdicts import Tally

FORMAT_VERSION = 7
"""The newest version. A file has the lowest that has its features: 7 for networks, spans and the
second rule for messages, 6 for the float32 form, 5 for messages, 4 for history, and else 1."""

PRODUCER = "pyod_context"

CODES, MEASURES = "codes", "measures"
"""The tensors that hold `Encoded` rows in every form of graph."""

NUMBERS = "numbers"
"""The input that holds a row's numbers. In the float32 form, those are the reduced `MEASURES`."""

HISTORY = "history"
"""The entry of the metadata that a file has if its rows are events."""

TIMES, ENTRIES = "times", "entries"
ALONE, SIGNALS, NEW_ENTRIES = "alone", "signals", "new_entries"
"""The further inputs and outputs of such a file."""

CELLS, PAST = "cells", "past"
"""The tensors from which a record's signals are put into words."""

PARTS = "parts"
"""The tensor that itemises a score. It is no output, since clients may count on their number."""

_SIGNED_KEYS = [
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


Entry = TypeVar("Entry")


def _parsed(read: "Callable[[Metadata], Entry]") -> "cached_property[Entry]":
    return cached_property(refusing_damage("The file's metadata")(read))


@dataclass(frozen=True)
class Metadata:
    """The text entries of a file, each parsed when first needed."""

    entries: Mapping[str, str]

    @classmethod
    def describe(
        cls,
        model: Description,
        *,
        detector: str,
        threshold: float,
        context_thresholds: pd.DataFrame,
        inputs: Mapping[str, list[Name]],
        reductions: tuple[Reduction, ...] | None,
        profiles: tuple[Profile, ...],
        reading: Mapping[str, Any] | None,
        versions: Mapping[str, str],
    ) -> Self:
        groups = context_thresholds.astype(object).where(context_thresholds.notna(), None)
        further = {
            "inputs": inputs,
            PARTS: model.part_names,
            "tallies": [*map(asdict, model.tallies)],
            "profiles": [*map(asdict, profiles)],
            "within_usual": next((entry.within for entry in model.expectations), None),
            # As pairs, since JSON would turn a position into text.
            "direction": [*model.direction.items()],
            "column_weights": [*model.column_weights.items()],
            **({"reading": reading} if reading else {}),
        }
        if reductions is not None:
            further["reductions"] = [*map(asdict, reductions)]
        needs_version = {
            1: True,
            4: model.history is not None,
            5: any(isinstance(column, Message) for column in model.schema.columns),
            6: reductions is not None,
            7: any(
                isinstance(column, NetworkPrefix | Span) or getattr(column, "rule", 1) > 1
                for column in model.schema.columns
            ),
        }
        values = {
            "format_version": max(version for version, needs in needs_version.items() if needs),
            "threshold": threshold,
            "context": model.context,
            "context_thresholds": groups.to_dict("split", index=False),
            "schema": model.schema.to_json() | further,
            "usual": [entry.to_json() for entry in model.expectations],
            "versions": versions,
            **({HISTORY: history_format.to_json(model.history)} if model.history else {}),
        }
        as_json = {
            k: json.dumps(v, separators=(",", ":"), allow_nan=False) for k, v in values.items()
        }
        return cls({"detector": detector, **as_json})

    def with_row_bytes(self, row_bytes: int) -> Self:
        """They are known only once the graph is built."""
        return replace(self, entries={**self.entries, "row_bytes": str(row_bytes)})

    @property
    def detector(self) -> str:
        return self.entries["detector"]

    @cached_property
    def moves_entries(self) -> bool:
        """Whether the graph has history's step, as it has from version 4."""
        return self.entries["format_version"] not in ("1", "2", "3")

    @_parsed
    def row_bytes(self) -> int:
        return int(self.entries["row_bytes"])

    @_parsed
    def threshold(self) -> float:
        return float(self.entries["threshold"])

    @_parsed
    def context(self) -> tuple[Name, ...]:
        return tuple(json.loads(self.entries["context"]))

    @_parsed
    def context_thresholds(self) -> pd.DataFrame:
        return pd.DataFrame(**json.loads(self.entries["context_thresholds"]))

    @_parsed
    def schema(self) -> Schema:
        is_plain_model = self.entries["usual"] == "[]"
        return replace(Schema.from_json(self._schema), is_strict=is_plain_model)

    @_parsed
    def inputs(self) -> dict[str, list[Name]]:
        return self._schema["inputs"]

    @_parsed
    def reductions(self) -> tuple[Reduction, ...] | None:
        """The rule for each column of `NUMBERS` if the file has the float32 form, and else None."""
        rules = self._schema.get("reductions")
        return None if rules is None else tuple(Reduction(**rule) for rule in rules)

    @_parsed
    def description(self) -> Description:
        further, usual = self._schema, json.loads(self.entries["usual"])
        return Description(
            self.schema,
            self.context,
            tuple(Expectation(**entry, within=further.get("within_usual")) for entry in usual),
            dict(further.get("direction", ())),
            dict(further.get("column_weights", ())),
            self.history,
            tuple(further.get(PARTS, ())),
            tuple(Tally(**tally) for tally in further.get("tallies", ())),
        )

    @_parsed
    def profiles(self) -> tuple[Profile, ...]:
        return tuple(Profile(**profile) for profile in self._schema.get("profiles", ()))

    @_parsed
    def reading(self) -> dict[str, Any]:
        return dict(self._schema.get("reading", {}))

    @_parsed
    def history(self) -> History | None:
        text = self._history
        return history_format.from_json(json.loads(text)) if text else None

    @cached_property
    def history_digest(self) -> str:
        """Equal for the files of one detector, whatever their input form and threshold."""
        return hashlib.sha256(self._history.encode()).hexdigest()

    @property
    def lineage(self) -> str:
        """Equal for all updates of one fit."""
        return (self.history and self.history.lineage.digest) or self.history_digest

    @_parsed
    def versions(self) -> dict[str, str]:
        return json.loads(self.entries["versions"])

    @property
    def _history(self) -> str:
        return self.entries.get(HISTORY, "") if HISTORY in _signed_keys(self.entries) else ""

    @cached_property
    def _schema(self) -> dict[str, Any]:
        return json.loads(self.entries["schema"])

    def attach(self, model: onnx.ModelProto) -> None:
        model.producer_name = PRODUCER
        onnx.helper.set_model_props(
            model, {**self.entries, "checksum": _checksum(model, self.entries)}
        )


def read(path: Path) -> bytes:
    """A file's content, with any weights that a tool such as MLflow has moved to a side file."""
    model = _decode(content := path.read_bytes(), str(path))
    if not (moved := [*filter(uses_external_data, model.graph.initializer)]):
        return content
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except onnx.checker.ValidationError as error:
        raise ValueError(f"{path} has its weights in a side file. Copy that too: {error}") from None
    for tensor in moved:
        tensor.ClearField("data_location")
    return model.SerializeToString()


def parse(content: bytes, source: str) -> tuple[onnx.ModelProto, Metadata]:
    """Parse an exported file. `source` names it if it is foreign, damaged or too new."""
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


def _signed_keys(entries: Mapping[str, str]) -> list[str]:
    return _SIGNED_KEYS if entries.get("format_version") == "1" else [*_SIGNED_KEYS, HISTORY]


def _checksum(model: onnx.ModelProto, entries: Mapping[str, str]) -> str:
    """SHA-256 of the graph and of our entries. Others may add entries of their own."""
    digest = hashlib.sha256(model.graph.SerializeToString(deterministic=True))
    digest.update(
        json.dumps([[o.domain, o.version] for o in model.opset_import], default=repr).encode()
    )
    for key in _signed_keys(entries):
        digest.update(f"\n{key}={entries.get(key)}".encode())
    return digest.hexdigest()
