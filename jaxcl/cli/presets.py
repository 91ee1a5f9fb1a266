"""Named sets of flags for `jaxcl run`. docs/experiments.md says how they were tuned."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxcl.data import Dataset
from jaxcl.errors import InputError, require_choice
from jaxcl.streams import Roles

TASKS = 120
SELF_SAMPLES = 500
"""The most bound examples that a preset gives a task under `self`."""
MODELS_OF_RAW_INPUTS = ("cnn", "resnet18", "transformer")
TUNED_ON_THE_DIGITS = (
    "the presets were tuned on pools of MNIST that overlap the default digits. Give --data, such "
    "as tfds:mnist"
)


class Preset(NamedTuple):
    stream: str
    protocol: dict[str, Any]
    """The flag of that name, and those that only suit its value. Likewise the next two."""
    model: dict[str, Any]
    learner: dict[str, Any]
    train: int | None
    """The most training examples that it gives a task under `holdout`. `None`: all there are."""
    features: str | None = None
    pool_shares: tuple[int, int] | None = None
    """`holdout` keeps one example in so many for the bound, and one in so many for testing."""
    flags: Mapping[str, Any] | None = None
    """Those for the data and the stream. By default, only the number of tasks."""
    bound_comes_last: bool = False
    """Takes the bound pool from the end of its subset, whose start it was tuned on."""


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
        {"model": "mlp", "hidden": (256, 128)},
        _WITH_TRAINING_DATA
        | {
            "weight_decay": 0.1,
            "input_dropout": 0.25,
            "buffer_size": 200_000,
            "replay_examples": 100_000,
        },
        train=20_000,
        features="strokes",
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
        pool_shares=(6, 6),
    ),
    "split-mnist-self": Preset(
        "split",
        # Blocks pay no KL, which is most of a drawn head's certificate.
        {"protocol": "self", "predictor": "blocks", "tuned_on_test": True},
        _TRUNK,
        _BAYES_HEAD,
        train=5000,
        features="strokes",
    ),
    "class-mnist": Preset(
        "classes",
        {"protocol": "holdout", "scope": "seen"},
        {"model": "linear"},
        {"learner": "ranpac", "width": 10_000, "ridge": 0.002},
        train=None,
        features="strokes",
        flags={"incremental": "class"},
    ),
    "split-cifar10-dinov2": Preset(
        "split",
        {"protocol": "holdout", "planned_risk": 0.055},
        _TRUNK,
        _WITH_TRAINING_DATA | {"weight_decay": 1.5, "input_dropout": 0.5, "replay_examples": 6000},
        train=1000,
        features="dinov2",
        pool_shares=(3, 12),
        flags={"tasks": TASKS, "subset": 5400},
        bound_comes_last=True,
    ),
    "banking77": Preset(
        "classes",
        {"protocol": "holdout", "scope": "seen", "planned_risk": 0.05},
        {"model": "linear"},
        {"learner": "ranpac", "width": 10_000, "ridge": 0.02},
        train=None,
        features="minilm",
        pool_shares=(3, 14),
        flags={
            "text": "text",
            "label": "category",
            "classes_per_task": 7,
            "incremental": "class",
        },
    ),
    "arxiv": Preset(
        "documents",
        {"protocol": "holdout", "train": 160, "samples": 80, "test": 5},
        {"model": "language_model", "lora": 16},
        {"learner": "sgd", "learning_rate": 0.001},
        train=None,
        flags={"text": "abstract", "by": "month", "max_tokens": 64},
    ),
}


def with_preset(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Flags that the user gave win, and another learner, model or protocol gets its defaults."""
    if "preset" not in flags:
        return dict(flags)
    require_choice("preset", flags["preset"], PRESETS)
    preset, model = PRESETS[flags["preset"]], flags.get("model")
    if flags.get("stream", preset.stream) != preset.stream:
        raise InputError(
            f"the preset {flags['preset']} is for the {preset.stream} stream, not "
            f"{flags['stream']}. Drop one of the two."
        )
    values: dict[str, Any] = {"stream": preset.stream, **(preset.flags or {"tasks": TASKS})}
    if preset.stream == "split":
        values["heads"] = "task"
    if preset.features and model not in MODELS_OF_RAW_INPUTS:
        values["features"] = preset.features
    elif model == "transformer" and preset.features == "minilm":
        values["weights"] = preset.features
    for name in ("protocol", "model", "learner"):
        group = getattr(preset, name)
        values |= group if flags.get(name, group[name]) == group[name] else {}
    return values | dict(flags)


def with_tuning_overlap(flags: Mapping[str, Any], dataset: Dataset) -> Dataset:
    """The default digits have pools of their own, so a preset has seen their bound examples."""
    if "preset" not in flags or "data" in flags:
        return dataset
    failed = {2: TUNED_ON_THE_DIGITS, **dataset.failed_premises}
    return dataclasses.replace(dataset, failed_premises=failed)


def preset_roles(
    flags: Mapping[str, Any], dataset: Dataset, given: dict[str, Any]
) -> dict[str, Any]:
    """The `given` options of `Roles`, and the preset's sizes, cut down to what the data has."""
    if "preset" not in flags:
        return given
    preset, examples, test_ids = PRESETS[flags["preset"]], len(dataset), dataset.test_ids
    # A preset was tuned on the training pool that pooling gives, in whatever form the data comes.
    given = {"official_test": False} | given
    if preset.pool_shares and flags["protocol"] == "holdout":
        bound, test = (max(examples // share, 1) for share in preset.pool_shares)
        test_pool = None if given.get("official_test") else test
        pool: int | list[int] = bound
        if preset.bound_comes_last:
            tested = set(test_ids.tolist()) if test_pool is None and test_ids is not None else ()
            pool = [each for each in range(examples - bound, examples) if each not in tested]
        given = {"bound_pool": pool, "test_pool": test_pool} | given
    if preset.train is None:
        return given
    roles = Roles(**given).with_official_test(dataset)
    pools = roles.pools(examples)
    if roles.protocol == "holdout":
        return {"train": min(preset.train, len(pools.train))} | given
    if roles.protocol == "self":
        each = len(pools.bound) // max(flags["tasks"], 1)
        return {"samples": max(min(SELF_SAMPLES, each) - (roles.train or 0), 1)} | given
    return given
