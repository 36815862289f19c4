import gzip
import json
import logging
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
from cobaya import run
from cobaya.cosmo_input import create_input, input_database
from cobaya.log import LoggedError
from cobaya.model import get_model
from support import PLANCK, ROOT, UNUSUAL, load, needs_data, without

import cosmoflash as cf
from cosmoflash.inference import ACTDR6, read_analysis
from cosmoflash.readers.folder import data_file

OURS = "cosmoflash.cobaya.Cosmoflash"
Z = [1.0, 0.0, 2.0, 0.5]
DERIVED = [
    "H0",
    "rdrag",
    "sigma8",
    "omegam",
    "omega_de",
    "zrei",
    "age",
    "YHe",
    "Y_p",
    "DH",
    "thetastar",
    "zstar",
    "rstar",
    "DAstar",
    "zdrag",
    "omnuh2",
    "omegab",
    "omeganu",
    *("kd", "thetad", "zeq", "keq", "thetaeq", "thetarseq"),
]
REQUESTS = [
    {
        "Cl": {"TT": 1000, "pp": 500},
        "Hubble": {"z": Z[:2]},
        "Pk_grid": {"z": Z, "k_max": 3, "nonlinear": [False, True]},
    },
    {
        "Cl": {"ee": 2000},
        "unlensed_Cl": {"tt": 1500},
        "Pk_interpolator": {"z": Z, "k_max": 2, "nonlinear": False, "vars_pairs": [["delta_nonu", "delta_nonu"]]},
    },
    {
        name: {"z": Z}
        for name in ("Hubble", "angular_diameter_distance", "comoving_radial_distance", "sigma8_z", "fsigma8")
    },
]


def model_of(theory, params, requests=(), likelihood=None):
    likelihoods = likelihood or {
        f"l{place}": {"external": lambda _self: 0.0, "requires": own} for place, own in enumerate(requests)
    }
    return get_model({"theory": theory, "likelihood": likelihoods, "params": params})


@pytest.mark.quick
@pytest.mark.parametrize(
    "extensions", [{}, {"omk": -0.01, "nrun": 0.01, "YHe": 0.27, "Alens": 1.2, "r": 0.1, "mnu": 0.4}]
)
def test_every_quantity_matches_cobayas_camb(extensions):
    params = (
        without(UNUSUAL, "H0", "logA") | {"cosmomc_theta": 0.01042, "As": 2.1e-9} | dict.fromkeys(DERIVED) | extensions
    )
    params = without(params, *("Y_p", "DH") * bool(extensions))  # CAMB has them only with the helium of BBN
    settings = {
        "dark_energy_model": "ppf",
        "lens_potential_accuracy": 4,
        "lens_output_margin": 1500,
        "lAccuracyBoost": 1.5,
        "kmax": 10,
    } | ({"num_massive_neutrinos": 3, "halofit_version": "mead2020"} if extensions else {})
    models = [model_of({name: {"extra_args": settings}}, params, REQUESTS) for name in (OURS, "camb")]
    found, truth = (model.logposterior({}, as_dict=True)["derived"] for model in models)
    for name in truth:
        assert found[name] == pytest.approx(
            truth[name], rel={"DH": 6e-3, "zrei": 1e-3, "sigma8": 1e-3, "kd": 2e-4, "thetad": 2e-4}.get(name, 1e-4)
        ), name
    ours, theirs = (model.provider for model in models)
    for options in ({}, {"ell_factor": True, "units": "muK2"}, {"units": "1"}, {"units": "K2"}, {"units": "FIRASK2"}):
        for name in ("tt", "ee", "bb", "pp"):
            np.testing.assert_allclose(
                ours.get_Cl(**options)[name][30:1500],
                theirs.get_Cl(**options)[name][30:1500],
                rtol=0.01 if name == "bb" else 2.5e-3,
            )
    for name in ("tt", "ee"):
        np.testing.assert_allclose(*(own.get_unlensed_Cl()[name][30:1500] for own in (ours, theirs)), rtol=6e-3)
    for name, tolerance in {
        "Hubble": 1e-4,
        "angular_diameter_distance": 1e-4,
        "comoving_radial_distance": 1e-4,
        "sigma8_z": 1e-3,
        "fsigma8": 1e-3,
    }.items():
        np.testing.assert_allclose(*(getattr(own, f"get_{name}")(Z) for own in (ours, theirs)), rtol=tolerance)
    assert ours.get_Hubble(0.5, units="1/Mpc") == pytest.approx(theirs.get_Hubble(0.5, units="1/Mpc"), rel=1e-4)
    for options in ({}, {"nonlinear": False}, {"nonlinear": False, "var_pair": ("delta_nonu", "delta_nonu")}):
        np.testing.assert_allclose(
            *(own.get_Pk_interpolator(**options).P(0.5, np.geomspace(1e-3, 2, 30)) for own in (ours, theirs)), rtol=2e-3
        )


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        ({"Cl": {"tt": 20_000}}, "lmax"),
        ({"Cl": {"pt": 100}}, "no pt"),
        ({"Pk_grid": {"z": [7], "k_max": 1}}, "z=7"),
        ({"Pk_grid": {"z": [0], "k_max": 50}}, "k_max"),
        ({"fsigma8": {"z": [7]}}, "up to z = 6"),
        ({"sigma_R": {"z": [0], "R": [8]}}, "not emulated"),
    ],
)
def test_a_request_that_cannot_be_met_fails_at_start_up(requests, message):
    with pytest.raises(LoggedError, match=message):
        model_of({OURS: None}, PLANCK, [requests])


