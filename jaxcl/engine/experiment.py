"""Everything that the runs of a sweep share, checked, and its compiled programs."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxcl.bounds.certification import certify
from jaxcl.bounds.ledger import MAX_TASKS, Ledger, Provenance
from jaxcl.bounds.premises import ONLINE, SEEN
from jaxcl.bounds.settings import Settings
from jaxcl.engine import compiled
from jaxcl.engine.audit import check_plan
from jaxcl.engine.every_task import for_every_task
from jaxcl.engine.placement import Layout, place
from jaxcl.engine.pretraining import failed_by_pretraining
from jaxcl.engine.scoring import DEFAULT_DRAWS, Scoring
from jaxcl.errors import InputError, require_count
from jaxcl.learners.protocols import held_out, self_certified
from jaxcl.losses import ZERO_ONE
from jaxcl.streams.outline import Outline, outline_of
from jaxcl.types import (
    Hyper,
    Key,
    Learner,
    Loss,
    Model,
    PlainLearner,
    Plan,
    Spec,
    Stream,
    Tree,
)

# A chunk holds about this many input values, so that progress shows and loading stays small.
VALUES_PER_CHUNK = 2**27
MAX_CHUNK = 16


@dataclass(frozen=True, eq=False)
class Experiment:
    stream: Stream
    outline: Outline
    spec: Spec
    """The stream's, with the shape and types in which its tasks really come."""
    tasks: int
    """How many are to be run."""
    learner: Learner
    """With `hyper` left out, so that it can be hashed: each run has its own."""
    scoring: Scoring
    settings: Settings
    chunk: int
    """Tasks per call of the compiled scan. It changes no result."""
    failed_premises: Mapping[int, str]
    """Those that fail whatever the samples are."""
    matrix: bool
    """Whether every task is tested after every task."""
    task_values: int
    """How many input values one task holds."""
    keep_losses: bool = False
    """Whether runs keep each bound example's loss, for a paired comparison."""
    protocol: str | None = None
    """The one that the certificate rests on. `online` with training examples rests on `holdout`."""

    @property
    def known_failures(self) -> Mapping[int, str]:
        """`failed_premises`, and what the protocol adds."""
        if self.stream.protocol != "paper":
            return self.failed_premises
        stale = {1: "the paper protocol does not keep its bound samples fresh"}
        return {**stale, **self.failed_premises}

    def given_weights(self, tasks: int) -> np.ndarray | None:
        return None if self.outline.weights is None else self.outline.weights[:tasks]

    @property
    def init(self) -> Any:
        """Jitted `(key, hyper) -> carry`."""
        return _init_program(self.learner, self.spec)

    def scan(self, layout: Layout) -> Callable[..., list[Tree]]:
        """`scan_tasks` for a list of runs' (key, hyper, carry, plan), and (arrays, start, stop)."""
        return _scan_program(self.outline.builder, self.learner, self.scoring, layout)


