from importlib.util import find_spec
from pathlib import Path

import camb
import jax
import numpy as np
import pytest
import yaml
from support import PLANCK, UNUSUAL, load, needs_data

import cosmoflash as cf
from cosmoflash import inference
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference import ACTDR4, ACTDR6, DESIBAO, SPT3G2018, PlanckLensing, PlanckLite, PlanckLowEE, PlanckLowTT
from cosmoflash.readers.folder import data_file
from cosmoflash.training.solvers.camb import camb_parameters

CANDL = Path(find_spec("candl").origin).parent / "tests"
TOLERANCE = 0.005  # in ln L, so 0.01 in χ²


def spectra_in(path, names="tt te ee bb pp kk"):
    return {
        name: np.append([0, 0], column) for name, column in zip(names.split(), np.loadtxt(path).T[1:], strict=False)
    }


def test_act_gives_its_reference_values():
    dr6 = ACTDR6().at_spectra(spectra_in(CANDL / "ACT_DR6_TTTEEE_test_spec.txt"), A_act=1.01, P_act=0.95)
    dr4 = ACTDR4().at_spectra(spectra_in(CANDL / "ACT_DR4_TTTEEE_test_spec.txt"), yp=1.003)
    lensing = inference.ACTLensing().at_spectra(
        {"pp": 2 / np.pi * spectra_in(CANDL / "ACT_DR6_Lens_test_spec.txt")["kk"]}
    )
    assert (dr6, dr4, lensing) == pytest.approx((-695.587041 / 2, -288.2529 / 2, -7.028457), abs=TOLERANCE)


def test_spt_gives_its_reference_value():
    nuisances = yaml.safe_load((CANDL / "SPT3G_2018_TTTEEE.yaml").read_text())["param_values"]
    assert len(SPT3G2018().priors()) == 33 + 1
    assert SPT3G2018().at_spectra(spectra_in(CANDL / "SPT3G_2018_TTTEEE_test_spec.txt"), **nuisances) == pytest.approx(
        -1318.594130, abs=TOLERANCE
    )


@needs_data
def test_planck_gives_its_reference_values():
    best = spectra_in(data_file("planck2018_lite/Dl_planck2015fit.dat"))
    assert PlanckLite().at_spectra(best, A_planck=1) == pytest.approx(-291.334812, abs=TOLERANCE)
    assert PlanckLite(spectra=["tt"]).at_spectra(best, A_planck=1) == pytest.approx(-101.581231, abs=TOLERANCE)
    ell = np.arange(30)
    low = {
        name: own * ell * (ell + 1) / (2 * np.pi)
        for name, own in spectra_in(data_file("planck2018_low_lognormal/example_Cl.txt"), "tt ee").items()
    }
    assert [own.at_spectra(low, A_planck=1) for own in (PlanckLowTT(), PlanckLowEE())] == pytest.approx(
        [-11.660802, 9.656235], abs=TOLERANCE
    )


@needs_data
@pytest.mark.parametrize("marginalised", [False, True])
def test_planck_lensing_matches_cobaya(marginalised, monkeypatch):
    from cobaya.likelihoods import planck_2018_lensing

    kind = planck_2018_lensing.CMBMarged if marginalised else planck_2018_lensing.native
    monkeypatch.setattr(kind, "install_options", {})  # the files are in our data folder, not in Cobaya's
    path = data_file(
        f"planck2018_lensing/smicadx12_Dec5_ftl_mv2_ndclpp_p_teb_consext8{'_CMBmarged' * marginalised}.dataset"
    )
    theirs = kind({"dataset_file": str(path)})
    spectra = load("cmb")(PLANCK | {"logA": 3.08}, lmax=2500, ell_factor=True)
    ours = PlanckLensing(cmb_marginalised=marginalised).at_spectra(spectra, A_planck=1.01)
    assert ours == pytest.approx(theirs.log_likelihood(spectra, A_planck=1.01), abs=1e-6)


@needs_data
def test_desi_gives_its_reference_value():
    class WithoutRadiation(Supplier):
        def prepare(self, model, *, z, growth):
            fine = np.linspace(0, z, 2001)
            rate = 100 * np.sqrt(0.29746182 * (1 + fine) ** 3 + 1 - 0.29746182)
            distance = 299_792.458 * np.trapezoid(1 / rate, fine, axis=0)
            return lambda _: {"hubble": rate[-1], "transverse_distance": distance, "rdrag": 101.53977285}

    supplier = WithoutRadiation(Emulators())
    with jax.enable_x64(True):
        found = DESIBAO().bind(supplier).log_likelihood(cf.Cosmology({}, emulators=supplier))
    assert -2 * float(found) == pytest.approx(10.271041, abs=0.01)


