"""Recipes whose physics changes the background give emulators that work beside BAO and supernovae."""

import camb
import jax
import numpy as np
import pytest

import cosmoflash as cf
from cosmoflash.inference import ACTDR6, BAO, Posterior, uniform
from cosmoflash.readers.documents import yaml_text
from cosmoflash.training.simulate import simulate
from cosmoflash.training.solvers.camb import camb_parameters
from cosmoflash.training.train import train

NETWORK = {"layers": [24, 24], "steps": 1200, "labels": 2000, "batch": 128}
FIXED = {"ombh2": 0.0224, "logA": 3.05, "ns": 0.97, "tau": 0.055, "mnu": 0.06, "nnu": 3.044}
BOX = {"omch2": [0.115, 0.135], "H0": [66, 73]}
EDE = {"dark_energy_model": "AxionEffectiveFluid", "w_n": 0.5, "zc": 3500.0, "theta_i": 2.8}


def trained(folder, recipe):
    design = {"design": {"whole": {"runs": 40, "held_out": 6}}, "network": NETWORK}
    (folder / "recipe.yaml").write_text(yaml_text(recipe | design))
    simulate(folder / "recipe.yaml", folder / "runs")
    train(folder / "runs").save(folder / "new.safetensors")
    emulator = cf.load(folder / "new.safetensors")
    assert not emulator.contents.description["misses"]
    return emulator


def test_early_dark_energy_extends_cmb_and_serves_bao(tmp_path):
    settings = EDE | {"lmax": 1200, "lens_potential_accuracy": 1, "lens_output_margin": 600}
    recipe = {"extends": "cmb", "solver": {"settings": settings}, "fixed": FIXED, "target": 0.1}
    emulator = trained(tmp_path, recipe | {"parameters": BOX | {"fde_zc": [0.01, 0.15]}})
    point = {"omch2": 0.13, "H0": 71.0, "fde_zc": 0.11}
    truth = camb.get_results(camb_parameters(FIXED | point, redshifts=[1, 0], kmax=2, **settings))
    cosmology = cf.Cosmology(point, emulators={"cmb": emulator})
    assert cosmology["rdrag"] == pytest.approx(truth.get_derived_params()["rdrag"], rel=2e-4)
    assert cosmology["rdrag"] < 0.98 * cf.Cosmology(FIXED | {"omch2": 0.13, "H0": 71.0})["rdrag"]
    assert cosmology["sigma8"] == pytest.approx(truth.get_sigma8_0(), rel=1e-3)
    assert cosmology.background(z=1.0)["fsigma8"] == pytest.approx(truth.get_fsigma8()[0], rel=1e-3)
    spectrum = cosmology.cmb(lmax=1000, ell_factor=True)["tt"]
    np.testing.assert_allclose(spectrum[30:], truth.get_total_cls(1000, CMB_unit="muK")[30:, 0], rtol=3e-3)
    ratio = 3 * truth.angular_diameter_distance(2.0) / truth.get_derived_params()["rdrag"]
    (tmp_path / "bao.txt").write_text(f"2.0 {ratio} {ratio / 1000} DM_over_rs")
    likelihood = BAO(data=tmp_path / "bao.txt")
    posterior = Posterior(
        likelihood + ACTDR6(lmax=800), {"fde_zc": uniform(0.01, 0.15), "tau": 0.055}, emulators={"cmb": emulator}
    )
    assert {"rdrag", "S8"} <= set(posterior.derived_names)
    x = posterior.vector(point | {"A_act": 1.0, "P_act": 1.0})
    with jax.enable_x64(True):
        assert jax.jit(lambda x: posterior.term.members["bao"].chi2(posterior.cosmology(x)))(x) < 0.05
    with pytest.raises(cf.InputError, match=r"thetastar is not known.*Give H0"):
        Posterior(likelihood, {"thetastar": uniform(0.01, 0.011)}, emulators={"cmb": emulator})
    with pytest.raises(cf.InputError, match="unknown parameter 'fde_zc"):
        Posterior(
            lambda one: one.matter(k=0.1, z=0) + one.cmb()["tt"][2],
            {"fde_zc": 0.1, "tau": 0.055},
            emulators={"cmb": emulator},
        )


@pytest.mark.parametrize("model", ["background", "matter"])
def test_a_new_parameter_extends_the_background(model, tmp_path):
    fixed = {name: value for name, value in FIXED.items() if name not in ("logA", "ns")} | {"w": -1.0, "wa": 0.0}
    recipe = {"extends": model, "parameters": BOX | {"TCMB": [2.6, 2.85], "logA": [2.9, 3.2], "ns": [0.95, 0.98]}}
    recipe |= {"fixed": fixed, "target": 0.01, "fast": [{"names": ["z"], "count": 6}]}
    recipe["parameters"]["z"] = [0, 1]
    emulator = trained(tmp_path, recipe | {"solver": {"settings": {"kmax": 2}}} if model == "background" else recipe)
    point, z = {"omch2": 0.12, "H0": 68.0, "TCMB": 2.83, "logA": 3.0, "ns": 0.96}, np.array([0.5, 30, 1000])
    truth = camb.get_background(camb_parameters(fixed | point))
    cosmology = cf.Cosmology(point, emulators={model: emulator})
    np.testing.assert_allclose(cosmology.background(z=z)["hubble"], truth.hubble_parameter(z), rtol=3e-4)
    assert cosmology["thetastar"] == pytest.approx(truth.get_derived_params()["thetastar"] / 100, rel=2e-4)
    batch = emulator.background(point | {"TCMB": np.linspace(2.65, 2.83, 300)}, z=z)  # on compiled code
    np.testing.assert_allclose(batch["luminosity_distance"][-1], truth.luminosity_distance(z), rtol=1e-4)
