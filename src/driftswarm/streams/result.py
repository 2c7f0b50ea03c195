"""A replayed stream: its tables and its verdict."""

import dataclasses
import math
import textwrap
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Floats
from driftswarm.predictors.predictor import Predictor
from driftswarm.streams.changes import confirmed, likely_changes
from driftswarm.streams.lags import lagged, latest
from driftswarm.streams.playing import SWARMS, play
from driftswarm.streams.stream import MOST_FEATURES, Stream
from driftswarm.streams.verdict import Verdict, effect, judge

_FEWEST_ROWS = 10


@dataclasses.dataclass(frozen=True, repr=False)
class Replay:
    """What `replay` found. Printing it gives the table and the verdict.

    A row's number is its place in the user's table, counted from 1, even if the rows were sorted.

    Attributes:
        target: The name of the column that was predicted.
        features: The names of the features, with any lags.
        verdict: Whether a swarm helps. Its `outcome` is "helps", "hurts" or "cannot tell". Its
            `effect` is the share of the loss that the better `swarm` saves on the best `baseline`,
            as a `value` with an interval from `low` to `high`. Its `use` names the predictor to
            use.
        summary: For each predictor, its mean squared error as `loss`, and its `gain` on the best
            baseline, with a 95% interval from `gain_low` to `gain_high`.
        predictions: For each row, in the order of time, its number as `row`, the `target`, whether
            it is `scored`, and each predictor's forecast.
        coefficients: The filter swarm's slope on each feature, at up to 2,000 rows.
        spreads: Each feature's standard deviation without its extremes, to put the slopes on one
            scale.
        change_points: The rows at which the filter swarm saw a jump that the data bear out.
        notes: Sentences on how the data was read and which rows were scored.

    Examples:
        >>> import numpy as np
        >>> import driftswarm as ds
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
        >>> y = np.repeat([1, -1], 100) * x + 0.1 * noise  # the slope flips after row 100
        >>> found = ds.replay({"x": x, "y": y}, target="y")
        >>> found.features, int(found.predictions["scored"].sum())  # a tenth goes to the warm-up
        (['x'], 180)
        >>> found.coefficients["x"].loc[[100, 200]].round().tolist()
        [1.0, -1.0]
    """

    target: str
    features: list[str]
    verdict: Verdict
    summary: pd.DataFrame
    predictions: pd.DataFrame
    coefficients: pd.DataFrame
    spreads: list[float]
    change_points: list[int]
    notes: list[str]

    def __repr__(self) -> str:
        table = self.table().to_string(index=False)
        sentences = [*self.notes, "", *str(self.verdict).split("\n")]
        return "\n".join([table, "", *(textwrap.fill(each, 100) for each in sentences)])

    def table(self) -> pd.DataFrame:
        """Put the summary in words.

        Returns:
            A DataFrame of text, with a row for each predictor. It gives the mean squared error,
            and its ratios to the base's and the best baseline's, the latter with a 95% interval.
        """
        rows, shown = self.summary, "{:.3g}".format
        ends = zip(1 - rows["gain_high"], 1 - rows["gain_low"], strict=True)
        table = rows[["predictor", "role"]].copy()
        table["mean squared error"] = rows["loss"].map("{:.4g}".format)
        table["over base's"] = rows["share_of_base"].map(shown)
        table[f"over {self.verdict.baseline}'s"] = (1 - rows["gain"]).map(shown)
        table["95% interval"] = [f"{shown(a)} to {shown(b)}" if b > a else "" for a, b in ends]
        return table


