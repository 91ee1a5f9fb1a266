"""Tables that were saved correctly, and only look like damaged or ambiguous ones."""

import pandas as pd
import pyarrow as pa
import pytest

from jaxcl import InputError, daily
from jaxcl.tables.table import read_table

BATCH = pd.DataFrame({"id": [f"p{n}" for n in range(40)], "prediction": ["ok", "fraud"] * 20})


def cells(table, name):
    return table.text(table.require(name)).to_pylist()


@pytest.mark.parametrize("names", [["text", "label"], ["label", "text"], ["id", "text", "label"]])
@pytest.mark.parametrize(
    "text", ["Hi,\nwhere is it?", "Hi,\n\nIt is late.\nThanks,\nKim", "Hi,Kim\nred,green", "a,\nb,"]
)
def test_a_text_may_have_commas_and_line_breaks(tmp_path, names, text):
    texts = [text if n in (0, 35) else f"My card {n} is late" for n in range(40)]
    frame = pd.DataFrame({"id": range(40), "text": texts, "label": ["card", "loan"] * 20})
    frame[names].to_csv(tmp_path / "a.csv", index=False)
    assert cells(read_table(tmp_path / "a.csv", ["text"]), "text") == texts


@pytest.mark.parametrize("labels", [["card", "loan"] * 20, ["card"] * 33 + ["loan"] * 7])
def test_stray_quotes_are_refused_in_text_but_a_workbook_has_none(tmp_path, labels):
    texts = [f"My card {n} is late" for n in range(40)]
    texts[35] = "It is late,loan\nWhere is it"
    frame = pd.DataFrame({"text": texts, "label": labels})
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=r"row 37: a quoted cell runs on.*\.xlsx"):
        read_table(tmp_path / "a.csv", ["text"])
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    assert cells(read_table(tmp_path / "a.xlsx", ["text"]), "text") == texts


def workbook(path, other, batch=BATCH, header=True):
    with pd.ExcelWriter(path) as book:
        other.to_excel(book, sheet_name="Other", index=False, header=header)
        batch.to_excel(book, sheet_name="Batch", index=False)
    return path


@pytest.mark.parametrize(
    "notes",
    [
        {"Notes": ["Exported on Monday"]},
        {"Field": ["Exported", "By"], "Value": ["Monday", "the shop"]},
        {"Column": ["id", "prediction"], "Meaning": ["The order", "Its class"]},
    ],
)
def test_a_sheet_of_notes_is_passed_over(tmp_path, notes):
    file = workbook(tmp_path / "a.xlsx", pd.DataFrame(notes))
    assert daily.sample(tmp_path / "audit", file, 5).rows == 40


@pytest.mark.parametrize("option", ["confidence", "challenger", "segment", "cost"])
def test_every_named_column_tells_the_sheet(tmp_path, option):
    batch = BATCH.assign(extra=BATCH.prediction if option == "challenger" else 0.9)
    file = workbook(tmp_path / "a.xlsx", BATCH[:7], batch)
    assert daily.sample(tmp_path / "audit", file, 5, **{option: "extra"}).rows == 40


@pytest.mark.parametrize("header", [True, False])
def test_a_sheet_that_continues_the_table_is_never_dropped(tmp_path, header):
    more = BATCH.assign(id="q" + BATCH.id, day="2026-03-02")
    file = workbook(tmp_path / "a.xlsx", more, BATCH.assign(day="2026-03-01"), header)
    with pytest.raises(InputError, match="several sheets"):
        daily.sample(tmp_path / "audit", file, 5)


@pytest.mark.parametrize("ids", [range(5000, 5004), range(9, 1, -2)])
def test_a_named_range_index_is_a_column(tmp_path, ids):
    frame = pd.DataFrame({"x": list("abcd")}, pd.RangeIndex(ids, name="id"))
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", pa.Table.from_pandas(frame)):
        assert cells(read_table(source), "id") == list(map(str, ids))
    assert read_table(pa.Table.from_pandas(frame.rename_axis(None))).names == ["x"]


def test_an_audit_has_no_use_for_a_column_of_lists(tmp_path):
    batch = pa.table({"prediction": ["a", "b"] * 5, "scores": [[0.5, 0.5]] * 10})
    assert daily.sample(tmp_path / "audit", batch, 5).rows == 10
