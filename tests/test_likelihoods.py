from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml
from scipy.special import softmax
from support import PLANCK, load, needs_data

import cosmoflash as cf
from cosmoflash import inference
from cosmoflash.inference import ACTDR4, ACTDR6, DESIBAO, SPT3G2018, PlanckLensing, PlanckLite, PlanckLowEE, PlanckLowTT
from cosmoflash.readers.folder import data_file

CANDL = Path(find_spec("candl").origin).parent / "tests"
TOLERANCE = 0.005  # in ln L, so 0.01 in χ²


def spectra_in(path, names="tt te ee bb pp kk"):
    return {
        name: np.append([0, 0], column) for name, column in zip(names.split(), np.loadtxt(path).T[1:], strict=False)
    }


def test_act_gives_its_reference_values():
    dr6 = ACTDR6().at_spectra(spectra_in(CANDL / "ACT_DR6_TTTEEE_test_spec.txt"), A_act=1.01, P_act=0.95)
    dr4 = ACTDR4().at_spectra(spectra_in(CANDL / "ACT_DR4_TTTEEE_test_spec.txt"), yp=1.003)
    assert (dr6, dr4) == pytest.approx((-695.587041 / 2, -288.2529 / 2), abs=TOLERANCE)


def test_spt_gives_its_reference_value():
    nuisances = yaml.safe_load((CANDL / "SPT3G_2018_TTTEEE.yaml").read_text())["param_values"]
    assert len(SPT3G2018().priors()) == 33 + 1
    assert SPT3G2018().at_spectra(spectra_in(CANDL / "SPT3G_2018_TTTEEE_test_spec.txt"), **nuisances) == pytest.approx(
        -1318.594130, abs=TOLERANCE
    )


@needs_data
def test_planck_gives_its_reference_values():
    best = spectra_in(data_file("planck2018_lite/Dl_planck2015fit.dat"))
    assert PlanckLite().at_spectra(best, A_planck=1) == pytest.approx(-291.334812, abs=TOLERANCE)
    assert PlanckLite(spectra=["tt"]).at_spectra(best, A_planck=1) == pytest.approx(-101.581231, abs=TOLERANCE)
    ell = np.arange(30)
    low = {
        name: own * ell * (ell + 1) / (2 * np.pi)
        for name, own in spectra_in(data_file("planck2018_low_lognormal/example_Cl.txt"), "tt ee").items()
    }
    assert [own.at_spectra(low, A_planck=1) for own in (PlanckLowTT(), PlanckLowEE())] == pytest.approx(
        [-11.660802, 9.656235], abs=TOLERANCE
    )


@needs_data
def test_sroll2_gives_its_reference_values_and_a_gradient():
    ell, likelihood = np.arange(30), inference.PlanckSroll2()
    low = {
        "ee": spectra_in(data_file("planck2018_low_lognormal/example_Cl.txt"))["te"][:30] * ell * (ell + 1) / 2 / np.pi
    }
    found = [likelihood.at_spectra(low, A_planck=gain) for gain in (1, 1.01)]
    assert found == pytest.approx([-195.102288, -195.181520], abs=TOLERANCE)
    far = spectra_in(data_file("planck2018_lite/Dl_planck2015fit.dat"))  # where the staircase's steps add up to more
    assert likelihood.at_spectra(far, A_planck=1) == pytest.approx(-200.475203, abs=0.015)
    at = lambda tau: likelihood(PLANCK | {"tau": tau, "A_planck": 1.0})  # noqa: E731
    assert float(jax.grad(at)(0.07)) == pytest.approx((at(0.0701) - at(0.0699)) / 2e-4, rel=2e-3)


@needs_data
def test_sroll2_measures_the_published_tau():
    tau = np.linspace(0.02, 0.1, 41)
    points = [PLANCK | {"tau": value, "logA": np.log(18.75) + 2 * value} for value in tau]
    real, mock = (
        inference.Posterior(inference.PlanckSroll2(), {"A_planck": 1.0}, mock=mock) for mock in (None, points[25])
    )
    weights = softmax(list(map(real, points)))
    assert (weights @ tau, np.sqrt(np.cov(tau, aweights=weights, ddof=0))) == pytest.approx((0.0566, 0.0058), abs=3e-4)
    assert np.argmax(list(map(mock, points))) == 25


