import os
from pathlib import Path

import jax
import matplotlib as mpl
import pytest
from hypothesis import settings
from jax.experimental.compilation_cache import compilation_cache

import driftswarm as ds

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 2)
mpl.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_compilation_cache(tmp_path_factory):
    """Workers, notebooks and commands compile many of the same programs."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if os.environ.get("PYTEST_XDIST_WORKER") else own) / "compiled"
    # A size limit makes JAX lock the folder.
    for name, value in {"dir": str(folder), "max_size": 2**30}.items():
        os.environ[f"JAX_COMPILATION_CACHE_{name.upper()}"] = str(value)
        jax.config.update(f"jax_compilation_cache_{name}", value)
    compilation_cache.reset_cache()


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def shared():
    """Other people's data, which this repository does not carry."""
    if not os.environ.get("DRIFTSWARM_SHARED"):
        pytest.skip("DRIFTSWARM_SHARED does not name a folder of reference data")
    return Path(os.environ["DRIFTSWARM_SHARED"])


@pytest.fixture(scope="session")
def small_study():
    """One shape for every test of studies, so that it compiles once."""
    changes = {"steps": 70, "runs": 24, "environment.drift.rate": 0.05, "swarm.size": 8}
    sweep = {"swarm.mutation.drift_ratio": [0.03, 0.3, 3.0]}
    return ds.replace(ds.load_study(), changes | {"sweep": sweep})


@pytest.fixture(scope="session")
def small_results(small_study):
    return ds.run(small_study)
