"""A procedure gives the same results as machine code as it does in Python."""

import ctypes
import math
from ctypes import POINTER, Structure, c_double, c_uint64

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyod_context.history.tracks import key_of
from pyod_context.runtime.compiler.plan import UnsupportedError
from pyod_context.runtime.compiler.procedures import compile_procedure, grown, pointer_to

WORDS = st.integers(0, 2**64 - 1) | st.sampled_from([0, 1, 2**63])
examples = settings(deadline=None, derandomize=True)


class Series(Structure):
    _fields_ = ("n", c_uint64), ("n_skipped", c_uint64), ("numbers", POINTER(c_double))

    def add_up(self, limit):
        total = 0.0
        for index in range(self.n):
            number = self.numbers[index]
            if math.isnan(number) or not -1.0 < number <= limit:
                self.n_skipped += 1
            elif total > limit:
                return -math.inf
            else:
                total += number * index if index & 1 else number
        return total


def keyed(number, actor, value):
    return key_of(number, actor > value, actor, value)


def divided(number):
    return number / 2


def compiled(function, result, *parameters):
    address = compile_procedure(function, *parameters).address
    passed = (POINTER(kind) if issubclass(kind, Structure) else kind for kind in parameters)
    return ctypes.CFUNCTYPE(result, *passed)(address)


@examples
@given(st.integers(0, 9), WORDS, WORDS)
def test_integers_are_unsigned_and_wrap_as_the_masks_say(number, actor, value):
    run = compiled(keyed, c_uint64, c_uint64, c_uint64, c_uint64)
    assert run(number, actor, value) == keyed(number, actor, value)


@examples
@given(st.lists(st.floats(-2, 9) | st.just(math.nan), max_size=9), st.floats(0, 20))
def test_loops_branches_and_fields(numbers, limit):
    ours, theirs = (Series(len(numbers), 0, pointer_to(np.array(numbers), c_double)) for _ in "ab")
    run = compiled(Series.add_up, c_double, Series, c_double)
    assert run(ours, limit) == theirs.add_up(limit)
    assert ours.n_skipped == theirs.n_skipped


def test_code_outside_the_subset_or_without_a_source_is_refused():
    for function in (divided, eval("lambda number: number")):
        with pytest.raises(UnsupportedError):
            compile_procedure(function, c_double)


def test_a_grown_array_keeps_its_used_rows():
    array = np.arange(6).reshape(3, 2)
    assert grown(array, 2, 1) is array
    assert len(grown(array, 2, 5)) >= 7
    assert grown(array, 2, 5)[:2].tolist() == [[0, 1], [2, 3]]
