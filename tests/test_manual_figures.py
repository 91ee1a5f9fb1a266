"""The manual shows the committed results."""

import re

import pytest

from experiments import manual, published
from experiments.coverage.scenarios import SCENARIOS
from experiments.markdown import BLOCK, refilled
from tests.pages import PAGES, ROOT, text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert text(page) == refilled(text(page), manual.text_of), "run: python -m experiments.manual"


def test_every_table_is_shown_once():
    shown = [block[2] for page in PAGES for block in BLOCK.finditer(text(page))]
    assert sorted(name for name in shown if name in manual.TABLES) == sorted(manual.TABLES)


def test_the_coverage_results_are_of_todays_scenarios():
    results = manual.read("coverage")
    assert {name: result["sound"] for name, result in results.items()} == {
        name: scenario.sound for name, scenario in SCENARIOS.items()
    }


def test_the_readmes_sentences_quote_the_results():
    cells = [cell for cell in published.CELLS if cell.learner != "averaged_lwf"]
    agree = published.table(manual.read("published"), cells).count("| yes |")
    (mnist, *_) = (row for row in manual.read("audit_savings") if row.get("data") == "MNIST")
    races = [row for row in manual.read("speed")["ratios"] if "best_peer" in row]
    ratios = [row["ratio"] for row in races]
    warm, cold = (
        [
            row["whole_process"]["pytorch"]["seconds"] / row["whole_process"][side]["seconds"]
            for row in races
        ]
        for side in ("warm", "cold")
    )
    readme = " ".join(text(ROOT / "README.md").split())
    for quoted in [
        f"{agree} of {len(cells)} published",
        f"{mnist['labels_saved']:.1f} times fewer labels",
        f"{min(ratios):.1f} to {max(ratios):.0f} times",
        *(f"{min(each):.1f} to {max(each):.1f} times" for each in (warm, cold)),
    ]:
        assert quoted in readme


def test_the_readmes_percentages_stand_in_the_sections_that_it_links_to():
    sections = text(ROOT / "docs" / "results.md").split("\n## ")
    by_anchor = {each.partition("\n")[0].lower().replace(" ", "-"): each for each in sections}
    rows = re.findall(r"\(docs/results.md#([\w-]+)\) \|(.*)", text(ROOT / "README.md"))
    assert rows
    for anchor, cell in rows:
        for figure in re.findall(r"[\d.]+%", cell):
            assert figure in by_anchor[anchor]
