"""Mock data, the likelihood of an experiment that is known by its noise, and Fisher forecasts."""

import camb
import numpy as np
import pytest
from support import PLANCK, load, needs_data

import cosmoflash as cf
from cosmoflash.inference import (
    ACTDR6,
    CMBForecast,
    Joint,
    Posterior,
    fisher,
    forecast,
    normal,
    read_analysis,
    uniform,
)

WHITE = {"beam": 1.4, "noise": 6.0, "f_sky": 0.4, "lmin": 30, "lmax": 2500}
ELL = np.arange(30, 2501)
NOISE = (6 * np.pi / 10800) ** 2 * np.exp(ELL * (ELL + 1) * np.radians(1.4 / 60) ** 2 / (8 * np.log(2)))
SHIFTED = PLANCK | {"ns": 0.97, "H0": 67.4}


def chi2(mock=PLANCK, **settings):
    return -2 * Posterior(CMBForecast(**WHITE | settings), mock=mock).likelihood(SHIFTED)


def test_a_fisher_forecast_matches_finite_differences_of_camb():
    """The truth is the trace formula of Tegmark, Taylor & Heavens (1997, astro-ph/9603021)."""
    steps = {"ombh2": 2e-4, "omch2": 1.5e-3, "H0": 0.4, "logA": 0.01, "ns": 0.005, "tau": 0.005}

    def matrices(point):
        point["As"] = 1e-10 * np.exp(point.pop("logA"))
        results = camb.get_results(camb.set_params(**point, lmax=5000, lens_potential_accuracy=4))
        tt, ee, _, te = results.get_total_cls(2500, CMB_unit="muK", raw_cl=True)[30:].T
        return np.array([[tt + NOISE, te], [te, ee + 2 * NOISE]]).T

    inverse = np.linalg.inv(matrices(dict(PLANCK)))
    slopes = [
        inverse @ np.subtract(*(matrices(PLANCK | {name: PLANCK[name] + side * step}) for side in (1, -1))) / (2 * step)
        for name, step in steps.items()
    ]
    truth = np.einsum("l,alij,blji->ab", 0.4 * (ELL + 0.5), slopes, slopes) + np.diag([0, 0, 0, 0, 0, 0.007**-2])
    posterior = Posterior(CMBForecast(**WHITE), {"tau": normal(PLANCK["tau"], 0.007)}, mock=PLANCK)
    found = forecast(posterior).statistics
    np.testing.assert_allclose([found[name]["std"] for name in steps], np.diag(np.linalg.inv(truth)) ** 0.5, rtol=0.01)
    sigma8 = [
        [cf.Cosmology(PLANCK | {name: PLANCK[name] + side * step})["sigma8"] / step for side in (0.5, -0.5)]
        for name, step in steps.items()
    ]
    slope = np.subtract(*np.transpose(sigma8))
    assert found["sigma8"]["std"] == pytest.approx(np.sqrt(slope @ np.linalg.solve(truth, slope)), rel=0.01)


def test_chi_squared_is_knoxs_and_every_setting_counts():
    change = np.subtract(*(load("cmb")(point, lmax=2500)["tt"][30:] for point in (SHIFTED, PLANCK)))
    total = load("cmb")(PLANCK, lmax=2500)["tt"][30:] + NOISE
    assert chi2(spectra=["tt"]) == pytest.approx((0.4 * (ELL + 0.5) * (change / total) ** 2).sum(), rel=1e-5)
    curves = {"tt": np.c_[ELL, NOISE], "ee": np.c_[ELL, 2 * NOISE]}
    assert chi2(beam=None, noise=None, noise_curves=curves) == pytest.approx(chi2(), rel=1e-9)
    changes = [{"beam": 5}, {"noise": 20}, {"polarisation_noise": 30}, {"f_sky": 0.3}, {"lmin": {"TE": 900}}]
    changes += [{"lmax": {"tt": 1000, "te": 2500, "ee": 2000}}, {"spectra": ["te"]}, {"spectra": ["tt", "ee", "bb"]}]
    changes += [{"spectra": ["tt", "pp"], "noise_curves": {"pp": np.c_[ELL, 1e-7 / ELL**4]}}, {}]
    assert len({round(chi2(**settings), 6) for settings in changes}) == len(changes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"beam": None}, "give beam"),
        ({"spectra": ["pp"]}, "pp needs"),
        ({"spectra": ["tt"], "polarisation_noise": 3}, "polarisation_noise has no effect"),
        ({"lmax": {"tt": 100}}, "lmax has no value for ee, te"),
        ({"lmax": 20}, "lmin is above"),
        ({"lmax": 20000}, "lmax"),
        ({"noise_curves": {"tt": np.c_[ELL, NOISE][50:]}}, "rising from 30"),
        ({"mock": None}, "give the analysis a `mock`"),
        ({"mock": {"H0": 67.0}}, "in mock: missing"),
        ({"mock": PLANCK | {"Ho": 1.0}}, "mock has 'Ho'"),
        ({"mock": PLANCK | {"H0": 20.0}}, "in mock: H0=20"),
    ],
)
def test_a_forecast_that_is_not_well_defined_is_refused(settings, message):
    with pytest.raises(cf.InputError, match=message):
        chi2(**settings)


@needs_data
@pytest.mark.parametrize("name", ["planck-desi-w0wa", "act-dr4", "spt3g-2018"])
def test_a_mock_fits_its_own_point_perfectly(name):
    mock = SHIFTED | {"tau": 0.07}
    posterior = read_analysis(name).model_copy(update={"mock": mock}).posterior()
    cosmology = cf.Cosmology.of_point(posterior.mock, posterior.supplier)
    for term in posterior.term.members.values():
        assert float(term.chi2(cosmology)) == pytest.approx(0, abs=1e-3)
    assert "noise-free mock" in posterior.notes[0]
    assert posterior.priors["tau"].normal is None or posterior.priors["tau"].normal[0] == 0.07


def test_a_mock_cannot_replace_the_data_of_a_function():
    with pytest.raises(cf.InputError, match="cannot replace the data of <lambda>"):
        Posterior(ACTDR6() + (lambda cosmology: -cosmology["H0"]), mock=PLANCK)


def test_a_direction_that_is_not_measured_is_named():
    posterior = Posterior(lambda point: -((point["a"] + point["b"]) ** 2), dict.fromkeys("ab", uniform(-1, 1)))
    np.testing.assert_allclose(fisher(posterior, priors=False), np.full((2, 2), 2))
    with pytest.raises(cf.InputError, match="does not measure a with b"):
        forecast(posterior)


def test_sets_that_share_sky_add_only_if_they_are_assumed_independent():
    with pytest.raises(cf.InputError, match="assume_independent"):
        ACTDR6() + CMBForecast(**WHITE)
    both = Posterior(Joint.of(ACTDR6(), CMBForecast(**WHITE), assume_independent=True), mock=PLANCK)
    assert "assumed to be independent" in both.notes[0] and list(both.term.members) == ["act-dr6", "forecast"]
