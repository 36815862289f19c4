"""The compiled primitives against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import float64, njit

from cosmoflash.core.native import primitives  # noqa: F401, which gives an arena its methods
from cosmoflash.core.native.arena import address_of, opened
from cosmoflash.core.native.records import Pinned
from cosmoflash.core.portable import NUMPY, Band, Dense

SCRATCH = np.empty(20_000)


@njit
def _product(scratch, x, matrix):
    return list(opened(scratch, 0, -1).dot(x, matrix).ravel())


@njit
def _matmul(scratch, left, right):
    return list(opened(scratch, 0, -1).matmul(left, right).ravel())


@njit
def _exp_and_log(scratch, x):
    xp = opened(scratch, 0, -1)
    return list(xp.exp(x)), list(xp.log(x))


def exp(x):
    return _exp_and_log(np.empty(3 * len(x) + 40), x)[0]


def log(x):
    return _exp_and_log(np.empty(3 * len(x) + 40), x)[1]


def test_exp_and_log_are_exact_to_rounding():
    x = np.random.default_rng(0).uniform(-600, 600, 10_000) * np.geomspace(1e-6, 1, 10_000)
    np.testing.assert_allclose(exp(x), np.exp(x), rtol=1e-15)
    np.testing.assert_allclose(log(np.exp(x)), np.log(np.exp(x)), rtol=2e-15)
    assert np.isnan(log(np.array([0, -1, np.nan, np.inf]))).all() and np.isnan(exp(np.array([np.nan]))).all()


@given(
    st.integers(1, 7),
    st.integers(4, 40),
    st.integers(1, 70),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["f4", "f8"]),
)
def test_tiled_products_match_numpy(rows, inputs, outputs, banded, stacked, kind):
    rng = np.random.default_rng(inputs * outputs)
    x, lead = rng.normal(size=(rows, inputs)), (rows,) * stacked
    values = rng.normal(size=(*lead, outputs, 4) if banded else (*lead, inputs, outputs))
    values = (values * (rng.random(values.shape) < 0.5)).astype(kind)
    matrix = Band(rng.integers(0, inputs - 3, outputs), values, inputs) if banded else Dense(values)
    pinned = Pinned(matrix)
    product = _product.compile((float64[::1], float64[:, ::1], pinned.type))
    np.testing.assert_allclose(product(SCRATCH, x, pinned.address), NUMPY.dot(x, matrix).ravel(), atol=1e-12)


@given(*[st.integers(0, 11)] * 3, st.sampled_from([(), (2,)]))
def test_products_of_variable_matrices_match_numpy(rows, inner, columns, stack):
    rng = np.random.default_rng(inner)
    left, right = rng.normal(size=(rows, inner)), rng.normal(size=(*stack, inner, columns))
    np.testing.assert_allclose(_matmul(SCRATCH, left, right), (left @ right).ravel(), atol=1e-12)


@given(st.integers(0, 120))
def test_an_arena_is_refused_when_it_is_full_and_never_overrun(room):
    memory = np.zeros(200)
    try:
        _exp_and_log(memory[: 4 + room], np.ones(32))
    except MemoryError:
        assert room < 64 + 16
    else:
        assert room >= 64
    assert not memory[4 + room :].any()


def test_an_array_of_the_size_of_the_result_is_made_in_place():
    result = np.zeros(5)
    njit(lambda scratch, out, x: opened(scratch, address_of(out), len(out)).exp(x)[0])(SCRATCH, result, np.ones(5))
    assert result == pytest.approx(np.e)
