import camb
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import PLANCK, UNUSUAL, load, without

from cosmoflash import Cosmology
from cosmoflash.cosmology.camb_derived import DERIVED
from cosmoflash.training.solvers.camb import background, camb_parameters


@pytest.mark.parametrize(
    "point", [PLANCK, UNUSUAL | {"nnu": 3.7}, PLANCK | {"mnu": 0.0, "H0": 90.0, "w": 0.2, "wa": -0.8}]
)
def test_every_output_matches_camb(point):
    z = np.array([2.9, 0.0, 0.7])
    truth = background(point, {"z": z}, kmax=2, lAccuracyBoost=1.5)
    found = load("background")(point, z=z)
    limits = {"thetastar": 5e-5, "cosmomc_theta": 5e-5} | dict.fromkeys(
        ("sigma8_z", "fsigma8", "sigma8_cb", "growth_rate", "zrei"), 1e-3
    )
    limits |= {"kd": 2e-3, "thetad": 2e-3}
    for name, values in truth.items():
        ours = found[name] if name in found else DERIVED[name](Cosmology(point)) / (100 if "theta" in name else 1)
        np.testing.assert_allclose(ours, values, rtol=limits.get(name, 1e-4), err_msg=name)
    assert found["sigma8"] == pytest.approx(truth["sigma8_z"][1], rel=1e-3)
    assert found["omegam"] == pytest.approx(camb_parameters(point).omegam, rel=1e-5)


def test_distances_reach_last_scattering_and_growth_does_not():
    z, truth = np.array([10.0, 300, 1090]), camb.get_background(camb_parameters(UNUSUAL))
    found = load("background")(UNUSUAL, z=z)
    np.testing.assert_allclose(found["hubble"], truth.hubble_parameter(z), rtol=1e-4)
    np.testing.assert_allclose(found["angular_diameter_distance"], truth.angular_diameter_distance(z), rtol=1e-4)
    with pytest.raises(ValueError, match="up to z = 3"):
        found["fsigma8"]


def test_sigma8_needs_the_primordial_spectrum():
    found = load("background")(without(PLANCK, "logA", "ns", "tau"), z=1)
    assert found["rdrag"] == pytest.approx(147.09, abs=0.02)
    with pytest.raises(ValueError, match="logA"):
        found["sigma8"]


@given(
    st.fixed_dictionaries(
        {
            name: st.floats(own.low + 1e-3 * abs(own.low), own.high - 1e-3)
            for name, own in load("background").parameters.items()
        }
    ),
    st.sampled_from(["thetastar", "cosmomc_theta", "hrdrag", "H0"]),
    st.sampled_from(["omegam", "omch2"]),
    st.sampled_from(["sigma8", "logA"]),
)
def test_stand_ins_lead_back_to_the_same_cosmology(point, angle, matter, amplitude):
    assume(point["w"] + point["wa"] < -0.5)
    found = load("background")(point)
    again = load("background")(
        without(point, "H0", "omch2", "logA") | {name: found[name] for name in (angle, matter, amplitude)}
    )
    for name in ("H0", "omch2", "logA"):
        assert again[name] == pytest.approx(point[name], rel=1e-6)
