"""Descends the certificate, on examples that will not be certified."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxcl.data.history import SeenExamples
from jaxcl.engine.pure_program import Program, program
from jaxcl.errors import InputError, RunError, require_choice, require_count
from jaxcl.learners.optimizers import for_plain_parameters, propose
from jaxcl.limits import if_memory_runs_out
from jaxcl.losses import soft_error
from jaxcl.options import checked
from jaxcl.streams.dataset_stream import DatasetStream
from jaxcl.types import Hyper, Learner, Loss, PlainLearner, Stream, Tree

AnyLearner = TypeVar("AnyLearner", Learner, PlainLearner)
FIRST_SEED = 2**31
"""Far from those that runs use, so that tuning does not meet the very tasks of a run."""
MAX_STEPS = 10**7
SIGNED = ("initial_weights",)
STEPWISE = ("input_dropout", "threshold", "replacement_rate")
LEAST_UNIT = 0.03
FIRST_RATE = 0.05
STRETCH = 10
"""So many steps' objectives are averaged, to tell whether tuning still gains."""
STANDARD_ERRORS = 2
LINES_OF_PROGRESS = 10

_log = logging.getLogger(__name__)


class Position(NamedTuple):
    moves: Tree
    """From the first values: in logarithms for positive ones."""
    optimizer_state: optax.OptState


@checked(program, refused=("hyper",))
def tune(
    stream: Stream,
    learner: AnyLearner,
    optimizer: optax.GradientTransformation | None = None,
    *,
    steps: int = 100,
    names: Collection[str] | None = None,
    tasks: int | None = None,
    loss: Loss | None = None,
    seed: int = 0,
    callback: Callable[[int, float], bool | None] | None = None,
    progress: bool = True,
    **options: Any,
) -> AnyLearner:
    """The learner, with hyperparameters that lower its certificate on `stream`.

    Each step differentiates a whole run, with a new seed, on a stream like this one over the
    examples that it keeps out of its bound, test and reserve pools. The learner remembers those
    examples, and a run that would certify it on any of them fails premise 2.

    Positive values stay positive. If the last ten steps are plainly worse than the best ten so far,
    it goes back to the best, and halves its step size.

    Args:
        stream: the stream that will be certified. Under `self` it needs a `tuning_pool`.
        learner: whose `hyper` is the starting point.
        optimizer: any of optax's. It moves the logarithms of positive values, and other values in
            units of their array's deviation. By default Adam, from 0.05 down to 0, with clipping.
        steps: how many gradient steps it takes.
        names: the entries of `learner.hyper` to tune. By default all but those that are 0.
        tasks: how many the tuning stream has. By default as many of `stream`'s as fit.
        loss: a smooth loss to descend. By default `losses.soft_error()`.
        seed: fixes the seeds of those steps.
        callback: gets each step's number and objective, and stops the tuning by returning true.
        progress: shows a progress bar.
        options: those of `program`, such as `predictor` and `delta`.
    """
    if not isinstance(stream, Stream):
        raise InputError("give a stream first, such as jaxcl.streams.permuted(dataset, tasks=10).")
    require_count("steps", steps, maximum=MAX_STEPS)
    require_count("seed", seed, minimum=0, maximum=2**32 - 1)
    if "hyper" in options:
        raise InputError("tune starts from learner.hyper: give the first values to its factory.")
    if optimizer is None:
        rate = optax.cosine_decay_schedule(FIRST_RATE, steps)
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))
    descent = for_plain_parameters(optimizer)
    pure = program(stream.for_tuning(tasks), learner, loss=loss or soft_error(), **options)
    first = {name: pure.hyper[name] for name in _chosen(pure.hyper, names)}
    moved = {n: _scaled if n not in SIGNED and _least(first[n]) > 0 else _shifted for n in first}

    def hyper_at(moves: Tree) -> dict[str, Tree]:
        return {name: jax.tree.map(moved[name], first[name], moves[name]) for name in first}

    @jax.jit
    def step(pure: Program, seed: jax.Array, at: Position, caution: float) -> Tree:
        def objective(moves: Tree) -> jax.Array:
            trace = pure({**pure.hyper, **hyper_at(moves)}, seed)
            # In logs, so that a vacuous start and a good end need the same steps.
            return jnp.where(
                trace.evidence.scanned.records.finite.all(), jnp.log(trace.objective), jnp.nan
            )

        value, gradient = jax.value_and_grad(objective)(at.moves)
        finite = jnp.isfinite(value + optax.tree.sum(gradient))
        update, state = propose(descent, gradient, at.optimizer_state, at.moves, value, objective)
        after = Position(optax.tree.add_scale(at.moves, caution, update), state)
        return optax.tree.where(finite, after, at), jnp.where(finite, value, jnp.inf)

    no_moves = optax.tree.zeros_like(first)
    at = Position(no_moves, descent.init(no_moves))
    guard, seeds = _Guard(at), np.random.RandomState(seed).randint(FIRST_SEED, 2**32, steps, "i8")
    remedy = "A gradient keeps every task's state: give tune fewer tasks, or a smaller model."
    with _progress(steps, progress) as show, if_memory_runs_out(remedy):
        for number, run_seed in enumerate(seeds.tolist(), 1):
            at, value = step(pure, pure.plan(run_seed), at, guard.caution)
            at = guard.after(at, float(value))
            show(number, objective := float(np.exp(value)))
            if callback is not None and callback(number, objective):
                break
    if not guard.saw_finite:
        raise RunError(
            "every tuning run diverged, or its gradient did. Lower the learner's learning rate."
        )
    if not any(leaf.any() for leaf in jax.tree.leaves(at.moves)):
        _log.warning(
            "tune changed nothing, since no step moved %s. To tune a learning rate, give the "
            "learner an optimizer as a function, such as optax.adam, and not a ready-made one.",
            " or ".join(first),
        )
    tuned = jax.tree.map(lambda leaf: leaf if leaf.ndim else float(leaf), hyper_at(at.moves))
    tuned_on = learner.tuned_on
    if isinstance(stream, DatasetStream):
        tuned_on += (SeenExamples.of(stream.dataset, stream.pools.train),)
    return learner._replace(hyper={**learner.hyper, **tuned}, tuned_on=tuned_on)


