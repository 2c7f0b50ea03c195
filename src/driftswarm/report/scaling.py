"""The figure of how regret grows."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy import special

from driftswarm.core.means import Floats
from driftswarm.report.labels import capitalised, in_words
from driftswarm.report.lines import Band, at_featured, colours_of, draw
from driftswarm.report.style import axes_for, plain_ticks
from driftswarm.study.results.comparison import estimate
from driftswarm.study.results.exponents import exponent, sizes_along

_SHOWN = 100  # the factor of time that is drawn


def scaling(
    results: xr.Dataset, against: str = "time", axis: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw regret on logarithmic axes, with each predictor's fitted exponent and its 95% interval.

    The fit is that of `exponent`, and is a thin dotted line over the range that it rests on. Any
    other axis is held at the point that the verdict quotes.

    Args:
        results: What `run` returned, or a selection from it.
        against: "time"; or, along an axis of the sweep, "steps", "path_length" or "changes".
        axis: That axis. By default it is the one that `exponent` takes.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes that were drawn on.

    Raises:
        StudyError: `exponent` would refuse.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1.0]] * 20, y=[1.0] * 20)
        >>> idle = ds.Simulation(environment=world, learner=ds.Optax(learning_rate=0), swarm=None)
        >>> ax = ds.plot.scaling(ds.run(ds.Study(simulation=idle)), ax=Figure().add_subplot())
        >>> ax.get_xscale(), ax.get_legend().texts[0].get_text()
        ('log', 'base: 1.00')
    """
    if against == "time":
        line = at_featured(results)
        fit, curves = exponent(line, against, axis), line["regret_by_log_time"]
        line = line.isel(log_time=(curves > 0).any("predictor").values)
        line = line.sel(log_time=slice(line["log_time"].values.max(initial=0) / _SHOWN, None))
        x, band = line["log_time"].values, Band.of(line, "regret_by_log_time")
    else:
        _, axis = sizes_along(results, against, axis)
        line = at_featured(results, but=[axis])
        fit, sizes = exponent(line, against, axis), sizes_along(line, against, axis)[0].mean("run")
        order = np.argsort(sizes.values)[np.sum(sizes.values <= 0) :]
        # Plain means, as in the fit, since the sizes hold the same luck.
        line, x = (
            line.isel({axis: order}).drop_vars("controls", errors="ignore"),
            sizes.values[order],
        )
        final = estimate(line, line["final_regret"])
        band = Band(final["value"], final["low"], final["high"])

    ax, powers = axes_for(ax), fit.to_dataframe().dropna(subset="exponent")
    remarks = {
        str(name): f": {row['exponent']:.2f}"
        + f" ± {row['high'] - row['exponent']:.2f}" * bool(np.isfinite(row["high"]))
        for name, row in powers.iterrows()
    }
    marker = None if against == "time" else "o"
    draw(ax, line, x, band, marker=marker, remarks=remarks, logarithmic=True)
    for name, power in powers["exponent"].items():
        fitted = _fitted(x, band.value.sel(predictor=name).values, power, against == "time")
        ax.plot(*fitted, ":", color=colours_of(line)[str(name)], linewidth=1.2)
    if legend := ax.get_legend():
        law = "$a + c\\,t^b$" if against == "time" else "$c\\,x^b$"
        legend.set_title(f"Exponent $b$ of the dotted fit, {law}")
        legend.get_title().set_fontsize("small")
    label = "Round" if against == "time" else capitalised(in_words(against))
    kind = "cumulative" if against == "time" else "final"
    ax.set(xscale="log", xlabel=label, ylabel=f"Mean {kind} regret")
    plain_ticks(ax.xaxis)
    return ax


def _fitted(x: Floats, y: Floats, power: float, has_start: bool) -> tuple[Floats, Floats]:
    """The curve of this `power` that is nearest to the points that it was fitted to."""
    if not has_start:
        logs = np.log(x)
        return x, np.exp(np.log(y).mean() + power * (logs - logs.mean()))
    x, y = (each[10 * x >= x.max()] for each in (x, y))
    shape = special.boxcox(x / x.max(), power)  # which is log x at a power of 0
    return x, np.polyval(np.polyfit(shape, y, 1), shape)
