import pydoc
import re
import shlex
import sys

import pytest

from jaxcl.cli import COMMANDS, main, parser_for
from jaxcl.learners import LEARNERS
from jaxcl.models import MODELS
from jaxcl.streams import STREAMS


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("LINES", "24")


@pytest.fixture
def shown(capsys):
    def shown(words):
        with pytest.raises(SystemExit, match="0"):
            main(words.split())
        return capsys.readouterr().out

    return shown


def flags_in(text):
    return {name.replace("-", "_") for name in re.findall(r"^  --(?:\[no-])?(\S+)", text, re.M)}


@pytest.mark.parametrize("command", COMMANDS)
def test_it_fits_two_screens_and_its_examples_parse(shown, command):
    lines = shown(f"{command} --help").splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 100
    examples = [shlex.split(line)[2:] for line in lines if line.startswith("  jaxcl ")]
    assert examples or command not in ("run", "compare", "update")
    for words in examples:
        parser_for(command).parse_args(words)


@pytest.mark.parametrize("command", COMMANDS)
def test_all_lists_every_flag(shown, command):
    assert flags_in(shown(f"{command} --help all")) >= parser_for(command).options.keys()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_explained(command):
    parser = parser_for(command)
    groups = [parser.options, *(topic.options for topic in parser.topics)]
    assert not [name for options in groups for name in options if not options[name].text]


def test_every_learner_model_and_stream_is_named(shown):
    assert {*LEARNERS, *MODELS, *STREAMS, "table"} <= set(re.findall(r"\w+", shown("run --help")))


@pytest.mark.parametrize(
    ("words", "there", "absent"),
    [
        ("run --learner der --help", "alpha buffer_size epochs", "strength hidden samples"),
        ("run --help --learner=ranpac", "ridge batch_size", "epochs alpha"),
        ("run classes --help", "incremental samples image_size", "angles every"),
        ("run table --model cnn --help", "every hidden", "samples layer_norm"),
        ("compare --learners ewc,der --help", "strength alpha", "ridge"),
        ("update --help replay", "replay_weight min_steps", "alpha crop"),
    ],
)
def test_a_name_shows_the_flags_that_apply_to_it(shown, words, there, absent):
    flags = flags_in(shown(words))
    assert flags >= set(there.split()) and not flags & set(absent.split())


@pytest.mark.parametrize(
    ("words", "default"),
    [
        ("run --help ewc", r"--strength X .* Default: 100\."),
        ("run --help si", r"--strength X .* Default: 1\."),
        ("update --help training", r"--batch-size N .* Default: 64\."),
    ],
)
def test_the_default_is_that_of_what_was_named(shown, words, default):
    assert re.search(default, shown(words))


@pytest.mark.parametrize(
    ("command", "is_terminal", "is_paged"),
    [("run", True, True), ("run", False, False), ("report", True, False)],
)
def test_only_long_help_in_a_terminal_is_paged(command, is_terminal, is_paged, monkeypatch, capsys):
    paged = []
    monkeypatch.setattr(pydoc, "pager", paged.append)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    with pytest.raises(SystemExit):
        main([command, "--help"])
    whole = parser_for(command).format_help()
    assert (paged, capsys.readouterr().out) == (([whole], "") if is_paged else ([], whole))
