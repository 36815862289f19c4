import camb
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, example, given
from support import EXTENDED, PLANCK, UNUSUAL, load, needs_data, points_in, without

import cosmoflash as cf
from cosmoflash.parameters import DEFAULTS
from cosmoflash.readers.folder import data_file
from cosmoflash.training.solvers.grids import cmb_multipoles

ELL = cmb_multipoles(10_000)
NAMES = ("tt", "ee", "bb", "te")
STEPS = {"H0": 0.15, "ombh2": 2e-4, "omch2": 1e-3, "logA": 0.02, "ns": 0.01, "tau": 0.004, "mnu": 0.03, "w": 0.03}
STEPS |= {"nnu": 0.05, "omk": 5e-4, "nrun": 0.005, "YHe": 0.01, "Alens": 0.05}


def from_camb(point, lmax=13_000, **settings):
    """Return the total and the unlensed spectra at the reference settings."""
    given = without(point, "logA") | {"As": 1e-10 * np.exp(point["logA"]), "dark_energy_model": "ppf"}
    results = camb.get_results(
        camb.set_params(**given, lmax=lmax, lens_potential_accuracy=8, lens_output_margin=3000, **settings)
    )
    found = results.get_cmb_power_spectra(lmax=min(lmax, 10_000), CMB_unit="muK")
    return [
        dict(zip(NAMES, found[kind].T, strict=True), pp=found["lens_potential"][:, 0])
        for kind in ("total", "unlensed_total")
    ]


@pytest.mark.parametrize(
    ("point", "limits"),
    [
        (PLANCK, (0.01, 0.03, 0.05, 0.002)),  # the targets in ΛCDM
        (UNUSUAL, (0.01, 0.03, 0.05, 0.002)),
        (EXTENDED | {"H0": 52.0, "Alens": 1.3, "r": 0.2}, (0.05, 0.2, 0.3, 0.01)),  # those for the whole box
        (PLANCK | {"YHe": 0.2, "nnu": 1.8, "nrun": -0.04, "mnu": 0.9, "Alens": 0.6, "r": 0.45}, (0.05, 0.2, 0.3, 0.01)),
        (PLANCK | {"omk": 0.03, "H0": 85.0}, (0.05, 0.2, 0.3, 0.01)),
    ],
)
def test_the_error_is_far_below_cosmic_variance(point, limits):
    found = load("cmb")(point, ell_factor=True)
    total, unlensed = from_camb(point, max_l_tensor=3000, max_eta_k_tensor=6000)
    truth = {name: values[ELL] for name, values in total.items()}
    sizes = truth | {"te": np.sqrt((truth["te"] ** 2 + truth["tt"] * truth["ee"]) / 2)}
    for name in truth:
        error = np.abs(found[name][ELL] - truth[name]) / sizes[name]
        in_sigma = error / np.sqrt(5 / (2 * ELL + 1))
        assert np.quantile(in_sigma[(ELL >= 30) & (ELL <= 3000)], 0.99) < limits[name in ("bb", "pp")]
        assert in_sigma[ELL < 30].max() < limits[2]
        assert np.quantile(error[ELL > 3000], 0.99) < limits[3]
    plain = load("cmb")(point, ell_factor=True, lensed=False)
    assert len(plain["ell"]) == 5001 and np.allclose(plain["pp"], found["pp"][:5001], rtol=1e-9, atol=0)
    for name in ("tt", "ee"):
        assert np.quantile(np.abs(plain[name][2:3001] / unlensed[name][2:3001] - 1), 0.95) < 0.003
    np.testing.assert_allclose(plain["bb"][:600], unlensed["bb"][:600], rtol=0.03)


@pytest.mark.parametrize("name", STEPS)
def test_gradients_match_finite_differences_of_camb(name):
    predict, ell = load("cmb").prepare(lmax=2500, ell_factor=True), np.arange(2, 2501)
    at = float((DEFAULTS | PLANCK | {"YHe": 0.2457})[name])
    with jax.enable_x64(True):
        found, slope = jax.jvp(lambda x: predict(PLANCK | {name: x}), (jnp.array(at),), (jnp.array(1.0),))
    up, down = (from_camb(PLANCK | {name: at + sign * STEPS[name]}, 3000)[0] for sign in (1, -1))
    tt, ee = (np.asarray(found[own])[ell] for own in ("tt", "ee"))
    for own, size in (("tt", tt), ("te", np.sqrt(tt * ee)), ("ee", ee)):
        truth = (up[own] - down[own])[ell] / (2 * STEPS[name])
        weight = np.sqrt(ell) / size  # as cosmic variance weights each multipole
        assert np.linalg.norm(weight * (np.asarray(slope[own])[ell] - truth)) < 0.01 * np.linalg.norm(weight * truth)


def test_the_gradient_in_r_at_zero_is_the_tensors_spectrum():
    slope = jax.jacfwd(lambda r: load("cmb")(PLANCK | {"r": r}, lmax=300, ell_factor=True)["bb"])(0.0)
    truth = from_camb(PLANCK | {"r": 1e-3}, 3000)[1]["bb"] / 1e-3
    np.testing.assert_allclose(slope[2:], truth[2:301], rtol=0.02)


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
@given(points_in("cmb"))
def test_spectra_are_physical_anywhere_in_the_box(point):
    try:
        found = load("cmb")(point)
    except cf.OutOfRangeError as error:
        assert error.face.split(" = ")[0] in ("100 thetastar", *(limit.name for limit in load("cmb").history_limits))
        assume(False)
    assert all((found[name][2:] > 0).all() for name in ("tt", "ee", "bb", "pp"))
    assert (found["te"] ** 2 <= found["tt"] * found["ee"]).all()


@needs_data
@pytest.mark.parametrize("region", ["near", "wide"])
def test_runs_of_an_earlier_camb_that_training_never_saw_agree(region):
    runs = np.load(data_file("cmb_training/extended.npz"))
    points, ell = dict(zip(runs["names"].tolist(), runs["parameters"].T, strict=True)), runs["ell"].astype(int)
    box = load("cmb").parameters
    rows = np.all([(box[name].low <= values) & (values <= box[name].high) for name, values in points.items()], axis=0)
    rows &= (
        (runs["region"] == region) & (points["w"] + points["wa"] < -0.5) & (np.abs(runs["thetastar"] - 1.06) < 0.139)
    )
    found = load("cmb")({name: values[rows] for name, values in points.items()}, ell_factor=True)
    inside = (ell >= 30) & (ell <= 3000)
    for name in ("tt", "ee"):
        in_sigma = np.abs(found[name][:, ell] / runs[name][rows] - 1) / np.sqrt(5 / (2 * ell + 1))
        assert rows.sum() > 100 and np.quantile(in_sigma[:, inside], 0.99) < 0.05
