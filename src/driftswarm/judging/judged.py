"""From a stream that has been played to what its user is told."""

from typing import Any

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Places
from driftswarm.forecasting.forecaster import Forecaster
from driftswarm.forecasting.history import History
from driftswarm.judging.changes import confirmed, likely_changes
from driftswarm.judging.result import Replay
from driftswarm.judging.scoring import Scores, after_warm_up
from driftswarm.judging.verdict import effect
from driftswarm.predictors.committee.blending import SWARMS
from driftswarm.predictors.committee.committee import INTERVAL
from driftswarm.predictors.committee.filters import LAG
from driftswarm.predictors.committee.inputs import MEMORIES
from driftswarm.streams.labels import name_of
from driftswarm.streams.stream import Stream

_FEWEST_ROWS = 10


def judged(stream: Stream, history: History, warm_up: float) -> Replay:
    """Score the `history` of a `stream`, and give the verdict."""
    memory, rows, order = history.memory, history.rows, stream.order
    columns = history.played.columns
    is_separate, has_classes = memory.schema.is_separate, stream.classes is not None
    # Series that have no time are set side by side, each from its own start.
    times = columns["ordinal"].astype(np.intp) if is_separate and not order.time else order.times
    scored = after_warm_up(columns["is_whole"], times, order.series * is_separate, warm_up)
    scored &= ~np.isnan(columns["base"]) & ~np.isnan(columns.get("forecast", 0))
    if scored.sum() < _FEWEST_ROWS:
        raise StudyError(
            f"Only {scored.sum()} of {len(scored):,} rows can be scored, after the warm-up, any "
            f"delay and missing values; {_FEWEST_ROWS} are needed. {' '.join(stream.notes)}".strip()
        )
    table = memory.table(rows, columns, scored=scored)
    roles = {str(name): "baseline" for name in table.loc[:, "base":] if name not in INTERVAL}
    roles |= dict.fromkeys(SWARMS, "swarm") | dict.fromkeys(memory.committee.predictors, "yours")
    several = memory.forecast_names if len(stream.forecasts) > 1 else []
    roles |= dict.fromkeys(several, "forecast") | {"auto": "combination"}

    kept = np.flatnonzero(scored)
    kept = kept[np.argsort(times[kept], kind="stable")]
    made = {name: table[name].to_numpy()[kept] for name in roles}
    made["without_swarms"] = columns["without_swarms"][kept]
    scores = Scores(made, rows.y[kept], times[kept], has_classes)
    verdict = scores.verdict(stream.has_wild_values, bool(len(order.seams)))
    summary = scores.summary(roles, verdict.baseline).assign(target=stream.target)
    covered = pd.Series(np.full(len(kept), np.nan))
    if not has_classes:  # a model's first rows have no interval
        low, high = (columns[name][kept] for name in INTERVAL)
        covered = pd.Series(scores.y).between(low, high).astype(float).mask(np.isnan(low))
    series = None
    if is_separate:
        main = [name for name in roles if name not in several]
        series = scores.by_series(rows.series[kept], order.names, main, covered)

    # A jump means something only if following the world paid.
    has_paid = effect(scores.by_time["filter_swarm"], scores.by_time["base"]).low > 0
    points = (
        rows.number[_changes(stream, history, scored)].tolist()
        if has_paid and not is_separate
        else []
    )
    coefficients, spreads = _coefficients(stream, history)
    whole, diverged = columns["is_whole"].sum(), summary.query("role == 'yours' and loss != loss")
    notes = [
        f"Predicting {stream.target} from {', '.join(coefficients.columns) or 'its own past'}.",
        *_classes_note(stream),
        *stream.notes,
        *(
            f"{n} diverged, so it has no loss, and no part in the verdict."
            for n in diverged["predictor"]
        ),
        f"{len(scored):,} rows: {scored.sum():,} scored, {whole - scored.sum():,} only learned "
        f"from, and {len(scored) - whole:,} with something missing, which are not learned from.",
        *history.notes,
    ]
    notes += [f"Likely change points, in hindsight: rows {str(points)[1:-1]}."] if points else []
    return Replay(
        target=stream.target,
        features=list(coefficients.columns),
        classes=stream.classes,
        verdict=verdict,
        summary=summary,
        predictions=table,
        upcoming=_upcoming(history, table),
        level=float(memory.committee.level),
        coverage=float(covered.mean()) if covered.count() else None,
        series=series,
        coefficients=coefficients,
        spreads=spreads,
        change_points=points,
        notes=notes,
        forecaster=Forecaster(memory),
    )


