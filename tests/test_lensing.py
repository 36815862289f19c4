"""Angular spectra of any tracers, their statistics, and the surveys' likelihoods."""

import pickle
from itertools import combinations_with_replacement

import camb
import camb.correlations
import jax
import numpy as np
import pyccl
import pytest
from scipy.interpolate import CubicSpline
from scipy.special import jv
from support import LRG, PLANCK, load, needs_data

import cosmoflash as cf
from cosmoflash.inference import DESY1, DESY3KiDS1000, KiDSLegacy, Posterior, TwoPoint
from cosmoflash.inference.learning.tabulated import RUN, FirstGuesses, Given
from cosmoflash.inference.likelihoods.gaussian import whitening
from cosmoflash.readers.folder import data_file
from cosmoflash.training.solvers.camb import camb_parameters

Z = np.linspace(0, 3, 601)
CURVED = {"H0": 66.0, "ombh2": 0.0224, "omch2": 0.125, "logA": 3.0, "ns": 0.96, "omk": -0.06, "w": -0.8, "wa": -0.7}


def bump(centre, width):
    return np.exp(-0.5 * ((Z - centre) / width) ** 2) * np.tanh(Z / 0.1) ** 2


def ccl_cosmology(point):
    """Return pyccl's cosmology on CAMB's background, CAMB's HMcode, and the radial over the transverse distance at Z.

    pyccl's Limber integral has the radial distance where curved space has the transverse one: in k = (ℓ + 1/2)/χ, and
    in the 1/χ of each leg that is not lensing. So its table has k rescaled, and those legs need the ratio. Its
    kernel of κ has one power of the ratio too many. `test_projections.py` checks ours against CAMB's distances alone.
    """
    z, a, h = np.expm1(np.linspace(np.log(51), 0, 70)), np.geomspace(1 / 1101, 1, 900), point["H0"] / 100
    found = camb.get_results(camb_parameters(point, redshifts=z, kmax=60, nonlinear=True, WantCls=False))
    background = {"a": a, "chi": found.comoving_radial_distance(1 / a - 1)}
    background["h_over_h0"] = found.hubble_parameter(1 / a - 1) / point["H0"]
    growth = {"a": 1 / (1 + z), "growth_factor": found.get_sigma8() / found.get_sigma8_0()}
    growth["growth_rate"] = found.get_fsigma8() / found.get_sigma8()
    cosmology = pyccl.CosmologyCalculator(
        Omega_c=point["omch2"] / h**2, Omega_b=point["ombh2"] / h**2, h=h, n_s=point["ns"], A_s=2e-9, m_nu=0.06,
        mass_split="single", Omega_k=point.get("omk", 0), background=background, growth=growth,
    )  # fmt: skip

    def bent(z):
        return found.comoving_radial_distance(z + 1e-6) / found.angular_diameter_distance(z + 1e-6) / (1 + z + 1e-6)

    k, _, power = found.get_nonlinear_matter_power_spectrum(hubble_units=False, k_hunit=False)
    early = np.geomspace(1 / 1101, 1 / 51, 12)[:-1]
    rows = np.log(np.vstack([power[-1] * ((early[:, None] + 2e-4) / (1 / 51 + 2e-4)) ** 2, power[::-1]]))
    times, log_k = np.r_[early, 1 / (1 + z)], np.linspace(np.log(5e-4), np.log(50), 1500)
    rows = [
        CubicSpline(np.log(k), row)(log_k + np.log(ratio)) for row, ratio in zip(rows, bent(1 / times - 1), strict=True)
    ]
    return cosmology, pyccl.Pk2D(a_arr=times, lk_arr=log_k, pk_arr=np.array(rows), extrap_order_hik=1), bent(Z)


