import gzip
import hashlib
import json
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import getdist
import numpy as np
import pytest
import yaml
from support import PLANCK, command, load, needs_data

import cosmoflash as cf
from cosmoflash.inference import Analysis
from cosmoflash.readers import download
from cosmoflash.readers.folder import data_file, data_folder, data_sets

TYPED = [f"{name}={value}" for name, value in PLANCK.items()]


@pytest.mark.quick
def test_predict_writes_text_arrays_and_plots(tmp_path):
    command("predict", "cmb", *TYPED, "--lmax", 300, "--ell-factor", "--out", "a.txt", "--plot", "a.png", cwd=tmp_path)
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "a.txt")[:, 1], load("cmb")(PLANCK, lmax=300, ell_factor=True)["tt"], rtol=1e-9
    )
    assert (tmp_path / "a.png").stat().st_size > 5000
    assert "exists" in command("predict", "cmb", *TYPED, "--out", "a.txt", cwd=tmp_path, status=2).stderr
    (tmp_path / "table.csv").write_text("H0;b1\n66;1\n68;2\n")
    rest = (*TYPED[1:], "--table", "table.csv", "--k", "0.01:0.2:5", "--z", "0.5,1", "--fiducial", "0.31")
    truth = load("rsd")(
        PLANCK | {"H0": [66, 68], "b1": [1, 2]}, k=np.geomspace(0.01, 0.2, 5), z=[0.5, 1], fiducial=0.31
    )
    for name in ("b.npz", "b.csv"):
        command("predict", "rsd", *rest, "--out", name, cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "b.npz")["P2"], truth[:, :, 1], rtol=1e-9)
    np.testing.assert_allclose(
        np.genfromtxt(tmp_path / "b.csv", delimiter=",", names=True)["P4"], truth[:, :, 2].ravel(), rtol=1e-9
    )


def test_an_output_holds_what_its_name_says_and_has_a_path_of_its_own(tmp_path):
    predict, truth = ("predict", "cmb", *TYPED, "--lmax", 9), load("cmb")(PLANCK, lmax=9)["ee"]
    for name in ("a.npy", "a.txt.gz"):
        command(*predict, "--out", name, cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "a.npy")["ee"], truth)
    np.testing.assert_allclose(np.loadtxt(gzip.open(tmp_path / "a.txt.gz"))[:, 3], truth)  # noqa: SIM115
    (tmp_path / "table.csv").write_text("w\n-1.0\n")
    for options, cause in (
        (("--out", "b.fits"), "must end in"),
        (("--out", "b.png", "--plot", "./b.png"), "another output"),
        (("--out", "b.txt", "--plot", "b.image"), "suffix"),
        (("--table", "table.csv", "--out", "table.csv", "--overwrite"), "an input"),
    ):
        assert cause in command(*predict, *options, cwd=tmp_path, status=2).stderr
    assert {path.name for path in tmp_path.iterdir()} == {"a.npy", "a.txt.gz", "table.csv"}


@pytest.mark.quick
def test_info_and_errors(tmp_path):
    assert "km/s/Mpc" in command("info", "cmb", cwd=tmp_path).stdout
    assert json.loads(command("info", "cmb", "--json", cwd=tmp_path).stdout)["recipe"]["versions"]["camb"]
    printed = command("predict", "background", *TYPED, "--z", "0,1", cwd=tmp_path).stdout
    assert np.genfromtxt(printed.splitlines(), names=True)["rdrag"] == pytest.approx(147.1, abs=0.02)
    assert "use the name h" in command("predict", "cmb", "H0=0.67", *TYPED[1:], cwd=tmp_path, status=2).stderr


def test_a_missing_extra_gives_the_install_command(tmp_path):
    code = "import sys; sys.modules['jax'] = None; from cosmoflash.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "fit", "act-dr6"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.strip().endswith('pip install ".[fit]"')


