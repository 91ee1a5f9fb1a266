from typing import NamedTuple

import pytest

from jaxcl.cli import main, parser_for
from jaxcl.cli.experiment_flags import experiment_flags


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def jaxcl_command(capsys):
    return lambda *words: Outcome(main([str(word) for word in words]), *capsys.readouterr())


@pytest.fixture(scope="session")
def run_flags():
    """What `jaxcl run` makes of these words, with any preset."""
    parser = parser_for("run")
    return lambda *words: experiment_flags(parser.parse_args(list(map(str, words))))
