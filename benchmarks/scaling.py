"""How time and memory grow with the size of a study."""

import dataclasses
import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import driftswarm as ds
from benchmarks import ours
from benchmarks.timing import check, in_a_process, time_all
from benchmarks.workload import Workload
from driftswarm.study.execution.job import Job
from driftswarm.study.execution.programs import SERIES

MOST_HEDGES = 10
MOST_SWEEP_SHARE = 0.7
MOST_GROWTH = 12
MOST_GIGABYTES = 2
MOST_CONTROLS_COST, LEAST_CONTROLS_GAIN = 1.15, 4
LARGE_STUDIES = {
    "a million runs of 20 rounds": "runs = 1_000_000\nsteps = 20",
    "one run of ten million rounds": "runs = 1\nsteps = 10_000_000",
}


def rule_cost(repeats: int) -> list[bool]:
    """What `auto` adds to the workload's time, in units of what one Hedge adds."""
    rules = {"none": {}, "hedge": {"rule": ds.Hedge()}, "auto": {"rule": ds.Auto()}}
    none, hedge, auto = _seconds("rules", {n: {"synthesis": r} for n, r in rules.items()}, repeats)
    cost = (auto - none) / (hedge - none)
    return [check(0 < cost <= MOST_HEDGES, f"auto costs {cost:.1f} Hedges; target {MOST_HEDGES}")]


def sweep_cost(repeats: int) -> list[bool]:
    """A sweep of the mutation scale, beside as many separate studies."""
    axis = {"swarm.mutation.scale": {"start": 0.01, "stop": 1, "points": 16, "spacing": "log"}}
    one, swept = _seconds("sweep", {"one point": {}, "16 points": {"sweep": axis}}, repeats)
    claim = f"16 points cost {swept / one:.1f} studies; target {16 * MOST_SWEEP_SHARE:.1f}"
    return [check(swept <= 16 * MOST_SWEEP_SHARE * one, claim)]


def controls(repeats: int) -> list[bool]:
    """What control variates cost and save in the built-in world."""
    changes = {
        "sweep": {},
        "runs": 2000,
        "synthesis": {"hedge": {}},
        "baselines": {"kalman": ds.Kalman()},
    }
    study = ds.replace(ds.load_study(), changes)
    jobs = {name: Job(study) for name in ("with", "without")}
    (subgrid,), engine = jobs["without"].engine.subgrids, jobs["without"].engine
    recording = dataclasses.replace(subgrid.recording, extras=SERIES)
    without = dataclasses.replace(subgrid, recording=recording)
    engine.subgrids, engine.subgrids_of = [without], {without.program: [0]}
    engine.layouts = {without.program: engine.layouts[subgrid.program]}
    used, plain = time_all({name: job.compute for name, job in jobs.items()}, repeats).values()
    errors = (
        ds.summary(each.outputs).set_index("predictor")["regret_se"] for each in (plain, used)
    )
    gains, cost = (
        (next(errors) / next(errors))[["base", "hedge", "kalman"]] ** 2,
        used.seconds / plain.seconds,
    )
    print("\ncontrols:")
    return [
        check(
            cost <= MOST_CONTROLS_COST, f"{cost:.2f} times the time; target {MOST_CONTROLS_COST}"
        ),
        check(
            gains.min() >= LEAST_CONTROLS_GAIN,
            f"variance falls by {gains.round(1).to_dict()}; target {LEAST_CONTROLS_GAIN}",
        ),
    ]


def growth(repeats: int) -> list[bool]:
    """The cost of ten times the runs, steps or members."""
    small = {"runs": 256, "steps": 2000, "swarm.size": 128}
    variants = {"small": small} | {path: small | {path: 10 * size} for path, size in small.items()}
    least, *others = _seconds("growth", variants, repeats)
    return [
        check(
            seconds <= MOST_GROWTH * least,
            f"ten times {path} takes {seconds / least:.1f} times as long; target {MOST_GROWTH}",
        )
        for path, seconds in zip(small, others, strict=True)
    ]


def memory(_repeats: int) -> list[bool]:
    """The command's peak memory on large studies of the default simulation, report included."""
    print("\nmemory:")
    checks = []
    for name, text in LARGE_STUDIES.items():
        with tempfile.TemporaryDirectory() as folder:
            (study := Path(folder, "study.toml")).write_text(text)
            seconds, peak = in_a_process("-m", "driftswarm", "run", str(study), "--out", folder)
        claim = f"{name}: {seconds:.0f} s and {peak:.2f} GB; target {MOST_GIGABYTES} GB"
        checks.append(check(peak < MOST_GIGABYTES, claim))
    return checks


def _seconds(case: str, variants: Mapping[str, Mapping[str, Any]], repeats: int) -> list[float]:
    """The time of the workload under each set of changes."""
    workload = ours.study(Workload())
    runs = {
        name: functools.partial(ds.run, ds.replace(workload, v)) for name, v in variants.items()
    }
    timings = time_all(runs, repeats)
    print(f"\n{case}:", ", ".join(f"{name} {each.seconds:.3f} s" for name, each in timings.items()))
    return [timing.seconds for timing in timings.values()]
