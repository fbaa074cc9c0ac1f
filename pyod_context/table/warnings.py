"""Warnings that point at the user's own line."""

import inspect
import traceback
import warnings


def warn(message: str) -> None:
    """However deep in the package the call is."""
    modules = (
        f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(inspect.currentframe())
    )
    ours = ("pyod_context.", "functools")  # The second runs our cached properties.
    depth = next((i for i, name in enumerate(modules) if not name.startswith(ours)), 0)
    warnings.warn(message, stacklevel=depth + 1)
