import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal
from support import PLANCK, ROOT, load, needs_data, without

import cosmoflash as cf
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.suppliers import Emulated, Supplier
from cosmoflash.inference import FullShape, Posterior, best_fit, normal, read_analysis, sample, uniform
from cosmoflash.readers.documents import yaml_text
from cosmoflash.readers.folder import data_file

K = np.arange(0.025, 0.2, 0.01)
COSMOLOGY = without(PLANCK, "tau")
TRUTH = load("rsd")(PLANCK | {"b1": 1.0, "alpha0": 20.0, "sn0": 500.0}, k=K, z=0.5, fiducial=0.3)[:2]
COVARIANCE = np.diag(np.tile(0.02 * TRUTH[0], 2) ** 2)


def likelihood(outer=None, **changes):
    own = {"name": "s", "data": np.c_[K, TRUTH.T], "z": 0.5, "fiducial": 0.3, "range": (0, 1)} | changes
    return FullShape(**{"covariance": COVARIANCE, "samples": [own]} | (outer or {}))


@pytest.mark.quick
def test_marginalising_equals_widening_the_covariance():
    priors = {"alpha0": normal(5, 30), "alpha2": 3.0, "sn0": normal(0, 800), "sn2": normal(0, 1e4)}
    point = PLANCK | {"b1": 1.05, "b2": 0.2, "alpha0": 5, "alpha2": 3}
    total, found = (load("rsd")(point, k=K, z=0.5, fiducial=0.3, output=own) for own in ("total", "terms"))
    templates = np.array(
        [sigma * found[name][:2].ravel() for name, sigma in (("alpha0", 30), ("sn0", 800), ("sn2", 1e4))]
    )
    expected = multivariate_normal(total[:2].ravel(), COVARIANCE + templates.T @ templates).logpdf(TRUTH.ravel())
    expected -= multivariate_normal(cov=COVARIANCE).logpdf(0 * TRUTH.ravel())
    assert likelihood(priors=priors)(COSMOLOGY | {"b1_s": 1.05, "b2_s": 0.2, "bs_s": 0.0}) == pytest.approx(
        expected, abs=1e-6
    )


def test_samples_that_share_an_evaluation_keep_their_own_redshifts_and_wavenumbers():
    other = {"name": "t", "data": np.c_[K + 0.003, TRUTH.T], "z": 0.3, "range": (0, 0.15), "basis": "sigma8"}
    parts, bias = (likelihood(), likelihood(**other)), {"b1_s": 1.0, "b1s8_t": 1.5}
    points = [COSMOLOGY | {name: bias.get(name, 0.0) for name in own.priors()} for own in parts]
    assert (parts[0] + parts[1])(points[0] | points[1]) == pytest.approx(parts[0](points[0]) + parts[1](points[1]))


def test_marginalised_parameters_are_recovered():
    own = likelihood(priors={"alpha2": 0.0, "sn2": 0.0, "sn0": normal(0, 1e5), "alpha0": normal(0, 1e4)})
    point = COSMOLOGY | dict.fromkeys(own.priors(), 0.0) | {"b1_s": 1.0}
    with jax.enable_x64(True):
        recover = own.bind(supplier := Emulated(Emulators())).recover
        point = cf.Cosmology.of_point(point, supplier)
        normals = dict(zip(own.marginalised_priors(), np.random.default_rng(0).normal(size=(2, 4000)), strict=True))
        draws = jax.device_get(jax.vmap(lambda normals: recover(point, normals))(normals))
    for name, truth in (("alpha0_s", 20), ("sn0_s", 500)):
        assert abs(draws[name].mean() - truth) < 0.06 * draws[name].std()


def test_the_desi_basis_follows_desilike():
    found = load("background")(PLANCK, z=0.5)
    s, f, b = found["sigma8_cb"], found["growth_rate"], 2.1
    physical = {
        "b1p": b * s,
        "b2p": 0.3 * s**2,
        "bsp": -0.2 * s**2,
        "b3p": 0.1 * s**3,
        "alpha0p": 2.0,
        "alpha2p": 3.0,
        "alpha4p": 4.0,
        "sn0p": 0.2,
        "sn2p": 0.5,
        "sn4p": 0.1,
    }
    plain = {
        "b1": b - 1,
        "b2": 0.3,
        "bs": -0.2,
        "b3": 0.1,
        "alpha0": b * b * 2,
        "alpha2": f * b * 5,
        "alpha4": f * (f * 3 + b * 4),
        "alpha6": f * f * 4,
    }
    plain |= {"sn0": 0.2 * 3000, "sn2": 0.5 * 3000 * 0.15 * 5**2, "sn4": 0.1 * 3000 * 0.15 * 5**4}
    model = load("rsd")(PLANCK | plain, k=K, z=0.5, fiducial=0.3, counterterms="linear")[:2]
    assert likelihood(basis="desi", shot_noise=3000, priors=physical)(COSMOLOGY) == pytest.approx(
        -0.5 * (((TRUTH - model) / (0.02 * TRUTH[0])) ** 2).sum(), rel=1e-6
    )


