import os
import re
from pathlib import Path

import jax
import matplotlib as mpl
import pytest
from hypothesis import settings
from jax.experimental.compilation_cache import compilation_cache

import driftswarm as ds
from driftswarm.backend.compiler import cpu_options
from driftswarm.backend.devices import variants_for

pytest_plugins = ["tests.study_fixtures"]

SLOW_DOCTESTS = re.compile(
    r"src/driftswarm/(report|streams|forecasting|judging|predictors/committee|suite/(playing|scorecard)|replaying|running|theory/(?!closed)"
    r"|simulation/(conformance|tune|expectation))"
)

# Compiling is most of the suite's time, and older XLA has a code generator that halves it.
PLAIN_FLAGS = os.environ.get("XLA_FLAGS", "")
OLD_GENERATOR = jax.__version_info__ < (0, 11)
if OLD_GENERATOR:
    os.environ["XLA_FLAGS"] = f"{PLAIN_FLAGS} --xla_cpu_use_fusion_emitters=false"
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 2)
mpl.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("exhaustive") or SLOW_DOCTESTS.match(item.nodeid):
            item.add_marker("extended")


@pytest.fixture(scope="session", autouse=True)
def shared_compilation_cache(pytestconfig):
    """Workers, commands and later runs compile many of the same programs."""
    folder = pytestconfig.cache.mkdir(f"compiled-{jax.__version__}")
    # A size limit makes JAX lock the folder.
    for name, value in {"dir": str(folder), "max_size": 2**30}.items():
        os.environ[f"JAX_COMPILATION_CACHE_{name.upper()}"] = str(value)
        jax.config.update(f"jax_compilation_cache_{name}", value)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    jax.config.update("jax_disable_most_optimizations", True)
    compilation_cache.reset_cache()


@pytest.fixture(autouse=True)
def quick_compilation(request, monkeypatch):
    """Only a test that is marked as running for long waits for optimised code."""
    quick = not request.node.get_closest_marker("long")
    jax.config.update("jax_disable_most_optimizations", quick)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(quick))


@pytest.fixture(autouse=True)
def cpu_variants_only(request):
    """Tracing the variants for other devices too would take a third longer."""
    if any(map(request.node.get_closest_marker, ("any_device", "long"))):
        yield
    else:
        with variants_for("cpu"):
            yield


@pytest.fixture
def as_released(monkeypatch):
    """Studies compile exactly as they do for users, here and in any new process."""
    monkeypatch.setenv("XLA_FLAGS", PLAIN_FLAGS)
    options = cpu_options() | ({"xla_cpu_use_fusion_emitters": True} if OLD_GENERATOR else {})
    monkeypatch.setattr("driftswarm.backend.compiler.cpu_options", lambda: options)
    return options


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
    return ds.replace(ds.load_study(), changes | {"sweep": sweep, "baselines.filter_swarm": None})


@pytest.fixture(scope="session")
def small_results(small_study):
    return ds.run(small_study)
