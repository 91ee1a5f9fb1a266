import runpy

import pytest

from tests.pages import PAGES, ROOT, blocks, text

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
def test_the_manual_links_to_each_example_and_its_plot(path):
    manual = "".join(map(text, PAGES))
    assert f"(../examples/{path.name})" in manual
    assert (f"(../examples/plots/{path.stem}.png)" in manual) == has_plot(path)


def test_the_tutorial_on_methods_is_its_example():
    shown = (code for kind, code, _ in blocks(ROOT / "docs" / "tutorial-method.md") if kind != "sh")
    assert text(ROOT / "examples" / "own_method.py").partition('"""\n\n')[2] == "\n".join(shown)