@needs_data
def test_the_desi_basis_has_the_templates_of_desi_dr1():
    truth = np.load(data_file("desi_dr1_fullshape/reference.npz"))
    k, worst = truth["k"], 0.0
    tracers = [(0.15, 5.057282), *[(0.15, 6.193880)] * 3, (0.10, 3.105295), (0.03, 5.681097)]
    for place, (satellites, dispersion) in enumerate(tracers):
        settings = {"data": np.c_[k, np.zeros((len(k), 3))][1:], "ells": (0, 2, 4), "z": float(truth["z"][place])}
        settings |= {"fiducial": {"H0": 67.36, "ombh2": 0.02237, "omch2": 0.12}, "basis": "desi", "shot_noise": 1}
        settings |= {"satellite_fraction": satellites, "velocity_dispersion": dispersion}
        with jax.enable_x64(True):
            block = likelihood(**settings).samples[0].data_and_model(supplier := Emulated(Emulators()))
            for row, values in enumerate(truth["parameters"]):
                point = dict(zip(truth["parameter_names"].tolist(), values.tolist(), strict=True))
                point = {"w" if name == "w0" else name: value for name, value in point.items()}
                point |= dict.fromkeys(block.inputs, 0.0) | {"b1p_s": truth["bias"][place, 0]}
                rows = block.model(cf.Cosmology.of_point(point, supplier))
                for name, expected in zip(
                    ("alpha0p", "alpha2p", "sn0p", "sn2p"), truth["templates"][row, place], strict=True
                ):
                    found = np.asarray(rows[1 + block.linear.index(f"{name}_s")])
                    worst = max(worst, np.linalg.norm(found - expected[:, 1:].ravel()) / np.linalg.norm(expected))
    print("worst share", worst)
    assert worst < 0.03


def test_nan_counts_only_in_the_rows_that_a_cut_keeps():
    point, table = COSMOLOGY | {"b1_s": 1.0, "b2_s": 0.0, "bs_s": 0.0}, np.c_[K, TRUTH.T]
    table[0], table[-2:, 1:] = np.nan, np.nan
    variances = np.diag(COVARIANCE) + 0 * table[:, 1:].T.ravel()
    assert likelihood({"covariance": variances}, data=table, range=(0.03, 0.17))(point) == pytest.approx(
        likelihood(range=(0.03, 0.17))(point), rel=1e-12
    )
    with pytest.raises(cf.InputError, match="NaN"):
        likelihood(data=table)(point)
    table[5] = np.nan
    with pytest.raises(cf.InputError, match="row 6"):
        likelihood(data=table, range=(0.03, 0.17))(point)


def test_cuts_and_the_hartlap_factor():
    fixed = dict.fromkeys(("b2", "bs", "alpha0", "alpha2", "sn0", "sn2"), 0.0) | {"b1": 1.0}
    residual = ((TRUTH - load("rsd")(PLANCK | fixed, k=K, z=0.5, fiducial=0.3)[:2]) / (0.02 * TRUTH[0]))[
        [K < 0.15, K < 0.1] & np.ones_like(TRUTH, bool)
    ]
    expected = -0.5 * (100 - len(residual) - 2) / 99 * residual @ residual
    assert likelihood({"mocks": 100}, range={0: (0, 0.15), 2: (0, 0.1)}, priors=fixed)(COSMOLOGY) == pytest.approx(
        expected, rel=1e-6
    )


def test_a_galaxy_fit_finds_the_truth_and_reports_the_misfit_of_the_data_alone():
    posterior = Posterior(likelihood(basis="sigma8", priors={"bs": 0.0}), {"ombh2": 0.02237, "ns": 0.9649})
    chains = sample(posterior)
    assert not chains.problems and chains.facts["method"] == "hmc-jumps"
    for name in ("H0", "omch2", "logA"):
        assert abs(chains[name].mean() - PLANCK[name]) < chains[name].std()
    last = {name: chains[name][0, -1] for name in posterior.names}
    assert chains.log_posterior[0, -1] == pytest.approx(posterior(last), abs=1e-8)
    with jax.enable_x64(True):
        curves = posterior.term.curves(posterior.cosmology(posterior.vector(chains.facts["best_fit"])))
    chi2 = sum((((curve.data - curve.model) / curve.sigma) ** 2).sum() for curve in curves)
    assert chains.facts["chi2"]["full-shape s"] == {"value": pytest.approx(chi2, abs=1e-6), "points": TRUTH.size}
    assert 0 <= chains.facts["chi2_with_priors"] < 0.2  # the truth's own penalty from the priors, with no Occam factor


