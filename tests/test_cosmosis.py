"""The CosmoSIS module. For real pipelines, COSMOSIS_PREFIX names an environment that has CosmoSIS and this package."""

import os
import subprocess
from pathlib import Path

import camb
import numpy as np
import pytest
from support import PLANCK, ROOT, DataBlock, load, without

import cosmoflash as cf
from cosmoflash.cosmosis import cosmoflash_interface as module
from cosmoflash.training.solvers.camb import camb_parameters

needs_cosmosis = pytest.mark.skipif(not os.environ.get("COSMOSIS_PREFIX"), reason="COSMOSIS_PREFIX is not set")


def pipeline(folder, *options):
    binaries = Path(os.environ["COSMOSIS_PREFIX"]) / "bin"
    module = subprocess.run(
        [binaries / "python", "-m", "cosmoflash.cosmosis"], capture_output=True, text=True, check=True
    ).stdout.strip()
    environment = os.environ | {"COSMOFLASH_MODULE": module, "PATH": f"{binaries}:{os.environ['PATH']}"}
    arguments = [binaries / "cosmosis", "cosmosis.ini", "-p", f"test.save_dir={folder}", *options]
    return subprocess.run(arguments, cwd=ROOT / "examples", env=environment, capture_output=True, text=True)


@needs_cosmosis
def test_the_sections_follow_the_camb_modules_conventions(tmp_path):
    done = pipeline(tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr

    def read(name):
        return np.loadtxt(tmp_path / f"{name}.txt")

    z = read("matter_power_lin/z")
    k = read("matter_power_lin/k_h")
    point = {"H0": 66, "ombh2": 0.0224, "omch2": 0.12, "As": 2.1e-9, "ns": 0.965}
    point |= {"tau": 0.055, "mnu": 0.2, "w": -0.9, "wa": -0.2}
    parameters = camb_parameters(
        point,
        lmax=2500,
        lens_potential_accuracy=4,
        redshifts=z[::-1],
        kmax=10,
        lAccuracyBoost=1.5,
        NonLinear="NonLinear_both",
    )
    truth, ell = camb.get_results(parameters), read("cmb_cl/ell").astype(int)[28:1500]
    np.testing.assert_allclose(read("cmb_cl/tt")[28:1500], truth.get_total_cls(CMB_unit="muK")[ell, 0], rtol=2e-3)
    np.testing.assert_allclose(
        read("cmb_cl/pp")[28:1500],
        truth.get_lens_potential_cls(raw_cl=True)[ell, 0] * ell * (ell + 1) / (2 * np.pi),
        rtol=5e-3,
    )
    for section, nonlinear in (("lin", False), ("nl", True)):
        np.testing.assert_allclose(
            read(f"matter_power_{section}/p_k"),
            truth.get_matter_power_interpolator(nonlinear=nonlinear).P(z, k),
            rtol=3e-3,
        )
    ratio, hubble, distance, distortion = truth.get_BAO(z[1:], parameters).T
    expected = {
        "distances/h": truth.h_of_z(z[1:]),
        "distances/d_l": truth.luminosity_distance(z[1:]),
        "distances/d_c": truth.comoving_radial_distance(z[1:]),
        "distances/d_v": truth.get_derived_params()["rdrag"] / ratio,
        "distances/rs_dv": ratio,
        "distances/f_ap": distortion,
    }
    expected |= {
        "growth_parameters/h": hubble,
        "growth_parameters/da": distance,
        "growth_parameters/fsigma_8": truth.get_fsigma8()[-2::-1],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(read(name)[1:], values, rtol=1e-3 if "sigma" in name else 1e-4, err_msg=name)
    numbers = dict(
        line.split(" = ") for line in (tmp_path / "cosmological_parameters/values.txt").read_text().splitlines()
    )
    assert float(numbers["sigma_8"]) == pytest.approx(truth.get_sigma8_0(), rel=1e-3)
    assert float(numbers["sigma_12"]) == pytest.approx(truth.get_sigmaR(12, -1, hubble_units=False), rel=1e-3)
    numbers = dict(line.split(" = ") for line in (tmp_path / "distances/values.txt").read_text().splitlines())
    assert float(numbers["chistar"]) == pytest.approx(truth.conformal_time(0) - truth.tau_maxvis, rel=1e-4)
    for name, value in truth.get_derived_params().items():
        assert float(numbers[name.lower()]) == pytest.approx(value, rel=2e-4 if name in ("kd", "thetad") else 1e-4)


@needs_cosmosis
def test_an_option_beyond_the_emulators_stops_the_pipeline(tmp_path):
    done = pipeline(tmp_path, "cosmoflash.zmax=7.0")
    assert done.returncode != 0 and "z=" in done.stdout + done.stderr


@needs_cosmosis
@pytest.mark.parametrize(("mean", "is_cut"), [(0.985, True), (0.9, False)])
def test_a_run_whose_posterior_the_box_cuts_fails(tmp_path, mean, is_cut):
    (tmp_path / "local.py").write_text(
        "import numpy\n\ndef setup(options):\n    numpy.random.seed(0)  # which emcee starts from\n    return 0\n\n"
        "def execute(block, config):\n"
        f"    pull = (block['cosmological_parameters', 'h0'] - {mean}) / 0.02\n"
        "    block['likelihoods', 'local_like'] = -0.5 * pull**2\n"
        "    return 0\n"
    )
    changes = ["runtime.sampler=emcee", "emcee.walkers=8", "emcee.samples=300", "emcee.nsteps=100", "emcee.a=2.0"]
    changes += ["pipeline.modules=cosmoflash local", f"local.file={tmp_path}/local.py", "cosmoflash.mode=background"]
    changes += [f"output.filename={tmp_path}/chain.txt", "output.format=text"]
    done = pipeline(tmp_path, *changes, "-v", "cosmological_parameters.h0=0.4 0.92 1.3")
    assert (done.returncode != 0, "H0 = 100 cuts off" in done.stderr) == (is_cut, is_cut), done.stderr[-2000:]


def executed(options=(), values=(), **sections):
    given = {"h0": 0.6736, "ombh2": 0.02237, "omch2": 0.12, "a_s": 2.1e-9, "n_s": 0.9649, "tau": 0.0544} | dict(values)
    block = DataBlock({"cosmological_parameters": given} | sections)
    assert module.execute(block, module.setup(DataBlock({"module_options": {"nz": 5, "nk": 50} | dict(options)}))) == 0
    return block


def test_inputs_have_the_camb_modules_order_of_precedence():
    block = executed({"mode": "power"}, {"cosmomc_theta": 1.03, "hubble": 80.0, "sigma_8": 0.7, "log1e10as": 3.5})
    point = {name: block["cosmological_parameters", key] for name, key in {"H0": "hubble", "As": "a_s"}.items()}
    found = load("background")(point | {name: PLANCK[name] for name in ("ombh2", "omch2", "ns")})
    assert (found["cosmomc_theta"], found["sigma8"]) == pytest.approx((0.0103, 0.7))


def test_stock_values_and_the_extensions_take_effect():
    values = {"nnu": 3.046, "yhe": 0.245341, "num_massive_neutrinos": 3, "mnu": 0.2, "omega_k": 0.02, "a_lens": 1.1}
    options = {"halofit_version": "mead2020_feedback", "zmax": 5.0, "kmax": 50.0, "lmax": 500}
    block = executed(options, values, halo_model_parameters={"logt_agn": 8.0})
    point = (
        without(PLANCK, "logA")
        | {"As": 2.1e-9, "YHe": 0.245341, "omk": 0.02}
        | without(values, "yhe", "omega_k", "a_lens")
    )
    np.testing.assert_allclose(
        block["cmb_cl", "tt"], load("cmb")(point | {"Alens": 1.1}, lmax=500, ell_factor=True)["tt"][2:]
    )
    k, z = block["matter_power_nl", "k_h"], block["matter_power_nl", "z"]
    expected = load("matter")(point | {"HMCode_logT_AGN": 8.0}, k=k[k > 1e-3], z=z, kind="hmcode")
    np.testing.assert_allclose(block["matter_power_nl", "p_k"][:, k > 1e-3], expected)
    truth = camb.get_background(camb_parameters(point))
    np.testing.assert_allclose(
        block["distances", "d_l"][1:], truth.luminosity_distance(block["distances", "z"][1:]), rtol=1e-4
    )
    assert block["cosmological_parameters", "omega_lambda"] == pytest.approx(truth.omega_de, abs=2e-4)


def test_the_grids_follow_the_camb_modules_options():
    options = {"mode": "power", "zmid": 1.0, "nz_mid": 2, "n_logz": 4, "kmax": 5.0, "kmax_extrapolate": 50.0}
    block = executed(options | {"power_spectra": "delta_tot delta_nonu", "do_bao": False})
    np.testing.assert_allclose(block["matter_power_nl", "z"], [0, 0.5, 1, 2, 3])
    assert block["distances", "z"][-1] == pytest.approx(1100) and len(block["distances", "d_m"]) == 8
    k, power = block["cdm_baryon_power_nl", "k_h"], block["cdm_baryon_power_nl", "p_k"]
    slopes = np.diff(np.log(power[0])) / np.diff(np.log(k))
    assert k[-1] == pytest.approx(50) and np.ptp(slopes[k[:-1] > 5]) < 1e-9 and -3 < slopes[-1] < -1
    assert not block.has_value("distances", "rs_dv")


@pytest.mark.parametrize(
    ("options", "values", "sections", "message"),
    [
        ({"pivot_scalar": 0.002}, {}, {}, "pivot_scalar"),
        ({"halofit_version": "takahashi"}, {}, {}, "halofit_version"),
        ({"mode": "power", "halofit_version": "mead2016"}, {}, {}, "halofit_version"),
        ({"nonlinear": "none"}, {}, {}, "nonlinear"),
        ({"neutrino_hierarchy": "normal"}, {}, {}, "neutrino_hierarchy"),
        ({"initial": "iso_CDM"}, {}, {}, "initial"),
        ({"use_tabulated_w": True}, {}, {}, "use_tabulated_w"),
        ({"power_spectra": "weyl"}, {}, {}, "weyl"),
        ({}, {"cs2_de": 0.1}, {}, "cs2"),
        ({}, {"omnuh2": 0.003}, {}, "omnuh2"),
        ({}, {"r": 0.1}, {}, "do_tensors"),
        ({}, {"tcmb": 2.8}, {}, "TCMB"),
        ({}, {}, {"recfast": {"AGauss1": -0.1}}, "recfast"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_name(options, values, sections, message):
    with pytest.raises(cf.InputError, match=message):
        executed(options, values, **sections)