def replayed(
    stream: Stream,
    own: Mapping[str, Predictor],
    lags: int,
    delay: int,
    warm_up: float,
    played: Callable[[int, int], None],
) -> Replay:
    """Play `stream` and judge it. `played` hears how much work is done, out of how much."""
    names = [*stream.features, *(f"{stream.target}, lag {lag}" for lag in range(1, lags + 1))]
    if len(names) > MOST_FEATURES:
        raise StudyError(
            f"With the lags, {len(names)} features are past the limit of {MOST_FEATURES}."
        )
    order, times = stream.order, stream.order.times
    past, lag_notes = lagged(stream.y, order, lags, delay)
    given = {"last": latest(stream.y, order, delay)}
    given |= {} if stream.forecast is None else {"forecast": stream.forecast}
    # Rows that share a time are learned in an order of their own, so that the file's has no effect.
    shared = times[-1] + 1 < len(times)
    turn = np.lexsort([*stream.x.T, order.series, times]) if shared else np.arange(len(times))
    x, y = np.column_stack([stream.x, past])[turn], stream.y[turn]
    given, numbers = {name: each[turn] for name, each in given.items()}, order.rows[turn] + 1

    complete = ~np.isnan(x).any(1) & ~np.isnan(y)
    rows = np.flatnonzero(complete)
    unscored = times[rows[: math.floor(warm_up * len(rows))]].max(initial=-1)
    scored = complete & (times > max(unscored, times[rows[:1]].sum() + delay))
    scored &= True if stream.forecast is None else ~np.isnan(given["forecast"])
    if scored.sum() < _FEWEST_ROWS:
        raise StudyError(
            f"Only {scored.sum()} of {len(y):,} rows can be scored, after the warm-up, any delay "
            f"and missing values; {_FEWEST_ROWS} are needed. {' '.join(stream.notes)}".strip()
        )
    # With no features, one that never moves leaves the intercept alone.
    x = x if names else np.zeros((len(y), 1))
    found = play(x, y, given, own, times, delay, played)

    starts = np.flatnonzero(np.diff(times[scored], prepend=-1))

    def loss_by_time(predictions: Floats) -> Floats:
        """Summed over the rows of a time, so that resampling never parts them."""
        return np.add.reduceat(np.square(predictions - y)[scored], starts)

    losses = {name: loss_by_time(each) for name, each in found.predictions.items()}
    means = {name: each.sum() / scored.sum() for name, each in losses.items()}
    plain = loss_by_time(found.without_swarms)
    diverged = [name for name in own if np.isnan(means[name])]
    sound = {name: each for name, each in losses.items() if name not in diverged}
    verdict = judge(sound, plain, stream.has_wild_values, bool(len(order.seams)))
    roles = {"auto": "combination", **dict.fromkeys(SWARMS, "swarm"), **dict.fromkeys(own, "yours")}
    summary = pd.DataFrame(
        [
            (
                name,
                means[name],
                roles.get(name, "baseline"),
                *(effect(each, losses[verdict.baseline]) if name in sound else [np.nan] * 3),
            )
            for name, each in losses.items()
        ],
        columns=["predictor", "loss", "role", "gain", "gain_low", "gain_high"],
    )
    summary.insert(2, "share_of_base", summary["loss"] / summary["loss"][0])

    sample = x[found.path_rows]
    spreads = sample.clip(*np.quantile(sample, [0.01, 0.99], 0)).std(0, ddof=1)
    changes = likely_changes(found.chances, int(rows.searchsorted(scored.argmax())))
    # A jump means something only if following the world paid.
    changes = changes if effect(losses["filter_swarm"], losses["base"]).low > 0 else changes[:0]
    seams = rows.searchsorted(order.seams)
    changes = confirmed(changes, seams, x[rows], y[rows], times[rows]) if len(changes) else changes
    unused = len(y) - len(rows)
    notes = [
        f"Predicting {stream.target} from {', '.join(names) or 'its own past'}.",
        *stream.notes,
        *lag_notes,
        *(f"{name} diverged, so it has no loss, and no part in the verdict." for name in diverged),
        f"{len(y):,} rows: {scored.sum():,} scored, {len(rows) - scored.sum():,} only learned "
        f"from, and {unused:,} with something missing, which are not learned from.",
    ]
    points = numbers[rows[changes]].tolist()
    notes += [f"Likely change points, in hindsight: rows {str(points)[1:-1]}."] if points else []
    table = pd.DataFrame({"row": numbers, "target": y, "scored": scored, **found.predictions})
    return Replay(
        target=stream.target,
        features=names,
        verdict=verdict,
        summary=summary.assign(rows=scored.sum(), target=stream.target),
        predictions=table.set_axis(turn).sort_index().reset_index(drop=True),
        coefficients=pd.DataFrame(
            found.slopes[:, : len(names)],
            pd.Index(numbers[found.path_rows], name="row"),
            names,
        ),
        spreads=spreads[: len(names)].tolist(),
        change_points=points,
        notes=notes,
    )
