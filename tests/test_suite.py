import io

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import driftswarm as ds
from driftswarm import cli
from driftswarm.suite.files import load_learners
from driftswarm.suite.rivals import RIVALS
from driftswarm.suite.scorecard import scorecard
from driftswarm.suite.worlds import refusal
from tests.helpers import Last

pytestmark = pytest.mark.usefixtures("one_device")
NAME = r"=<b>$\x$"


def card_of(worlds, refusals=None):
    """From each world's final regrets, by predictor."""
    studies = []
    for world, finals in worlds.items():
        coords = {"predictor": list(finals), "role": ("predictor", ["baseline"] * len(finals))}
        final = xr.DataArray(list(finals.values()), coords, ["predictor", "run"])
        studies.append((world, xr.Dataset({"final_regret": final}), {n: n for n in finals}))
    names = [NAME, "a", "b"]
    return scorecard(studies, names, [NAME], refusals or {}, dict.fromkeys(names, 1e-6))


@pytest.fixture
def card():
    luck, noise = np.random.default_rng(0).normal(size=(2, 50))
    luck += 10
    worlds = {
        "calm": {NAME: 2 * luck, "a": luck, "b": luck + noise - noise.mean() + 1e-3},
        "wild": {NAME: np.append(luck[1:], np.nan), "b": luck},
        "deep": {"a": luck},
    }
    return card_of(worlds, {("wild", "a"): "no", ("deep", "b"): "no", ("deep", NAME): "too deep"})


def test_ranks_ratios_and_losses(card):
    np.testing.assert_array_equal(
        card.results["rank"], [[3, 1, 2], [2, np.nan, 1], [np.nan, 1, np.nan]]
    )
    assert card.results["loses"].values.tolist() == [[True, False, False]] * 2 + [[False] * 3]
    own = card.results.sel(world="calm", predictor=NAME)
    assert [own[f"relative{end}"] for end in ("", "_low", "_high")] == pytest.approx([2] * 3)
    assert card.standings().index.tolist() == ["a", "b", NAME]
    assert card.verdict() == [
        f"{NAME} clearly loses in 2 of 2 worlds, most in wild (it diverged) and calm (2.00 times "
        "a).",
        "a does not apply to wild.",
        f"{NAME} and b do not apply to deep.",
        f"The reason for {NAME} in deep: too deep.",
    ]


def test_the_interval_of_a_ratio_covers_it():
    best, own = np.random.default_rng(0).gamma(9, size=(2, 200, 40))
    worlds = {f"w{n}": {"a": best[n], "b": best[n] + own[n]} for n in range(200)}
    found = card_of(worlds).results.sel(predictor="b")
    assert 0.9 < ((found["relative_low"] < 2) & (found["relative_high"] > 2)).mean() < 0.99


@pytest.mark.usefixtures("blank_figures")
def test_names_stay_text(card):
    files = card.files()
    assert "<b>" not in files["scorecard.html"].decode()
    assert f"'{NAME}" in set(pd.read_csv(io.BytesIO(files["scorecard.csv"]))["predictor"])
    assert r"=\textless{}b\textgreater{}\$\textbackslash{}x\$ \\" in card.latex()
    assert r"Wild & -- & \textbf{1} & diverged \\" in card.latex()
    assert f"{NAME} (yours)" in str(card)


@pytest.mark.extended
def test_the_worlds_are_valid_studies_with_equally_tuned_rivals():
    studies = ds.suite.studies()
    assert len(studies) >= 12
    for study in studies.values():
        assert ds.replace(study, {"runs": 5}).simulation.swarm
    sizes = {np.prod([len(set(grid)) for grid in each.grids.values()]) for each in RIVALS.values()}
    assert sizes == {1, 32}
    assert isinstance(studies["network"].simulation.learner, ds.Optax)
    assert "kalman" in studies["covariate_shift"].simulation.baselines


class Flat(ds.Learner):
    def init(self, params):
        return params

    def params(self, state):
        return state

    def update(self, state, observation):
        return state - 0.1 * (jnp.dot(state, observation.x) - observation.y) * observation.x


def test_a_predictor_sits_out_what_it_is_not_made_for():
    assert not refusal("jumps", Flat(), traces=True)
    assert refusal("network", Flat(), traces=True).startswith("it raised TypeError")
    assert "must give 5 numbers" in refusal("classes", Last(), traces=True)
    assert "fits only the linear model" in refusal("logistic", ds.ERM())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learners": {"kalman": ds.Kalman()}}, "a name in use"),
        ({"learners": {"mine": ds.Floor()}}, "uses hindsight"),
        ({"learners": {"mine": ds.Optax}}, "wrong type"),
        ({"learners": {"mine": ds.Optax(learning_rate=-1)}}, "out of range"),
        ({"learners": {"mine": ds.ERM()}, "worlds": ["network"]}, "applies to none"),
        (
            {"learners": {"mine": ds.Optax()}, "choose": {"learning_rate": [1]}},
            "Begin with its name",
        ),
        ({"worlds": ["covariate"]}, "covariate_shift"),
        ({"runs": 1}, "runs = 1"),
    ],
)
def test_bad_input_is_refused(settings, message, tmp_path):
    with pytest.raises(ds.StudyError, match=message):
        ds.suite.run(**settings, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_python_file_gives_its_learners(tmp_path):
    (tmp_path / "mine.py").write_text("import driftswarm as ds\nlearners = {'it': ds.OGD()}")
    assert load_learners(tmp_path / "mine.py") == {"learners": {"it": ds.OGD()}}


@pytest.mark.extended
@pytest.mark.usefixtures("blank_figures")
def test_the_command_tunes_pairs_and_resumes(tmp_path, computed):
    grid = RIVALS["sgd"].grids["learning_rate"]
    file, out = tmp_path / "mine.toml", tmp_path / "out"
    file.write_text(f"learners.twin.kind = 'optax'\nchoose.twin.learning_rate = {grid}")

    def command(runs):
        arguments = ["suite", file, "--out", out, "--runs", runs, "--worlds", "logistic"]
        arguments = [*map(str, arguments), "--rivals", "forgetting"]
        return CliRunner().invoke(cli.app, arguments, catch_exceptions=False).stdout

    printed = command(8)
    assert "twin clearly loses in 0 of 1 worlds" in printed
    assert "erm and forgetting do not apply to logistic" in printed
    table = pd.read_csv(out / "scorecard.csv", index_col="predictor").loc[["twin", "sgd"]]
    assert table["relative"].tolist() == pytest.approx([1, 1], abs=1e-5)
    assert table["chosen"].nunique() == 1
    assert (table["score_accuracy"] > 0.7).all()
    computed.clear()
    assert command(8) == printed
    assert not computed
    command(12)
    assert sum(computed) == 2 * 4 * 1000
