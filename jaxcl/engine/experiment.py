"""Everything that the runs of a sweep share, checked, and its compiled programs."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.bounds.certification import certify
from jaxcl.bounds.ledger import MAX_TASKS, Ledger, Provenance
from jaxcl.bounds.premises import BLOCKS, NEXT, ONLINE, SEEN
from jaxcl.bounds.settings import Settings
from jaxcl.data.history import Picked, SeenExamples
from jaxcl.engine import task_step
from jaxcl.engine.blocks import count_scored
from jaxcl.engine.losses import count_outputs
from jaxcl.engine.placement import Layout, Placed
from jaxcl.engine.plan import Design, cumulative_settings
from jaxcl.engine.programs import every_role, init_program, kept_init, scan_program
from jaxcl.engine.run_options import RunOptions, choose_predictor, choose_scoring
from jaxcl.engine.scoring import Scoring
from jaxcl.engine.task_scan import draw_of
from jaxcl.engine.wrapping import wrapped
from jaxcl.errors import InputError, require_count
from jaxcl.features.overlap import failed_by_overlap
from jaxcl.outputs import are_classes
from jaxcl.runtime.compilation_cache import use_cache_by_default
from jaxcl.types import (
    ROLES,
    UNKNOWN_DATA,
    Hyper,
    Learner,
    Model,
    Needs,
    Outline,
    PlainLearner,
    Spec,
    Stream,
    Tree,
)

# A chunk holds about this many inputs or outputs, so that progress shows and loading stays small.
VALUES_PER_CHUNK = 2**27
MAX_CHUNK = 16
WITHOUT_IDS = "Each example is assumed to be a fresh and independent draw from its task."


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment:
    stream: Stream
    outline: Outline
    spec: Spec
    """The stream's, with the shapes and types in which its tasks really come."""
    rows: Mapping[str, int]
    """The first task's, in each role, with their padding."""
    tasks: int
    """How many are to be run."""
    learner: Learner
    """With `hyper` left out, so that it can be hashed: each run has its own."""
    scoring: Scoring
    settings: Settings
    """Those of the cumulative risk, for each of so many `seeds`."""
    seeds: int
    options: RunOptions
    chunk: int
    failed_premises: Mapping[int, str]
    """Those that fail whatever the samples are."""
    task_values: int
    """How many input values one task holds."""
    protocol: str
    """The one that the certificate rests on. `online` with training examples rests on `holdout`."""
    has_gain: bool = False
    """Whether a share of δ is kept for the gain over the starting model."""
    is_compared: bool = False
    """Whether it is one row of a comparison. Its runs then keep each bound example's loss."""

    @property
    def matrix(self) -> bool:
        return self.options.matrix

    @property
    def has_accuracy(self) -> bool:
        return self.spec.classes > 1 and are_classes(jax.eval_shape(self.spec.padding).y)

    @property
    def is_sealed(self) -> bool:
        """Whether no seed's learner ever gets an example of the bound pool."""
        return _is_sealed(self.protocol, self.outline, self.learner)

    @property
    def has_reserve(self) -> bool:
        """Whether the final model has a pool of examples to itself."""
        return self.rows["reserve"] > 0 and self.outline.reserve_from == "reserve"

    @property
    def seals_final_samples(self) -> bool:
        """Whether the final model is scored on the bound pool, which the learner never gets."""
        is_shared = self.scoring.sealed == "sample" or self.outline.reserve_from == "sample"
        return self.is_sealed and is_shared

    @property
    def final_failures(self) -> Mapping[int, str]:
        """The premises of the final model's statements that fail whatever the samples are."""
        is_on_test = self.scoring.sealed == "reserve" and self.outline.reserve_from == "test"
        return {**(self.outline.reserve_failures() if is_on_test else {}), **self.failed_premises}

    @functools.cached_property
    def history(self) -> tuple[Any, ...]:
        """What the weights that its runs end with have seen. Its settings count earlier picks."""
        seen = (each for each in self.learner.tuned_on if not isinstance(each, Picked))
        return *seen, self.outline.history(not self.is_sealed)

    @property
    def audited(self) -> int:
        """How many base examples are watched for reuse. Windows are disjoint by construction."""
        return self.stream.examples if self.outline.sampling is None else 0

    @property
    def pretrained_on(self) -> str | None:
        """As in `Provenance`."""
        seen = filter(None, [*self.outline.pretrained_on, self.learner.pretrained_on])
        return " and on ".join(dict.fromkeys(seen)) or None

    @property
    def known_failures(self) -> Mapping[int, str]:
        """`failed_premises`, and what the protocol adds."""
        stale = {1: "the paper protocol does not keep its bound samples fresh"}
        return {**(stale if self.protocol == "paper" else {}), **self.failed_premises}

    def given_weights(self, tasks: int) -> np.ndarray | None:
        return None if self.outline.weights is None else self.outline.weights[:tasks]

    @functools.cached_property
    def pretrained(self) -> Tree:
        """The model's own arrays, which `init` takes."""
        with jax.ensure_compile_time_eval():
            return self.learner.pretrained and jax.device_put(self.learner.pretrained())

    @property
    def init(self) -> Any:
        """Jitted `(key, hyper, pretrained) -> carry`."""
        return init_program(self.learner, self.spec, self.outline.truth)

    @property
    def init_on_host(self) -> Any:
        """`init`, with a trace that outlives the process."""
        return kept_init(self.init, self.learner)

    def scan(self, layout: Layout) -> Placed:
        """`scan_tasks` for runs' (key, hyper, carry, seen), and (arrays, numbers, stop)."""
        return scan_program(draw_of(self.stream), self.learner, self.scoring, layout)


