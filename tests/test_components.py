"""Every component goes through the same checks."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tomli_w

import driftswarm as ds
from driftswarm.models.fits import predicted
from driftswarm.world.environment import WorldKeys
from tests.helpers import FAMILIES

COSINE = {"name": "cosine_decay_schedule", "init_value": 1.0, "decay_steps": 30}
TABLE = [
    ("environment.drift", ds.NoDrift()),
    ("environment.drift", ds.PoissonDrift(rate=0.2)),
    ("environment.drift", ds.RenewalDrift(rate=0.2, dispersion=2.0)),
    ("environment.drift", ds.ScheduledDrift(change_points=[3, 30])),
    ("environment.drift", ds.ScheduledDrift(change_points=[9], path=np.eye(3)[:2])),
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
    ("learner", ds.FilterSwarm(rate=0.01, scale=0.3, noise=0.3, size=4)),
    ("learner", ds.Frozen(learner=ds.Kalman(), rounds=25)),
    (
        "learner",
        ds.Optax(optimizer="adam", learning_rate=0.1, options={"b1": 0.5}, schedule=COSINE),
    ),
    ("learner", ds.Bank(learners={"a": ds.Optax(), "b": ds.Kalman()}, rule=ds.MLPoly())),
    *(("synthesis.rule", rule()) for rule in ds.Rule.kinds().values()),
    ("synthesis.rule", ds.FixedShare(gradient_trick=True)),
    ("swarm.controller", ds.NoController()),
    ("swarm.controller", ds.Adaptive(memory=10)),
    ("swarm.selection", ds.NoSelection()),
    ("swarm.selection", ds.Resample(pressure=1.0)),
    ("regret", ds.DynamicRegret()),
    ("regret", ds.StaticRegret(comparator=[1, 2, 3])),
]
ROUNDS, SPLIT = 40, 20
every_component = pytest.mark.parametrize(
    ("path", "component"), TABLE, ids=[f"{path}={part.kind}" for path, part in TABLE]
)


def simulation_with(path, component):
    changes = {"environment.features": 3, "environment.evaluation_inputs": 8, "learner": "optax"}
    if component == ds.Log():
        changes |= {"model": "logistic", "environment.model": "logistic"}
    return ds.replace(ds.Simulation(synthesis={"rule": ds.Uniform()}), changes | {path: component})


@jax.jit
def exercise(simulation, key, shock):
    """Each round's scored prediction, with `shock` added to the targets from round `SPLIT` on.

    This is the engine, mostly without its swarm, so that a whole table compiles quickly.
    """
    world, model, loss = simulation.environment, simulation.model, simulation.loss
    keys = WorldKeys(*jax.random.split(key, len(WorldKeys._fields)))
    _, data = world.advance(world.init(keys), keys, jnp.arange(ROUNDS, dtype=jnp.int32))
    y = jnp.where(jnp.arange(ROUNDS) < SPLIT, data.y, jnp.abs(data.y - shock))
    y = jnp.where(shock == 0, data.y, y)
    if simulation.swarm.is_steered or simulation.swarm.selects:
        return swarm_predictions(simulation.ensemble(), key, data.x, y)
    learner, rule = simulation.learner.briefed(world), simulation.synthesis["rule"]
    seen = ds.Observation(data.x, y, model, loss)
    _, fits = learner.play(learner.init(model.init(keys.start, 3)), seen, data.changed)
    risk = simulation.regret.risk(world, model, loss, keys)

    def step(state, row):
        fit, now, target = row
        members = predicted(model, fit, now.x) * jnp.array([1, 0.7, 0.2])
        reference = risk.reference(now)
        scored = (
            rule.predict(state, members),
            risk.excess(risk.profile(fit, reference), reference)[0],
        )
        return rule.update(state, members, functools.partial(loss, target=target)), jnp.stack(
            scored
        )

    return jax.lax.scan(step, rule.init(3), (fits, data, y))[1]


def swarm_predictions(ensemble, key, x, y):
    def step(state, row):
        return ensemble.update(state, *row), ensemble.predict(state, row[0]).members

    return jax.lax.scan(step, ensemble.init(key, jnp.zeros(3)), (x, y))[1]


def test_the_table_has_every_kind():
    for family in FAMILIES:
        ours = {cls for cls in family.kinds().values() if cls.__module__.startswith("driftswarm")}
        assert ours <= {type(component) for _, component in TABLE}


def test_no_two_components_could_share_a_compiled_program():
    parts = {repr(component): jax.tree.structure(component) for _, component in TABLE}
    for first, second in itertools.combinations(parts, 2):
        assert parts[first] != parts[second], (first, second)


@every_component
def test_jit_vmap_dtypes_and_no_look_ahead(path, component):
    simulation, key = simulation_with(path, component), jax.random.key(2)
    calm, shocked = jax.vmap(exercise, (None, None, 0))(simulation, key, jnp.array([0.0, 1.0]))
    np.testing.assert_array_equal(calm[: SPLIT + 1], shocked[: SPLIT + 1])
    assert (calm[-1] != shocked[-1]).any()
    with jax.enable_x64(True):
        double = exercise(simulation, key, 0.0)
    assert (calm.dtype, double.dtype) == (np.float32, np.float64)
    np.testing.assert_allclose(calm, double, rtol=2e-3, atol=2e-4, equal_nan=False)


@every_component
def test_round_trip_through_a_study_file(path, component, tmp_path):
    study = ds.Study(simulation=simulation_with(path, component))
    (tmp_path / "study.toml").write_text(tomli_w.dumps(study.to_table()))
    assert ds.load_study(tmp_path / "study.toml") == study
