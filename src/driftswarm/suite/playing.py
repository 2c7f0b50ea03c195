"""Playing the suite."""

import contextlib
import json
import os
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple

import xarray as xr

from driftswarm.backend.compiler import single_threaded_blas
from driftswarm.core.component import Count, NamedParts
from driftswarm.core.errors import StudyError, bad_value, suggest
from driftswarm.core.host import usable_cores
from driftswarm.core.paths import set_paths
from driftswarm.core.validation import Checker, check_field, validate
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.swarm.swarm import MEMBER_ENTRIES, Swarm
from driftswarm.report.terminal import progress_bar
from driftswarm.running import run_into
from driftswarm.simulation.simulate import MOST_RUNS
from driftswarm.study.execution.costs import estimate_costs
from driftswarm.study.execution.job import Job
from driftswarm.study.execution.workers import Devices, LocalWorkers
from driftswarm.study.results.choices import picks_of
from driftswarm.study.results.folder import Folder
from driftswarm.study.results.identity import identity, versions
from driftswarm.study.study import Study
from driftswarm.suite.rivals import RIVALS, SWARM, Entrant
from driftswarm.suite.scorecard import Scorecard, scorecard
from driftswarm.suite.worlds import RUNS, WORLDS, entered, of_entrant, of_rivals, picked, refusal

_USUAL_WORLD = "jumps"
_MOST_AT_ONCE = 4  # studies, so that one compiles while another is traced


class _Match(NamedTuple):
    """A study in one world, and the scorecard's name for each line of it that counts."""

    world: str
    label: str
    study: Study
    names: dict[str, str]


def run(
    learners: Mapping[str, Predictor] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    choose: Mapping[str, Any] | None = None,
    runs: int = RUNS,
    worlds: Iterable[str] | None = None,
    rivals: Iterable[str] | None = None,
    devices: Devices = None,
    progress: bool = False,
) -> Scorecard:
    """Play your learners against the tuned rivals and both swarms, in every standard world.

    All see the same runs, so every comparison is paired. A predictor sits out any world that it
    does not apply to, and the scorecard says why.

    Args:
        learners: Your own predictors, by name. With none, only ours play.
        out: A folder for the scorecard's table, figure and page, and for each world's studies.
            Whatever it holds is not computed again, so after a change to your learner only that is
            played, and more `runs` add to those that are there.
        choose: Grids on which to tune your learners as the rivals are tuned, by paths that begin
            with a learner's name, such as `{"mine.rate": [0.01, 0.1, 1.0]}`.
        runs: The number of scored runs in each world, at least 2.
        worlds: The names of the worlds to play, by default all.
        rivals: The names of the rivals to play, by default all. `erm` and `sgd` are added for the
            swarm, or if a world would have no rival.
        devices: As for `driftswarm.run`.
        progress: Show a bar, on standard error.

    Returns:
        The `Scorecard`.

    Raises:
        StudyError: A name or a setting is bad, a learner uses hindsight or applies to no world, or
            `out` holds more runs than `runs`.

    Examples:
        >>> import driftswarm as ds
        >>> idle = {"idle": ds.Optax(learning_rate=0)}
        >>> card = ds.suite.run(idle, runs=8, worlds=["stationary"], rivals=["erm"])
        >>> card.results["rank"].sel(world="stationary").to_series().to_dict()
        {'idle': 2.0, 'erm': 1.0}
    """
    check_field(Checker(), "runs", runs, Count(2, MOST_RUNS))
    worlds = picked("worlds", worlds, [*WORLDS])
    rivals = entered(rivals, worlds)
    entrants = _entrants({} if learners is None else learners, {} if choose is None else choose)
    matches, refusals = _matches(worlds, rivals, entrants, runs)
    workers, folder = LocalWorkers(devices), None if out is None else Folder(out)
    with folder.claimed() if folder else contextlib.nullcontext(), progress_bar(progress) as shown:
        played = _played(matches, workers, folder, shown)
        seconds = _seconds_per_round(matches, played, workers, folder)
        results = [
            (match.world, found.sel(predictor=[*match.names]), match.names)
            for match, found in zip(matches, played, strict=True)
        ]
        card = scorecard(results, [*entrants, *RIVALS, SWARM], [*entrants], refusals, seconds)
        if folder:
            folder.write(card.files())
    return card


