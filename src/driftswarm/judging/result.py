"""A replayed stream: its tables and its verdict."""

import dataclasses
import textwrap
from typing import Any

import pandas as pd

from driftswarm.forecasting.forecaster import Forecaster
from driftswarm.judging.verdict import Verdict

_MOST_FORECASTS, _MOST_LINES = 3, 12


@dataclasses.dataclass(frozen=True, repr=False)
class Replay:
    """What `replay` found. Printing it gives the table and the verdict.

    A row's number is its place in the user's table, counted from 1, even if the rows were sorted.

    Attributes:
        target: The name of the column that was predicted.
        features: The names of the features, with the latest target or any lags.
        classes: The target's two classes, if it has such. They count as 0 and 1.
        verdict: Whether a swarm helps. Its `outcome` is "helps", "hurts" or "cannot tell". Its
            `effect` is the share of the loss that the better `swarm` saves on the best `baseline`,
            as a `value` with an interval from `low` to `high`. Its `use` names the predictor to
            use.
        summary: For each predictor, its `loss`, which is the mean squared error, and its `gain` on
            the best baseline, with a 95% interval from `gain_low` to `gain_high`. For classes the
            loss is the log loss, and there is an `accuracy` too.
        predictions: For each row, in the order of time, its number as `row`, the `target`, whether
            it is `scored`, each predictor's forecast, and the interval from `auto_low` to
            `auto_high`. Classes have chances, and no interval.
        upcoming: The same for the last rows, which have no target yet, with their `time`.
        level: The share of the targets that the intervals aim to cover.
        coverage: The share of the scored targets that they did cover, or None if there are none.
        series: If each series has its own model, a row for each: how many rows were `scored`, its
            `verdict`, which predictor to `use`, each predictor's loss, and the `coverage`.
        coefficients: The filter swarm's slope on each feature, at up to 2,000 rows, or 50 of each
            series if that is more. For a categorical feature it is the slope on its effect.
        spreads: Each feature's standard deviation without its extremes, to put the slopes on one
            scale.
        change_points: The rows at which the filter swarm saw a jump that the data bear out.
        notes: Sentences on how the data was read and which rows were scored.
        forecaster: The predictors with all that they have learned, ready for further rows.

    Examples:
        >>> import numpy as np
        >>> import driftswarm as ds
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
        >>> y = np.repeat([1, -1], 100) * x + 0.1 * noise  # the slope flips after row 100
        >>> found = ds.replay({"x": x, "y": y}, target="y")
        >>> found.features, int(found.predictions["scored"].sum())  # a tenth goes to the warm-up
        (['x', 'latest y'], 180)
        >>> found.coefficients["x"].loc[[100, 200]].round().tolist()
        [1.0, -1.0]
    """

    target: str
    features: list[str]
    classes: tuple[Any, Any] | None
    verdict: Verdict
    summary: pd.DataFrame
    predictions: pd.DataFrame
    upcoming: pd.DataFrame
    level: float
    coverage: float | None
    series: pd.DataFrame | None
    coefficients: pd.DataFrame
    spreads: list[float]
    change_points: list[int]
    notes: list[str]
    forecaster: Forecaster

    def __repr__(self) -> str:
        parts = [self.table().to_string(index=False)]
        parts += [
            "\n".join(textwrap.fill(each, 100) for each in sentences)
            for sentences in (self.notes, self.findings())
        ]
        if count := len(self.upcoming):
            shown = self.upcoming_table()[:_MOST_LINES].to_string(index=False)
            more = f", the first {_MOST_LINES} of {count:,}" * (count > _MOST_LINES)
            parts.append(f"Forecasts for the rows with no target yet{more}:\n{shown}")
        return "\n\n".join(parts)

    @property
    def loss_name(self) -> str:
        """What the loss is called: "mean squared error", or for classes "log loss"."""
        return "log loss" if self.classes else "mean squared error"

    def findings(self) -> list[str]:
        """Put the verdict in words, with how the intervals and the series fared.

        Returns:
            A few sentences.
        """
        *found, advice = str(self.verdict).split("\n")
        if self.series is not None:
            counts = self.series["verdict"].value_counts()
            helps, hurts = (counts.get(outcome, 0) for outcome in ("helps", "hurts"))
            found.append(
                f"Taken one by one, a swarm helps in {helps:,} of the {len(self.series):,} series, "
                f"and hurts in {hurts:,}."
            )
        if self.coverage is not None:
            found.append(
                f"The {100 * self.level:g}% intervals around auto covered {self.coverage:.1%} of "
                "the scored targets."
            )
        return [*found, advice]

    def table(self) -> pd.DataFrame:
        """Put the summary in words.

        Returns:
            A DataFrame of text, with a row for each predictor, but only the best three of several
            forecasts. It gives the loss, and its ratios to the base's and the best baseline's, the
            latter with a 95% interval.
        """
        ranked = self.summary.query("role == 'forecast'").sort_values("gain", ascending=False)
        rows, shown = self.summary.drop(ranked.index[_MOST_FORECASTS:]), "{:.3g}".format
        ends = zip(1 - rows["gain_high"], 1 - rows["gain_low"], strict=True)
        table = rows[["predictor", "role"]].copy()
        table[self.loss_name] = rows["loss"].map("{:.4g}".format)
        if self.classes:
            table["accuracy"] = rows["accuracy"].map("{:.1%}".format)
        if rows["rows"].nunique() > 1:  # each ratio is then taken on that predictor's own rows
            table["on rows"] = rows["rows"].map("{:,}".format)
        table["over base's"] = rows["share_of_base"].map(shown)
        table[f"over {self.verdict.baseline}'s"] = (1 - rows["gain"]).map(shown)
        table["95% interval"] = [f"{shown(a)} to {shown(b)}" if b > a else "" for a, b in ends]
        return table

    def series_table(self) -> pd.DataFrame:
        """Put `series` in words.

        Returns:
            A DataFrame of text, in which the series where `auto` has the most loss come first. It
            is empty unless each series has its own model.
        """
        if self.series is None:
            return pd.DataFrame()
        rows = self.series.sort_values("auto", ascending=False)
        table = rows[["series", "scored", "verdict", "use"]].fillna("").astype(str)
        losses = rows[["base", "last", "auto"]].map("{:.4g}".format).replace("nan", "")
        return table.join(losses.add_suffix("'s loss"))

    def upcoming_table(self) -> pd.DataFrame:
        """Put the forecasts for the rows with no target yet in words.

        Returns:
            A DataFrame of text, with `auto`, its interval, and the predictor that the verdict says
            to use.
        """
        names = dict.fromkeys(
            ["row", "time", "series", "auto", "auto_low", "auto_high", self.verdict.use]
        )
        table = self.upcoming[[name for name in names if name in self.upcoming]]
        numbers = table.select_dtypes(float).map("{:.7g}".format).replace("nan", "missing")
        return table.assign(**dict(numbers)).astype(str)
