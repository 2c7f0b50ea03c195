"""A bad study is refused with the key, the value and the fix, from a file or from Python."""

import json
import math
import re

import jax
import numpy as np
import pytest

import driftswarm as ds
from driftswarm.study.files import built_in_text

BAD_VALUES = [
    ("swarm.mutation.rte", 0.1, "Did you mean 'rate'?"),
    ("swarm.Size", 3, "Did you mean 'size'?"),
    ("noise", 0.1, "Its place is environment.noise."),
    ("swarm.mutation.scale", 1e39, "not finite in float32"),
    ("step", 10, "Did you mean 'steps'?"),
    ("swarm.size", "many", "Use a whole number"),
    ("swarm.size", 2.5, "Use a whole number"),
    ("swarm.size", True, "Use a whole number"),
    ("swarm.size", -1, "from 0 to"),
    ("swarm.size", 10**12, "from 0 to 1,000,000"),
    ("swarm.mutation.rate", 4.5, "Use at most 4"),
    ("swarm.mutation.scale", -0.1, "at least 0"),
    ("environment.noise", math.nan, "Use a finite number"),
    ("environment.noise", math.inf, "Use a finite number"),
    ("environment.noise", "0.3", "Use a finite number"),
    ("environment.noise", [0.3], "Use a finite number"),
    ("environment.correlation", 1.0, "below 1"),
    ("environment.drift.rate", 1.5, "at most 1"),
    ("environment.drift", 3, "Use a table"),
    ("learner.discount", 1.01, "at most 1"),
    ("steps", 0, "from 1 to"),
    ("runs", 10**10, "to 1,000,000,000"),
    ("seed", -1, "from 0 to"),
    ("dtype", "float16", "float32, float64"),
]


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        file = tmp_path / "study.toml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return ds.load_study(file)

    return load_text


