"""Each learner of online convex optimisation keeps its paper's bound, and a wrong rule does not."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import driftswarm as ds
from driftswarm.predictors.convex.ons import _nearest

pytestmark = pytest.mark.usefixtures("float64")


class Tilt(ds.Loss):
    """With an input of 1, the target is the loss's slope."""

    def unclipped(self, prediction, target):
        return prediction * target


def path_of(learner, x, y, loss):
    """The parameters before each round."""

    def step(state, row):
        return learner.learn(state, ds.Observation(*row, ds.Linear(), loss)), learner.params(state)

    state = learner.init_for(jax.random.key(0), ds.Task(features=x.shape[1], horizon=len(y)))
    return np.asarray(jax.lax.scan(step, state, (jnp.asarray(x), jnp.asarray(y)))[1])


def tilted(learner, slopes):
    """Each round's linear loss."""
    return path_of(learner, np.ones((len(slopes), 1)), slopes, Tilt())[:, 0] * slopes


def switching(rounds, length):
    """Slopes of size 1 whose sign turns, and the path length of the best comparator in [-1, 1]."""
    return np.where(np.arange(rounds) // length % 2, 1.0, -1.0), 2 * (rounds // length - 1)


def test_ogd_keeps_zinkevichs_bound_only_with_its_projection():
    (slopes, path), rate = switching(4000, 1000), 0.05
    bound = (7 + 2 * path) / rate + rate * len(slopes) / 2
    right, wrong = (ds.OGD(learning_rate=rate, radius=radius) for radius in (1, 1e6))
    assert (tilted(right, slopes) + 1).sum() <= bound < (tilted(wrong, slopes) + 1).sum()


def test_ogd_anneals():
    path = path_of(ds.OGD(learning_rate=1, anneal=True), np.ones((4, 1)), -np.ones(4), Tilt())
    np.testing.assert_allclose(np.diff(path[:, 0]), np.arange(1, 4) ** -0.5)


class Unaccumulated(ds.ONS):
    def step(self, point, memory, objective):
        return super().step(point, memory, objective)[0], memory


@pytest.mark.long
def test_ons_has_logarithmic_regret_only_while_it_sums_its_gradients():
    rng, rounds = np.random.default_rng(0), 100_000
    x, y = rng.choice([-1.0, 1.0], (rounds, 1)), rng.choice([-0.7, 0.7], rounds)
    y += 0.3 * x[:, 0]
    alpha, longest, diameter = 1 / 8, 4, 2  # of the squared loss, if errors are at most 2
    gamma = min(1 / (4 * longest * diameter), alpha) / 2
    settings = {"learning_rate": 1 / gamma, "ridge": (gamma * diameter) ** -2, "radius": 1}
    right, wrong = (
        ((path_of(cls(**settings), x, y, ds.Squared())[:, 0] * x[:, 0] - y) ** 2).sum()
        - np.linalg.lstsq(x, y)[1].item()
        for cls in (ds.ONS, Unaccumulated)
    )
    assert right <= 5 * (1 / alpha + longest * diameter) * np.log(rounds) < wrong


def test_ons_is_the_papers_recursion():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(60, 3)), 3 * rng.normal(size=60)
    found = path_of(ds.ONS(learning_rate=8, ridge=2, radius=0.7), x, y, ds.Squared())
    fit, matrix = np.zeros(3), 2 * np.eye(3)
    for row, target, ours in zip(x, y, found, strict=True):
        np.testing.assert_allclose(ours, fit, atol=1e-7)
        gradient = 2 * (fit @ row - target) * row
        matrix += np.outer(gradient, gradient)
        fit = nearest_in_norm(fit - 8 * np.linalg.solve(matrix, gradient), matrix, 0.7)
    assert 5 < np.isclose(np.linalg.norm(found, axis=1), 0.7).sum() < 55


def nearest_in_norm(point, matrix, radius):
    def shrunk(multiplier):
        return np.linalg.solve(matrix + multiplier * np.eye(len(point)), matrix @ point)

    if np.linalg.norm(point) <= radius:
        return point
    return shrunk(optimize.brentq(lambda m: np.linalg.norm(shrunk(m)) - radius, 0, 1e14))


@given(st.integers(0, 10**6), st.floats(1.001, 100))
def test_the_projection_of_ons_converges_in_a_norm_of_any_shape(seed, beyond):
    rng = np.random.default_rng(seed)
    root, point = rng.normal(size=(4, 4)) * 10 ** rng.uniform(-1.5, 0, (4, 1)), rng.normal(size=4)
    radius = np.linalg.norm(point) / beyond
    with jax.enable_x64(True):
        found = jax.jit(_nearest)(point, root, radius)
    expected = nearest_in_norm(point, np.linalg.inv(root.T @ root), radius)
    np.testing.assert_allclose(found, expected, atol=1e-3 * radius)


