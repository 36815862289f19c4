import json
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy.stats import qmc
from support import DATA, ROOT

import cosmoflash as cf
from cosmoflash.training.dataset import Dataset, from_arrays
from cosmoflash.training.designs import region_runs
from cosmoflash.training.recipe import Recipe, Solver, read_recipe
from cosmoflash.training.simulate import simulate


def toy(solver="waves", runs=20, settings=None, region=None, **more):
    document = {
        "solver": {"name": f"toy_solvers:{solver}", "settings": settings or {}},
        "parameters": {"a": [0, 1], "b": [0, 1]},
    }
    return Recipe.model_validate(document | {"design": {"whole": {"runs": runs, "widen": 0} | (region or {})}} | more)


def same(one, other):
    one, other = Dataset(one).table(), Dataset(other).table()
    return all(
        np.array_equal(own[name], theirs[name])
        for own, theirs in ((one.parameters, other.parameters), (one.outputs, other.outputs))
        for name in own
    )


def test_a_set_grows_to_what_one_run_would_have_made(tmp_path):
    simulate(toy(runs=8), tmp_path / "grown")
    simulate(toy(), tmp_path / "grown", workers=1)
    with ThreadPoolExecutor(3) as pool:
        assert len(simulate(toy(), tmp_path / "whole", executor=pool).table()) == 20
    assert same(tmp_path / "grown", tmp_path / "whole")


def test_another_recipe_or_a_second_writer_is_refused(tmp_path):
    dataset = simulate(toy(), tmp_path)
    with pytest.raises(cf.InputError, match="`solver` differs"):
        simulate(toy(settings={"pause": 0.1}), tmp_path)
    with dataset.writing(toy()), pytest.raises(cf.InputError, match="another process"):
        simulate(toy(), tmp_path)


def test_a_set_grows_after_a_built_in_solver_has_gained_outputs(tmp_path):
    recipe = toy(runs=2).model_copy(update={"solver": Solver(name="camb-background")})
    runs = region_runs(recipe, "whole", lambda points, _: np.ones(len(points["a"]), bool), held_out=False)
    with Dataset(tmp_path).writing(recipe) as writer:
        for run, outputs in zip(runs, ({"rdrag": [147.0]}, {"rdrag": [148.0], "kd": [0.14]}), strict=True):
            writer.add(run, outputs)
    assert {name: list(values) for name, values in Dataset(tmp_path).table().outputs.items()} == {"rdrag": [147, 148]}


def test_fresh_held_out_runs_replace_the_old_ones_without_losing_them(tmp_path):
    seen = [
        simulate(toy(region={"held_out": 3, "fresh": fresh}), tmp_path).table(held_out=True).parameters["a"].tolist()
        for fresh in (0, 1, 0)
    ]
    assert seen[0] == seen[2] and len(seen[1]) == 3 and not set(seen[0]) & set(seen[1])


def test_each_fault_costs_only_its_own_point(tmp_path):
    recipe = toy(region={"method": "latin"}).model_copy(
        update={"solver": toy("faulty").solver.model_copy(update={"timeout": 1.5, "memory": 0.25})}
    )
    dataset = simulate(recipe, tmp_path)
    causes = {int(10 * point["a"]): cause for point, cause in dataset.failures()}
    assert causes.keys() == {1, 3, 5, 7} and len(dataset.table()) == 12
    for tenth, word in {1: "no convergence", 3: "killed", 5: "timeout", 7: "NaN"}.items():
        assert word in causes[tenth]
    assert dataset.table().outputs["y"][:, 1].max() == 1  # a process that had leaked was replaced


def test_a_broken_solver_stops_the_run_and_leaves_the_folder_usable(tmp_path):
    with pytest.raises(cf.InputError, match="cannot load"):
        simulate(toy("absent"), tmp_path)
    with pytest.raises(cf.InputError, match=r"all failed.*unexpected keyword"):
        simulate(toy(runs=500, settings={"typo": 1}), tmp_path)
    assert len(simulate(toy(), tmp_path).table()) == 20


