"""Risks that are looked up, or that rounds take turns over."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import driftswarm as ds
from driftswarm.worlds.population import population_risk
from tests.helpers import assert_mean

KEY = jax.random.key(0)
LOSSES = [
    (ds.Absolute(), np.abs),
    (ds.Huber(delta=0.5), lambda r: np.where(np.abs(r) < 0.5, r**2 / 2, np.abs(r) / 2 - 0.125)),
    (ds.Squared(bound=1.0), lambda r: np.minimum(r**2, 1)),
]
LABELS = {"model": "logistic", "environment.model": "logistic", "loss": "log"}
LABELS |= {"learner": ds.Optax(learning_rate=0.2), "synthesis": {"hedge": {}}, "swarm.size": 6}
LABELS |= {"environment.drift.rate": 0.1, "environment.evaluation_inputs": 30}
SAMPLED = ds.replace(ds.Simulation(), LABELS | {"swarm.mutation": {"rate": 1.0, "scale": 0.3}})


@pytest.mark.parametrize(("loss", "by_hand"), LOSSES)
def test_a_linear_models_risk_under_any_loss_is_an_integral_over_a_normal(loss, by_hand):
    direction, sizes = np.array([0.6, 0.8]), np.array([0.0, 1e-3, 0.05, 0.4, 3.0, 1e4])

    @jax.jit
    def scored(noise):
        world = ds.Environment(features=2, noise=noise, correlation=0.5)
        errors = jnp.asarray(np.outer(direction, sizes), float)
        return population_risk(world, ds.Linear(), loss, KEY).excess(errors, None)

    def expected(spread):
        def part(z):
            return 2 * by_hand(spread * z) * stats.norm.pdf(z)

        kinks = [min(each / spread, 9) for each in (0.5, 1)] if spread else None
        return integrate.quad(part, 0, 10, points=kinks, epsabs=0, epsrel=1e-12)[0]

    spreads = sizes * np.sqrt(1 + 2 * 0.5 * direction.prod())
    for noise, tolerance in ((0.0, 3e-4), (0.3, 1e-2)):
        exact = [expected(np.hypot(spread, noise)) - expected(noise) for spread in spreads]
        np.testing.assert_allclose(scored(noise), exact, rtol=tolerance)
    assert np.isinf(
        population_risk(ds.Environment(features=1), ds.Linear(), loss, KEY).excess(
            np.full((1, 1), np.nan), None
        )
    )


@pytest.mark.long
@pytest.mark.extended
def test_taking_turns_adds_no_bias_and_keeps_every_win():
    keys, whole = (
        jax.random.split(KEY, 4000),
        ds.replace(SAMPLED, {"environment.evaluation_stride": 1}),
    )
    turns, exact = (
        jax.vmap(lambda key, each=each: ds.simulate(each, key, 40))(keys)
        for each in (SAMPLED, whole)
    )
    for name in exact.regret:
        assert_mean((turns.regret[name] - exact.regret[name])[:, [0, 5, 20, 39]], 0)
        assert_mean((turns.age_totals[name] - exact.age_totals[name])[:, :3], 0)
    np.testing.assert_array_equal(turns.wins, exact.wins)
    assert (turns.excess["best_member"] <= turns.excess["base"]).all()
    assert min(turns.excess[name].min() for name in ("base", "hedge")) > -1e-6


@pytest.mark.extended
@pytest.mark.usefixtures("one_device")
def test_a_run_that_takes_turns_replays_from_its_key_whatever_it_records():
    results = ds.run(ds.Study(simulation=SAMPLED, steps=70, runs=3))["final_regret"].isel(run=2)
    for record in ((), ["iterates", {"round": lambda states: states["base"].round}]):
        run = ds.simulate(SAMPLED, ds.run_key(0, 2), 70, record=record)
        for name, regret in run.regret.items():
            assert regret[-1] == pytest.approx(float(results.sel(predictor=name)), rel=1e-4)
