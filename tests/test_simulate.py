import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import driftswarm as ds
from driftswarm.backend import batches
from driftswarm.core import draws
from driftswarm.simulation.simulate import seed_words
from driftswarm.study.execution.job import Job
from driftswarm.study.execution.programs import programs
from tests.helpers import DATA, assert_mean

KEY, STEPS = jax.random.key(0), 70
SMALL = ds.replace(
    ds.Simulation(), {"swarm.size": 8, "synthesis": {"hedge": {}}, "environment.drift.rate": 0.05}
)
MATCHED = ds.load_study(DATA / "studies" / "matched.toml").simulation
assert_close = functools.partial(chex.assert_trees_all_close, rtol=2e-4, atol=1e-6)


@jax.jit
def _many_runs(simulation):
    simulate = jax.vmap(lambda key: ds.simulate(simulation, key, STEPS, record=["truth", "data"]))
    return simulate(ds.run_key(0, jnp.arange(2000)))


def many_runs(simulation):
    """With the mutation's scale always set, so that every test shares one program."""
    scale = simulation.swarm.mutation.scale or 0.1
    return jax.device_get(_many_runs(ds.replace(simulation, {"swarm.mutation.scale": scale})))


def test_the_world_follows_its_laws():
    changes = {"correlation": 0.7, "noise": 0.5, "initial_scale": 2.0, "drift.scale": 0.4}
    runs = many_runs(ds.replace(SMALL, {f"environment.{k}": v for k, v in changes.items()}))
    x, truth, changed = np.asarray(runs.x), np.asarray(runs.truth), np.asarray(runs.changed)
    lags = np.abs(np.subtract.outer(np.arange(4), np.arange(4)))
    assert_mean(np.einsum("rtj,rtk->rjk", x, x) / STEPS, 0.7**lags)
    assert_mean((x[:, 1:] * x[:, :-1]).mean(1), 0)
    assert_mean((runs.y - np.sum(x * truth, -1)).ravel() ** 2, 0.5**2)
    assert_mean(changed.ravel(), 0.05)
    assert_mean(truth[:, 0] ** 2, 2.0**2 + 0.05 * 0.4**2)
    jumps = np.diff(truth, axis=1)
    assert not jumps[~changed[:, 1:]].any()
    assert_mean(jumps[changed[:, 1:]] ** 2, 0.4**2)


def test_a_mutant_adds_its_variance_to_the_risk():
    runs = many_runs(ds.replace(SMALL, {"swarm.mutation.rate": 0.5, "swarm.mutation.scale": 0.2}))
    rounds = np.array([0, 1, 9, STEPS - 1])
    added = (runs.excess["mean_member"] - runs.excess["base"])[:, rounds]
    assert_mean(added, 0.5 * 0.2**2 * (rounds + 1))


@pytest.mark.parametrize(("rate", "changes"), [(0.0, 0), (1e-9, 0), (1.0, 2000 * STEPS)])
def test_drift_at_extreme_rates(rate, changes):
    assert many_runs(ds.replace(SMALL, {"environment.drift.rate": rate})).changes.sum() == changes


def test_unmutated_members_tie_and_never_win():
    simulation = ds.replace(SMALL, {"swarm.mutation.rate": 0.0, "environment.correlation": 0.3})
    runs = many_runs(simulation)
    np.testing.assert_array_equal(runs.excess["best_member"], runs.excess["base"])
    assert runs.changes.sum() > 0
    assert not runs.wins.any()


def test_risk_is_never_negative_and_the_truth_scores_zero():
    runs = many_runs(ds.replace(SMALL, {"environment.correlation": 0.9999}))
    assert min(excess.min() for excess in runs.excess.values()) >= 0
    still = {"environment": {"initial_scale": 0.0, "noise": 0.0, "drift": {"scale": 0.0}}}
    assert not many_runs(ds.replace(SMALL, still)).regret["base"].any()


