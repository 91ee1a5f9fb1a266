"""A learner as JSON: the names of its factories, and every one of their arguments."""

import dataclasses
import functools
import inspect
import json
import operator
from collections.abc import Callable, Mapping
from typing import Any

import optax

from jaxcl.bounds.settings import SETTING_NAMES
from jaxcl.errors import InputError, require_choice
from jaxcl.learners import LEARNERS, Training
from jaxcl.models import MODELS
from jaxcl.models.encoders.source import find
from jaxcl.types import Learner, PlainLearner

OPTIMIZERS = ("adam", "adamw", "adagrad", "adabelief", "lamb", "lion", "nadam", "rmsprop", "sgd")
NOT_JSON = ("surrogate", "augment", "initial_weights")
TRAINING = {f.name: f.default for f in dataclasses.fields(Training) if f.name not in NOT_JSON}
TRAINING["optimizer"] = "adam"
FACTORIES = {"model": MODELS, "learner": LEARNERS}


def learner_option_names() -> list[str]:
    factories = [factory for table in FACTORIES.values() for factory in table.values()]
    return [*FACTORIES, *TRAINING, *(name for each in factories for name in defaults_of(each))]


def describe_learner(options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Sorts flat options, such as a command's flags, into `model` and `learner`, with defaults."""
    options = {"model": "mlp", "learner": "sgd", **options}
    model, learner = (factory_options(kind, FACTORIES[kind], options) for kind in FACTORIES)
    if model["name"] == "cnn" and isinstance(hidden_widths := model["hidden"], list | tuple):
        if len(hidden_widths) > 1:
            raise InputError("the cnn has one hidden layer: give --hidden one width.")
        model["hidden"] = hidden_widths[0]
    if model["name"] == "transformer":
        model["weights"] = find(model["weights"]).pinned
    if model.get("weights") == "random":
        model["weights"] = None
    taken = inspect.signature(LEARNERS[learner["name"]]).parameters
    if stray := options.keys() & TRAINING.keys() - taken.keys():
        flag = "--" + min(stray).replace("_", "-")
        raise InputError(f"{flag} is for learners that take steps, not {learner['name']}. Drop it.")
    training = {name: options.get(name, TRAINING[name]) for name in TRAINING if name in taken}
    return {"model": model, "learner": training | learner}


def flat_options(described: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `describe_learner`."""
    names = {kind: described[kind]["name"] for kind in FACTORIES}
    return {**described["model"], **described["learner"], **names}


def build_learner(
    described: Mapping[str, Any], call: Callable[..., Any] = operator.call
) -> Learner | PlainLearner:
    """The learner is `call(method, model, **options)`."""
    return _build(json.dumps([described["model"], described["learner"]], sort_keys=True), call)


# Cached, so that the same description finds its compiled programs.
@functools.lru_cache(maxsize=8)
def _build(described: str, call: Callable[..., Any]) -> Learner | PlainLearner:
    model, learner = json.loads(described)
    if "optimizer" in learner:
        require_choice("optimizer", learner["optimizer"], OPTIMIZERS)
        learner["optimizer"] = getattr(optax, learner["optimizer"])
    built, method = MODELS[model.pop("name")](**model), LEARNERS[learner.pop("name")]
    return call(method, built, **learner)


def defaults_of(factory: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(inspect.unwrap(factory)).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def factory_options(
    kind: str, factories: Mapping[str, Callable[..., Any]], options: Mapping[str, Any]
) -> dict[str, Any]:
    """The name and arguments of the factory `options[kind]`. One meant for another is refused."""
    require_choice(kind, name := options[kind], factories)
    # The settings are for every run, though a learner that descends the bound takes them too.
    taken = {*inspect.signature(factories[name]).parameters, *TRAINING, *SETTING_NAMES}
    for other, factory in factories.items():
        if stray := options.keys() & defaults_of(factory).keys() - taken:
            flag = "--" + min(stray).replace("_", "-")
            remedy = f"Drop it, or choose {other}."
            raise InputError(f"{flag} is for the {kind} {other}, not {name}. {remedy}")
    defaults = defaults_of(factories[name])
    return {"name": name} | {key: options.get(key, value) for key, value in defaults.items()}
