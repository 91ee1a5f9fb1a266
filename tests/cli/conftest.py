from typing import NamedTuple

import pytest

from jaxcl.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def jaxcl_command(capsys):
    return lambda *words: Outcome(main([str(word) for word in words]), *capsys.readouterr())
