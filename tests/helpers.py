import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import driftswarm as ds

ROOT = Path(__file__).parents[1]
FAMILIES = [
    ds.Drift,
    ds.Law,
    ds.Model,
    ds.Loss,
    ds.Predictor,
    ds.World,
    ds.Rule,
    ds.Regret,
    ds.Controller,
    ds.Selection,
    ds.Detector,
    ds.Score,
]
DATA = ROOT / "tests" / "data"


class Last(ds.Predictor):
    """Repeats the latest target."""

    def init(self, key, task):
        return jnp.zeros(())

    def predict(self, state, x):
        return state

    @ds.skip_bad_rows
    def update(self, state, x, y):
        return y


def assert_mean(samples, expected):
    """The mean over the first axis is within four standard errors of `expected`."""
    samples = np.asarray(samples, float)
    error = samples.std(0, ddof=1) / np.sqrt(len(samples))
    np.testing.assert_array_less(np.abs(samples.mean(0) - expected), 4 * error)


@jax.jit
def fits(learner, x, y):
    """A learner's fit after each row."""

    def step(state, row):
        state = learner.update(state, ds.Observation(*row, ds.Linear(), ds.Squared()))
        return state, learner.params(state)

    rows = jnp.asarray(x, float), jnp.asarray(y, float)
    return jax.lax.scan(step, learner.init(jnp.zeros(x.shape[1])), rows)[1]


@jax.jit
def weights_of(rule, predictions, targets):
    """A rule's weights before each row, under squared loss."""

    def step(state, row):
        loss = functools.partial(ds.Squared(), target=row[1])
        return rule.update(state, row[0], loss), rule.weights(state)

    rows = jnp.asarray(predictions, float), jnp.asarray(targets, float)
    return jax.lax.scan(step, rule.init(predictions.shape[1]), rows)[1]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(study, folder, message):
    before = contents(folder)
    with pytest.raises(ds.StudyError, match=message):
        ds.run(study, out=folder)
    assert contents(folder) == before
