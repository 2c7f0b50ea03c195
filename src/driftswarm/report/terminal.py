"""What the command line shows: progress, and the summary."""

import contextlib
import sys
import textwrap
from collections.abc import Callable, Iterator

import numpy as np
import xarray as xr
from rich import progress as bars
from rich.cells import cell_len
from rich.console import Console

from driftswarm.report.verdict import featured_point, verdict
from driftswarm.report.wording import HINDSIGHT, columns, headline, sections

# The table of a larger sweep shows only the point that the verdict quotes, so as to fit one screen.
_MOST_LINES, _WIDTH = 14, 80


def print_summary(results: xr.Dataset) -> None:
    """Print the table and the verdict to standard output."""
    # Names are the user's text, not markup; and a pipe has no width to cut numbers down to.
    width = None if sys.stdout.isatty() else 10_000
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    parts = sections(results)
    if sum(1 + len(part.rows) for part in parts) > _MOST_LINES and len(parts) > 1:
        point = featured_point(results)
        place = np.ravel_multi_index([*point.values()], [results.sizes[axis] for axis in point])
        parts = sections(results, only=int(place))
    rows = [columns(results), *(row for part in parts for row in part.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def print_row(row: tuple[str, ...], style: str | None = None) -> None:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        numbers = (gap + cell for gap, cell in zip(gaps[1:-1], row[1:-1], strict=True))
        line = "  ".join(["", row[0] + gaps[0], *numbers, row[-1]])
        console.print(line.rstrip(), style=style, soft_wrap=True)

    console.print(textwrap.fill(headline(results), _WIDTH), end="\n\n")
    print_row(rows[0], "bold")
    for part in parts:
        if part.title:
            console.print(part.title, style="bold")
        for row in part.rows:
            print_row(row, "dim" if "hindsight" in row[-1] else None)
    console.print(HINDSIGHT if results["hindsight"].any() else "", style="dim")
    for sentence in verdict(results):
        console.print(sentence, style="bold")


@contextlib.contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error, and a function that hears how much is done out of how much."""
    parts = ("{task.description}", bars.BarColumn(), bars.TaskProgressColumn())
    clocks = (bars.TimeElapsedColumn(), "elapsed,", bars.TimeRemainingColumn(), "left")
    with bars.Progress(*parts, *clocks, console=Console(stderr=True), disable=not shown) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda done, total: bar.update(
            task, completed=done, total=total, description="Running" if done else "Compiling"
        )
