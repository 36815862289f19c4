"""Fits with a solver: physics that no emulator has, learned around the posterior."""

import json
import pickle
import shutil
from types import SimpleNamespace

import camb
import jax
import numpy as np
import pytest
import toy_solvers
from scipy.integrate import quad
from support import PLANCK, ROOT, command

import cosmoflash as cf
from cosmoflash.core.errors import FailedError, InputError
from cosmoflash.inference import ACTDR6, Analysis, Chains, Joint, normal, read_analysis, uniform
from cosmoflash.inference.learning.corrections import Learned, WholeRun
from cosmoflash.inference.learning.failures import Attempts
from cosmoflash.inference.learning.learned_posterior import LearnedPosterior
from cosmoflash.inference.learning.rounds import Round
from cosmoflash.inference.learning.settings import Resources
from cosmoflash.inference.learning.tabulated import RUN, FirstGuesses, Given
from cosmoflash.inference.learning.whole_runs import checked_outputs
from cosmoflash.readers.documents import checked, yaml_text
from cosmoflash.training import gaussian_process
from cosmoflash.training.solvers.camb import camb_parameters, whole

TRUTH = {"H0": 70.0, "ombh2": 0.0224, "omch2": 0.125, "drift": 0.4}
Z = np.array([0.1, 0.4, 0.9, 1.6, 2.4])


def bao_of(point):
    """D_M/r_drag, by adaptive quadrature."""
    distances = [quad(lambda z: 299792.458 / toy_solvers.expansion_rate(point, z), 0, end)[0] for end in Z]
    return np.array(distances) / toy_solvers.sound_horizon(point)


def chi2_of(point):
    clocks = point["gain"] * toy_solvers.expansion_rate(point, Z) / toy_solvers.expansion_rate(TRUTH, Z)
    return (((bao_of(point) / bao_of(TRUTH) - 1) / 0.005) ** 2).sum() + (((clocks - 1) / 0.01) ** 2).sum()


def document(folder, *, solver=None, parameters=None, **more):
    shutil.copy(ROOT / "tests/toy_solvers.py", folder / "toys.py")
    rows = (f"{z} {value} {0.005 * value} DM_over_rs" for z, value in zip(Z, bao_of(TRUTH), strict=True))
    (folder / "bao.txt").write_text("\n".join(rows))
    clocks = {"z": Z.tolist(), "rate": toy_solvers.expansion_rate(TRUTH, Z).tolist()}
    priors = {"H0": {"uniform": [50, 90]}, "omch2": {"uniform": [0.08, 0.2]}, "ombh2": 0.0224}
    return {
        "likelihoods": [{"bao": {"data": "bao.txt"}}, {"toys:clocks": clocks}],
        "solver": {"name": "toys:thawing", "runs": "runs", "runs_per_round": 25} | (solver or {}),
        "parameters": priors | {"drift": {"uniform": [-2, 2]}, "gain": {"normal": [1, 0.01]}} | (parameters or {}),
    } | more


