"""A learner as JSON: the names of its factories, and every one of their arguments."""

import functools
import inspect
import json
import operator
from collections.abc import Callable, Mapping
from typing import Any

import optax

from jaxcl.bounds.settings import SETTING_NAMES
from jaxcl.errors import InputError, require_choice
from jaxcl.learners import LEARNERS
from jaxcl.models import MODELS
from jaxcl.models.decoders import settings
from jaxcl.models.encoders.source import find
from jaxcl.options import Option, declared, entry_kinds, refuse_strays
from jaxcl.types import Learner, PlainLearner

OPTIMIZERS = ("adam", "adamw", "adagrad", "adabelief", "lamb", "lion", "nadam", "rmsprop", "sgd")
OPTIMIZER = Option("optimizer", str, "adam", f"One of optax's: {', '.join(OPTIMIZERS)}.")
FACTORIES = {"model": MODELS, "learner": LEARNERS}
DEFAULTS = {"model": "mlp", "learner": "sgd"}


def json_options(factory: Callable[..., Any]) -> dict[str, Option]:
    """Those of a factory's options that a recipe holds. An optimiser goes by its name."""
    own = declared(inspect.unwrap(factory))
    return {
        name: OPTIMIZER if option.default is optax.adam else option
        for name, option in declared(factory).items()
        if option.kinds or option.default is optax.adam or (name in own and option.default is None)
    }


def learner_option_names() -> list[str]:
    factories = [factory for table in FACTORIES.values() for factory in table.values()]
    return [*FACTORIES, *dict.fromkeys(name for each in factories for name in json_options(each))]


def describe_learner(options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Sorts flat options, such as a command's flags, into `model` and `learner`, with defaults.

    An option of another model or learner is refused, and one of none is ignored.
    """
    options, described = DEFAULTS | dict(options), {}
    for kind, factories in FACTORIES.items():
        refuse_strays(kind, [options[kind]], factories, without_settings(options))
        described[kind] = {"name": options[kind]} | {
            name: _as_declared(options.get(name, option.default), option)
            for name, option in json_options(factories[options[kind]]).items()
        }
    model = described["model"]
    if model["name"] == "transformer":
        model["weights"] = find(model["weights"]).pinned
    elif model["name"] == "language_model":
        files = settings.find(model["weights"]).named
        model["weights"] = f"{files.name}@{files.revision}"
    if model.get("weights") == "random":
        model["weights"] = None
    return described


def without_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings are for every run, though a learner that descends the bound takes them too."""
    return {name: value for name, value in options.items() if name not in SETTING_NAMES}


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


def _as_declared(value: Any, option: Option) -> Any:
    """One flag may serve a factory that takes a list and one that takes a single value."""
    if not isinstance(value, list | tuple) or any(map(entry_kinds, option.kinds)):
        return value
    if len(value) != 1:
        raise InputError(f"`{option.name}` takes one value here, not {len(value)}.")
    return value[0]
