"""What every figure shares."""

from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullFormatter

FIGURE_SIZE = (7.2, 4.2)
# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933")


def colours_for(lines: int) -> list[Any]:
    """A colour for each of so many `lines`, from a larger palette if ours has too few."""
    palette = COLOURS if lines <= len(COLOURS) else mpl.color_sequences["tab20"]
    return [palette[line % len(palette)] for line in range(lines)]


def axes_for(ax: Axes | None, size: tuple[float, float] = FIGURE_SIZE) -> Axes:
    """The caller's axes, or new ones."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # noqa: PLC0415  (it picks a backend, which a report must not)

    return pyplot.figure(figsize=size, layout="constrained").add_subplot()


def tidy(ax: Axes, title: str = "") -> None:
    """The look that all figures share."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25, linewidth=0.5)
    ax.set_title(title, loc="left", fontsize="medium")


def literal(text: str) -> str:
    """Matplotlib would read text between dollar signs as mathematics."""
    return text.replace("$", r"\$")


def plain_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers, which read better than powers, if they can."""
    low, high = axis.get_view_interval()
    if low >= 1e-3 and high <= 1e6:
        steps = (1,) if high > 300 * low else (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 5, 7)
        axis.set(major_locator=LogLocator(subs=steps), minor_formatter=NullFormatter())
        axis.set_major_formatter("{x:,g}")