def _entrants(learners: Mapping[str, Predictor], choose: Mapping[str, Any]) -> dict[str, Entrant]:
    checker = Checker()
    learners = dict(learners) if isinstance(learners, Mapping) else learners
    check_field(checker, "learners", learners, NamedParts(Predictor))
    checker.require(isinstance(choose, Mapping), "choose", choose, "is not a dict of grids.")
    entrants = {name: Entrant(each, {}) for name, each in learners.items()}
    for name, each in learners.items():
        is_free = name not in (*RIVALS, SWARM, *MEMBER_ENTRIES)
        checker.require(is_free, "learners", name, "is a name in use. Choose another.")
        checker.require(not each.hindsight, "learners", name, "uses hindsight, so it cannot win.")
    for path, grid in choose.items():
        name, _, inner = str(path).removeprefix("baselines.").partition(".")
        if name not in entrants or not inner:
            fix = f"Begin with its name, as in mine.rate. {suggest(name, entrants)}"
            raise bad_value("choose", path, f"is not a setting of one of your learners. {fix}")
        entrants[name].grids[inner] = grid
    return entrants


def _matches(
    worlds: list[str], rivals: list[str], entrants: Mapping[str, Entrant], runs: int
) -> tuple[list[_Match], dict[tuple[str, str], str]]:
    """The studies to play, and by world and predictor the reasons for sitting one out."""
    matches, refusals = [], dict[tuple[str, str], str]()
    for name, entrant in entrants.items():  # first, so that a fault in them shows at once
        reasons = {world: refusal(world, entrant.predictor, traces=True) for world in worlds}
        if all(reasons.values()):
            raise StudyError(f"{name} applies to none of the worlds: {reasons[worlds[0]]}.")
        refusals |= {(world, name): why for world, why in reasons.items() if why}
        for world in (world for world, why in reasons.items() if not why):
            matches.append(
                _Match(world, "yours", of_entrant(world, name, entrant, runs), {name: name})
            )
            validate(matches[-1].study)
    for world in worlds:
        study, base, reasons = of_rivals(world, rivals, runs)
        refusals |= {(world, name): why for name, why in reasons.items()}
        names = {name: name for name in (*study.simulation.baselines, *study.simulation.synthesis)}
        names |= {"base": base} if study.simulation.learner else {}
        matches.append(_Match(world, "rivals", study, names))
    return sorted(matches, key=lambda match: worlds.index(match.world)), refusals


def _played(
    matches: list[_Match], workers: LocalWorkers, folder: Folder | None, shown: Any
) -> list[xr.Dataset]:
    stop = threading.Event()

    def heard(_done: int, _total: int) -> None:
        if stop.is_set():
            raise CancelledError

    def play(match: _Match) -> xr.Dataset:
        heard(0, 0)
        job = Job(match.study, workers)
        if folder is None:
            return job.compute(heard)
        own = Folder(folder.path / match.world / f"{match.label}-{identity(job.described)[:12]}")
        return run_into(own, job, lambda: contextlib.nullcontext(heard), draws=False)

    with single_threaded_blas(), ThreadPoolExecutor(min(usable_cores(), _MOST_AT_ONCE)) as pool:
        try:
            futures = [pool.submit(play, match) for match in matches]
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                shown(done, len(matches) + 1)  # the last step is the timing
        finally:
            stop.set()
    return [future.result() for future in futures]


def _seconds_per_round(
    matches: list[_Match], played: list[xr.Dataset], workers: LocalWorkers, folder: Folder | None
) -> dict[str, float]:
    """Each predictor alone, at its chosen settings, in the usual world or else its first."""
    seconds, file = dict[str, float](), folder and folder.own / "seconds.json"
    stored = json.loads(file.read_bytes()) if file and file.exists() else {}
    pairs = zip(matches, played, strict=True)
    for match, results in sorted(pairs, key=lambda pair: pair[0].world != _USUAL_WORLD):
        contest = match.study.contest
        (point,) = contest.grid(picks_of(results, contest.grids)).points
        for line, name in match.names.items():
            if name in seconds:
                continue
            predictor = point.baselines.get(line, point.learner)
            if line in point.synthesis and isinstance(point.swarm, Swarm):
                predictor = point.swarm.with_fields({"learner": point.learner})
            alone = set_paths(
                point, {"learner": None, "baselines": {name: predictor}, "scores": {}}
            )
            job = Job(Study(simulation=alone, steps=match.study.steps, runs=RUNS), workers)
            key = f"{identity(job.described)} {workers.hardware.kind} {versions()}"
            if key not in stored:
                stored[key] = estimate_costs(job).seconds / (RUNS * match.study.steps)
                if folder and file:
                    folder.replace(file, json.dumps(stored).encode())
            seconds[name] = stored[key]
    return seconds
