"""Several devices, and a real Dask cluster on the loopback address."""

import contextlib
import json
import subprocess
import sys
import time
from types import SimpleNamespace

import distributed
import jax
import numpy as np
import optax
import pytest
import xarray as xr

import driftswarm as ds
from driftswarm.simulation.loop import Recording
from driftswarm.study.execution import blocks, cluster, job
from driftswarm.study.execution.layout import Hardware, plan_layout
from driftswarm.study.execution.workers import choose_devices
from tests.studies import LIGHT, LIGHT_FILE

pytestmark = pytest.mark.usefixtures("short_slices")
DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def test_every_device_is_used_unless_some_are_chosen(monkeypatch):
    used, play = set(), blocks.Block._pooled

    def noting(block, samples, *rest):
        used.update(samples.regret.devices())
        return play(block, samples, *rest)

    monkeypatch.setattr(blocks.Block, "_pooled", noting)
    first, second = jax.devices("cpu")
    everywhere = ds.run(LIGHT, devices="cpu")
    assert used == {first, second}
    used.clear()
    xr.testing.assert_identical(ds.run(LIGHT, devices=[second]), everywhere)
    assert used == {second}
    assert (choose_devices(None), choose_devices(1)) == (jax.devices(), jax.devices()[:1])
    with jax.default_device(second):
        assert choose_devices(None) == [second]


@pytest.mark.usefixtures("one_device")
def test_pooling_on_the_device_as_a_gpu_does_changes_nothing(monkeypatch):
    on_the_host, pooled, gpu = ds.run(LIGHT), blocks.Block._pooled, SimpleNamespace(platform="gpu")
    monkeypatch.setattr(blocks.Block, "_pooled", lambda *given: pooled(*given[:-1], gpu))
    xr.testing.assert_allclose(ds.run(LIGHT), on_the_host, rtol=1e-10)


def test_blocks_fill_each_accelerator_within_its_memory():
    cards = Hardware("gpu", "card", memory=2**30, sharing=2, slots=8, lanes=4)
    few, many = (
        plan_layout(LIGHT.simulation, Recording(1000), n, cards, 1, 1) for n in (400, 10**7)
    )
    assert (few.width, few.workers) == (100, 8)
    assert 2**28 < many.memory < 2**29


@pytest.mark.parametrize("devices", ["abacus", 0, 3, [], ["cpu"], True])
def test_a_bad_choice_of_devices_is_refused(devices):
    with pytest.raises(ds.StudyError, match="devices = "):
        ds.run(LIGHT, devices=devices)


def client_with(*answers):
    """A client whose workers give these answers, one table for each time that they are asked."""
    remaining = iter(answers)
    return SimpleNamespace(run=lambda *_, **__: next(remaining))


def test_a_worker_that_dies_as_the_study_connects_is_left_out():
    offer = Hardware("cpu", "cpu", memory=2**30, sharing=1, slots=3, lanes=3)
    dead = {"a": distributed.comm.CommClosedError("closed"), "b": OSError("Timed out")}
    assert cluster.Cluster(client_with(dead | {"c": offer}), None).slots() == 3
    assert cluster.Cluster(client_with(dead, {}, {"c": offer}), None).slots() == 3
    with pytest.raises(ds.StudyError, match="at d is refused: No module"):
        cluster.Cluster(client_with({"c": offer, "d": ImportError("No module")}), None)


@contextlib.contextmanager
def process(arguments, folder, stderr=subprocess.DEVNULL):
    with subprocess.Popen(arguments, cwd=folder, stderr=stderr, text=True) as started:
        try:
            yield started
        finally:
            started.kill()


@pytest.fixture
def dask(tmp_path):
    """A scheduler, a client, and a way to add a worker."""
    card = tmp_path / "scheduler.json"
    with contextlib.ExitStack() as stack:
        arguments = [*DASK, "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", card]
        scheduler = stack.enter_context(process(arguments, tmp_path))
        while not (card.exists() and card.read_text().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.05)
        address = json.loads(card.read_text())["address"]
        arguments = [*DASK, "worker", address, *LOOPBACK, "--nthreads", "1", "--no-nanny"]
        yield SimpleNamespace(
            scheduler=scheduler,
            address=address,
            connect=lambda: stack.enter_context(distributed.Client(address, set_as_default=False)),
            add_worker=lambda: stack.enter_context(process(arguments, tmp_path)),
        )