@pytest.mark.parametrize("key", ["Cl", "unlensed_Cl"])
def test_the_lensing_potential_alone_needs_no_tau(key):
    model = model_of({OURS: None}, without(PLANCK, "tau"), [{key: {"pp": 300}}])
    model.logposterior({})
    found = getattr(model.provider, f"get_{key}")()["pp"]
    np.testing.assert_allclose(found[2:], load("cmb")(PLANCK, lmax=300)["pp"][2:], rtol=1e-3)


def like_a_data_set(name):
    """Return a likelihood with the needs of one of Cobaya's, whose data are not at hand."""
    z = {"z": np.linspace(0, 3.5, 20)}
    needs = {
        "planck_2018_lensing.CMBMarged": {"Cl": {"pp": 2500}},
        "des_y1": {"Pk_interpolator": z | {"k_max": 15, "nonlinear": True}, "comoving_radial_distance": z, "Hubble": z},
        "bao": {"angular_diameter_distance": z, "Hubble": z, "fsigma8": z, "rdrag": None},
        "sn": {"angular_diameter_distance": z},
        "": {"Cl": dict.fromkeys(("tt", "te", "ee", "bb", "pp"), 2508)},
    }
    return {"external": lambda _self: 0.0, "requires": next(own for key, own in needs.items() if name.startswith(key))}


PRESETS = [{"preset": name} for name, own in input_database.preset.items() if own.get("theory") == "camb"] + [
    {"preset": "planck_2018_DES_BAO_SN_camb", block: choice}
    for block in ("primordial", "geometry", "hubble", "neutrinos", "dark_energy", "bbn", "reionization")
    for choice in getattr(input_database, block)
    if choice not in ("SFSR_runrun", "irrelevant")  # a second running, and no tau
]


@pytest.mark.parametrize("choices", PRESETS, ids=lambda choices: "+".join(choices.values()))
def test_the_presets_of_cobayas_generator_run_with_only_the_theorys_name_changed(choices):
    info = create_input(**without(input_database.preset[choices["preset"]] | choices, "preset", "desc"))
    likelihoods = {f"l{place}": like_a_data_set(name) for place, name in enumerate(info["likelihood"])}
    model = model_of({OURS: info["theory"]["camb"]}, info["params"], likelihood=likelihoods)
    centres = {
        name: own["ref"]["loc"] for name, own in info["params"].items() if isinstance(own, dict) and "prior" in own
    }
    found = model.logposterior(centres, as_dict=True)
    assert np.isfinite(found["logpost"]) and np.isfinite(list(found["derived"].values())).all()


