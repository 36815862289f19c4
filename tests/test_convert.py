import json
import pickle
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import PLANCK, command, needs_data

import cosmoflash as cf
from cosmoflash.readers.folder import data_file
from cosmoflash.training.convert import convert


@needs_data
def test_capse_gives_its_published_value(tmp_path):
    command(
        "convert", "capse", data_file("capse_weights/TT/weights.npy").parent, "--out", "tt.safetensors", cwd=tmp_path
    )
    predict = cf.load(tmp_path / "tt.safetensors").prepare(ell_factor=True)
    point = {"ln10As": 3.045, "ns": 0.9649, "H0": 67.27, "omega_b": 0.02236, "omega_cdm": 0.1202, "tau": 0.0544}
    for _ in range(2):  # on NumPy, then compiled
        assert predict(point)["tt"][220] == pytest.approx(5730.445, rel=1e-6)
    assert predict(point)["ell"][-1] == 5000 and not predict(point)["tt"][:2].any()


def gated_network(x, weights, biases, alphas, betas):
    for weight, bias, alpha, beta in zip(weights, biases, alphas, betas, strict=False):
        x = x @ np.array(weight) + bias
        x = x * (beta + (1 - np.array(beta)) / (1 + np.exp(-x * alpha)))
    return x @ np.array(weights[-1]) + biases[-1]


@needs_data
def test_emulatelss_matches_its_formula():
    path = data_file(
        "emulatelss_weights/lrg_x_planck_cleft_priors_buzzard_shape_halofit_pmm_20xfast_rs_spectra_1e6pts_training_data_v1_pmm_emu.json"
    )
    own = json.loads(path.read_text())
    ranges = {"logA": (2, 4), "H0": (55, 91), "omch2": (0.08, 0.16), "z": (0, 2)}
    x = np.array([3.04, 67.0, 0.12, 0.5])
    components = (
        gated_network((x - own["param_mean"]) / own["param_sigmas"], own["W"], own["b"], own["alphas"], own["betas"])
        * own["pc_sigmas"]
        + own["pc_mean"]
    )
    truth = own["fstd"] * np.sinh(np.array(own["v"])[:, : len(components)] @ components * own["sigmas"] + own["mean"])
    found = convert("emulatelss", path, names=list(ranges), ranges=ranges, k=(1e-3, 1), output="mm")(
        dict(zip(ranges, x, strict=True))
    )
    np.testing.assert_allclose(found["mm"], truth, rtol=2e-5)
    with pytest.raises(cf.InputError, match="holds no ranges"):
        convert("emulatelss", path, names=list(ranges), k=(1e-3, 1))


def test_a_cosmopower_pickle_matches_its_formula(tmp_path):
    rng = np.random.default_rng(0)
    lists = [
        [rng.normal(size=shape).astype("f4") for shape in shapes] for shapes in ([(2, 8), (8, 5)], [8, 5], [8], [8])
    ]
    scalings = [np.array([0.7, 3.0]), np.array([0.1, 0.2]), np.ones(5), np.full(5, 0.1)]
    (path := tmp_path / "own.pkl").write_bytes(
        pickle.dumps([*lists, *scalings, 2, ["h", "ln10^{10}A_s"], 5, np.arange(2, 7), [8], 2, [2, 8, 5]])
    )
    emulator = convert("cosmopower", path, ranges={"h": (0.5, 0.9), "ln10^{10}A_s": (2, 4)}, log10=True)
    truth = 10 ** (0.1 * gated_network((np.array([0.68, 3.1]) - scalings[0]) / scalings[1], *lists) + 1)
    np.testing.assert_allclose(emulator({"H0": 68, "logA": 3.1})["own"], truth, rtol=1e-6)


@pytest.mark.parametrize(
    ("file", "probe"),
    [
        ("cmb_tt.pkl", "cmb_tt"),
        ("cmb_te.pkl", "cmb_te"),
        ("tf_cmb_template.pkl", "custom_log"),
        ("tf_pca_template.npz", "custom_pca"),
    ],
)
def test_cosmopower_files_match_cosmopower_jax(file, probe, monkeypatch):
    peer = pytest.importorskip("cosmopower_jax.cosmopower_jax")
    for module in ("tensorflow", "tensorflow.python.trackable.data_structures"):  # the peer wants its list class
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(ListWrapper=type("ListWrapper", (list,), {})))
    path = Path(find_spec("cosmopower_jax").origin).parent / "trained_models" / file
    theirs = peer.CosmoPowerJAX(
        probe, **{"filepath": str(path.with_suffix(".npz"))} if "custom" in probe else {}, verbose=False
    )
    x = np.array([0.02237, 0.12, 0.6736, 0.0544, 0.9649, 3.044, 1.0][: theirs.n_parameters])
    emulator = convert(
        "cosmopower",
        path,
        ranges={name: (0.5 * value, 1.5 * value) for name, value in zip(theirs.parameters, x, strict=True)},
        log10="t.p" in file or "cmb_tem" in file,
    )
    truth = np.asarray(theirs.predict(x))
    point = PLANCK | ({"Alens": 1.0} if "custom" in probe else {})
    np.testing.assert_allclose(
        emulator(point)[path.stem], truth, rtol=5e-5, atol=2e-6 * np.abs(truth).max() * (truth.min() < 0)
    )


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (path := tmp_path / "own.pkl").write_bytes(pickle.dumps([Touch()]))
    with pytest.raises(cf.InputError, match="only arrays and lists"):
        convert("cosmopower", path, log10=True)
    assert not (tmp_path / "ran").exists()
