"""Every component goes through the same checks."""

import collections
import itertools

import jax
import numpy as np
import pytest
import tomli_w

import driftswarm as ds
from driftswarm.core.component import parts_of
from tests.helpers import FAMILIES

COSINE = {"name": "cosine_decay_schedule", "init_value": 1.0, "decay_steps": 30}
TABLE = [
    ("environment.drift", ds.NoDrift()),
    ("environment.drift", ds.PoissonDrift(rate=0.2)),
    ("environment.drift", ds.RenewalDrift(rate=0.2, dispersion=2.0)),
    ("environment.drift", ds.ScheduledDrift(change_points=[3, 30])),
    ("environment.drift", ds.ScheduledDrift(change_points=[9], path=np.eye(3)[:2])),
    ("environment.drift", ds.PoissonDrift(rate=0.2, reversion=0.5, share=0.5)),
    ("environment.drift", ds.RecurringDrift(rate=0.2)),
    ("environment.drift", ds.GradualDrift(drift=ds.PoissonDrift(rate=0.2), rounds=5)),
    ("environment.drift", ds.RotatingDrift(degrees=5)),
    *(("environment.noise_law", law()) for law in ds.Law.kinds().values()),
    ("model", ds.Linear()),
    ("model", ds.Logistic()),
    ("model", ds.MLP(width=3, depth=2, activation="relu")),
    ("loss", ds.Squared(bound=1.0)),
    ("loss", ds.Absolute()),
    ("loss", ds.Huber(delta=0.5)),
    ("loss", ds.Log()),
    ("learner", ds.ERM(discount=0.9)),
    ("learner", ds.Window(length=7)),
    ("learner", ds.Kalman()),
    ("learner", ds.Segment()),
    ("learner", ds.Floor()),
    ("learner", ds.FilterSwarm()),
    ("learner", ds.Kalman(block=2)),
    ("learner", ds.FilterSwarm(rate=0.01, scale=0.3, noise=0.3, size=4)),
    ("learner", ds.Frozen(learner=ds.Kalman(), rounds=25)),
    (
        "learner",
        ds.Optax(optimizer="adam", learning_rate=0.1, options={"b1": 0.5}, schedule=COSINE),
    ),
    ("learner", ds.Bank(learners={"a": ds.Optax(), "b": ds.Kalman()}, rule=ds.MLPoly())),
    ("learner", ds.Delayed(learner=ds.Window(length=5), rounds=2)),
    ("learner", ds.Standardised(learner=ds.Optax())),
    ("learner", ds.Swarm(size=3, learner=ds.Optax(), rule=ds.Hedge())),
    ("learner", ds.OGD(radius=0.5, anneal=True)),
    ("learner", ds.ONS(radius=0.5)),
    ("learner", ds.Ader(surrogate=True)),
    ("learner", ds.CBCE()),
    ("learner", ds.CoinBetting()),
    ("learner", ds.RunLength(size=4)),
    ("learner", ds.Restart(learner=ds.Kalman(), detector=ds.PageHinkley(min_instances=3))),
    ("learner", ds.Restart(learner=ds.Optax(), detector=ds.ADWIN(clock=4))),
    ("environment", ds.Environment(features=3, evaluation_inputs=8)),
    *(("synthesis.rule", rule()) for rule in ds.Rule.kinds().values()),
    ("synthesis.rule", ds.FixedShare(gradient_trick=True)),
    ("swarm.controller", ds.NoController()),
    ("swarm.controller", ds.Adaptive(memory=150)),
    ("swarm.selection", ds.NoSelection()),
    ("swarm.selection", ds.Resample(pressure=1.0)),
    ("regret", ds.DynamicRegret()),
    ("regret", ds.StaticRegret(comparator=[1, 2, 3])),
    ("regret", ds.IntervalRegret(pieces=4)),
]
MOVING = ds.PoissonDrift(rate=0.2, reversion=0.5)
UNEVEN = {"noise_drift": MOVING, "outlier_rate": 0.1, "missing_rate": 0.2, "delay": 2}
CLASSES = {"environment.model": ds.Softmax(), "loss": ds.CrossEntropy()}
# Each of these needs the changes that follow it, and a simulation to itself.
APART = [
    (
        "environment",
        ds.Environment(input_mean_drift=MOVING, input_scale_drift=MOVING, **UNEVEN),
        {},
    ),
    ("regret", ds.StaticRegret(), {}),
    ("learner", ds.FilterSwarm(size=3), CLASSES | {"model": "softmax"}),
    ("learner", ds.Kalman(), CLASSES | {"model": ds.MLP(width=2, outputs=3, probability=True)}),
    ("model", ds.LinearMap(), {"environment.model": ds.LinearMap()}),
    ("model", ds.Softmax(), CLASSES),
    ("loss", ds.CrossEntropy(), CLASSES | {"model": ds.MLP(outputs=3, probability=True)}),
    *(
        (
            "scores.it",
            score(),
            {"learner": "kalman"} if score.needs_variance else CLASSES | {"model": "softmax"},
        )
        for score in ds.Score.kinds().values()
    ),
]
ROUNDS, KEY = 40, jax.random.key(2)
every_component = pytest.mark.parametrize(
    ("path", "component", "needs"),
    ROWS := [*((*row, {}) for row in TABLE), *APART],
    ids=[f"{path}={part.kind}" for path, part, _ in ROWS],
)


