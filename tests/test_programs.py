"""A sweep over many shapes compiles each once, and holds only a few."""

import collections
import subprocess
import sys
import weakref

import numpy as np
import pytest

import driftswarm as ds
from driftswarm.simulation.trajectory import AGES, PARTS
from driftswarm.study.execution import blocks, compiled, workers
from driftswarm.study.execution.programs import Samples
from driftswarm.worlds.controls import CONTROLS
from tests.helpers import ROOT
from tests.studies import TINY

pytestmark = pytest.mark.usefixtures("one_device", "short_slices")


@pytest.fixture
def stand_in(monkeypatch):
    """Programs that cost nothing, and give each run its swarm's size as its regret."""

    class StandIn:
        made, alive, most_alive, state_bytes = collections.Counter(), weakref.WeakSet(), 0, 0

        def __init__(self, subgrid, *_):
            self.size, self.rows = subgrid.simulation.swarm.size, (4, len(subgrid.points))
            self.marks = len(subgrid.recording.marks)
            self.made[self.size] += 1
            self.alive.add(self)
            StandIn.most_alive = max(self.most_alive, len(self.alive))

        arguments = start = advance = saved = staticmethod(lambda *_: ())

        def restored(self, *_):
            return True

        def finish(self, *_):
            shapes = [(3, 128), (3, len(PARTS)), (3, len(AGES)), (len(AGES),)]
            common = (np.full(self.rows + shape, self.size) for shape in shapes)
            series = {"mutation_variance": np.ones((*self.rows, 128))}
            return Samples(
                *common,
                {"win_rate": np.ones(self.rows)},
                series,
                np.ones((*self.rows, len(CONTROLS))),
                {"changes": np.ones(self.rows)},
                np.ones((*self.rows, 3, self.marks)),
            )

    monkeypatch.setattr(compiled, "Compiled", StandIn)
    monkeypatch.setattr(blocks, "PROGRAMS", compiled.ProgramCache())
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    return StandIn


@pytest.mark.parametrize("runs", [4, 12])
def test_each_of_many_shapes_is_compiled_once_and_released(stand_in, runs):
    # The first axis takes two subgrids, so those of one shape lie far apart in the grid.
    sweep = {"environment.noise": np.linspace(0, 1, 17), "swarm.size": range(1, 21)}
    results = ds.run(ds.replace(TINY, {"steps": 128, "runs": runs, "sweep": sweep}))
    assert stand_in.made == dict.fromkeys(range(1, 21), 1)
    assert stand_in.most_alive <= 8
    assert (results["regret"] == results["swarm.size"]).all()
    assert (results["final_regret"] == results["swarm.size"]).all()


def test_a_study_of_a_few_shapes_runs_again_without_compiling(stand_in):
    study = ds.replace(TINY, {"steps": 128, "runs": 4, "sweep": {"swarm.size": range(1, 9)}})
    for _ in range(2):
        ds.run(study)
    assert stand_in.made == dict.fromkeys(range(1, 9), 1)


MEASURED = """
import os, pathlib, re, driftswarm as ds
from tests.studies import TINY
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
def proc(name): return pathlib.Path("/proc/self", name).read_text()
def sizes(*ends): return ds.replace(TINY, {"sweep": {"swarm.size": range(*ends)}})
ds.run(sizes(1, 2))
one = proc("maps").count("\\n")
ds.run(sizes(2, 3))
two = proc("maps").count("\\n")
estimate = ds.dry_run(sizes(3, 17)).memory
ds.run(sizes(3, 17))
peak = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", proc("status"))[1])
print((proc("maps").count("\\n") - one) / (two - one), peak / estimate)
"""


@pytest.mark.extended
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_maps_stay_few_and_the_estimate_of_memory_holds():
    printed = subprocess.check_output([sys.executable, "-c", MEASURED], cwd=ROOT, text=True)
    programs_held, share_of_estimate = map(float, printed.split())
    assert programs_held < 8
    assert 0.5 < share_of_estimate <= 1