@needs_data
@pytest.mark.parametrize("point", [PLANCK, UNUSUAL | {"H0": 66.0, "omch2": 0.117}])
def test_desi_on_our_own_distances_gives_the_chi2_of_cambs(point):
    stem = "desi_bao_dr2/desi_gaussian_bao_ALL_GCcomb"
    z, data, kinds = np.genfromtxt(data_file(f"{stem}_mean.txt"), dtype=str).T
    z, truth = z.astype(float), camb.get_background(camb_parameters(point))
    across, along = truth.angular_diameter_distance(z) * (1 + z), 1 / truth.h_of_z(z)
    model = np.select([kinds == "DM_over_rs", kinds == "DH_over_rs"], [across, along], np.cbrt(z * across**2 * along))
    residual = data.astype(float) - model / truth.get_derived_params()["rdrag"]
    expected = residual @ np.linalg.solve(np.loadtxt(data_file(f"{stem}_cov.txt")), residual)
    assert -2 * DESIBAO()(point) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    "likelihood", [ACTDR6(), ACTDR4(lmax=2000), pytest.param(PlanckLite(), marks=needs_data)], ids=lambda own: own.label
)
def test_folding_the_windows_changes_nothing(likelihood):
    nuisances = {name: 1.002 for name in likelihood.priors() if name != "tau"}
    expected = likelihood.at_spectra(load("cmb")(PLANCK, ell_factor=True), **nuisances)
    assert likelihood(PLANCK | nuisances) == pytest.approx(expected, abs=1e-5)
    assert float(jax.jit(lambda h: likelihood(PLANCK | nuisances | {"H0": h}))(67.36)) == pytest.approx(
        expected, abs=0.3
    )  # in float32


def test_a_posterior_works_in_both_precisions():
    posterior = inference.Posterior(SPT3G2018())
    x = posterior.typical()
    assert float(posterior(jax.numpy.asarray(x))) == pytest.approx(posterior(x), abs=0.3)


def test_a_users_band_powers():
    window, truth = np.kron(np.eye(10), np.full(50, 0.02)), load("cmb")(PLANCK, lmax=529)
    data = np.concatenate([window @ truth[name][30:] for name in ("ee", "tt")])
    own = inference.BandPowers(
        data=1.01 * data,
        covariance=np.diag((0.01 * data) ** 2),
        windows={"ee": window, "tt": window},
        first_ell=30,
        ell_factor=False,
    )
    assert own(PLANCK) == pytest.approx(-10, abs=1e-5)  # twenty bands, each 1σ off


@needs_data
def test_joint_fits_count_nothing_twice():
    with pytest.raises(cf.InputError, match="share sky"):
        PlanckLite() + ACTDR6()
    with pytest.raises(cf.InputError, match="twice"):
        DESIBAO() + DESIBAO()
    joint = PlanckLite(lmax=590) + ACTDR6() + DESIBAO()
    assert joint.priors()["tau"] == PlanckLite().priors()["tau"]
    assert "tau" not in (joint + PlanckLowEE()).priors()
    point = PLANCK | {"A_planck": 1.0, "A_act": 1.0, "P_act": 1.0}
    assert joint(point) == pytest.approx(
        sum(part({name: point[name] for name in (*PLANCK, *part.priors())}) for part in joint.parts)
    )


def test_a_band_may_have_a_faint_tail_beyond_the_spectra_and_nan_where_it_is_cut():
    def bands(*centres, data, **cuts):
        window = np.exp(-0.5 * ((np.arange(12_001) - np.array(centres)[:, None]) / 300) ** 2)
        windows = {"tt": window / window.sum(axis=1, keepdims=True)}
        own = inference.BandPowers(
            data=data, covariance=np.square(data), windows=windows, first_ell=0, ell_factor=True, **cuts
        )
        return own, windows["tt"][0, :10_001] @ load("cmb")(PLANCK, ell_factor=True)["tt"]

    likelihood, band = bands(2000, 9000, data=[300.0, np.nan], lmax=5000)
    assert likelihood(PLANCK) == pytest.approx(-0.5 * (band / 300 - 1) ** 2)
    with pytest.raises(cf.OutOfRangeError, match=r"share of 0\.5 beyond"):
        bands(10_000, data=[1.0])[0](PLANCK)
