"""Graded texts, a single look, and the form that labellers get."""

import csv

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom

import jaxcl
from jaxcl import InputError, daily

HOSTILE = '=1+1 <script>alert("x")</script>\nsecond, line'


def answers(rows=2000):
    random = np.random.default_rng(0)
    grades = 1 * (random.permutation(rows) < 0.7 * rows)
    columns = {
        "id": range(rows),
        "question": HOSTILE,
        "prediction": [f"text {n}" for n in range(rows)],
    }
    return pd.DataFrame(columns | {"judge": random.normal(3 * grades), "label": grades})


def graded(folder, batch, labelled, **options):
    drawn = daily.sample(folder, batch.drop(columns="label"), labelled, graded=True, **options)
    return drawn, daily.record(folder, batch[["id", "label"]])


def test_a_single_look_at_passes_is_the_hypergeometric_interval(folder):
    drawn, status = graded(folder, batch := answers(), 200, single_look=True, require="grade>=50%")
    passes, grade = batch.label[list(map(int, drawn.ids))].sum(), status.answers["grade"]
    laws = hypergeom(2000, np.arange(2001), 200)
    kept = np.flatnonzero((laws.cdf(passes) > 0.025) & (laws.sf(passes - 1) > 0.025)) / 2000
    np.testing.assert_allclose(
        [grade.lower, grade.estimate, grade.upper], [kept[0], passes / 200, kept[-1]], atol=1e-6
    )
    assert status.passed
    assert "mean grade" in jaxcl.html_report(folder)
    with pytest.raises(InputError, match="takes one batch"):
        daily.sample(
            folder, batch.assign(id=batch.id + 2000, prediction="other").drop(columns="label")
        )


def test_a_judge_saves_grades_and_a_missing_grade_only_widens(tmp_path):
    batch, widths = answers(), {}
    for name, options in {
        "none": {},
        "judge": {"judge": "judge"},
        "reversed": {"judge": "judge"},
    }.items():
        own = batch.assign(judge=-batch.judge) if name == "reversed" else batch
        grade = graded(tmp_path / name, own, 400, single_look=True, **options)[1].answers["grade"]
        assert grade.lower < 0.7 < grade.upper
        widths[name] = grade.upper - grade.lower
    assert max(widths["judge"], widths["reversed"]) < 0.85 * widths["none"]

    drawn = daily.sample(
        tmp_path / "late",
        batch.drop(columns="label"),
        400,
        graded=True,
        judge="judge",
        single_look=True,
    )
    early = daily.record(
        tmp_path / "late", batch.loc[list(map(int, drawn.ids[1:])), ["id", "label"]]
    ).answers["grade"]
    whole = daily.record(tmp_path / "late", batch[["id", "label"]]).answers["grade"]
    assert early.lower <= whole.lower < 0.7 < whole.upper <= early.upper < 0.85


@pytest.mark.parametrize("single_look", [False, True])
def test_grades_in_a_range_are_exact_with_every_one(folder, single_look):
    batch = answers(40).assign(label=np.arange(40) % 5 + 1, topic=["a", "b"] * 20)
    status = graded(
        folder, batch, 40, grade_range=(1, 5), segment="topic", single_look=single_look
    )[1]
    for name, truth in {"grade": 3, "topic=a": batch.label[::2].mean()}.items():
        assert (status.answers[name].lower, status.answers[name].upper) == pytest.approx(
            (truth, truth)
        )
    assert status.verdict(require=["grade>=2.9", "topic>=3.1"]).outcome == "bad"
    assert status.overall.value == pytest.approx(2)


def test_a_grade_outside_its_range_is_refused(folder):
    with pytest.raises(
        InputError, match=r"row \d+, column 'label': the grade '0\.5' is not 0 or 1"
    ):
        graded(folder, answers(20).assign(label=0.5), 5)
    assert daily.status(folder).labels.received == 0


def test_the_form_has_what_was_asked_for_as_text_and_goes_back_in(folder, tmp_path, ask):
    batch = answers(30).assign(prediction=["yes", "no"] * 15, topic=HOSTILE)
    batch.drop(columns="label").to_csv(source := tmp_path / "batch.csv", index=False)
    words = (
        "--labelled",
        5,
        "--show",
        "question",
        "--segment",
        "topic",
        "--out",
        tmp_path / "form.csv",
    )
    ask("sample", folder, source, *words)
    for path in tmp_path / "form.csv", folder / "waiting.csv":
        header, *rows = csv.reader(path.read_text().splitlines(True))
        assert (header, [row[1:] for row in rows]) == (
            ["id", "question", "label"],
            [[f"'{HOSTILE}", ""]] * 5,
        )
    again = daily.sample(folder, source, show=["prediction"])
    assert list(again.frame()) == ["id", "prediction", "label"]
    pd.read_csv(tmp_path / "form.csv").assign(label="yes").to_csv(
        tmp_path / "filled.csv", index=False
    )
    status = daily.record(folder, tmp_path / "filled.csv")
    assert status.labels.received == 5
    pages = (
        jaxcl.html_report(folder),
        status._repr_html_(),
        daily.sample(folder, source)._repr_html_(),
    )
    assert all("<script>" not in page and "&lt;script&gt;" in page for page in pages)


def test_a_judges_scores_are_never_taken_for_grades(folder):
    batch = answers(20).assign(judge=1)
    daily.sample(folder, batch.drop(columns="label"), 5, graded=True, judge="judge")
    with pytest.raises(InputError, match="no column named 'label'"):
        daily.record(folder, batch[["id", "judge"]])
