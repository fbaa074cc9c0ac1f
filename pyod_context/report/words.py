"""A reason as a phrase: "amount 9,400; usual for user u7: 20 to 85"."""

import numpy as np
import pandas as pd

from pyod_context.runtime.detector import OnnxDetector
from pyod_context.table.columns import Category, Column, Datetime
from pyod_context.table.values import as_text, is_blank


def main_reasons(detector: OnnxDetector, frame: pd.DataFrame, is_wanted: np.ndarray) -> np.ndarray:
    """A phrase for each wanted row of a selected frame. An ordinary row has no main reason."""
    reasons, wanted = np.full(len(frame), "", object), np.flatnonzero(is_wanted)
    reasons[wanted] = ["".join(found) for found in phrases(detector, frame.iloc[wanted], 1)]
    return reasons


def phrases(detector: OnnxDetector, frame: pd.DataFrame, top: int) -> list[list[str]]:
    """For each row of a selected frame: its main reason, and up to `top` - 1 that come close.

    A plain PyOD model gives no reasons.
    """
    if not detector.metadata.expectations or frame.empty:
        return [[] for _ in range(len(frame))]
    frame, schema = frame.reset_index(drop=True), detector.metadata.schema
    reasons = detector.reasons(frame, top)
    main = reasons.groupby("row")["contribution"].transform("first")
    reasons = reasons[
        (reasons["contribution"] >= main) | (reasons["contribution"] > main.abs() / 3)
    ]
    contexts = {name: frame[name].to_numpy(object) for name in detector.context_}
    result: list[list[str]] = [[] for _ in range(len(frame))]
    for row, column, value, expected, given, _ in reasons.itertuples(index=False):
        where = "overall"
        if given is not None:
            near = "" if isinstance(schema[given], Category) else "near "
            where = f"for {given} {near}{show(contexts[given][row], schema[given])}"
        result[row].append(f"{column} {show(value, schema[column])}; usual {where}: {expected}")
    return result


def show(value: object, column: Column) -> str:
    """A cell as people write it, and a time on the model's own clock."""
    if isinstance(column, Category):
        return as_text(value) or "missing"
    if is_blank(value):
        return "missing"
    if isinstance(column, Datetime):
        return f"{pd.Timestamp(round(column.encode_one(value)), unit='s'):%a %Y-%m-%d %H:%M}"
    number = column.encode_one(value)
    return (
        f"{number:,.{max(6, 3 + int(np.log10(abs(number))))}g}"
        if 1 <= abs(number) < 1e15
        else f"{number:.6g}"
    )
