"""What the suite found."""

import dataclasses
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from driftswarm.report.labels import value_name
from driftswarm.report.wording import chosen_settings
from driftswarm.study.results.estimates import critical_value
from driftswarm.suite.rivals import SWARM

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = ("regret", "regret_se", "relative", "relative_low", "relative_high", "rank", "loses")


@dataclasses.dataclass(frozen=True, repr=False)
class Scorecard:
    """Every predictor's regret in every world, relative to the best there. Print it to read it.

    Attributes:
        results: An xarray dataset over `world` and `predictor`. It has the mean `regret` and its
            `regret_se`; that mean over the best in the world, as `relative`, with a paired 95%
            interval from `relative_low` to `relative_high`; the `rank`; and whether the predictor
            clearly `loses` to the best, allowing for every pair in every world. It also has whether
            each `applies`, the `reason` if not, its `chosen` settings, any mean `scores`, its
            `seconds_per_round`, and each run's `final_regret`. A predictor that diverged in any run
            has infinite regret, and one that does not apply has NaN.

    Examples:
        >>> import driftswarm as ds
        >>> idle = {"idle": ds.Optax(learning_rate=0)}
        >>> card = ds.suite.run(idle, runs=8, worlds=["stationary"], rivals=["erm"])
        >>> card.standings().index.tolist(), card.table()["loses"].tolist()
        (['erm', 'idle'], [True, False])
    """

    results: xr.Dataset

    def table(self) -> pd.DataFrame:
        """Tabulate the results, as `scorecard.csv` does.

        Returns:
            A DataFrame with a row for each world and predictor.
        """
        results = self.results
        scores = {
            f"score_{n}": results["scores"].sel(score=n, drop=True) for n in results["score"].values
        }
        columns = results[["applies", *_COLUMNS, "seconds_per_round", "chosen", "reason"]]
        return columns.assign(scores).to_dataframe(["world", "predictor"]).reset_index()

    def standings(self) -> pd.DataFrame:
        """Sum up each predictor over the worlds that it applies to.

        Returns:
            A DataFrame by predictor, in the order of `relative`, which is the geometric mean of its
            regret over the best. It also has the number of `worlds`, in how many it is `best` and
            in how many it clearly `loses`, its `mean_rank`, and the `microseconds` that a round
            takes it, in a study of it alone.
        """
        results = self.results
        columns = {
            "worlds": results["applies"].sum("world"),
            "best": (results["rank"] == 1).sum("world"),
            "loses": results["loses"].sum("world"),
            "mean_rank": results["rank"].mean("world"),
            "relative": xr.ufuncs.exp(xr.ufuncs.log(results["relative"]).mean("world")),
            "microseconds": 1e6 * results["seconds_per_round"],
        }
        frame = xr.Dataset(columns).reset_coords(drop=True).to_dataframe()
        return frame.sort_values("relative", kind="stable")

    def verdict(self) -> list[str]:
        """Say where each of your learners loses, and who sat out which worlds.

        Returns:
            Plain sentences. If you gave no learner, they are about the paper's swarm.
        """
        return [*self._losses(), *self._absences()]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the relative regret of every predictor in every world, as coloured cells.

        Args:
            ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

        Returns:
            The axes that were drawn on.
        """
        from driftswarm.report.scorecard import draw  # noqa: PLC0415  (matplotlib is slow)

        return draw(self._in_order, ax)

    def latex(self) -> str:
        """Write the relative regrets as a LaTeX table, with the best in each world in bold.

        Returns:
            A `tabular`, which needs the package booktabs.
        """
        from driftswarm.report.scorecard import as_latex  # noqa: PLC0415  (matplotlib is slow)

        return as_latex(self._in_order)

    def files(self) -> dict[str, bytes]:
        """Render what `run` writes to its folder.

        Returns:
            The content of each file, by name.
        """
        from driftswarm.report.scorecard import render  # noqa: PLC0415  (matplotlib is slow)

        tables = {"Standings": self._standings_text(), "By world": self._worlds_text()}
        return render(self._in_order, self.table(), self._headline(), tables, self.verdict())

    def __repr__(self) -> str:
        tables = (
            each.to_string(index=False) for each in (self._standings_text(), self._worlds_text())
        )
        sentences = "\n".join(textwrap.fill(each, 100) for each in self.verdict())
        return "\n\n".join([textwrap.fill(self._headline(), 100), *tables, sentences]).rstrip()

    @property
    def _in_order(self) -> xr.Dataset:
        return self.results.sel(predictor=self.standings().index.tolist())

    @property
    def _featured(self) -> list[str]:
        names = self.results["predictor"]
        return [*names[self.results["yours"]].values.tolist()] or [SWARM] * (SWARM in names)

    def _headline(self) -> str:
        return (
            f"Regret relative to the best in each world, over {self.results.sizes['run']:,} paired "
            "runs. 1 is best, and intervals are at 95%. Every setting was chosen on other runs. "
            "The standings count only the worlds that a predictor applies to."
        )

    def _standings_text(self) -> pd.DataFrame:
        standings, yours = self.standings(), self.results["yours"].to_series()
        return pd.DataFrame(
            {
                "predictor": [name + " (yours)" * int(yours[name]) for name in standings.index],
                "relative": standings["relative"].map(lambda value: f"{value:.2f}"),
                "mean rank": standings["mean_rank"].map(lambda value: f"{value:.1f}"),
                "worlds": standings["worlds"],
                "best in": standings["best"],
                "clearly loses in": standings["loses"],
                "µs a round": standings["microseconds"].map(lambda value: f"{value:.2g}"),
            }
        )

    def _worlds_text(self) -> pd.DataFrame:
        results, table = self.results, self.table().set_index(["predictor", "world"])
        frame = pd.DataFrame({"world": results["world"].values})
        frame["best"] = results["regret"].idxmin("predictor").values
        frame["its regret"] = [value_name(v, 3) for v in results["regret"].min("predictor").values]
        for name in self._featured:
            frame[f"{name}: relative (interval), rank"] = [
                "does not apply"
                if not row.applies
                else f"diverged, {row.rank:.0f}"
                if row.relative == np.inf
                else f"{row.relative:.2f} ({row.relative_low:.2f} to {row.relative_high:.2f}), "
                f"{row.rank:.0f}"
                for row in table.loc[[name]].itertuples()
            ]
        return frame

    def _losses(self) -> Iterator[str]:
        best = self.results["regret"].idxmin("predictor").to_series()
        for name in self._featured:
            own = self.results[["loses", "relative", "applies", "chosen"]].sel(predictor=name)
            rows = own.to_dataframe().sort_values("relative", ascending=False)
            lost = [
                f"{world} (it diverged)"
                if ratio == np.inf
                else f"{world} ({ratio:.2f} times {best[str(world)]})"
                for world, ratio in rows["relative"][rows["loses"]].items()
            ]
            where = f", most in {_listed(lost[:3])}" if lost else ""
            yield f"{name} clearly loses in {len(lost)} of {rows['applies'].sum()} worlds{where}."
            edges = rows.index[rows["chosen"].str.contains("(edge)", regex=False)].tolist()
            if edges and own["yours"]:
                where = _listed(sorted(edges))
                yield f"A setting of {name} lies on the edge of its grid in {where}."

    def _absences(self) -> Iterator[str]:
        table = self.table()
        absent = table[~table["applies"] & (table["reason"] != "")]
        worlds = absent.groupby("predictor", sort=False)["world"].agg(tuple)
        for missed, names in worlds.groupby(worlds, sort=False):
            verb = "does" if len(names) == 1 else "do"
            yield f"{_listed(list(names.index))} {verb} not apply to {_listed(list(missed))}."
        for row in absent[absent["yours"]].drop_duplicates("predictor").itertuples():
            yield f"The reason for {row.predictor} in {row.world}: {row.reason}."


def scorecard(
    studies: Sequence[tuple[str, xr.Dataset, Mapping[str, str]]],
    order: Sequence[str],
    yours: Sequence[str],
    refusals: Mapping[tuple[str, str], str],
    seconds: Mapping[str, float],
) -> Scorecard:
    """From the `studies`, each with its world and the names that its lines go by."""
    cells = [
        _cell(results.sel(predictor=line), line).expand_dims(world=[world], predictor=[name])
        for world, results, names in studies
        for line, name in names.items()
    ]
    worlds, known = [*dict.fromkeys(w for w, *_ in studies)], {*seconds, *(n for _, n in refusals)}
    names = [name for name in order if name in known]
    rows = (
        xr.concat([c for c in cells if c["world"] == world], "predictor", join="outer")
        for world in worlds
    )
    results = xr.concat(rows, "world", join="outer").reindex(predictor=names)
    results = results.assign_coords(yours=("predictor", [name in yours for name in names]))
    reasons = [[refusals.get((world, name), "") for name in names] for world in worlds]
    return Scorecard(
        results.assign(_compared(results["final_regret"])).assign(
            chosen=results["chosen"].fillna("").astype(str),
            reason=(("world", "predictor"), np.array(reasons, str)),
            seconds_per_round=("predictor", [seconds.get(name, np.nan) for name in names]),
        )
    )


def _cell(results: xr.Dataset, line: str) -> xr.Dataset:
    final, empty = results["final_regret"], xr.DataArray([], {"score": np.array([], str)})
    scores = results["scores"].mean("run", skipna=False) if "scores" in results else empty
    found = {
        "final_regret": final.where(np.isfinite(final), np.inf),
        "scores": scores.astype(float),
    }
    chosen = chosen_settings(results, line)
    return xr.Dataset({**found, "chosen": np.array(chosen, object)}).reset_coords(drop=True)


def _compared(final: xr.DataArray) -> dict[str, xr.DataArray]:
    """The ratio's error is that of the paired difference from the ratio times the best."""
    runs, mean = final.sizes["run"], final.mean("run", skipna=False)
    applies, best = mean.notnull(), final.isel(predictor=mean.argmin("predictor"), drop=True)
    least = best.mean("run")

    def error_of(samples: xr.DataArray) -> xr.DataArray:
        with np.errstate(invalid="ignore"):
            return samples.std("run", ddof=1, skipna=False) / math.sqrt(runs)

    relative = mean / least
    reach = critical_value(runs) * error_of(final - relative * best) / least
    pairs = int((applies.sum("predictor") * (applies.sum("predictor") - 1)).sum()) // 2
    sure = critical_value(runs, 1 - 0.05 / max(pairs, 1)) * error_of(final - best)
    found = {
        "applies": applies,
        "regret": mean,
        "regret_se": error_of(final),
        "relative": relative,
        "relative_low": relative - reach,
        "relative_high": relative + reach,
        "rank": mean.copy(data=pd.DataFrame(mean.values).rank(axis=1, method="min").to_numpy()),
        "loses": (mean - least > sure) | (mean == np.inf),
    }
    return {name: each.reset_coords(drop=True) for name, each in found.items()}


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
