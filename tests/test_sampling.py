import pickle
from functools import cache

import jax
import numpy as np
import pytest
from scipy import stats
from support import PLANCK

import cosmoflash as cf
from cosmoflash.inference import (
    ACTDR6,
    Likelihood,
    Posterior,
    best_fit,
    fisher,
    log_uniform,
    normal,
    profile,
    sample,
    uniform,
)
from cosmoflash.inference.likelihoods.base import LikelihoodTerm
from cosmoflash.inference.results.diagnostics import share_beyond

MEAN = np.array([1.0, -200.0, 0.003])
COVARIANCE = np.array([[1, 95, 0], [95, 1e4, 0.01], [0, 0.01, 1e-6]])


class Correlated(Likelihood):
    def priors(self):
        return {"x": uniform(-50, 50), "y": uniform(-2000, 2000), "z": uniform(-1, 1)}

    def bind(self, supplier):
        def log_likelihood(point):
            residual = jax.numpy.array([point[name] for name in "xyz"]) - MEAN
            return -0.5 * residual @ np.linalg.inv(COVARIANCE) @ residual

        return LikelihoodTerm(log_likelihood)


@cache
def gaussian():
    return Posterior(Correlated())


@pytest.mark.parametrize(
    "settings",
    [{"method": method} for method in ("hmc-jumps", "nuts", "mclmc", "mclmc-unadjusted", "pathfinder")]
    + [{"start": "pathfinder"}],
    ids=str,
)
def test_each_sampler_recovers_a_badly_scaled_gaussian(settings):
    chains = sample(gaussian(), draws=1500, evidence=True, **settings)
    assert not chains.problems and chains["x"].shape == (4, 1500)
    volume = np.sqrt(np.linalg.det(2 * np.pi * COVARIANCE)) / (100 * 4000 * 2)
    assert chains.facts["log_evidence"] == pytest.approx(np.log(volume), abs=0.04)
    for name, mean, sigma in zip("xyz", MEAN, np.sqrt(np.diag(COVARIANCE)), strict=True):
        assert chains[name].mean() == pytest.approx(mean, abs=0.07 * sigma)
        assert chains[name].std() == pytest.approx(sigma, rel=0.05)


def test_sampling_no_data_returns_the_priors():
    priors = {"a": uniform(2, 5), "b": normal(1, 3), "c": log_uniform(1e-3, 10), "d": normal(0.5, 1, low=0), "e": 7.0}
    truths = {
        "a": stats.uniform(2, 3),
        "b": stats.norm(1, 3),
        "c": stats.loguniform(1e-3, 10),
        "d": stats.truncnorm(-0.5, np.inf, 0.5),
    }
    posterior = Posterior(None, priors)
    chains, x = sample(posterior, draws=3000), posterior.prior_transform(np.full(4, 0.3))
    for name, truth in truths.items():
        assert stats.kstest(chains[name].ravel(), truth.cdf).statistic < 0.025
    np.testing.assert_allclose(x, [truth.ppf(0.3) for truth in truths.values()])
    assert posterior(x) == pytest.approx(
        sum(truth.logpdf(value) for truth, value in zip(truths.values(), x, strict=True))
    )


def test_a_prior_on_a_derived_parameter_shapes_it():
    fixed = {name: PLANCK[name] for name in ("H0", "ombh2", "omch2", "ns")}
    chains = sample(
        Posterior(None, fixed | {"logA": uniform(2, 4)}, derived_priors={"sigma8": normal(0.7, 0.01)}), draws=1000
    )
    assert (chains["sigma8"].mean(), chains["sigma8"].std()) == pytest.approx((0.7, 0.01), abs=8e-4)


def test_best_fit_profile_and_fisher_of_a_gaussian():
    np.testing.assert_allclose(list(best_fit(gaussian()).point.values()), MEAN, rtol=1e-3)
    np.testing.assert_allclose(profile(gaussian(), "y", [-200, -100, -500, 5000]), [0, 1, 9, np.inf], atol=1e-4)
    np.testing.assert_allclose(np.linalg.inv(fisher(gaussian())), COVARIANCE, rtol=1e-6, atol=1e-9)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("settings", "stage"),
    [({"draws": 200}, "warm-up"), ({"draws": 200}, "sampling"), ({"draws": 200, "method": "nuts"}, "sampling")],
)
def test_a_seed_fixes_a_run_and_an_interrupted_one_resumes(tmp_path, monkeypatch, settings, stage):
    monkeypatch.setattr("cosmoflash.inference.sampling.checkpoint._SECONDS_BETWEEN_SAVES", 0)
    stages, state = [], tmp_path / "state.npz"

    def interrupt(*progress):
        if progress[0] == stage and progress[1] >= 40:
            stages.append(progress)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sample(gaussian(), seed=3, checkpoint=state, progress=interrupt, **settings)
    with pytest.raises(cf.InputError, match="another analysis"):
        sample(gaussian(), seed=4, checkpoint=state, **settings)
    resumed = sample(
        gaussian(), seed=3, checkpoint=state, progress=lambda *progress: stages.append(progress), **settings
    )
    stopped, _, _, went_on = stages[:4]
    assert went_on[0] == stage and went_on[1] > stopped[1]
    np.testing.assert_array_equal(resumed["x"], sample(gaussian(), seed=3, **settings)["x"])
    assert resumed.to_getdist().mean("y") == pytest.approx(float(resumed.to_arviz().posterior["y"].mean()))


