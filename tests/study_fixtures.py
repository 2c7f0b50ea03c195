"""Fixtures for the tests of studies."""

import jax
import pytest
from matplotlib.figure import Figure

from driftswarm.simulation.loop import Recording
from driftswarm.study.execution import blocks, engine
from driftswarm.study.execution.layout import Layout


@pytest.fixture
def one_device():
    """Each device compiles for itself."""
    with jax.default_device(jax.devices()[0]):
        yield


@pytest.fixture(scope="module")
def blank_figures():
    """Figures are plotted, but not laid out or painted."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda _figure, file, **_: file.write(b"figure"))
        yield


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("driftswarm.report.files.render", lambda _results: {})


@pytest.fixture
def short_slices(monkeypatch):
    """Blocks of four runs, which take two slices each if they have 128 rounds."""
    two_slices = Layout(2, 2, chunks=Recording(128).chunks // 2, workers=2)
    monkeypatch.setattr(engine, "plan_layout", lambda *_: two_slices)
    monkeypatch.setattr(blocks, "SLICE_SECONDS", 0)


@pytest.fixture
def computed(monkeypatch):
    """The rounds that each time slice plays."""
    rounds, play = [], blocks.Block.play_slice

    def counted(block, state, *rest):
        later = play(block, state, *rest)
        rounds.append(block.rounds(later) - block.rounds(state))
        return later

    monkeypatch.setattr(blocks.Block, "play_slice", counted)
    return rounds


@pytest.fixture
def compilations():
    """An entry for each time that a study is compiled, or fetched from JAX's disk cache."""
    heard = []

    def listen(event, _seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration") and "finish" in fun_name:
            heard.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield heard
    jax.monitoring.unregister_event_duration_listener(listen)