def simulation_with(*entries):
    changes = {"environment.features": 3, "environment.evaluation_inputs": 8, "swarm.size": 4}
    changes |= {"learner": "optax", "synthesis": {}, **dict(entries)}
    if not getattr(changes["learner"], "has_fit", True):
        del changes["swarm.size"]
        changes["swarm"] = None
    if changes.get("loss") == ds.Log():
        changes |= {"model": "logistic", "environment.model": "logistic"}
    return ds.replace(ds.Simulation(), changes)


def casts():
    """A few simulations that hold the whole table between them, since each is slow to compile."""
    families = collections.defaultdict(list)
    for path, component in TABLE:
        families[path].append(component)
    named = {f"baselines.l{n}": each for n, each in enumerate(families.pop("learner"))}
    named |= {f"synthesis.r{n}": each for n, each in enumerate(families.pop("synthesis.rule"))}
    yield simulation_with(
        *named.items(), *(("environment", e) for e in families.pop("environment"))
    )
    families["regret"].insert(0, families["regret"].pop())  # beside the linear model
    families["loss"][:1] = [ds.Squared(), families["loss"][0]]
    families["model"].insert(0, ds.Linear())
    families["environment.noise_law"].insert(0, ds.Gaussian())
    families["loss"].insert(2, families["loss"].pop())  # the log loss, beside the logistic model
    families["environment.noise_law"].insert(2, ds.Gaussian())
    for row in itertools.zip_longest(*families.values()):
        entries = [(path, each) for path, each in zip(families, row, strict=True) if each]
        yield simulation_with(*entries, ("synthesis.rule", ds.Hedge()))
    for path, component, needs in APART:
        yield simulation_with((path, component), *needs.items(), ("synthesis.rule", ds.Hedge()))


CASTS = list(casts())


def test_the_casts_hold_the_whole_table():
    held = [part for cast in CASTS for _, part in parts_of(cast)]
    assert all(component in held for _, component in TABLE)


def test_the_table_has_every_kind():
    for family in FAMILIES:
        ours = {cls for cls in family.kinds().values() if cls.__module__.startswith("driftswarm")}
        # A file has its own tests.
        assert ours - {ds.RecordedFile} <= {type(p) for _, row, _ in ROWS for _, p in parts_of(row)}


def test_no_two_components_could_share_a_compiled_program():
    parts = {repr(component): jax.tree.structure(component) for _, component in TABLE}
    for first, second in itertools.combinations(parts, 2):
        assert parts[first] != parts[second], (first, second)


@pytest.mark.exhaustive
@every_component
def test_it_conforms(path, component, needs):
    assert "look-ahead" in ds.check(component)


@pytest.mark.parametrize("simulation", CASTS, ids=range(len(CASTS)))
def test_float64_reaches_every_output(simulation, float64):
    record = ["iterates", "weights", "members", "predictions", "variances"]
    shapes = jax.tree.leaves(jax.eval_shape(lambda: ds.simulate(simulation, KEY, 8, record=record)))
    assert {each.dtype.name for each in shapes} == {"float64", "int32", "bool"}


@pytest.mark.extended
@pytest.mark.parametrize("simulation", CASTS, ids=range(len(CASTS)))
def test_both_precisions_agree(simulation):
    single = ds.simulate(simulation, KEY, ROUNDS).excess
    with jax.enable_x64(True):
        double = ds.simulate(simulation, KEY, ROUNDS).excess
    for name, excess in single.items():
        assert (excess.dtype, double[name].dtype) == (np.float32, np.float64)
        np.testing.assert_allclose(excess, double[name], 2e-3, 2e-4, False, name)


@every_component
def test_round_trip_through_a_study_file(path, component, needs, tmp_path):
    study = ds.Study(simulation=simulation_with((path, component), *needs.items()))
    (tmp_path / "study.toml").write_text(tomli_w.dumps(study.to_table()))
    assert ds.load_study(tmp_path / "study.toml") == study