def analysis_in(folder, **changes):
    return checked(Analysis, document(folder, **changes), "the test", {"folder": folder})


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A fit whose first command runs out of budget, and whose second goes on."""
    folder = tmp_path_factory.mktemp("thawing")
    (folder / "toy.yaml").write_text(yaml_text(document(folder, solver={"max_runs": 30})))
    stopped = command("fit", "toy.yaml", cwd=folder, status=1)
    assert "max_runs = 30" in stopped.stderr and not (folder / "fits/toy/summary.json").exists()
    (folder / "toy.yaml").write_text(yaml_text(document(folder)))
    finished = command("fit", "toy.yaml", cwd=folder)
    assert "round 1" not in finished.stderr and "round 2" in finished.stderr
    return folder


class TestAToyModel:
    def test_the_chains_are_those_of_the_exact_likelihood(self, fitted):
        chains = Chains.load(fitted / "fits/toy")
        points = [TRUTH | {name: draws[0, row] for name, draws in chains.samples.items()} for row in range(0, 600, 20)]
        exact = [-0.5 * chi2_of(point) - 0.5 * ((point["gain"] - 1) / 0.01) ** 2 for point in points]
        assert np.std(chains.log_posterior[0, :600:20] - exact) < 0.03
        np.testing.assert_allclose(chains["w_today"], chains["drift"] / 3 - 1, atol=1e-3)
        assert [point["rdrag"] for point in points] == pytest.approx(list(map(toy_solvers.sound_horizon, points)), 1e-4)
        assert "omegam" not in chains.samples  # the solver does not return it

    def test_the_summary_has_the_runs_and_two_fresh_rounds(self, fitted):
        summary = json.loads((fitted / "fits/toy/summary.json").read_text())
        rounds = summary["solver"]["rounds"]
        assert summary["solver_runs"] >= sum(one["runs"] for one in rounds) >= 60
        assert all(max(one["bulk"], one["tails"]) < 0.3 for one in rounds[-2:]) and rounds[0]["bulk"] > 1
        assert summary["solver"]["learned_from"] == 25 * (len(rounds) - 1)
        assert abs(summary["solver"]["parameters"]["drift"]["shift"]) < 0.05

    def test_check_runs_the_solver_from_any_folder(self, fitted, tmp_path):
        command("check", fitted / "fits/toy", "--points", 8, cwd=tmp_path)
        report = json.loads((fitted / "fits/toy/check.json").read_text())
        assert 0 < report["delta_chi2"]["scatter"] < 0.1 and "w_today" in report["parameters"]

    def test_other_priors_start_from_the_stored_runs_and_the_result_pickles(self, fitted):
        posterior = analysis_in(fitted, parameters={"drift": {"uniform": [0.3, 1]}}).posterior()
        assert len(posterior.report["solver"]["rounds"]) == 2 and posterior.report["solver"]["learned_from"] > 60
        x = posterior.vector({"omch2": 0.125, "H0": 70.0, "drift": 0.4, "gain": 1.0})
        again = pickle.loads(pickle.dumps(posterior))
        assert again.cosmology(x)["rdrag"] == pytest.approx(toy_solvers.sound_horizon(TRUTH), rel=1e-4)
        with pytest.raises(InputError, match="needs float64"):
            posterior(jax.numpy.asarray(x))
        with pytest.raises(InputError, match="not learned"):
            posterior.cosmology(x).background(z=2.99)

    def test_an_edited_solver_is_refused(self, fitted, tmp_path):
        shutil.copytree(fitted / "runs", tmp_path / "runs")
        analysis = analysis_in(tmp_path)
        (tmp_path / "toys.py").write_text((tmp_path / "toys.py").read_text().replace("147 *", "148 *"))
        with pytest.raises(InputError, match="module toys has changed"):
            analysis.posterior()


def test_failures_in_the_posterior_are_located_and_fail_the_fit(tmp_path):
    try:
        posterior = analysis_in(tmp_path, solver={"settings": {"highest_drift": 0.55}}).posterior()
        draws = dict(
            zip(
                ("omch2", "H0", "drift"),
                np.random.default_rng(0).normal([0.125, 70, 0.4], [3e-3, 1, 0.15], (500, 3)).T,
                strict=True,
            )
        )
        (message,) = posterior.problems(draws)
    except FailedError as error:
        message = str(error)
    assert "where drift > 0.5" in message and "too much drift" in message


@pytest.mark.parametrize(("edge", "share"), [(1.5, 0.067), (3.3, 0.0005)])
def test_the_share_of_failures_is_that_of_the_posterior_and_not_of_the_runs(edge, share):
    rng = np.random.default_rng(1)
    runs = rng.normal(size=(3, 240)) * np.tile([1, 1.6], 120)
    attempts = Attempts(
        dict(zip("abc", 1 + 1e-9 * runs, strict=True)), ["raised" * (x > edge) for x in runs[1].tolist()]
    )
    draws = dict(zip("abc", 1 + 1e-9 * rng.normal(size=(3, 4000)), strict=True))
    assert attempts.failed and attempts.share(draws) == pytest.approx(share, abs=0.005, rel=0.2)
    assert "at high b" in attempts.described(blind=True)


def test_a_mock_comes_from_the_solver(tmp_path):
    from cosmoflash.inference.learning import learn

    analysis = analysis_in(tmp_path, mock=TRUTH | {"drift": -0.7}, likelihoods=[{"bao": {"data": "bao.txt"}}])
    analysis = analysis.model_copy(update={"parameters": {**analysis.parameters}})
    del analysis.parameters["gain"]
    with learn.stored_runs(analysis.solver, stated := learn._stated(analysis), Resources()) as runs:
        (mock,) = learn._first_guess(analysis, stated, runs).likelihood.parts
    assert mock.values == pytest.approx(bao_of(TRUTH | {"drift": -0.7}), rel=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": {"drfit": {"uniform": [0, 1]}}}, "no likelihood reads drfit, and the solver returns the same"),
        ({"parameters": {"mnu": {"uniform": [0, 1]}}}, "mnu has no effect"),
        ({"solver": {"settings": {"highest_drift": -3}}}, "fails wherever it was tried.*too much drift"),
        ({"solver": {"name": "toys:thawin"}}, "cannot load the solver toys:thawin"),
        ({"solver": {"name": "cambb"}}, "neither camb, class nor module:function"),
        ({"plot": ["sigma8"]}, "plot names sigma8"),
        ({"likelihoods": ["act-dr6"]}, "tau has no effect"),
        ({"likelihoods": [lambda cosmology: cosmology.cmb(lmax=100, spectra="tt")["tt"][9]]}, "solver returns no tt"),
        ({"likelihoods": [lambda cosmology: cosmology.rsd(k=0.1, z=1)]}, "no galaxy spectra.*rsd"),
        ({"likelihoods": [lambda cosmology: cosmology.cmb(lensed=False)]}, "lensed=False"),
        ({"likelihoods": [lambda cosmology: cosmology.background(z=4)["hubble"]]}, r"z=4 is outside.*\[0, 3\]"),
    ],
)
def test_what_cannot_work_is_refused_by_name_before_any_round(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        analysis_in(tmp_path, **changes).posterior(progress=lambda *_: pytest.fail("a round began"))


@pytest.mark.quick
def test_a_name_that_camb_lacks_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_text("likelihoods: [act-dr6]\nsolver: {name: CAMB, runs: r}\nparameters: {fde_z: 0.1}")
    with pytest.raises(InputError, match=r"no likelihood reads fde_z.*Unrecognized parameter"):
        read_analysis(tmp_path / "a.yaml").posterior()
    with pytest.raises(InputError, match="without a solver"):
        read_analysis("act-dr6").posterior(resources=Resources(workers=2))


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"hubble": np.ones(5)}, "without its grid z"),
        ({"z": np.arange(4.0), "hubble": np.ones(5)}, r"has shape \(5,\)"),
        ({"z": np.arange(4.0)[::-1]}, "increasing"),
        ({"thetastar": np.array(1.04)}, "radians"),
        ({"ell": np.arange(50.0), "tt": np.full(50, 1e-10)}, "µK²"),
        ({"H": np.ones(5)}, "'H' is neither one number"),
    ],
)
def test_outputs_in_another_form_are_refused(outputs, message):
    with pytest.raises(InputError, match=message):
        checked_outputs(PLANCK, outputs)


def run_of(solver, point, **settings):
    return WholeRun(
        point,
        checked_outputs(point, {name: np.asarray(value, float) for name, value in solver(point, **settings).items()}),
    )


@pytest.mark.parametrize(("code", "tolerance"), [("camb", 1), ("classy", 10)])
def test_a_whole_run_gives_what_the_shipped_emulators_do(code, tolerance):
    pytest.importorskip(code)
    point = PLANCK | {"w": -0.9, "mnu": 0.1}
    run = run_of(pytest.importorskip(f"cosmoflash.training.solvers.{code}").whole, point)
    given = Given(FirstGuesses({}, point), run.outputs, False)
    ours, theirs = cf.Cosmology(point, emulators=given, nuisances={RUN: run.outputs}), cf.Cosmology(point)
    for name in ("tt", "pp"):
        np.testing.assert_allclose(*(one.cmb(lmax=2500)[name][30:] for one in (ours, theirs)), rtol=1e-3 * tolerance)
    for kind in ("linear_cb", "hmcode"):
        options = {"k": np.geomspace(2e-3, 10, 50), "z": [0.0, 0.33, 2.9], "kind": kind}
        np.testing.assert_allclose(ours.matter(**options), theirs.matter(**options), rtol=2e-3 * tolerance**0.5)
    found, expected = (one.background(z=[0.01, 0.51, 2.33]) for one in (ours, theirs))
    for name, values in found.items():
        precise = name in ("thetastar", "rdrag", "hubble", "luminosity_distance")
        np.testing.assert_allclose(values, expected[name], rtol=(1e-5 if precise else 1e-3) * tolerance, err_msg=name)


@pytest.mark.parametrize("stand_ins", [False, True])
def test_every_observable_follows_camb_far_beyond_the_emulators(stand_ins, warm_runs):
    """TCMB is in no emulator, and ns = 1.12 is outside every box."""

    def reads_everything(cosmology):
        late = cosmology.background(z=[1.0])
        return cosmology.matter(k=[0.1], z=1.0, kind="hmcode")[0] + late["fsigma8"][0] + late["hubble"][0]

    *runs, fresh = warm_runs
    stated = {"thetastar": uniform(0.01, 0.011), "sigma8": uniform(0.5, 1.2)} if stand_ins else {}
    stated = stated or {"H0": uniform(40, 90), "logA": normal(3, 0.1)}
    stated |= {"TCMB": uniform(2, 3), "ns": 1.12, "ombh2": 0.02237, "omch2": 0.12, "tau": 0.0544}
    supplier = Learned(FirstGuesses({}, stated), fresh.outputs, False)
    first = LearnedPosterior(supplier, Joint.of(ACTDR6(), reads_everything), stated, {})
    first.derived(first.typical())
    posterior = first.with_runs(runs)
    known = {"A_act": 1.0, "P_act": 1.0} | fresh.outputs | fresh.point
    cosmology = posterior.cosmology(np.array([known[name] for name in posterior.names]))
    truth = camb.get_results(
        camb_parameters(fresh.point, lmax=3500, lens_potential_accuracy=4, redshifts=[1, 0], kmax=10, nonlinear=True)
    )
    for name in ("H0", "rdrag", "sigma8"):
        exact = {"H0": truth.Params.H0, "sigma8": truth.get_sigma8_0()} | truth.get_derived_params()
        assert cosmology[name] == pytest.approx(exact[name], rel=5e-4)
    spectrum = cosmology.cmb(lmax=2000, ell_factor=True, spectra="tt")["tt"]
    np.testing.assert_allclose(spectrum[30:], truth.get_total_cls(2000, CMB_unit="muK")[30:, 0], rtol=3e-3)
    power = truth.get_matter_power_interpolator().P(1.0, k := np.array([0.02, 0.1, 1.0]))
    np.testing.assert_allclose(cosmology.matter(k=k, z=1.0, kind="hmcode"), power, rtol=3e-3)
    assert cosmology.background(z=1.0)["fsigma8"] == pytest.approx(truth.get_fsigma8()[0], rel=2e-3)


@pytest.fixture(scope="module")
def warm_runs():
    draws = np.random.default_rng(0).uniform([2.78, 62, 3.0], [2.82, 64, 3.1], (13, 3))
    draws[-1] = draws.mean(axis=0)
    points = [PLANCK | {"ns": 1.12} | dict(zip(("TCMB", "H0", "logA"), row, strict=True)) for row in draws.tolist()]
    return [run_of(whole, point) for point in points]


def test_one_glitch_of_the_solver_does_not_spoil_the_rest():
    x = np.random.default_rng(0).normal(size=(140, 3)) * np.repeat([3, 1], [30, 110])[:, None]
    y = np.c_[np.sin(x[:, 0] / 2) * x[:, 1], np.tanh(x[:, 2] / 3)]
    spoiled = y[:120] + 3.0 * (np.arange(120) == 77)[:, None]
    process = gaussian_process.fit(gaussian_process.WARPED, x[:120], spoiled)
    assert len(process.x) == 119 and np.abs(process.mean(np, x[120:]) - y[120:]).max() < 0.01


def test_a_round_does_not_agree_while_its_frontier_shows_a_false_wall():
    """The draws avoid a region that is wrongly excluded, so they agree however high that wall is."""

    def round_with(frontier):
        errors = [0.05] * 40 + frontier
        return Round("r", ["q"], [[0.0]] * 50, [], {"a": 1.0}, [""] * 50, errors, {"a": [0.0] * 50}, {"a": [0.0] * 50})

    assert round_with([0.6] * 10).agrees and not round_with([0.1] * 9 + [-8.0]).agrees


def test_only_runs_whose_peaks_are_far_off_and_out_of_reach_are_dropped():
    angles_and_hubble = (0.0104, 67), (0.0104, 30), (0.0105, 70), (0.0110, 90), (0.0112, 120)
    runs = [WholeRun({"H0": hubble}, {"thetastar": angle}) for angle, hubble in angles_and_hubble]
    model = SimpleNamespace(needs={"tt": 2500}, example=runs[0].outputs, emulators={"cmb": cf.load("cmb")})
    model._matched = lambda run: run.point["H0"]
    assert Learned._without_strays(model, runs) == runs[:-1]