@needs_data
def test_cobayas_des_likelihood_has_the_chi_squared_that_it_has_with_camb(tmp_path):
    folder = shutil.copytree(
        data_file("des_y1_3x2pt/cobaya/DES_1YR_final_selection.dat").parent,
        tmp_path / "data/des_data",
        copy_function=shutil.copyfile,
    )
    folder.chmod(0o755)
    (folder / "DES_1YR_final_cov.dat").write_bytes(gzip.decompress((folder / "DES_1YR_final_cov.dat.gz").read_bytes()))
    (folder / "version.dat").write_text("v1.0")
    point = {"ombh2": 0.02225203, "omch2": 0.1198657, "H0": 67.25, "As": 1e-10 * np.exp(3.0929), "ns": 0.9647522}
    point |= {"nnu": 3.046, "DES_AIA": 1.0, "DES_alphaIA": 1.0}
    nuisances = {
        "b": (1.45, 1.55, 1.65, 1.8, 2.0),
        "DzS": (0.002, -0.015, 0.007, -0.018),
        "m": (0.012,) * 4,
        "DzL": (0.002, 0.001, 0.003, 0, 0),
    }
    point |= {
        f"DES_{kind}{place}": value for kind, values in nuisances.items() for place, value in enumerate(values, 1)
    }
    theory = {OURS: {"extra_args": {"halofit_version": "takahashi"}}}
    model = get_model(
        {"theory": theory, "likelihood": {"des_y1.joint": None}, "params": point, "packages_path": str(tmp_path)}
    )
    assert -2 * model.loglike({}, return_derived=False) == pytest.approx(572.284, abs=0.3)


@pytest.mark.parametrize(
    ("version", "given", "heating"),
    [("mead2020_feedback", {}, 7.8), ("mead2020_feedback", {"HMCode_logT_AGN": 8.1}, 8.1)],
)
def test_feedback_follows_the_halofit_version_and_leaves_the_cmb_alone(version, given, heating):
    requests = [{"Pk_grid": {"z": [0.2], "k_max": 3}, "Cl": {"tt": 100}}]
    model = model_of({OURS: {"extra_args": {"halofit_version": version}}}, PLANCK | given, requests)
    model.logposterior({})
    (k, _, power), h = model.provider.get_Pk_grid(), PLANCK["H0"] / 100
    expected = load("matter")(PLANCK | {"HMCode_logT_AGN": heating}, k=k / h, z=0.2, kind="hmcode")
    np.testing.assert_allclose(power[0] * h**3, expected, rtol=1e-8)


def test_points_outside_the_box_are_rejected_and_counted(caplog):
    with model_of({OURS: None}, PLANCK | {"H0": {"prior": {"min": 20, "max": 200}}}, [{"Cl": {"tt": 100}}]) as model:
        assert [np.isfinite(model.logpost([value])) for value in (70, 30, 120)] == [True, False, False]
        logging.getLogger().addHandler(caplog.handler)
    assert "2 of 3 points" in caplog.text


def test_a_users_emulator_file_is_used(tmp_path):
    load("background-3nu").save(tmp_path / "own.safetensors")
    model = model_of(
        {OURS: {"emulators": {"background": str(tmp_path / "own.safetensors")}}},
        PLANCK | {"mnu": 0.4, "sigma8": None},
        [{"rdrag": None}],
    )
    assert model.logposterior({}).derived[0] == pytest.approx(load("background-3nu")(PLANCK | {"mnu": 0.4})["sigma8"])