@pytest.mark.long
@pytest.mark.extended
def test_float32_regret_keeps_up_over_ten_million_rounds():
    changes = {"environment.features": 1, "environment.drift": ds.NoDrift(), "synthesis": {}}
    changes |= {"learner.discount": 0.5, "swarm.size": 0}
    simulation = ds.replace(ds.Simulation(), changes)
    single = ds.simulate(simulation, KEY, 10**7, every=10**6).regret["base"]
    with jax.enable_x64(True):
        double = ds.simulate(simulation, KEY, 10**7, every=10**6).regret["base"]
    assert (single.dtype, double.dtype) == (np.float32, np.float64)
    np.testing.assert_allclose(single, double, rtol=1e-5)


@pytest.mark.parametrize(
    "every", [66, *(pytest.param(n, marks=pytest.mark.extended) for n in (7, 10**9))]
)
def test_thinning_keeps_the_same_numbers(every):
    full, thinned = (ds.simulate(SMALL, KEY, STEPS, every=n, record="weights") for n in (1, every))
    assert thinned.time.tolist() == [*range(every, STEPS, every), STEPS]
    for name in ("regret", "excess", "changed", "weights"):
        kept = jax.tree.map(lambda rows: rows[thinned.time - 1], getattr(full, name))
        assert_close(getattr(thinned, name), kept)
    assert_close(thinned.age_totals, full.age_totals)


def test_other_settings_leave_a_predictor_alone():
    alone = ds.simulate(SMALL, KEY, STEPS, record="weights")
    crowded = ds.replace(SMALL, {"synthesis.first": ds.Allora(), "baselines.a": ds.Window()})
    longer = ds.simulate(crowded, KEY, 3 * STEPS)
    for name, regret in alone.regret.items():
        assert_close(longer.regret[name][:STEPS], regret)


@pytest.mark.parametrize(("size", "steps"), [(0, 1), (1, 2)])
def test_sizes_of_one(size, steps):
    simulation = ds.replace(MATCHED, {"swarm.size": size, "environment.features": 1})
    run = ds.simulate(simulation, KEY, steps, record=["members", "truth"])
    assert run.members.shape == (steps, size + 1, 1)
    assert_close(run.excess["best_member"][0], ((run.members[0] - run.truth[:1]) ** 2).min())
    for name in ("base", *simulation.baselines):
        assert_close(run.regret[name][0], run.truth[0, 0] ** 2)
    assert np.isfinite(list(run.regret.values())).all()


def test_a_hundred_values_compile_once_and_a_bad_one_gives_nan():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def regret(rate):
        simulation = ds.replace(SMALL, {"swarm.mutation.rate": rate})
        return ds.simulate(simulation, KEY, STEPS).regret["mean_member"][-1]

    regrets = np.array([regret(rate) for rate in np.linspace(0, 4, 100)])
    assert np.corrcoef(regrets, np.arange(100))[0, 1] > 0.9
    assert np.isnan([regret(np.float64(-0.1)), regret(np.float64(4.1))]).all()


@pytest.mark.extended
def test_vmap_shard_map_and_sharded_jit_agree_with_single_runs():
    def regret(ridge, key):
        return ds.simulate(ds.replace(SMALL, {"learner.ridge": ridge}), key, STEPS).regret

    # A ridge of 0 takes the singular path, which must not disturb its neighbours.
    ridges, keys = jnp.array([0.0, 0.1, 1.0, 10.0]), jax.random.split(KEY, 4)
    alone = jax.tree.map(lambda *rows: np.stack(rows), *map(regret, ridges, keys))
    chex.assert_trees_all_close(jax.vmap(regret)(ridges, keys), alone, rtol=2e-3)
    mesh, split = jax.make_mesh((2,), ("runs",), devices=jax.devices("cpu")), PartitionSpec("runs")
    sharded = jax.shard_map(jax.vmap(regret), mesh=mesh, in_specs=split, out_specs=split)
    inputs = jax.device_put((ridges, keys), jax.NamedSharding(mesh, split))
    chex.assert_trees_all_close(jax.jit(sharded)(*inputs), alone, rtol=2e-3)
    with jax.set_mesh(mesh):
        spread_out = jax.jit(jax.vmap(regret))(*inputs)
    assert len(spread_out["base"].devices()) == 2
    chex.assert_trees_all_close(spread_out, alone, rtol=2e-3)


