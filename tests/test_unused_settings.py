"""No setting is accepted and then ignored."""

import jax
import numpy as np
import pytest

import driftswarm as ds

PATH = {"environment.drift": ds.ScheduledDrift(path=np.eye(4)[:2], change_points=[3])}
SELECTING = {"swarm.controller": "adaptive", "swarm.selection": "resample"}
LABELS = {"environment.model": "logistic"}
TOLD = {"learner": ds.FilterSwarm(rate=0.01, scale=0.3, noise=0.3)}
IGNORED = [
    (PATH, "environment.drift.scale", 2.0),
    (PATH, "environment.drift.law", "laplace"),
    (PATH, "environment.initial_scale", 2.0),
    (SELECTING, "swarm.controller.width", 2.0),
    (SELECTING, "swarm.controller.tracking", 0.5),
    (LABELS, "environment.noise", 2.0),
    (LABELS, "environment.noise_law", "laplace"),
    (TOLD, "learner.memory", 50.0),
]


@pytest.mark.parametrize(("context", "path", "value"), IGNORED, ids=[row[1] for row in IGNORED])
def test_it_is_refused_whether_set_swept_or_tuned(context, path, value):
    study = ds.replace(ds.Study(), context)
    for changes in ({path: value}, {"sweep": {path: [value]}}):
        with pytest.raises(ds.StudyError, match=f"{path} = .* would be ignored: "):
            ds.replace(study, changes)
    if isinstance(value, float):
        with pytest.raises(ds.StudyError, match=f"'{path}' has no effect: "):
            ds.tune(study.simulation, path, predictor="auto", key=jax.random.key(0), steps=5)


@pytest.mark.parametrize(
    ("context", "path"),
    [
        ({"swarm.size": 0}, "swarm.mutation.scale"),
        ({"swarm.mutation.rate": 0}, "swarm.mutation.decay"),
        ({"environment.features": 1}, "environment.correlation"),
        ({"environment.drift.rate": 0}, "environment.drift.scale"),
    ],
)
def test_what_a_zero_switches_off_may_be_set_but_not_swept(context, path):
    study = ds.replace(ds.Study(), context | {path: 0.5})
    with pytest.raises(ds.StudyError, match=f"{path} = .* would be ignored: "):
        ds.replace(study, {"sweep": {path: [0.1, 0.9]}})


def test_a_drift_ratio_never_uses_the_variance_of_a_process_that_was_changed():
    class Changed(ds.PoissonDrift):
        def advance(self, *given):
            return super().advance(*given)

    with pytest.raises(ds.StudyError, match="drift_ratio = 1 needs drift with"):
        ds.replace(ds.Study(), {"environment.drift": Changed(), "swarm.mutation.drift_ratio": 1})


def test_a_setting_that_some_grid_points_use_is_accepted():
    sweep = {"environment.model": ["logistic", "linear"]}
    study = ds.replace(ds.Study(), LABELS | {"environment.noise": 2.0, "sweep": sweep})
    assert [point.environment.noise for point in study.points()] == [2.0, 2.0]


def test_precision_is_not_swept_where_risk_is_exact():
    sweep = {"environment.evaluation_inputs": [8, 64]}
    with pytest.raises(ds.StudyError, match="would be ignored: this regret is exact"):
        ds.replace(ds.Study(), {"sweep": sweep})
    assert len(ds.replace(ds.Study(), {"sweep": sweep, "environment.model": "mlp"}).points()) == 2


def test_a_memory_too_short_to_count_under_selection_is_refused():
    ds.replace(ds.Study(), {"swarm.controller": ds.Adaptive(memory=50)})
    with pytest.raises(ds.StudyError, match=r"controller.memory = 50 .* at least 100"):
        ds.replace(ds.Study(), SELECTING | {"swarm.controller.memory": 50})
