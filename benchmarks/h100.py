"""Forecasts for an H100, from programs that are compiled for one on a machine with no GPU.

It needs the packages in `h100.txt`. It exits 1 if a count has grown, or if plain JAX is ahead.
"""

import argparse
import functools
import importlib.metadata
import json
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

os.environ["JAX_PLATFORMS"] = "cpu"  # before JAX loads, since the plugin would look for a card

import jax
import numpy as np
from jax.experimental import topologies

import driftswarm as ds
from benchmarks import ours
from benchmarks.hlo import Module
from benchmarks.interfaces import of_runs
from benchmarks.timing import check
from benchmarks.workload import Workload
from driftswarm.backend.devices import variants_for
from driftswarm.study.execution.job import Job
from driftswarm.study.execution.programs import programs

SECONDS_EACH = np.array([2e-6, 15e-6, 1 / 3e12])
"""What a kernel's launch, a wait for the host and a byte are taken to cost."""
ALLOWED_GROWTH = 1.03
_CARD = {
    "name": "NVIDIA H100 80GB HBM3",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    **{f"registers_per_{each}_limit": 2**16 for each in ("core", "block")},
    **{
        f"block_dim_limit_{axis}": 2**bits - 1
        for axis, bits in zip("xyz", (31, 16, 16), strict=True)
    },
    **{f"thread_dim_limit_{axis}": n for axis, n in zip("xyz", (1024, 1024, 64), strict=True)},
    **{f"{each}_version": "13.0.0" for each in ("driver", "runtime", "compile_time_toolkit")},
}
RUNS = 16_384


class Case(NamedTuple):
    """A job, and its kernels a round, waits a round and bytes a member-step when last recorded."""

    workload: Workload
    recorded: tuple[float, float, float]


CASES = {
    "workload": Case(Workload(runs=RUNS), (7.69, 0.032, 136)),
    "32 runs": Case(Workload(runs=32), (5, 0.032, 176)),
    "64 features": Case(Workload(features=64, runs=RUNS // 4), (7.35, 0.032, 1420)),
    "mlp": Case(
        Workload(model="mlp", learner="sgd", features=4, mutants=64, runs=RUNS // 4),
        (13.8, 1.04, 978),
    ),
    "selection": Case(Workload(selects=True, runs=RUNS), (22.4, 0.032, 250)),
    "filter swarm": Case(Workload(learner="filter_swarm", mutants=0, runs=RUNS), (22.1, 0, 30400)),
    "gradient": Case(Workload(runs=RUNS // 16), (21.7, 0.08, 834)),
    "built-in": Case(
        Workload(features=4, mutants=64, steps=1000, rule="auto", runs=RUNS), (72.5, 0.08, 1510)
    ),
    "workload in ds.run": Case(Workload(runs=RUNS), (9.06, 0.032, 148)),
}


@functools.cache
def _card() -> Any:
    toolkit = importlib.metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13")
    os.environ["PATH"] = f"{toolkit}/bin{os.pathsep}{os.environ['PATH']}"
    fields = " ".join(f"{name}: {json.dumps(value)}" for name, value in _CARD.items())
    capability = "cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }"
    description = f"""
        platform_name: "CUDA" device_description_str: "{_CARD["name"]}"
        runtime_version {{ major: 13 }} dnn_version_info {{ major: 9 minor: 12 }}
        gpu_device_info {{ {fields} {capability} }}"""
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=description, topology="1x1x1"
    )
    options = {"xla_gpu_autotune_level": 0, "xla_gpu_cuda_data_dir": str(toolkit)}
    return jax.sharding.SingleDeviceSharding(topology.devices[0]), options


def counted(function: Callable[..., Any], *arguments: Any) -> np.ndarray:
    """The kernels, waits and bytes of one call."""
    card, options = _card()
    shapes = jax.eval_shape(lambda given: given, arguments)
    placed = jax.tree.map(lambda each: each.update(sharding=card), shapes)
    return Module(jax.jit(function).lower(*placed).compile(options).as_text()).counts()


def _of_study(workload: Workload) -> np.ndarray:
    """The program that `ds.run` calls, in which numbers are arguments and controls are kept."""
    (subgrid,) = Job(ours.study(workload)).engine.subgrids
    start, advance, _ = programs(subgrid.recording, (), workload.runs, "gpu")
    given = (
        subgrid.simulation,
        {},
        np.zeros(2, np.uint32),
        np.zeros(workload.runs, np.uint32),
    )

    def whole(*given: Any) -> Any:
        return advance.__wrapped__(*given, start(*given), 0, subgrid.recording.chunks)

    with variants_for("gpu"):
        return counted(whole, *given)


def both(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The counts of a case, and those of plain JAX."""
    workload = CASES[name].workload
    keys = np.zeros((workload.runs, 2), np.uint32)
    library, plain = of_runs(workload, slope=name == "gradient")
    rival = counted(plain, keys)
    if name == "built-in":
        for learner in ("forgetting", "kalman", "floor", "untold"):  # plain JAX plays each apart
            alone = of_runs(workload._replace(learner=learner, mutants=0), slope=False)[1]
            rival += counted(alone, keys)
        simulation = ds.load_study().simulation
        library = jax.vmap(lambda key: ds.simulate(simulation, key, workload.steps, every=4).regret)
    return _of_study(workload) if "ds.run" in name else counted(library, keys), rival


def main() -> None:
    """Print the table, and check it."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.h100", description=__doc__)
    parser.add_argument("--case", action="append", choices=list(CASES), help="default: all")
    print("| Case | Kernels a round | Waits a round | Bytes a member-step | 10⁹ a second |")
    print("|---|---|---|---|---|")
    grown, beaten = [], []
    for name in parser.parse_args().case or CASES:
        (workload, recorded), counts = CASES[name], np.stack(both(name))
        shares = counts / [workload.steps, workload.steps, workload.member_steps]
        rates = workload.member_steps / (counts @ SECONDS_EACH) / 1e9
        cells = (f"{own:.3g} ({rival:.3g})" for own, rival in np.column_stack([shares, rates]).T)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        grown += [name] if (shares[0] > ALLOWED_GROWTH * np.array(recorded)).any() else []
        beaten += [name] if rates[0] < rates[1] else []
    checks = (
        check(not grown, f"cases whose counts have grown: {grown}"),
        check(not beaten, f"cases in which plain JAX, in brackets, is ahead: {beaten}"),
    )
    sys.exit(0 if all(checks) else 1)


if __name__ == "__main__":
    main()