def make_experiment(
    stream: Stream,
    learner: Learner | PlainLearner,
    options: RunOptions = RunOptions(),  # noqa: B008 (it is frozen)
    is_compared: bool = False,
    seeds: int = 1,
    **settings: Any,
) -> Experiment:
    """Checks the options, and wraps a plain learner for the stream's protocol."""
    _require_parts(stream, learner)
    use_cache_by_default()
    predictor = choose_predictor(stream.protocol, learner, options.predictor)
    stream = stream.in_sequence() if predictor == BLOCKS else stream
    tasks, outline = count_tasks(stream, options.tasks), stream.outline
    if not stream.examples:
        outline = dataclasses.replace(
            outline, caveat=f"{WITHOUT_IDS} {outline.caveat or ''}".strip()
        )
    spec, rows = _first_task(stream)
    is_online = stream.protocol == ONLINE
    protocol = "holdout" if is_online and rows["train"] else stream.protocol
    protocol = BLOCKS if predictor == BLOCKS else protocol
    scoring = choose_scoring(stream, outline, spec, rows, predictor, options)
    outline.check(learner, scoring.predictor)
    learner = wrapped(learner, protocol, outline.scope, scoring.predictor, rows["train"] > 0)
    if learner.plain is None and (is_online or options.diagnostics):
        needs = "the online protocol needs" if is_online else "diagnostics need"
        raise InputError(
            f"{needs} a plain learner, such as sgd or replay, and {learner.name} is not one."
        )
    x, y, _ = jax.eval_shape(spec.padding)
    examples = max(sum(rows[role] for role in ROLES[:3]), outline.largest_task)
    values = examples * max(sum(leaf.size for leaf in jax.tree.leaves(x)), 1)
    work = max(values, examples * count_outputs(y, spec.classes))
    chunk = min(max(VALUES_PER_CHUNK // work, 1), MAX_CHUNK, stream.tasks)
    chunk = chunk if options.chunk is None else options.chunk
    require_count("chunk", chunk, maximum=MAX_TASKS)
    if options.runs_at_once is not None:
        require_count("runs_at_once", options.runs_at_once)
    sizes = np.full(tasks, rows["sample"]) if outline.samples is None else outline.samples[:tasks]
    sizes = count_scored(sizes, rows["train"]) if predictor == BLOCKS else sizes
    is_sealed = _is_sealed(protocol, outline, learner)
    sealed = _sealed_role(outline, rows, is_sealed)
    is_latest = learner.plain is not None and learner.plain.predict_latest is None
    is_latest &= sealed == "sample" and scoring.predictor == "fixed" and outline.scope != NEXT
    scoring = dataclasses.replace(scoring, sealed=sealed, scores_latest=is_latest)
    if options.gain and sealed is None:
        raise InputError("`gain` needs examples that never train. Give the stream a reserve_pool.")
    has_gain = sealed is not None and (outline.gain if options.gain is None else options.gain)
    weights = None if outline.weights is None else outline.weights[:tasks]
    settings["configurations"] = settings.get("configurations", 1) * count_picks(learner)
    facts = scoring.is_fixed, is_sealed, sealed is not None, bool(has_gain), seeds
    experiment = Experiment(
        stream=stream,
        outline=outline,
        spec=spec,
        rows=rows,
        tasks=tasks,
        learner=learner,
        scoring=scoring,
        settings=cumulative_settings(settings, Design(scoring.loss, spec, sizes, weights, *facts)),
        seeds=seeds,
        options=options,
        chunk=1 if options.matrix else chunk,
        failed_premises=_failed_premises(stream, outline, learner),
        task_values=values,
        protocol=protocol,
        has_gain=bool(has_gain),
        is_compared=is_compared,
    )
    # Tried on the planned ledger, so that a bound that cannot apply is refused before training.
    planned = {"weight": weights, "provenance": Provenance(protocol)}
    planned |= dataclasses.asdict(experiment.settings)
    certify(Ledger(sizes, np.zeros(tasks), unscored=0, **planned))  # type: ignore[arg-type]
    return experiment


def traceable(hyper: Mapping[str, float]) -> Hyper:
    return jax.tree.map(lambda value: np.asarray(value, jnp.result_type(value)), dict(hyper))


def count_picks(learner: Learner) -> int:
    """The runs that its starting weights may have been picked from, by these very examples."""
    return math.prod(each.among for each in learner.tuned_on if isinstance(each, Picked))


def count_tasks(stream: Stream, tasks: int | None) -> int:
    tasks = stream.tasks if tasks is None else tasks
    require_count("tasks", tasks, maximum=MAX_TASKS)
    if tasks > stream.tasks:
        raise InputError(
            f"the stream has {stream.tasks} tasks, not {tasks}. Ask for fewer, or make it longer."
        )
    return tasks


def _require_parts(stream: object, learner: object) -> None:
    if not isinstance(stream, Stream):
        raise InputError(
            "give a stream first, such as jaxcl.streams.permuted(dataset, tasks=10). For one of "
            "your own, use streams.generated, or subclass jaxcl.types.Stream."
        )
    if not isinstance(learner, Learner | PlainLearner):
        raise InputError("the learner must come from a factory, such as jaxcl.learners.sgd(model).")
    if isinstance(learner, PlainLearner) and not isinstance(learner.model, Model):
        raise InputError(
            "the model must come from a factory, such as jaxcl.models.mlp(). For a module of your "
            "own, use models.from_nnx, from_linen or from_equinox."
        )


def _first_task(stream: Stream) -> tuple[Spec, dict[str, int]]:
    """A `transform` may crop bytes or make them floats, and buffers must hold what it gives."""
    key = task_step.seed_key(0)
    arrays = stream.arrays(Needs([key], [0], ROLES))
    task, given = every_role(draw_of(stream)).eval_shape(key, np.int32(0), arrays)
    if stream.examples and any(each and each.ids is None for each in given.values()):
        raise InputError("a stream that counts its examples must give their ids in every draw.")
    rows = {role: len(each.batch.mask) if each else 0 for role, each in given.items()}
    spec = stream.spec.like(task.sample)
    if stream.outline.sampling is None:  # A table may grow.
        most = stream.tasks * (rows["train"] + rows["sample"])
        spec = dataclasses.replace(spec, most_examples=int(most))
    return spec, rows


def _is_sealed(protocol: str, outline: Outline, learner: Learner) -> bool:
    return protocol == "holdout" and outline.seals_samples and learner.fit is None


def _sealed_role(outline: Outline, rows: Mapping[str, int], is_sealed: bool) -> str | None:
    """A reserve of its own comes first, then the bound samples, and then a share of a pool."""
    has_own = rows["reserve"] > 0 and outline.reserve_from == "reserve"
    if is_sealed and not has_own and outline.scope != SEEN:
        return "sample"
    return "reserve" if rows["reserve"] else None


def _failed_premises(stream: Stream, outline: Outline, learner: Learner) -> dict[int, str]:
    failed = dict(stream.failed_premises)
    failed |= failed_by_overlap(stream.derived_from, outline.pretrained_on, "features")
    failed |= failed_by_overlap(stream.derived_from, [learner.pretrained_on], "weights")
    if UNKNOWN_DATA in learner.tuned_on:
        failed[2] = (
            "it is not known what `initial_weights` were trained on. Give the run or the saved "
            "model that they come from, or declare it with `trained_on`"
        )
    elif any(outline.certifies_any(e) for e in learner.tuned_on if isinstance(e, SeenExamples)):
        failed[2] = (
            "the learner was trained or tuned on examples of this stream's bound, test or reserve "
            "pool, or on equal ones. If examples may be equal by chance, set `allow_repeats`"
        )
    return failed