@pytest.mark.parametrize("point", [PLANCK, CURVED], ids=["flat", "curved w0wa"])
def test_every_kind_of_pair_matches_pyccl(point):
    shapes = {"near": bump(0.45, 0.15), "far": bump(1.0, 0.3), "lens": bump(0.5, 0.07), "next": bump(0.65, 0.08)}
    values = {"dz_near": 0.023, "m_far": 0.03, "A_IA_near": 0.7, "eta_IA_near": 1.5, "A_IA_far": -0.4, "b_lens": 1.6}
    values |= {"b_next": 1.9, "dz_next": -0.017, "s_mag_lens": 0.9, "s_mag_next": 0.2}
    tracers = {name: (cf.Source if name in ("near", "far") else cf.Lens)(Z, shape) for name, shape in shapes.items()}
    ell = np.geomspace(30, 2000, 14)
    found = cf.AngularSpectra(tracers | {"cmb": cf.CMBLensing()}, ell=ell)(point, values)
    cosmology, power, bent = ccl_cosmology(point)
    chi, kernel = pyccl.get_kappa_kernel(cosmology, z_source=1090, n_samples=4000)
    theirs = {"cmb": pyccl.Tracer()}
    radial = chi[1:] / cosmology.comoving_angular_distance(cosmology.scale_factor_of_chi(chi[1:]))
    theirs["cmb"].add_tracer(cosmology, kernel=(chi, kernel / np.append(1, radial)), der_bessel=-1, der_angles=1)
    for name, shape in shapes.items():
        own = {key.removesuffix(f"_{name}"): value for key, value in values.items() if key.endswith(name)}
        counts = (Z, np.interp(Z - own.get("dz", 0), Z, shape, left=0, right=0))
        if name in ("near", "far"):
            aligned = (Z, bent * own["A_IA"] * ((1 + Z) / 1.62) ** own.get("eta_IA", 0))
            theirs[name] = pyccl.WeakLensingTracer(cosmology, dndz=counts, ia_bias=aligned, n_samples=2000)
        else:
            flat = {"bias": (Z, bent * own["b"]), "mag_bias": (Z, 0 * Z + own["s_mag"])}
            theirs[name] = pyccl.NumberCountsTracer(cosmology, dndz=counts, has_rsd=False, n_samples=2000, **flat)
    assert list(found) == list(combinations_with_replacement([*shapes, "cmb"], 2))
    errors = {}
    for (one, other), spectrum in found.items():
        truth = pyccl.angular_cl(cosmology, theirs[one], theirs[other], ell, p_of_k_a=power) * 1.03 ** (
            (one == "far") + (other == "far")
        )
        errors[one, other] = round(float(np.abs(spectrum / truth - 1).max()), 5)
    print(errors)
    assert max(errors.values()) < 2e-3


@pytest.mark.parametrize("model", ["cleft", "heft"])
def test_perturbative_lenses_match_pyccl_with_each_other_and_with_sources(model):
    """A cross-spectrum is (gg(a) + gg(b))/2 less gg's quadratic part of a − b, which the emulator itself gives."""
    shapes, ell, h = {"a": bump(0.6, 0.07), "b": bump(0.7, 0.08)}, np.array([40.0, 150, 400]), PLANCK["H0"] / 100
    bias = {"a": {"b1": 0.8, "b2": 0.5, "bs": -0.3}, "b": {"b1": 1.3, "b2": -0.4, "bs": 0.2}}
    tracers = {name: cf.Lens(Z, shape, bias=model) for name, shape in shapes.items()} | {
        "s": cf.Source(Z, bump(0.9, 0.2))
    }
    point = PLANCK | {"num_massive_neutrinos": 3}
    values = {f"{own}_{name}": value for name, terms in bias.items() for own, value in terms.items()} | {"A_IA_s": 1.0}
    found = cf.AngularSpectra(tracers, ell=ell, pairs=[("a", "b"), ("s", "a")])(point, values)
    cosmology, *_ = ccl_cosmology(point)
    z, k = np.linspace(1.6, 0, 40), np.geomspace(1e-3, 1, 300)
    middle = {name: (bias["a"][name] + bias["b"][name]) / 2 for name in bias["a"]}
    one, other, mean = (load(model)(point | terms, k=k, z=z) for terms in (*bias.values(), middle))
    counts = {
        name: pyccl.NumberCountsTracer(cosmology, dndz=(Z, shape), bias=(Z, Z**0), has_rsd=False)
        for name, shape in shapes.items()
    }
    counts["s"] = pyccl.WeakLensingTracer(cosmology, dndz=(Z, bump(0.9, 0.2)), ia_bias=(Z, Z**0))
    for pair, power in ((("a", "b"), 2 * mean["gg"] - (one["gg"] + other["gg"]) / 2), (("s", "a"), one["gm"])):
        table = pyccl.Pk2D(
            a_arr=1 / (1 + z), lk_arr=np.log(k * h), pk_arr=power / h**3, is_logp=False, extrap_order_hik=0
        )
        truth = pyccl.angular_cl(cosmology, *map(counts.get, pair), ell, p_of_k_a=table)
        np.testing.assert_allclose(found[pair], truth, rtol=2e-3)


