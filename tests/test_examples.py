import runpy

import pytest

from tests.pages import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_an_example_prints_a_certificate(path, capsys):
    names = runpy.run_path(str(path))
    assert "With probability at least" in capsys.readouterr().out
    if path.stem == "tuned_prior":
        assert names["after"].value < 0.8 * names["before"].value
