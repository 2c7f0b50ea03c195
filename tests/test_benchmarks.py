"""The benchmark's contenders do the same job. Their speed is not tested."""

import pytest

from benchmarks import agreement, numba_loop, ours, plain_jax, river_ewa
from benchmarks.workload import Workload

SMALL = Workload(features=3, mutants=16, steps=250, runs=600, drift_rate=0.03)
NETWORK = {"model": "mlp", "hidden": 3, "learner": "sgd", "evaluation_inputs": 16}
pytestmark = [pytest.mark.long, pytest.mark.exhaustive]


@pytest.mark.parametrize(
    ("rival", "changes"), [(plain_jax, {}), (numba_loop, {}), (plain_jax, NETWORK)]
)
def test_contenders_agree_unless_the_job_differs(rival, changes):
    workload = SMALL._replace(**changes)
    theirs = rival.run(workload)
    assert agreement.worst_gap(ours.run(workload), theirs) < agreement.MOST_STANDARD_ERRORS
    other_job = ours.run(workload._replace(drift_ratio=0.6))
    assert agreement.worst_gap(other_job, theirs) > agreement.MOST_STANDARD_ERRORS


def test_river_runs():
    assert river_ewa.seconds_per_member_step(SMALL) > 0
