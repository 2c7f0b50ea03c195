"""Several devices, and a real Dask cluster on the loopback address."""

import contextlib
import json
import subprocess
import sys
import time
from types import SimpleNamespace

import distributed
import jax
import pytest
import xarray as xr

import driftswarm as ds
from driftswarm.simulation.engine import Recording
from driftswarm.study import blocks, cluster, execution
from driftswarm.study.layout import Hardware, Layout, plan_layout
from driftswarm.study.workers import choose_devices

STUDY = ds.replace(
    ds.Study(steps=128, runs=48),
    {"swarm.size": 4, "environment.features": 2, "learner": "optax", "synthesis": {"hedge": {}}},
)
DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(autouse=True)
def many_legs(monkeypatch):
    monkeypatch.setattr(execution, "plan_layout", lambda *_: Layout(2, 2, stretches=1, workers=2))
    monkeypatch.setattr(blocks, "LEG_SECONDS", 0)


def test_every_device_is_used_unless_some_are_chosen(monkeypatch):
    used, play = set(), blocks.Block._pooled

    def noting(block, samples, *rest):
        used.update(samples.regret.devices())
        return play(block, samples, *rest)

    monkeypatch.setattr(blocks.Block, "_pooled", noting)
    first, second = jax.devices("cpu")
    everywhere = ds.run(STUDY, devices="cpu")
    assert used == {first, second}
    used.clear()
    xr.testing.assert_identical(ds.run(STUDY, devices=[second]), everywhere)
    assert used == {second}
    assert (choose_devices(None), choose_devices(1)) == (jax.devices(), jax.devices()[:1])
    with jax.default_device(second):
        assert choose_devices(None) == [second]


def test_pooling_on_the_device_as_a_gpu_does_changes_nothing(monkeypatch):
    on_the_host, pooled, gpu = ds.run(STUDY), blocks.Block._pooled, SimpleNamespace(platform="gpu")
    monkeypatch.setattr(blocks.Block, "_pooled", lambda *given: pooled(*given[:-1], gpu))
    xr.testing.assert_allclose(ds.run(STUDY), on_the_host, rtol=1e-10)


def test_blocks_fill_each_accelerator_within_its_memory():
    cards = Hardware("gpu", "card", memory=2**30, sharing=2, slots=8, lanes=4)
    few, many = (
        plan_layout(STUDY.simulation, Recording(1000), n, cards, 1, 1) for n in (400, 10**7)
    )
    assert (few.width, few.workers) == (100, 8)
    assert 2**28 < many.memory < 2**29


@pytest.mark.parametrize("devices", ["abacus", 0, 3, [], ["cpu"], True])
def test_a_bad_choice_of_devices_is_refused(devices):
    with pytest.raises(ds.StudyError, match="devices = "):
        ds.run(STUDY, devices=devices)


@contextlib.contextmanager
def process(arguments, folder):
    with subprocess.Popen(arguments, cwd=folder, stderr=subprocess.DEVNULL) as started:
        try:
            yield started
        finally:
            started.kill()


def test_a_cluster_gives_the_local_result_though_a_worker_dies(tmp_path, monkeypatch):
    card = tmp_path / "scheduler.json"
    with contextlib.ExitStack() as stack:
        arguments = [*DASK, "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", card]
        scheduler = stack.enter_context(process(arguments, tmp_path))
        while not (card.exists() and card.read_text().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.05)
        address = json.loads(card.read_text())["address"]
        arguments = [*DASK, "worker", address, *LOOPBACK, "--nthreads", "1", "--no-nanny"]
        doomed, _ = (stack.enter_context(process(arguments, tmp_path)) for _ in range(2))
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=120)

        def kill_midway(done, total):
            if done > total / 4:
                doomed.kill()

        with cluster.joined(address, None) as workers:
            assert workers.slots() == 2
            results = execution.Job(STUDY, workers).compute(kill_midway)
        assert doomed.wait() == -9
        xr.testing.assert_identical(results, ds.run(STUDY))

        for library in (ds, jax):
            with monkeypatch.context() as patch:
                patch.setattr(library, "__version__", "0.0")
                with pytest.raises(ds.StudyError, match=rf"has {library.__name__} .*, not 0\.0"):
                    ds.run(STUDY, out=tmp_path / "out", scheduler=client)
        assert not (tmp_path / "out").exists()