def test_the_log_posterior_is_a_plain_function():
    posterior = Posterior(ACTDR6(), {"h": uniform(0.3, 0.8), "As": log_uniform(1e-9, 4e-9)})
    x = posterior.typical()
    assert isinstance(posterior(x), float) and posterior(2 * x) == -np.inf
    assert pickle.loads(pickle.dumps(posterior))(dict(zip(posterior.names, x, strict=True))) == posterior(x)
    assert posterior.priors["h"].bounds == (0.4, 0.8) and "cut" in posterior.notes[0]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"H0": uniform(0.6, 0.8)}, "use the name h"),
        ({"Omega_b": 0.05}, "physical density"),
        ({"H0": 67, "thetastar": 0.0104}, "both set"),
        ({"nrunrun": 0.01}, "not modelled"),
        ({"nrunrun": uniform(-0.1, 0.1)}, "nrunrun is not modelled"),
        ({"HMCode_logT_AGN": uniform(7.5, 8)}, "HMCode_logT_AGN is not modelled"),
        ({"num_massive_neutrinos": uniform(1, 3)}, "cannot be sampled"),
        ({"mnu": 3.0}, "mnu=3 is outside"),
        ({"A_atc": 1.0}, "did you mean A_act"),
    ],
)
def test_bad_priors_are_named(parameters, message):
    with pytest.raises(cf.InputError, match=message):
        best_fit(Posterior(ACTDR6(), parameters))


@pytest.mark.parametrize("face", [0.0, 1.5, 2.8])
def test_the_share_cut_off_is_estimated_from_the_draws_that_remain(face):
    draws = np.random.default_rng(0).normal(size=8000)
    assert share_beyond(draws[draws < face], face, np.inf, -np.inf) == pytest.approx(stats.norm.sf(face), rel=0.3)


def test_a_run_resumes_only_on_the_same_data_and_a_damaged_checkpoint_is_rebuilt(tmp_path, monkeypatch):
    state = tmp_path / "state.npz"
    first = sample(gaussian(), draws=50, checkpoint=state)
    monkeypatch.setitem(globals(), "MEAN", MEAN + np.array([0.5, 0, 0]))  # the density at the mode stays as it was
    with pytest.raises(cf.InputError, match="other data"):
        sample(Posterior(Correlated()), draws=50, checkpoint=state)
    monkeypatch.undo()
    state.write_bytes(state.read_bytes()[:500])
    np.testing.assert_array_equal(sample(gaussian(), draws=50, checkpoint=state)["x"], first["x"])
    np.savez(state, mine=1)
    with pytest.raises(cf.InputError, match="no checkpoint"):
        sample(gaussian(), draws=50, checkpoint=state, restart=True)


@pytest.mark.parametrize(
    "settings",
    [{"method": "nested", "draws": 100}, {"method": "pathfinder", "warmup": 100}, {"draws": 50, "min_ess": 9}],
)
def test_a_setting_that_would_be_ignored_is_refused(settings):
    with pytest.raises(cf.InputError, match="has no effect"):
        sample(gaussian(), **settings)


def test_a_tie_makes_two_names_one_parameter():
    posterior = Posterior(Correlated(), {"x": "common", "z": "x", "common": normal(0, 1)})
    assert posterior.names == ["y", "common"] and posterior.priors_in_use()["z"] == "common"
    assert posterior.log_likelihood([-190.0, 0.004]) == pytest.approx(gaussian().log_likelihood([0.004, -190, 0.004]))
    assert Posterior(Correlated(), {"x": "z", "z": 0.25}).fixed == {"x": 0.25, "z": 0.25}
    tied = Posterior(ACTDR6(), {"P_act": "A_act"})
    assert "P_act" not in tied.names and tied.derived(np.append(tied.typical()[:-1], 1.01))["P_act"] == 1.01


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"P_act": "A_atc"}, "tied to 'A_atc'.*did you mean A_act"),
        ({"P_act": "A_act", "A_act": "P_act"}, "circle"),
        ({"P_act": "sigma8"}, "no prior or value"),
        ({"Q_act": "A_act"}, "nothing reads it"),
    ],
)
def test_a_tie_that_leads_nowhere_is_refused(parameters, message):
    with pytest.raises(cf.InputError, match=message):
        Posterior(ACTDR6(), parameters)
