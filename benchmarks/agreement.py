"""Checks that the contenders did the same job."""

import jax
import numpy as np

import driftswarm as ds
from benchmarks import ours
from benchmarks.workload import Outputs, Workload
from driftswarm.core.means import Mean

MOST_STANDARD_ERRORS = 4.0
MOST_DEVICE_GAP = 1e-3


def worst_gap(first: Outputs, second: Outputs) -> float:
    """The largest difference between two contenders' outputs, in combined standard errors."""
    gaps = [
        np.abs(one.value - other.value) / np.maximum(np.hypot(one.error, other.error), 1e-300)
        for one, other in zip(first, second, strict=True)
    ]
    return float(np.max(np.concatenate([gap.ravel() for gap in gaps])))


def gap(first: np.ndarray, second: np.ndarray) -> float:
    """How many combined standard errors lie between the means of two samples; 0 for one run."""
    one, other = (Mean.of(np.asarray(each, float)) for each in (first, second))
    if one.runs == 1:
        return 0.0
    return float(abs(one.value - other.value) / np.hypot(one.standard_error, other.standard_error))


def device_gaps(workload: Workload) -> np.ndarray:
    """For each run, the largest relative gap in final regret between the accelerator and a CPU."""
    study = ours.study(workload)
    accelerated = ds.run(study)["final_regret"]
    with jax.default_device(jax.devices("cpu")[0]):
        reference = ds.run(study)["final_regret"]
    return abs(accelerated / reference - 1).max("predictor", skipna=False).values