@pytest.mark.parametrize(
    ("z", "dndz", "lmax"),
    [
        (Z, Z**2 * np.exp(-((Z / 0.2) ** 3)), 200),
        (Z, np.exp(-0.5 * ((Z - 0.6) / 0.25) ** 2), 300),
        (4 * Z / 3, Z**2 * np.exp(-((Z / 1.05) ** 2)), 1000),
    ],
    ids=["nearby", "broad", "quasars"],
)
def test_ordinary_samples_that_reach_beyond_the_models_work(z, dndz, lmax):
    """Without loops or magnification, the large scales are those of linear bias on the matter spectrum."""
    ell = np.array([10.0, 40, lmax])
    found = load("cleft").prepare_limber(z=z, dndz=dndz, ell=ell)(PLANCK)
    tracers = {"g": cf.Lens(z, dndz), "k": cf.CMBLensing()}
    linear = cf.AngularSpectra(tracers, ell=ell, pairs=[("g", "g"), ("g", "k")])(PLANCK)
    for ours, theirs in zip(found.values(), linear.values(), strict=True):
        assert (np.abs(ours / theirs - 1)[:2] < 0.04).all() and 0 < ours[2] < theirs[2]


def test_disjoint_bins_do_not_correlate_until_they_are_shifted_into_each_other():
    tracers = {"a": cf.Lens([0.4, 0.6], [1, 1]), "b": cf.Lens([0.6, 0.8], [1, 1])}
    spectra = cf.AngularSpectra(tracers, ell=[100])
    assert abs(spectra(PLANCK)["a", "b"] / spectra(PLANCK)["a", "a"]) < 1e-9
    moved = cf.AngularSpectra(tracers | {"b": cf.Lens([0.555, 0.755], [1, 1])}, ell=[100])(PLANCK)
    for pair, spectrum in spectra(PLANCK, {"dz_b": -0.045}).items():
        assert spectrum == pytest.approx(moved[pair], rel=5e-3 if pair == ("a", "b") else 2e-4)