@needs_data
def test_p_act_is_acts_prescription():
    best = spectra_in(data_file("planck2018_lite/Dl_planck2015fit.dat"))
    cut = PlanckLite(lmax={"tt": 1000, "te": 595, "ee": 595})
    assert [-2 * cut.at_spectra(best, A_planck=gain) for gain in (1, 1.002)] == pytest.approx(
        [218.773647, 224.343316], abs=0.01
    )
    parts = sum(part(PLANCK | {"A_planck": 1.002}) for part in (cut, PlanckLowTT(), inference.PlanckSroll2()))
    point = PLANCK | {"A_act": 1.002, "P_act": 1.01}
    assert inference.PACT()(point) == pytest.approx(parts + ACTDR6()(point))
    assert (inference.PACT() + PlanckLensing()).priors() == {
        "A_act": inference.normal(1, 0.003),
        "P_act": inference.uniform(0.9, 1.1),
    }
    for other in (ACTDR6(), PlanckLite(lmin=1500), PlanckLowEE(), SPT3G2018()):
        with pytest.raises(cf.InputError, match="share sky"):
            inference.PACT() + other
    mocked = inference.Posterior(inference.PACT(), mock=point)
    assert mocked.log_likelihood(point) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "likelihood", [ACTDR6(), ACTDR4(lmax=2000), pytest.param(PlanckLite(), marks=needs_data)], ids=lambda own: own.label
)
def test_folding_the_windows_changes_nothing(likelihood):
    nuisances = {name: 1.002 for name in likelihood.priors() if name != "tau"}
    expected = likelihood.at_spectra(load("cmb")(PLANCK, ell_factor=True), **nuisances)
    assert likelihood(PLANCK | nuisances) == pytest.approx(expected, abs=1e-5)
    assert float(jax.jit(lambda h: likelihood(PLANCK | nuisances | {"H0": h}))(67.36)) == pytest.approx(
        expected, abs=0.3
    )  # in float32


def test_a_posterior_works_in_both_precisions():
    posterior = inference.Posterior(SPT3G2018())
    x = posterior.typical()
    assert float(posterior(jax.numpy.asarray(x))) == pytest.approx(posterior(x), abs=0.3)


def test_a_users_band_powers():
    window, truth = np.kron(np.eye(10), np.full(50, 0.02)), load("cmb")(PLANCK, lmax=529)
    data = np.concatenate([window @ truth[name][30:] for name in ("ee", "tt")])
    own = inference.BandPowers(
        data=1.01 * data,
        covariance=np.diag((0.01 * data) ** 2),
        windows={"ee": window, "tt": window},
        first_ell=30,
        ell_factor=False,
    )
    assert own(PLANCK) == pytest.approx(-10, abs=1e-5)  # twenty bands, each 1σ off


@needs_data
def test_joint_fits_count_nothing_twice():
    with pytest.raises(cf.InputError, match="share sky"):
        PlanckLite() + ACTDR6()
    with pytest.raises(cf.InputError, match="twice"):
        DESIBAO() + DESIBAO()
    joint = PlanckLite(lmax=590) + ACTDR6() + DESIBAO()
    assert joint.priors()["tau"] == PlanckLite().priors()["tau"]
    assert "tau" not in (joint + PlanckLowEE()).priors()
    point = PLANCK | {"A_planck": 1.0, "A_act": 1.0, "P_act": 1.0}
    assert joint(point) == pytest.approx(
        sum(part({name: point[name] for name in (*PLANCK, *part.priors())}) for part in joint.parts)
    )


def test_a_band_may_have_a_faint_tail_beyond_the_spectra_and_nan_where_it_is_cut():
    def bands(*centres, data, **cuts):
        window = np.exp(-0.5 * ((np.arange(12_001) - np.array(centres)[:, None]) / 300) ** 2)
        windows = {"tt": window / window.sum(axis=1, keepdims=True)}
        own = inference.BandPowers(
            data=data, covariance=np.square(data), windows=windows, first_ell=0, ell_factor=True, **cuts
        )
        return own, windows["tt"][0, :10_001] @ load("cmb")(PLANCK, ell_factor=True)["tt"]

    likelihood, band = bands(2000, 9000, data=[300.0, np.nan], lmax=5000)
    assert likelihood(PLANCK) == pytest.approx(-0.5 * (band / 300 - 1) ** 2)
    with pytest.raises(cf.OutOfRangeError, match=r"share of 0\.5 beyond"):
        bands(10_000, data=[1.0])[0](PLANCK)
