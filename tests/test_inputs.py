"""The rule for inputs: each one that a way in accepts changes its result. Any other is refused by name."""

from functools import cache

import numpy as np
import pytest
from cobaya.log import LoggedError
from cobaya.model import get_model
from hypothesis import given, settings
from hypothesis import strategies as st
from support import OPTIONS, PLANCK, DataBlock, load, without
from test_interface import flat
from typer.testing import CliRunner

import cosmoflash as cf
from cosmoflash import parameters
from cosmoflash.candl import theory_function
from cosmoflash.cli import app
from cosmoflash.cosmosis import cosmoflash_interface as cosmosis
from cosmoflash.inference import ACTDR6, Posterior, uniform
from cosmoflash.observables.inputs import TRACER_NAMES
from cosmoflash.parameters import FEEDBACK, NEUTRINO_COUNT
from cosmoflash.training.solvers import find_solver

CMB_ONLY = {"tau", "tau_reio", "r", "Alens"}
STEPS = {"H0": 2, "h": 0.02, "As": 1e-10, "ombh2": 5e-4, "omega_b": 5e-4, "thetastar": 3e-5, "cosmomc_theta": 3e-5}
GALAXY_MODELS = ("rsd", "recon", "cleft", "heft")


def changed(point, name, share):
    """Return a point with a name at its typical value, and one with it a little above that."""
    value = 0.7 if name == "f" else TRACER_NAMES.get(name, parameters.typical_value(name))
    rest = without(point, parameters.target_of(name))
    return rest | {name: value}, rest | {name: 3.0 if name == NEUTRINO_COUNT else value + share * STEPS.get(name, 0.01)}


def takes_effect_or_is_refused(way_in, name, share, point=PLANCK):
    before, after = changed(point, name, share)
    try:
        return not np.array_equal(way_in(before), way_in(after))
    except (cf.InputError, LoggedError) as error:
        assert name.lower() in str(error).lower() or parameters.target_of(name) in str(error)
        return True


@cache
def cobaya_model(names, ours):
    requires = {"Cl": {"tt": 300, "bb": 300}}
    info = {
        "theory": {"cosmoflash.cobaya.Cosmoflash": None},
        "likelihood": {"peak": {"external": lambda _self: _self.provider.get_Cl()["tt"][200], "requires": requires}},
    }
    info = {"likelihood": {"cosmoflash.cobaya.CosmoflashLikelihood": {"likelihoods": [third_peak]}}} if ours else info
    return get_model(info | {"params": {name: {"prior": {"min": -99, "max": 99}} for name in names}, "debug": 50})


def third_peak(cosmology):
    return cosmology.cmb(lmax=800)["tt"][800]


def through_cosmosis(point):
    keys = {"H0": "hubble", "h": "h0", "As": "a_s", "logA": "log1e10as", "sigma8": "sigma_8"}
    values = {keys.get(name, parameters.names_in("cosmosis", name)[0]): value for name, value in point.items()}
    block = DataBlock(
        {"cosmological_parameters": values | {name: 100 * values[name] for name in values.keys() & {"cosmomc_theta"}}}
    )
    config = cosmosis.setup(DataBlock({"module_options": {"mode": "cmb", "lmax": 300, "do_tensors": True}}))
    assert cosmosis.execute(block, config) == 0
    return block["cmb_cl", "tt"]


def through_the_command(point):
    done = CliRunner().invoke(
        app, ["predict", "cmb", "--lmax", "300", *(f"{name}={value}" for name, value in point.items())]
    )
    if done.exception:
        raise done.exception
    return done.output


WAYS_IN = {
    "Cosmology": lambda point: cf.Cosmology(point).cmb(lmax=300)["tt"],
    "likelihood": lambda point, act=ACTDR6(lmax=900): act(point | {"A_act": 1.0, "P_act": 1.0}),  # noqa: B008
    "candl": lambda point: theory_function()(point, 300)["TT"],
    "command": through_the_command,
    "Cobaya": lambda point: cobaya_model(tuple(point), False).loglike(point, return_derived=False),
    "CosmoSIS": through_cosmosis,
}
SHARES = st.floats(0.1, 1)


@pytest.mark.parametrize("model", OPTIONS)
@settings(max_examples=3)
@given(share=SHARES)
def test_each_parameter_of_an_emulator(model, share):
    names = parameters.NAMES | (TRACER_NAMES.keys() if model in GALAXY_MODELS else set())
    cannot_matter = set() if model == "cmb" else CMB_ONLY - ({"tau", "tau_reio"} if model == "background" else set())
    for name in sorted(names - cannot_matter - {FEEDBACK * (model != "cmb")}):  # it acts on HMcode alone
        assert takes_effect_or_is_refused(lambda point: flat(load(model)(point, **OPTIONS[model])), name, share), name


@pytest.mark.parametrize("way_in", WAYS_IN)
@settings(max_examples=2)
@given(share=SHARES)
def test_each_parameter_of_each_way_in(way_in, share):
    in_cosmosis = {*parameters.TABLE, "h", "As", "sigma8", "cosmomc_theta"}
    for_other_methods = {FEEDBACK * (way_in == "Cosmology")}
    for name in sorted(in_cosmosis - {FEEDBACK} if way_in == "CosmoSIS" else parameters.NAMES - for_other_methods):
        assert takes_effect_or_is_refused(WAYS_IN[way_in], name, share), name


@settings(max_examples=6)
@given(name=st.sampled_from(sorted(parameters.NAMES)), share=SHARES)
def test_each_parameter_of_a_fit_and_of_our_cobaya_likelihood(name, share):
    def in_a_fit(point):
        return Posterior(third_peak, without(point, name) | {name: uniform(-99, 99)}).log_likelihood([point[name]])

    assert takes_effect_or_is_refused(in_a_fit, name, share)
    assert takes_effect_or_is_refused(
        lambda point: cobaya_model(tuple(point), True).loglike(point, return_derived=False), name, share
    )


@pytest.mark.parametrize(
    ("solver", "settings", "name", "values"),
    [
        ("camb-cmb", {"lmax": 300, "lens_potential_accuracy": 0}, "r", (0.0, 0.2)),
        ("camb-matter", {"kmax": 20}, "HMCode_logT_AGN", (7.3, 8.3)),
        ("camb-background", {"growth": False}, "omk", (0.0, 0.05)),
        ("recon-multipoles", {"k": [0.1], "fiducial": 0.3}, "nrun", (0.0, 0.05)),
    ],
)
def test_a_solver_applies_further_physics(solver, settings, name, values):
    point = PLANCK | ({} if solver == "camb-cmb" else {"z": 0.5})
    one, other = (find_solver(solver)(point | {name: value}, {}, **settings) for value in values)
    output = {"r": "bb", "HMCode_logT_AGN": "hmcode", "omk": "transverse_distance", "nrun": "terms"}[name]
    assert np.abs(other[output] / one[output] - 1).max() > {"r": 10, "HMCode_logT_AGN": 0.1}.get(name, 0.003)
