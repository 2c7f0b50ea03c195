"""BOA, AdaNormalHedge, and members that are absent."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import driftswarm as ds
from tests.helpers import Last, weights_of

pytestmark = pytest.mark.usefixtures("float64")
ROUNDS = 2000
SEESAW = np.vstack([[0.5, 0], np.tile([[0.0, 1], [1, 0]], (ROUNDS // 2, 1))])[:ROUNDS]
ONE_AHEAD = 1.0 * (np.random.default_rng(0).random((ROUNDS, 2)) < [0.7, 0.3])
LEADER = ds.Leader(discount=1)


@jax.jit
def regrets_of(rule, losses):
    """Each round's regret against each member, where a prediction is its own loss."""

    def step(state, row):
        return rule.update(state, row, lambda guess: guess), rule.predict(state, row) - row

    return jax.lax.scan(step, rule.init(losses.shape[1]), losses)[1]


def keeps_boas_bound(regrets, rate=0.03):
    return (regrets.sum(0) <= rate * (regrets**2).sum(0) + np.log(2) / rate).all()


def keeps_adanormalhedges_bound(regrets):
    members, sizes = regrets.shape[1], np.nansum(abs(regrets), 0)
    logs = np.log(members * (2.5 + 1.5 * np.log1p(ROUNDS)) * (1 + np.log(members)))
    return (np.nansum(regrets, 0) <= np.sqrt(3 * sizes * logs)).all()


@pytest.mark.parametrize(
    ("rule", "keeps_bound"),
    [
        (ds.BOA(learning_rate=0.03), keeps_boas_bound),
        (ds.AdaNormalHedge(loss_range=1), keeps_adanormalhedges_bound),
    ],
)
@pytest.mark.parametrize(("losses", "wrong"), [(SEESAW, LEADER), (ONE_AHEAD, ds.Uniform())])
def test_a_rule_keeps_its_bound_where_a_wrong_one_breaks_it(rule, keeps_bound, losses, wrong):
    assert keeps_bound(regrets_of(rule, losses))
    assert not keeps_bound(regrets_of(wrong, losses))


def boa(regrets, _):
    """The weights after these rounds, where each round's rates are those known at its end."""
    squares, largest = np.cumsum(regrets**2, 0), np.maximum.accumulate(abs(regrets).max(1))
    rates = np.minimum(0.5 / largest[:, None], np.sqrt(np.log(4) / squares))
    return rates[-1] * np.exp(rates[-1] * (regrets - rates * regrets**2).sum(0))


def adanormalhedge(regrets, unit):
    total, size = (each.sum(0) / unit for each in (regrets, abs(regrets)))
    up, down = (np.exp(np.maximum(total + step, 0) ** 2 / (3 * size + 3)) for step in (1, -1))
    return up - down


@pytest.mark.parametrize(
    ("rule", "literal"), [(ds.BOA(), boa), (ds.AdaNormalHedge(), adanormalhedge)]
)
@given(seed=st.integers(0, 10**6), power=st.integers(-6, 6))
def test_the_weights_are_the_formulas_in_any_units(rule, literal, seed, power):
    guesses = np.random.default_rng(seed).normal(size=(40, 4)) * [1, 1.2, 1.5, 3]
    with jax.enable_x64(True):
        weights = np.asarray(weights_of(rule, guesses * 10.0**power, np.zeros(40)))
    regrets = ((weights * guesses).sum(1, keepdims=True) ** 2 - guesses**2)[:-1]
    expected = literal(regrets, abs(regrets).max())
    np.testing.assert_allclose(weights[-1], expected / expected.sum(), atol=1e-9)


def test_regret_is_bounded_over_the_rounds_in_which_a_member_is_present():
    losses = np.column_stack([ONE_AHEAD[:, 0], np.full(ROUNDS, 0.5), ONE_AHEAD[:, 1] / 3])
    losses[np.arange(ROUNDS) % 400 < 200, 2] = np.nan  # the best member, and from the start
    assert keeps_adanormalhedges_bound(
        regrets_of(ds.Sleeping(rule=ds.AdaNormalHedge(loss_range=1)), losses)
    )
    assert keeps_adanormalhedges_bound(regrets_of(ds.Sleeping(rule=ds.Hedge(discount=1)), losses))
    assert not keeps_adanormalhedges_bound(regrets_of(ds.Hedge(discount=1), losses))


def test_someone_is_heard_whoever_is_present():
    rule = ds.Sleeping(rule=LEADER)
    state = rule.update(rule.init(3), jnp.array([0.0, 1.0, 2.0]), jnp.square)
    assert rule.predict(state, jnp.array([jnp.nan, 1.0, 2.0])) == 1.5
    later = rule.update(state, jnp.full(3, jnp.nan), jnp.square)
    np.testing.assert_array_equal(later.inner, state.inner)


class OfPositiveInputs(Last):
    def predict(self, state, x):
        return jnp.where(x[0] > 0, 2 * x[0], jnp.nan)


def test_a_bank_hears_a_specialist_only_where_it_speaks():
    x = np.random.default_rng(0).normal(size=(100, 1))
    learners = {"idle": ds.Optax(learning_rate=0), "specialist": OfPositiveInputs()}
    bank = ds.Bank(learners=learners, rule=ds.Sleeping())
    simulation = ds.Simulation(
        environment=ds.Recorded(x=x, y=2 * x[:, 0]), learner=bank, swarm=None
    )
    guesses = ds.simulate(simulation, jax.random.key(0), 100, record="predictions").predictions
    np.testing.assert_allclose(guesses["base"][50:], 2 * x[50:, 0].clip(0), atol=0.02)
