"""The workload in Numba: threads over runs, sparse mutations, SIMD over members."""

import math
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numpy.typing import NDArray

from benchmarks.workload import AGES, PREDICTORS, Outputs, Workload

Floats = NDArray[np.float32]
THREADS = 2
compiled = numba.njit(fastmath=True, nogil=True, error_model="numpy")


@compiled
def _solve(gram: Floats, moment: Floats, factor: Floats, fit: Floats) -> None:
    """Cholesky solve in preallocated space; LAPACK's call overhead would dominate at this size."""
    features = len(moment)
    for i in range(features):
        for j in range(i + 1):
            rest = gram[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            # The diagonal holds reciprocals, so the rest only multiplies.
            factor[i, j] = np.float32(1) / math.sqrt(rest) if i == j else rest * factor[j, j]
        rest = moment[i]
        for k in range(i):
            rest -= factor[i, k] * fit[k]
        fit[i] = rest * factor[i, i]
    for i in range(features - 1, -1, -1):
        rest = fit[i]
        for k in range(i + 1, features):
            rest -= factor[k, i] * fit[k]
        fit[i] = rest * factor[i, i]


@compiled
def _least(values: Floats) -> float:
    least = values[0]
    for i in range(1, len(values)):
        least = min(least, values[i])
    return least


@compiled
def _one_run(
    workload: Workload,
    mutation_scale: float,
    rng: np.random.Generator,
    regret: Floats,
    by_age: Floats,
    counts: NDArray[np.int64],
) -> None:
    features, members = workload.features, workload.mutants + 1
    cells = features * workload.mutants
    chance = workload.mutation_rate / features
    gap_scale = -1 / math.log1p(-chance) if chance < 1 else 0.0
    single = np.float32
    truth = rng.standard_normal(features).astype(single)
    offsets = np.zeros((features, members), single)
    gram = np.eye(features, dtype=single) * single(workload.ridge)
    factor = np.zeros((features, features), single)
    moment, fit, x = (
        np.zeros(features, single),
        np.zeros(features, single),
        np.zeros(features, single),
    )
    losses, weights = np.zeros(members, single), np.zeros(members, single)
    risks, errors = np.zeros(members, single), np.zeros(members, single)
    excess, total = np.zeros(len(PREDICTORS)), np.zeros(len(PREDICTORS))
    learning_rate, discount = single(workload.learning_rate), single(workload.discount)
    next_cell = int(rng.standard_exponential() * gap_scale)
    age = AGES

    for step in range(workload.steps):
        changed = rng.random() < workload.drift_rate
        if changed:
            age = 0
            for j in range(features):
                truth[j] += workload.jump_scale * rng.standard_normal()
        if chance < 1:
            while next_cell < cells:
                member, j = divmod(next_cell, features)
                offsets[j, member + 1] += mutation_scale * rng.standard_normal()
                next_cell += 1 + int(rng.standard_exponential() * gap_scale)
            next_cell -= cells
        else:
            for j in range(features):
                for i in range(1, members):
                    offsets[j, i] += mutation_scale * rng.standard_normal()

        y = single(workload.noise * rng.standard_normal())
        for j in range(features):
            x[j] = rng.standard_normal()
            y += x[j] * truth[j]

        least = _least(losses)
        mass = single(0)
        for i in range(members):
            weights[i] = math.exp(learning_rate * (least - losses[i]))
            mass += weights[i]
        risks[:] = 0
        errors[:] = -y
        hedge = single(0)
        for j in range(features):
            coefficient, miss, feature, blend = fit[j], fit[j] - truth[j], x[j], single(0)
            for i in range(members):
                offset = offsets[j, i]
                risks[i] += (miss + offset) * (miss + offset)
                errors[i] += (coefficient + offset) * feature
                blend += weights[i] * offset
            hedge += (miss + blend / mass) ** 2
        summed = single(0)
        for i in range(members):
            losses[i] = discount * losses[i] + errors[i] * errors[i]
            summed += risks[i]

        best = _least(risks)
        excess[0], excess[1] = risks[0], best
        excess[2], excess[3] = (summed - risks[0]) / workload.mutants, hedge
        for k in range(len(PREDICTORS)):
            total[k] += excess[k]
            regret[step, k] = total[k]
            if age < AGES:
                by_age[age, k] += excess[k]
        if age < AGES:
            counts[age] += 1
            age += 1
        if changed and best < risks[0]:
            counts[AGES] += 1

        for j in range(features):
            moment[j] += x[j] * y
            for k in range(features):
                gram[j, k] += x[j] * x[k]
        _solve(gram, moment, factor, fit)


def run(workload: Workload) -> Outputs:
    """Do the job."""
    regret = np.empty((workload.runs, workload.steps, len(PREDICTORS)), np.float32)
    by_age = np.zeros((workload.runs, AGES, len(PREDICTORS)), np.float32)
    counts = np.zeros((workload.runs, AGES + 1), np.int64)

    def fill(run: int) -> None:
        rng = np.random.Generator(np.random.SFC64(run))
        _one_run(workload, workload.mutation_scale, rng, regret[run], by_age[run], counts[run])

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(fill, range(workload.runs)))
    return Outputs.pooled(regret[:, workload.recorded], by_age, counts)
