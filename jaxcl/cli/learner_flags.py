"""The flags of every model and learner, each under a topic of its own."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from jaxcl.cli.parser import Parser
from jaxcl.learners import LEARNERS, Training
from jaxcl.learners.recipes import json_options
from jaxcl.models import MODELS
from jaxcl.options import Option


def add_learner_flags(
    parser: Parser, without: Collection[str] = (), defaults: Mapping[str, Any] = {}
) -> None:
    """`without` names models, learners and options to leave out. `defaults` replace their own."""

    def options_of(factory: Callable[..., Any]) -> dict[str, Option]:
        return {
            name: option._replace(default=defaults.get(name, option.default))
            for name, option in json_options(factory).items()
            if name not in without
        }

    training = options_of(Training)
    parser.add_topic("training", "topics", "Training, by any learner that takes steps.", training)
    for kind, factories in {"model": MODELS, "learner": LEARNERS}.items():
        for name in (name for name in factories if name not in without):
            options = options_of(factories[name])
            own = {key: option for key, option in options.items() if option != training.get(key)}
            title = f"The {kind} {name}. {summary_of(factories[name])}"
            parser.add_topic(name, f"{kind}s", title, own, also=["training"] * (own != options))


def summary_of(factory: Callable[..., Any]) -> str:
    return (inspect.getdoc(factory) or "").partition("\n")[0]
