"""What holds for every shipped model."""

import multiprocessing
import pickle
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import LRG, OPTIONS, PLANCK, K, load, without

import cosmoflash as cf

every_model = pytest.mark.parametrize("name", OPTIONS)


def flat(result):
    own = [result[key] for key in sorted(result) if key != "ell"] if isinstance(result, dict) else [result]
    return (jnp if isinstance(own[0], jax.Array) else np).concatenate([part.ravel() for part in own])


def point_for(name):
    return PLANCK | {"B1": 1.0, "F": 0.7} if name == "recon" else LRG


def prepared(name):
    return load(name).prepare(**OPTIONS[name])


@every_model
def test_numpy_compiled_code_and_jax_agree(name):
    predict, point = prepared(name), point_for(name)
    route = predict._general(point) is not None and predict._routes[tuple(point)]
    interpreted = flat(predict.finish(route.interpret(list(point.values())), route.layout.absent))
    predict(point)
    assert route.fast
    rounding = 1e-13 * interpreted.max() * (name in ("rsd", "recon"))  # P4 is a small difference of large numbers
    np.testing.assert_allclose(flat(predict(point)), interpreted, rtol=1e-10, atol=rounding)
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            flat(predict(point | {"H0": jnp.array(point["H0"])})), interpreted, rtol=1e-10, atol=rounding
        )
    single = flat(predict(point | {"H0": jnp.array(point["H0"])}))
    assert single.dtype == jnp.float32
    assert np.median(np.abs(single - interpreted) / (np.abs(interpreted) + 1e-300)) < 2e-5


@every_model
def test_batches_broadcast_and_match_single_calls(name):
    predict = prepared(name)
    hubble = np.linspace(64, 70, 150)
    tilt = np.array([[0.95], [0.97]])
    batch = predict(point_for(name) | {"H0": hubble, "ns": tilt})
    row = {key: own[1, 140] for key, own in batch.items() if key != "ell"} if isinstance(batch, dict) else batch[1, 140]
    np.testing.assert_allclose(flat(row), flat(predict(point_for(name) | {"H0": hubble[140], "ns": 0.97})), rtol=1e-10)
    with pytest.raises(cf.OutOfRangeError, match=r"index \[299\].*H0=120"):
        predict(point_for(name) | {"H0": np.r_[hubble, hubble[1:], 120]})


@every_model
def test_gradients_match_finite_differences_under_jit_and_vmap(name):
    predict = prepared(name)

    def value(x):
        return flat(predict(point_for(name) | {"omch2": x}))[-1 if name != "background" else 0]

    with jax.enable_x64(True):
        slopes = np.asarray(jax.jit(jax.vmap(jax.grad(value)))(jnp.array([0.12, 0.5])))
    assert slopes[0] == pytest.approx((value(0.12 * (1 + 1e-5)) - value(0.12 * (1 - 1e-5))) / 2.4e-6, rel=1e-5)
    assert np.isnan(slopes[1])


@pytest.mark.quick
def test_hessians_and_stand_ins_work_in_jax():
    predict, point = prepared("cmb"), without(PLANCK, "H0", "logA") | {"sigma8": 0.81}

    def peak(angle):
        return predict(point | {"thetastar": angle / 100})["tt"][700]

    with jax.enable_x64(True):
        assert float(jax.hessian(peak)(1.04)) == pytest.approx(
            (peak(1.0401) - 2 * peak(1.04) + peak(1.0399)) / 1e-8, rel=0.02
        )


@pytest.mark.quick
def test_jax_raises_when_it_can():
    predict = prepared("matter")
    for call in (lambda h: predict(PLANCK | {"H0": h}), jax.grad(lambda h: predict(PLANCK | {"H0": h})[0])):
        with pytest.raises(cf.OutOfRangeError, match="use the name h"):
            call(jnp.array(0.67))


def test_the_background_can_leave_a_jitted_function():
    assert float(jax.jit(lambda h: load("background")(PLANCK | {"H0": h}))(67.36)["omegam"]) == pytest.approx(
        0.3152, abs=1e-4
    )


@every_model
def test_aliases_and_stand_ins_give_the_same_result(name):
    aliased = {
        "h": 0.6736,
        "omega_b": 0.02237,
        "omega_cdm": 0.12,
        "As": 1e-10 * np.exp(3.044),
        "n_s": 0.9649,
        "tau_reio": 0.0544,
        "w0": -1,
        "Neff": 3.044,
    }
    found, predict = load(name).background(PLANCK), prepared(name)
    stand_ins = without(PLANCK, "H0", "omch2", "logA") | {
        own: found[own] for own in ("cosmomc_theta", "omegam", "sigma8")
    }
    for other in (aliased, stand_ins, aliased, stand_ins):
        np.testing.assert_allclose(flat(predict(other)), flat(predict(PLANCK)), rtol=1e-7)


