"""Laws, drift processes and risks, against SciPy and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import driftswarm as ds
from driftswarm.core import draws
from driftswarm.predictors.swarm.increments import Increments
from driftswarm.worlds.population import population_risk
from tests.helpers import assert_mean

KEY = jax.random.key(4)
LAWS = {
    ds.Gaussian(): stats.norm(),
    ds.Laplace(): stats.laplace(scale=0.5**0.5),
    ds.UniformLaw(): stats.uniform(-(3**0.5), 2 * 3**0.5),
    ds.StudentT(degrees=5): stats.t(5, scale=0.6**0.5),
}
NO_VARIANCE = {ds.StudentT(degrees=degrees): stats.t(degrees) for degrees in (0.5, 1, 2)}


def played(drift, rounds, chunk=50):
    """The truth and the change points, asked for a chunk at a time as the engine does."""

    def step(carry, first):
        state, truth, changed = drift.advance(carry[0], KEY, first + jnp.arange(chunk), carry[1])
        return (state, truth[-1]), (truth, changed)

    start = drift.init(KEY), jnp.zeros(2)
    truth, changed = jax.lax.scan(step, start, jnp.arange(0, rounds, chunk))[1]
    return np.reshape(truth, (rounds, 2)), np.ravel(changed)


@pytest.mark.parametrize("law", LAWS | NO_VARIANCE, ids=repr)
def test_laws(law):
    exact = (LAWS | NO_VARIANCE)[law]
    values = np.asarray(law.sample(draws.words(KEY, 0, np.arange(400_000))), float)
    assert np.isfinite(values).all()
    assert stats.kstest(values, exact.cdf).pvalue > 1e-3
    assert_mean(np.abs(values) > exact.isf(5e-4), 1e-3)
    assert law.has_variance == (exact.var() == pytest.approx(1))


def test_jumps_mutations_and_noise_follow_their_own_law():
    law, exact = ds.UniformLaw(), LAWS[ds.UniformLaw()]
    truth, _ = played(ds.PoissonDrift(rate=1.0, scale=1.0, law=law), 5000)
    mutations = Increments.plan(KEY, 1.0, law, 2000, 8).after(jnp.int32(0), 4)
    world = ds.Environment(noise=1.0, noise_law=law, initial_scale=0.0, drift=ds.NoDrift())
    noise = world.advance(world.init(KEY), KEY, jnp.arange(5000))[1].y
    for values in (np.diff(truth[:, 0]), mutations[mutations != 0], noise):
        assert stats.kstest(values, exact.cdf).pvalue > 1e-3


@pytest.mark.parametrize(("rate", "dispersion"), [(0.3, 0.0), (0.05, 0.5), (0.05, 1.5)])
def test_renewal_lengths_have_the_stated_mean_and_spread(rate, dispersion):
    _, changed = played(ds.RenewalDrift(rate=rate, dispersion=dispersion), 1_000_000)
    lengths = np.diff(np.flatnonzero(changed), prepend=-1)
    assert_mean(lengths, 1 / rate)
    assert_mean((lengths[1:] - 1 / rate) * (lengths[:-1] - 1 / rate), 0)
    rounding = 2 / 9 if dispersion == 0 else 1 / 6
    assert_mean((lengths - 1 / rate) ** 2, (dispersion * (1 / rate - 1)) ** 2 + rounding)


@pytest.mark.parametrize(
    ("drift", "expected"),
    [
        (ds.RenewalDrift(rate=1 / 70, dispersion=0.0), [70, 140]),
        (ds.RenewalDrift(rate=0.0, dispersion=100.0), []),
        (ds.RenewalDrift(rate=1.0), range(1, 151)),
        (ds.ScheduledDrift(change_points=[1, 50, 51, 999]), [1, 50, 51]),
    ],
)
def test_change_points_fall_where_they_should(drift, expected):
    truth, changed = played(drift, 150)
    assert (1 + np.flatnonzero(changed)).tolist() == list(expected)
    np.testing.assert_array_equal(np.diff(truth[:, 0], prepend=0) != 0, changed)


def test_a_path_is_followed_by_round_or_by_segment():
    segments = np.array([[1.0, 2], [1, 3], [0, 0]])
    path = np.repeat(segments, [49, 11, 90], axis=0)
    for drift in (
        ds.ScheduledDrift(path=path),
        ds.ScheduledDrift(path=segments, change_points=[50, 61]),
    ):
        truth, changed = played(drift, 150)
        np.testing.assert_array_equal(truth, path)
        assert (1 + np.flatnonzero(changed)).tolist() == [50, 61]


@pytest.mark.parametrize(
    ("loss", "by_hand"),
    [
        (ds.Absolute(), np.abs),
        (
            ds.Huber(delta=0.2),
            lambda r: np.where(np.abs(r) < 0.2, r**2 / 2, 0.2 * np.abs(r) - 0.02),
        ),
        (ds.Squared(bound=1.0), lambda r: np.minimum(r**2, 1)),
    ],
)
def test_noise_is_integrated_out_of_the_risk(loss, by_hand):
    errors = np.array([0.0, 0.03, -0.2, 0.9, 5.0, 1e7])

    @jax.jit
    def scored(world):
        risk = population_risk(world, ds.Linear(), loss, jax.random.key(0), of_fits=False)
        reference = risk.reference(ds.Round(None, None, truth=jnp.zeros(4)))
        return risk.excess(jnp.asarray(errors)[None], reference), risk.irreducible(reference)

    for law, exact in LAWS.items():
        noise = 0.3 * exact.ppf((np.arange(200_000) + 0.5) / 200_000)
        expected = by_hand(errors[:, None] - noise).mean(1)
        excess, irreducible = scored(ds.Environment(noise_law=law))
        np.testing.assert_allclose(excess, expected - expected[0], rtol=0.01, err_msg=repr(law))
        np.testing.assert_allclose(irreducible, expected[0], rtol=0.003)
    np.testing.assert_allclose(scored(ds.Environment(noise=0.0))[0], by_hand(errors), rtol=1e-6)


def test_losses_know_whether_they_are_convex():
    grid = jnp.linspace(0.01, 0.99, 50)
    for cls in (ds.Squared, ds.Absolute, ds.Huber, ds.Log):
        for loss in (cls(), cls(bound=0.2)):
            assert loss.convex == (np.diff(loss(grid, jnp.ones(())), 2).min() > -1e-6)
