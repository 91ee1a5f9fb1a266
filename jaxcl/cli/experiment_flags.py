"""The flags that `run` and `compare` share."""

import argparse
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from jaxcl.bounds.settings import SETTING_NAMES
from jaxcl.cli.cluster import Cluster
from jaxcl.cli.datasets import READING, Inputs
from jaxcl.cli.learner_flags import add_learner_flags, summary_of
from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.cli.presets import PRESETS, with_preset
from jaxcl.cli.values import COUNT_OR_NAME, FOLDER, Form
from jaxcl.engine import sweep
from jaxcl.learners import Training
from jaxcl.options import declared, merged, picked
from jaxcl.streams import STREAMS, Roles, documents, table
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.recipe import TABLE_DEFAULTS

DEFAULT_STREAM, TABLE, DOCUMENTS = "permuted", "table", "documents"
DEFAULT_TASKS, DEFAULT_SEEDS = 10, 3
IN_BLOCKS = {"min_steps": 60, "batch_size": 32}
"""Under self no example is in two tasks, so one epoch may be only a few steps."""
# `loss_range` comes with the loss, which only a table's flags choose.
SWEEP = {n: option for n, option in merged(sweep, without=["loss_range"]).items() if option.kinds}
OF_A_TABLE = merged(TableOptions, table, without=["tuning"])
OF_DOCUMENTS = merged(documents, without=["path"])
FOR_DOCUMENTS = {"model": "language_model", "batch_size": 4}
WHOLE_MODEL_RATE = 5e-5
"""The usual rate suits adapters, and would ruin a pretrained model's own weights."""


def add_experiment_flags(parser: Parser, examples: Sequence[str]) -> None:
    text = f"One of the streams below (default: {DEFAULT_STREAM}), or a file of flags."
    parser.add_argument("stream", nargs="?", metavar="STREAM|FILE.toml", help=text)
    parser.flag("data", Form(str, "PATH"), "A file, a folder or tfds:NAME. Default: 5,000 digits.")
    parser.flag("learner", str, "One of the learners below. Default: sgd, or replay for a table.")
    parser.flag("model", str, "One of the models below. Default: mlp.")
    parser.flag("tasks", int, f"Default: {DEFAULT_TASKS}, or one for each group of classes.")
    text = f"How many runs, or for compare, auto. Default: {DEFAULT_SEEDS}, or 1 for a file's rows."
    parser.flag("seeds", COUNT_OR_NAME, text)
    parser.flag("first_seed", int, "The seeds count up from this.", default=0)
    parser.add_options(declared(Roles, "protocol", "scope"))
    parser.add_options(declared(Training, "epochs", "learning_rate", "batch_size"))
    parser.flag("preset", str, f"Tuned flags for a benchmark: {', '.join(PRESETS)}.")
    parser.flag("out", FOLDER, "A folder to save to. Repeat the command to resume.")
    parser.add_options(JSON)
    parser.examples = examples

    parser.add_topic("data", "topics", "Reading images and texts.", READING, Inputs)
    pools = "A pool is a number of examples, or a table whose column id lists them."
    blocks = f"Under self, without `epochs`, the defaults are {_listed(IN_BLOCKS)}."
    title = f"Which examples train, certify and test. {pools} {blocks}"
    parser.add_topic("roles", "topics", title, Roles)
    running = merged(SWEEP, without=[*SETTING_NAMES, "tasks"])
    parser.add_topic("running", "topics", "What a run scores and measures, and how.", running)
    parser.add_topic("certificate", "topics", "The certificate.", picked(SWEEP, SETTING_NAMES))
    parser.add_topic("machines", "topics", "Devices, and several machines.", Cluster)
    for name, factory in STREAMS.items():
        own = merged(inspect.unwrap(factory), without=["tasks"])
        title = f"The stream {name}. {summary_of(factory)}"
        parser.add_topic(name, "streams", title, own, also=["data", "roles"])
    title = f"The stream {TABLE}. {summary_of(table)} Its defaults are {_listed(TABLE_DEFAULTS)}."
    parser.add_topic(TABLE, "streams", title, OF_A_TABLE)
    defaults = f"{_listed(FOR_DOCUMENTS)}, and without `lora`, `learning_rate` {WHOLE_MODEL_RATE}"
    title = f"The stream {DOCUMENTS}. {summary_of(documents)} Its defaults are {defaults}."
    own = merged(OF_DOCUMENTS, without=declared(Roles))
    parser.add_topic(DOCUMENTS, "streams", title, own, also=["language_model", "roles"])
    add_learner_flags(parser)


def experiment_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    """What was given, by flags, by a file or by a preset, and the stream's name."""
    flags = given(arguments, ["stream", *arguments.parser.options])
    flags = {"stream": DEFAULT_STREAM} | with_preset(flags)
    return FOR_DOCUMENTS | flags if flags["stream"] == DOCUMENTS else flags


def _listed(defaults: Mapping[str, Any]) -> str:
    return ", ".join(f"`{name}` {_shown(value)}" for name, value in defaults.items())


def _shown(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
