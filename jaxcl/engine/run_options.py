"""The options of a run, and the scoring that they ask for."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from jaxcl import losses
from jaxcl.bounds.premises import BLOCKS, ONLINE
from jaxcl.engine.anytime import Watch
from jaxcl.engine.scoring import DEFAULT_DRAWS, Scoring
from jaxcl.engine.task_scan import draw_of
from jaxcl.errors import InputError, require_count
from jaxcl.outputs import are_classes
from jaxcl.types import (
    Learner,
    Loss,
    Outline,
    PlainLearner,
    Spec,
    Stream,
)

MAX_MOMENTS = 10_000
Callback = Callable[[Any, list[dict[str, float]]], None]
"""Gets a `Run`, and its new tasks' metrics."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options of every way to run, beside the certificate's `Settings`."""

    hyper: Mapping[str, Sequence[float]] | None = None
    """Values to try for entries of the learner's `hyper`. The combinations share δ, as the seeds
    do, so the best of them may be picked afterwards."""
    tasks: int | None = None
    """How many tasks to run. By default all of the stream's."""
    predictor: str | None = None
    """What the cumulative risk is of: fixed, blocks, drawn or gibbs.

    By default it is fixed. Under self it is blocks, or drawn for a learner that fits a posterior
    to the bound. Under paper it is drawn.
    """
    loss: Loss | None = None
    """The certified loss. By default 0-1, or that of a regression's table or of documents."""
    gain: bool | None = None
    """Proves what the final model gained over the one that the run started from.

    It takes a quarter of δ. By default it is on for documents.
    """
    draws: int | None = None
    """Monte Carlo draws a task, for the gibbs predictor. By default 64."""
    matrix: bool = False
    """Tests every task after every task, for forgetting and transfer. It costs T²."""
    anytime: int | None = None
    """Measures the accuracy on all that was met so far, so many times in each task.

    More than once needs the online protocol. Each time tests every task so far.
    """
    diagnostics: bool = False
    """Adds each layer's dead units, effective rank and norms to the metrics."""
    fresh_gap: bool = False
    """Learns each task from the initial weights too, to measure lost plasticity."""
    chunk: int | None = None
    """Tasks for each call of the compiled scan. It changes no result."""
    runs_at_once: int | None = None
    """How many runs go through vmap together on each device. It changes the rounding only.

    By default it follows from the device, the model and memory.
    """
    callback: Callback | None = None
    """Is called after each chunk, with the run and the new tasks' metrics."""
    tensorboard: str | os.PathLike[str] | None = None
    """A folder in which to log each task's metrics and certificate, for up to 100 runs."""


def choose_predictor(protocol: str, learner: Learner | PlainLearner, given: str | None) -> str:
    if given == BLOCKS and protocol != "self":
        raise InputError(f"the predictor blocks is for the protocol self, not {protocol}.")
    if given is not None:
        return given
    if protocol in ("holdout", ONLINE):
        return "fixed"
    return BLOCKS if protocol == "self" and isinstance(learner, PlainLearner) else "drawn"


def choose_scoring(
    stream: Stream,
    outline: Outline,
    spec: Spec,
    rows: Mapping[str, int],
    predictor: str,
    options: RunOptions,
) -> Scoring:
    draws = options.draws
    if draws is not None and predictor != "gibbs":
        raise InputError(f"`draws` is for the gibbs predictor, not {predictor}: drop it.")
    if (options.matrix or options.fresh_gap) and not rows["test"]:
        raise InputError(
            f"{'the matrix' if options.matrix else '`fresh_gap`'} needs test examples, and this "
            "stream has none. For a table, set `labelled`."
        )
    loss = outline.loss if options.loss is None else options.loss
    if isinstance(loss, Loss) and loss.for_classes is not None:
        loss = loss.for_classes(spec.classes)
    return Scoring(
        predictor,
        losses.default_for(spec) if loss is None else loss,
        DEFAULT_DRAWS if draws is None else draws,
        online=stream.protocol == ONLINE,
        boundaries=outline.boundaries,
        keeps_order=outline.keeps_order,
        watch=None if options.anytime is None else _watch(stream, spec, rows, options.anytime),
        diagnostics=bool(options.diagnostics),
        fresh=spec if options.fresh_gap else None,
        fresh_is_rival=not (options.fresh_gap and outline.old_classes_compete),
    )


def _watch(stream: Stream, spec: Spec, rows: Mapping[str, int], moments: int) -> Watch:
    require_count("anytime", moments, maximum=MAX_MOMENTS)
    if moments > 1 and stream.protocol != ONLINE:
        raise InputError(
            f"{stream.protocol} learns a task at a time, so `anytime` can only be 1. Use online."
        )
    has_classes = spec.classes > 1 and are_classes(jax.eval_shape(spec.padding).y)
    if not (has_classes and rows["test"]) or stream.outline.sampling is not None:
        raise InputError("`anytime` needs classes, and test examples that never train. Drop it.")
    return Watch(draw_of(stream.unmixed()), stream.has_met, stream.tasks, moments)