def test_fit_reproduces_act_dr6_and_check_confirms_it(tmp_path):
    done = command("fit", "act-dr6", "--out", "act", cwd=tmp_path, COSMOFLASH_DATA=str(tmp_path))
    assert "warm-up: 100 of 100" in done.stderr and re.search(r"act-dr6 +15\d\.\d\d +135", done.stdout)
    summary = json.loads((tmp_path / "act/summary.json").read_text())
    for name, (mean, sigma) in {
        "H0": (66.11, 0.79),
        "ombh2": (0.02259, 0.00017),
        "omch2": (0.1238, 0.0021),
        "ns": (0.9666, 0.0077),
    }.items():
        own = summary["parameters"][name]
        assert own["mean"] == pytest.approx(mean, abs=0.4 * sigma) and own["std"] == pytest.approx(sigma, rel=0.15)
        assert own["r_hat"] < 1.01 and own["ess"] >= 1000
    assert getdist.loadMCSamples(str(tmp_path / "act/chain"), no_cache=True).mean("sigma8") == pytest.approx(
        summary["parameters"]["sigma8"]["mean"]
    )
    assert all((tmp_path / f"act/{name}.{kind}").exists() for name in ("triangle", "data") for kind in ("pdf", "png"))
    assert "exists" in command("fit", "act-dr6", "--out", "act", cwd=tmp_path, status=2).stderr
    command("check", "act", "--points", 5, cwd=tmp_path)
    report = json.loads((tmp_path / "act/check.json").read_text())
    assert report["delta_chi2"]["scatter"] < 0.1
    runs = sorted((tmp_path / "act/exact").iterdir())
    kept = runs[1].stat().st_mtime_ns
    runs[0].write_bytes(runs[0].read_bytes()[:100])
    command("check", "act", "--points", 5, cwd=tmp_path)
    assert json.loads((tmp_path / "act/check.json").read_text()) == report and runs[1].stat().st_mtime_ns == kept
    for entry in (tmp_path.parent / "cache/cosmoflash/jax").glob("*-cache"):
        entry.write_bytes(b"damaged")
    assert "arning" not in command("fit", "act-dr6", "--out", "act", "--overwrite", "--seed", 1, cwd=tmp_path).stderr
    assert not (tmp_path / "act/check.json").exists() and not (tmp_path / "act/exact").exists()


def fit_file(folder, status, **analysis):
    (folder / "own.yaml").write_text(yaml.safe_dump({"likelihoods": ["act-dr6"], "plot": ["H0", "tau"]} | analysis))
    return command("fit", "own.yaml", "--out", "own", "--overwrite", cwd=folder, status=status).stderr


@pytest.mark.quick
def test_fit_fails_loudly_and_keeps_the_chains(tmp_path):
    assert "not converged" in fit_file(tmp_path, 1, sampler={"draws": 10})
    assert (tmp_path / "own/chain_4.txt").exists()
    assert "samplr: unknown key" in fit_file(tmp_path, 2, samplr={})


def test_the_box_may_not_cut_a_posterior_but_a_prior_may(tmp_path):
    assert "limit tau = 0.02 cuts off" in fit_file(tmp_path, 1, parameters={"tau": {"normal": [0.025, 0.006]}})
    assert "cuts off" not in fit_file(
        tmp_path, 0, parameters={"tau": {"normal": [0.025, 0.006], "uniform": [0.02, 0.1]}}
    )


@needs_data
def test_check_runs_velocileptors_and_camb_for_galaxies(tmp_path):
    k = np.array([0.03, 0.08, 0.13])
    truth = load("rsd")(PLANCK | {"b1": 1.0}, k=k, z=0.5, fiducial=0.3)[:2]
    np.savetxt(tmp_path / "data.txt", np.c_[k, truth.T])
    np.save(tmp_path / "covariance.npy", np.diag(np.tile(0.02 * truth[0], 2) ** 2))
    sample = {"name": "s", "data": "data.txt", "z": 0.5, "fiducial": 0.3, "range": [0, 1], "priors": {"b2": 0, "bs": 0}}
    likelihoods = ["desi-dr2-bao", {"full-shape": {"covariance": "covariance.npy", "samples": [sample]}}]
    fit_file(
        tmp_path,
        0,
        likelihoods=likelihoods,
        parameters={"ombh2": 0.0224, "ns": 0.965, "logA": 3.04},
        plot=["H0", "b1_s"],
        blind=True,
    )
    assert json.loads((tmp_path / "own/summary.json").read_text())["parameters"]["alpha0_s"]["mean"] == 0
    command("check", "own", "--points", 5, cwd=tmp_path)
    assert 0 < json.loads((tmp_path / "own/check.json").read_text())["delta_chi2"]["scatter"] < 0.1


