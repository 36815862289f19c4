"""Stored formats stay readable, and damaged files get a one-line error."""

import json
import shutil
import sqlite3

import camb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file
from support import DATA, PLANCK, ROOT, load, without

import cosmoflash as cf
from cosmoflash.core.files import replacing
from cosmoflash.inference import Chains, read_analysis
from cosmoflash.inference.check import check
from cosmoflash.inference.fit import fit
from cosmoflash.inference.results.folder import fit_folder
from cosmoflash.training.dataset import Dataset
from cosmoflash.training.recipe import read_recipe
from cosmoflash.training.solvers.camb import camb_parameters

FIRST = DATA / "format-1"


@pytest.mark.quick
def test_format_1_still_opens():
    table = Dataset(FIRST / "runs").table()
    np.testing.assert_allclose(
        table.outputs["bump"],
        np.exp(table.parameters["a"][:, None] * np.sin(table.grids["x"])) + table.parameters["b"][:, None] ** 2,
    )
    found = cf.load(FIRST / "plain.safetensors")({"a": 0.5, "b": 0.5})
    np.testing.assert_allclose(found["bump"], np.exp(0.5 * np.sin(found["x"])) + 0.25, rtol=0.02)
    assert cf.load(FIRST / "background.safetensors")(PLANCK)["rdrag"] == pytest.approx(147.1, abs=0.1)
    chains = Chains.load(FIRST / "fit")
    assert chains["x"].shape == (2, 50) and chains.statistics["x"]["mean"] == pytest.approx(
        chains.facts["parameters"]["x"]["mean"]
    )


@pytest.mark.parametrize("model", ["cmb", "matter", "recon", "heft"])
def test_a_physical_model_of_format_1_gives_what_it_gave_then(model, tmp_path):
    """The first two were trained with omk, r, nrun or feedback as plain inputs, and `cmb` with three cool neutrinos."""
    case = json.loads((FIRST / "results.json").read_text())[model]
    cf.load(FIRST / f"{model}.safetensors").save(tmp_path / "again.safetensors")
    for path in (FIRST / f"{model}.safetensors", tmp_path / "again.safetensors"):
        found = cf.load(path)(case["point"], **case["options"])
        found = np.array(list(without(found, "ell").values())) if isinstance(found, dict) else found
        np.testing.assert_allclose(found[..., :: 13 if model == "cmb" else 1].ravel(), case["values"], rtol=1e-9)


def test_format_2_still_opens():
    found = cf.load(DATA / "format-2/background.safetensors")(PLANCK | {"omk": -0.02, "YHe": 0.26})
    assert found["DAstar"] == pytest.approx(
        camb.get_background(camb_parameters(PLANCK | {"omk": -0.02, "YHe": 0.26})).get_derived_params()["DAstar"],
        rel=1e-4,
    )


def test_format_3_still_opens():
    point, options = PLANCK | {"B1": 1.0, "F": 0.8, "nrun": 0.02}, {"k": [0.05, 0.12], "z": 0.5, "fiducial": 0.31}
    found = cf.load(DATA / "format-3/recon.safetensors")(point, **options)
    np.testing.assert_allclose(found[0], cf.load("recon")(point, **options)[0], rtol=0.01)


def read_set(path):
    return Dataset(path.parent).recipe, Dataset(path.parent).split()


READERS = {
    FIRST / "plain.safetensors": cf.load,
    FIRST / "runs/runs.sqlite": read_set,
    ROOT / "examples/running.yaml": read_recipe,
    ROOT / "examples/boss.yaml": read_analysis,
}


