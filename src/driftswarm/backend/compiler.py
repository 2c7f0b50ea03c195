"""Settings for XLA's CPU compiler. Each changes speed only, and applies to our programs alone."""

import contextlib
import functools
import importlib
from typing import Any

import jax

FUSES_LOOPS = jax.__version_info__ >= (0, 12, 2)
"""Whether XLA compiles a whole loop to one function. Before, it paid for every operation."""

LONGEST_CHUNK = 64
# Runs that go side by side should stay in a core's first-level cache. But older XLA pays for every
# operation, so it does best in the second.
CACHE_BYTES = 32_000 if FUSES_LOOPS else 800_000
CHUNK_MULTIPLE = 4  # so that a swarm draws its mutations in whole tiles

UNOPTIMISED = {"xla_backend_optimization_level": 0}
"""For a program that runs only once, and so should compile quickly."""

# Blocks already fill every core.
_SKIPPED_PASSES = ["cpu-parallel-task-assigner"]
if not FUSES_LOOPS:
    # The first drops `materialised` barriers too early, and the second cannot compile them.
    _SKIPPED_PASSES += ["cse_barrier_expander", "small-while-loop-hoisting"]

_WANTED = {
    "xla_disable_hlo_passes": ",".join(_SKIPPED_PASSES),
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_copy_insertion_use_region_analysis": True,  # fewer copies of loop state
    "xla_cpu_experimental_ynn_fusion_type": "",  # library calls cost more than our small sums
}


def is_cpu(platform: str | None = None) -> bool:
    """Whether a `platform`, by default JAX's own, is the CPU."""
    return (platform or jax.default_backend()) == "cpu"


def options_for(platform: str | None = None) -> dict[str, Any] | None:
    """The settings for a program on this `platform`, by default JAX's own."""
    return cpu_options() if is_cpu(platform) else None


@functools.cache
def cpu_options() -> dict[str, Any]:
    """Those of the settings that this XLA knows. They come and go, and it refuses unknown ones."""
    known = {}
    for name, value in _WANTED.items():
        try:
            jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
        except jax.errors.JaxRuntimeError:
            continue
        known[name] = value
    return known


def one_kernel_options() -> dict[str, Any] | None:
    """The settings under which `in_one_kernel` compiles, or None if there are none."""
    if FUSES_LOOPS:
        return cpu_options()
    if jax.__version_info__ >= (0, 11):
        return None
    # Only the older code generator can do it, and only once the barriers have been dropped.
    changes = {"xla_disable_hlo_passes": _SKIPPED_PASSES[0], "xla_cpu_use_fusion_emitters": False}
    return cpu_options() | changes


def single_threaded_blas() -> contextlib.AbstractContextManager[Any]:
    """Older jaxlib calls SciPy's BLAS, whose own threads fight with those that fill the cores."""
    return contextlib.nullcontext() if FUSES_LOOPS else _blas().limit(limits=1, user_api="blas")


@functools.cache
def _blas() -> Any:
    importlib.import_module("scipy.linalg")  # only a library that is loaded can be found
    return importlib.import_module("threadpoolctl").ThreadpoolController()
