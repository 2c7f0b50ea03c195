"""Each predictor's settings are chosen from its own grids, on runs that are never scored."""

import numpy as np
import pytest
import tomli_w
import xarray as xr

import driftswarm as ds
from driftswarm.report.verdict import verdict
from driftswarm.report.wording import sections
from driftswarm.study.execution import job
from tests.helpers import assert_refused
from tests.studies import LIGHT

pytestmark = pytest.mark.usefixtures("one_device", "no_report")
DRIFT, A, B = "environment.drift.scale", "baselines.a.learning_rate", "baselines.b.learning_rate"
RATES = [0.0, 0.02, 0.2, 30.0]  # the last diverges
PAIR = ds.Simulation(
    environment=ds.Environment(features=2, initial_scale=0.1, drift=ds.PoissonDrift(rate=0.1)),
    learner=None,
    baselines={"a": ds.Optax(), "b": ds.Optax()},
)
STUDY = ds.Study(
    simulation=PAIR,
    steps=128,
    runs=8,
    trial_runs=8,
    sweep={DRIFT: [0.0, 1.0]},
    choose={A: RATES, B: [0.001, 0.002, 0.003, 0.004]},
)


@pytest.fixture(scope="module")
def results():
    return ds.run(STUDY)


def test_each_point_has_its_own_choice_and_is_scored_with_it(results):
    assert results["chosen"].sel(setting=A).values.tolist() == [0.02, 0.2]
    assert results["chosen_at_edge"].values.tolist() == [[False, True], [False, True]]
    for drift, point in results.groupby(DRIFT):
        settings = dict(zip((A, B), point["chosen"].values.ravel(), strict=True))
        fixed = ds.replace(STUDY, {DRIFT: drift, **settings})
        assert not fixed.choose
        np.testing.assert_allclose(point["final_regret"][0], ds.run(fixed)["final_regret"], 1e-4)


def test_the_summary_and_the_verdict_say_what_was_chosen(results):
    assert ds.summary(results)[f"chosen_{A}"].tolist() == [0.02, 0.02, 0.2, 0.2]
    notes = [row[-1] for row in sections(results)[-1].rows]
    assert notes == ["learning_rate = 0.2", "learning_rate = 0.004 (edge)"]
    sentences = verdict(results)
    assert (
        "By mean rank over the grid, the predictors, with their chosen settings, rank: a, b."
        in sentences
    )
    assert f"The chosen {B} lies on the edge of its grid at 2 of 2 grid points." in sentences


def test_grids_add_and_no_trial_shares_a_run_with_the_study():
    rivals = {"a": ds.Optax(), "b": ds.Optax(), "c": ds.Window()}
    choose = {A: range(5), B: range(4), "baselines.c.length": [1, 2, 3]}
    simulation = ds.Simulation(learner=None, baselines=rivals)
    planned = job.Job(ds.Study(simulation=simulation, choose=choose))
    assert sum(len(p.baselines) for trial in planned.trials for p in trial.grid.points) == 12
    for trial in planned.trials:
        with pytest.raises(ds.StudyError, match="seed"):
            ds.run_key(trial.seed, 0)


def test_an_axis_that_cannot_affect_a_predictor_is_not_tried_for_it():
    study = ds.replace(STUDY, {"sweep": {B: [0.1, 0.2, 0.3], DRIFT: [0, 1]}, "choose": {A: RATES}})
    assert [trial.grid.shape for trial in job.Job(study).trials] == [(1, 2, 1, 4)]


def test_the_swarm_is_chosen_around_its_chosen_base(monkeypatch):
    choose = {
        "synthesis.hedge.discount": [0.1, 0.5, 0.9],
        "swarm.mutation.scale": [0.1, 0.2],
        "learner.learning_rate": [0.01, 0.02, 0.03],
        "synthesis.other.share": [0.1, 0.2],
    }
    contest = ds.replace(LIGHT, {"synthesis.other": ds.FixedShare(), "choose": choose}).contest

    def regret(point, name):
        if point.swarm is None:
            return abs(point.learner.learning_rate - 0.02)
        assert point.learner.learning_rate == 0.02
        scale = point.swarm.mutation.scale
        if name == "hedge":  # the better rule, which wants the larger scale
            return abs(point.synthesis[name].discount - 4.5 * scale) - scale
        return 1 + 9 * scale + abs(point.synthesis[name].share - scale) if name == "other" else -9

    picks = contest.chosen(
        lambda grid: np.array([[regret(p, n) for n in sorted(p.entries)] for p in grid.points])
    )
    assert [int(picks[path]) for path in choose] == [2, 1, 1, 1]


@pytest.mark.extended
def test_whole_components_and_sizes_can_be_chosen():
    kinds = {"idle": ds.Optax(learning_rate=0), "filter": ds.Kalman(process_variance=0.1)}
    choose = {"baselines.a": kinds, "baselines.b.rounds": [0, 50]}
    changes = {"baselines.b": ds.Delayed(learner=ds.Optax()), "choose": choose, DRIFT: 1.0}
    found = ds.run(ds.replace(STUDY, changes))
    assert found["chosen_label"].values.tolist() == ["filter", "0"]
    np.testing.assert_array_equal(found["chosen"], [np.nan, 0])