@pytest.mark.parametrize("sample", READERS, ids=lambda path: path.name)
@given(data=st.data())
def test_a_damaged_file_reads_or_gives_one_line(sample, data, tmp_path):
    content = bytearray(sample.read_bytes())
    place = int(data.draw(st.floats(0, 1, exclude_max=True)) * len(content))
    content[place : None if data.draw(st.booleans()) else place + 4] = data.draw(st.binary(min_size=4, max_size=4))
    (path := tmp_path / sample.name).write_bytes(content)
    try:
        READERS[sample](path)
    except cf.InputError as error:
        assert "\n" not in str(error)
    else:
        assert sample.suffix != ".safetensors" or content == sample.read_bytes()  # its checksum covers every number


def test_newer_formats_ask_for_an_upgrade(tmp_path):
    save_file({"x": np.zeros(1)}, tmp_path / "new.safetensors", {"cosmoflash_format": "4"})
    (tmp_path / "new.yaml").write_text("format: 2")
    shutil.copy(FIRST / "runs/runs.sqlite", tmp_path)
    sqlite3.connect(tmp_path / "runs.sqlite").execute("PRAGMA user_version = 2").connection.close()
    for read, name in (
        (cf.load, "new.safetensors"),
        (read_recipe, "new.yaml"),
        (read_analysis, "new.yaml"),
        (read_set, "runs.sqlite"),
    ):
        with pytest.raises(cf.InputError, match="upgrade"):
            read(tmp_path / name)


def test_nothing_is_overwritten_unasked_or_by_half(tmp_path):
    load("background").save(path := tmp_path / "own.safetensors")
    with pytest.raises(cf.InputError, match="exists"):
        load("cmb").save(path)
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert cf.load(path).model == "background" and list(tmp_path.iterdir()) == [path]


@pytest.fixture
def old_fit(tmp_path):
    """A finished fit as format 1's first release left it, with no record of its files."""
    shutil.copytree(FIRST / "fit", tmp_path / "fit")
    (tmp_path / "fit/exact").mkdir()
    for name in ("resolved.yaml", "check.json", "triangle.png", f"exact/{'0' * 20}.safetensors"):
        (tmp_path / "fit" / name).write_text("derived from the old chains")
    return tmp_path / "fit"


def visible(folder):
    return {path.name for path in folder.iterdir() if not path.name.startswith(".")}


@pytest.mark.quick
def test_replacing_a_fit_removes_all_that_came_from_it_and_nothing_else(old_fit):
    chains = Chains.load(old_fit)
    (old_fit / "chain_2019_planck.txt").write_text("mine")
    fewer = Chains({name: own[:1] for name, own in chains.samples.items()}, chains.log_posterior[:1], chains.bounds, {})
    with pytest.raises(cf.InputError, match="overwrit"):
        fewer.save(old_fit)
    fewer.save(old_fit, overwrite=True)
    assert visible(old_fit) == {
        "summary.json",
        "chain.paramnames",
        "chain.ranges",
        "chain_1.txt",
        "chain_2019_planck.txt",
    }
    (old_fit / "chain_1.txt").write_text("edited, so now the user's")
    with pytest.raises(cf.InputError, match=r"chain_1\.txt.*never replaced"):
        chains.save(old_fit, overwrite=True)


@pytest.mark.parametrize(
    "name", ["chain_5.txt", "chain.paramnames", "resolved.yaml", "summary.json", "data.png", "unfinished.npz"]
)
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_fit_refuses_a_users_file_before_it_starts(tmp_path, monkeypatch, name, overwrite):
    monkeypatch.setattr("cosmoflash.inference.fit.sample", lambda *_, **__: pytest.fail("the work began"))
    (tmp_path / name).write_text("mine")
    with pytest.raises(cf.InputError, match=name):
        fit(read_analysis("act-dr6"), tmp_path, overwrite=overwrite)
    assert visible(tmp_path) == {name} and (tmp_path / name).read_text() == "mine"


def test_two_commands_never_share_a_folder(old_fit):
    with fit_folder(old_fit):
        for command in (lambda: fit(read_analysis("act-dr6"), old_fit, overwrite=True), lambda: check(old_fit)):
            with pytest.raises(cf.InputError, match="another process"):
                command()
