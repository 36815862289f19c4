import os
import re
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ["COSMOFLASH_WAIT"] = "1"  # so that a second call tests the compiled code


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Where the data were fetched, skip a test that reads one of the reference files which no data set has."""
    try:
        return (yield)
    except Exception as error:
        lacking = os.environ.get("COSMOFLASH_FETCH") and re.search(
            r"(/[^\s']+)(?: does not exist|'$)", str(error), re.M
        )
        if lacking and Path(lacking[1]).is_relative_to(os.environ["COSMOFLASH_DATA"]):
            pytest.skip(f"`cosmoflash data` does not fetch {lacking[1]}")
        raise


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Keep the user's cache out of the tests. Parallel workers share only the compiled kernels."""
    base = tmp_path_factory.getbasetemp()
    (shared := (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "native").mkdir(exist_ok=True)
    (base / "cache/cosmoflash").mkdir(parents=True)
    (base / "cache/cosmoflash/native").symlink_to(shared)
    os.environ["XDG_CACHE_HOME"] = str(base / "cache")


@pytest.fixture(autouse=True)
def in_float32():
    """Undo candl's switch to float64."""
    yield
    jax.config.update("jax_enable_x64", False)
