"""`Cosmology`, and likelihoods that are plain functions of one."""

import functools
import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import OPTIONS, PLANCK, UNUSUAL, K, command, load, without

import cosmoflash as cf
from cosmoflash.inference import ACTDR6, Angular, Posterior, from_function, normal, read_analysis, sample, uniform
from cosmoflash.parameters import Reach

Z = np.array([0.1, 0.5, 1.0, 1.5])
RATE = load("background")(PLANCK, z=Z)["hubble"]
CLOCKS = """
import numpy as np
from units import PER_CENT

def clocks(cosmology, table, error):
    z, rate = np.loadtxt(table).T
    model = cosmology.background(z=z)["hubble"] * cosmology["gain"]
    return -0.5 * (((model - rate) / (PER_CENT * error * rate)) ** 2).sum()
"""


def clocks(cosmology, z=Z, rate=RATE, sigma=1.0):
    return -0.5 * (((cosmology.background(z=z)["hubble"] - rate) / sigma) ** 2).sum()


@pytest.mark.parametrize("model", OPTIONS)
def test_each_method_gives_what_its_emulator_does(model):
    point = without(UNUSUAL, "H0", "logA", "wa", "w") | {"thetastar": 0.0104, "sigma8": 0.78, "w0": -0.9}
    bias = [] if model in ("cmb", "background", "matter") else [{"B1" if model == "recon" else "b1": 1.2}]
    found = getattr(cf.Cosmology(point), model)(*bias, **OPTIONS[model])
    expected = load(model)(point | dict(*bias), **OPTIONS[model])
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-9), found, expected)


def test_any_input_or_derived_number_can_be_read_under_any_name():
    truth = load("background")(UNUSUAL)
    given = without(UNUSUAL, "logA", "ombh2", "w") | {"sigma8": truth["sigma8"], "fb": 0.02237 / 0.14737, "w0": -0.75}
    cosmology = pickle.loads(pickle.dumps(cf.Cosmology(given)))
    expected = {"h": 0.64, "As": 1e-10 * np.exp(3.044), "omega_b": 0.02237, "w": -0.75, "omk": 0, "Neff": 3.044}
    for name, value in (expected | dict(truth)).items():
        assert cosmology[name] == pytest.approx(value, rel=1e-9), name


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cf.Cosmology(PLANCK | {"Mnu": 0.1}), "did you mean mnu"),
        (lambda: cf.Cosmology(PLANCK | {"b1": 1.0}), "first argument"),
        (lambda: cf.Cosmology(PLANCK | {"h": 0.7}), "both set H0"),
        (lambda: cf.Cosmology(PLANCK | {"TCMB": 2.0})["rdrag"], "TCMB=2 is not modelled"),
        (lambda: cf.Cosmology(without(PLANCK, "ns"))["sigma8"], "needs the parameter ns"),
        (lambda: cf.Cosmology(without(PLANCK, "ns"))["n_s"], "missing parameter: ns"),
        (lambda: cf.Cosmology(PLANCK)["sigma_8"], "did you mean sigma8"),
        (lambda: cf.Cosmology(PLANCK).rsd({"H0": 70}, k=K, z=0.5, fiducial=None), "belongs to the cosmology"),
        (lambda: cf.Cosmology(PLANCK, emulators={"cmb": "matter"}), "of the model matter"),
    ],
)
def test_a_slip_is_named(call, message):
    with pytest.raises(cf.InputError, match=message):
        call()


@pytest.mark.quick
def test_a_cosmology_works_under_jit_vmap_grad_and_scan():
    point = without(PLANCK, "H0") | {"thetastar": 0.0104}

    def amplitude(omch2):
        cosmology = cf.Cosmology(point | {"omch2": omch2})
        inner = jax.lax.scan(lambda total, _: (total + cosmology["S8"], None), 0.0, length=2)[0]
        return inner + cosmology["S8"] + jax.jit(lambda argument: argument["S8"])(cosmology)

    def plain(omch2):
        return 4 * cf.Cosmology(point | {"omch2": omch2})["S8"]

    for x64, tolerance in ((True, 1e-5), (False, 1e-2)):
        with jax.enable_x64(x64):
            value, slope = jax.jit(jax.vmap(jax.value_and_grad(amplitude)))(jnp.array([0.12]))
        assert float(value[0]) == pytest.approx(plain(0.12), rel=tolerance)
        assert float(slope[0]) == pytest.approx((plain(0.120001) - plain(0.119999)) / 2e-6, rel=tolerance)


def test_a_function_adds_to_our_likelihoods_from_either_side():
    point = PLANCK | {"H0": 68.0, "A_act": 1.0, "P_act": 1.0}
    expected = ACTDR6()(point) + clocks(cf.Cosmology(PLANCK | {"H0": 68.0}), sigma=2.0)
    for joint in (ACTDR6() + functools.partial(clocks, sigma=2.0), from_function(clocks, sigma=2.0) + ACTDR6()):
        assert joint(point) == pytest.approx(expected)
    assert (clocks + ACTDR6()).parts[1] == ACTDR6()


