"""Limits, labels, and the comparison of fits, on posteriors whose answers are known in closed form."""

import json

import numpy as np
import pytest
from matplotlib.mathtext import MathTextParser
from scipy import stats
from support import command

import cosmoflash as cf
from cosmoflash import parameters
from cosmoflash.inference import Chains, Posterior, from_function, sample, uniform
from cosmoflash.inference.compare import compare
from cosmoflash.inference.results.differences import in_sigma
from cosmoflash.inference.results.labels import label_of
from cosmoflash.inference.results.limits import constraint, headline


def measured(point, centre):
    return -0.5 * (((point["H0"] - centre) / 2) ** 2 + ((point["w"] + 0.7) / 0.1) ** 2 + (point["mnu"] / 0.05) ** 2)


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fits")
    for name, centre, further in (("lcdm", 67, {}), ("wcdm", 67, {"w": uniform(-2, 0)}), ("other", 73, {})):
        posterior = Posterior(
            from_function(measured, centre=centre), {"H0": uniform(50, 90), "mnu": uniform(0, 1)} | further
        )
        sample(posterior, evidence=True).save(folder / name)
    return folder


@pytest.mark.quick
def test_a_limit_at_a_bound_is_one_sided(fits):
    summary = json.loads((fits / "lcdm/summary.json").read_text())
    mass, hubble = summary["parameters"]["mnu"], summary["parameters"]["H0"]
    assert mass["lower68"] is None and mass["lower95"] is None
    assert (mass["median"], mass["upper95"]) == pytest.approx(stats.halfnorm(0, 0.05).ppf([0.5, 0.95]), rel=0.04)
    assert (hubble["lower95"], hubble["upper68"]) == pytest.approx((67 - 3.92, 69), abs=0.15)
    assert headline(mass).startswith("< 0.") and headline(mass).endswith("(95%)")
    assert summary["chi2"] == {
        "total": pytest.approx(9, abs=1e-3),
        "measured": {"value": pytest.approx(9, abs=1e-3), "points": None},
    }


@pytest.mark.parametrize(
    ("figures", "text"),
    [
        ((67.36, 0.54, 66.82, 67.9), "67.36 ± 0.54"),
        ((-0.044, 0.017, -0.059, -0.026), "-0.044 +0.018 -0.015"),
        ((2.1e-9, 3e-11, 2.07e-9, 2.13e-9), "(2.100 ± 0.030)e-9"),
        ((1234.0, 560.0, 674.0, 1794.0), "1230 ± 560"),
        ((85.0, 9.0, 80.04, None), "> 80.0"),
        ((0.5, 0.3, None, None), "no limit"),
    ],
)
def test_a_constraint_has_two_digits_of_its_error(figures, text):
    assert constraint(dict(zip(("mean", "std", "lower68", "upper68"), figures, strict=True)), 68) == text


def test_every_label_can_be_drawn():
    further = ["b1p_elg", "alpha0_ngc_z1", "sn2_a", "TT_Poisson_90x90", "a0_m1_xi", "A_planck", "x", "$\\evil{", "é"]
    for name in (*parameters.NAMES, *further):
        assert MathTextParser("path").parse(f"${label_of(name, unit=True, shifted=True)}$").width > 0
    assert label_of("b2p_elg") == r"b_2\sigma_8^2\ (\mathrm{ELG})"
    assert label_of("mnu", unit=True).endswith(r"[\mathrm{eV}]")


@pytest.mark.quick
def test_nested_models_get_their_significance_and_independent_ones_their_tension(fits, tmp_path):
    printed = command("compare", *(fits / name for name in ("lcdm", "wcdm", "other")), cwd=tmp_path).stdout
    _, wcdm, other = json.loads((tmp_path / "comparison/comparison.json").read_text())["fits"]
    assert (wcdm["delta_chi2"], wcdm["significance"]) == pytest.approx((-9, 3), abs=1e-3) and "3.0σ" in printed
    assert wcdm["delta_log_evidence"] == pytest.approx(4.5 + np.log(0.1 * np.sqrt(2 * np.pi) / 2), abs=0.03)
    assert "tension" not in wcdm and "delta_chi2" not in other and "delta_log_evidence" not in other
    assert other["shifts"]["H0"] == pytest.approx(6 / 8**0.5, abs=0.07)
    assert other["tension"] == pytest.approx(stats.norm.isf(stats.chi2.sf(4.5, 2) / 2), abs=0.07)
    assert (tmp_path / "comparison/triangle.pdf").read_bytes().startswith(b"%PDF")
    assert "exists" in command("compare", fits / "lcdm", cwd=tmp_path, status=2).stderr


def test_a_null_value_on_a_bound_halves_the_tail():
    assert in_sigma(4, 1, at_a_bound=True) == pytest.approx(stats.norm.isf(stats.norm.sf(2) / 2))
    assert in_sigma(12.5, 2) == pytest.approx(3.1, abs=0.01)  # as DESI DR2 quotes it (arXiv:2503.14738)


def test_another_codes_chain_is_read_with_its_weights_names_and_burn_in(fits, tmp_path):
    rng = np.random.default_rng(0)
    h, mass = np.append(np.full(2000, 0.5), rng.uniform(0.6, 0.8, 8000)), np.abs(rng.normal(0, 0.2, 10_000))
    np.savetxt(tmp_path / "run_1.txt", np.c_[np.exp(-0.5 * ((h - 0.7) / 0.02) ** 2) + (h == 0.5), 0 * h, h, mass])
    (tmp_path / "run.paramnames").write_text("h \\undefined{\nmnu m\n")
    (tmp_path / "run.ranges").write_text("mnu 0 5\n")
    label = "_$50% & <b>|\\input{x}"
    theirs = compare([fits / "lcdm", tmp_path / "run"], tmp_path / "out", labels=["ours", label]).fits[1]["parameters"]
    assert (theirs["H0"]["mean"], theirs["H0"]["std"]) == pytest.approx((70, 2), abs=0.08)
    assert theirs["mnu"]["lower95"] is None and theirs["mnu"]["upper95"] == pytest.approx(0.39, abs=0.03)
    assert r"\_\$50\% \& \textless{}b" in (tex := (tmp_path / "out/table.tex").read_text()) and r"\input" not in tex
    assert r"\<b>\|" in (tmp_path / "out/table.md").read_text()


def test_a_blind_fit_stays_blind_and_a_failed_one_stays_failed(fits, tmp_path):
    chains = Chains.load(fits / "other")
    chains.facts["problems"] = ["it has not converged"]
    chains.save(tmp_path / "blind", blind=True)
    found = compare([fits / "lcdm", tmp_path / "blind"], tmp_path / "out", parameters=["H0"])
    assert found.problems == ["in 'blind', it has not converged"] and "shifts" not in found.fits[1]
    for figures in (found.fits[1]["parameters"]["H0"], Chains.load(tmp_path / "blind").facts["parameters"]["H0"]):
        assert max(abs(value) for name, value in figures.items() if name != "ess") < 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"parameters": ["h0"]}, "no fit varies 'h0'"),
        ({"labels": ["a"]}, "one for each"),
        ({"burn_in": 0.1}, "no effect"),
    ],
)
def test_a_comparison_refuses_what_it_cannot_use(fits, tmp_path, settings, message):
    with pytest.raises(cf.InputError, match=message):
        compare([fits / "lcdm", fits / "wcdm"], tmp_path, **settings)
    with pytest.raises(cf.InputError, match="holds a fit"):
        compare([fits / "lcdm"], fits / "wcdm")
