"""Which rows are scored, each predictor's losses on them, and the tables that sum those up."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from driftswarm.core.means import Floats, Places
from driftswarm.forecasting.rows import each_series
from driftswarm.judging.verdict import CANNOT_TELL, Verdict, effect, judge
from driftswarm.streams.screening import EXACT

_LEAST_CHANCE = 1e-6
_FEWEST_MISSES = 20


def losses_of(predictions: Any, y: Any, has_classes: bool) -> Any:
    """The squared errors; or for classes, the log losses."""
    if not has_classes:
        return np.square(predictions - y)
    return -np.log(np.maximum(1 - np.abs(predictions - y), _LEAST_CHANCE))


def after_warm_up(is_whole: Any, times: Places, models: Places, warm_up: float) -> Any:
    """Which rows are whole, and later than the first such share of their model's whole rows."""
    own = pd.Series(times[is_whole]).groupby(models[is_whole])
    is_early = own.cumcount() < np.floor(warm_up * own.transform("size"))
    ends = np.full(models.max() + 1, -1)
    np.maximum.at(ends, models[is_whole][is_early], times[is_whole][is_early])
    return is_whole & (times > ends[models])


class Scores:
    """The losses of some `predictions` on scored rows, which come in the order of their `times`."""

    def __init__(
        self, predictions: Mapping[str, Floats], y: Floats, times: Places, has_classes: bool
    ) -> None:
        self.predictions, self.y, self.times, self.has_classes = predictions, y, times, has_classes
        self._starts = np.flatnonzero(np.diff(times, prepend=-1))
        self.by_time = {name: self._summed(self._losses(name)) for name in predictions}
        """Summed over the rows of a time, so that resampling never parts them."""

    def verdict(self, wild: bool, seams: bool) -> Verdict:
        """Among the predictors that have a loss on every row."""
        sound = {name: each for name, each in self.by_time.items() if not np.isnan(each).any()}
        return judge(sound, sound.pop("without_swarms"), self._is_suspicious(), wild, seams)

    def summary(self, roles: Mapping[str, str], baseline: str) -> pd.DataFrame:
        """A row for each predictor that has a role. A forecast is judged where it was given."""
        rows, base, best = [], self._losses("base"), self._losses(baseline)
        for name, role in roles.items():
            own = self._losses(name)
            given = ~np.isnan(own) if role == "forecast" else np.ones(len(own), bool)
            row: dict[str, Any] = {"predictor": name, "role": role, "rows": given.sum()}
            if given.any() and not np.isnan(own[given]).any():
                counted = self._summed(given) > 0
                mine, theirs = (
                    self._summed(np.where(given, each, 0))[counted] for each in (own, best)
                )
                row |= dict(
                    zip(("gain", "gain_low", "gain_high"), effect(mine, theirs), strict=True)
                )
                with np.errstate(all="ignore"):
                    row |= {
                        "loss": own[given].mean(),
                        "share_of_base": own[given].sum() / base[given].sum(),
                    }
                row["accuracy"] = self._are_right(name)[given].mean()
            rows.append(row)
        columns = ["predictor", "loss", *["accuracy"] * self.has_classes, "share_of_base", "role"]
        return pd.DataFrame(rows, columns=[*columns, "gain", "gain_low", "gain_high", "rows"])

    def by_series(self, series: Any, every: Any, names: list[str], covered: Any) -> pd.DataFrame:
        """A row for `every` series, given the `series` of each scored row."""
        found = {name: {"scored": 0, "verdict": CANNOT_TELL} for name in every}
        for name, own in each_series(series):
            predictions = {n: self.predictions[n][own] for n in (*names, "without_swarms")}
            scores = Scores(predictions, self.y[own], self.times[own], self.has_classes)
            verdict, count = scores.verdict(False, False), len(scores.y)
            found[name] = {"scored": count, "verdict": verdict.outcome, "use": verdict.use}
            found[name] |= {n: scores.by_time[n].sum() / count for n in names}
            found[name] |= {} if self.has_classes else {"coverage": covered.iloc[own].mean()}
        table = pd.DataFrame.from_dict(found, "index")
        return (
            table[["scored", "verdict", "use", *table.columns.drop(["scored", "verdict", "use"])]]
            .rename_axis("series")
            .reset_index()
        )

    def _losses(self, name: str) -> Floats:
        return np.asarray(losses_of(self.predictions[name], self.y, self.has_classes))

    def _summed(self, values: Any) -> Floats:
        return np.add.reduceat(values, self._starts, dtype=float)

    def _are_right(self, name: str) -> Any:
        return (self.predictions[name] > 0.5) == (self.y > 0.5)

    def _is_suspicious(self) -> bool:
        """Whether a feature or a forecast probably gives the target away."""
        names = {"base", "forecast"} & set(self.by_time)
        if self.has_classes:
            is_hard = np.sum(~self._are_right("last")) >= _FEWEST_MISSES
            return bool(is_hard) and any(self._are_right(name).all() for name in names)
        usual = self.by_time["last"].mean()
        # A quantile too, since the rows before a fit can be exact would swamp a mean.
        return any(
            own.mean() < 0.01 * usual and np.quantile(own, 0.9) < EXACT * usual
            for own in map(self.by_time.__getitem__, names)
        )
