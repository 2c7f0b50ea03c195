"""The states of an `Ensemble` that format 1 stored go on."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import driftswarm as ds
from tests.helpers import DATA

KEY, X = jax.random.key(0), jnp.array([1.0, 2.0, 3.0])
SMALL = {"swarm.size": 2, "synthesis": {"hedge": {}}, "swarm.controller": "adaptive"}
SELECTING = {"swarm.size": 16, "swarm.selection": "resample", "swarm.mutation.rate": 1.0}
# Each file holds a state after 30 rounds; and what format 1 predicted after 3 more, on X and 6.
CHANGED = {
    "window": SMALL | {"learner": ds.Window(length=12)},
    "kalman": SMALL | {"learner": ds.Kalman()},
}


def stored(name):
    with np.load(DATA / "released" / f"{name}_state.npz") as file:
        return list(file.values())


def test_the_default_ensemble_predicts_as_it_did_and_goes_on():
    ensemble = ds.Ensemble()
    fresh = jax.eval_shape(ensemble.init, KEY, jnp.zeros(3))._replace(skipped=jnp.int32(0))
    state = ds.restore_state(fresh, stored("ensemble"))
    forecast = jax.jit(ensemble.predict)(state, X)
    np.testing.assert_allclose(forecast.synthesis["auto"], 6.01104, atol=1e-5)
    np.testing.assert_allclose(forecast.members[0], 5.9943, atol=1e-4)
    later = jax.jit(ensemble.update)(state, X, 6.0)
    assert (later.round, later.skipped) == (101, 0)
    chex.assert_trees_all_equal(ds.restore_state(fresh, jax.tree.leaves(later)), later)
    with pytest.raises(ds.StudyError, match="not a state of this ensemble"):
        ds.restore_state(fresh, stored("window"))


@pytest.mark.parametrize("name", CHANGED)
def test_states_whose_layout_has_changed_go_on_as_they_would_have(name):
    ensemble, (*leaves, expected) = ds.replace(ds.Ensemble(), CHANGED[name]), stored(name)

    @jax.jit
    def going_on(leaves):
        state = ds.restore_state(ensemble.init(KEY, jnp.zeros(3)), leaves)
        state = jax.lax.fori_loop(0, 3, lambda _, state: ensemble.update(state, X, 6.0), state)
        return jnp.append(ensemble.predict(state, X[::-1]).members, ensemble.scale(state))

    np.testing.assert_allclose(going_on(leaves), expected, rtol=1e-3)


def test_a_filter_swarm_keeps_its_fit_and_goes_on_nearly_as_it_would_have():
    ensemble = ds.replace(ds.Ensemble(), SMALL | SELECTING | {"learner": ds.FilterSwarm(size=2)})
    *leaves, expected = stored("filters")
    state = ds.restore_state(ensemble.init(KEY, jnp.zeros(3)), leaves)
    groups = leaves[:5], leaves[5:10]
    fits = np.hstack([(mean * weight).sum(1) for mean, _, _, weight, _ in groups])
    odds = special.softmax(np.hstack([group[4] for group in groups]))
    np.testing.assert_allclose(ensemble.learner.params(state.learner), fits @ odds, rtol=1e-5)
    for _ in range(3):
        state = ensemble.update(state, X, 6.0)
    np.testing.assert_allclose(ensemble.predict(state, X[::-1]).members, expected[:-1], rtol=0.01)
