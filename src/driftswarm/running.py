"""`run`: a study from its settings to its stored results and report."""

import os

import xarray as xr
from rich import progress as bars
from rich.console import Console

from driftswarm.core.errors import StudyError
from driftswarm.core.validation import validate
from driftswarm.study.execution import Job
from driftswarm.study.folder import Folder
from driftswarm.study.study import Study


def run(
    study: Study, out: str | os.PathLike[str] | None = None, *, progress: bool = False
) -> xr.Dataset:
    """Run a study on every CPU core, or on the default accelerator.

    Args:
        study: What to run.
        out: A folder for `results.nc`, `summary.csv`, `report.html` and the figures. If it already
            holds this study, the stored results are returned.
        progress: Show a bar with the time left, on standard error.

    Returns:
        The results, laid out as `docs/results.md` describes.

    Raises:
        StudyError: The study is invalid or too big, or `out` holds something that it would
            overwrite. This comes before anything compiles.
    """
    if not isinstance(study, Study):
        raise StudyError(
            f"run takes a Study, not a {type(study).__name__}. "
            "Use load_study(path) or Study(simulation=...)."
        )
    validate(study)
    job = Job(study)
    if out is None:
        return _compute(job, progress)

    from driftswarm.report.files import file_names, render  # noqa: PLC0415  (matplotlib is slow)

    folder, names = Folder(out), file_names(study.sweep)
    results = folder.finished(study, names)  # before the claim, so that a refusal leaves no trace
    if results is not None and folder.is_drawn(names):
        return results
    with folder.claimed():
        results = folder.finished(study, names)
        if results is None:
            results = _compute(job, progress)
            folder.store(results, names)
        folder.write(render(results))
    return results


def _compute(job: Job, show_progress: bool) -> xr.Dataset:
    columns = ("{task.description}", bars.BarColumn(), bars.TaskProgressColumn())
    clocks = (bars.TimeElapsedColumn(), "elapsed,", bars.TimeRemainingColumn(), "left")
    console = Console(stderr=True)
    with bars.Progress(*columns, *clocks, console=console, disable=not show_progress) as bar:
        task = bar.add_task("Compiling", total=job.rounds)
        return job.compute(lambda rounds: bar.update(task, advance=rounds, description="Running"))
