"""The ids that cells get in keys."""

from types import SimpleNamespace

import pandas as pd
import pytest

from pyod_context.history.tracks import identifiers_in, identify


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series(["INV-9003", "a1b2c3d4", "007", "2026/17#1"], dtype="string[pyarrow]"),
        pd.Series(["INV-9003", "False"], dtype="string[pyarrow]"),
        pd.Series(["INV-9003", "1234567.0", " INV-9003", "", None], dtype="string[pyarrow]"),
        pd.Series([7, 2**62, -123456]),
        pd.Series([7, None], dtype="Int64"),
        pd.Series([7, 8], dtype="category"),
        pd.Series([7, 8], dtype="Sparse[int64]"),
        pd.Series([], dtype="string[pyarrow]"),
    ],
)
def test_a_column_of_ids_gets_the_ids_that_its_cells_get_in_records(cells):
    found = identifiers_in(SimpleNamespace(identifiers=["id"]), cells.to_frame("id"))
    assert found[:, 0].tolist() == [identify(None, cell) for cell in cells.tolist()]