def test_our_likelihoods_work_in_cobaya():
    model = model_of(None, PLANCK, likelihood={"cosmoflash.cobaya.CosmoflashLikelihood": {"likelihoods": ["act-dr6"]}})
    nuisances = {"A_act": 1.001, "P_act": 1.002}
    assert model.loglike(nuisances, return_derived=False) == pytest.approx(ACTDR6()(PLANCK | nuisances))


@needs_data
def test_our_galaxy_likelihoods_work_beside_our_theory():
    file = str(ROOT / "examples/abacus-lrg.yaml")
    bias = {"b1p_lrg": 1.15, "b2p_lrg": 0.0, "bsp_lrg": 0.0}
    model = model_of(
        {OURS: None},
        PLANCK | {"sigma8": None},
        likelihood={"cosmoflash.cobaya.CosmoflashLikelihood": {"analysis": file}},
    )
    assert model.loglike(bias, return_derived=False) == pytest.approx(read_analysis(file).likelihoods[0](PLANCK | bias))


@pytest.mark.parametrize(
    ("extra_args", "params", "message"),
    [
        ({"halofit_version": "takahashi"}, {}, "halofit_version = takahashi is not what the cmb emulator"),
        ({"pivot_scalar": 0.002}, {}, "pivot_scalar"),
        ({"num_massive_neutrinos": 2}, {}, "1 or 3"),
        ({}, {"HMCode_logT_AGN": 7.8}, "HMCode_logT_AGN"),
        ({"halofit_version": "mead2020"}, {"HMCode_logT_AGN": 7.8}, "has no effect with halofit_version"),
        ({"neutrino_hierarchy": "normal"}, {}, "neutrino_hierarchy"),
        ({"TCMB": 2.8}, {}, "TCMB=2.8 is not modelled"),
        ({}, {"TCMB": {"prior": {"min": 2, "max": 3}}}, "TCMB is not modelled"),
        ({}, {"mnu": 5.0, "H0": {"prior": {"min": 60, "max": 70}}}, "mnu=5 is outside"),
    ],
)
def test_physics_that_was_not_trained_fails_at_start_up(extra_args, params, message):
    with pytest.raises(LoggedError, match=message):
        model_of({OURS: {"extra_args": extra_args}}, PLANCK | params, [{"Cl": {"tt": 100}}])


def test_settings_that_name_the_trained_physics_are_accepted_and_parameters_among_them_apply():
    extra_args = {
        "mnu": 0.2,
        "neutrino_hierarchy": "degenerate",
        "dark_energy_model": "DarkEnergyPPF",
        "pivot_scalar": 0.05,
    }
    requests = [{"Pk_interpolator": {"z": [0.2], "k_max": 3}}]
    model = model_of(
        {OURS: {"extra_args": extra_args | {"halofit_version": "takahashi"}}},
        PLANCK | {"w0": -0.7, "w": None},
        requests,
    )
    assert model.logposterior({}).derived == [-0.7]
    k, h = np.array([0.01, 0.1, 1]), PLANCK["H0"] / 100
    expected = load("matter")(PLANCK | {"mnu": 0.2, "w": -0.7}, k=k / h, z=0.2, kind="halofit") / h**3
    np.testing.assert_allclose(model.provider.get_Pk_interpolator().P(0.2, k), expected, rtol=1e-4)
    assert model.info()["theory"][OURS]["version"] == cf.__version__


@pytest.mark.parametrize("ours", ["theory", "likelihood"])
def test_a_parameter_that_only_computes_another_form_of_itself_needs_no_drop(ours):
    params = without(PLANCK, "logA", "omch2") | {"logA": {"prior": [2, 4]}, "omegam": {"prior": [0.2, 0.4]}}
    params |= {"As": "lambda logA: 1.1e-10 * np.exp(logA)", "omch2": "lambda omegam: 0.4 * omegam"}
    if ours == "theory":
        read = {"external": lambda _self: _self.provider.get_Cl()["tt"][200], "requires": {"Cl": {"tt": 200}}}
        model = model_of({OURS: None}, params, likelihood={"read": read})
    else:
        settings = {"likelihoods": [lambda cosmology: cosmology.cmb(lmax=200)["tt"][200]]}
        model = model_of({}, params, likelihood={"cosmoflash.cobaya.CosmoflashLikelihood": settings})
    expected = load("cmb")(PLANCK | {"logA": 3 + np.log(1.1), "omch2": 0.124}, lmax=200)["tt"][200]
    assert model.loglike({"logA": 3.0, "omegam": 0.31}, return_derived=False) == pytest.approx(expected)


