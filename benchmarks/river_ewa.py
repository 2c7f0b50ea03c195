"""River's `EWARegressor`, the nearest thing that people run today.

Its work differs, so only its speed is compared. It weights SGD regressors with different step
sizes, each of which trains itself; it has no mutation, no ridge solve and no population risk; and
it plays one stream at a time, in Python.
"""

import time

import numpy as np
from river import ensemble, linear_model, optim

from benchmarks.workload import Workload


def seconds_per_member_step(workload: Workload) -> float:
    """The time to predict and then learn, over one run of the workload's stream."""
    rng, shape = np.random.default_rng(0), (workload.steps, workload.features)
    changed = rng.random((workload.steps, 1)) < workload.drift_rate
    jumps = workload.jump_scale * changed * rng.standard_normal(shape)
    inputs, truth = rng.standard_normal(shape), rng.standard_normal(shape[1]) + jumps.cumsum(0)
    targets = (inputs * truth).sum(1) + workload.noise * rng.standard_normal(workload.steps)
    rows = [dict(enumerate(x)) for x in inputs.tolist()]

    rates = np.geomspace(1e-3, 0.05, workload.mutants + 1).tolist()
    members = [linear_model.LinearRegression(optim.SGD(rate), intercept_lr=0) for rate in rates]
    model = ensemble.EWARegressor(members, learning_rate=0.01)
    start = time.perf_counter()
    for x, y in zip(rows, targets.tolist(), strict=True):
        model.learn_predict_one(x, y)
    return (time.perf_counter() - start) / (workload.steps * len(members))
