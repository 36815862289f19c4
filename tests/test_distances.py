import camb
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PLANCK, UNUSUAL, needs_data

import cosmoflash as cf
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference import (
    BAO,
    DESIBAO,
    DESIDR1BAO,
    DESDovekie,
    PantheonPlus,
    PantheonPlusSH0ES,
    Posterior,
    Union3,
    best_fit,
    fisher,
    normal,
    sample,
    uniform,
)
from cosmoflash.readers.folder import data_file
from cosmoflash.training.solvers.camb import camb_parameters

SUPERNOVAE = {  # Cobaya's χ² in two cosmologies without radiation, and in CAMB's
    PantheonPlus: (1406.06796, 1407.34282, 1403.682),
    PantheonPlusSH0ES: (1470.02979, 1494.41583, 1497.064),
    Union3: (28.65796, 21.54582, 26.305),
    DESDovekie: (1635.55525, 1631.63355, 1632.336),
}
SDSS = "bao_tables/sdss_DR16_BAOplus_LRG_FSBAO_DMDHfs8"
ROWS = "0.38 10.27 0.15 DM_over_rs\n0.38 24.89 0.58 DH_over_rs\n0.7 17.65 0.3 DM_over_rs\n"


def without_radiation(likelihood, omegam, H0, w=-1.0, wa=0.0, rdrag=147.0):
    class Flat(Supplier):
        def prepare(self, model, *, z, growth):
            a = 1 / (1 + np.linspace(0, z, 4001))
            rate = H0 * np.sqrt(omegam / a**3 + (1 - omegam) * a ** (-3 * (1 + w + wa)) * np.exp(-3 * wa * (1 - a)))
            distance = 299_792.458 * np.trapezoid(1 / rate, 1 / a, axis=0)
            numbers = {"rdrag": rdrag, "omk": 0.0, "H0": H0}
            return lambda _: (
                {"hubble": rate[-1], "transverse_distance": distance, "comoving_distance": distance} | numbers
            )

    supplier = Flat(Emulators())
    with jax.enable_x64(True):
        return -2 * float(likelihood.bind(supplier).log_likelihood(cf.Cosmology({}, emulators=supplier)))


def sdss():
    return BAO(data=data_file(f"{SDSS}.dat"), covariance=data_file(f"{SDSS}_covtot.txt"))


@needs_data
@pytest.mark.parametrize("kind", SUPERNOVAE)
def test_supernovae_give_their_reference_values(kind):
    found = without_radiation(kind(), 0.3, 70), without_radiation(kind(), 0.32, 67, -0.75, -0.9)
    assert found == pytest.approx(SUPERNOVAE[kind][:2], abs=1e-3)
    ours = -2 * kind()({"ombh2": 0.02225203, "omch2": 0.1198657, "H0": 67.2421})
    assert ours == pytest.approx(SUPERNOVAE[kind][2], abs=0.01)


@needs_data
@pytest.mark.parametrize(
    "changes",
    [{"omk": 0.25}, {"omk": -0.2, "omch2": 0.09}, {"w": -0.4, "wa": -3.0, "omch2": 0.15}, {"w": -1.8, "omch2": 0.17}],
)
def test_the_knots_give_the_chi2_of_cambs_distance_to_every_supernova(changes):
    likelihood, point = PantheonPlusSH0ES(), PLANCK | {"H0": 73.0} | changes
    whole = likelihood.read(*(data_file(f"supernovae/{name}") for name in likelihood.files))
    distance = camb.get_background(camb_parameters(point)).angular_diameter_distance(whole.z)
    modulus = 5 * np.log10((1 + whole.heliocentric) * (1 + whole.z) * distance) + 25
    residual = (whole.magnitude - np.where(np.isnan(whole.calibrated), modulus, whole.calibrated)) @ whole.whiten
    offset = whole.whiten.sum(axis=0)
    assert -2 * likelihood(point) == pytest.approx(
        residual @ residual - (residual @ offset) ** 2 / (offset @ offset), abs=0.01
    )


@needs_data
def test_desi_gives_its_reference_value():
    assert without_radiation(DESIBAO(), 0.29746182, 100, rdrag=101.53977285) == pytest.approx(10.271041, abs=1e-3)