@every_model
@given(data=st.data())
def test_anything_out_of_range_is_refused(name, data):
    own = data.draw(st.sampled_from(list(load(name).parameters.values())))
    value = data.draw(
        st.floats(max_value=own.low, exclude_max=True)
        | st.floats(min_value=own.high, exclude_min=True)
        | st.just(np.nan)
    )
    with pytest.raises(cf.OutOfRangeError, match=f"^{own.name}="):
        load(name)(point_for(name) | {own.name: value}, **OPTIONS[name])


@pytest.mark.parametrize(
    ("name", "drop", "add", "message"),
    [
        ("cmb", "", {"H0": 0.67}, "use the name h"),
        ("cmb", "", {"logA": 2.1e-9}, "use the name As"),
        ("cmb", "logA", {"As": -1.0}, "As=-1"),
        ("cmb", "", {"ombh2": 0.049}, "physical density"),
        ("cmb", "ombh2", {"Omega_b": 0.049}, "physical density"),
        ("cmb", "", {"h": 0.67}, "both set H0"),
        ("cmb", "H0", {"thetastar": 1.04}, "radians"),
        ("cmb", "H0", {"thetastar": 0.0118}, "gives H0"),
        ("cmb", "tau", {}, "missing parameter: tau"),
        ("cmb", "", {"nrunrun": 0.01}, "not modelled"),
        ("cmb", "", {"HMCode_logT_AGN": 7.8}, "not modelled"),
        ("heft", "", {"omk": 0.01}, "not modelled"),
        ("heft", "", {"YHe": 0.25}, "takes no YHe, and assumes its value from BBN"),
        ("cmb", "", {"w": -0.3}, r"w \+ wa"),
        ("cmb", "", {"H0": 100, "omch2": 0.2, "w": -0.5}, "thetastar"),
        ("cmb", "", {"ns": "0.96"}, "real number"),
        ("cmb", "", {"ns": True}, "real number"),
        ("cmb", "", {"ns": [0.96, 0.97], "H0": [67, 68, 69]}, "broadcast"),
        ("cmb", "", {"ns": np.full((4000, 1), 0.96), "H0": np.full(4000, 67)}, "limit"),
        ("heft", "", {"nnu": 3.5}, "holds nnu at 3.044"),
        ("matter", "", {"tau": np.inf}, "not finite"),
        ("rsd", "", {"logA": 4.0, "omch2": 0.2}, "sigma8_cb"),
        ("rsd", "", {"B1": 1.0}, "bias term of recon"),
        ("cleft", "", {"sn0": 1.0}, "bias term of rsd"),
        ("cleft", "", {"apar": 1.1}, "not modelled"),
        ("background", "logA ns", {"sigma8": 0.8}, "missing parameter: ns"),
        ("recon", "", {"b1": 1.0}, "not modelled"),
        ("heft", "", {"b3": 1.0}, "not modelled"),
        ("heft", "", {"mnu": 0.0}, "mnu=0"),
    ],
)
def test_bad_parameters_are_named(name, drop, add, message):
    with pytest.raises(ValueError, match=message):
        load(name)(without(PLANCK, *drop.split()) | add, **OPTIONS[name])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cmb", {"lmax": 10_001}, "lmax=10001"),
        ("cmb", {"lmax": 100.5}, "whole number"),
        ("cmb", {"l_max": 100}, "its options are lmax"),
        ("matter", {"k": [0.1, 51], "z": 0}, "k=51"),
        ("matter", {"k": K, "z": 6.1}, "z=6.1"),
        ("matter", {"k": K, "z": np.nan}, "z=nan"),
        ("matter", {"k": K, "z": 0, "kind": "nonlinear"}, "halofit"),
        ("rsd", {"k": K, "z": 0.5}, "fiducial"),
        ("rsd", {"k": K, "z": 0.5, "fiducial": 31}, "fiducial=31"),
        ("background", {"z": 2000}, "z=2000"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(ValueError, match=message):
        load(name)(PLANCK, **options)


def test_results_keep_the_callers_order_and_belong_to_the_caller():
    k, matter = np.array(K), load("matter")
    first = matter(PLANCK, k=k, z=[1, 0])
    assert first.shape == (2, 3)
    assert first[0, 1] == pytest.approx(matter(PLANCK, k=k[1], z=1), rel=1e-10)
    kept = first.copy()
    first[:] = 0
    np.testing.assert_allclose(matter(PLANCK, k=k, z=[1, 0]), kept, rtol=1e-10)
    k *= 2  # the same array with new values is a new option
    assert matter(PLANCK, k=k, z=[1, 0])[0, 0] < 0.5 * kept[0, 0]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", ["thread", "spawn", "fork"])
def test_pools_give_the_same_numbers(kind):
    predict = pickle.loads(pickle.dumps(prepared("matter")))
    points = [PLANCK | {"H0": 60 + turn} for turn in range(12)]
    expected = [predict(point) for point in points]
    with (
        ThreadPoolExecutor(3) if kind == "thread" else ProcessPoolExecutor(2, multiprocessing.get_context(kind)) as pool
    ):
        np.testing.assert_allclose(list(pool.map(predict, points)), expected, rtol=1e-12)


def test_a_first_prediction_imports_nothing_heavy():
    code = f"import sys, cosmoflash as cf; cf.load('cmb')({PLANCK}); "
    code += "print(*{'jax', 'camb', 'matplotlib', 'numba', 'scipy'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""


@every_model
def test_a_file_carries_its_ranges_recipe_and_error(name):
    emulator = load(name)
    assert emulator.parameters["H0"].unit == "km/s/Mpc"
    assert emulator.recipe["solver"]["name"] and emulator.accuracy["whole"]


@every_model
def test_an_empty_batch_gives_an_empty_result(name):
    predict = prepared(name)
    for empty in (np.empty(0), jnp.empty(0)):
        found, one = (predict(point_for(name) | {"H0": hubble}) for hubble in (empty, np.array([67.0])))
        shapes = jax.tree.map(lambda none, some: none.shape in (some.shape, (0, *some.shape[1:])), found, one)
        assert all(jax.tree.leaves(shapes)) and not flat(found).size


def test_float32_at_the_end_of_a_range_is_that_end():
    heft, k = load("heft"), np.geomspace(1e-3, 1, 4)
    for name, value in (("ombh2", 0.0173), ("omch2", 0.08), ("mnu", 0.01), ("ns", 1.01), ("h", 0.52), ("nnu", 3.044)):
        point = without(LRG, "H0" if name == "h" else "")
        expected = heft(point | {name: value}, k=k, z=2)["gg"]
        with jax.enable_x64(True):
            for rounded in (np.float32(value), np.float32([value]), jnp.float32(value)):
                found = heft(point | {name: rounded}, k=k.astype("f4"), z=np.float32(2))["gg"]
                np.testing.assert_allclose(found.ravel(), expected, rtol=1e-5)
    with pytest.raises(cf.OutOfRangeError, match=r"omch2=0\.07999"):
        heft(LRG | {"omch2": np.float32(0.079999)}, k=k, z=2)


@pytest.mark.quick
def test_a_quantity_with_units_is_converted_or_refused():
    import astropy.units as u
    from astropy.cosmology.units import littleh

    matter, point = load("matter"), PLANCK | {"mnu": 0.1}
    with_units = point | {"H0": 67_360 * u.m / u.s / u.Mpc, "mnu": [100 * u.meV], "ns": 96.49 * u.percent}
    found = matter(with_units, k=np.array(K) / 1000 * littleh / u.kpc, z=0)
    np.testing.assert_allclose(found[0], matter(point, k=K, z=0), rtol=1e-10)
    for change, k in (({}, K / u.Mpc), ({}, [0.1 / u.Mpc]), ({"H0": 67 * u.km}, K), ({"ns": 0.96 * u.eV}, K)):
        with pytest.raises(cf.InputError, match="has the unit"):
            matter(point | change, k=k, z=0)


def test_the_limit_on_a_result_holds_on_every_way_in():
    for hubble in (np.full(10**6, 67.0), jnp.full(10**6, 67.0)):
        with pytest.raises(cf.InputError, match="16 GiB"):
            load("cmb")(PLANCK | {"H0": hubble})
    with pytest.raises(cf.InputError, match="over the limit"):
        load("rsd").prepare_projected(
            cf.Projection.points(np.linspace(0.01, 0.2, 5000)), z=np.linspace(0, 1, 5000), fiducial=None
        )


@pytest.mark.parametrize(("platforms", "precision"), [(["cpu"], "DEFAULT"), (["cpu", "cuda"], "HIGHEST")])
def test_products_keep_every_bit_on_a_gpu_whatever_the_users_setting(platforms, precision, monkeypatch):
    monkeypatch.setattr("cosmoflash.core.tracing.backends", lambda: platforms)
    predict = load("matter").prepare(**OPTIONS["matter"])
    with jax.default_matmul_precision("bfloat16"):
        traced = str(jax.make_jaxpr(lambda hubble: predict(PLANCK | {"H0": hubble}))(67.0))
    assert set(re.findall(r"Precision\.(\w+)", traced)) == {precision}


def test_a_parameter_at_its_default_adds_nothing_to_a_trace():
    predict = load("background").prepare(z=0.5, growth=False)

    def roots(**given):
        return str(jax.make_jaxpr(lambda hubble: predict(PLANCK | given | {"H0": hubble}))(67.0)).count("sqrt")

    assert roots() < 0.7 * roots(mnu=0.06)