@pytest.mark.quick
def test_batches_gradients_both_precisions_and_pickles_agree():
    statistics = {"plus": ("s", "s", cf.Statistic.correlation("xi+", bins=[5, 10, 20]))}
    statistics["t"] = "s", "g", cf.Statistic.correlation("gamma_t", [30])
    spectra = cf.AngularSpectra(
        {"s": cf.Source(Z, bump(0.9, 0.2)), "g": cf.Lens(Z, bump(0.4, 0.05))}, statistics=statistics
    )

    def total(hubble, shift):
        found = spectra(PLANCK | {"H0": hubble, "dz_s": shift})
        return found["plus"][..., 0] + found["t"][..., 0]

    batch = total(np.array([[66.0], [68.0]]), np.array([0.013, 0.0131, 0.0129]))
    assert batch[1, 0] == pytest.approx(total(68.0, 0.013), rel=1e-12)
    for x64, tolerance in ((False, 2e-3), (True, 1e-6)):
        with jax.enable_x64(x64):
            value, slope = jax.jit(jax.value_and_grad(total, 1))(68.0, 0.013)
            assert (value, slope) == pytest.approx((batch[1, 0], (batch[1, 1] - batch[1, 2]) / 2e-4), rel=tolerance)
    assert pickle.loads(pickle.dumps(spectra))(PLANCK)["t"] == spectra(cf.Cosmology(PLANCK))["t"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda source: cf.AngularSpectra(source, ell=[100])(PLANCK, {"dz_t": 0.1}), "no parameter 'dz_t'"),
        (lambda source: cf.AngularSpectra(source, ell=[100])(PLANCK, {"dz_s": 0.2}), "dz_s is outside"),
        (lambda source: cf.AngularSpectra(source, ell=[100_000])(PLANCK), "row 1 of .* doubt"),
        (lambda source: cf.AngularSpectra(source, ell=[10], pairs=[("s", "t")]), "no tracer 't'"),
        (
            lambda source: cf.AngularSpectra(source, statistics={0: ("s", "s", cf.Statistic.correlation("w", 5))}),
            "no source",
        ),
        (lambda _: cf.Statistic.correlation("xi+", [0.001]), r"theta=0.001 is outside.*arcmin"),
        (lambda _: cf.Statistic.cosebis([1.5], [2, 300]), "whole modes"),
        (lambda _: cf.Lens(Z, bump(1, 1), z_eff=1), "no effect with linear bias"),
    ],
)
def test_what_cannot_be_computed_is_refused(make, message):
    with pytest.raises(cf.InputError, match=message):
        make({"s": cf.Source(Z, bump(0.5, 0.2))})


def smooth_spectrum(ell):
    return (ell + 0.5) / (1 + (ell + 0.5) / 60) ** 2.3 * np.exp(-((ell / 20_000) ** 2))


@pytest.mark.parametrize("kind", ["w", "gamma_t", "xi+", "xi-"])
def test_correlations_are_the_whole_sums_and_bins_their_means(kind):
    ell, theta = np.arange(1, 80_001), np.array([3.0, 40.0, 250.0])
    statistic = cf.Statistic.correlation(kind, theta)
    found, angles = statistic.weights @ smooth_spectrum(statistic.ell), np.radians(theta / 60)[:, None]
    order = {"gamma_t": 2, "xi-": 4}.get(kind, 0)
    flat = jv(order, (ell + 0.5) * angles) @ ((ell + 0.5) * smooth_spectrum(ell)) / (2 * np.pi)
    assert found[0] == pytest.approx(flat[0], rel=1e-4)
    ell, damped = np.arange(6001), lambda ell: smooth_spectrum(ell) * np.exp(-((ell / 1500) ** 2))
    spectra = np.outer(damped(ell) * ell * (ell + 1) / (2 * np.pi), [1, 1, 0, 1])
    exact = camb.correlations.cl2corr(spectra, np.cos(angles[1:, 0]))
    exact = exact[:, ["w", "xi+", "xi-", "gamma_t"].index(kind)]
    np.testing.assert_allclose((statistic.weights @ damped(statistic.ell))[1:], exact, rtol=3e-4)
    inside = np.linspace(100, 250, 301)[1::2]
    points, binned = cf.Statistic.correlation(kind, inside), cf.Statistic.correlation(kind, bins=[100, 250])
    mean = np.average(points.weights @ smooth_spectrum(points.ell), weights=np.sin(np.radians(inside / 60)))
    assert binned.weights @ smooth_spectrum(binned.ell) == pytest.approx(mean, rel=1e-4)


@needs_data
def test_cosebis_have_the_published_filters():
    from cosmoflash.observables.angular.statistics import _filters

    theta, weights = _filters(2.0, 300.0, 6)
    rows = [
        list(map(float, line.split()))
        for line in data_file("kids_legacy/cosebis_filters_2_300.txt").read_text().splitlines()[1:]
    ]
    filters = np.array([norm * np.prod(np.log(theta / 2)[:, None] - roots, axis=1) for _, norm, *roots in rows])
    measure = np.polynomial.legendre.leggauss(len(theta))[1] / 2 * np.log(150) * theta**2
    np.testing.assert_allclose(weights / measure, filters, atol=1e-6)