def test_the_ensemble_in_a_users_loop_is_the_one_simulated():
    run = ds.simulate(SMALL, KEY, STEPS, record=["data", "members", "weights"])
    swarm = SMALL.swarm.with_fields({"mutation": SMALL.predictors["base"].mutation})
    ensemble = ds.Ensemble(learner=SMALL.learner, swarm=swarm, synthesis=SMALL.synthesis)
    state, update = ensemble.init(draws.split(KEY, 1)[0], np.zeros(4)), jax.jit(ensemble.update)
    for x, y in zip(run.x[:-1], run.y[:-1], strict=True):
        state = update(state, x, y)
    assert_close(ensemble.members(state), run.members[-1])
    forecast = ensemble.predict(state, run.x[-1])
    assert_close(forecast.synthesis["hedge"], jnp.sum(run.weights["hedge"][-1] * forecast.members))


class Products(ds.Optax):
    def params(self, state):
        return state.params @ jnp.eye(len(state.params))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.extended
@pytest.mark.any_device
def test_accelerators_get_full_precision_products(platform):
    job = Job(ds.Study(simulation=MATCHED, steps=STEPS, sweep={"swarm.mutation.scale": [0.1, 1]}))
    (subgrid,), runs = job.engine.subgrids, np.zeros(4, np.uint32)
    start, advance, _ = programs(subgrid.recording, subgrid.paths, len(runs), platform)
    given = (subgrid.simulation, subgrid.values, seed_words(0), runs)

    def everything(key):
        def regret(ridge):
            simulation = ds.replace(SMALL, {"learner.ridge": ridge, "baselines.own": Products()})
            regrets = ds.simulate(simulation, key, STEPS).regret
            return regrets["hedge"][-1] * regrets["own"][-1]

        network = {
            "model": ds.CustomModel(function=jnp.dot, params=np.zeros(4)),
            "learner": "optax",
        }

        def best(noise, key):  # which is scored in a branch that only some runs take
            simulation = ds.replace(ds.Simulation(), network | {"environment.noise": noise})
            return ds.simulate(simulation, key, STEPS).regret["best_member"][-1]

        rare = [jax.vmap(each, (None, 0))(0.1, key[None]) for each in (best, jax.grad(best))]
        return rare, jax.grad(regret)(0.1), advance(*given, start(*given), 0, 1).tally.regret.total

    exported = jax.export.export(jax.jit(everything), platforms=[platform])(seed_words(0))
    lines = exported.mlir_module().splitlines()
    products = [line for line in lines if "stablehlo.dot_general" in line]
    assert products
    assert not [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line]


@pytest.mark.any_device
def test_a_vmap_that_is_taken_in_groups_keeps_its_order(monkeypatch):
    monkeypatch.setattr(batches, "FUSES_LOOPS", True)

    def doubled(scale, key):
        return batches.in_cache(lambda s, k: (s * k, k[0]), batches.CACHE_BYTES // 2, scale, key)

    keys = np.arange(22.0).reshape(11, 2)
    found = jax.jit(jax.vmap(doubled, (None, 0)))(2.0, keys)
    np.testing.assert_array_equal(found[0], 2 * keys)
    np.testing.assert_array_equal(found[1], keys[:, 0])
    assert "scan" in str(jax.make_jaxpr(jax.vmap(doubled, (None, 0)))(2.0, keys))
    assert jax.grad(lambda s: jax.vmap(doubled, (None, 0))(s, keys)[0].sum())(2.0) == keys.sum()


@pytest.mark.any_device
@pytest.mark.extended
def test_your_own_code_may_close_over_what_is_traced():
    def regret(gain, key):
        model = ds.CustomModel(function=lambda params, x: gain * params @ x, params=np.zeros(4))
        changes = {"model": model, "learner": "optax", "swarm.size": 2, "synthesis": {}}
        return ds.simulate(ds.replace(ds.Simulation(), changes), key, 20).regret["best_member"][-1]

    keys, gains = jax.random.split(jax.random.key(0), 5), jnp.linspace(0.5, 1.5, 5)
    one = jax.jit(regret)
    assert_close(jax.vmap(regret)(gains, keys), np.array(list(map(one, gains, keys))))
    difference = (one(1.001, keys[0]) - one(0.999, keys[0])) / 0.002
    np.testing.assert_allclose(jax.grad(regret)(1.0, keys[0]), difference, rtol=0.02)
