"""Ranges, subgrids, and what a run's draws may depend on."""

import itertools

import jax
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import driftswarm as ds
from driftswarm.core.component import with_numbers
from driftswarm.simulation.simulate import seed_words
from driftswarm.study.execution import subgrids
from driftswarm.study.execution.job import Job
from driftswarm.study.execution.programs import programs
from driftswarm.study.execution.times import Times
from driftswarm.study.sweep import Grid
from tests.studies import TINY

SCALE, NOISE, STEP = "swarm.mutation.scale", "environment.noise", "baselines.other.learning_rate"
RATE = "swarm.mutation.rate"
PLAIN = ds.replace(
    TINY,
    {"steps": 20, "runs": 6, "environment.features": 4, "swarm.size": 4}
    | {"synthesis": {"hedge": {}}, "baselines.other": ds.Optax(learning_rate=0.1)},
)


def test_ranges_in_a_file(tmp_path):
    (tmp_path / "study.toml").write_text(
        "[sweep]\n"
        "environment.noise = { start = 0, stop = 0.3, points = 4 }\n"
        '"swarm.size" = { start = 4, stop = 256, points = 4, spacing = "log" }\n'
    )
    sweep = ds.load_study(tmp_path / "study.toml").to_table()["sweep"]
    assert sweep == {NOISE: [0, 0.1, 0.2, 0.3], "swarm.size": [4, 16, 64, 256]}


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        ({"start": 0, "stop": 1, "points": 3, "spacing": "log"}, "start = 0 cannot end a log"),
        ({"start": 0, "stop": 1}, "points is missing"),
        ({"start": 0, "stop": 1, "pionts": 3}, "Did you mean 'points'"),
        ({"start": 0, "stop": 1, "points": 10**9}, "out of range"),
        ({"start": 1, "stop": 1, "points": 2}, "comes twice"),
    ],
)
def test_a_bad_range_is_refused(axis, message):
    with pytest.raises(ds.StudyError, match=message):
        ds.replace(PLAIN, {"sweep": {NOISE: axis}})


@given(st.lists(st.integers(1, 19), min_size=2, max_size=2), st.integers(1, 2))
def test_subgrids_cover_each_point_once_and_compile_once_per_shape(lengths, sizes):
    sweep = {NOISE: range(lengths[0]), "swarm.size": range(sizes), SCALE: range(lengths[1])}
    points = [
        ds.Simulation(
            environment=ds.Environment(noise=noise),
            swarm=ds.Swarm(size=size, mutation=ds.Mutation(scale=scale)),
        )
        for noise, size, scale in itertools.product(*sweep.values())
    ]
    paths = tuple((path,) for path in sweep)
    grid = Grid(tuple(map(len, sweep.values())), paths, points, [1] * len(points))
    cut = list(subgrids.cut_subgrids(grid, Times(frozenset([1])), "float32"))
    assert sorted(p for subgrid in cut for p in subgrid.points if p >= 0) == list(
        range(len(points))
    )
    assert len({subgrid.program for subgrid in cut}) == sizes
    for subgrid in cut:
        box = itertools.product(*subgrid.values.values())
        for place, values in zip(subgrid.points, box, strict=True):
            point = with_numbers(subgrid.simulation, dict(zip(subgrid.values, values, strict=True)))
            assert place < 0 or point == points[place]


@pytest.mark.usefixtures("one_device")
def test_a_tiled_grid_equals_its_points_run_alone(monkeypatch):
    monkeypatch.setattr(subgrids, "_MOST_POINTS", 8)
    # The rates mix sparse and dense draws, and the last subgrid overhangs the grid.
    sweep = {NOISE: [0.1, 0.5, 1.0], RATE: [0.2, 3.0], STEP: [0.01, 0.1]}
    results = ds.run(ds.replace(PLAIN, {"sweep": sweep}))
    for values in itertools.product(*sweep.values()):
        point = dict(zip(sweep, values, strict=True))
        alone = ds.run(ds.replace(PLAIN, point))
        xr.testing.assert_allclose(results.sel(point, drop=True), alone, rtol=1e-3)

    slow = results.sel({RATE: [0.2]})
    ax = ds.plot.heatmap(slow, "other", [STEP, NOISE], ax=Figure().add_subplot())
    expected = results["regret"].sel({"predictor": "other", RATE: 0.2})[..., -1]
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    assert (ax.get_xlabel(), ax.get_title("left")) == (
        "Learning rate of other",
        "Mutations per round = 0.2",
    )


def test_what_an_axis_cannot_affect_is_held_once():
    job = Job(ds.replace(PLAIN, {"sweep": {SCALE: np.linspace(0, 1, 13)}}))
    (subgrid,) = job.engine.subgrids
    start = programs(subgrid.recording, subgrid.paths, 1, "cpu").start
    state = start.eval_shape(
        subgrid.simulation, subgrid.values, seed_words(0), np.zeros(1, np.uint32)
    )
    swarm = state.states.pop("base")
    shared = jax.tree.leaves((state.world, swarm.learner, state.states))
    assert not any(13 in leaf.shape for leaf in shared)
    assert swarm.offsets.shape == (1, 13, 4, 5)
