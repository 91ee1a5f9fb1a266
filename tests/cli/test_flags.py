"""Flags follow from declarations, and those of the last release keep their meaning."""

import ast
import math
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

import pytest

import jaxcl
from jaxcl import learners
from jaxcl.cli import parser_for
from jaxcl.cli.experiment_file import with_experiment_file
from jaxcl.cli.experiment_flags import experiment_flags
from jaxcl.cli.job import make_learner
from jaxcl.cli.messages import with_flags
from jaxcl.cli.values import form_of
from jaxcl.options import recorded

RELEASED = tomllib.loads(Path(__file__).with_name("released_flags.toml").read_text())
# By kind: the texts that a flag is given in turn, and the value that they make.
READINGS = {
    "on": ([None], True),
    "off": ([None], False),
    "whole": (["3"], 3),
    "number": (["3"], 3.0),
    "text": (["3,4"], "3,4"),
    "days": (["inf"], math.inf),
    "sizes": (["3"], 3),
    "widths": (["3"], (3,)),
    "angles": (["0,2.5"], (0.0, 2.5)),
    "repeated": (["a,b", "c"], ["a,b", "c"]),
    "names": (['a,"b,c"', "d"], ["a", "b,c", "d"]),
    "learners": (["a, b"], ["a", "b"]),
    "grid": (["a=1,2"], [("a", ["1", "2"])]),
    "cost": (["false-positive=1,false_negative=c"], {"false_positive": 1, "false_negative": "c"}),
}


@pytest.mark.parametrize("command", RELEASED)
def test_every_released_flag_is_read_as_it_was(command):
    parser = parser_for(command)
    places = ["x" for action in parser._actions if not action.option_strings]
    for kind, names in RELEASED[command].items():
        texts, value = READINGS[kind]
        for name in names.split():
            words = [f"--{name}" if text is None else f"--{name}={text}" for text in texts]
            parsed = vars(parser.parse_args([*places, *words]))
            read = parsed[name.removeprefix("no-").replace("-", "_")]
            read = str(read) if isinstance(read, Path) else read
            assert (read, type(read)) == (value, type(value)), name


def test_options_that_share_a_flag_are_read_alike():
    parser = parser_for("run")
    for topic in parser.topics:
        for name, option in topic.options.items():
            own, flagged = (form_of(each) for each in (option, parser.options[name]))
            # The flag gives a list, from which the recipe takes the one width.
            is_alike = (own and own[1:]) == (flagged and flagged[1:])
            assert is_alike or (topic.name, name) == ("cnn", "hidden"), (topic.name, name)


def test_a_new_keyword_gets_its_flag_help_key_and_configuration(monkeypatch, tmp_path):
    seen = {}

    @recorded(learners.Training)
    def novel(model, *, pull: float = 0.5, stages: Sequence[int] = (1,), warm=True, **training):
        """Pulls.

        Args:
            pull: how hard it
                pulls.
        """
        seen.update(pull=pull, stages=stages, warm=warm, epochs=training["epochs"])
        return learners.sgd(model, **training)

    monkeypatch.setitem(learners.LEARNERS, "novel", novel)
    parser = parser_for("run")
    assert "How hard it pulls. Default: 0.5." in parser.format_help(["novel"])
    (path := tmp_path / "a.toml").write_text('learner = "novel"\nstages = [2, 3]\npull = 9\n')
    words = [str(path), "--pull", "25%", "--no-warm", "--epochs", "2"]
    flags = experiment_flags(with_experiment_file(parser.parse_args(words)))
    _, described = make_learner("permuted", flags)
    assert seen == {"pull": 0.25, "stages": [2, 3], "warm": False, "epochs": 2}
    assert described["learner"].items() >= {"pull": 0.25, "warm": False, "crop": 0}.items()


def test_a_files_switch_that_is_off_anyway_suits_any_learner(tmp_path):
    text = 'learner = "ranpac"\nmodel = "linear"\nflip = false\nmissing = ["NA", "?"]\n'
    (path := tmp_path / "a.toml").write_text(text)
    flags = experiment_flags(with_experiment_file(parser_for("run").parse_args([str(path)])))
    assert flags["missing"] == ["NA", "?"]
    assert "flip" not in make_learner("permuted", flags)[1]["learner"]


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("give `allow_repeats`.", "give --allow-repeats."),
        ("`stratified=True` or `official_test=False`", "--stratified or --no-official-test"),
        ("`loss=\"absolute\"`, `missing='-1'`", "--loss absolute, --missing='-1'"),
        ("epochs must be 1, as batch_size is", "--epochs must be 1, as --batch-size is"),
        ("the model's `source` isn't `id`", "the model's --data isn't --id"),
        ("'a `b` batch_size' in x/batch_size.csv, `pip install x`", None),
        ("other_name must wait for epochs", None),
    ],
)
def test_messages_name_flags_and_leave_users_text_alone(message, shown):
    assert with_flags(message, ["epochs", "batch_size"]) == (shown or message)


def test_the_library_names_no_flag():
    """But in the plan that only `jaxcl plan` prints, which is a command to copy."""
    source = Path(jaxcl.__file__).parent
    paths = {*source.rglob("*.py")} - {*source.glob("cli/*.py"), source / "report" / "plans.py"}
    for path in paths:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                assert not re.search(r"(^|[ (])--[a-z][a-z-]+\b", str(node.value)), path
