"""A table's learner as JSON, and back."""

from collections.abc import Mapping
from typing import Any

from jaxcl.errors import InputError, require_choice
from jaxcl.learners.recipes import build_learner, describe_learner
from jaxcl.tabular.learner import TABLE_HIDDEN, TABLE_TRAINING, require_suits_tables, tabular
from jaxcl.types import Learner, PlainLearner

TABLE_MODELS = ("linear", "mlp")
TABLE_DEFAULTS = {"learner": "replay", "hidden": TABLE_HIDDEN, **TABLE_TRAINING}


def describe_table_learner(options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    require_suits_tables(options.get("learner"))
    model = options.get("model", "mlp")
    require_choice("model for a table", model, TABLE_MODELS)
    if options.get("heads", "shared") != "shared":
        raise InputError("a table's windows share one head: drop `heads`.")
    defaults = {n: value for n, value in TABLE_DEFAULTS.items() if n != "hidden" or model == "mlp"}
    return describe_learner(defaults | dict(options))


def build_table_learner(described: Mapping[str, Any]) -> Learner | PlainLearner:
    return build_learner(described, tabular)
