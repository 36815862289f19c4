import shutil

import numpy as np
import pytest
import toy_solvers
import yaml
from support import PLANCK, ROOT, command, load, needs_data, without
from test_simulate import toy

import cosmoflash as cf
from cosmoflash.inference import ACTDR6, Posterior, best_fit
from cosmoflash.observables.multipoles import SPECTRA
from cosmoflash.readers.folder import data_file
from cosmoflash.training import descent
from cosmoflash.training.dataset import from_arrays
from cosmoflash.training.recipe import NetworkPlan, Recipe
from cosmoflash.training.simulate import simulate
from cosmoflash.training.solvers import find_solver
from cosmoflash.training.train import train
from cosmoflash.training.validate import validate

QUICK = {"layers": [24, 24], "steps": 1200, "labels": 2000, "batch": 256}
POINT = {"a": 0.37, "b": 0.81}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return simulate(toy(runs=60, region={"held_out": 15, "widen": 0.03}), tmp_path_factory.mktemp("runs")).folder


def with_network(network, **more):
    return Recipe.model_validate(toy().model_dump(exclude={"design"}) | {"network": network} | more)


@pytest.mark.quick
def test_the_commands_take_a_function_to_a_validated_emulator(tmp_path):
    shutil.copy(ROOT / "tests/toy_solvers.py", tmp_path / "mine.py")
    recipe = {
        "solver": {"name": "mine:waves"},
        "parameters": {"a": [0, 1], "b": [0, 1]},
        "design": {"whole": {"runs": 60, "held_out": 15}},
    }
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(recipe | {"network": QUICK, "target": 0.005}))
    command("simulate", "own.yaml", cwd=tmp_path)
    assert "PASSED" in command("train", "runs/own", cwd=tmp_path).stdout
    assert "exists" in command("train", "runs/own", cwd=tmp_path, status=2).stderr
    np.savetxt(tmp_path / "covariance.txt", 1e-4 * np.eye(120))
    assert (
        "delta_chi2"
        in command("validate", "own.safetensors", "runs/own", "--covariance", "covariance.txt", cwd=tmp_path).stdout
    )
    assert {path.name for path in (tmp_path / "validation/own").glob("[!.]*")} == {"errors-whole.png", "truncation.png"}
    emulator = cf.load(tmp_path / "own.safetensors")
    for name, truth in toy_solvers.waves(POINT).items():  # one output is positive and the other changes sign
        np.testing.assert_allclose(emulator(POINT)[name], truth, atol=3e-3)
    assert emulator(POINT, at=[1.234])["wave"][0] == pytest.approx(0.37 * np.sin(3 * 1.234 + 0.81), abs=3e-3)
    (tmp_path / "strict.yaml").write_text(yaml.safe_dump(recipe | {"network": QUICK, "target": 1e-9}))
    assert (
        "FAILED"
        in command(
            "train", "runs/own", "--recipe", "strict.yaml", "--out", "b.safetensors", cwd=tmp_path, status=1
        ).stderr
    )


@pytest.mark.parametrize(
    "network",
    [
        {"activation": "gated", "scaling": "standard", "transform": "asinh", "budget": 0, "components": 12},
        {"activation": "tanh", "scaling": "minmax", "transform": "none", "basis": "none"},
        {"basis": "chebyshev", "components": 20, "stages": []},
    ],
    ids=["derose", "capse", "chebyshev"],
)
def test_the_papers_choices_learn_too(runs, network):
    stages = [{"rate": rate, "epochs": 400, "batches": 4} for rate in (1e-2, 1e-3)]
    emulator = train(runs, recipe=with_network(QUICK | {"labels": 0, "stages": stages} | network))
    assert emulator.accuracy["whole"]["bump"]["68"] < 0.02
    np.testing.assert_allclose(emulator(POINT)["wave"], toy_solvers.waves(POINT)["wave"], atol=0.05)


def test_several_sizes_can_be_compared_and_a_covariance_weights_the_fit(runs, tmp_path):
    np.save(tmp_path / "tight.npy", np.diag(np.r_[np.full(60, 1e-6), np.ones(60)]))
    quick = QUICK | {"labels": 0, "steps": 400, "layers": [6]}
    weighted = train(
        runs, recipe=with_network(quick, covariance=str(tmp_path / "tight.npy"), compare=[[2]], target=1.0)
    )
    plain = validate(train(runs, recipe=with_network(quick, target=1.0)), runs, covariance=tmp_path / "tight.npy")
    assert weighted.accuracy["whole"]["delta_chi2"]["68"] < plain.accuracy["whole"]["delta_chi2"]["68"]
    assert (
        weighted.contents.description["compared"]["2"]["whole"]["bump"]["68"] > weighted.accuracy["whole"]["bump"]["68"]
    )


