"""Every learner, rule, model and loss, through every interface, at small and large sizes."""

import re
from typing import Any

import jax

from benchmarks import agreement
from benchmarks.interfaces import INTERFACES
from benchmarks.timing import check, time_all
from benchmarks.workload import FILL, Workload
from benchmarks.worlds import CHANGES

MOST_LOSS_COST, MOST_SELECTION_COST, MOST_VMAP_COST, LEAST_FILTER_GAIN = 3, 2.5, 2.4, 1.5
_RULES = ("uniform", "leader", "fixed_share", "adahedge", "ml_poly", "allora", "auto")
_RULES += ("boa", "adanormalhedge", "sleeping")
_RIVALS = ("ogd", "ons", "ader", "cbce", "coin_betting", "run_length", "page_hinkley", "adwin")
_LEARNERS = ("forgetting", "window", "segment", "floor", "filter_swarm", "untold", "bank", "adam")
_NETWORK = {"model": "mlp", "learner": "sgd", "features": 4, "mutants": 64, "step_size": 0.1}
_LABELS = {"model": "logistic", "loss": "log", "learner": "sgd", "step_size": 0.1}


def _swarm(name: str, interface: str = "run", **changes: Any) -> tuple[str, Workload]:
    return f"{interface}: {name}", Workload(**{"runs": 256, "steps": 1000} | changes)


