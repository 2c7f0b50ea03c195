"""Control variates narrow the intervals, add no bias, and stand aside where they could mislead."""

import numpy as np
import pytest
import xarray as xr

import driftswarm as ds
from driftswarm.report.wording import headline
from driftswarm.study.results.control_variates import controlled_mean
from driftswarm.worlds.controls import has_controls
from tests.helpers import Last, assert_mean

LEAN = ds.Study(simulation=ds.Simulation(learner=ds.Optax(), swarm=None), steps=70, runs=400)


def test_the_estimate_is_that_of_regressions_that_each_leave_one_run_out():
    rng = np.random.default_rng(0)
    controls, samples = rng.exponential(size=(30, 3)) - 1, rng.normal(size=(30, 2))
    design = np.column_stack([np.ones(30), controls])
    fits = [
        np.linalg.lstsq(np.delete(design, n, 0), np.delete(samples, n, 0))[0] for n in range(30)
    ]
    adjusted = [samples[n] - controls[n] @ fit[1:] for n, fit in enumerate(fits)]
    moves = np.array(fits)[:, 0] - np.linalg.lstsq(design, samples)[0][0]
    # A constant, and a mix of the others, say nothing more.
    value, error = controlled_mean(
        samples, np.column_stack([controls, np.ones(30), controls.sum(1)])
    )
    np.testing.assert_allclose(value, np.mean(adjusted, 0))
    np.testing.assert_allclose(error, np.sqrt(29 / 30 * np.sum(moves**2, 0)))


def test_it_has_no_bias_even_where_the_plain_regression_has():
    controls = np.random.default_rng(0).exponential(size=(3000, 12, 1)) - 1
    assert_mean([controlled_mean(each**2, each)[0] for each in controls], 1)
    intercepts = np.array([np.polyfit(each[:, 0], each[:, 0] ** 2, 1)[1] for each in controls])
    assert intercepts.mean() < 1 - 4 * intercepts.std() / np.sqrt(3000)


@pytest.mark.usefixtures("one_device")
def test_each_grid_point_says_which_mean_it_has():
    changes = {"environment.drift": {"rate": 0.05, "law": {"kind": "student_t"}}}
    results = ds.run(
        ds.replace(LEAN, changes | {"sweep": {"environment.drift.law.degrees": [5, 30]}})
    )
    table, final = ds.summary(results), results["final_regret"].sel(predictor="base")
    plain = final.std("run", ddof=1) / 20
    assert table["control_variates"].tolist() == [False, True]
    assert "control variates at 1 of 2 grid points" in headline(results)
    assert table["regret"][0] == pytest.approx(float(final[0].mean()))
    assert table["regret_se"][0] == pytest.approx(float(plain[0]))
    assert table["regret_se"][1] < plain[1] / 2
    parts = table[["regret_start", "regret_gap", "regret_adaptation"]].sum(axis=1)
    np.testing.assert_allclose(parts, table["regret"], rtol=1e-5)
    picked = results.isel(run=np.flatnonzero(final[1] > final[1].median()))
    assert not ds.summary(picked)["control_variates"].any()
    few = results.isel(run=slice(39))
    assert not ds.compare(few, "base", "base")["control_variates"].any()
    assert "no control variates" in headline(few)


def test_a_world_with_unknown_means_has_none():
    class Doubling(ds.PoissonDrift):
        def changes(self, state, key, rounds):
            return state, rounds % 2 == 0

    class Coin(ds.Gaussian):
        pass

    assert has_controls(ds.Environment(drift=ds.RenewalDrift(law=ds.Laplace())))
    unknown = [{"drift": Doubling()}, {"noise_law": Coin()}, {"drift": ds.PoissonDrift(law=Coin())}]
    assert not any(has_controls(ds.Environment(**each)) for each in unknown)
    assert not has_controls(ds.Recorded(x=[[1.0]], y=[1.0]))


@pytest.mark.long
@pytest.mark.extended
@pytest.mark.usefixtures("one_device")
@pytest.mark.parametrize(
    ("changes", "used"),
    [
        (
            {
                "environment.drift": {"rate": 0.1, "law": "laplace"},
                "environment.noise_law": "uniform",
            },
            11,
        ),
        ({"environment.drift": {"kind": "renewal", "rate": 0.1, "dispersion": 2.0}}, 10),
        ({"environment.drift": "none"}, 2),
        ({"environment.drift.rate": 0.001}, 2),
    ],
)
def test_every_control_has_a_mean_of_0(changes, used):
    controls = ds.run(ds.replace(LEAN, changes | {"runs": 100_000}))["controls"].values.T
    assert controls.any(0).sum() == used
    assert_mean(controls[:, controls.any(0)], 0)


@pytest.mark.long
@pytest.mark.exhaustive
def test_they_cut_the_variance_fourfold_and_their_intervals_cover():
    changes = {"runs": 20_000, "sweep": {}, "synthesis": {"hedge": {}}}
    changes |= {"baselines": {"kalman": ds.Kalman(), "mine": Last()}}
    population = ds.run(ds.replace(ds.load_study(), changes))
    table = ds.summary(population).set_index("predictor")
    gains = population["final_regret"].var("run").to_series() / 20_000 / table["regret_se"] ** 2
    assert (gains[["base", "hedge", "kalman"]] > 4).all()
    assert gains["mine"] > 1.5

    population = population[["final_regret", "controls"]].drop_vars("run")
    studies, rng = 2000, np.random.default_rng(0)
    for runs in (50, 200):
        picks = xr.DataArray(rng.integers(20_000, size=(studies, runs)), dims=["study", "run"])
        for pair in (("hedge", "base"), ("hedge", "kalman"), ("kalman", "base")):
            truth = float(ds.compare(population, *pair)["difference"])
            found = ds.compare(population.isel(run=picks), *pair)
            assert found["control_variates"].all()
            assert_mean(found["difference"], truth)
            covered = float(((found["low"] < truth) & (truth < found["high"])).mean())
            assert covered == pytest.approx(0.95, abs=4 * np.sqrt(0.95 * 0.05 / studies)), (
                runs,
                pair,
            )
