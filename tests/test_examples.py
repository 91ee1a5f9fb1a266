import runpy

import pytest

from tests.pages import ROOT, text

SCRIPTS = sorted((ROOT / "examples").glob("*.py"))
# Those that need data are run as long commands.
SELF_CONTAINED = [path for path in SCRIPTS if "--data" not in text(path)]


def has_plot(path):
    return f"{path.stem}.png" in text(path)


@pytest.mark.slow
@pytest.mark.parametrize("path", SELF_CONTAINED, ids=lambda p: p.stem)
def test_an_example_prints_a_certificate_and_plots(path, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = runpy.run_path(str(path))
    assert "With probability at least" in " ".join(capsys.readouterr().out.split())
    assert (tmp_path / f"{path.stem}.png").is_file() == has_plot(path)
    if path.stem == "tuned_prior":
        assert names["after"].value < 0.8 * names["before"].value
    if path.stem == "tagging":
        # One tag in twenty is wrong at random, and the rest can be learned.
        assert 0.05 < names["run"].certificate.value < 0.1
    if path.stem == "own_method":
        assert names["comparison"].difference("ours", "sgd").better == "ours"


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda p: p.stem)
def test_the_gallery_has_each_example_and_its_plot(path):
    gallery = text(ROOT / "docs" / "examples.md")
    assert f"(../examples/{path.name})" in gallery
    assert (f"(../examples/plots/{path.stem}.png)" in gallery) == has_plot(path)