class _Guard:
    """Goes back to the best stretch of steps, and halves their size, if things get plainly worse.

    Where training turns unstable the gradient is mostly noise, and would not find the way back.
    """

    def __init__(self, start: Position) -> None:
        self.caution, self.saw_finite = 1.0, False
        self._best = self._start = start
        self._bar, self._least, self._values = np.inf, np.inf, list[float]()

    def after(self, at: Position, value: float) -> Position:
        self.saw_finite |= value < np.inf
        self._values.append(value)
        if value < np.inf and len(self._values) < STRETCH:
            return at
        values, self._values = np.array(self._values), []
        if value == np.inf or values.mean() > self._bar:
            self.caution /= 2
            # The best stretch was partly luck, which must not be asked for again and again.
            self._bar += (self._bar - self._least) / 2 if self._bar < np.inf else 0
            at = at._replace(moves=self._best.moves)
        elif values.mean() < self._least:
            self._best, self._least = self._start, values.mean()
            self._bar = self._least + STANDARD_ERRORS * np.diff(values).std() / STRETCH**0.5
        self._start = at
        return at


@contextlib.contextmanager
def _progress(steps: int, is_shown: bool) -> Iterator[Callable[[int, float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, quiet=not is_shown)
    with Progress(console=console, disable=not (is_shown and console.is_terminal)) as bar:
        line = bar.add_task("tuning", total=steps)

        def show(number: int, objective: float) -> None:
            text = f"tuning, step {number} of {steps}: objective {objective:.4g}"
            bar.update(line, advance=1, description=text)
            if not console.is_terminal and (number - 1) % -(-steps // LINES_OF_PROGRESS) == 0:
                console.print(text, highlight=False)

        yield show


def _scaled(first: jax.Array, move: jax.Array) -> jax.Array:
    return first * jnp.exp(move)


def _shifted(first: jax.Array, move: jax.Array) -> jax.Array:
    return first + jnp.maximum(first.std() if first.size > 1 else abs(first), LEAST_UNIT) * move


def _least(value: Tree) -> float:
    return min(float(leaf.min()) for leaf in jax.tree.leaves(value))


def _chosen(hyper: Hyper, names: Collection[str] | None) -> list[str]:
    def obstacle(name: str) -> str | None:
        leaves = jax.tree.leaves(hyper[name])
        if name in STEPWISE or not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in leaves):
            return "it moves in whole steps, so it has no gradient"
        if name not in SIGNED and _least(hyper[name]) == 0:
            return "it starts at 0, and is kept positive. Give it a small value"
        return None

    chosen = [names] if isinstance(names, str) else names
    for name in chosen or ():
        require_choice("hyperparameter", name, hyper)
        if why := obstacle(name):
            raise InputError(f"{name} cannot be tuned: {why}.")
    chosen = [name for name in hyper if not obstacle(name)] if chosen is None else list(chosen)
    if not chosen:
        raise InputError("there is no hyperparameter to tune.")
    return chosen
