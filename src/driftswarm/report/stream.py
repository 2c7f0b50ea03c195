"""The files of a replay: its tables, figures and page."""

from matplotlib.figure import Figure

from driftswarm.report.files import FORMATS, PAGE, TABLE, TEMPLATES, as_csv, save_figure
from driftswarm.report.stream_figures import advantage, coefficients, loss
from driftswarm.report.style import FIGURE_SIZE
from driftswarm.streams.result import Replay

PREDICTIONS = "predictions.csv"
_CHARTS = {
    "loss": ("Loss over time.", loss),
    "advantage": ("Loss saved against the best baseline: a rising line is winning.", advantage),
    "coefficients": ("The filter swarm's coefficients.", coefficients),
}
FILE_NAMES = [TABLE, PREDICTIONS, PAGE, *(f"{name}.{form}" for name in _CHARTS for form in FORMATS)]


def render(replay: Replay) -> dict[str, bytes]:
    """Each file's name and content."""
    files, figures = (
        {TABLE: as_csv(replay.summary), PREDICTIONS: as_csv(replay.predictions, is_long=True)},
        [],
    )
    for name, (caption, draw) in _CHARTS.items():
        figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
        draw(replay, figure.add_subplot())
        figures.append((caption, save_figure(figure, name, files)))
    page = TEMPLATES.get_template("stream.html").render(replay=replay, figures=figures)
    return files | {PAGE: page.encode()}
