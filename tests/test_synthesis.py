import functools
import json

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import driftswarm as ds
from tests.helpers import DATA, weights_of

RULES = [rule() for rule in ds.Rule.kinds().values()]
EDGES = [ds.Hedge(learning_rate=0.0, discount=0.0), ds.FixedShare(learning_rate=0.0, share=0.0)]


def experts(seed=0, rounds=60, members=5):
    rng = np.random.default_rng(seed)
    targets = rng.standard_normal(rounds)
    spread = rng.uniform(0.2, 2, members)
    return targets[:, None] + spread * rng.standard_normal((rounds, members)), targets


@pytest.mark.parametrize("rule", RULES, ids=repr)
@given(seed=st.integers(0, 1000), unit=st.sampled_from([1e-9, 1.0, 6e4, 1e12, 1e25]))
def test_weights_are_a_distribution_in_any_units(rule, seed, unit):
    predictions, targets = experts(seed)
    weights = weights_of(rule, unit * predictions, unit * targets)
    assert weights.min() >= 0
    np.testing.assert_allclose(weights.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(weights[0], 1 / 5, atol=1e-7)


@pytest.mark.parametrize("rule", RULES, ids=repr)
@given(seed=st.integers(0, 1000), order=st.permutations(range(5)))
def test_the_order_of_members_does_not_matter(rule, seed, order):
    predictions, targets = experts(seed)
    expected = np.asarray(weights_of(rule, predictions, targets))[:, order]
    np.testing.assert_allclose(
        weights_of(rule, predictions[:, order], targets), expected, atol=1e-4
    )


@pytest.mark.parametrize("rule", RULES + EDGES, ids=repr)
@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e30])
def test_a_diverged_member_gets_no_weight(rule, poison):
    predictions, targets = experts()
    predictions[20:, 2] = poison
    weights = weights_of(rule, predictions, targets)
    assert not weights[21:, 2].any()
    np.testing.assert_allclose(weights.sum(1), 1, atol=1e-6)
    assert np.isfinite(rule.predict(rule.init(5), jnp.asarray(predictions[30])))


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_a_lone_member_has_all_the_weight(rule):
    np.testing.assert_allclose(weights_of(rule, *experts(members=1)), 1, rtol=1e-6)


@pytest.mark.parametrize("rule", [ds.Hedge(discount=1.0), ds.FixedShare(share=0.0)], ids=repr)
def test_a_weight_that_underflowed_can_come_back(rule):
    predictions = np.repeat([[0.0, 10.0], [10.0, 0.0]], [20, 40], axis=0)
    weights = weights_of(rule, predictions, np.zeros(60))
    np.testing.assert_allclose(weights[np.array([20, 40, 59]), 1], [0, 0.5, 1], atol=1e-3)


@given(seed=st.integers(0, 1000), learning_rate=st.floats(0.05, 0.5))
def test_hedge_keeps_its_regret_bound(seed, learning_rate):
    # Squared loss on [0, 1] is exp-concave at these rates, so regret is at most ln(K) / rate.
    predictions, targets = (1 / (1 + np.exp(-3 * values)) for values in experts(seed))
    weights = weights_of(ds.Hedge(learning_rate=learning_rate, discount=1.0), predictions, targets)
    own = np.sum((np.sum(weights * predictions, 1) - targets) ** 2)
    best = np.sum((predictions - targets[:, None]) ** 2, 0).min()
    assert own - best <= np.log(5) / learning_rate


OPERA = json.loads((DATA / "opera.json").read_text())


@pytest.mark.parametrize(
    "case",
    [case for case in OPERA["cases"] if case["model"] != "MLpol" and not case["gradient_trick"]],
    ids=lambda case: case["model"],
)
def test_weights_match_opera(float64, case):
    rate = case["parameters"]["eta"]
    rule = ds.Hedge(learning_rate=rate, discount=1.0)
    if case["model"] == "FS":
        rule = ds.FixedShare(learning_rate=rate, share=case["parameters"]["alpha"])
    weights = weights_of(rule, np.array(OPERA["experts"]), np.array(OPERA["y"]))
    np.testing.assert_allclose(weights, case["weights"], atol=1e-9, rtol=0)


def test_allora_matches_the_network(float64, shared):
    vectors = json.loads((shared / "reference" / "allora.json").read_text())["vectors"]
    assert {vector["kind"] for vector in vectors} == {"combined_2024", "regret_update"}
    for vector in vectors:
        known = vector["inputs"]
        regrets = jnp.array(known["regrets"])
        if vector["kind"] == "combined_2024":
            rule = ds.Allora(epsilon=known["epsilon"], steepness=known["p"], threshold=known["c"])
            actual = rule.predict(regrets, jnp.array(known["inferences"]))
        else:
            loss = functools.partial(tabled_loss, known=known)
            members = 2.0 ** jnp.arange(len(regrets))
            actual = ds.Allora(smoothing=known["alpha"]).update(regrets, members, loss)
        np.testing.assert_allclose(actual, vector["expected"], rtol=1e-9)


def tabled_loss(prediction, known):
    """The recorded loss of member i for a prediction of 2^i, and the combination's for others."""
    losses = jnp.array(known["member_log10_losses"])
    is_member = prediction == 2.0 ** jnp.arange(len(losses))
    return 10 ** jnp.where(is_member.any(), losses @ is_member, known["combined_log10_loss"])