def test_an_analysis_file_brings_its_parameters_its_priors_and_its_functions(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def ruler(cosmology, at):\n    return -((cosmology['gain'] * cosmology['rdrag'] - at) ** 2)"
    )
    (path := tmp_path / "own.yaml").write_text(
        "likelihoods: [{mine:ruler: {at: 147}}]\nparameters: {nnu: 3.3, omch2: {uniform: [0.1, 0.14]}}\n"
        "derived_priors: {omegam: {normal: [0.3, 0.01]}}"
    )
    params = {"H0": 67.36, "ombh2": 0.02237, "gain": 1.01}
    model = model_of(None, params, likelihood={"cosmoflash.cobaya.CosmoflashLikelihood": {"analysis": str(path)}})
    found = load("background")(PLANCK | {"nnu": 3.3})
    expected = -((1.01 * found["rdrag"] - 147) ** 2) - 0.5 * ((found["omegam"] - 0.3) / 0.01) ** 2
    assert model.logpost({"omch2": 0.12}) == pytest.approx(expected - np.log(0.04))


@pytest.mark.parametrize("ours", ["theory", "likelihood"])
@pytest.mark.parametrize(("mean", "is_cut"), [(97.0, True), (90.0, False)])
def test_a_run_whose_posterior_the_box_cuts_fails(ours, mean, is_cut):
    def local(hubble):
        return -0.5 * ((hubble - mean) / 2) ** 2

    if ours == "theory":
        external = {
            "external": lambda _self: local(_self.provider.get_Hubble(0)[0]),
            "requires": {"Hubble": {"z": [0]}},
        }
        info = {"theory": {OURS: None}, "likelihood": {"local": external}}
    else:
        functions = [lambda cosmology: local(cosmology.background(z=0)["hubble"])]
        info = {"likelihood": {"cosmoflash.cobaya.CosmoflashLikelihood": {"likelihoods": functions}}}
    info["params"] = {
        "H0": {"prior": {"min": 20, "max": 200}, "ref": 90, "proposal": 2},
        "omch2": {"prior": {"dist": "norm", "loc": 0.12, "scale": 0.002}, "proposal": 0.002},
        "ombh2": 0.0224,
    }
    info |= {"sampler": {"mcmc": {"max_samples": 500, "Rminus1_stop": 1e-9, "seed": 1}}, "debug": 40}
    with pytest.raises(LoggedError, match="H0 = 100 cuts off") if is_cut else nullcontext():
        _, sampler = run(info)
        assert sampler.products()["sample"].mean()[0] == pytest.approx(mean, abs=0.5)


def test_an_analysis_brings_its_ties_and_its_mock(tmp_path):
    analysis = {"likelihoods": ["act-dr6"], "mock": PLANCK}
    analysis["parameters"] = {"A_act": "gain", "P_act": "gain", "gain": {"normal": [1, 0.01]}}
    (tmp_path / "tied.yaml").write_text(json.dumps(analysis))
    likelihood = {"cosmoflash.cobaya.CosmoflashLikelihood": {"analysis": str(tmp_path / "tied.yaml")}}
    model = get_model({"likelihood": likelihood, "params": dict(PLANCK)})
    assert model.loglike({"gain": 1.0}, return_derived=False) == pytest.approx(0, abs=1e-6)
    assert model.loglike({"gain": 1.01}, return_derived=False) < -10