def test_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(descent, "_SECONDS_BETWEEN_SAVES", 0)
    x = np.random.default_rng(0).normal(size=(50, 2))
    plan = NetworkPlan(layers=[8], steps=200).model_dump()
    examples, shares = descent.Examples(x, np.sin(x), np.ones(2), np.ones(50)), []

    def interrupt(share):
        if share > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        descent.descend(plan, examples, tmp_path / "a.npz", interrupt)
    resumed = descent.descend(plan, examples, tmp_path / "a.npz", shares.append)
    assert shares[0] > 0.5
    np.testing.assert_array_equal(resumed[0], descent.descend(plan, examples, tmp_path / "b.npz", shares.append)[0])


@pytest.mark.quick
def test_a_taylor_series_is_exact_for_a_polynomial(tmp_path):
    design = {
        "stencil": {"runs": 25, "method": "stencil", "box": {"a": [0.5, 0.7], "b": [0.1, 0.4]}},
        "whole": {"held_out": 5},
    }
    emulator = train(simulate(toy("polynomial", model="taylor", design=design), tmp_path).folder)
    predict = emulator.prepare()
    for _ in range(2):  # on NumPy, then compiled
        np.testing.assert_allclose(predict(POINT)["y"], toy_solvers.polynomial(POINT), rtol=1e-8)


@needs_data
def test_a_cmb_emulator_from_a_few_runs_fits_data(tmp_path):
    stored = dict(np.load(data_file("cmb_training/runs.npz")))
    rows, shipped = np.flatnonzero(stored["region"] == "lcdm")[:150], load("cmb").recipe
    box = {name: shipped["parameters"][name] for name in PLANCK} | {"H0": [60, 80]}
    recipe = Recipe.model_validate(
        {
            "model": "cmb",
            "solver": shipped["solver"],
            "parameters": box,
            "network": QUICK | {"layers": [48, 48], "steps": 2500},
        }
    )
    columns = {
        name: own for name, own in zip(stored["names"], stored["parameters"][rows].T, strict=True) if name in box
    }
    from_arrays(recipe, tmp_path, columns, {name: stored[name][rows] for name in SPECTRA} | {"ell": stored["ell"]})
    emulator = train(tmp_path)
    assert emulator.accuracy["whole"]["tt+te+ee 30-5000"]["95"] < 0.15
    own, ours = (best_fit(Posterior(ACTDR6(), emulators=chosen)).point for chosen in ({"cmb": emulator}, {}))
    assert own["H0"] == pytest.approx(ours["H0"], abs=0.3)
    with pytest.raises(cf.OutOfRangeError, match="holds mnu"):
        emulator(PLANCK | {"mnu": 0.1})


def test_a_cobaya_theory_is_a_solver():
    settings = {
        "theory": {"camb": None},
        "requires": {"Hubble": {"z": [0.5]}, "rdrag": None},
        "get": {"Hubble": {"z": [0.5]}},
    }
    outputs = find_solver("cobaya")(without(PLANCK, "logA", "ns", "tau"), {}, **settings)
    truth = load("background")(PLANCK, z=0.5)
    assert outputs["Hubble"][0, 0] == pytest.approx(truth["hubble"], rel=1e-4) and outputs["rdrag"][0] == pytest.approx(
        truth["rdrag"], rel=1e-4
    )


def test_class_agrees_with_camb():
    pytest.importorskip("classy")
    point = PLANCK | {"w": -0.9, "mnu": 0.1}
    spectra = find_solver("class-cmb")(point, {}, lmax=1200)
    found = load("cmb")(point, ell_factor=True)
    for name in ("tt", "ee", "pp"):
        assert np.median(np.abs(spectra[name][0] / found[name][spectra["ell"].astype(int)] - 1)) < 0.01
    power = find_solver("class-matter")(without(point, "tau"), {"z": np.array([0.5])})
    for kind in ("linear", "linear_cb", "halofit", "hmcode"):
        np.testing.assert_allclose(
            power[kind][0, 30:250], load("matter")(point, k=power["k"][30:250], z=0.5, kind=kind), rtol=0.015
        )


def test_damaged_checkpoints_are_rebuilt(tmp_path):
    recipe = toy(network={"layers": [4], "steps": 40, "labels": 0}, target=10.0)
    expected = train(simulate(recipe, tmp_path).folder)(POINT)["wave"]
    (finished,) = (tmp_path / "checkpoints").iterdir()
    finished.write_bytes(finished.read_bytes()[:-4] + b"0000")
    finished.with_suffix(".npz").write_bytes(b"PK\x03\x04 cut short")
    np.testing.assert_array_equal(train(tmp_path)(POINT)["wave"], expected)