def _classes_note(stream: Stream) -> list[str]:
    if stream.classes is None:
        return []
    first, second = map(name_of, stream.classes)
    return [f"Each prediction is the chance that {stream.target} is {second}, and not {first}."]


def _upcoming(history: History, table: pd.DataFrame) -> pd.DataFrame:
    """The open rows that have no target."""
    tracks, schema = history.memory.tracks.values(), history.memory.schema
    waiting = np.concatenate([track.open.number[np.isnan(track.open.y)] for track in tracks])
    places = np.flatnonzero(np.isin(history.rows.number, waiting))
    found, rows = table.iloc[places].drop(columns=["target", "scored"]), history.rows.take(places)
    if schema.is_pooled and schema.series:
        found.insert(1, "series", rows.series)
    if schema.clock and schema.clock.is_date:
        found.insert(1, "time", pd.to_datetime(rows.clock, unit="us"))
    elif schema.clock and len(schema.clock.columns) == 1:
        found.insert(1, "time", rows.clock)
    return found


def _coefficients(stream: Stream, history: History) -> tuple[pd.DataFrame, list[float]]:
    """The filter swarm's slopes, and each feature's spread. A category's effects count as one."""
    lags, played = history.memory.committee.lags, history.played
    past = [f"{stream.target}, lag {lag}" for lag in range(1, 1 + (lags or 0))]
    names = [*stream.features, *([f"latest {stream.target}"] if lags is None else past)]
    starts = [*range(len(names)), *(len(names) + len(MEMORIES) * np.arange(len(stream.categories)))]
    names += stream.categories
    slopes, inputs = (
        np.add.reduceat(each, starts, 1) if starts else each[:, :0]
        for each in np.split(played.paths, 2, 1)
    )
    inputs[:, len(names) - len(stream.categories) :] /= len(MEMORIES)
    spreads = (
        inputs.clip(*np.quantile(inputs, [0.01, 0.99], 0)).std(0)
        if len(inputs)
        else np.zeros(len(names))
    )
    return pd.DataFrame(slopes, pd.Index(played.sampled, name="row"), names), spreads.tolist()


def _changes(stream: Stream, history: History, scored: Any) -> Places:
    """The places of the rows at which the world seems to have jumped."""
    columns, committee = history.played.columns, history.memory.committee
    turn, heard = np.argsort(columns["ordinal"]), ~np.isnan(columns["learned"])
    lessons, heard = turn[(columns["is_whole"] & heard)[turn]], turn[heard[turn]]
    # Rows that are learned together share their chance equally.
    totals = np.interp(
        np.arange(len(lessons) + 1), columns["learned"][heard] - LAG + 1, columns["jumps"][heard]
    )
    changes = likely_changes(np.diff(totals), int(scored[lessons].argmax()))
    if not len(changes):
        return changes
    y, times = stream.y[lessons], stream.order.times[lessons]
    inputs = [each[lessons] for each in stream.x.T]
    inputs += [] if committee.lags == 0 else [np.nan_to_num(columns["last"][lessons], nan=y[0])]
    seams = columns["ordinal"][lessons].searchsorted(stream.order.seams)
    found: Places = lessons[confirmed(changes, seams, inputs, y, times)]
    return found
