"""The learners that `jaxcl compare` is asked for, by flags or by an experiment's file."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from jaxcl.bounds.settings import SETTING_NAMES
from jaxcl.cli.job import Flags, make_learner
from jaxcl.cli.learner_flags import add_learner_flags
from jaxcl.cli.parser import Parser, given
from jaxcl.comparing.running import MAX_ENTRIES, Entry
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.learners import LEARNERS
from jaxcl.learners.recipes import FACTORIES, without_settings
from jaxcl.options import declared, merged, refuse_strays


def list_entries(flags: Flags, tables: Mapping[str, Any]) -> list[Entry]:
    """`tables` are those of the experiment's file."""
    for name in tables:
        require_choice("table", name, ("grid", "learners"))
    sections = tables.get("learners", {})
    names = flags.get("learners") or list(sections) or list(filter(None, [flags.get("learner")]))
    if not names:
        raise InputError("name the learners to compare, as in --learners sgd,ewc.")
    parser, flagged = _parser_of_a_row(), dict[str, list[str]]()
    for name, listed in flags.get("grid", ()):
        flagged.setdefault(name.replace("_", "-"), []).extend(listed)
    grid = _axes(parser, tables.get("grid", {})) | _axes(parser, flagged)

    entries: list[Entry] = []
    methods = []
    for family in names:
        if not isinstance(section := sections.get(family, {}), dict):
            raise InputError(f"[learners] holds a table for each, such as [learners.{family}].")
        own = {"learner": family} | _read(parser, {k: section[k] for k in section if k != "grid"})
        require_choice("learner", method := own["learner"], LEARNERS)
        methods.append(method)
        axes = {name: values for name, values in _suited(grid, method).items() if name not in own}
        axes |= _axes(parser, section.get("grid", {}))
        size = len(entries) + math.prod(map(len, axes.values()))
        require_count("the number of learners and points of the grid", size, maximum=MAX_ENTRIES)
        for point in itertools.product(*axes.values()):
            values = dict(zip(axes, point, strict=True))
            learner, described = make_learner(
                flags["stream"], _suited(flags, method) | own | values
            )
            entries.append(Entry(learner, family, values, described))
    if "preset" not in flags:
        refuse_strays("learner", methods, LEARNERS, without_settings({**flags, **grid}))
    return entries


def _suited(flags: Flags, method: str) -> dict[str, Any]:
    """Without the flags that only other learners take."""
    others = merged(*LEARNERS.values(), without=declared(LEARNERS[method]))
    return {name: value for name, value in flags.items() if name not in others}


def _parser_of_a_row() -> Parser:
    parser = Parser(prog="jaxcl compare")
    for kind in FACTORIES:
        parser.flag(kind, str, "")
    add_learner_flags(parser, without=SETTING_NAMES)
    return parser


def _read(parser: Parser, options: Mapping[str, Any]) -> dict[str, Any]:
    return given(parser.parse_args(parser.as_words(options)), parser.options)


def _axes(parser: Parser, grid: Any) -> dict[str, list[Any]]:
    if not (isinstance(grid, dict) and all(isinstance(v, list) and v for v in grid.values())):
        raise InputError("a grid gives each flag a list of values, as in epochs = [1, 2].")
    if "learner" in grid:
        raise InputError("list the learners in --learners, not in the grid.")
    switches = {"true": True, "false": False}
    return {
        key.replace("-", "_"): [
            _read(parser, {key: switches.get(str(value).lower(), value)}).popitem()[1]
            for value in values
        ]
        for key, values in grid.items()
    }
