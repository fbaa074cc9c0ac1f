"""A reason as a phrase: "amount 9,400; usual for user u7: 20 to 85"."""

import numpy as np
import pandas as pd

from pyod_context.runtime.detector import OnnxDetector
from pyod_context.table.values import as_number, as_text, as_time, is_blank


def phrases(detector: OnnxDetector, frame: pd.DataFrame, top: int) -> list[list[str]]:
    """For each row of a selected frame: its main reason, and up to `top` - 1 that come close.

    A plain PyOD model gives no reasons.
    """
    if not detector._metadata.usual or frame.empty:
        return [[] for _ in range(len(frame))]
    frame, kinds = frame.reset_index(drop=True), detector.columns_.to_dict()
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
            near = "" if kinds[given] == "category" else "near "
            where = f"for {given} {near}{show(contexts[given][row], kinds[given])}"
        result[row].append(f"{column} {show(value, kinds[column])}; usual {where}: {expected}")
    return result


def show(value: object, kind: str) -> str:
    """A cell as people write it."""
    if kind == "category":
        return as_text(value) or "missing"
    if is_blank(value):
        return "missing"
    if kind == "datetime":
        return f"{as_time(value):%a %Y-%m-%d %H:%M}"
    number = as_number(value)
    return (
        f"{number:,.{max(6, 3 + int(np.log10(abs(number))))}g}"
        if 1 <= abs(number) < 1e15
        else f"{number:.6g}"
    )