@pytest.mark.parametrize(("path", "value", "fix"), BAD_VALUES)
def test_files_and_python_give_the_same_error(load, path, value, fix):
    spelled = str(value) if isinstance(value, float) else json.dumps(value)
    with pytest.raises(ds.StudyError) as from_file:
        load(f"{path} = {spelled}")
    with pytest.raises(ds.StudyError) as from_python:
        ds.replace(ds.Study(), {path: value})
    assert str(from_file.value) == str(from_python.value)
    assert str(from_file.value).startswith(f"{path} = {value!r} ")
    assert fix in str(from_file.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "swarm.mutation = {scale = 0.1, drift_ratio = 1}",
            "swarm.mutation.scale = 0.1. Give only",
        ),
        ("environment.drift.kind = 'none'\nswarm.mutation.drift_ratio = 1", "scale instead"),
        ("learner.kind = 'kalmann'", "Did you mean 'kalman'?"),
        ("learner.kind = 'os.system'", "learner.kind = 'os.system' is unknown"),
        ("environment.drift = {kind = 'none', rate = 1}", "for kind 'none'. Remove it"),
        ("learner.kind = [1]", "is unknown"),
        ("baselines.mine.ridge = 1", "baselines.mine.kind is missing"),
        ("baselines.base.kind = 'erm'", "'base' is a name in use"),
        ("baselines.auto.kind = 'erm'", "'auto' is a name in use"),
        ("baselines.'a.b'.kind = 'erm'", "has a dot"),
        ("[synthesis]\nkind = 'hedge'", "[synthesis.NAME]"),
        ("environment.features = 4000\nswarm.size = 100000", "Use at most 24,999"),
        ("sweep.runs = [1, 2]", "cannot be an axis"),
        ("sweep.swarm.size = []", "one or more values"),
        ("sweep.swarm.size = 4", "one or more values"),
        ("sweep.swarm.size = [4, 4]", "comes twice"),
        ("sweep.swarm.size = [[4]]", "wrong type"),
        ("sweep.swarm.sise = [4]", "Did you mean 'size'?"),
        ("sweep.swarm.mutation.rate = [1, 5]", "In the sweep, swarm.mutation.rate = 5"),
        ("sweep.swarm.mutation = {scale = [1], drift_ratio = [1]}", "Give only one"),
        ("[sweep]\n'swarm.size' = [1]\nswarm.size = [2]", "twice"),
        (
            f"sweep.environment = {{noise = {[*range(101)]}, initial_scale = {[*range(100)]}}}",
            "10,100",
        ),
        (
            "model = 'mlp'",
            'learner.kind = \'erm\' fits only the linear model, not mlp. Use "kalman", "filter_sw',
        ),
        ("model = 'mlp'\nlearner = 'bank'", "learner.learners.short.kind = 'erm' fits only"),
        (
            "environment.drift.law = 'laplace'\nbaselines.floor = {}",
            "only for random Gaussian jumps",
        ),
        ("environment.noise_law = 'laplace'\nbaselines.floor = {}", "only for Gaussian noise"),
        ("loss = 'huber'\nbaselines.floor = {}", "with squared loss"),
        ("swarm.mutation.law = {kind = 'student_t', degrees = 2}", "Use more than 2 degrees"),
        ("environment.noise_law = {kind = 'student_t', degrees = 1}", "no finite variance"),
        (
            "environment.drift.law = {kind = 'student_t', degrees = 2}\n"
            "swarm.mutation.drift_ratio = 1",
            "scale instead",
        ),
        ("loss = 'log'", "needs probabilities, which model does not give"),
        ("environment.drift = 'schedule'", "Give change_points or a path"),
        ("environment.drift = {kind = 'schedule', change_points = [5, 3]}", "in rising order"),
        ("environment.drift = {kind = 'schedule', path = [[1, 2], [3]]}", "equally long"),
        ("environment.drift = {kind = 'schedule', path = [[1, 2]]}", "Give 4 numbers"),
        ("environment.drift = {kind = 'schedule', path = [[1, 2, 3, 4]]}", "is too short"),
        (
            "steps = 1\nbaselines.floor = {}\n"
            "environment.drift = {kind = 'schedule', path = [[1, 2, 3, 4]]}",
            "random Gaussian",
        ),
        ("regret = {kind = 'static', comparator = [1]}", "a list of 4 finite numbers"),
        ("learner = {kind = 'optax', optimizer = 'adamm'}", "Did you mean 'adam'?"),
        ("learner = {kind = 'optax', optimizer = 'apply_updates'}", "is not one that optax has"),
        ("learner = {kind = 'optax', options = {momentun = 0.9}}", "momentun"),
        ("learner = {kind = 'optax', schedule = {name = 'cosine'}}", "learner.schedule.name"),
        ("learner = {kind = 'bank', learners = {}}", "Give 1 to 64 learners"),
        ("steps = ", "not valid TOML"),
        ("runs = 1\nsteps =\xa05", r"line 2, column 8). 'steps =\xa05'"),
        ("# nothing", "sets nothing"),
        ("steps = 5".encode("utf-16"), "not UTF-8"),
        ("a = " + "[" * 5000, "too deeply"),
        ("#" * 1_000_001, "past the limit"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_files(load, text, message):
    with pytest.raises(ds.StudyError, match=re.escape(message)):
        load(text)


def test_a_file_saved_on_windows_is_the_same_study(load):
    assert load("\ufeff" + built_in_text().replace("\n", "\r\n")) == ds.load_study()


def test_a_study_survives_a_round_trip_through_its_table():
    learners = {"all": ds.ERM(), "recent": ds.Window(length=7)}
    study = ds.replace(
        ds.load_study(), {"sweep": {"learner": learners, "swarm.size": np.arange(3)}}
    )
    again = ds.Study.from_table(json.loads(json.dumps(study.to_table())))
    assert again.points() == study.points()
    assert again.to_table() == study.to_table()


def test_scale_and_drift_ratio_clear_each_other():
    scaled = ds.replace(ds.load_study().simulation, {"swarm.mutation.scale": 0.2})
    assert scaled.swarm.mutation == ds.Mutation(scale=0.2)
    matched = ds.replace(scaled, {"swarm.mutation.drift_ratio": 2.0})
    assert matched.swarm.mutation == ds.Mutation(drift_ratio=2.0)


def test_replace_overrides_an_axis_and_removes_named_parts():
    study = ds.replace(ds.load_study(), {"swarm.mutation.scale": 0.05, "baselines.floor": None})
    (point,) = study.points()
    assert point.swarm.mutation.scale == 0.05
    assert list(point.baselines) == ["forgetting", "kalman", "filter_swarm"]


def test_objects_built_by_hand_are_checked_on_use():
    simulation = ds.Simulation(swarm=ds.Swarm(mutation=ds.Mutation(scale=-1.0)))
    message = "^swarm.mutation.scale = -1.0 is out of range"
    with pytest.raises(ds.StudyError, match=message):
        ds.simulate(simulation, jax.random.key(0), 10)
    with pytest.raises(ds.StudyError, match=message):
        ds.run(ds.Study(simulation=simulation))
    with pytest.raises(ds.StudyError, match=message):
        ds.Ensemble(swarm=simulation.swarm).init(jax.random.key(0), np.zeros(2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"key": 0}, "is not one Threefry key"),
        ({"steps": 1.5}, "steps = 1.5"),
        ({"every": 0}, "every = 0"),
        ({"record": "weight"}, "Did you mean 'weights'"),
        ({"simulation": ds.Study()}, "study.simulation"),
        ({"simulation": ds.Simulation(learner=ds.ERM)}, r"Use .*ERM\(\)"),
    ],
)
def test_bad_arguments_to_simulate(arguments, message):
    good = {"simulation": ds.Simulation(), "key": jax.random.key(0), "steps": 10}
    with pytest.raises(ds.StudyError, match=message):
        ds.simulate(**good | arguments)


@pytest.mark.parametrize(
    "changes",
    [
        {"runs": 10**9, "sweep": {"environment.noise": range(100)}},
        {"environment.features": 1000, "learner": ds.Window(length=10**7)},
    ],
)
def test_a_study_too_big_for_memory_is_refused(changes, tmp_path):
    with pytest.raises(ds.StudyError, match="GB of memory"):
        ds.run(ds.replace(ds.Study(), changes), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
