"""SACC and 2pt FITS files of the same measurements give the same likelihood, and faulty ones a clear refusal."""

import numpy as np
import pytest
import sacc
from astropy.io import fits
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from support import PLANCK

import cosmoflash as cf
from cosmoflash.inference import Chains, Posterior, TwoPoint, normal
from cosmoflash.inference.results.diagnostics import cuts
from cosmoflash.readers.two_point import read_two_point

pytestmark = pytest.mark.quick
Z = np.arange(0.01, 2, 0.02)
SHAPES = {"source_1": np.exp(-(((Z - 0.9) / 0.25) ** 2)), "lens_1": np.exp(-(((Z - 0.45) / 0.1) ** 2))}
EDGES = np.array([10.0, 20, 40, 80])
POINT = PLANCK | {"b_lens_1": 1.5, "A_IA_source": 0.4}
TRACERS = {"source_1": cf.Source(Z, SHAPES["source_1"]), "lens_1": cf.Lens(Z, SHAPES["lens_1"]), "ck": cf.CMBLensing()}
KINDS = {
    "xi+": ("galaxy_shear_xi_plus", ("source_1", "source_1"), ("G+R", "G+R")),
    "gamma_t": ("galaxy_shearDensity_xi_t", ("lens_1", "source_1"), ("GPR", "G+R")),
    "w": ("galaxy_density_xi", ("lens_1", "lens_1"), ("GPR", "GPR")),
}


@pytest.fixture(scope="module")
def truth():
    statistics = {kind: (*pair, cf.Statistic.correlation(kind, bins=EDGES)) for kind, (_, pair, _) in KINDS.items()}
    return cf.AngularSpectra(TRACERS, statistics=statistics)(PLANCK, {"b_lens_1": 1.5, "A_IA_source_1": 0.4})


def sacc_file():
    stored = sacc.Sacc()
    for name, quantity in (("source_1", "galaxy_shear"), ("lens_1", "galaxy_density")):
        stored.add_tracer("NZ", name, Z, SHAPES[name], quantity=quantity)
    return stored


def as_sacc(truth, path, order=range(9)):
    """Every value is 1σ high, and gamma_t's tracers are the other way round than SACC's convention."""
    stored, rows = sacc_file(), [(kind, place) for kind in KINDS for place in range(3)]
    for kind, place in (rows[row] for row in order):
        window = sacc.TopHatWindow(*EDGES[place : place + 2])
        stored.add_data_point(*KINDS[kind][:2], 1.1 * truth[kind][place], theta=EDGES[place] * 1.5, window=window)
    stored.add_covariance(np.diag((stored.mean / 11) ** 2))
    (stored.save_hdf5 if path.suffix == ".hdf5" else stored.save_fits)(str(path))
    return path


def as_2pt(truth, path, unit="deg", more=()):
    """The covariance's blocks are in another order than the tables, and the angles are in degrees."""
    tables = [fits.PrimaryHDU()]
    for name, shape in SHAPES.items():
        tables.append(fits.BinTableHDU(Table({"Z_MID": Z, "BIN1": 7 * shape}), name=f"nz_{name[:-2]}"))
        tables[-1].header["NZDATA"] = True
    for kind, (_, pair, quantities) in [*KINDS.items(), *more]:
        angles = {"ANG": EDGES[:-1] / 40, "ANGLEMIN": EDGES[:-1] / 60, "ANGLEMAX": EDGES[1:] / 60}
        columns = {"BIN1": [1] * 3, "BIN2": [1] * 3, "VALUE": 1.1 * truth.get(kind, np.ones(3))} | angles
        tables.append(fits.BinTableHDU(Table(columns, units=dict.fromkeys(angles, unit)), name=kind))
        tables[-1].header.update({"2PTDATA": True, "QUANT1": quantities[0], "QUANT2": quantities[1]})
        tables[-1].header.update({f"KERNEL_{side}": f"nz_{name[:-2]}" for side, name in enumerate(pair, 1)})
    order = [*reversed(KINDS), *dict(more)]
    variances = np.concatenate([(0.1 * truth.get(kind, np.ones(3))) ** 2 for kind in order])
    tables.append(fits.ImageHDU(np.diag(variances), name="COVMAT"))
    for place, kind in enumerate(order):
        tables[-1].header.update({f"NAME_{place}": kind, f"STRT_{place}": 3 * place})
    fits.HDUList(tables).writeto(path)
    return path


@pytest.mark.parametrize("name", ["a.sacc", "a.hdf5", "shuffled.sacc", "a.fits", "a.fits.gz"])
def test_every_format_gives_the_same_chi2(name, truth, tmp_path):
    order = np.random.default_rng(0).permutation(9) if "shuffled" in name else range(9)
    path = as_2pt(truth, tmp_path / name) if "fits" in name else as_sacc(truth, tmp_path / name, order)
    assert -2 * TwoPoint(data=path)(POINT) == pytest.approx(9, abs=1e-2)


