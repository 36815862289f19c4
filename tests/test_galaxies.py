from functools import cache

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import LRG, PLANCK, UNUSUAL, load, needs_data, without

import cosmoflash as cf
from cosmoflash.observables.inputs import RSD_BIAS
from cosmoflash.observables.tables import AMPLITUDE
from cosmoflash.readers.arrays import read_array
from cosmoflash.readers.folder import data_file
from cosmoflash.training.solvers import aemulus, recon, velocileptors
from cosmoflash.training.solvers.linear import linear_theory

BIAS = dict(zip(RSD_BIAS, (1.0, 0.7, -0.5, 0.3, 12.0, -15.0, 8.0, 4.0, 900.0, -3000.0, 5000.0), strict=True))
K = np.array([0.02, 0.06, 0.11, 0.17, 0.23, 0.29])


@cache
def exact(z):
    theory = linear_theory(UNUSUAL | {"z": z}, "camb")
    return theory, velocileptors.lagrangian_model(theory.power)


def multipoles(model, f, k, apar, aperp, bias):
    model.make_pltable(f, apar=apar, aperp=aperp, ngauss=4, kv=k, nmax=5)
    return np.array(model.combine_bias_terms_pkell([bias.get(name, 0) for name in RSD_BIAS])[1:])


@pytest.mark.parametrize(("fiducial", "f"), [(0.25, None), (None, 0.45)])
def test_rsd_matches_camb_and_velocileptors(fiducial, f):
    theory, model = exact(0.7)
    truth = multipoles(model, f or theory.f, K, *theory.dilations(0.7, fiducial), BIAS)
    found = load("rsd")(UNUSUAL | BIAS | ({"f": f} if f else {}), k=K, z=0.7, fiducial=fiducial)
    assert np.abs((found - truth) / truth[0]).max() < 1e-3


@pytest.mark.parametrize(
    "physics",
    [
        {"omk": -0.12, "nnu": 2.1, "H0": 48.0, "nrun": 0.04},
        {"omk": 0.1, "mnu": 0.8, "num_massive_neutrinos": 3, "w": -2.3, "wa": 1.9},
    ],
)
def test_galaxies_follow_curvature_neutrinos_running_and_lingering_dark_energy(physics):
    point, k = PLANCK | physics, K[:-1]
    theory = linear_theory(without(point, "tau") | {"z": 0.9}, "camb")
    truth = multipoles(velocileptors.lagrangian_model(theory.power), theory.f, k, *theory.dilations(0.9, 0.35), BIAS)
    assert np.abs((load("rsd")(point | BIAS, k=k, z=0.9, fiducial=0.35) - truth) / truth[0]).max() < 2e-3
    real_space = velocileptors.real_space_model(theory.power)
    np.testing.assert_allclose(
        load("cleft")(point, k=k, z=0.9)["mm"], [real_space.p_integrals(own)[0] for own in k], rtol=2e-3
    )


@needs_data
def test_a_large_distortion_costs_little_chi2_in_an_abacus_box():
    k = read_array(data_file("abacus_desi/abacus_cubic_LRG_mean_ell02_data.txt"))[:, 0]
    keep, (theory, model) = (k > 0.02) & (k < 0.2), exact(0.8)
    covariance = (
        25
        * read_array(data_file("abacus_desi/abacus_cubic_LRG_covariance_V25.txt.gz"))[np.ix_(*[np.tile(keep, 2)] * 2)]
    )
    found = load("rsd")(UNUSUAL | BIAS | {"apar": 1.05, "aperp": 0.95}, k=k[keep], z=0.8, fiducial=None)
    error = (found - multipoles(model, theory.f, k[keep], 1.05, 0.95, BIAS))[:2].ravel()
    print("Δχ²", chi2 := error @ np.linalg.solve(covariance, error))
    assert chi2 < 0.1


def test_a_fiducial_cosmology_equal_to_the_true_one_distorts_nothing():
    np.testing.assert_allclose(
        load("rsd")(LRG, k=K, z=[0, 1], fiducial=PLANCK), load("rsd")(LRG, k=K, z=[0, 1], fiducial=None), rtol=1e-6
    )


@pytest.mark.parametrize(("name", "bias"), [("rsd", BIAS), ("recon", {"B1": 1.2, "F": 0.7})])
def test_the_terms_add_up_to_the_total(name, bias):
    total, terms = (load(name)(PLANCK | bias, k=K, z=[0.5, 1], fiducial=0.3, output=own) for own in ("total", "terms"))
    weights = {term: np.prod([(bias | {"1": 1.0})[factor] for factor in term.split("*")]) for term in terms}
    np.testing.assert_allclose(sum(weights[term] * own for term, own in terms.items()), total, rtol=1e-8)


