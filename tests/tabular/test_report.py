import csv
import re
from html.parser import HTMLParser

import pytest

import jaxcl
from jaxcl.cli import main

MARKUP, FORMULA = "<script>alert(1)</script>", "=cmd|$x^$"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_reports_are_whole_and_users_text_stays_text(ask, write, shop, tmp_path, capsys):
    rows = [[*row[:4], FORMULA if row[4] == "big" else MARKUP] for row in shop(150)]
    table = write(rows, ["when", "id", f'"{MARKUP}', "colour", "label"], name=f"{FORMULA}.csv")
    flags = (
        "--label",
        "label",
        "--id",
        "id",
        "--time",
        "when",
        "--rows-per-task",
        50,
        "--labelled",
        20,
    )
    flags += "--model", "linear", "--learning-rate", 0.05
    first, second = tmp_path / "_$a^$<b>", tmp_path / "live"
    run = ask("run", "table", "--data", table, *flags, "--matrix", "--out", first)["seeds"][0]
    live = ask("update", second, table, *flags, "--model-id", MARKUP, "--seed", 0)

    assert main(["report", str(first)]) == 0
    alone = Page((first / "report.html").read_text(encoding="utf-8"))
    assert run["statement"] in alone.text
    assert all(premise["statement"] in alone.text for premise in run["premises"])
    assert re.search("Accuracy matrix.*History.*finished.*Configuration", alone.text, re.DOTALL)

    both = Page(jaxcl.html_report([first, second]))
    assert live["statement"] in both.text
    assert "2 folders side by side" in both.text
    for page in (alone, both):
        assert MARKUP in page.text
        assert not page.tags & {"script", "b", "link"}
        assert {link[:22] for link in page.links} == {"data:image/png;base64,"}

    model, header = jaxcl.load_model(second), ["when", "id", f'"{MARKUP}', "colour", "label"]
    large = [i for i, row in enumerate(rows) if float(row[2]) > 0]
    filtered, everything = (
        write([rows[i] for i in large], header),
        model.predict_table(table).values,
    )
    assert model.predict_table(filtered).values == [everything[i] for i in large]
    assert model.predict_table(filtered, whole_windows=True) != model.predict_table(filtered)

    capsys.readouterr()
    assert main(["predict", str(second), str(table)]) == 0
    predicted = {row[1] for row in csv.reader(capsys.readouterr().out.splitlines()[1:])}
    assert predicted == {f"'{FORMULA}", MARKUP}
    assert f",'{FORMULA}" in (second / "history.csv").read_text()
    assert main(["report", str(first), "--out", str(table)]) == 2
    assert "its δ is spent" in capsys.readouterr().err + ask("update", first, table, status=2)


def test_a_folder_with_no_task_says_so(write, tmp_path):
    jaxcl.daily.sample(tmp_path / "audit", write([[1, "a"]], ["id", "prediction"]), 1)
    text = Page(jaxcl.html_report([tmp_path / "audit"])).text
    assert "nothing is certified" in text
    assert "With probability" not in text