def test_cuts_and_subsets_choose_rows(truth, tmp_path):
    path = as_2pt(truth, tmp_path / "a.fits")
    chosen = {"XI+": (20, 100), "gamma_t": (0, 1), "gamma_t lens_1 source_1": (40, 100), "w lens_1": None}
    assert -2 * TwoPoint(data=path, cuts=chosen)(POINT) == pytest.approx(3, abs=1e-2)
    assert TwoPoint(data=path, spectra=["w"]).priors().keys() == {"dz_lens_1", "s_mag_lens_1", "b_lens_1"}


def test_cmb_lensing_and_band_powers(tmp_path):
    stored, ell, windows = sacc_file(), np.arange(400), np.kron(np.eye(4)[1:], np.full(100, 0.01))
    stored.add_tracer("Map", "ck", spin=0, ell=ell, beam=np.ones(400), quantity="cmb_convergence")
    pairs = {"cl_00": ("lens_1", "ck"), "cl_0e": ("ck", "source_1"), "cmb_convergence_cl": ("ck", "ck")}
    spectra = cf.AngularSpectra(TRACERS, ell=ell[1:])(PLANCK, {"b_lens_1": 1.5, "A_IA_source_1": 0.4})
    for kind, pair in pairs.items():
        bands = 1.1 * windows[:, 1:] @ spectra.get(pair, spectra.get(pair[::-1]))
        stored.add_ell_cl(kind, *pair, [150, 250, 350], bands, window=sacc.BandpowerWindow(ell, windows.T))
    stored.add_covariance((stored.mean / 11) ** 2)
    stored.save_fits(str(tmp_path / "a.fits"))
    assert -2 * TwoPoint(data=tmp_path / "a.fits")(POINT) == pytest.approx(9, abs=3e-2)


def test_a_correlated_prior_is_the_gaussian_that_was_given(truth, tmp_path):
    names, covariance = ["dz_source_1", "dz_lens_1"], np.array([[1e-4, 8e-5], [8e-5, 1e-4]])
    prior = {"parameters": names, "covariance": covariance, "mean": [0.01, 0]}
    posterior = Posterior(TwoPoint(data=as_2pt(truth, tmp_path / "a.fits"), correlated=[prior]), POINT)
    x = posterior.vector({"dz_source_1": 0.03, "dz_lens_1": -0.01})
    deviation = np.array([0.02, -0.01])
    expected = -0.5 * deviation @ np.linalg.solve(covariance, deviation)
    assert posterior.log_joint_prior(posterior.cosmology(x)) == pytest.approx(expected, rel=1e-5)
    assert any("correlated Gaussian" in note for note in posterior.notes)


def test_a_posterior_that_the_limit_on_shifts_cuts_off_is_reported(truth, tmp_path):
    posterior = Posterior(TwoPoint(data=as_2pt(truth, tmp_path / "a.fits")), POINT | {"dz_source_1": normal(0, 0.1)})
    draws = np.random.default_rng(0).normal(0, 0.1, 8000)
    chains = Chains({"dz_source_1": draws[np.abs(draws) < 0.15][:4000].reshape(4, -1)}, np.zeros((4, 1000)), {}, {})
    assert any("limit dz_source_1 = 0.15 cuts off" in problem for problem in cuts(posterior, chains))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"spectra": None}, "type B_MODES are not modelled"),
        ({"spectra": ["xi-"]}, "spectra has 'xi-', which the file lacks"),
        ({"cuts": {"w lens_2": (1, 2)}}, "cuts has 'w lens_2'"),
        ({"cuts": {"w": (500, 600)}}, "leave no data"),
        ({"cosebis": (2, 300)}, "cosebis has no effect"),
        ({"nuisances": {"m": 0.1}}, "no parameter 'm'"),
        ({"names": {"lenses": "red"}}, "names has lenses"),
        ({"spectra": ["xi+"], "bias": "cleft"}, "bias has no effect"),
    ],
)
def test_settings_that_cannot_apply_are_refused_by_name(settings, message, truth, tmp_path):
    path = as_2pt(truth, tmp_path / "a.fits", more=[("b_modes", (None, ("source_1",) * 2, ("GBF", "GBF")))])
    with pytest.raises(cf.InputError, match=message):
        Posterior(TwoPoint(data=path, **{"spectra": ["w"]} | settings))


def test_angles_without_a_unit_are_refused(truth, tmp_path):
    with pytest.raises(cf.InputError, match="have no unit"):
        read_two_point(as_2pt(truth, tmp_path / "a.fits", unit=None))


@pytest.mark.parametrize("write", [as_sacc, as_2pt])
def test_a_damaged_file_is_read_or_refused_and_never_crashes(write, truth, tmp_path):
    whole = write(truth, tmp_path / "a.fits").read_bytes()

    @given(st.integers(0, len(whole) - 1), st.sampled_from([None, b"\0" * 8, b"9e9 'x'"]))
    def damaged(place, patch):
        (path := tmp_path / "b.fits").write_bytes(
            whole[:place] + (patch + whole[place + len(patch) :] if patch else b"")
        )
        try:
            assert TwoPoint(data=path).priors()
        except cf.InputError as error:
            assert "\n" not in str(error)

    damaged()