def test_an_emulator_is_measured_against_another_reference_in_regions_of_its_own(runs, tmp_path):
    emulator = train(
        runs, recipe=with_network(QUICK | {"steps": 200, "labels": 0}, target={"whole": {"bump": {68: 1e-9}}})
    )
    finer = toy(reference={"name": "toy_solvers:waves", "settings": {"pause": 0.001}}, design={"new": {"held_out": 3}})
    report = validate(emulator, simulate(finer, tmp_path / "finer").folder)
    assert report.accuracy["new"]["bump"]["runs"] == 3 and report.misses[0].startswith("new, bump")
    with pytest.raises(cf.InputError, match="`solver` differs"):
        validate(emulator, simulate(toy("polynomial"), tmp_path / "other").folder)


def test_the_error_of_te_alone_is_not_called_sigma(tmp_path):
    hubble, ell = np.linspace(66, 69, 30), np.arange(2, 1000, 5)
    te = load("cmb")(PLANCK | {"H0": hubble}, lmax=1000, ell_factor=True)["te"][:, ell]
    recipe = Recipe(
        model="plain-cmb",
        solver={"name": "camb-cmb"},
        parameters={"H0": (66, 69)},
        network=QUICK | {"steps": 200, "labels": 0},
    )
    report = train(from_arrays(recipe, tmp_path, {"H0": hubble}, {"te": te, "ell": ell}).folder).accuracy["whole"][
        "te 30-997"
    ]
    assert report["unit"] == "envelope" and report["100"] < 0.01


def test_training_fails_if_a_parameter_has_no_effect(tmp_path):
    recipe = toy("deaf", runs=40, network=QUICK | {"steps": 300, "labels": 0}, target=1.0)
    table = simulate(recipe, tmp_path / "runs").table()
    with pytest.raises(cf.InputError, match="b has no effect"):
        train(tmp_path / "runs")
    given = from_arrays(recipe, tmp_path / "given", table.parameters, table.outputs | table.grids)
    assert "b has no effect" in train(given.folder).contents.description["misses"][0]


NARROW = {"omch2": [0.115, 0.125], "z": [0.5, 0.6]}


@pytest.mark.parametrize(
    ("model", "output", "limit"),
    [
        ("background", "sigma8_z", 1e-3),
        ("matter", "hmcode", 3e-3),
        ("rsd", "P0", 0.01),
        ("recon", "P0", 3e-3),
        ("cleft", "gg", 0.01),
        pytest.param("heft", "gg", 0.01, marks=needs_data),
    ],
)
def test_each_shipped_recipe_trains_in_a_narrow_box(model, output, limit, tmp_path):
    varied = NARROW | ({"f": [0.74, 0.82]} if model in ("rsd", "recon") else {})
    point = PLANCK | {"mnu": 0.06, "w": -1, "wa": 0, "nnu": 3.044}
    fixed = {name: point[name] for name in load(model).recipe["parameters"] if name in point.keys() - varied.keys()}
    recipe = {"extends": model, "parameters": varied, "fixed": fixed, "design": {"whole": {"runs": 10, "held_out": 1}}}
    recipe |= {"fast": [{"names": ["z"], "count": 3}] * (model in ("background", "matter", "heft")), "target": 1.0}
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(recipe | {"network": {"layers": [8], "steps": 200, "labels": 0}}))
    emulator = train(simulate(tmp_path / "own.yaml", tmp_path / "runs").folder)
    assert emulator.accuracy["whole"][output]["68"] < limit


def test_a_recipe_for_galaxies_can_vary_the_extensions_of_matter(tmp_path):
    varied = NARROW | {"f": [0.7, 0.9], "nnu": [2, 4], "omk": [-0.1, 0.1], "num_massive_neutrinos": [1, 3]}
    fixed = {name: PLANCK[name] for name in ("ombh2", "H0", "logA", "ns")} | {"mnu": 0.3, "w": -1, "wa": 0}
    recipe = {"extends": "recon", "parameters": varied, "fixed": fixed, "target": 1.0}
    recipe |= {"design": {"whole": {"runs": 80, "held_out": 6}}, "network": {"layers": [8], "steps": 400, "labels": 0}}
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(recipe))
    emulator = train(simulate(tmp_path / "own.yaml", tmp_path / "runs").folder)
    assert emulator.accuracy["whole"]["P0"]["95"] < 3e-3  # against CAMB, with its own curved distances in the AP effect
