"""Each form of a column of text gets the codes that its values get one by one."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pyod_context.tables.columns import Category, Datetime
from pyod_context.tables.frames import as_frame

COLUMN = Category("x", ("a", "", "7", "True", "é", "\ud83d"))
CODES = {"a": 1, None: 2, "7.0": 3, " a ": 1, "TRUE": 4, "é": 5, "new": 0, "": 2}
FORMS = {
    "object": lambda texts: pd.Series(texts, dtype=object),
    "string": lambda texts: pd.Series(texts, dtype="string[pyarrow]"),
    "arrow": lambda texts: pd.Series(texts, dtype=pd.ArrowDtype(pa.string())),
    "chunks": lambda texts: pd.concat(map(FORMS["string"], [texts[:3], texts[3:]])),
    "categorical": lambda texts: pd.Series(pd.Categorical(texts).add_categories("unused")),
    "dictionary": lambda texts: as_frame(pa.table({"x": pa.array(texts).dictionary_encode()}))["x"],
}


@pytest.mark.parametrize("n", [1, 100])
@pytest.mark.parametrize("form", FORMS)
def test_every_form(form, n):
    assert COLUMN.encode(FORMS[form]([*CODES] * n)[1:]).tolist() == ([*CODES.values()] * n)[1:]


def test_a_list_is_the_same_whatever_zeros_end_its_numbers():
    assert Category("x", ('["a", "1.50", "2.0"]',)).encode_one(["a", 1.5, 2]) == 1


def test_a_few_integers_get_the_codes_that_each_would_get_alone():
    column = Category("id", ("007", "7", "-3", "0", "+5", "8.0", str(2**64 - 1)))
    for cells in (pd.Series([7, -3, 0, 5, 8, 9]), pd.Series([2**64 - 1, 7], dtype=np.uint64)):
        assert column.encode(cells).tolist() == [*map(column.encode_one, cells.tolist())]


@pytest.mark.parametrize(
    "text",
    ["2026-03-31 14:05:01.123457", "2026-03-31 14:05:01.123456789", "1969-12-31 23:59:59.5"],
)
def test_one_time_is_encoded_as_its_timestamp(text):
    for time in (pd.Timestamp(text), pd.Timestamp(text).as_unit("us").replace(year=9999)):
        assert Datetime("time", None).encode_one(time) == time.timestamp()
