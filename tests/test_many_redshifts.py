"""A long list of redshifts gives what each of them gives alone."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from support import LRG, PLANCK, K, load, points_in

import cosmoflash as cf
from cosmoflash.core.portable import NUMPY
from cosmoflash.observables.many_redshifts import interpolated, nodes_for

Z = np.random.default_rng(0).permutation(np.r_[0, 1e-7, np.linspace(0.01, 2, 88)])
JOBS = {
    "background": {},
    "matter": {"k": K, "kind": "hmcode"},
    "rsd": {"k": K, "fiducial": 0.31},
    "cleft": {"k": K},
}


def rows(model, point, z, **options):
    found = load(model)(point, z=z, **JOBS[model] | options)
    parts = [part for part in (found.values() if isinstance(found, dict) else [found]) if np.ndim(part)]
    return np.hstack([part.reshape(len(z), -1) for part in parts])


def assert_as_in_short_lists(model, point, z=Z, **options):
    alone = np.vstack([rows(model, point, part, **options) for part in np.split(z, 3)])
    scale = np.abs(alone)
    if model in ("rsd", "cleft"):  # which can pass through zero, or be zero but for rounding
        scale = scale.max(axis=0) + 1e-6 * scale.max()
    assert (np.abs(rows(model, point, z, **options) - alone) <= 1e-8 * scale).all()


@pytest.mark.parametrize("model", JOBS)
def test_at_plancks_cosmology(model):
    assert_as_in_short_lists(model, LRG if model in ("rsd", "cleft") else PLANCK)


@pytest.mark.parametrize("model", ["background", "matter"])
def test_anywhere_in_the_box(model):
    @settings(max_examples=15)
    @given(points_in(model))
    def check(point):
        try:
            rows(model, point, Z[:30]), rows(model, point, Z)
        except cf.InputError:
            assume(False)
        assert_as_in_short_lists(model, point)

    check()


def test_each_term_of_the_multipoles():
    assert_as_in_short_lists("rsd", LRG, output="stacked", counterterms="linear")


def test_a_limit_is_checked_at_every_redshift():
    with pytest.raises(cf.OutOfRangeError, match="sigma8_cb"):
        load("rsd")(LRG | {"logA": 3.8}, z=Z, **JOBS["rsd"])


@pytest.mark.parametrize(("step", "accepted"), [(0, True), (1e-7, False)])
def test_only_a_smooth_function_is_interpolated(step, accepted):
    found, _ = interpolated(NUMPY, lambda _, z: ([np.exp(z) + step * (z > 1.99)], []), (), nodes_for(Z))
    np.testing.assert_allclose(found.ravel(), np.exp(Z)[: len(Z) * accepted], rtol=1e-13)
