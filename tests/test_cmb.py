import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from support import DATA, PLANCK, UNUSUAL, load, needs_data

import cosmoflash as cf
from cosmoflash.parameters import DEFAULTS
from cosmoflash.readers.folder import data_file
from cosmoflash.training.recipe import Solver
from cosmoflash.training.worker import evaluate, job_of

CAMB = dict(np.load(DATA / "camb_cmb.npz"))
ELL = CAMB["ell"].astype(int)


@pytest.mark.parametrize(("row", "point"), list(enumerate((PLANCK, UNUSUAL))))
def test_the_error_is_far_below_cosmic_variance(row, point):
    found = load("cmb")(point, ell_factor=True)
    truth = {name: CAMB[name][row] for name in ("tt", "te", "ee", "bb", "pp")}
    sizes = truth | {"te": np.sqrt((truth["te"] ** 2 + truth["tt"] * truth["ee"]) / 2)}
    for name, limit in {"tt": 0.01, "te": 0.01, "ee": 0.01, "bb": 0.03, "pp": 0.03}.items():  # the targets in ΛCDM
        error = np.abs(found[name][ELL] - truth[name]) / sizes[name]
        in_sigma = error / np.sqrt(5 / (2 * ELL + 1))
        assert np.quantile(in_sigma[(ELL >= 30) & (ELL <= 3000)], 0.99) < limit
        assert in_sigma[ELL < 30].max() < 0.05
        assert error[ELL > 3000].max() < 0.002


@pytest.mark.parametrize("name", [key.removeprefix("slope_") for key in CAMB if key.startswith("slope_")])
def test_gradients_match_finite_differences_of_camb(name):
    predict, ell = load("cmb").prepare(lmax=2500, ell_factor=True), ELL[ELL <= 2500]
    with jax.enable_x64(True):
        _, slope = jax.jvp(
            lambda x: predict(PLANCK | {name: x}), (jnp.array((DEFAULTS | PLANCK)[name]),), (jnp.array(1.0),)
        )
    tt, ee = (CAMB[own][0, ELL <= 2500] for own in ("tt", "ee"))
    for own, truth, size in zip(("tt", "te", "ee"), CAMB[f"slope_{name}"], (tt, np.sqrt(tt * ee), ee), strict=True):
        weight = np.sqrt(ell * np.gradient(ell)) / size  # as cosmic variance weights each multipole
        assert np.linalg.norm(weight * (np.asarray(slope[own])[ell] - truth)) < 0.01 * np.linalg.norm(weight * truth)


def test_conventions():
    raw, scaled = load("cmb")(PLANCK), load("cmb")(PLANCK, ell_factor=True)
    ell = raw["ell"]
    assert np.array_equal(ell, np.arange(10_001))
    for name in ("tt", "te", "ee", "bb", "pp"):
        assert not raw[name][:2].any()
        factor = (ell * (ell + 1.0)) ** (1 + (name == "pp")) / (2 * np.pi)
        rounding = 1e-7 * np.abs(scaled["te"]).max() * (name == "te")  # the last step's weights are float32
        np.testing.assert_allclose(raw[name] * factor, scaled[name], rtol=2e-7, atol=rounding)


@pytest.mark.parametrize("lmax", [2, 29, 30, 31, 2508])
def test_a_lower_lmax_gives_the_same_spectra(lmax):
    np.testing.assert_allclose(load("cmb")(PLANCK, lmax=lmax)["ee"], load("cmb")(PLANCK)["ee"][: lmax + 1], rtol=1e-10)


@pytest.mark.parametrize("spectra", [("ee", "tt"), ["bb"], "pp", ("tt", "te", "ee")])
@pytest.mark.parametrize("hubble", [67.0, np.array([66.0, 70.0])])
def test_some_spectra_are_the_same_as_among_all(spectra, hubble):
    point = PLANCK | {"H0": hubble}
    some, everything = load("cmb")(point, lmax=900, spectra=spectra), load("cmb")(point, lmax=900)
    assert list(some) == [*np.atleast_1d(spectra), "ell"]
    for name, values in some.items():
        np.testing.assert_allclose(values, everything[name], rtol=1e-10)


@pytest.mark.parametrize("spectra", [(), ("tt", "tp"), "tt,ee", 3])
def test_unknown_spectra_are_refused(spectra):
    with pytest.raises(cf.InputError, match=r"spectra=.* is not one of 'tt'"):
        load("cmb")(PLANCK, spectra=spectra)


def test_the_linear_form_gives_the_same_spectra():
    form = load("cmb").linear_form(["pp", "te"], 3000)
    direct = load("cmb")(PLANCK, lmax=3000, ell_factor=True)
    for row, name in enumerate(("pp", "te")):
        np.testing.assert_allclose(
            form.coefficients(PLANCK)[row] @ form.matrix[row] + form.offset[row], direct[name], rtol=1e-8
        )


@example(
    PLANCK | {"ombh2": 0.0234, "omch2": 0.08, "H0": 50, "ns": 1, "tau": 0.02, "mnu": 0, "w": 0, "wa": -0.5, "nnu": 2}
)
@given(st.fixed_dictionaries({name: st.floats(own.low, own.high) for name, own in load("cmb").parameters.items()}))
def test_spectra_are_physical_anywhere_in_the_box(point):
    try:
        found = load("cmb")(point)
    except cf.OutOfRangeError as error:
        assert error.face.split(" = ")[0] in ("w + wa", "100 thetastar")
        assume(False)
    assert all((found[name][2:] > 0).all() for name in ("tt", "ee", "bb", "pp"))
    assert (found["te"] ** 2 <= found["tt"] * found["ee"]).all()


@needs_data
def test_the_solver_reproduces_a_row_of_the_reference_runs():
    runs, solver = np.load(data_file("cmb_training/runs.npz")), Solver(**load("cmb").recipe["solver"])
    point = dict(zip(runs["names"].tolist(), runs["parameters"][0].tolist(), strict=True))
    (outputs,), *_ = evaluate(job_of(solver), [(point, {})])
    for name in ("tt", "ee", "bb", "pp"):
        np.testing.assert_allclose(outputs[name][0], runs[name][0], rtol=1e-5)