@pytest.mark.parametrize("surrogate", [False, True])
def test_ader_keeps_its_bound_only_with_its_faster_experts(surrogate):
    slopes, path = switching(rounds := 20_000, 100)
    best = np.floor(np.log2(1 + 4 * path / 14) / 2) + 1
    bound = 0.75 * np.sqrt(2 * rounds * (28 + 8 * path))
    bound += np.sqrt(2 * rounds) * (1 if surrogate else 0.5) * (1 + 2 * np.log(best + 1))
    right = ds.Ader(radius=1, gradient_bound=1, surrogate=surrogate)
    wrong = right.with_fields({"experts": 1})
    assert (tilted(right, slopes) + 1).sum() <= bound < (tilted(wrong, slopes) + 1).sum()


def test_ogd_and_ader_match_pynol(shared):
    """Its loss is a quarter of ours, so our rates are a quarter of its own."""
    data = pd.read_csv(shared / "streams" / "pynol.csv")
    learners = {
        "ogd": ds.OGD(learning_rate=0.02 / 4, radius=1),
        "ader": ds.Ader(
            learning_rate=0.02 / 4, radius=1, experts=8, meta_rate=0.5 / 4, anneal=True
        ),
    }
    world = ds.Recorded(x=data.drop(columns="y"), y=data["y"])
    simulation = ds.Simulation(environment=world, learner=None, baselines=learners)
    regret = ds.simulate(simulation, jax.random.key(0), len(data)).regret
    found = regret["ogd"][-1] / 4, regret["ader"][-1] / 4
    np.testing.assert_allclose(found, [137.442, 94.621], atol=5e-4)


class FollowingTheNewest(ds.CBCE):
    def step(self, point, memory, objective):
        newest = jnp.zeros_like(memory.weights).at[0].set(1)
        _, memory = super().step(point, memory._replace(weights=newest), objective)
        return memory.points[:, 0], memory


def test_cbce_keeps_its_bound_on_every_interval_of_its_cover_only_by_betting():
    rounds = 2**15 - 1
    slopes = np.random.default_rng(0).choice([0.5, -0.5], rounds, p=[0.75, 0.25])
    slopes *= switching(rounds, 2**14 - 1)[0]

    def worst_share(learner):
        losses, shares = tilted(learner, slopes), []
        for length in 2 ** np.arange(15):
            own, tilts = (
                each[length - 1 :].reshape(-1, length).sum(1) for each in (losses, slopes)
            )
            ends = length * np.arange(2, len(own) + 2) - 1
            # That of the bets, and that of an expert, for a diameter of 2 and slopes of 1/2.
            bound = np.sqrt(length * (7 * np.log(ends) + 5)) + 1.5 * np.sqrt(length)
            shares.append(((own + abs(tilts)) / bound).max())
        return max(shares)

    right, wrong = (cls(learning_rate=4, radius=1) for cls in (ds.CBCE, FollowingTheNewest))
    assert worst_share(right) <= 1 < worst_share(wrong)


class Stingy(ds.CoinBetting):
    def step(self, point, memory, objective):
        return super().step(point, memory._replace(wealth=jnp.ones(())), objective)


@pytest.mark.parametrize("truth", [5.0, 300.0])
def test_coin_betting_keeps_its_bound_at_any_distance_only_by_reinvesting(truth):
    rounds = 3000
    y = truth + np.random.default_rng(0).normal(size=rounds)
    right, wrong = (
        abs(path_of(cls(gradient_bound=1), np.ones((rounds, 1)), y, ds.Absolute())[:, 0] - y).sum()
        - abs(truth - y).sum()
        for cls in (ds.CoinBetting, Stingy)
    )
    assert right <= truth * np.sqrt(rounds * np.log(1 + 24 * (rounds * truth) ** 2)) + 1 < wrong


def test_coin_betting_ignores_the_units_of_the_loss():
    slopes = np.random.default_rng(0).normal(size=50)
    paths = [tilted(ds.CoinBetting(), unit * slopes) / unit for unit in (1e-6, 1e6)]
    np.testing.assert_allclose(*paths, atol=1e-12)


@pytest.mark.extended
@pytest.mark.parametrize("learner", [ds.OGD(radius=0.5), ds.ONS(radius=0.5), ds.Ader(radius=0.5)])
def test_the_derivative_passes_through_the_projection(learner):
    def regret(radius):
        own = learner.with_fields({"radius": radius})
        simulation = ds.Simulation(learner=own, swarm=None)
        return ds.simulate(simulation, jax.random.key(0), 40).regret["base"][-1]

    difference = (regret(0.5 + 1e-6) - regret(0.5 - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.grad(regret)(0.5), difference, rtol=1e-4)
