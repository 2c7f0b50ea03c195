"""Checks that a component behaves as the rest of the library relies on."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core.component import Component, PyTree, number, part
from driftswarm.core.errors import StudyError, bad_value
from driftswarm.core.paths import set_paths
from driftswarm.core.tracing import working_numbers
from driftswarm.core.validation import validate
from driftswarm.models.linear import Logistic
from driftswarm.models.losses import CrossEntropy, Loss
from driftswarm.models.model import Model
from driftswarm.models.several import LinearMap, Softmax
from driftswarm.predictors.detectors.detector import Detector
from driftswarm.predictors.gradient import Optax
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.rules.rule import Rule
from driftswarm.predictors.swarm.controller import Controller
from driftswarm.predictors.swarm.selection import Selection
from driftswarm.predictors.swarm.swarm import Swarm
from driftswarm.predictors.wrappers.restart import Restart
from driftswarm.simulation.loop import Recording, Run
from driftswarm.simulation.simulate import check_run
from driftswarm.simulation.simulation import Simulation
from driftswarm.simulation.trajectory import Trajectory
from driftswarm.worlds.drift import Drift
from driftswarm.worlds.environment import Environment
from driftswarm.worlds.laws import Law
from driftswarm.worlds.regret import Regret
from driftswarm.worlds.scores import Score
from driftswarm.worlds.world import Round, World

_ROUNDS, _SHOCK_ROUND, _SHOCK = 32, 18, 3.0
_NAME = "checked"
_PLACES: dict[type, str] = {
    Predictor: f"baselines.{_NAME}",
    Rule: f"synthesis.{_NAME}",
    World: "environment",
    Drift: "environment.drift",
    Law: "environment.drift.law",
    Model: "model",
    Loss: "loss",
    Controller: "swarm.controller",
    Selection: "swarm.selection",
    Regret: "regret",
    Score: f"scores.{_NAME}",
    Detector: f"baselines.{_NAME}.detector",
}


class ConformanceError(StudyError, AssertionError):
    """The error that `check` raises when a component fails one of its checks.

    The message names the check, and says what to mend. It is both a `StudyError` and an
    `AssertionError`.

    Examples:
        A Python `if` on an array cannot be compiled:

        >>> import driftswarm as ds
        >>> class Branching(ds.World):
        ...     def step(self, state, key, time):
        ...         return state, ds.Round([1.0], 1.0 if time < 10 else -1.0)
        >>> try:
        ...     ds.check(Branching(features=1))
        ... except ds.ConformanceError as error:
        ...     print(str(error).split(".")[0])
        Branching fails the check of jit
    """


def check(component: Component, simulation: Simulation | None = None) -> list[str]:
    """Run the conformance checks on a component, of ours or of your own.

    The component is played in a small simulation, and these are tried in turn.

    - `jit`: it can be traced and compiled, and its results are finite.
    - `purity`: tracing it again gives the same program, so it keeps nothing outside its state.
    - `vmap`: runs side by side give what each gives alone.
    - `dtypes`: in float32 and in float64, every real result has the working precision.
    - `look-ahead`: changing the targets from some round on changes no prediction up to that round.
    - `bad rows`: a predictor learns nothing from a row that is not finite, and a rule gives no
      weight to a member that has diverged.

    Args:
        component: A predictor, rule, world, drift, law, model, loss, controller, selection,
            regret, score or detector.
        simulation: What to place it in, if it needs more than a small linear world.

    Returns:
        The names of the checks, all of which it passed.

    Raises:
        ConformanceError: At the first check that it fails.
        StudyError: It is not an instance of one of those families, or has a bad setting.

    Examples:
        >>> import driftswarm as ds
        >>> ds.check(ds.Kalman())
        ['jit', 'purity', 'vmap', 'dtypes', 'look-ahead', 'bad rows']
    """
    path = next((path for family, path in _PLACES.items() if isinstance(component, family)), None)
    if path is None:
        raise bad_value("component", component, "is not one. Give an instance, such as Kalman().")
    around = (
        {_PLACES[Predictor]: Restart(learner=Optax())} if isinstance(component, Detector) else {}
    )
    simulation = set_paths(simulation or _home_of(component), {**around, path: component})
    validate(component)
    trial, passed = _Trial(component, simulation), []
    for name, (method, advice) in _CHECKS.items():
        try:
            method(trial)
        except Exception as error:  # whatever the user's code raises
            cause = " ".join(str(error).split())[:300]
            whose = f"{type(component).__name__} fails the check of {name}"
            raise ConformanceError(f"{whose}. {advice} It gave: {cause}") from error
        passed.append(name)
    return passed


def _home_of(component: Component) -> Simulation:
    features = component.features if isinstance(component, World) else 3
    world = Environment(features=features, evaluation_inputs=8)
    home = Simulation(environment=world, learner=Optax(), swarm=Swarm(size=4))
    if model := _model_for(component):
        home = set_paths(home, {"model": model, "environment.model": model})
    return home.with_fields({"learner": None}) if isinstance(component, Predictor) else home


def _model_for(component: Component) -> Model | None:
    """The truth and model that a component needs, if the linear one will not do."""
    if isinstance(component, CrossEntropy):
        return Softmax()
    needs_labels = isinstance(component, Score) and not component.needs_variance
    if needs_labels or getattr(component, "needs_probabilities", False):
        return Logistic()
    if outputs := getattr(component, "output_shape", ()):
        return LinearMap(outputs=outputs[0])
    return None


class _Shocked(World):
    """Another world, whose targets are turned round and moved from one round on."""

    inner: World = part(World, Environment)
    shock: jax.Array = number(0.0)

    def step(self, state: PyTree, key: jax.Array, time: jax.Array) -> tuple[PyTree, Round]:
        return self.inner.step(state, key, time)

    def advance(self, state: PyTree, key: jax.Array, rounds: jax.Array) -> tuple[PyTree, Round]:
        state, now = self.inner.advance(state, key, rounds)
        hit = (rounds >= _SHOCK_ROUND) & (self.shock != 0)
        y, changed = jax.vmap(self._moved)(hit, now.y), hit & (rounds == _SHOCK_ROUND)
        lesson = now.lesson and (now.lesson[0], jax.vmap(self._moved)(hit, now.lesson[1]))
        return state, now._replace(y=y, changed=now.changed | changed, lesson=lesson)

    def _moved(self, hit: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.where(hit, jnp.where(y * (1 - y) == 0, 1, self.shock) - y, y)


class _Trial:
    """A component in its simulation."""

    def __init__(self, component: Any, simulation: Simulation) -> None:
        self.component, self.simulation = component, simulation

    def played(self, key: jax.Array, shock: jax.Array) -> tuple[Trajectory, PyTree]:
        recording = Recording(_ROUNDS, extras=frozenset({"predictions", "data"}))
        run = Run(working_numbers(self.simulation), key, recording)
        start, run.world = run.start(), _Shocked(inner=run.world, shock=shock)
        end = run.advance(start, 0, recording.chunks)
        return run.trajectory(end), (end.world, end.states)

    def traced(self) -> Any:
        # A new function each time, so that JAX cannot use an earlier trace.
        return jax.jit(functools.partial(self.played)).trace(jax.random.key(0), jnp.zeros(()))

    def jit(self) -> None:
        check_run(self.simulation, _ROUNDS)
        self.lowered = self.traced().lower()
        self.program = self.lowered.compile()
        self.calm, _ = self.program(jax.random.key(0), jnp.zeros(()))
        _require(np.isfinite(self.calm.y).any(), "no round with a finite target")
        chex.assert_tree_all_finite((self.calm.regret, self.calm.predictions, self.calm.scores))

    def purity(self) -> None:
        _require(self.traced().lower().as_text() == self.lowered.as_text(), "another program")

    def vmap(self) -> None:
        try:
            self._side_by_side(self.program)
        except AssertionError:
            # Some sound methods amplify rounding. A real fault is still there in float64.
            with jax.enable_x64(True):
                self._side_by_side(self.traced().lower().compile())

    def _side_by_side(self, program: Any) -> None:
        keys = jax.vmap(jax.random.key)(jnp.arange(2))
        runs, _ = jax.jit(jax.vmap(self.played))(keys, jnp.zeros(2))
        alone = (program(key, jnp.zeros(()))[0].predictions for key in keys)
        self._assert_close(runs.predictions, jax.tree.map(lambda *each: np.stack(each), *alone))

    def dtypes(self) -> None:
        for double, wanted in ((False, "float32"), (True, "float64")):
            with jax.enable_x64(double):
                found = jax.tree.leaves(self.traced().out_info)
            reals = {each.dtype.name for each in found if jnp.issubdtype(each.dtype, jnp.floating)}
            _require(
                reals == {wanted}, f"{' and '.join(sorted(reals))} where all should be {wanted}"
            )

    def look_ahead(self) -> None:
        shocked, _ = self.program(jax.random.key(0), jnp.asarray(_SHOCK, float))
        for name, calm in self.calm.predictions.items():
            is_same = (calm == shocked.predictions[name])[: _SHOCK_ROUND + 1]
            _require(is_same.all(), f"a prediction of {name} that moved with a later target")

    def bad_rows(self) -> None:
        x, y, each = self.calm.x, self.calm.y, self.component
        if isinstance(each, Rule):
            state = each.update(each.init(3), jnp.array([0.0, jnp.nan, 1.0]), jnp.square)
            weights = each.weights(state)
            _require(weights[1] == 0 and abs(weights.sum() - 1) < 1e-5, f"weights of {weights}")
        if isinstance(each, Predictor):
            # The same lessons either way, with three bad rows after them or among them.
            bad_x, bad_y = x[:3].at[0, 0].set(jnp.nan), y[:3].at[1].set(jnp.nan).at[2].set(jnp.inf)
            played = jax.jit(self._in_a_scan)
            last = played(jnp.concatenate([x, bad_x]), jnp.concatenate([y, bad_y]))[:_ROUNDS]
            among = played(jnp.insert(x, 8, bad_x, 0), jnp.insert(y, 8, bad_y, 0))
            self._assert_close(jnp.delete(among, np.arange(8, 11), 0), last)

    def _in_a_scan(self, x: jax.Array, y: jax.Array) -> jax.Array:
        each = self.simulation.predictors[_NAME]

        def step(state: PyTree, row: tuple[jax.Array, jax.Array]) -> tuple[PyTree, jax.Array]:
            return each.update(state, *row), each.predict(state, row[0])

        task = self.simulation.task(None).with_fields({"clean": False, "centred": False})
        return jax.lax.scan(step, each.init(jax.random.key(0), task), (x, y))[1]

    def _assert_close(self, found: PyTree, expected: PyTree) -> None:
        for one, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-2, atol=1e-3, equal_nan=False)


def _require(condition: Any, found: str) -> None:
    if not condition:
        raise ValueError(found)


_CHECKS: dict[str, tuple[Callable[[_Trial], None], str]] = {
    "jit": (_Trial.jit, "It must compile, keep its state's shapes and types, and stay finite."),
    "purity": (_Trial.purity, "Keep all that changes in the state, and draw only from JAX keys."),
    "vmap": (_Trial.vmap, "Runs side by side must not affect each other."),
    "dtypes": (_Trial.dtypes, "Make arrays with the dtype float, not float32 or float64."),
    "look-ahead": (_Trial.look_ahead, "A prediction may rest on earlier rounds alone."),
    "bad rows": (_Trial.bad_rows, "Decorate a predictor's update with ds.skip_bad_rows."),
}