def chi2_against(likelihood, reference, expected, point, prefix="", *, power="p_nonlinear", in_h=True):
    """Return the χ² between a reference vector and ours on that reference's own P(k), distances and growth."""
    h = point["H0"] / 100
    z, k, table, far, chi = (reference[prefix + name] for name in ("z", "k", power, "z_background", "chi"))
    k, table = (k, table) if in_h else (k / h, table * h**3)
    order, distance = (
        np.argsort(z),
        CubicSpline(np.append([0.0] * bool(far.min()), np.sort(far)), np.append([0.0] * bool(far.min()), np.sort(chi))),
    )
    grid = np.linspace(0, 7, 400)
    usual = load("background")({name: point[name] for name in ("H0", "ombh2", "omch2", "mnu")}, z=grid, growth=False)
    radial = np.where(grid <= far.max(), distance(grid), usual["comoving_distance"])
    inside = (k >= 1e-4) & (k <= 50)
    outputs = {
        "z": grid,
        "z_growth": z[order],
        "k": k[inside],
        "omegam": np.array(usual["omegam"]),
        "hubble": usual["hubble"],
    }
    outputs |= {"comoving_distance": radial, "transverse_distance": radial, likelihood.kind: table[order][:, inside]}
    outputs["sigma8_z"] = (
        reference[prefix + "growth"][order]
        if prefix + "growth" in reference
        else np.sqrt(table[order][:, np.searchsorted(k, 0.01)])
    )
    term = likelihood.bind(given := Given(FirstGuesses({}, ()), outputs, False))
    fixed = {name: prior for name, prior in likelihood.priors().items() if isinstance(prior, float)}
    ours = term.data.model(cf.Cosmology.of_point({"logA": 3.0, "ns": 1.0} | fixed | point | {RUN: outputs}, given))
    found = float((((ours - expected) @ whitening(likelihood._used.covariance)) ** 2).sum())
    print(likelihood.label, prefix, power, found)
    return found


def numbered(prefix, first, values):
    return {f"{prefix}{number}": value for number, value in enumerate(values, first)}