@needs_data
@pytest.mark.parametrize("point", [PLANCK, UNUSUAL | {"H0": 66.0, "omch2": 0.117, "omk": 0.01}])
def test_bao_matches_cobaya_on_camb(point, tmp_path):
    from cobaya.likelihoods.base_classes import BAO as Theirs
    from cobaya.model import get_model

    others = "0.1 0.33 0.015 rs_over_DV\n0.5 1300 20 DA_over_rs\n0.5 89 2 Hz_rs\n0.8 0.9 0.05 F_AP\n"
    (tmp_path / "others.txt").write_text(others.replace("0.33 0.015", "51 2"))
    stems = {"dr1": DESIDR1BAO.stem, "dr2": DESIBAO.stem}
    files = {name: (data_file(f"{stem}_mean.txt"), data_file(f"{stem}_cov.txt")) for name, stem in stems.items()}
    files["sdss"] = data_file(f"{SDSS}.dat"), data_file(f"{SDSS}_covtot.txt")
    settings = {name: {"measurements_file": str(mean), "cov_file": str(cov)} for name, (mean, cov) in files.items()}
    settings["others"] = {"measurements_file": str(tmp_path / "others.txt"), "rs_fid": 147.78}
    likelihoods = {
        name: {"external": type(name, (Theirs,), {"install_options": {}}), "path": str(tmp_path), **more}
        for name, more in settings.items()
    }
    values = {name: value for name, value in point.items() if name != "logA"} | {"As": 1e-10 * np.exp(point["logA"])}
    theory = {"camb": {"extra_args": {"dark_energy_model": "ppf"}, "stop_at_error": True}}
    theirs = get_model({"likelihood": likelihoods, "params": values, "theory": theory}).loglikes({})[0]
    ours = DESIDR1BAO(), DESIBAO(), sdss(), BAO(data=tmp_path / "others.txt", rs_fid=147.78)
    assert [-2 * likelihood(point) for likelihood in ours] == pytest.approx(-2 * theirs, abs=0.01, rel=1e-3)


@needs_data
def test_dilations_are_relative_to_desis_fiducial(tmp_path):
    mean, covariance = (data_file(f"desi_dr1_fullshape/desi_dr1_shapefit_{part}.txt") for part in ("mean", "cov"))
    reference = np.load(data_file("desi_dr1_fullshape/reference.npz"))
    rows = np.genfromtxt(mean, dtype=str)
    kept = np.char.startswith(rows[:, 2], "q")
    np.savetxt(tmp_path / "q.txt", rows[kept], "%s")
    covariance = np.loadtxt(covariance)[np.ix_(kept, kept)]
    likelihood = BAO(data=tmp_path / "q.txt", covariance=covariance, fiducial="desi")
    posterior = Posterior(likelihood, {"ombh2": 0.022})
    for values, theory in zip(reference["parameters"], reference["shapefit_theory"], strict=True):
        cosmology = cf.Cosmology(dict(zip(reference["parameter_names"].tolist(), values, strict=True)))
        assert posterior.term.members["bao"].data.model(cosmology) == pytest.approx(theory[kept], rel=5e-5)


@needs_data
def test_uncalibrated_data_sample_and_report_only_what_they_measure():
    chains = sample(Posterior(DESIBAO()))
    assert list(chains.statistics) == ["omegam", "hrdrag"] and not chains.problems
    for name, (mean, sigma) in {"omegam": (0.2975, 0.0086), "hrdrag": (101.54, 0.73)}.items():  # arXiv:2503.14738
        assert (chains[name].mean(), chains[name].std()) == pytest.approx((mean, sigma), abs=0.1 * sigma)
    cases = [
        (Union3(), {}, ["omegam"]),
        (Union3() + DESIBAO(), {"w": uniform(-3, 1), "mnu": 0.1}, ["omegam", "hrdrag", "w"]),
        (PantheonPlusSH0ES() + DESIBAO(), {}, ["omegam", "H0", "rdrag"]),
        (DESIBAO(), {"rdrag": normal(147.05, 0.3)}, ["omegam", "H0", "rdrag"]),
        (sdss() + Union3(), {}, ["omegam", "hrdrag", "sigma8"]),
    ]
    for likelihood, parameters, names in cases:
        posterior = Posterior(likelihood, parameters)
        assert posterior.names == names and not posterior.derived_names and np.isfinite(posterior(posterior.typical()))
    assert "H0" in Posterior(DESIBAO(), {"ombh2": normal(0.02218, 0.00055)}).names


