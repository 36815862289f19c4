"""Several modes, curved ridges and walls: the default gets them right, and any other method is right or says so."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from known_posteriors import SHAPES, errors_of, posterior_of
from support import needs_data

from cosmoflash.inference import ACTDR6, Analysis, FullShape, Posterior, best_fit, normal, sample, uniform
from cosmoflash.inference.sampling import hmc_jumps


def assert_right(shape, chains):
    mean, width, log_evidence = errors_of(shape, chains)
    assert not chains.problems and mean < 0.15 and width < 0.1 and log_evidence < 0.1


@pytest.mark.parametrize(
    ("shape", "seed"), [*((shape, 0) for shape in SHAPES), *(("a banana", seed) for seed in range(1, 5))]
)
def test_the_default_gives_the_moments_and_the_evidence_of_a_grid(shape, seed):
    chains = sample(posterior_of(shape), seed=seed, evidence=True)
    assert_right(shape, chains)
    assert chains.facts["method"] == "hmc-jumps"


@pytest.mark.parametrize("method", ["nuts", "pathfinder"])
def test_a_method_that_stays_in_one_mode_fails(method):
    assert "several modes" in sample(posterior_of("far modes"), method=method).problems[-1]


@pytest.mark.parametrize("method", ["nuts", "mclmc"])
def test_a_wall_causes_no_divergences(method):
    chains = sample(posterior_of("a wall"), method=method)
    assert_right("a wall", chains)
    assert chains.facts["divergences"] == 0


def test_the_best_fit_is_the_highest_mode_or_lies_on_the_wall():
    assert best_fit(posterior_of("a spike")).point == pytest.approx({"x": 5, "y": -4, "t": -4}, abs=1e-3)
    normal_to_wall, variances = np.array([1, 0.71]), np.array([0.49, 1])
    x, y = 1 - 0.71 * variances * normal_to_wall / (variances @ normal_to_wall**2)
    assert best_fit(posterior_of("a wall")).point == pytest.approx({"x": x, "y": y, "t": y}, abs=0.03)


def test_nested_sampling_takes_over_from_a_run_that_cannot_converge_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(hmc_jumps, "shortfall", lambda *_: np.inf)
    monkeypatch.setattr(hmc_jumps, "_MOST_DRAWS", (10, 10))
    monkeypatch.setattr("cosmoflash.inference.sampling.nested._LIVE", 400)
    calls = []

    def interrupt(stage, done, total):
        if "calls" in stage:
            monkeypatch.setattr("cosmoflash.inference.sampling.checkpoint._SECONDS_BETWEEN_SAVES", 0)
            calls.append(done)
            if len(calls) == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sample(posterior_of("near modes"), checkpoint=tmp_path / "state.npz", progress=interrupt)
    chains = sample(posterior_of("near modes"), checkpoint=tmp_path / "state.npz", progress=interrupt)
    assert_right("near modes", chains)
    assert (
        chains.facts["method"] == "nested" and "took over" in chains.facts["notes"][-1] and calls == sorted(set(calls))
    )


@pytest.mark.quick
@pytest.mark.parametrize("method", ["hmc-jumps", "nested", "nuts", "mclmc", "mclmc-unadjusted", "pathfinder"])
def test_every_method_samples_a_single_parameter(method, monkeypatch):
    monkeypatch.setattr("cosmoflash.inference.sampling.nested._LIVE", 200)
    chains = sample(Posterior(lambda point: -0.5 * point["x"] ** 2, {"x": normal(0, 1)}), method=method, evidence=True)
    assert not chains.problems and chains.facts["log_evidence"] == pytest.approx(np.log(0.5**0.5), abs=0.05)
    assert (chains["x"].mean(), chains["x"].std()) == pytest.approx((0, 0.5**0.5), abs=0.06)


@pytest.mark.parametrize(
    ("parameters", "derived", "volume"),
    [
        ({"H0": uniform(20, 100)}, {}, 80 * 4 * 5),  # the box ends at 40
        ({}, {"w+wa": uniform(-10, 0)}, 60 * (4 * 5 - 4.5)),
        ({}, {"H0": normal(70, 0.03)}, np.sqrt(2 * np.pi * (1 + 0.03**2)) * 4 * 5),
    ],
)
def test_the_evidence_is_that_of_the_priors_as_they_were_stated(parameters, derived, volume):
    def log_likelihood(cosmology):
        scaled = jnp.array([cosmology["H0"] - 70, (cosmology["w"] + 1) / 0.05, (cosmology["wa"] + 0.5) / 0.1])
        return -0.5 * scaled @ scaled + 0 * cosmology["age"]

    stated = {"ombh2": 0.0224, "omch2": 0.12, "H0": uniform(40, 100), "w": uniform(-3, 1), "wa": uniform(-3, 2)}
    facts = sample(Posterior(log_likelihood, stated | parameters, derived_priors=derived), evidence=True).facts
    expected = np.log((2 * np.pi) ** 1.5 * 0.05 * 0.1 / volume)
    assert facts["log_evidence"] == pytest.approx(expected, abs=0.04 + 0.2 * ("H0" in derived))


def test_act_with_free_dark_energy_converges_against_the_end_of_its_prior():
    chains = sample(Posterior(ACTDR6(), {"w": uniform(-2, -0.3), "H0": uniform(40, 100)}))
    # About 1% of this posterior lies beyond w + wa = −0.5, where a cut starts to be reported. Seeds give up to 2%.
    assert all(re.search(r"w \+ wa = -0.5 cuts off about [12]%", problem) for problem in chains.problems)
    assert chains.facts["method"] == "hmc-jumps"
    assert chains["H0"].max() > 99 and chains["w"].min() < -1.99


@needs_data
def test_the_second_mode_of_the_abacus_bias_has_its_weight():
    """A grid of 33 × 61 × 71 points over this posterior gives bs = −0.28 ± 0.96."""
    fiducial, stem = {"H0": 67.36, "ombh2": 0.02237, "omch2": 0.12}, "data:abacus_desi/abacus_cubic_LRG"
    lrg = {"name": "lrg", "data": f"{stem}_mean_ell02_data.txt", "z": 0.8, "range": (0.02, 0.2), "bin_width": 0.005}
    likelihood = FullShape(
        covariance=f"{stem}_covariance_V25.txt.gz", mocks=1000, samples=[lrg | {"fiducial": fiducial}]
    )
    chains = sample(Posterior(likelihood, fiducial | {"logA": 3.0364, "ns": 0.9649}))
    assert not chains.problems and chains.facts["modes"] == 2
    assert (chains["bs_lrg"].mean(), chains["bs_lrg"].std()) == pytest.approx((-0.28, 0.96), abs=0.09)


@pytest.mark.parametrize("seed", [100, 101, 108])
@pytest.mark.parametrize("shape", ["a banana", "a ridge into a prior's end"])
def test_a_thin_ridge_is_followed_to_its_ends(shape, seed):
    mean, width, _ = errors_of(shape, sample(posterior_of(shape), seed=seed))
    assert mean < 0.04 and width < 0.03


@needs_data
def test_planck_reaches_the_closed_end_of_its_geometric_degeneracy():
    """The truth is a quadrature over omk, with the other parameters integrated out by importance sampling."""
    priors = {"omk": {"uniform": [-0.1, 0.05]}, "H0": {"uniform": [40, 100]}}
    chains = sample(
        Analysis(likelihoods=["planck-lite", "planck-low-tt", "planck-low-ee"], parameters=priors).posterior()
    )
    assert not chains.problems and chains["omk"].std() == pytest.approx(0.0166, rel=0.03)
    assert (chains["omk"] < -0.0812).mean() == pytest.approx(0.015, rel=0.4)
