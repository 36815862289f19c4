"""Compiled code takes over from NumPy by itself, whatever happens to the process or to its cache."""

import os
import subprocess
import sys

import psutil
import pytest
from support import DATA, command

PLAIN = str(DATA / "format-1/plain.safetensors")
START = f"""
import os, sys, time
import numpy as np
import cosmoflash as cf
from cosmoflash.core import compiler
from cosmoflash.core.program import COMPILED

predict = cf.load({PLAIN!r}).prepare()
point = {{"a": 0.5, "b": 0.5}}
expected = predict(point)["bump"]

def until(done, given=point):
    end = time.time() + 300
    while not done():
        assert time.time() < end
        assert np.allclose(predict(given)["bump"], expected, rtol=1e-12, atol=0)

def finish(given=point):
    until(lambda: COMPILED, given)
    assert np.allclose(predict(given)["bump"], expected, rtol=1e-12, atol=0) and not compiler._CHILDREN
"""
COMPILED_HERE = "print('numba.np.linalg' in sys.modules)"  # which Numba imports only to compile


def run(code, cache):
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "COSMOFLASH_WAIT": "0"}
    done = subprocess.run([sys.executable, "-B", "-c", START + code], env=environment, capture_output=True, text=True)
    assert not done.stderr
    return done.stdout.split()


@pytest.mark.quick
def test_another_process_compiles_and_a_damaged_cache_is_made_again(tmp_path):
    def compiles():
        return run(
            f"until(lambda: compiler._CHILDREN or COMPILED); print(not COMPILED); finish(); {COMPILED_HERE}", tmp_path
        )

    assert (compiles(), compiles()) == (["True", "False"], ["False", "False"])
    (file,) = tmp_path.rglob("*.npz")
    os.truncate(file, 100)
    assert (compiles(), compiles()) == (["True", "False"], ["False", "False"])


def test_a_batch_needs_no_cache_that_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert run(f"finish(point | {{'a': np.full(300, 0.5)}}); {COMPILED_HERE}", tmp_path / "file") == ["False"]


@pytest.mark.parametrize(
    "fault",
    ["sys.executable = '/no/python'", "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))"],
)
def test_where_no_other_process_can_work_this_one_compiles(fault, tmp_path):
    assert run(f"{fault}; finish(); {COMPILED_HERE}", tmp_path) == ["True"]


@pytest.mark.parametrize("ending", ["sys.exit()", "os.kill(os.getpid(), 9)"])
def test_an_early_end_leaves_no_process(ending, tmp_path):
    code = "until(lambda: compiler._CHILDREN); (child,) = compiler._CHILDREN.values()\n"
    (pid,) = run(f"{code}print(child.process.pid, flush=True); {ending}", tmp_path)
    left = [process for process in psutil.process_iter() if process.pid == int(pid)]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(left, timeout=5)[1])
    assert not list(tmp_path.rglob("*.npz"))


def test_forks_and_threads_each_get_the_code(tmp_path):
    code = f"""
from concurrent.futures import ThreadPoolExecutor
import warnings
warnings.simplefilter("ignore", DeprecationWarning)  # about forking beside BLAS's threads
until(lambda: compiler._CHILDREN)
forked = os.fork()
with ThreadPoolExecutor(3) as pool:
    list(pool.map(finish, [point] * 3))
{COMPILED_HERE}
if forked:
    assert os.waitpid(forked, 0)[1] == 0
"""
    assert run(code, tmp_path) == ["False", "False"]


def test_the_command_and_the_method_leave_nothing_to_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    command("compile", PLAIN, cwd=tmp_path)
    code = "assert predict.compile() is predict; predict(point); predict(point | {'a': np.ones(3)})\n"
    code += f"print(all(route.fast for route in predict._routes.values())); {COMPILED_HERE}"
    assert run(code, tmp_path) == ["True", "False"]


def test_the_cache_is_keyed_on_the_source_that_a_model_reaches(monkeypatch):
    from cosmoflash.core.native.sources import sources_of
    from cosmoflash.observables import cmb, expansion, rsd

    of_cmb, of_rsd = (sources_of(model.forward).decode() for model in (cmb, rsd))
    assert expansion.__doc__ in of_cmb and cmb.__doc__ in of_cmb and rsd.__doc__ in of_rsd
    assert rsd.__doc__ not in of_cmb and cmb.__doc__ not in of_rsd
    monkeypatch.setattr(cmb, "AFTER_COSMOLOGY", 99)
    assert sources_of.__wrapped__(cmb.forward).decode() != of_cmb
