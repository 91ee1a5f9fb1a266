"""Turns the flags of `run` and `compare` into a stream and a learner, before any training."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from jaxcl.bounds.premises import BLOCKS
from jaxcl.bounds.settings import SETTING_NAMES, Settings
from jaxcl.cli.datasets import READING, Inputs, load_dataset
from jaxcl.cli.experiment_flags import (
    DEFAULT_SEEDS,
    DEFAULT_TASKS,
    DOCUMENTS,
    IN_BLOCKS,
    OF_A_TABLE,
    OF_DOCUMENTS,
    SWEEP,
    TABLE,
    WHOLE_MODEL_RATE,
)
from jaxcl.cli.presets import preset_roles, with_tuning_overlap
from jaxcl.cli.terminal import progress_bar
from jaxcl.engine import Run
from jaxcl.engine.run_options import Callback, choose_predictor
from jaxcl.engine.running import list_seeds
from jaxcl.errors import InputError, require_count
from jaxcl.learners.recipes import build_learner, describe_learner
from jaxcl.options import declared, merged, picked, refuse_strays
from jaxcl.store.folder import Folder, stored_run
from jaxcl.store.migrations.inputs import former_label_flags, pooled_its_test_split
from jaxcl.store.migrations.runs import former_predictor
from jaxcl.streams import STREAMS, DatasetStream, Roles, documents, table
from jaxcl.tabular.recipe import build_table_learner, describe_table_learner
from jaxcl.types import Learner, PlainLearner, Stream

Flags = Mapping[str, Any]


class Source(NamedTuple):
    stream: Stream
    configuration: dict[str, Any]
    """Every choice, defaults included."""
    name: str
    shape: str


def seeds_and_options(flags: Flags) -> tuple[list[int], dict[str, Any]]:
    """The seeds, and the keyword arguments of `sweep`."""
    streams = {name: merged(factory, READING, Inputs) for name, factory in STREAMS.items()}
    streams[TABLE] = OF_A_TABLE
    streams[DOCUMENTS] = merged(OF_DOCUMENTS, without=["weights"])
    of_streams = {name: value for name, value in flags.items() if name not in SWEEP}
    refuse_strays("stream", [flags["stream"]], streams, of_streams)
    count = flags.get("seeds", 1 if flags["stream"] in (TABLE, DOCUMENTS) else DEFAULT_SEEDS)
    require_count("seeds", count)
    seeds = list_seeds(range(flags["first_seed"], flags["first_seed"] + count))
    options = picked(flags, SWEEP)
    # The engine completes a plan, from the stream's sizes.
    Settings(**picked(options, set(SETTING_NAMES) - {"planned_risk", "planned_samples"}))
    require_count("runs_at_once", options.get("runs_at_once", 1))
    return seeds, options


def make_learner(stream: str, flags: Flags) -> tuple[Learner | PlainLearner, dict[str, Any]]:
    """The learner, and every choice that made it."""
    if stream == TABLE:
        return build_table_learner(described := describe_table_learner(flags)), described
    if flags.get("model") == "language_model" and "lora" not in flags:
        flags = {"learning_rate": WHOLE_MODEL_RATE, **flags}
    learner = build_learner(described := describe_learner(flags))
    is_plain = isinstance(learner, PlainLearner)
    takes_steps = is_plain and IN_BLOCKS.keys() <= described["learner"].keys()
    if flags.get("protocol") == "self" and takes_steps and "epochs" not in flags:
        former = former_predictor(stored_run(flags["out"])) if "out" in flags else None
        if choose_predictor("self", learner, flags.get("predictor", former)) == BLOCKS:
            learner = build_learner(described := describe_learner({**IN_BLOCKS, **flags}))
    return learner, described


def load_source(flags: Flags) -> Source:
    if stored := stored_run(flags["out"]) if "out" in flags else None:
        flags = former_label_flags(stored) | dict(flags)
    if flags["stream"] == DOCUMENTS:
        return _documents(flags)
    return _table(flags) if flags["stream"] == TABLE else _images(flags, stored)


def _images(flags: Flags, stored: Folder | None) -> Source:
    factory, roles = STREAMS[flags["stream"]], picked(flags, declared(Roles))
    if stored and pooled_its_test_split(stored):
        roles.setdefault("official_test", False)
    Roles(**roles)
    own = declared(inspect.unwrap(factory))
    options = {name: flags.get(name, option.default) for name, option in own.items()}
    if "tasks" not in options:
        options["tasks"] = flags.get("tasks", len(flags.get("angles", ())) or DEFAULT_TASKS)
    dataset, reading = load_dataset(flags)
    dataset = with_tuning_overlap(flags, dataset)
    stream = factory(dataset, **options, **preset_roles(flags, dataset, roles))
    options = {"name": flags["stream"], **options}
    return _described(stream, {"classes": dataset.class_names, **reading}, options)


def _documents(flags: Flags) -> Source:
    if "data" not in flags:
        raise InputError("name the file of texts with --data FILE.")
    if flags["model"] != "language_model":
        raise InputError(f"documents are for the model language_model, not {flags['model']}.")
    stream = documents(flags["data"], **(options := picked(flags, OF_DOCUMENTS)))
    own = picked(options, merged(OF_DOCUMENTS, without=["weights", *declared(Roles)]))
    return _described(stream, {}, {"name": DOCUMENTS, **own})


def _described(stream: DatasetStream, data: Flags, options: Flags) -> Source:
    sizes, dataset = stream.sizes, stream.dataset
    configuration = {
        "data": {
            "name": dataset.name,
            "examples": len(dataset),
            "shape": stream.spec.input_shape,
            **data,
        },
        "stream": {**options, "tasks": stream.tasks},
        "examples_per_task": sizes._asdict(),
        "pools": {role: len(ids) for role, ids in stream.pools._asdict().items()},
    }
    shape = (
        f"{stream.tasks:,} tasks, each with {sizes.sample:,} bound examples and "
        f"{'up to ' * stream.has_padding}{sizes.train:,} others to train on."
    )
    if not stream.roles.certify:
        shape = f"{stream.tasks:,} tasks of up to {sizes.train:,} examples, and no certificate."
    return Source(stream, configuration, f"{dataset.name} ({len(dataset):,} examples)", shape)


def _table(flags: Flags) -> Source:
    if "data" not in flags:
        raise InputError("name the table with --data FILE.")
    stream = table(flags["data"], **picked(flags, OF_A_TABLE))
    features, sizes = stream.rows.schema.features, stream.windows.sizes
    configuration = {
        "data": {"rows": stream.examples, "features": [[f.name, f.kind] for f in features]},
        "stream": {"name": TABLE, **dataclasses.asdict(stream.options)},
    }
    rows = f"{sizes.min():,} to {sizes.max():,}" if sizes.min() < sizes.max() else f"{sizes[0]:,}"
    labelled = stream.options.labelled
    used = "all of them" if labelled is None else f"up to {labelled:,} random ones"
    shape = f"{stream.tasks:,} windows of {rows} rows, with the labels of {used}."
    name = f"{flags['data']} ({stream.examples:,} rows, {len(features):,} features)"
    return Source(stream, configuration, name, shape)


@contextmanager
def progress(total: int, stored: Sequence[Run] = ()) -> Iterator[Callback]:
    """Shows how many of `total` tasks are finished, in all runs together."""
    reached = {(run.experiment, run.seed): run.tasks for run in stored}
    with progress_bar(total, done := sum(reached.values())) as advance:

        def on_chunk(run: Run, _: Any) -> None:
            nonlocal done
            done += run.tasks - reached.get((run.experiment, run.seed), 0)
            reached[run.experiment, run.seed] = run.tasks
            advance(done)

        yield on_chunk
        advance(total)
