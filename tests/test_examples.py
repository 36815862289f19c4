"""Every bundled analysis and example: its ln L and gradient stay as they were, and the exact codes agree."""

import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from support import DATA, ROOT, needs_data

from cosmoflash.inference import Chains, Posterior, best_fit, read_analysis, sample, uniform
from cosmoflash.inference.analysis import bundled
from cosmoflash.inference.check import check
from cosmoflash.inference.likelihoods import Joint
from cosmoflash.readers.documents import yaml_text
from cosmoflash.readers.folder import data_file

pytestmark = needs_data
PINNED = json.loads((DATA / "pinned.json").read_text())
EXAMPLES = [path.name for path in sorted((ROOT / "examples").glob("*.yaml")) if "likelihoods:" in path.read_text()]


def analysis_of(name, folder):
    if name == "pt-challenge.yaml":  # it is blind, so no value of it is pinned
        script = ROOT / "examples/prepare_pt_challenge.py"
        subprocess.run([sys.executable, script, data_file("ptchallenge/ptchallenge_cmass2.npz"), folder], check=True)
        return read_analysis(shutil.copy(ROOT / "examples" / name, folder))
    return read_analysis(ROOT / "examples" / name if name in EXAMPLES else name)


def test_every_example_is_pinned():
    assert {*bundled(), *EXAMPLES} - PINNED.keys() == {"pt-challenge.yaml"}


@pytest.mark.parametrize("name", PINNED)
def test_the_likelihood_and_its_gradient_are_as_pinned(name, tmp_path):
    posterior, pinned = analysis_of(name, tmp_path).posterior(), PINNED[name]
    assert posterior.names == list(pinned["point"])
    with jax.enable_x64(True):
        value, gradient = jax.value_and_grad(posterior.log_likelihood)(jax.numpy.array(list(pinned["point"].values())))
    assert float(value) == pytest.approx(pinned["log_likelihood"], abs=1e-5)
    np.testing.assert_allclose(gradient, pinned["gradient"], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", [*bundled(), *EXAMPLES])
def test_check_runs_on_every_example(name, tmp_path):
    """One point stands for the chain, so each exact code runs once."""
    analysis = analysis_of(name, tmp_path)
    posterior = analysis.posterior()
    point = best_fit(posterior).point
    samples = {parameter: np.full((2, 4), value) for parameter, value in point.items()}
    bounds = {parameter: prior.bounds for parameter, prior in posterior.priors.items()}
    Chains(samples, np.full((2, 4), posterior(point)), bounds, {}).save(tmp_path / "fit")
    (tmp_path / "fit/resolved.yaml").write_text(yaml_text(analysis.document()))
    with np.errstate(all="ignore"):
        change = check(tmp_path / "fit", points=5, workers=1)["delta_chi2"]["mean"]
    print(name, change)
    assert 0 < abs(change) < 1


def test_planck_gives_its_published_curvature_with_the_default_sampler():
    """Its thin, curved degeneracy makes the first draws diverge. The value is Planck 2018 VI's (arXiv:1807.06209)."""
    chains = sample(Posterior(Joint.of(*read_analysis("planck").likelihoods), {"omk": uniform(-0.1, 0.05)}))
    assert not chains.problems
    assert chains["omk"].mean() == pytest.approx(-0.044, abs=0.4 * 0.0165)
