import pickle
import tracemalloc

import camb
import jax
import numpy as np
import pyccl
import pytest
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline, RectBivariateSpline
from scipy.special import spherical_jn
from support import LRG, PLANCK, load

import cosmoflash as cf
from cosmoflash.training.solvers import velocileptors
from cosmoflash.training.solvers.linear import linear_theory

WHERE = {"z": 0.61, "fiducial": 0.3}
Z = np.linspace(0.3, 0.95, 40)
DNDZ = np.exp(-0.5 * ((Z - 0.62) / 0.08) ** 2)


def test_correlation_functions_match_a_converged_transform_of_velocileptors():
    theory, s = linear_theory(PLANCK | {"z": 0.61}, "camb"), np.linspace(30, 150, 25)
    nodes = np.r_[np.geomspace(1e-3, 0.02, 8, endpoint=False), np.arange(0.02, 0.4, 0.009), np.geomspace(0.41, 2, 22)]
    model = velocileptors.lagrangian_model(theory.power)
    velocileptors.multipole_terms(model, theory.f, nodes, *theory.dilations(0.61, 0.3))
    _, *exact = model.combine_bias_terms_pkell([1.0, 0.5, -0.4, 0, 10, -10, 0, 0, 0, 0, 0])
    k = np.arange(1e-3, 2, 2e-4)
    weight = 2e-4 * k**2 / (2 * np.pi**2) * np.exp(-((k / 1.2) ** 6))
    truth = np.array(
        [
            (-1) ** (ell // 2) * spherical_jn(ell, np.outer(s, k)) @ (weight * CubicSpline(nodes, own)(k))
            for ell, own in zip((0, 2, 4), exact, strict=True)
        ]
    )
    found = load("rsd").prepare_projected(cf.Projection.correlation(s), **WHERE)(
        LRG | {"alpha0": 10, "alpha2": -10, "sn0": 1e3, "sn2": 1e4}
    )
    print("share of the peak", error := np.abs(s**2 * (found - truth)).max(axis=1) / (s**2 * truth[0]).max())
    assert error.max() < 0.005


def test_bins_average_over_the_volume_of_a_shell():
    edges = np.arange(0, 0.21, 0.01)
    k = (edges[1:-1, None] + 0.01 * (np.arange(50) + 0.5) / 50).ravel()
    fine = load("rsd")(LRG, k=k, **WHERE)[[0, 2]].reshape(2, -1, 50)
    found = load("rsd").prepare_projected(cf.Projection.bins(edges[1:], ells=(0, 4)), **WHERE)(LRG)
    np.testing.assert_allclose(
        found, np.average(fine, axis=2, weights=np.broadcast_to(k.reshape(-1, 50) ** 2, fine.shape)), atol=3
    )


def window_on(k, tail=0.0):
    rows = np.exp(-0.5 * ((k - np.array([[0.05], [0.1], [0.2]])) / 0.01) ** 2) + tail * (k > 0.5)
    return np.hstack([0.7 * rows, 0.1 * rows])


def test_a_window_is_a_matrix_product_and_is_not_renormalised():
    k = np.arange(0.0015, 0.4, 0.001)
    mixing = np.kron([[1, 0, 0.2], [0, 1, 0]], np.eye(len(k)))
    predict = load("rsd").prepare_projected(cf.Projection.window(window_on(k), k, wide_angle=mixing), **WHERE)
    np.testing.assert_allclose(predict(LRG), window_on(k) @ mixing @ load("rsd")(LRG, k=k, **WHERE).ravel(), rtol=1e-4)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(predict))(LRG), predict(LRG), rtol=1e-10)
    assert jax.grad(lambda b1: predict(LRG | {"b1": b1})[0])(1.0) > 0


def test_a_faint_tail_is_dropped_and_a_large_one_is_refused():
    k = np.arange(0.0005, 0.8, 0.001)
    clean, faint = (
        load("rsd").prepare_projected(cf.Projection.window(window_on(k, tail), k, ells=(0, 2)), **WHERE)(LRG)
        for tail in (0, 1e-5)
    )
    np.testing.assert_allclose(faint, clean, rtol=1e-3)
    with pytest.raises(cf.OutOfRangeError, match="share of"):
        load("rsd").prepare_projected(cf.Projection.window(window_on(k, 0.01), k, ells=(0, 2)), **WHERE)