def make_experiment(
    stream: Stream,
    learner: Learner | PlainLearner,
    tasks: int,
    *,
    loss: Loss | None = None,
    predictor: str | None = None,
    draws: int | None = None,
    chunk: int | None = None,
    matrix: bool = False,
    keep_losses: bool = False,
    diagnostics: bool = False,
    fresh_gap: bool = False,
    **settings: Any,
) -> Experiment:
    """Checks the options, and wraps a plain learner for the stream's protocol."""
    if not isinstance(learner, Learner | PlainLearner):
        raise InputError("the learner must come from a factory, such as jaxcl.learners.sgd(model).")
    if isinstance(learner, PlainLearner) and not isinstance(learner.model, Model):
        raise InputError(
            "the model must come from a factory, such as jaxcl.models.mlp(). For a module of your "
            "own, use models.from_nnx, from_linen or from_equinox."
        )
    if predictor is None:
        predictor = "fixed" if stream.protocol in ("holdout", ONLINE) else "drawn"
    if draws is not None and predictor != "gibbs":
        raise InputError(f"draws is for the gibbs predictor, not {predictor}: drop it.")
    outline = outline_of(stream)
    if loss is None:
        loss = outline.loss or ZERO_ONE
    is_online, draws = stream.protocol == ONLINE, DEFAULT_DRAWS if draws is None else draws
    scoring = Scoring(predictor, loss, draws, is_online, outline.boundaries, bool(diagnostics))
    first = stream.plan(jax.random.key(0), 0, 1)
    if (matrix or fresh_gap) and first.test.size == 0:
        raise InputError(
            f"{'the matrix' if matrix else 'fresh_gap'} needs test examples, and this stream has "
            "none. For a table, set labelled."
        )
    outline.check(learner, predictor)
    check_plan(first, 0, stream.examples)

    failed = dict(stream.failed_premises)
    learner = learner._replace(hyper=None)  # type: ignore[arg-type]
    protocol = "holdout" if is_online and first.train.size else stream.protocol
    learner = wrapped(learner, protocol, outline.scope, predictor, first.train.size > 0)
    if learner.plain is None and (is_online or diagnostics):
        needs = "the online protocol needs" if is_online else "diagnostics need"
        raise InputError(
            f"{needs} a plain learner, such as sgd or replay, and {learner.name} is not one."
        )
    failed |= failed_by_pretraining(stream, learner)
    if any(map(outline.certifies_any, learner.tuned_on)):
        failed[2] = (
            "the learner was tuned on examples of this stream's bound, test or reserve pool, or "
            "on equal ones. If examples may be equal by chance, set allow_repeats"
        )
    examples = first.train.size + first.sample.size + first.test.size
    spec = _presented(stream, first)
    if outline.sampling is None:  # A table may grow.
        most = stream.tasks * (first.train.size + first.sample.size)
        spec = dataclasses.replace(spec, most_examples=int(most))
    values = max(examples, outline.largest_task) * math.prod(spec.input_shape)
    if chunk is None:
        chunk = min(max(VALUES_PER_CHUNK // values, 1), MAX_CHUNK, stream.tasks)
    require_count("chunk", chunk, maximum=MAX_TASKS)
    require_count("tasks", tasks, maximum=MAX_TASKS)
    sizes = (
        np.full(tasks, first.sample.size) if outline.samples is None else outline.samples[:tasks]
    )
    chosen = _settings(settings, loss, sizes, first)
    if fresh_gap:
        is_rival = not outline.old_classes_compete
        scoring = dataclasses.replace(scoring, fresh=spec, fresh_is_rival=is_rival)
    experiment = Experiment(
        stream,
        outline,
        spec,
        tasks,
        learner,
        scoring,
        chosen,
        1 if matrix else chunk,
        failed,
        matrix,
        values,
        keep_losses and predictor == "fixed",
        protocol,
    )
    # Tried on the planned ledger, so that a bound that cannot apply is refused before training.
    weight = experiment.given_weights(tasks)
    planned = {"weight": weight, "unscored": 0, "provenance": Provenance(protocol)}
    certify(Ledger(sizes, np.zeros(tasks), **planned, **dataclasses.asdict(chosen)))  # type: ignore[arg-type]
    return experiment


def _presented(stream: Stream, first: Plan) -> Spec:
    """A `transform` may crop bytes or make them floats, and buffers must hold what it gives."""
    arrays, loaded = stream.load(jax.tree.map(lambda leaf: leaf[None], first))
    row = jax.tree.map(lambda leaf: leaf[0, 0], loaded)
    x, y, _ = jax.eval_shape(stream.task, jax.random.key(0), np.int32(0), arrays, row).sample
    spec = dataclasses.replace(stream.spec, input_shape=x.shape[1:], input_dtype=x.dtype.name)
    is_regression = jax.numpy.issubdtype(y.dtype, jax.numpy.floating)
    return dataclasses.replace(spec, label_dtype=y.dtype.name) if is_regression else spec


def _settings(given: dict[str, Any], loss: Loss, sizes: np.ndarray, first: Plan) -> Settings:
    defaults: dict[str, Any] = {"planned_tasks": len(sizes), "loss_range": loss.range}
    if given.get("planned_risk") is not None:
        defaults["planned_samples"] = int(sizes.sum())
    settings = Settings().replace(**defaults | given)
    if first.reserve is not None:
        # The final model's certificate is asserted beside the run's, so the two share δ.
        settings = settings.asserting(certificates=2)
    if settings.largest_loss != loss.range:
        raise InputError(
            f"a run's loss lies in [0, {loss.range:g}]: give the range in the Loss, and use a "
            "bound for bounded losses."
        )
    return settings


def wrapped(
    learner: Learner | PlainLearner,
    protocol: str,
    scope: str | None,
    predictor: str,
    has_training_data: bool,
) -> Learner:
    """The learner as the engine drives it. Its `hyper` must be left out, so that it has a hash."""
    if scope == SEEN:
        if predictor != "fixed":
            raise InputError(f"the scope seen is for the fixed predictor, not {predictor}.")
        return for_every_task(learner)
    if protocol == ONLINE and predictor != "fixed":
        raise InputError("online scores the model as it stands, so its predictor is fixed.")
    if isinstance(learner, Learner):
        return learner
    return _wrap_for_protocol(learner, protocol, predictor, has_training_data)


# Cached, so that running the same learner again finds its compiled program.
@functools.lru_cache(maxsize=16)
def _wrap_for_protocol(
    plain: PlainLearner, protocol: str, predictor: str, has_training_data: bool
) -> Learner:
    if protocol == "holdout":
        return held_out(plain, stochastic=predictor != "fixed", absorb=not has_training_data)
    if protocol == ONLINE:
        return held_out(plain)
    return held_out(plain, absorb=True) if predictor == "fixed" else self_certified(plain)


@functools.lru_cache(maxsize=8)
def _init_program(learner: Learner, spec: Spec) -> Callable[[Key, Hyper], compiled.Carry]:
    @jax.jit
    def init(key: Key, hyper: Hyper) -> compiled.Carry:
        # A weakly typed leaf would change type in the first chunk, and compile the scan twice.
        return jax.tree.map(_strongly_typed, compiled.init(key, learner, hyper, spec))

    return init


@functools.lru_cache(maxsize=8)
def _scan_program(
    stream: Stream, learner: Learner, scoring: Scoring, layout: Layout
) -> Callable[..., list[Tree]]:
    def scan(own: Tree, shared: Tree) -> Tree:
        (key, hyper, carry, plan), (arrays, start, stop) = own, shared
        return compiled.scan_tasks(
            key, stream, learner, hyper, scoring, carry, arrays, plan, start, stop
        )

    return place(scan, layout)


def _strongly_typed(leaf: Tree) -> jax.Array:
    array = jax.numpy.asarray(leaf)
    return array.astype(array.dtype) if getattr(array, "weak_type", False) else array
