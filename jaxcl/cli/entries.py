"""The learners that `jaxcl compare` is asked for, by flags or by an experiment's file."""

import argparse
import inspect
import itertools
import math
from collections.abc import Mapping
from typing import Any

from jaxcl.bounds.settings import SETTING_NAMES
from jaxcl.cli import Parser
from jaxcl.cli.experiment_file import as_flags
from jaxcl.cli.job import make_learner
from jaxcl.cli.learner_flags import add_learner_flags
from jaxcl.cli.options import given
from jaxcl.comparing.running import MAX_ENTRIES, Entry
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.learners import LEARNERS
from jaxcl.learners.recipes import learner_option_names

TAKEN = {name: set(inspect.signature(factory).parameters) for name, factory in LEARNERS.items()}
OF_SOME_LEARNER = set().union(*TAKEN.values()) - {"model", *SETTING_NAMES}


def list_entries(arguments: argparse.Namespace) -> list[Entry]:
    for name in arguments.tables:
        require_choice("table", name, ("grid", "learners"))
    sections = arguments.tables.get("learners", {})
    names = arguments.learners or list(sections) or list(filter(None, [arguments.learner]))
    if not names:
        raise InputError("name the learners to compare, as in --learners sgd,ewc.")
    shared = given(arguments, learner_option_names())
    flagged: dict[str, list[str]] = {}
    for name, listed in arguments.grid or ():
        flagged.setdefault(name.replace("_", "-"), []).extend(listed)
    grid = _axes(arguments.tables.get("grid", {})) | _axes(flagged)

    entries: list[Entry] = []
    methods = []
    for family in names:
        if not isinstance(section := sections.get(family, {}), dict):
            raise InputError(f"[learners] holds a table for each, such as [learners.{family}].")
        own = {"learner": family} | _parsed({k: v for k, v in section.items() if k != "grid"})
        require_choice("learner", method := own["learner"], LEARNERS)
        methods.append(method)
        axes = {name: values for name, values in _suited(grid, method).items() if name not in own}
        axes |= _axes(section.get("grid", {}))
        size = len(entries) + math.prod(map(len, axes.values()))
        require_count("the number of learners and points of the grid", size, maximum=MAX_ENTRIES)
        for point in itertools.product(*axes.values()):
            values = dict(zip(axes, point, strict=True))
            flags = _suited(shared, method) | own | values
            learner, described = make_learner(arguments.stream, flags)
            entries.append(Entry(learner, family, values, described))
    unused = {*shared, *grid} & OF_SOME_LEARNER.difference(*map(TAKEN.__getitem__, methods))
    if unused and arguments.preset is None:
        raise InputError(
            f"none of these learners takes --{min(unused).replace('_', '-')}. Drop it."
        )
    return entries


def _suited(flags: Mapping[str, Any], method: str) -> dict[str, Any]:
    """Without the flags that only other learners take."""
    return {k: v for k, v in flags.items() if k in TAKEN[method] or k not in OF_SOME_LEARNER}


def _parsed(options: Mapping[str, Any]) -> dict[str, Any]:
    parser = Parser(prog="jaxcl compare")
    add_learner_flags(parser)
    parsed = vars(parser.parse_args(as_flags(parser, options)))
    # A switch that is off gives no flag, and must still override one that is shared.
    names = (key.replace("-", "_") for key in options)
    return {name: False if parsed[name] is None else parsed[name] for name in names}


def _axes(grid: Any) -> dict[str, list[Any]]:
    if not (isinstance(grid, dict) and all(isinstance(v, list) and v for v in grid.values())):
        raise InputError("a grid gives each flag a list of values, as in epochs = [1, 2].")
    if "learner" in grid:
        raise InputError("list the learners in --learners, not in the grid.")
    switches = {"true": True, "false": False}
    return {
        key.replace("-", "_"): [
            next(iter(_parsed({key: switches.get(str(value).lower(), value)}).values()))
            for value in values
        ]
        for key, values in grid.items()
    }