@pytest.mark.parametrize("name", ["cleft", "heft"])
def test_limber_spectra_match_pyccl(name):
    tracer = load(name)
    ell = np.array([30.0, 100, 250, 400])
    slope = 1.0
    h = PLANCK["H0"] / 100
    z, k = np.linspace(1.2, 0, 30), np.geomspace(1e-3, 1, 300)
    cosmology = pyccl.Cosmology(
        Omega_c=0.12 / h**2, Omega_b=0.02237 / h**2, h=h, n_s=0.9649, A_s=2.1e-9, m_nu=0.06, mass_split="single"
    )

    def table(k, power):
        return pyccl.Pk2D(
            a_arr=1 / (1 + z), lk_arr=np.log(k * h), pk_arr=power / h**3, is_logp=False, extrap_order_hik=0
        )

    galaxies, wide = tracer(LRG, k=k, z=z), np.geomspace(1e-4, 10, 400)
    gg = table(k, galaxies["gg"])
    gm = table(k, galaxies["gm"])
    mm = table(wide, load("matter")(PLANCK, k=wide, z=z, kind="hmcode"))
    fine = np.linspace(Z[0], Z[-1], 800)
    counts = {"has_rsd": False, "dndz": (fine, np.interp(fine, Z, DNDZ))}
    density = pyccl.NumberCountsTracer(cosmology, bias=(fine, np.ones(800)), **counts)
    magnified = pyccl.NumberCountsTracer(cosmology, mag_bias=(fine, np.full(800, slope)), **counts)
    kappa = pyccl.CMBLensingTracer(cosmology, z_source=1090)

    def spectrum(one, other, power):
        return pyccl.angular_cl(cosmology, one, other, ell, p_of_k_a=power)

    truth = {
        "gg": spectrum(density, density, gg)
        + 2 * spectrum(density, magnified, gm)
        + spectrum(magnified, magnified, mm),
        "kg": spectrum(density, kappa, gm) + spectrum(magnified, kappa, mm),
    }
    found = tracer.prepare_limber(z=Z, dndz=DNDZ, ell=ell)(LRG | {"s_mag": slope})
    for own in truth:
        print(own, found[own] / truth[own] - 1)
        np.testing.assert_allclose(found[own], truth[own], rtol=3e-3)


@pytest.mark.parametrize("omk", [-0.1, 0.15])
def test_limber_spectra_in_a_curved_universe_match_a_direct_sum_over_cambs_distances(omk):
    point, slope, ell = LRG | {"omk": omk}, 1.0, np.array([40.0, 120, 300])
    h, z = point["H0"] / 100, np.linspace(0, Z[-1], 381)[1:]
    exact = camb.get_background(camb.set_params(**{name: point[name] for name in ("H0", "ombh2", "omch2", "omk")}))
    star = exact.get_derived_params()["zstar"]

    def across(near, far):
        return (
            exact.angular_diameter_distance2(*(np.ravel(own) for own in np.broadcast_arrays(near, far))) * (1 + far) * h
        )

    chi, rate = across(0.0, z), exact.h_of_z(z) / h
    counts = np.interp(z, Z, DNDZ, left=0) / np.trapezoid(np.interp(z, Z, DNDZ, left=0), z)
    lensing = 1.5 * exact.Params.omegam / 2997.92458**2 * (1 + z) * chi
    kappa = lensing * across(z, star) / across(0.0, star)
    behind = [np.trapezoid(counts * across(own, np.maximum(z, own)) / chi, z) for own in z]
    density, magnified = counts * rate, (5 * slope - 2) * lensing * behind
    k, wide, wanted = np.geomspace(1e-3, 1, 300), np.geomspace(1e-3, 50, 400), (ell + 0.5) / chi[:, None]

    def along(k, rows):
        return np.array([np.interp(np.log(at), np.log(k), row) for at, row in zip(wanted, rows, strict=True)])

    galaxies = load("cleft")(point, k=k, z=z)
    gg, gm = along(k, galaxies["gg"]), along(k, galaxies["gm"])
    mm = along(wide, load("matter")(point, k=wide, z=z, kind="hmcode"))

    def limber(*terms):
        return sum(np.trapezoid((kernels / (rate * chi**2))[:, None] * power, z, axis=0) for kernels, power in terms)

    found = load("cleft").prepare_limber(z=Z, dndz=DNDZ, ell=ell)(point | {"s_mag": slope})
    truth = limber((density**2, gg), (2 * density * magnified, gm), (magnified**2, mm))
    np.testing.assert_allclose(found["gg"], truth, rtol=2e-3)
    np.testing.assert_allclose(found["kg"], limber((density * kappa, gm), (magnified * kappa, mm)), rtol=2e-3)


