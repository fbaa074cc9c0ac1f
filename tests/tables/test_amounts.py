"""Amounts as people write them, and cells that are no amounts."""

import pandas as pd
import pytest
from pyod.models.iforest import IForest

from pyod_context.tables.columns import UNREADABLE
from pyod_context.tables.inference import infer_schema
from tests.support import numbers


def read(texts):
    frame = pd.DataFrame({"x": texts * 10})
    return infer_schema(frame).encode(frame).numbers[: len(texts), 0].tolist()


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1,234.50", "$12"], [1234.5, 12]),
        (["USD 9.99", "-USD 19.99"], [9.99, -19.99]),
        (["(12.00)", "($1,000.25)", "3.50-", "7.25"], [-12, -1000.25, -3.5, 7.25]),
        (["12.5%", "7 %"], [12.5, 7]),
        (["₹1,53,000", "₹99"], [153_000, 99]),
        (["1.234,50 €", "1.234 €"], [1234.5, 1234]),
        (["kr. 12,50"], [12.5]),
        (["1.5"] * 9 + ["12 kg"], [1.5] * 9 + [UNREADABLE]),
    ],
)
def test_a_columns_cells_are_read_alike(texts, values):
    assert read(texts) == values


def test_one_error_lists_every_ambiguous_column():
    frame = pd.DataFrame({"price": ["1,5", "2,5"] * 10, "day": ["01/02/2026", "03/02/2026"] * 10})
    with pytest.raises(ValueError, match=r"(?s)'price'.*decimal=.*'day'.*time_format="):
        infer_schema(frame)


def test_a_plain_model_refuses_a_dirty_cell(serve):
    rows = pd.DataFrame(numbers(), columns=[*"abcd"])
    served = serve(IForest(n_estimators=5).fit(rows.to_numpy()), sample=rows)
    rows = rows.astype(object)
    rows.loc[3, "b"] = "many"
    with pytest.raises(ValueError, match="Row 3: Column 'b'"):
        served.decision_function(rows)
    with pytest.raises(ValueError, match="'many'"):
        served.score_record(rows.loc[3].to_dict())
