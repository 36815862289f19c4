import camb
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import EXTENDED, PLANCK, UNUSUAL, load, points_in, without

import cosmoflash as cf
from cosmoflash.observables.matter import KINDS
from cosmoflash.training.solvers.camb import matter


@pytest.mark.parametrize(
    "point",
    [
        PLANCK,
        UNUSUAL,
        PLANCK | {"logA": 1.7, "omch2": 0.07, "ns": 0.85},
        EXTENDED,
        EXTENDED | {"omk": 0.15, "omch2": 0.06, "logA": 5.0, "w": -0.4, "wa": 0.1, "HMCode_logT_AGN": 8.1},
        PLANCK | {"omch2": 0.28, "logA": 1.3, "w": -2.5, "HMCode_logT_AGN": 7.4},
    ],
)
def test_every_kind_matches_camb(point):
    z = np.array([1.3, 0.0, 5.5])  # the faintest point is then too smooth for CAMB's halofit to boost it
    truth = matter(without(point, "tau"), {"z": z}, kmax=50, lAccuracyBoost=1.5)
    known = truth["k"] >= 1e-3 * ("omk" in point)
    for kind in KINDS:
        error = np.abs(load("matter")(point, k=truth["k"][known], z=z, kind=kind) / truth[kind][:, known] - 1)
        assert np.quantile(error, 0.95) < (1.5e-3 if "linear" in kind else 3e-3), kind  # the targets for the whole box
        assert error.max() < 0.015, kind


def test_sigma8_is_the_integral_of_the_linear_spectrum():
    k = np.geomspace(1e-4, 10, 4000)
    power, x = load("matter")(without(UNUSUAL, "logA") | {"sigma8": 0.75}, k=k, z=0), 8 * k
    variance = np.trapezoid(k**2 * power * (3 * (np.sin(x) - x * np.cos(x)) / x**3) ** 2, k) / (2 * np.pi**2)
    assert variance**0.5 == pytest.approx(0.75, rel=5e-4)


@given(points_in("matter"), st.sampled_from(KINDS))
def test_spectra_are_positive_anywhere_in_the_box(point, kind):
    try:
        power = load("matter")(point, k=np.geomspace(1e-4, 50, 50), z=[0, 6], kind=kind, large_scales="continue")
    except cf.OutOfRangeError as error:
        assert error.face.split(" = ")[0] in ("sigma8", *(limit.name for limit in load("matter").history_limits))
        assume(False)
    assert np.isfinite(power).all() and (power > 0).all()


def test_curvature_is_refused_on_the_scale_of_its_own_radius():
    load("matter")(PLANCK | {"omk": 0.0}, k=[1e-4, 0.1], z=0)
    with pytest.raises(cf.InputError, match=r"holds omk at 0 for k under 0\.001"):
        load("matter")(PLANCK | {"omk": 0.01}, k=[5e-4, 0.1], z=0)


def test_feedback_acts_on_hmcode_alone_and_only_when_it_is_given():
    heated, where = PLANCK | {"HMCode_logT_AGN": 7.8}, {"k": [0.01, 5.0], "z": 0.0}
    results = camb.get_results(
        camb.set_params(
            H0=67.36,
            ombh2=0.02237,
            omch2=0.12,
            As=2.1e-9,
            ns=0.9649,
            redshifts=[0],
            kmax=50,
            WantCls=False,
            NonLinear="NonLinear_pk",
            halofit_version="mead2020_feedback",
        )
    )
    truth = results.get_matter_power_interpolator().P(0, where["k"])
    np.testing.assert_allclose(load("matter")(heated, kind="hmcode", **where), truth, rtol=3e-3)
    assert load("matter")(PLANCK, kind="hmcode", **where)[1] > 1.1 * truth[1]
    for kind in KINDS[:3]:
        assert np.array_equal(*(load("matter")(point, kind=kind, **where) for point in (heated, PLANCK)))