def test_limber_spectra_take_windows_batches_and_gradients():
    ell, hubble = np.arange(40, 201), np.array([66.0, 68.0])
    window = np.pad(np.kron(np.eye(7), np.full(23, 0.04)), ((0, 0), (40, 500)))
    binned = load("cleft").prepare_limber(z=Z, dndz=DNDZ, windows={"gg": window}, z_eff="mean")
    direct = load("cleft").prepare_limber(z=Z, dndz=DNDZ, ell=ell, z_eff="mean")
    np.testing.assert_allclose(
        binned(LRG | {"H0": hubble})["gg"][1], window[:, ell] @ direct(LRG | {"H0": 68.0})["gg"], rtol=2e-4
    )
    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(lambda x: direct(LRG | {"omch2": x})["kg"][50]))(0.12)
    assert float(slope) == pytest.approx(
        (direct(LRG | {"omch2": 0.1202})["kg"][50] - direct(LRG | {"omch2": 0.1198})["kg"][50]) / 4e-4, rel=1e-3
    )


@pytest.mark.quick
def test_limber_spectra_work_in_both_precisions():
    limber = load("cleft").prepare_limber(z=Z, dndz=DNDZ, ell=[100.0])
    spectrum = jax.jit(lambda b1: limber(LRG | {"b1": b1, "omch2": 0.12 * b1})["gg"][0])
    for x64, tolerance in ((False, 1e-4), (True, 1e-10)):
        with jax.enable_x64(x64):
            assert float(spectrum(1.0)) == pytest.approx(limber(LRG)["gg"][0], rel=tolerance, abs=0)


def test_limber_spectra_refuse_what_lies_beyond_the_model():
    with pytest.raises(cf.OutOfRangeError, match="share of"):
        load("cleft").prepare_limber(z=Z, dndz=DNDZ, ell=[1500])(LRG)
    with pytest.raises(cf.OutOfRangeError, match="share of"):
        load("heft").prepare_limber(z=Z + 2.4, dndz=DNDZ, ell=[1000])(LRG)


def by_direct_integration(z, dndz, ell, slope):
    """Integrate the same spectra by brute force, with dN/dz linear between its points."""
    h, epochs, x = PLANCK["H0"] / 100, np.linspace(0, 3, 46), np.linspace(1e-4, z[-1], 60_001)
    steep = np.argsort(np.abs(np.diff(dndz)))[-4:]
    x = np.unique(np.r_[x, z[z > 1e-4] - 1e-9, z[z > 1e-4] + 1e-9, np.linspace(z[steep], z[steep + 1], 400).ravel()])
    x = x[x >= 1e-4]
    found = load("background")(PLANCK, z=(grid := np.linspace(0, 3, 301)))
    chi = CubicSpline(grid, found["comoving_distance"] * h)(x)
    rate = CubicSpline(grid, found["hubble"] / h / 299_792.458)(x)
    n = np.interp(x, z, dndz, left=0, right=0)
    n /= np.trapezoid(n, x)
    lens = 1.5 * found["omegam"] / 2997.92458**2 * (1 + x) * chi
    kappa = lens * (1 - chi / (1e3 * found["DAstar"] * h))
    behind = [np.trapezoid(own, x) - cumulative_trapezoid(own, x, initial=0) for own in (n, n / chi)]
    magnified = (5 * slope - 2) * lens * (behind[0] - chi * behind[1])

    def along(k, power):
        wanted = (ell[:, None] + 0.5) / chi
        inside = np.clip(wanted, k[0], k[-1])
        return RectBivariateSpline(epochs, np.log(k), power).ev(x, np.log(inside)) * (inside / wanted) ** 1.5 / chi**2

    k, wide = np.geomspace(1e-3, 1, 500), np.geomspace(1e-4, 10, 600)
    galaxies = load("cleft")(LRG, k=k, z=epochs)
    gg, gm = along(k, galaxies["gg"]), along(k, galaxies["gm"])
    mm = along(wide, load("matter")(PLANCK, k=wide, z=epochs, kind="hmcode")) * magnified / rate
    return {
        "gg": np.trapezoid(n * n * rate * gg + 2 * n * magnified * gm + magnified * mm, x),
        "kg": np.trapezoid(kappa * (n * gm + mm), x) * ell * (ell + 1) / (ell + 0.5) ** 2,
    }


