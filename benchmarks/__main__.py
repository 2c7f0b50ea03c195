"""Times every contender in one process, checks that they agree, and reports each target."""

import argparse
import functools
import importlib
import platform
import sys

import jax
import numpy as np

from benchmarks import (
    agreement,
    gradients,
    ours,
    plain_jax,
    predictors,
    scaling,
    streams,
    table,
    worlds,
)
from benchmarks.timing import Timing, check, time_all
from benchmarks.workload import FILL, Workload

OURS, PLAIN, NUMBA = "driftswarm", "plain JAX", "Numba"
MOST_COMPILE_SECONDS = 2.3  # half of what version 0.1 takes on the machine of docs/performance.md
ON_CPU = jax.default_backend() == "cpu"
CASES = {
    "workload": Workload(runs=512 * FILL),
    "single": Workload(runs=1),
    "dense": Workload(mutation_rate=8.0, runs=128 * FILL),
    "mutants": Workload(mutants=1024, runs=64 * FILL),
    "features": Workload(features=64, runs=64 * FILL),
}
OTHER_CASES = {
    "rules": scaling.rule_cost,
    "sweep": scaling.sweep_cost,
    "controls": scaling.controls,
    "growth": scaling.growth,
    "memory": scaling.memory,
    "gradient": gradients.gradient_cost,
    "tune": gradients.tuning,
    "replay": streams.long_replays,
    "advance": streams.advancing,
    "river": streams.against_river,
    "predictors": predictors.costs,
    "pynol": worlds.against_pynol,
    "suite": worlds.suite,
}


def speed_targets(case: str) -> dict[str, float]:
    """The least ratio to each rival's speed."""
    if not ON_CPU:
        return {PLAIN: 3} if case == "workload" else {}
    if jax.__version_info__ < (0, 12):
        return {NUMBA: 1, PLAIN: 1} if case == "workload" else {PLAIN: 1}
    targets = {"workload": {NUMBA: 2.5, PLAIN: 10}, "dense": {NUMBA: 1.5}, "features": {NUMBA: 1.5}}
    return {PLAIN: 1} | targets.get(case, {})


def run_case(case: str, repeats: int) -> list[bool]:
    """Time one case, and return the result of each of its checks."""
    workload, contenders = CASES[case], {OURS: ours.run, PLAIN: plain_jax.run}
    if ON_CPU:
        contenders[NUMBA] = importlib.import_module("benchmarks.numba_loop").run
    print(
        f"\n{case}: {workload.features} features, {workload.mutants} mutants, "
        f"mu = {workload.mutation_rate}, {workload.steps} steps, {workload.runs} runs",
        flush=True,
    )
    timings = time_all(
        {name: functools.partial(run, workload) for name, run in contenders.items()}, repeats
    )
    ratios = {name: timing.seconds / timings[OURS].seconds for name, timing in timings.items()}
    for name, timing in timings.items():
        nanoseconds = timing.seconds / workload.member_steps * 1e9
        print(
            f"  {name:<10} {timing.seconds:8.3f} s {nanoseconds:9.3f} "
            f"ns/member-step {ratios[name]:7.2f}x   compile {timing.compile_seconds:4.1f} s"
        )

    checks = [
        check(ratios[rival] >= least, f"{ratios[rival]:.2f} times {rival}; target {least}")
        for rival, least in speed_targets(case).items()
    ]
    for rival in list(contenders)[1:] if workload.runs > 1 else ():
        gap = agreement.worst_gap(timings[OURS].outputs, timings[rival].outputs)
        claim = f"every output is within {gap:.1f} standard errors of {rival}'s"
        checks.append(check(gap <= agreement.MOST_STANDARD_ERRORS, claim))
    if case == "workload":
        checks += workload_checks(workload, timings[OURS])
    return checks


def workload_checks(workload: Workload, timing: Timing) -> list[bool]:
    """What is measured on the main workload alone."""
    per_member_step = timing.seconds / workload.member_steps
    if ON_CPU:
        river = importlib.import_module("benchmarks.river_ewa").seconds_per_member_step(workload)
        print(
            f"  River's EWARegressor, on other work: {river * 1e9:.0f} ns/member-step, "
            f"{river / per_member_step:.0f}x"
        )
        claim = f"compiles in {timing.compile_seconds:.1f} s; target {MOST_COMPILE_SECONDS}"
        return [check(timing.compile_seconds < MOST_COMPILE_SECONDS, claim)]
    gaps, billions = agreement.device_gaps(Workload()), 1e-9 / per_member_step
    claim = f"runs differ from a CPU's by {np.median(gaps):.1e} typically, {gaps.max():.1e} at most"
    return [
        check(
            billions >= 30, f"{billions:.1f} billion member-steps a second; target 30 on an H100"
        ),
        check(np.quantile(gaps, 0.95) < agreement.MOST_DEVICE_GAP, claim),
    ]


def main() -> None:
    """Run the chosen cases; exit 1 if a target is missed or the contenders disagree."""
    every_case = [*CASES, *OTHER_CASES, "table"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--case", action="append", choices=every_case, help="default: all")
    parser.add_argument("--repeats", type=int, default=3, help="timed calls after the first")
    parser.add_argument("--rows", default="", help="a pattern that picks rows of the table")
    arguments = parser.parse_args()
    print(
        f"Python {platform.python_version()}, JAX {jax.__version__}, {jax.devices()[0].device_kind}"
    )
    importlib.import_module("driftswarm.running")  # or its import would count as compilation
    others = OTHER_CASES | {"table": functools.partial(table.table, only=arguments.rows)}
    checks = [
        run_case(case, arguments.repeats) if case in CASES else others[case](arguments.repeats)
        for case in arguments.case or every_case
    ]
    sys.exit(0 if all(map(all, checks)) else 1)


main()
