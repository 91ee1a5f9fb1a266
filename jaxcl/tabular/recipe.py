"""A table's learner as JSON, and back."""

from collections.abc import Mapping
from typing import Any

from jaxcl.errors import InputError, require_choice
from jaxcl.learners.recipes import build_learner, describe_learner
from jaxcl.tabular.learner import TABLE_HIDDEN, TABLE_TRAINING, require_suits_tables, tabular
from jaxcl.types import Learner, PlainLearner


def describe_table_learner(options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    require_suits_tables(options.get("learner"))
    model = options.get("model", "mlp")
    require_choice("model for a table", model, ("linear", "mlp"))
    if options.get("heads", "shared") != "shared":
        raise InputError("a table's windows share one head: drop --heads.")
    hidden = {"hidden": TABLE_HIDDEN} if model == "mlp" else {}
    return describe_learner({"learner": "replay", **TABLE_TRAINING, **hidden, **options})


def build_table_learner(described: Mapping[str, Any]) -> Learner | PlainLearner:
    return build_learner(described, tabular)
