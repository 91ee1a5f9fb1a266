import pytest
from bs4 import BeautifulSoup

import jaxcl
from jaxcl import daily
from jaxcl.bounds.rounding import format_lower, format_upper
from jaxcl.cli import main

HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J"


def page(folder, **options):
    return BeautifulSoup(jaxcl.html_report([folder], **options), "html.parser")


def test_the_page_opens_with_the_verdict_and_keeps_the_mathematics_for_the_end(desk):
    for day, error in enumerate([0.05, 0.05, 0.8], 1):
        about = {"date": f"2026-03-0{day}", "model_id": f"v{1 + day // 3}", "positive": "yes"}
        status = desk.day(50, 100, error, alarm_above=0.2, recent=2, **about)
    desk.sample(date="2026-03-04")
    soup = page(desk.folder)
    opening = soup.select_one(".finding").get_text(" ", strip=True)
    assert opening.startswith("Proved bad") and "2026-03-02 to 2026-03-03" in opening
    assert f"{format_lower(status.recent.lower)} and {format_upper(status.recent.value)}" in opening
    assert "The evidence ends with batch 3" in opening
    chart = soup.select_one(".chart")
    assert [len(chart.select(name)) for name in (".mark", ".alarmed", ".model")] == [3, 1, 1]
    heights = [float(dot["cy"][:-1]) for dot in chart.select("circle")]
    assert heights[2] < float(chart.select_one(".limit")["y1"][:-1]) < heights[0]
    body, appendix = soup.body.get_text().split("Appendix")
    assert "supermartingale" in appendix
    assert not any(word in body for word in ("nats", "PAC", "KL", "δ", "martingale"))


def test_the_page_proves_nothing_good_from_old_evidence(desk):
    desk.day(150, date="2020-03-01")
    verdict = page(desk.folder, max_risk=0.99).select_one(".finding").get_text(" ", strip=True)
    assert verdict.startswith("Undecided") and "ends on 2020-03-01" in verdict
    assert "Proved good" in page(desk.folder, max_risk=0.99, max_age=1e6).text
    desk.day(200)
    assert page(desk.folder, max_risk=0.99).select_one(".finding h2").text == "Proved good"


def test_an_undecided_verdict_says_where_the_labels_went(desk):
    limit = desk.day(challenger="rival").answers["error"].upper - 0.01
    opening = page(desk.folder, max_risk=limit).select_one(".finding").text
    assert "Undecided" in opening and "of the challenger, which is in focus" in opening


def test_users_text_stays_text(write, folder, capsys):
    rows = [[HOSTILE, HOSTILE, HOSTILE], ["b", "no", "x"]]
    source = write(rows, ["id", "prediction", "<b>"], name="<i>.csv")
    daily.sample(folder, source, 2, positive=HOSTILE, segment="<b>", model_id=HOSTILE)
    for label in ("no", HOSTILE):
        daily.record(folder, write([[HOSTILE, label], ["b", "no"]], ["id", "label"]))
    soup = page(folder)
    assert not soup.select("img, i, script") and soup.get_text().count(HOSTILE) > 5
    assert main(["record", str(folder)]) == 0
    assert "\x1b" not in capsys.readouterr().out


def test_a_folder_without_labels_has_a_page_and_it_stands_alone(desk, tmp_path):
    desk.sample(alarm_above=0.1)
    assert "No label has been recorded" in page(desk.folder).select_one(".finding").text
    daily.sample(tmp_path / "uniform", desk.batch(), 5)
    with pytest.raises(jaxcl.InputError, match="a report of its own"):
        jaxcl.html_report([tmp_path / "uniform", desk.folder])
