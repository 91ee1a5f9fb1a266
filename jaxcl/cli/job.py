"""Turns the flags of `jaxcl run` into a stream and a learner, checked before any training."""

import argparse
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax

from jaxcl.bounds.settings import SETTING_NAMES, Settings
from jaxcl.cli.images import load_images
from jaxcl.cli.options import given
from jaxcl.cli.presets import preset_roles
from jaxcl.engine.experiment import make_experiment
from jaxcl.engine.running import list_seeds
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.learners import LEARNERS, Training
from jaxcl.models import MODELS
from jaxcl.streams import STREAMS, DatasetStream, Roles
from jaxcl.types import PlainLearner

DEFAULT_TASKS = 10
OPTIMIZERS = ("adam", "adamw", "adagrad", "adabelief", "lamb", "lion", "nadam", "rmsprop", "sgd")


class Job(NamedTuple):
    stream: DatasetStream
    learner: PlainLearner
    seeds: list[int]
    options: dict[str, Any]
    """The keyword arguments of `sweep`."""
    configuration: dict[str, Any]
    """Every choice, defaults included."""
    title: str
    description: str


def prepare_job(arguments: argparse.Namespace) -> Job:
    # Cheap checks first, so that a slip does not wait for the data to load.
    require_count("seeds", arguments.seeds)
    seeds = list_seeds(range(arguments.first_seed, arguments.first_seed + arguments.seeds))
    settings = given(arguments, SETTING_NAMES)
    Settings(**{name: value for name, value in settings.items() if name != "planned_risk"})
    stream_options = _options("stream", STREAMS, arguments)
    model_options = _options("model", MODELS, arguments)
    learner_options = _options("learner", LEARNERS, arguments)
    roles = given(arguments, _fields(Roles))
    Roles(**roles)

    if arguments.model == "cnn" and arguments.hidden is not None:
        if len(arguments.hidden) > 1:
            raise InputError("the cnn has one hidden layer: give --hidden one width.")
        model_options["hidden"] = arguments.hidden[0]
    if model_options.get("weights") == "random":
        model_options["weights"] = None
    training = _fields(Training) | {"optimizer": "adam"} | given(arguments, _fields(Training))
    del training["surrogate"]
    require_choice("optimizer", training["optimizer"], OPTIMIZERS)
    model = MODELS[arguments.model](**model_options)
    optimizer = getattr(optax, training["optimizer"])
    learner = LEARNERS[arguments.learner](
        model, **learner_options, **training | {"optimizer": optimizer}
    )

    dataset = load_images(arguments)
    roles = preset_roles(arguments, len(dataset), **roles)
    stream_options.setdefault(
        "tasks", DEFAULT_TASKS if arguments.tasks is None else arguments.tasks
    )
    stream = STREAMS[arguments.stream](dataset, **stream_options, **roles)
    options = given(arguments, ("predictor", "draws", "matrix")) | settings
    experiment = make_experiment(stream, learner, stream.tasks, **options)
    jax.eval_shape(lambda key: model.init(key, stream.spec), jax.random.key(0))

    if arguments.runs_at_once is not None:
        require_count("runs_at_once", arguments.runs_at_once)
        options["runs_at_once"] = arguments.runs_at_once

    scoring, sizes = experiment.scoring, stream.sizes
    configuration = {
        "data": {
            "name": dataset.name,
            "examples": len(dataset),
            "shape": stream.spec.input_shape,
            "classes": dataset.class_names,
        },
        "stream": {"name": arguments.stream, **stream_options, "tasks": stream.tasks},
        "protocol": stream.protocol,
        "examples_per_task": sizes._asdict(),
        "pools": {role: len(ids) for role, ids in stream.pools._asdict().items()},
        "model": {"name": arguments.model, **model_options},
        "learner": {"name": arguments.learner, **learner_options, **training},
        "predictor": scoring.predictor,
        "draws": scoring.draws if scoring.predictor == "gibbs" else None,
        "loss": scoring.loss.name,
        "settings": dataclasses.asdict(experiment.settings),
        "seeds": seeds,
    }
    title = (
        f"{arguments.stream} stream, {arguments.learner} on {arguments.model}, {stream.protocol}"
    )
    description = (
        f"{dataset.name} ({len(dataset):,} examples): {title}.\n{stream.tasks:,} tasks, each with "
        f"{sizes.sample:,} bound examples and {'up to ' * stream.has_padding}{sizes.train:,} "
        "others to train on."
    )
    return Job(stream, learner, seeds, options, configuration, title, description)


def _fields(options: type) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(options)}


def _defaults(factory: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(factory).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def _options(
    kind: str, factories: dict[str, Callable[..., Any]], arguments: argparse.Namespace
) -> dict[str, Any]:
    """The chosen factory's defaults and flags. A flag meant for another one is refused."""
    name = getattr(arguments, kind)
    require_choice(kind, name, factories)
    defaults = _defaults(factories[name])
    # The settings are for every run, though a learner that descends the bound takes them too.
    taken = {*inspect.signature(factories[name]).parameters, *SETTING_NAMES}
    for other, factory in factories.items():
        if stray := given(arguments, _defaults(factory).keys() - taken):
            flag = "--" + min(stray).replace("_", "-")
            raise InputError(f"{flag} is for the {kind} {other}, not {name}. Drop it.")
    return defaults | given(arguments, defaults)
