"""The manual shows the committed results."""

import pytest

from experiments import manual, published
from experiments.coverage.scenarios import SCENARIOS
from experiments.coverage.trials import DELTA
from experiments.markdown import BLOCK, refilled
from tests.pages import PAGES, ROOT, text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert text(page) == refilled(text(page), manual.text_of), "run: python -m experiments.manual"


def test_every_table_is_shown_once():
    shown = [block[2] for page in PAGES for block in BLOCK.finditer(text(page))]
    assert sorted(name for name in shown if name in manual.TABLES) == sorted(manual.TABLES)


def test_the_coverage_results_are_of_todays_scenarios_and_as_many_runs_as_stated():
    results = manual.read("coverage")
    assert {name: result["sound"] for name, result in results.items()} == {
        name: scenario.sound for name, scenario in SCENARIOS.items()
    }
    (runs,) = {result["runs"] for result in results.values()}
    stated = f"is run {runs:,} times, so δ allows {DELTA * runs:,.0f} failures"
    assert stated in " ".join(text(ROOT / "docs" / "results.md").split())


def test_the_readmes_sentences_quote_the_results():
    cells = [cell for cell in published.CELLS if cell.learner != "averaged_lwf"]
    agree = published.table(manual.read("published"), cells).count("| yes |")
    elec = manual.read("table_coverage")["Elec2"]
    (mnist, *_) = (row for row in manual.read("audit_savings") if row.get("data") == "MNIST")
    races = [row for row in manual.read("speed")["ratios"] if "best_peer" in row]
    ratios = [row["ratio"] for row in races]
    readme = " ".join(text(ROOT / "README.md").split())
    for quoted in [
        f"{agree} of {len(cells)} published",
        f"at {elec['mean_certificate']:.1%}, against an exact {elec['mean_exact_error']:.1%}",
        f"{mnist['labels_saved']:.1f} times fewer labels",
        f"{min(ratios):.1f} to {max(ratios):.0f} times",
    ]:
        assert quoted in readme