def test_fast_parameters_share_a_run_and_are_held_out_together(tmp_path):
    training, held_out = simulate(toy("with_fast", fast=[{"names": ["b"], "count": 5}]), tmp_path).split()
    assert (len(training), len(held_out)) == (90, 10)
    assert not set(training.parameters["a"]) & set(held_out.parameters["a"])
    np.testing.assert_allclose(training.outputs["y"][:, 0], 0.1 * training.parameters["a"] + training.parameters["b"])


def points_of(recipe):
    return np.array(
        [
            list(run.slow.values())
            for run in region_runs(
                recipe, "whole", lambda points, _: np.ones(len(next(iter(points.values()))), bool), held_out=False
            )
        ]
    )


@pytest.mark.parametrize("method", ["sobol", "korobov", "latin"])
def test_designs_are_more_even_than_chance(method):
    assert qmc.discrepancy(points_of(toy(runs=128, region={"method": method}))) < 0.5 * qmc.discrepancy(
        np.random.default_rng(0).random((128, 2))
    )


@pytest.mark.quick
def test_a_design_can_follow_a_chain():
    recipe = toy(
        runs=200,
        region={"method": "chain", "chain": str(DATA / "format-1/fit"), "inflate": 1},
        parameters={"a": [0, 1], "x": [-20, 20]},
    )
    chain = json.loads((DATA / "format-1/fit/summary.json").read_text())["parameters"]["x"]
    assert points_of(recipe)[:, 1].std() == pytest.approx(chain["std"], rel=0.1)


def test_existing_arrays_make_a_set(tmp_path):
    columns = {"a": np.linspace(0, 1, 9), "b": np.linspace(1, 0, 9)}
    assert from_arrays(toy(), tmp_path, columns, {"y": np.ones((9, 4)), "x": np.arange(4)}).table().outputs[
        "y"
    ].shape == (9, 4)
    with pytest.raises(cf.InputError, match="already has runs"):
        from_arrays(toy(), tmp_path, columns, {"y": np.ones((9, 4))})


def test_a_recipe_inherits_the_physics_of_the_one_that_it_extends():
    recipe = read_recipe(ROOT / "examples/running.yaml")
    assert (recipe.model, recipe.solver.name, recipe.fixed["mnu"]) == ("cmb", "camb-cmb", 0.06)
    assert "nrun" in recipe.parameters and "mnu" not in recipe.parameters


def driver(folder, recipe, *options, **keywords):
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe.document()))
    arguments = [
        sys.executable,
        "-m",
        "cosmoflash",
        "simulate",
        folder / "recipe.yaml",
        "--out",
        folder / "runs",
        *options,
    ]
    return subprocess.Popen(arguments, cwd=ROOT / "tests", stderr=subprocess.PIPE, text=True, **keywords)


def test_a_full_disk_leaves_a_set_that_resumes(tmp_path):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    with driver(tmp_path, toy(runs=300), preexec_fn=small_disk) as process:
        assert "cannot use" in process.communicate()[1] and process.returncode == 2
    assert 0 < len(Dataset(tmp_path / "runs").table()) < 300
    assert same(simulate(toy(runs=300), tmp_path / "runs").folder, simulate(toy(runs=300), tmp_path / "calm").folder)


def wait_for(condition):
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        with suppress(ValueError, OSError):
            if found := condition():
                return found
        time.sleep(0.1)
    pytest.fail("timed out")


