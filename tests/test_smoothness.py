"""Chains cross each default value, so results and their gradients must not jump there."""

import jax
import numpy as np
import pytest
from support import LRG, OPTIONS, PLANCK, load, without
from test_interface import flat

from cosmoflash.parameters import DEFAULTS

CROSSED = {"omk": {}, "nrun": {}, "Alens": {}, "nnu": {"num_massive_neutrinos": 3, "mnu": 0.5}, "w": {}, "wa": {}}


@pytest.mark.parametrize("model", ["cmb", "matter", "background", "rsd"])
def test_slopes_are_the_same_on_both_sides_of_each_default(model):
    predict = load(model).prepare(**OPTIONS[model])
    for name in CROSSED.keys() & load(model).parameters.keys():
        point = (LRG if model == "rsd" else PLANCK) | without(
            CROSSED[name], *CROSSED[name].keys() - load(model).parameters.keys()
        )
        below, at, above = (flat(predict(point | {name: DEFAULTS[name] + step})) for step in (-1e-6, 0, 1e-6))
        assert np.array_equal(at, flat(predict(point))), name
        straight = np.abs(above - 2 * at + below) <= 1e-3 * np.abs(above - below) + 1e-10 * np.abs(at)
        assert straight.mean() > 0.99, name  # the rest are where a slope changes sign


@pytest.mark.parametrize("model", ["cmb", "matter", "background"])
def test_giving_the_helium_of_bbn_changes_nothing(model):
    helium = load("background")(PLANCK)["YHe"]
    one, other = (flat(load(model)(point, **OPTIONS[model])) for point in (PLANCK, PLANCK | {"YHe": helium}))
    assert np.quantile(np.abs(other - one) / (np.abs(one) + 1e-300), 0.95) < 2e-5


def test_jax_has_the_slope_of_finite_differences_in_flat_space():
    def distance(omk):
        return load("background")(PLANCK | {"omk": omk}, z=3.0)["luminosity_distance"]

    with jax.enable_x64(True):
        assert jax.grad(distance)(0.0) == pytest.approx((distance(1e-5) - distance(-1e-5)) / 2e-5, rel=1e-6)