def test_a_galaxy_mock_is_the_model_at_its_point():
    bias = {"b1": 0.7, "b2": 0.4, "alpha0": 15.0, "sn0": 300.0}
    mock = COSMOLOGY | {"H0": 70.0} | {f"{name}_s": value for name, value in bias.items()}
    posterior = Posterior(likelihood(), {"ombh2": 0.02237}, mock=mock)
    expected = load("rsd")(PLANCK | {"H0": 70.0} | bias, k=K, z=0.5, fiducial=0.3)[:2]
    np.testing.assert_allclose(posterior.term.members["full-shape s"].data.values, expected.ravel(), rtol=1e-4)


@pytest.mark.parametrize(
    ("outer", "changes", "message"),
    [
        ({"covariance": np.eye(5)}, {}, "36 values"),
        ({}, {"ells": (0, 2, 4)}, "4 columns"),
        ({}, {"priors": {"b4": 0}}, "no parameter b4"),
        ({}, {"range": (1, 2)}, "range"),
    ],
)
def test_mismatched_data_are_named(outer, changes, message):
    with pytest.raises(cf.InputError, match=message):
        Posterior(likelihood(outer, **changes))


@needs_data
@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("abacus-lrg", {"H0": (67.36, 1.0), "logA": (3.0364, 0.1)}),
        ("boss", {"H0": (69.23, 0.77), "omegam": (0.303, 0.0082)}),
        ("lrg-x-planck", {"S8": (0.73, 0.04)}),
    ],
)
def test_the_examples_best_fits_lie_near_the_published_results(name, published):
    posterior = read_analysis(ROOT / f"examples/{name}.yaml").posterior()
    point = best_fit(posterior).point
    found = point | posterior.derived(posterior.vector(point))
    for own, (value, sigma) in published.items():
        assert found[own] == pytest.approx(value, abs=sigma)


def desi_file(path):
    """Write a sample as DESI releases it: multipoles and then BAO, in the data, the window and the covariance."""
    k = np.arange(1, 350) * 1e-3
    window = np.exp(-0.5 * ((K[:, None] - k) / 0.004) ** 2)
    window = np.kron(np.eye(2, 3), window / window.sum(axis=1, keepdims=True))
    sigma = np.append(np.sqrt(np.diag(COVARIANCE)), [0.02, 0.01])
    covariance = np.outer(sigma, sigma) * (0.1 + 0.9 * np.eye(len(sigma)))
    arrays = {f"observable/spectrum/{ell}/value": values for ell, values in zip((0, 2), TRUTH, strict=True)}
    arrays |= {"observable/spectrum/0/k": K, "window/theory/spectrum/0/k": k, "covariance/value": covariance}
    arrays |= {"observable/baorecon/qpar/value": [1.03], "observable/baorecon/qper/value": 0.98}
    with h5py.File(path, "w") as file:
        file.update(arrays | {"window/value": block_diag(window, np.eye(2))})
    return k, window, covariance


DESI_ANALYSIS = """
likelihoods:
  - full-shape:
      covariance: lrg.h5:covariance/value
      marginalise: false
      shared: {z: 0.5, fiducial: DESI, range: [0.02, 0.2]}
      samples:
        - name: s
          data:
            k: lrg.h5:observable/spectrum/0/k
            P0: lrg.h5:observable/spectrum/0/value
            p2: lrg.h5:/observable/spectrum/2/value
          window: {matrix: lrg.h5:window/value, k: lrg.h5:window/theory/spectrum/0/k}
        - name: peak
          model: bao
          data: {qpar: lrg.h5:observable/baorecon/qpar/value, qper: lrg.h5:observable/baorecon/qper/value}
"""


