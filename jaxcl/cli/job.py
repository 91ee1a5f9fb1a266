"""Turns the flags of `jaxcl run` into a stream and a learner, checked before any training."""

import argparse
import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

from jaxcl.bounds.settings import SETTING_NAMES, Settings
from jaxcl.cli.images import IMAGE_OPTIONS, load_images
from jaxcl.cli.options import fill_unset, given
from jaxcl.cli.presets import preset_roles
from jaxcl.engine.running import list_seeds
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.learners.recipes import (
    build_learner,
    defaults_of,
    describe_learner,
    factory_options,
    learner_option_names,
)
from jaxcl.store.contents import Folder
from jaxcl.store.stored_runs import former_label_flags, pooled_its_test_split, stored_run
from jaxcl.streams import STREAMS, Roles, table
from jaxcl.tabular.options import TABLE_OPTIONS
from jaxcl.tabular.recipe import build_table_learner, describe_table_learner
from jaxcl.types import Learner, PlainLearner, Stream

DEFAULTS = {"stream": "permuted", "protocol": "holdout", "seeds": 3}
DEFAULT_TASKS = 10
ROLES = tuple(Roles.__dataclass_fields__)
OF_ANY_DATA = {"protocol", "label", "missing", "as_written", "group"}
STREAM_OPTIONS = {name for factory in STREAMS.values() for name in defaults_of(factory)}


class Job(NamedTuple):
    stream: Stream
    learner: Learner | PlainLearner
    seeds: list[int]
    options: dict[str, Any]
    """The keyword arguments of `begin_sweep`."""
    configuration: dict[str, Any]
    """Every choice, defaults included."""
    title: str
    description: str


class Source(NamedTuple):
    stream: Stream
    configuration: dict[str, Any]
    name: str
    shape: str


def prepare_job(arguments: argparse.Namespace) -> Job:
    # Cheap checks first, so that a slip does not wait for the data to load.
    seeds, options = seeds_and_options(arguments)
    learner, described = make_learner(arguments.stream, given(arguments, learner_option_names()))
    source = load_source(arguments)
    names = described["learner"]["name"], described["model"]["name"]
    title = "{} stream, {} on {}, {}".format(arguments.stream, *names, arguments.protocol)
    description = f"{source.name}: {title}.\n{source.shape}"
    configuration = source.configuration | described
    return Job(source.stream, learner, seeds, options, configuration, title, description)


def seeds_and_options(arguments: argparse.Namespace) -> tuple[list[int], dict[str, Any]]:
    """The seeds, and the keyword arguments of `begin_sweep`. It fills in the defaults."""
    fill_unset(arguments, DEFAULTS | ({"seeds": 1} if arguments.stream == "table" else {}))
    require_choice("stream", arguments.stream, [*STREAMS, "table"])
    require_count("seeds", arguments.seeds)
    seeds = list_seeds(range(arguments.first_seed, arguments.first_seed + arguments.seeds))
    settings = given(arguments, set(SETTING_NAMES) - {"loss_range"})
    Settings(**{name: value for name, value in settings.items() if name != "planned_risk"})
    if arguments.runs_at_once is not None:
        require_count("runs_at_once", arguments.runs_at_once)
    options = "tasks", "predictor", "draws", "matrix", "diagnostics", "fresh_gap"
    return seeds, given(arguments, options) | settings


def make_learner(
    stream: str, flags: dict[str, Any]
) -> tuple[Learner | PlainLearner, dict[str, Any]]:
    """The learner, and every choice that made it."""
    if stream == "table":
        return build_table_learner(described := describe_table_learner(flags)), described
    return build_learner(described := describe_learner(flags)), described


def load_source(arguments: argparse.Namespace) -> Source:
    if stored := arguments.out and stored_run(arguments.out):
        fill_unset(arguments, former_label_flags(stored))
    return _table(arguments) if arguments.stream == "table" else _images(arguments, stored)


def _images(arguments: argparse.Namespace, stored: Folder | None) -> Source:
    _refuse(arguments, set(TABLE_OPTIONS) - OF_ANY_DATA, "the table stream")
    flags = given(arguments, ("stream", *STREAM_OPTIONS - {"tasks"}))
    options = factory_options("stream", STREAMS, flags)
    roles = given(arguments, ROLES)
    if stored and pooled_its_test_split(stored):
        roles.setdefault("official_test", False)
    Roles(**roles)
    if arguments.tasks is not None or "tasks" not in options:
        by_default = len(options.get("angles") or ()) or DEFAULT_TASKS
        options["tasks"] = by_default if arguments.tasks is None else arguments.tasks
    dataset = load_images(arguments)
    roles = preset_roles(arguments, dataset, **roles)
    stream = STREAMS[options.pop("name")](dataset, **options, **roles)
    sizes = stream.sizes
    configuration = {
        "data": {
            "name": dataset.name,
            "examples": len(dataset),
            "shape": stream.spec.input_shape,
            "classes": dataset.class_names,
            **given(arguments, IMAGE_OPTIONS),
        },
        "stream": {"name": arguments.stream, **options, "tasks": stream.tasks},
        "examples_per_task": sizes._asdict(),
        "pools": {role: len(ids) for role, ids in stream.pools._asdict().items()},
    }
    shape = (
        f"{stream.tasks:,} tasks, each with {sizes.sample:,} bound examples and "
        f"{'up to ' * stream.has_padding}{sizes.train:,} others to train on."
    )
    return Source(stream, configuration, f"{dataset.name} ({len(dataset):,} examples)", shape)


def _table(arguments: argparse.Namespace) -> Source:
    others = {*ROLES, *STREAM_OPTIONS, *IMAGE_OPTIONS} - {*OF_ANY_DATA, "tasks"}
    _refuse(arguments, others, "streams of images")
    if arguments.data is None:
        raise InputError("name the table with --data FILE.")
    stream = table(arguments.data, **given(arguments, (*TABLE_OPTIONS, "allow_repeats", "group")))
    features, sizes = stream.rows.schema.features, stream.windows.sizes
    configuration = {
        "data": {"rows": stream.examples, "features": [[f.name, f.kind] for f in features]},
        "stream": {"name": "table", **dataclasses.asdict(stream.options)},
    }
    rows = f"{sizes.min():,} to {sizes.max():,}" if sizes.min() < sizes.max() else f"{sizes[0]:,}"
    labelled = stream.options.labelled
    used = "all of them" if labelled is None else f"up to {labelled:,} random ones"
    shape = f"{stream.tasks:,} windows of {rows} rows, with the labels of {used}."
    name = f"{arguments.data} ({stream.examples:,} rows, {len(features):,} features)"
    return Source(stream, configuration, name, shape)


def _refuse(arguments: argparse.Namespace, names: Iterable[str], meant_for: str) -> None:
    if stray := given(arguments, names):
        flag = "--" + min(stray).replace("_", "-")
        raise InputError(f"{flag} is for {meant_for}, not {arguments.stream}. Drop it.")