def _alone(learner: str, features: int, interface: str = "run") -> tuple[str, Workload]:
    """Larger problems get fewer runs, so that no row takes long."""
    is_cubic = learner in ("forgetting", "window", "bank", "filter_swarm", "untold", "run_length")
    runs = max(32, min(2048, (2**14 if is_cubic else 2**18) // features**2))
    name, step_size = f"{learner}, {features} features", 0.1 / features
    sizes = {"runs": 1, "steps": 100 * runs} if interface == "scan" else {"runs": runs}
    settings = {"learner": learner, "features": features, "mutants": 0, "step_size": step_size}
    return _swarm(name, interface, **settings, **sizes)


def _filter(learner: str, model: dict[str, Any]) -> tuple[str, Workload]:
    runs = 256 if learner == "kalman" or model is _LABELS else 16
    return _swarm(
        f"{learner}, {model['model']}", **model | {"learner": learner, "mutants": 0}, runs=runs
    )


def _world(world: str, features: int) -> tuple[str, Workload]:
    _, workload = _alone("sgd", features)
    return f"world: {world}, {features} features", workload._replace(world=world)


ROWS = dict(
    [
        _swarm("hedge"),
        *(_swarm(rule, rule=rule) for rule in _RULES),
        *(_swarm(f"{loss} loss", loss=loss) for loss in ("absolute", "huber", "clipped")),
        _swarm("logistic", **_LABELS, runs=32),
        _swarm("mlp", **_NETWORK, runs=32),
        _swarm("selection", selects=True),
        *(_swarm(f"{n} mutants", mutants=n, runs=r) for n, r in ((1, 1024), (16, 512), (4096, 8))),
        *(_swarm(f"{n} features", features=n, runs=r) for n, r in ((3, 256), (32, 64), (256, 8))),
        _swarm("one run", runs=1),
        *(_alone(name, n) for name in ("kalman", "erm") for n in (3, 8, 16, 32, 128, 256)),
        *(_alone(name, n) for name in (*_LEARNERS, "sgd") for n in (4, 32)),
        *(_alone(name, 8) for name in ("frozen", "delayed")),
        _alone("sgd", 256),
        _alone("untold", 8),
        *(_filter(name, _NETWORK) for name in ("kalman", "filter_swarm", "untold")),
        *(_filter(name, _LABELS) for name in ("kalman", "filter_swarm")),
        *(_alone(name, n) for name in _RIVALS for n in (4, 32)),
        *(_world(name, n) for name in CHANGES for n in (4, 32)),
        *(_alone("sgd", n, "choose") for n in (4, 32)),
        *(
            _swarm(
                f"sgd, {n} features",
                "recorded",
                features=n,
                runs=64,
                steps=50_000,
                step_size=0.1 / n,
            )
            for n in (4, 32)
        ),
        _swarm("hedge", "vmap"),
        _swarm("auto", "vmap", rule="auto"),
        _swarm("one run", "vmap", runs=1),
        _swarm("mlp", "vmap", **_NETWORK, runs=32),
        *(_alone(name, n, "vmap") for name in ("kalman", "erm", "sgd") for n in (4, 64)),
        *(_alone(name, 8, "vmap") for name in ("ader", "adwin")),
        _swarm("hedge", "grad", runs=32),
        _swarm("mlp", "grad", **_NETWORK, runs=8),
        *(_alone(name, n, "grad") for name in ("kalman", "erm", "sgd") for n in (4, 64)),
        _swarm("hedge", "scan", runs=1, steps=20_000),
        _swarm("4096 mutants", "scan", runs=1, mutants=4096),
        *(_alone(name, n, "scan") for name in ("kalman", "erm", "sgd") for n in (4, 64)),
        *(_alone(name, 8, "scan") for name in ("ons", "ader")),
        _swarm("untold, 8 features", "scan", learner="untold", mutants=0, runs=1, steps=20_000),
        *(
            _swarm("untold, 8 features", each, learner="untold", mutants=0, runs=16)
            for each in ("vmap", "grad")
        ),
        *(
            _swarm(f"{n} features", "replay", features=n, runs=1, steps=t)
            for n, t in ((3, 20_000), (32, 2000))
        ),
    ]
)


def table(repeats: int, only: str = "") -> list[bool]:
    """Time the rows whose names match `only`, and check each target whose rows were timed."""
    print("\n| Row | µs a round | Plain JAX | Times as fast | Compiling, s | Plain JAX |")
    print("|---|---|---|---|---|---|")
    costs, gains, gaps = {}, {}, {}
    for name in filter(re.compile(only).search, ROWS):
        workload = ROWS[name]._replace(runs=ROWS[name].runs * (FILL if ROWS[name].runs > 1 else 1))
        pair = INTERFACES[name.partition(":")[0]](workload)
        ours, plain = time_all(dict(enumerate(pair)), repeats).values()
        costs[name], rival = (
            1e6 * t.seconds / (workload.runs * workload.steps) for t in (ours, plain)
        )
        gains[name], gaps[name] = rival / costs[name], agreement.gap(ours.outputs, plain.outputs)
        times = f"{ours.compile_seconds:.1f} | {plain.compile_seconds:.1f}"
        print(
            f"| {name} | {costs[name]:.3g} | {rival:.3g} | {gains[name]:.2g} | {times} |",
            flush=True,
        )
        jax.clear_caches()  # or the programs of so many rows would exhaust the memory maps
    apart = [name for name, gap in gaps.items() if not gap <= agreement.MOST_STANDARD_ERRORS]
    slower = [name for name, gain in gains.items() if gain < 1]
    return [
        check(not apart, f"rows whose results disagree: {apart}"),
        check(not slower, f"rows that are slower than plain JAX: {slower}"),
        *(_targets(costs, gains) if jax.default_backend() == "cpu" else ()),
    ]


def _targets(costs: dict[str, float], gains: dict[str, float]) -> list[bool]:
    limits = {f"run: {loss} loss": MOST_LOSS_COST for loss in ("absolute", "huber", "clipped")}
    limits |= {"run: selection": MOST_SELECTION_COST, "vmap: hedge": MOST_VMAP_COST}
    shares = {n: costs[n] / costs["run: hedge"] for n in limits if {n, "run: hedge"} <= {*costs}}
    filters = [n for n in gains if re.match(r"run: (kalman|erm), (8|16|32|128) ", n)]
    return [
        *(
            check(s <= limits[n], f"{n} costs {s:.1f} times run: hedge; target {limits[n]}")
            for n, s in shares.items()
        ),
        *(
            check(
                gains[n] >= LEAST_FILTER_GAIN,
                f"{n} is {gains[n]:.1f} times as fast; target {LEAST_FILTER_GAIN}",
            )
            for n in filters
        ),
    ]