@needs_data
class TestTheReferenceVectors:
    @pytest.mark.parametrize("version", ["mead2016", "takahashi"])
    def test_des_y1(self, version):
        reference = np.load(data_file("des_y1_3x2pt/reference.npz"))
        point = {"H0": 67.25, "ombh2": 0.02225203, "omch2": 0.1198657, "mnu": 0.06}
        point |= numbered("b_lens", 0, (1.45, 1.55, 1.65, 1.8, 2.0)) | numbered("m_src", 0, [0.012] * 4)
        point |= numbered("dz_src", 0, (0.002, -0.015, 0.007, -0.018)) | numbered(
            "dz_lens", 0, (0.002, 0.001, 0.003, 0, 0)
        )
        point |= {"A_IA_src": 0.0134 / 0.013873, "eta_IA_src": 1.0}  # Cobaya has another unit
        assert (
            chi2_against(DESY1(), reference, reference[f"theory_{version}"], point, power=f"p_{version}", in_h=False)
            < 0.1
        )

    @pytest.mark.parametrize("case", ["hybrid_a", "hybrid_b"])
    def test_des_y3_and_kids_1000(self, case):
        reference, on = np.load(data_file("des_y3_kids1000_shear/reference.npz")), case == "hybrid_b"
        (shifts,) = DESY3KiDS1000().correlated_priors()
        point = {"H0": 76.665505, "ombh2": 0.025939374, "omch2": 0.11812972, "mnu": 0.07740741}
        point |= dict(zip(shifts.parameters, shifts.mean, strict=True))
        point |= numbered("m_des_", 1, on * np.array([-0.0063, -0.0198, -0.0241, -0.0369]))
        point |= numbered("dz_des_", 1, on * np.array([0.01, -0.01, 0.005, -0.015]))
        point |= {"A_IA_des": 0.6 * on, "eta_IA_des": 1.5, "A_IA_kids": 0.8 * on, "eta_IA_kids": -1.0}
        expected = np.append(reference[f"{case}_xi"][reference["mask_optimised"]], reference[f"{case}_En"])
        assert chi2_against(DESY3KiDS1000(), reference, expected, point, "hybrid_") < 0.1

    @pytest.mark.parametrize(("case", "amplitude"), [("des_noia", 0.0), ("des_nla", 0.7)])
    def test_des_y3_without_cuts(self, case, amplitude):
        reference = np.load(data_file("des_y3_kids1000_shear/reference.npz"))
        likelihood = TwoPoint(data=DESY3KiDS1000().data, spectra=["xip", "xi-"], kind="halofit")
        point = {"H0": 69.0, "ombh2": 0.0228528, "omch2": 0.3 * 0.69**2 - 0.0228528 - 0.00083, "mnu": 0.0773}
        point |= {"A_IA_source_des": amplitude, "eta_IA_source_des": -1.7}
        assert chi2_against(likelihood, reference, reference[f"{case}_xi"], point, "des_") < 0.1

    def test_kids_legacy(self):
        reference, likelihood = np.load(data_file("kids_legacy/reference.npz")), KiDSLegacy()
        point = {
            name: mean
            for prior in likelihood.correlated_priors()
            for name, mean in zip(prior.parameters, prior.mean, strict=True)
        }
        point |= {"H0": 68.98, "ombh2": 0.02233, "omch2": 0.1157, "mnu": 0.06}
        assert chi2_against(likelihood, reference, reference["En"], point) < 0.1
        whole = point | {"S8": 0.777, "ns": 0.969, "HMCode_logT_AGN": 8.0}
        assert -2 * likelihood(whole) == pytest.approx(163.36, abs=0.3)  # on our own P(k)

    def test_band_powers_in_a_sacc_file(self):
        reference, likelihood = (
            np.load(data_file("sacc_harmonic_mock/reference.npz")),
            TwoPoint(data="data:sacc_harmonic_mock/bug_398.sacc.gz"),
        )
        point = {"H0": 67.0, "ombh2": 0.05 * 0.67**2, "omch2": 0.25 * 0.67**2, "mnu": 0.0, "A_IA_src": 0.0}
        point |= numbered("b_lens", 0, (1.2, 1.4, 1.6, 1.8, 2.0))
        assert chi2_against(likelihood, reference, reference["theory"], point, in_h=False) < 0.1


@needs_data
def test_surveys_that_share_galaxies_or_names_are_refused_together():
    with pytest.raises(cf.InputError, match="share galaxies of KiDS"):
        KiDSLegacy() + DESY3KiDS1000()
    other = TwoPoint(data="data:sacc_harmonic_mock/bug_398.sacc.gz")
    with pytest.raises(cf.InputError, match="both have A_IA_src"):
        Posterior(DESY1() + other)
    assert "A_IA_mock" in (DESY1() + other.changed(names={"src": "mock", "lens": "red"})).priors()


@needs_data
def test_a_subset_of_a_survey_keeps_the_priors_of_its_tracers():
    kids = DESY3KiDS1000(spectra=["cosebis kids_2"], nuisances={"dz_kids_1": 0.0})
    (prior,) = kids.correlated_priors()
    assert len(kids._used.rows) == 25 and prior.parameters == [f"dz_kids_{number}" for number in (2, 3, 4, 5)]
    assert prior.moments()[1][0, 0] == 1.2780e-04 and not any("des" in name for name in kids.priors())


def test_s8_stands_for_the_amplitude():
    point = {name: value for name, value in LRG.items() if name in PLANCK and name != "logA"}
    cosmology = cf.Cosmology(point | {"S8": 0.77})
    assert cosmology["sigma8"] * (cosmology["omegam"] / 0.3) ** 0.5 == pytest.approx(0.77, rel=1e-9)
