"""Migrate a detector of state version 4, which kept a part of its `Ledger` in another record."""

from dataclasses import replace
from typing import Any

from pyod_context.history.ledger import Ledger
from pyod_context.storage.codec import migrates


@migrates("deliveries")
def _ledger(ledger: Ledger, has_time: bool, **fields: Any) -> Ledger:
    """Move the `runs` and the `clock` into the ledger, whose times make `has_time` unnecessary."""
    return replace(ledger, **fields)