@pytest.mark.extended
def test_a_large_state_stays_on_its_worker_until_it_is_time_to_store_it(dask, monkeypatch):
    dask.add_worker()
    monkeypatch.setattr(cluster, "_MOST_BYTES_SENT", 0)
    with cluster.joined(dask.address, None) as workers, workers.pool(1) as submit:
        block = job.Job(LIGHT, workers).engine.block(0, range(4))
        half = submit(block, blocks.BlockState(), 0).result()
        assert half.chunk == 1
        assert not isinstance(half.batch, tuple)
        monkeypatch.setattr(cluster, "_FETCHED_BYTES_PER_SECOND", 1e-9)
        assert workers.storable(half) is None
        monkeypatch.setattr(cluster, "_FETCHED_BYTES_PER_SECOND", 1e12)
        ends = [submit(block, each, 0).result() for each in (half, workers.storable(half))]
    for end in ends:
        np.testing.assert_array_equal(end.outcome.final_regret, ends[0].outcome.final_regret)
        assert block.is_finished(end)


@pytest.mark.extended
@pytest.mark.parametrize("most_bytes", [2**20, 0])
def test_a_cluster_gives_the_local_result_though_a_worker_dies(
    dask, tmp_path, monkeypatch, most_bytes
):
    monkeypatch.setattr(cluster, "_MOST_BYTES_SENT", most_bytes)
    doomed, _, client = dask.add_worker(), dask.add_worker(), dask.connect()
    client.wait_for_workers(2, timeout=120)

    def kill_midway(done, total):
        if done > total / 4:
            doomed.kill()

    with cluster.joined(dask.address, None) as workers:
        assert workers.slots() == 2
        results = job.Job(LIGHT, workers).compute(kill_midway)
    assert doomed.wait() == -9
    xr.testing.assert_identical(results, ds.run(LIGHT))

    for library in (ds, jax):
        with monkeypatch.context() as patch:
            patch.setattr(library, "__version__", "0.0")
            with pytest.raises(ds.StudyError, match=rf"has {library.__name__} .*, not 0\.0"):
                ds.run(LIGHT, out=tmp_path / "out", scheduler=client)
    assert not (tmp_path / "out").exists()


@pytest.mark.extended
@pytest.mark.usefixtures("one_device")
def test_a_worker_compiles_a_users_code_once_and_again_when_it_changes(dask):
    dask.add_worker()
    client, table = dask.connect(), np.full(512, 0.1)
    client.wait_for_workers(1, timeout=120)

    def listen(dask_worker):
        heard = dask_worker.heard = []
        jax.monitoring.register_event_duration_secs_listener(
            lambda event, _seconds, fun_name="", **_: heard.append(f"{event} {fun_name}")
        )

    def compilations(dask_worker):
        return sum("backend_compile" in each and "finish" in each for each in dask_worker.heard)

    client.run(listen)
    optimizer = optax.sgd(lambda step: jax.numpy.asarray(table)[step])
    study = ds.replace(LIGHT, {"learner.optimizer": optimizer})
    first = ds.run(study, scheduler=client)
    xr.testing.assert_identical(ds.run(study, scheduler=client), first)
    table /= 10
    changed = ds.run(study, scheduler=client).drop_vars("yours")
    xr.testing.assert_allclose(changed, ds.run(LIGHT), rtol=1e-3)
    assert list(client.run(compilations).values()) == [2]


@pytest.mark.extended
def test_a_dead_scheduler_gives_one_line(dask, tmp_path):
    dask.add_worker()
    (tmp_path / "study.toml").write_text(f"steps = 1_000_000\nruns = 10_000\n{LIGHT_FILE}")
    script = "from driftswarm import cli; from driftswarm.study.execution import cluster;"
    arguments = [sys.executable, "-c", f"{script} cluster._CONNECT_SECONDS = 2; cli.main()"]
    arguments += ["run", "study.toml", "--scheduler", dask.address]
    with process(arguments, tmp_path, subprocess.PIPE) as command:
        while not list(tmp_path.glob("results/.driftswarm/blocks-*")):
            assert command.poll() is None
            time.sleep(0.05)
        dask.scheduler.kill()
        *bars, error = command.communicate(timeout=60)[1].splitlines()
    assert len(bars) == 1, bars
    assert command.returncode == 1
    assert error.startswith("Error: The connection to the scheduler was lost.")
    with process(arguments, tmp_path, subprocess.PIPE) as command:
        (error,) = command.communicate(timeout=60)[1].splitlines()
    assert command.returncode == 2
    assert "cannot be reached" in error
