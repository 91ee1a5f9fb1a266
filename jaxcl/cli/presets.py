"""Named sets of flags for `jaxcl run`. docs/optimisation.md says how they were tuned."""

import argparse
from typing import Any, NamedTuple

from jaxcl.cli.options import fill_unset
from jaxcl.errors import InputError, require_choice

TASKS = 120
SELF_SAMPLES = 500
"""The most bound examples that a preset gives a task under `self`."""
IMAGE_MODELS = ("cnn", "resnet18")


class Preset(NamedTuple):
    stream: str
    protocol: dict[str, Any]
    """The flag of that name, and those that only suit its value. Likewise the next two."""
    model: dict[str, Any]
    learner: dict[str, Any]
    train: int
    """The most training examples that it gives a task under `holdout`."""
    features: str | None = None
    pool_share: int | None = None
    """`holdout` keeps one example in so many for the bound, and as many for testing."""


_TRUNK = {"model": "mlp", "hidden": (128, 64)}
_BAYES_HEAD = {
    "learner": "bayes_head",
    "learning_rate": 0.003,
    "anneal": True,
    "weight_decay": 1.0,
    "input_dropout": 0.2,
    "buffer_size": 60_000,
    "replay_examples": 20_000,
}
# Thousands of examples a task settle a head in fewer and smaller steps.
_WITH_TRAINING_DATA = _BAYES_HEAD | {"head_steps": 30, "head_learning_rate": 0.2, "batch_size": 256}

PRESETS = {
    "split-mnist": Preset(
        "split",
        {"protocol": "holdout", "planned_risk": 0.007},
        _TRUNK,
        _WITH_TRAINING_DATA | {"weight_decay": 0.2, "input_dropout": 0.1},
        train=5000,
        features="edges",
    ),
    "permuted-mnist": Preset(
        "permuted",
        {"protocol": "holdout", "planned_risk": 0.02},
        {"model": "mlp", "hidden": (256, 128)},
        {
            "learner": "align",
            "learning_rate": 0.005,
            "anneal": True,
            "weight_decay": 0.1,
            "batch_size": 256,
        },
        train=20_000,
    ),
    "split-cifar10": Preset(
        "split",
        {"protocol": "holdout", "planned_risk": 0.14},
        _TRUNK,
        _WITH_TRAINING_DATA
        | {"learning_rate": 0.0015, "input_dropout": 0.4, "buffer_size": 100_000},
        train=5000,
        features="resnet18,edges",
        pool_share=6,
    ),
    "split-mnist-self": Preset(
        "split", {"protocol": "self"}, _TRUNK, _BAYES_HEAD, train=5000, features="edges"
    ),
}


def add_preset_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", metavar="NAME", help=", ".join(PRESETS))


def apply_preset(arguments: argparse.Namespace) -> None:
    """Flags that the user gave win, and another learner, model or protocol gets its defaults."""
    if arguments.preset is None:
        return
    require_choice("preset", arguments.preset, PRESETS)
    preset = PRESETS[arguments.preset]
    if arguments.stream not in (None, preset.stream):
        raise InputError(
            f"the preset {arguments.preset} is for the {preset.stream} stream, not "
            f"{arguments.stream}. Drop one of the two."
        )
    values: dict[str, Any] = {"stream": preset.stream, "tasks": TASKS}
    if preset.stream == "split":
        values["heads"] = "task"
    if arguments.model not in IMAGE_MODELS:
        values["features"] = preset.features
    for name in ("protocol", "model", "learner"):
        flags = getattr(preset, name)
        values |= flags if getattr(arguments, name) in (None, flags[name]) else {}
    fill_unset(arguments, values)


def preset_roles(
    arguments: argparse.Namespace, examples: int, test_ids: Any = None, **given: Any
) -> dict[str, Any]:
    """The `given` options of `Roles`, and the preset's sizes, cut down to what the data has."""
    from jaxcl.streams import Roles

    if arguments.preset is None:
        return given
    preset = PRESETS[arguments.preset]
    if preset.pool_share and arguments.protocol == "holdout":
        pool = max(examples // preset.pool_share, 1)
        test_pool = None if given.get("official_test") else pool
        given = {"bound_pool": pool, "test_pool": test_pool} | given
    roles = Roles(**given).with_official_test(test_ids, "the data")
    pools = roles.pools(examples)
    if roles.protocol == "holdout":
        return {"train": min(preset.train, len(pools.train))} | given
    if roles.protocol == "self":
        each = len(pools.bound) // max(arguments.tasks, 1)
        return {"samples": max(min(SELF_SAMPLES, each) - (roles.train or 0), 1)} | given
    return given