def test_only_what_a_function_needs_is_sampled():
    assert Posterior(clocks).names == ["ombh2", "omch2", "H0"]
    assert Posterior(lambda cosmology: -(cosmology["S8"] ** 2)).names == ["ombh2", "omch2", "H0", "logA", "ns"]
    assert Posterior(lambda cosmology: -(cosmology["omegam"] ** 2), {"omegam": uniform(0, 1)}).names == ["omegam"]


@pytest.mark.parametrize(
    ("function", "parameters", "message"),
    [
        (clocks, {"offset": normal(0, 1)}, "'offset', since nothing reads it"),
        (lambda cosmology: cosmology["offset"], {"H0": uniform(60, 70)}, "reads offset, which has no prior"),
        (lambda cosmology: np.log(cosmology["rdrag"]), {}, r"test_cosmology\.py, line \d+.*jax\.numpy"),
        (lambda cosmology: 0.0 if cosmology["rdrag"] > 1 else -1.0, {}, "cannot trace"),
        (lambda cosmology: cosmology.background(z=Z)["hubble"], {}, r"one number, ln L; it returned shape \(4,\)"),
        (lambda cosmology, data: 0.0, {}, "missing a required argument: 'data'"),
        (clocks, {"TCMB": uniform(2, 3)}, "TCMB is not modelled"),
    ],
)
def test_a_faulty_function_gets_a_message(function, parameters, message):
    with pytest.raises(cf.InputError, match=message):
        Posterior(function, parameters)


def test_a_function_beside_its_analysis_is_fitted_and_checked(tmp_path):
    (folder := tmp_path / "paper").mkdir()
    (folder / "mine.py").write_text(CLOCKS)
    (folder / "units.py").write_text("PER_CENT = 0.01")
    np.savetxt(folder / "rates.txt", np.c_[Z, 1.05 * RATE])
    (folder / "fit.yaml").write_text(
        "likelihoods:\n  - mine:clocks: {table: rates.txt, error: [1, 1, 1, 1]}\n"
        "parameters: {H0: 67.36, ombh2: 0.02237, omch2: {normal: [0.12, 1.0e-4]}, gain: {uniform: [0.5, 2]}}\n"
    )
    command("fit", "paper/fit.yaml", cwd=tmp_path)
    summary = json.loads((tmp_path / "fits/fit/summary.json").read_text())
    gain = summary["parameters"]["gain"]
    assert gain["mean"] == pytest.approx(1.05, abs=1e-3) and gain["std"] == pytest.approx(0.00525, rel=0.1)
    assert summary["priors"]["gain"] == {"uniform": [0.5, 2]} and summary["priors"]["H0"] == 67.36
    command("check", "fits/fit", "--points", 5, cwd=tmp_path)
    assert 0 < json.loads((tmp_path / "fits/fit/check.json").read_text())["delta_chi2"]["scatter"] < 1e-3
    posterior = read_analysis(folder / "fit.yaml").posterior()
    assert pickle.loads(pickle.dumps(posterior))([0.12, 1.05]) == posterior([0.12, 1.05])


def test_a_result_that_rests_on_an_unstated_prior_fails():
    chains = sample(Posterior(clocks, {"H0": 67.36}), draws=500)
    assert any("ombh2 uniform [0.015, 0.03]" in note for note in chains.facts["notes"])
    assert any("state a prior on ombh2" in problem for problem in chains.problems)


def test_every_part_of_a_fit_has_the_same_background():
    z = np.linspace(0.4, 0.8, 9)
    lenses = {"name": "g", "data": [[100, 1e-6, 1e-7]], "dndz": np.c_[z, z**0], "shot_noise": 0, "lmax": 200}
    hybrid = Angular(model="heft", bins=[lenses], covariance=[1.0, 1.0])
    posterior = Posterior(hybrid + clocks, {"mnu": 0.45})
    cosmology = posterior.cosmology(posterior.typical())
    point = {name: cosmology[name] for name in (*without(PLANCK, "tau"), "mnu")}
    assert cosmology["sigma8"] == pytest.approx(
        load("background")(point | {"num_massive_neutrinos": 3})["sigma8"], rel=1e-9
    )
    both = Posterior(hybrid + ACTDR6())
    assert both.cosmology(both.typical()).inputs("cmb", Reach.CMB)["num_massive_neutrinos"] == 3
    with pytest.raises(cf.InputError, match="holds num_massive_neutrinos at 3"):
        Posterior(hybrid + ACTDR6(), {"num_massive_neutrinos": 1})
    with pytest.raises(cf.InputError, match="none of the likelihoods uses"):
        Posterior(ACTDR6(), emulators={"matter": "matter"})