def test_more_runs_keep_the_choices_and_other_grids_are_another_study(tmp_path, results, computed):
    xr.testing.assert_identical(ds.run(STUDY, tmp_path), results)
    computed.clear()
    more = ds.run(ds.replace(STUDY, {"runs": 16}), tmp_path)
    assert sum(computed) == 2 * 8 * STUDY.steps
    xr.testing.assert_identical(more["chosen"], results["chosen"])
    xr.testing.assert_allclose(more, ds.run(ds.replace(STUDY, {"runs": 16})), rtol=1e-4)
    assert_refused(ds.replace(STUDY, {"runs": 16, "choose": {A: RATES}}), tmp_path, "choose")


def test_finished_trials_are_not_played_again(tmp_path, results, computed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(job.Job, "runs_wanted", lambda _, outcome: 8)
        patch.setattr(job, "assemble", lambda *_: 1 / 0)
        patch.setattr("driftswarm.running._check_storable", lambda _: None)
        with pytest.raises(ZeroDivisionError):
            ds.run(STUDY, tmp_path)
    assert sum(computed) == 2 * (4 + 1) * 8 * STUDY.steps
    computed.clear()
    xr.testing.assert_identical(ds.run(STUDY, tmp_path), results)
    assert not computed


def test_a_recording_is_chosen_on_rows_that_are_not_scored():
    # Standing still is best in the first rows, and worst in the rest.
    y = np.append(np.tile([1.0, -1.0], 10), np.full(30, 5.0))
    world = ds.Recorded(x=np.ones((50, 1)), y=y, warm_up=20)
    simulation = ds.Simulation(environment=world, learner=ds.Optax(), swarm=None)
    found = ds.run(ds.Study(simulation=simulation, choose={"learner.learning_rate": [0.4, 0.0]}))
    assert (found["chosen"].item(), found["final_regret"].item()) == (0, 30 * 25)


def test_a_choice_never_rests_on_a_target_that_is_still_delayed():
    world = ds.Recorded(x=np.ones((50, 1)), y=np.ones(50), warm_up=20, delay=6)
    study = ds.Study(simulation=ds.Simulation(environment=world), choose={"learner.ridge": [1, 2]})
    assert job.Job(study).trials[0].grid.steps == [14, 14]


def test_a_range_of_sizes_is_rounded():
    sizes = {"start": 5, "stop": 200, "points": 3, "spacing": "log"}
    assert list(ds.Study(choose={"swarm.size": sizes}).axes("choose")["swarm.size"]) == [5, 32, 200]


def test_one_predictor_has_a_summary_of_its_own(results):
    assert ds.summary(results.sel(predictor="b"))["predictor"].tolist() == ["b", "b"]


class Mine(ds.Optax):
    pass


def test_the_verdict_names_your_own():
    simulation = ds.replace(PAIR, {"baselines.b": Mine(learning_rate=0.0)})
    sentences = verdict(ds.run(ds.Study(simulation=simulation, steps=128, runs=8)))
    assert sentences[1] == "From least regret to most, the predictors rank: a, b (yours)."
    assert sentences[2].startswith("Your b ranks 2 of 2, and has ")


def test_a_file_gives_the_same_study(tmp_path):
    (tmp_path / "study.toml").write_text(tomli_w.dumps(STUDY.to_table()))
    assert ds.load_study(tmp_path / "study.toml") == STUDY
    (tmp_path / "study.toml").write_text("[choose]\nlearner.ridge = {start=1, stop=3, points=3}")
    assert list(ds.load_study(tmp_path / "study.toml").contest.grids["learner.ridge"]) == [1, 2, 3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"choose": {"environment.noise": [1]}}, "not a predictor's own setting"),
        ({"choose": {"baselines.aa.learning_rate": [1]}}, "names none of the baselines"),
        ({"choose": {"baselines.a.rate": [1]}}, "baselines.a.rate"),
        ({"choose": {A: [1, -1]}}, "In choose, .*out of range"),
        ({"choose": {A: []}}, 'choose."baselines.a.learning_rate"'),
        ({"choose": {"a.learning_rate": [1]}}, f"Did you mean {A}"),
        ({"choose": {"trial_runs": 5}}, "top of the file"),
        ({"sweep": {A: [1]}}, "is swept too"),
        ({"choose": {A: range(6000)}}, "past the limit"),
        ({"choose": {}, "trial_runs": 5}, "nothing to choose"),
        ({"choose": {"swarm.size": [1]}}, "no rule to be judged by"),
        ({"environment": ds.Recorded(x=[[1]] * 200, y=[1] * 200), "sweep": {}}, "warm_up"),
    ],
)
def test_a_bad_choice_is_refused(changes, message):
    with pytest.raises(ds.StudyError, match=message):
        ds.replace(STUDY, changes)