@pytest.mark.quick
def test_a_dask_run_survives_losing_a_worker_and_the_driver(tmp_path):
    recipe = toy(runs=120, settings={"pause": 0.1})
    with ExitStack() as stack:

        def dask(*arguments):
            local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
            process = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", "dask", *arguments, *local], cwd=tmp_path, stderr=subprocess.DEVNULL
                )
            )
            stack.callback(process.kill)
            return process

        def stored():
            return len(Dataset(tmp_path / "runs").table())

        dask("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        address = wait_for(lambda: json.loads((tmp_path / "scheduler.json").read_text())["address"])
        workers = [dask("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        with driver(tmp_path, recipe, "--scheduler", address) as first:
            wait_for(lambda: stored() >= 15)
            workers[0].kill()
            wait_for(lambda: stored() >= 45)
            first.kill()
        assert stored() < 120
        with driver(tmp_path, recipe, "--scheduler", address) as second:
            assert second.wait(180) == 0, second.stderr.read()
    assert not Dataset(tmp_path / "runs").failures()
    assert same(tmp_path / "runs", simulate(recipe, tmp_path / "calm", workers=4).folder)


@pytest.mark.parametrize("edited", ["mine.py", "helper.py", "late.py", "factor.txt"])
def test_runs_from_before_and_after_an_edit_are_never_mixed(tmp_path, monkeypatch, edited):
    monkeypatch.chdir(tmp_path)
    solver = "import helper\n\ndef solve(point):\n    import late\n    open('scratch.txt', 'w').write(str(point))\n"
    solver += "    open('scratch.txt').read()\n"
    solver += "    return [1 * helper.ONE * late.ONE * float(open('factor.txt').read()) * point['a']]\n"
    for name, text in {"mine.py": solver, "helper.py": "ONE = 1\n", "late.py": "ONE = 1\n", "factor.txt": "1"}.items():
        Path(name).write_text(text)

    def recipe(runs):
        return toy(runs=runs).model_copy(update={"solver": Solver(name="mine:solve")})

    with ThreadPoolExecutor(1) as pool:  # its thread keeps a process, as a cluster's worker does
        simulate(recipe(4), "runs", executor=pool)
        Path("mine.py").write_text("# a comment changes nothing\n" + solver)
        simulate(recipe(6), "runs", executor=pool)
        Path(edited).write_text(Path(edited).read_text().replace("1", "2"))
        for runs in (6, 8):
            with pytest.raises(cf.InputError, match=f"solver's .*{Path(edited).stem}.* has changed"):
                simulate(recipe(runs), "runs", executor=pool)
        table = Dataset("runs").table()
        np.testing.assert_array_equal(table.outputs["y"][:, 0], table.parameters["a"])
        simulate(recipe(8), "runs", executor=pool, same_solver=True)
        assert len(simulate(recipe(9), "runs", executor=pool).table()) == 9


def test_a_users_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "runs.sqlite")) as connection:
        connection.execute("CREATE TABLE mine (x)")
    before = (tmp_path / "runs.sqlite").read_bytes()
    with pytest.raises(cf.InputError, match="not a cosmoflash data set"):
        simulate(toy(), tmp_path)
    assert (tmp_path / "runs.sqlite").read_bytes() == before


@pytest.mark.parametrize("names", ["omegabh2 omegach2 H0* logA", "omega_b omega_cdm h A_s", "ombh2 omch2 H0 theta"])
def test_a_design_reads_a_chain_under_other_names_and_after_its_burn_in(tmp_path, names):
    mean, sigma = np.array([0.0224, 0.12, 67, 3.0]), np.array([1e-4, 1e-3, 0.5, 0.01])
    draws = mean + sigma * np.random.default_rng(0).normal(size=(2000, 4))
    draws[:400] += 10 * sigma
    if "A_s" in names:
        draws[:, 2:] = np.c_[draws[:, 2] / 100, 1e-10 * np.exp(draws[:, 3])]
    (tmp_path / "c.paramnames").write_text("\n".join(names.split()))
    np.savetxt(tmp_path / "c_1.txt", np.c_[np.ones((2000, 2)), draws])
    box = {"ombh2": [0.02, 0.025], "omch2": [0.1, 0.14], "H0": [60, 75], "logA": [2.8, 3.2]}
    recipe = toy(runs=200, region={"method": "chain", "chain": str(tmp_path / "c"), "inflate": 1}, parameters=box)
    if "theta" in names:
        with pytest.raises(cf.InputError, match="no column for logA"):
            points_of(recipe)
    else:
        np.testing.assert_allclose(points_of(recipe).std(axis=0), sigma, rtol=0.1)