def distributions():
    z, rng = np.linspace(0.3, 2.5, 2201), np.random.default_rng(1)
    peak = np.exp(-0.5 * ((z - 0.8) / 0.1) ** 2)
    yield "thin, with interlopers", z, 1e-3 / len(z) + (np.arange(len(z)) == 400)
    yield "thin", np.array([0.3, 0.3005, 0.301]), np.array([0.0, 1, 0])
    yield "two slices", z, 1.0 * np.isin(np.arange(len(z)), (30, 1900))
    yield "noisy", z, rng.poisson(2 * peak + 0.02) - 0.01
    yield "stepped", np.repeat(np.linspace(0.4, 1.6, 13), 2)[1:-1], np.repeat(rng.uniform(size=12), 2)
    yield "outliers", z, peak + 0.2 * np.exp(-0.5 * ((z - 2.2) / 0.02) ** 2)
    yield "broad", np.linspace(0.3, 2.9, 5), np.array([0, 3, 2, 1, 0.2])
    yield "from z = 0", z - 0.3, np.exp(-0.5 * ((z - 1.2) / 0.1) ** 2) + 1e-3 * (z - 0.3)


@pytest.mark.parametrize(("z", "dndz"), [pytest.param(*rest, id=name) for name, *rest in distributions()])
def test_limber_spectra_match_direct_integration_for_any_distribution(z, dndz):
    ell, probed = np.arange(10.0, 500), np.s_[::37]
    limber = load("cleft").prepare_limber(z=z, dndz=dndz, ell=ell)
    for slope in (0.4, 1.3):
        found = limber(LRG | {"s_mag": slope})
        for name, truth in by_direct_integration(z, dndz, ell[probed], slope).items():
            np.testing.assert_allclose(found[name][probed], truth, rtol=1e-3)


@pytest.mark.parametrize(
    ("shape", "lmax"),
    [(lambda z: z**2 * np.exp(-((z / 0.2) ** 3)), 200), (lambda z: np.exp(-0.5 * ((z - 0.6) / 0.25) ** 2), 300)],
)
def test_nearby_galaxies_depend_little_on_how_their_spectrum_is_continued(shape, lmax):
    z, ell = np.linspace(0, 2, 401), np.linspace(20, lmax, 4)
    found = load("cleft").prepare_limber(z=z, dndz=shape(z), ell=ell)(LRG)
    for name, truth in by_direct_integration(z, shape(z), ell, 0.4).items():
        print(found[name] / truth - 1)
        np.testing.assert_allclose(found[name], truth, rtol=2e-3)


def test_many_bins_take_little_memory_and_too_many_entries_are_refused():
    edges = np.linspace(0.01, 0.3, 5001)
    tracemalloc.start()
    predict = load("rsd").prepare_projected(cf.Projection.bins(edges), **WHERE)
    with pytest.raises(cf.InputError, match="limit"):
        cf.Projection.window(np.broadcast_to(1.0, (11_000, 10_000)), np.linspace(0.01, 0.3, 10_000), ells=(0,))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5e8
    np.testing.assert_allclose(predict(LRG)[0], load("rsd")(LRG, k=(edges[1:] + edges[:-1]) / 2, **WHERE)[0], rtol=3e-4)


def test_many_separations_give_what_a_few_do():
    s = np.linspace(20, 390, 2000)
    many, few = (load("rsd").prepare_projected(cf.Projection.correlation(own), **WHERE)(LRG) for own in (s, s[::97]))
    np.testing.assert_allclose(many[:, ::97] * s[::97] ** 2, few * s[::97] ** 2, atol=0.02)  # of a peak near 80