def test_a_wavenumber_carried_beyond_the_table_is_refused():
    with pytest.raises(cf.OutOfRangeError, match="Alcock"):
        load("rsd")(LRG, k=[0.1, 0.49], z=1, fiducial=0.2)


def test_cleft_matches_velocileptors():
    model = velocileptors.real_space_model(exact(0.7)[0].power)
    model.make_ptable(0.02, 0.55, 8)
    k, gg = model.combine_bias_terms_pk(1.0, 0.7, -0.5, 0.3, -2.0 / 2, 300.0)
    gm = model.combine_bias_terms_pk_crossmatter(1.0, 0.7, -0.5, 0.3, 1.5 / 2)[1]
    bias = {name: BIAS[name] for name in ("b1", "b2", "bs", "b3")}
    found = load("cleft")(UNUSUAL | bias | {"alpha_a": 2.0, "alpha_x": -1.5, "sn": 300.0}, k=k, z=0.7)
    for name, truth in {"gg": gg, "gm": gm, "mm": model.pktable[:, 1]}.items():
        np.testing.assert_allclose(found[name], truth, rtol=1e-3)


def test_recon_matches_its_solver_and_keeps_the_kaiser_limit():
    terms = recon.multipole_terms(exact(0.7)[0], UNUSUAL | {"z": 0.7}, K, 0.3, 15.0)
    truth = np.tensordot([1, 1.1, 1.1**2, 0.8, 1.1 * 0.8, 0.8**2], terms, 1)
    found = load("recon")(UNUSUAL | {"B1": 1.1, "F": 0.8}, k=K, z=0.7, fiducial=0.3)
    assert np.abs((found - truth) / truth[0]).max() < 1.5e-3
    large_scales = load("recon")(
        PLANCK | {"B1": 1.0, "F": 0.8}, k=0.002, z=0.5, fiducial=None
    )  # reconstruction removes the flow there
    assert large_scales[0] == pytest.approx(4 * load("matter")(PLANCK, k=0.002, z=0.5, kind="linear_cb"), rel=2e-3)


@needs_data
def test_heft_and_our_reading_of_aemulus_match_its_own_predictions():
    stored, errors = np.load(data_file("heft/aemulus_nu_reference.npz")), []
    bias = dict(zip(("b1", "b2", "bs", "bk", "sn"), stored["bias"], strict=True))
    for (ombh2, omch2, w, ns, amplitude, hubble, mnu, z), terms, gg, gm in zip(
        *(stored[name] for name in ("params", "pij", "pgg", "pgm")), strict=True
    ):
        point = {
            "ombh2": ombh2,
            "omch2": omch2,
            "w": w,
            "ns": ns,
            "logA": np.log(10 * amplitude),
            "H0": hubble,
            "mnu": mnu,
        }
        ours = aemulus.spectra(point | {"z": z}, {})
        count = len(ours["k"])
        np.testing.assert_allclose(ours["terms"][0], terms[:, :count], rtol=1e-5, atol=1e-5)
        found = load("heft")(point | bias, k=ours["k"], z=z)
        errors += [found["gg"] / gg[:count] - 1, found["gm"] / gm[:count] - 1, found["mm"] / terms[0, :count] - 1]
    assert np.quantile(np.abs(errors), 0.95) < 2.5e-3


@pytest.mark.parametrize("name", ["rsd", "cleft", "heft"])
@given(data=st.data())
def test_spectra_are_finite_anywhere_in_the_box(name, data):
    emulator = load(name)
    point = {
        own.name: data.draw(st.floats(own.low, own.high)) for own in emulator.parameters.values() if own.name in UNUSUAL
    }
    try:
        found = emulator(
            point | {"b1": 1},
            k=[1e-3, 0.1, 0.25],
            z=data.draw(st.floats(*emulator.z_range)),
            **{"fiducial": None} if name == "rsd" else {},
        )
    except cf.OutOfRangeError as error:
        limits = (*emulator.history_limits, AMPLITUDE)
        assert error.face.split(" = ")[0] in [limit.name for limit in limits]
        assume(False)
    assert np.isfinite(found if name == "rsd" else list(found.values())).all()
    assert found[0, 0] > 0 if name == "rsd" else found["mm"][0] > 0
