"""`run`: a study from its settings to its stored results and report."""

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import xarray as xr

from driftswarm.core.errors import StudyError
from driftswarm.core.validation import validate
from driftswarm.report.terminal import progress_bar
from driftswarm.study.execution import cluster
from driftswarm.study.execution.checkpoints import Checkpoints
from driftswarm.study.execution.costs import Costs, estimate_costs
from driftswarm.study.execution.engine import Played
from driftswarm.study.execution.job import Job
from driftswarm.study.execution.workers import Devices, LocalWorkers
from driftswarm.study.results.dataset import reference_of, sweep_axes
from driftswarm.study.results.folder import ELSEWHERE, Folder
from driftswarm.study.results.identity import difference
from driftswarm.study.results.netcdf import encoded
from driftswarm.study.study import Study


def run(
    study: Study,
    out: str | os.PathLike[str] | None = None,
    *,
    devices: Devices = None,
    scheduler: Any = None,
    progress: bool = False,
) -> xr.Dataset:
    """Run a study on every CPU core, every local accelerator, or a Dask cluster.

    It plays every run at every grid point, and gathers the results for `summary`, `compare` and
    the figures of `plot`.

    Args:
        study: What to run.
        out: A folder for `results.nc`, the tables, `report.html` and the figures. Work is stored
            there as it is done, and whatever it holds of this study is not computed again.
        devices: A platform such as "cpu", a number of devices, or some of `jax.local_devices()`.
        scheduler: The address of a Dask scheduler, or a `distributed.Client`.
        progress: Show a bar with the time left, on standard error.

    Returns:
        An xarray dataset, laid out as `docs/results.md` describes. Its `regret` is the mean by
        predictor and time, and its `final_regret` has each predictor's for each run. Each axis of
        the sweep adds a dimension, named by its path.

    Raises:
        StudyError: The study is invalid or too big, a worker has other versions, its results
            could not be stored, or `out` holds something that would be lost. This comes
            before anything compiles.

    Examples:
        Every input and target is 1, and both learners start from 0. The slow one halves its error
        in each round, so its losses are 1, 1/4 and 1/16. The fast one's are 1, 0 and 0.

        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1.0]] * 3, y=[1.0] * 3)
        >>> rivals = {"slow": ds.Optax(learning_rate=0.25), "fast": ds.Optax(learning_rate=0.5)}
        >>> simulation = ds.Simulation(environment=world, learner=None, baselines=rivals)
        >>> results = ds.run(ds.Study(simulation=simulation, steps=3, runs=1))
        >>> results["regret"].sel(predictor="slow").values.tolist()
        [1.0, 1.25, 1.3125]
    """
    with _job(study, devices, scheduler) as job:
        if out is not None:
            return run_into(Folder(out), job, functools.partial(progress_bar, progress))
        with progress_bar(progress) as played:
            return job.compute(played)


def dry_run(study: Study, *, devices: Devices = None, scheduler: Any = None) -> Costs:
    """Estimate the memory and time that `run` would need for a study, from a short trial.

    It compiles up to three of the largest programs and times each for about half a second. Nothing
    is stored.

    Args:
        study: What would be run.
        devices: As for `run`.
        scheduler: As for `run`.

    Returns:
        A named tuple that prints as a summary. The study's size is in `points`, `runs`, `steps`,
        `member_steps`, `programs`, and the `settings` that `choose` tries.
        The estimates are `memory` and `stored`, in bytes, and
        `compile_seconds` and `seconds`.

    Raises:
        StudyError: `run` would refuse the study, or could not store its results.

    Examples:
        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1.0]] * 3, y=[1.0] * 3)
        >>> rivals = {"slow": ds.Optax(learning_rate=0.25), "fast": ds.Optax(learning_rate=0.5)}
        >>> simulation = ds.Simulation(environment=world, learner=None, baselines=rivals)
        >>> costs = ds.dry_run(ds.Study(simulation=simulation, steps=3, runs=1))
        >>> costs.points, costs.member_steps, costs.programs
        (1, 3, 1)
    """
    with _job(study, devices, scheduler) as job:
        _check_storable(job)
        return estimate_costs(job)


@contextlib.contextmanager
def _job(study: Study, devices: Devices, scheduler: Any) -> Iterator[Job]:
    if not isinstance(study, Study):
        raise StudyError(
            f"run takes a Study, not a {type(study).__name__}. "
            "Use load_study(path) or Study(simulation=...)."
        )
    validate(study)
    if scheduler is None:
        yield Job(study, LocalWorkers(devices))
    else:
        with cluster.joined(scheduler, devices) as workers:
            yield Job(study, workers)


def run_into(
    folder: Folder,
    job: Job,
    progress: Callable[[], contextlib.AbstractContextManager[Played]],
    draws: bool = True,
) -> xr.Dataset:
    """Compute and store whatever `folder` lacks: the results, and the report if it `draws`."""
    from driftswarm.report.files import file_names, render  # noqa: PLC0415  (matplotlib is slow)

    names, runs = file_names(job.described), job.study.runs

    def inspect() -> tuple[xr.Dataset | None, Checkpoints, bool]:
        earlier = folder.earlier(job.described, runs, names)
        checkpoints = Checkpoints(folder, job.described)
        checkpoints.check(runs)
        if earlier is None:
            return None, checkpoints, False
        is_as_asked = reference_of(earlier) == reference_of(job.placeholder())
        enough = job.runs_wanted(job.outcome_of(earlier)) == earlier.sizes["run"]
        if not (enough and is_as_asked) and (found := difference(earlier.attrs, job.described)):
            raise StudyError(f"The study in {folder.path} cannot go on: {found}. {ELSEWHERE}")
        return earlier, checkpoints, enough and is_as_asked

    results, _, finished = inspect()  # before the claim, so that a refusal leaves no trace
    if results is not None and finished and (not draws or folder.is_drawn(names)):
        return results
    if results is None and draws:
        _check_storable(job)
    with folder.claimed():
        results, checkpoints, finished = inspect()  # another run may have ended in between
        if results is None or not finished:
            with progress() as played:
                results = job.compute(played, checkpoints, results)
            folder.store(results, names)
        checkpoints.clear()
        folder.write(render(results) if draws else {})
    return results


def _check_storable(job: Job) -> None:
    """Try the real writers on made-up results, so that nothing fails after the work is done."""
    from driftswarm.report.files import render  # noqa: PLC0415  (matplotlib is slow)

    results = job.placeholder()
    axes = sweep_axes(results)
    labels = [*axes, *(each for name in ("predictor", *axes) for each in results[name].values)]
    try:
        with warnings.catch_warnings(action="ignore"):
            encoded(results)
            # Drawing takes seconds, and letters and digits cannot trouble it.
            if not all(re.fullmatch(r"[\w .+-]*", str(label), re.ASCII) for label in labels):
                render(results)
    except Exception as error:  # whatever the libraries raise
        cause = " ".join(str(error).split()).rstrip(".")
        raise StudyError(
            f"The results could not be stored: {cause}. Change that name or value in the study."
        ) from error
