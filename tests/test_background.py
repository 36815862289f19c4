import camb
import jax
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import EXTENDED, PLANCK, UNUSUAL, load, points_in, without

import cosmoflash as cf
from cosmoflash.parameters import DEFAULTS
from cosmoflash.training.solvers.camb import background, camb_parameters


@pytest.mark.parametrize(
    "point",
    [
        PLANCK,
        UNUSUAL | {"nnu": 3.7},
        PLANCK | {"mnu": 0.0, "H0": 90.0, "w": 0.2, "wa": -0.8},
        EXTENDED,
        EXTENDED | {"omk": 0.28, "w": -0.5, "wa": 0.2, "num_massive_neutrinos": 1},
        PLANCK | {"H0": 42.0, "omch2": 0.2, "omk": -0.25},
    ],
)
def test_every_output_matches_camb(point):
    z = np.array([5.9, 0.0, 0.7])
    truth = background(point, {"z": z}, kmax=2, lAccuracyBoost=1.5)
    found = load("background")(point, z=z)
    limits = {"thetastar": 5e-5, "cosmomc_theta": 5e-5} | dict.fromkeys(
        ("sigma8_z", "fsigma8", "sigma8_cb", "growth_rate", "zrei"), 1e-3
    )
    limits |= {"kd": 2e-4, "thetad": 2e-4}
    for name, values in truth.items():
        np.testing.assert_allclose(found[name], values, rtol=limits.get(name, 1e-4), err_msg=name)
    assert found["sigma8"] == pytest.approx(truth["sigma8_z"][1], rel=1e-3)
    assert found["omegam"] == pytest.approx(camb_parameters(point).omegam, rel=1e-5)


def test_distances_reach_last_scattering_and_growth_does_not():
    z, truth = np.array([10.0, 300, 1090]), camb.get_background(camb_parameters(UNUSUAL))
    found = load("background")(UNUSUAL, z=z)
    np.testing.assert_allclose(found["hubble"], truth.hubble_parameter(z), rtol=1e-4)
    np.testing.assert_allclose(found["angular_diameter_distance"], truth.angular_diameter_distance(z), rtol=1e-4)
    with pytest.raises(ValueError, match="up to z = 6"):
        found["fsigma8"]


def test_sigma8_needs_the_primordial_spectrum():
    found = load("background")(without(PLANCK, "logA", "ns", "tau"), z=1)
    assert found["rdrag"] == pytest.approx(147.09, abs=0.02)
    with pytest.raises(ValueError, match="logA"):
        found["sigma8"]


@given(
    points_in("background"),
    st.sampled_from(["thetastar", "cosmomc_theta", "hrdrag", "H0"]),
    st.sampled_from(["omegam", "omch2"]),
    st.sampled_from(["sigma8", "logA"]),
)
def test_stand_ins_lead_back_to_the_same_cosmology(point, angle, matter, amplitude):
    for name in ("H0", "omch2", "logA"):  # off the faces, which rounding could cross
        own = load("background").parameters[name]
        point[name] = float(np.clip(point[name], own.low * 1.001, own.high * 0.999))
    try:
        found = load("background")(point)
    except cf.OutOfRangeError:
        assume(False)
    assume(found["thetastar"] < 0.02 and (point.get("omk", 0) <= 0 or "theta" not in angle or matter == "omegam"))
    again = load("background")(
        without(point, "H0", "omch2", "logA") | {name: found[name] for name in (angle, matter, amplitude)}
    )
    for name in ("H0", "omch2", "logA"):
        assert again[name] == pytest.approx(point[name], rel=1e-5)


@pytest.mark.parametrize("omk", [0.01, 0.25])
def test_an_angle_gives_the_one_hubble_constant_of_an_open_universe(omk):
    angle = camb.get_background(camb_parameters(PLANCK | {"omk": omk})).get_derived_params()["thetastar"] / 100
    found = load("background")(without(PLANCK, "H0") | {"omk": omk, "thetastar": angle})
    assert found["H0"] == pytest.approx(PLANCK["H0"], rel=3e-4)


def test_an_angle_that_two_hubble_constants_give_is_refused():
    point = PLANCK | {"omch2": 0.2, "w": -2, "wa": -1, "omk": 0.05}
    low, middle, high = load("background")(point | {"H0": np.array([40.0, 70, 100])})["thetastar"]
    assert middle > max(low, high)
    with pytest.raises(cf.OutOfRangeError, match="number of H0"):
        load("background")(without(point, "H0") | {"thetastar": (middle + max(low, high)) / 2})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"w": -0.5, "wa": 0.6}, r"w \+ wa"),
        ({"w": -0.3, "wa": 0.25}, "dark energy over matter at recombination"),
        ({"H0": 100, "omch2": 0.04, "omk": -0.3, "w": -3}, r"highest omegam\(z\)"),
        ({"num_massive_neutrinos": 2}, "takes num_massive_neutrinos as 1 or 3"),
        ({"YHe": 0.0}, "YHe=0 is outside"),
    ],
)
def test_a_history_that_was_not_trained_is_refused(changes, message):
    predict = load("background").prepare(z=1.0)
    for _ in range(3):  # the later calls run compiled
        predict(PLANCK | {name: (DEFAULTS | {"YHe": 0.25} | PLANCK)[name] for name in changes})
        with pytest.raises(cf.InputError, match=message):
            predict(PLANCK | changes)
    assert np.isnan(jax.jit(predict)(PLANCK | changes)["hubble"])
