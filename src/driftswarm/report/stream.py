"""The files of a replay: its tables, figures and page."""

from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from driftswarm.judging.result import Replay
from driftswarm.report.files import FORMATS, PAGE, TABLE, TEMPLATES, as_csv, save_figure
from driftswarm.report.stream_figures import advantage, coefficients, coverage, intervals, loss
from driftswarm.report.style import FIGURE_SIZE

PREDICTIONS, SERIES = "predictions.csv", "series.csv"
_MOST_ROWS = 50
_OF_INTERVALS = {
    "intervals": ("The last rows, with auto and its interval.", intervals),
    "coverage": ("How often the target lay within its interval.", coverage),
}
_CHARTS: dict[str, tuple[str, Callable[..., Axes]]] = {
    **_OF_INTERVALS,
    "loss": ("Loss over time.", loss),
    "advantage": ("Loss saved against the best baseline: a rising line is winning.", advantage),
    "coefficients": ("The filter swarm's coefficients.", coefficients),
}
FILE_NAMES = [
    TABLE,
    PREDICTIONS,
    SERIES,
    PAGE,
    *(f"{name}.{form}" for name in _CHARTS for form in FORMATS),
]


def render(replay: Replay) -> dict[str, bytes]:
    """Each file's name and content."""
    files, figures = (
        {TABLE: as_csv(replay.summary), PREDICTIONS: as_csv(replay.predictions, is_long=True)},
        [],
    )
    files |= {} if replay.series is None else {SERIES: as_csv(replay.series)}
    for name, (caption, draw) in _CHARTS.items():
        if replay.coverage is None and name in _OF_INTERVALS:
            continue
        figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
        draw(replay, figure.add_subplot())
        figures.append((caption, save_figure(figure, name, files)))
    page = TEMPLATES.get_template("stream.html").render(
        replay=replay, figures=figures, most=_MOST_ROWS
    )
    return files | {PAGE: page.encode()}