@needs_data
def test_curvature_near_zero_is_not_taken_for_a_limit_of_the_emulators():
    chains = sample(Posterior(DESIBAO(), {"ombh2": 0.0224, "omk": normal(0.002, 0.002)}))
    assert not chains.problems and chains["omk"].min() < 0


@needs_data
def test_shoes_gives_its_published_hubble_constant():
    posterior = Posterior(PantheonPlusSH0ES())
    best = best_fit(posterior).point
    assert list(best.values()) == pytest.approx([0.3318, 73.533], rel=1e-3)
    assert np.sqrt(np.diag(np.linalg.inv(fisher(posterior, best)))) == pytest.approx([0.018, 1.02], rel=0.02)


@needs_data
def test_uncalibrated_distances_are_those_of_the_full_cosmology():
    joint, full = DESIBAO() + Union3(), UNUSUAL | {"H0": 67.5, "omk": 0.03}
    point = {name: float(cf.Cosmology(full)[name]) for name in ("omegam", "hrdrag", "w", "wa", "omk", "mnu")}
    assert joint(point) == pytest.approx(joint(full), abs=1e-6)
    assert Posterior(joint, {"w": uniform(-3, 1)}, mock={"omegam": 0.05, "hrdrag": 90, "w": -0.5}).log_likelihood(
        [0.05, 90, -0.5]
    ) == pytest.approx(0, abs=1e-9)
    with pytest.raises(cf.OutOfRangeError, match="for H0/100, use the name h"):
        Union3()({"omegam": 0.3, "H0": 0.7})
    with pytest.raises(cf.InputError, match="missing parameter: hrdrag"):
        DESIBAO()({"omegam": 0.3})


@pytest.mark.parametrize("pair", [(Union3, PantheonPlus), (DESDovekie, PantheonPlusSH0ES), (DESIBAO, DESIDR1BAO)])
def test_samples_that_share_objects_are_refused_together(pair):
    with pytest.raises(cf.InputError, match=r"share (supernovae|galaxies).*use one of them"):
        pair[0]() + pair[1]()


@given(
    separator=st.sampled_from([" ", "\t", ",", ";", " | "]),
    case=st.sampled_from([str, str.lower, str.upper]),
    top=st.sampled_from(
        ["", "z value error quantity\n", "BAO from DR16\n\nz value error quantity\n", "# [z] [value]\n"]
    ),
    end=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_a_table_as_people_save_it_reads_as_a_clean_one(tmp_path_factory, separator, case, top, end):
    path = tmp_path_factory.mktemp("bao") / "table.csv"
    path.write_bytes(case(top + ROWS).replace(" ", separator).replace("\n", end).encode())
    z, values, names, covariance = BAO(data=path).read()
    assert [*z, *values, *np.diag(covariance) ** 0.5] == pytest.approx(
        [0.38, 0.38, 0.7, 10.27, 24.89, 17.65, 0.15, 0.58, 0.3]
    )
    assert names.tolist() == ["DM_over_rs", "DH_over_rs", "DM_over_rs"]


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        (ROWS.replace("DH_over_rs", "dm"), {}, "line 2: 'dm' must name one of"),
        (ROWS.replace("0.7", "-0.7"), {}, "line 3: the redshift"),
        (ROWS, {"covariance": np.eye(3)}, "errors of its own"),
        ("0.38 10.27 DM_over_rs\n", {}, "needs a covariance"),
        (ROWS, {"fiducial": "DESI"}, "fiducial has no effect"),
        ("0.5 1.01 0.01 qiso\n", {}, "qiso needs a fiducial"),
        ("0.5 0.45 0.04 f_sigma8\n", {"rs_fid": 147}, "rs_fid has no effect"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, text, settings, cause):
    (tmp_path / "table.txt").write_text(text)
    with pytest.raises(cf.InputError, match=cause):
        Posterior(BAO(data=tmp_path / "table.txt", **settings))