@pytest.mark.quick
def test_a_sample_with_its_bao_reads_as_desi_releases_it(tmp_path):
    k, window, covariance = desi_file(tmp_path / "lrg.h5")
    (tmp_path / "desi.yaml").write_text(DESI_ANALYSIS)
    analysis = read_analysis(tmp_path / "desi.yaml")
    (tmp_path / "again.yaml").write_text(yaml_text(analysis.document()))
    point, fiducial = COSMOLOGY | {"H0": 69.0}, {"H0": 67.36, "ombh2": 0.02237, "omch2": 0.12, "nnu": 3.046}
    ours, theirs = (load("background")(one, z=0.5) for one in (point, fiducial))
    dilations = np.array(
        [theirs["hubble"] / ours["hubble"], ours["transverse_distance"] / theirs["transverse_distance"]]
    )
    multipoles = window @ load("rsd")(point | {"b1": 1.0}, k=k, z=0.5, fiducial=fiducial).ravel()
    residual = np.append(TRUTH.ravel() - multipoles, [1.03, 0.98] - dilations * theirs["rdrag"] / ours["rdrag"])
    for joint in (analysis.joint(), read_analysis(tmp_path / "again.yaml").joint()):
        found = joint(point | dict.fromkeys(joint.priors(), 0.0) | {"b1_s": 1.0})
        assert -2 * found == pytest.approx(residual @ np.linalg.solve(covariance, residual), rel=2e-3)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("covariance/value", "covariance", "no array 'covariance'.*It holds covariance/value"),
        ("range:", "rang: 1, range:", "no sample takes the shared rang"),
        ("DESI", "BOSS", "DESI or None, not 'BOSS'"),
        ("DESI", "0.31", "qpar needs a fiducial with a sound horizon"),
        ("p2:", "p4:", "need k, P0, P2, and have k, P0, p4"),
        ("qper:", "dm:", "'dm' of the sample peak is none of"),
    ],
)
def test_a_slip_in_a_desi_analysis_is_named(tmp_path, old, new, cause):
    desi_file(tmp_path / "lrg.h5")
    (tmp_path / "desi.yaml").write_text(DESI_ANALYSIS.replace(old, new, 1))
    with pytest.raises(cf.InputError, match=cause):
        read_analysis(tmp_path / "desi.yaml").posterior()


def test_a_template_fit_recovers_the_dilations_and_the_growth_rate():
    truth = {"apar": 1.04, "aperp": 0.97, "f": 0.68, "b1": 1.0}
    data = load("rsd")(PLANCK | truth, k=K, z=0.5, fiducial=None)[:2]
    priors = {"apar": uniform(0.9, 1.1), "aperp": uniform(0.9, 1.1), "f": uniform(0.5, 1), "b2": 0.0, "bs": 0.0}
    posterior = Posterior(likelihood(data=np.c_[K, data.T], fiducial=None, priors=priors), COSMOLOGY)
    assert best_fit(posterior, profiled=True).point == pytest.approx(
        {f"{name}_s": truth[name] for name in truth}, abs=2e-3
    )
    with pytest.raises(cf.InputError, match="apar of the sample s needs a value or bounds within"):
        Posterior(likelihood(priors={"apar": normal(1, 0.1)}))


def test_a_desi_tracer_has_its_published_satellites():
    kinds = {"desi_tracer": "ELG"}, {"satellite_fraction": 0.1, "velocity_dispersion": 3.105295}, {}
    point = COSMOLOGY | {"b1p_s": 1.2, "b2p_s": 0.0, "bsp_s": 0.0}
    named, stated, other = (likelihood(basis="desi", shot_noise=2000, **kind)(point) for kind in kinds)
    assert named == pytest.approx(stated) and abs(named - other) > 0.1


@pytest.mark.parametrize(("model", "options"), [("rsd", {}), ("rsd", {"counterterms": "linear"}), ("recon", {})])
def test_bias_inside_the_emulator_gives_what_its_terms_do(model, options):
    supplier, rng = Emulated(Emulators(), compile_after=1), np.random.default_rng(0)
    pairs = []
    for z, top in ((0.8, 0.2), (0.4, 0.1), (0.8, 0.15), (1.3, 0.2), (0.8, 0.2)):
        sampled = cf.Projection.bins(np.arange(0.02, top, 0.02)).sampled(supplier.emulators[model].k_range)
        bias = rng.normal(size=4) * ([1, 1, 0, 0] if model == "recon" else 1)
        given = model, sampled, z, lambda cosmology, bias=bias: bias * cosmology["ns"]
        pairs.append([kind.multipoles(supplier, *given, fiducial=0.3, **options) for kind in (Emulated, Supplier)])
    for ns in (0.95, 0.96, 0.97, jnp.asarray(0.98)):  # on NumPy, compiled, and on JAX
        cosmology = cf.Cosmology.of_point(PLANCK | {"ns": ns}, supplier)
        for inside, outside in pairs:
            expected = outside(cosmology)
            scale = np.abs(expected).max(axis=1, keepdims=True)
            np.testing.assert_allclose(inside(cosmology) / scale, expected / scale, atol=1e-12 if ns < 0.975 else 1e-4)
