"""One document in every format, in each of which a user's text stays text."""

import csv
import io
import math

import pytest
from bs4 import BeautifulSoup

from jaxcl.bounds import Statement
from jaxcl.report import plots
from jaxcl.report.document import (
    Cell,
    Document,
    Finding,
    Items,
    Mark,
    Note,
    Plot,
    RangeChart,
    Table,
    to_json,
)
from jaxcl.report.html import to_html
from jaxcl.report.tables import as_csv, as_latex, as_text
from jaxcl.report.text import to_text

ODD = '="><script>$\\x^{$</script>\x1b[2J'
STATEMENT = Statement(quantity=ODD, lower=0.1, estimate=0.2, upper=0.4, first_task=1, last_task=2)
TABLE = Table(["name", ODD], [[ODD, Cell("1.5", ODD)], ["[b]_1", None], ["c", -0.1 - 0.2]])


def drawn():
    axes = (figure := plots.new_figure(3, 2)).add_subplot()
    plots.curve(axes, [1, 2], [[1, 2], [2, 3]], plots.BLUE, label=f"_{ODD}")
    plots.style(axes, "task", title=ODD)
    plots.legend(figure, axes)
    assert [text.get_text().strip() for text in figure.legends[0].get_texts()] == [f"_{ODD}"]
    return figure


WORDS = [ODD, Note(ODD), Finding(ODD, "bad", ODD), STATEMENT, Items([ODD, Cell(ODD, ODD)]), TABLE]
PICTURES = [Plot(drawn, ODD), RangeChart(ODD, [Mark(STATEMENT, ODD), None], (ODD, ODD), 0.3)]
DOCUMENT = Document(ODD, [*WORDS, Document(ODD, PICTURES, is_folded=True)], warnings=[ODD])


def test_a_page_shows_every_text_as_it_was_given():
    soup = BeautifulSoup(to_html(DOCUMENT), "html.parser")
    assert not soup.select("script") and soup.img["alt"] == ODD
    assert soup.body.get_text().count(ODD) == 18


def test_text_cannot_drive_a_terminal_and_draws_no_plot():
    text = to_text(Document("", [*WORDS, Plot(pytest.fail, "never drawn")]))
    assert "\x1b" not in text and text.count("<script>") == 11


def test_a_table_as_text_csv_and_latex():
    assert as_text(Table(["", "risk"], [["a", "10.5"], ["long", Cell("2", "exact")]])) == (
        "            risk\na           10.5\nlong   2 (exact)"
    )
    rows = list(csv.reader(io.StringIO(as_csv(TABLE))))
    assert (rows[0][1], rows[1][0], float(rows[3][1])) == (f"'{ODD}", f"'{ODD}", -0.1 - 0.2)
    lines = as_latex(TABLE).splitlines()
    assert r"\$\textbackslash{}x\textasciicircum{}\{\$" in lines[2]
    assert lines[5] == r"{[}b]\_1 &  \\"


def test_empty_blocks_and_sections_are_left_out():
    empty = [None, "", Note(""), Table(["a"], []), Items([])]
    document = Document("", ["one", *empty, Document("heading", empty), "two"])
    assert to_text(document) == "one\n\ntwo"
    assert "heading" not in to_html(document)


def test_only_a_page_has_room_for_a_folded_section():
    document = Document("", ["one", Document("more", ["two"], is_folded=True)])
    assert to_text(document) == "one"
    assert BeautifulSoup(to_html(document), "html.parser").details.p.text == "two"


def test_json_is_strict():
    assert to_json(Document("", [], fields={"risk": None})) == '{\n  "risk": null\n}'
    with pytest.raises(ValueError, match="not JSON compliant"):
        to_json(Document("", [], fields={"risk": math.nan}))