@pytest.mark.quick
def test_data_downloads_checks_and_explains(tmp_path, monkeypatch):
    (tmp_path / "served").mkdir()
    (tmp_path / "served/a.txt").write_text("1 2 3")
    refusals = [503, 429]

    class Busy(SimpleHTTPRequestHandler):
        def do_GET(self):
            return self.send_error(refusals.pop()) if refusals else super().do_GET()

    server = HTTPServer(("127.0.0.1", 0), partial(Busy, directory=tmp_path / "served"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    group = {
        "folder": "own",
        "url": f"http://127.0.0.1:{server.server_port}/",
        "files": {"a.txt": hashlib.sha256(b"1 2 3").hexdigest()},
    }
    sets = {
        "good": [group],
        "wrong": [group | {"folder": "wrong", "files": {"a.txt": "0" * 64}}],
        "gone": [group | {"files": {"b.txt": "0" * 64}}],
    }
    (tmp_path / "sources.json").write_text(json.dumps(sets))
    monkeypatch.setattr("cosmoflash.readers.folder.SOURCES", tmp_path / "sources.json")
    monkeypatch.setenv("COSMOFLASH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with server:
        download.download("good")
        with pytest.raises(cf.InputError, match="checksum"):
            download.download("wrong")
        with pytest.raises(cf.InputError, match=r"(?s)status 404.*put them here.*data/own/b\.txt"):
            download.download("gone")
        server.shutdown()
    assert (tmp_path / "data/own/a.txt").read_text() == "1 2 3" and not (tmp_path / "data/wrong/a.txt").exists()


@needs_data
def test_the_data_command_fetches_the_published_checksums_from_a_mirror(tmp_path):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=data_folder())) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}"
        command(
            "data",
            "desi-dr2-bao",
            "planck-lite",
            "--mirror",
            mirror,
            cwd=tmp_path,
            COSMOFLASH_DATA=str(tmp_path),
            no_proxy="127.0.0.1",
        )
        server.shutdown()
    assert len(list(tmp_path.rglob("*.*"))) == 8


@needs_data
def test_a_fit_that_lacks_data_prints_the_command_that_fetches_them_all(tmp_path):
    table = "data:bao_tables/desi_2024_gaussian_bao_ALL_GCcomb"
    (tmp_path / "my fit.yaml").write_text(
        f"likelihoods: [p-act, union3, {{bao: {{data: '{table}_mean.txt', covariance: '{table}_cov.txt'}}}}]"
    )
    here = {"cwd": tmp_path, "COSMOFLASH_DATA": str(tmp_path / "data"), "no_proxy": "127.0.0.1"}
    assert "run: cosmoflash data 'my fit.yaml'" in command("fit", "my fit.yaml", status=2, **here).stderr
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=data_folder())) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command("data", "my fit.yaml", "--mirror", f"http://127.0.0.1:{server.server_port}", **here)
        server.shutdown()
    fetched = {"planck2018_lite", "planck2018_low_lognormal", "planck_lowl_ee", "supernovae", "bao_tables"}
    assert {path.name for path in (tmp_path / "data").iterdir()} == fetched


@needs_data
@pytest.mark.parametrize("others", [[], ["act-dr6"]])
@pytest.mark.parametrize(
    "name", ["joint-lensing", "act-dr6-lensing", "planck-pr4-lensing", "pantheon-plus-shoes", "des-dovekie"]
)
def test_the_sets_of_an_analysis_hold_all_that_it_reads(name, others, tmp_path, monkeypatch):
    analysis = Analysis(likelihoods=[name, *others])
    for file in (file for one in analysis.data_sets() for file in data_sets()[one]):
        assert hashlib.sha256(data_file(file.name).read_bytes()).hexdigest() == file.sha256
        if not (link := tmp_path / file.name).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(data_file(file.name))
    monkeypatch.setenv("COSMOFLASH_DATA", str(tmp_path))
    monkeypatch.setattr("cosmoflash.readers.folder.find_spec", lambda name: None)
    assert "omch2" in analysis.posterior().names or not others
