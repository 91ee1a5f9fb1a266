import csv
import gzip

import numpy as np
import pytest

from jaxcl import InputError, Ledger, certify, read_ledger, write_ledger
from jaxcl.bounds import Provenance
from jaxcl.store import ledger_file

CLEAN = "task,samples,empirical_risk,kl\n1,1200,0.045,1.5\n2,80,0.001,0\n3,90,0.07,1234\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, *ROWS = CLEAN.splitlines(keepends=True)

SAME = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": f"Résumé\n{CLEAN}".encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": GERMAN,
    "German thousands": GERMAN.replace("1200", "1.200").replace("1234", "1.234,0"),
    "English thousands": CLEAN.replace("1200", '"1,200"'),
    "spaced thousands": GERMAN.replace("1200", "1\u202f200"),
    "quoted decimal commas": CLEAN.replace("0.045", '"0,045"'),
    "Excel's separator line": f"sep=;\n{GERMAN}",
    "aligned columns": CLEAN.replace(",", "   "),
    "title": f"Samples and empirical_risk, by task,,,\nExported 2026-01-05\n\n{CLEAN}",
    "blank rows": CLEAN.replace("\n2", "\n\n,,,\n  \n2") + "\n\n",
    "headings": " Task , SAMPLES,Empirical Risk, KL (nats)\n" + "".join(ROWS),
    "extra columns": CLEAN.replace("\n", ',"a, b",\n'),
    "trailing commas": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "index column": "," + HEADER + "".join(f"{i},{row}" for i, row in enumerate(ROWS)),
    "percent": CLEAN.replace("0.045", "4.5%").replace("0.07", "7 %"),
    "percent in the heading": "task,samples,empirical risk (%),kl\n"
    "1,1200,4.5,1.5\n2,80,0.1,0\n3,90,7,1234",
    "exponents": CLEAN.replace("0.001", "1e-3").replace("1200", "1.2E+03"),
    "whole numbers as floats": CLEAN.replace("\n2,80", "\n2.0,80.0"),
    "sorted otherwise": HEADER + "".join(reversed(ROWS)),
}

REFUSED = {
    CLEAN.replace("0.045", "4.5"): "row 2, column 'empirical_risk': 4.5 is above",
    CLEAN.replace("1.5", "-1.5"): "row 2, column 'kl': -1.5 is negative",
    CLEAN.replace(",0\n", ",\n"): "row 3, column 'kl': the cell is empty",
    CLEAN.replace(",1234", ""): "row 4, column 'kl': the cell is empty",
    CLEAN.replace("\n3,", "\n1.0,"): "row 4, column 'task': task '1' is listed twice",
    CLEAN.replace("\n3,", "\n,"): "row 4, column 'task': the cell is empty",
    CLEAN.replace(",80,", ",0,"): "row 3, column 'samples': 0 is not",
    CLEAN.replace(",80,", ",80%,"): "row 3, column 'samples'.*percentage",
    CLEAN.replace("0.07", "nan"): "row 4, column 'empirical_risk': 'nan'",
    CLEAN.replace("0.07", "1e999"): "row 4, column 'empirical_risk'.*finite",
    CLEAN.replace("0.07", "#DIV/0!"): "row 4, column 'empirical_risk'",
    CLEAN.replace("1234", "10²"): "row 4, column 'kl'",
    "Title\n\n" + CLEAN.replace("0.07", "7"): "row 6, column 'empirical_risk'",
    CLEAN.replace("0.045", "0,045"): "row 2 has 5 cells",
    CLEAN + "Total,1370,0.04,1235.5\n": "row 5, column 'task': 'Total'",
    CLEAN + "# 4,50,0.9,0\n": "row 5, column 'task'",
    CLEAN + CLEAN: "row 5, column 'task'",
    ROWS[0] + CLEAN: "row 1 looks like data",
    CLEAN.replace("\n2", '\n"2'): "row 3: a quotation mark",
    'samples,empirical_risk,note\n10,0.1,"a\n10,0.9,b"\n': "row 2: a quoted cell runs on",
    "task;samples;empirical_risk;kl\n1;100;0;1,234\n": "row 2, column 'kl': '1,234' could be",
    CLEAN.replace(",kl", ",KL divergence"): "no column kl, but has 'KL divergence'",
    CLEAN.replace(",kl", ",klTotal"): "no column kl",
    CLEAN.replace(",kl", ",n_draws"): "no column draws",
    CLEAN.replace(",kl", ",Samples"): "two columns named samples",
    CLEAN.replace("empirical_risk", "error"): "no column named empirical_risk. Its header has",
    CLEAN.replace(",kl", ",KLterm"): "no column kl",
    "samples,empirical_risk,kl,notes\n5000,0.02,1,234.5,\n": "row 2 has 5 cells",
    'task,model,samples,empirical_risk\ntue,",10,0.6\nwed,",10,0.1\n': "row 2: a quoted cell",
    "a,10,0.6,x,y\ntask,samples,empirical_risk,b,c\nz,10,0.1,x,y\n": "row 1 looks like data",
    "samples,empirical_risk (%)\n10,0.2\n10,0.25\n": "row 3.*fractions or percentages",
    "samples,empirical_risk,loss_range\n10,0.2,10\n": "Give it as --loss-range",
    HEADER: "no tasks",
    "": "is empty",
    "PK\x03\x04\x14\0\0\0\x08\0" + "x" * 40: "Save it as CSV",
}


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        path = tmp_path / "ledger.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_ledger(path, **settings)

    return read


@pytest.mark.parametrize("form", SAME)
def test_a_ledger_as_people_save_it_reads_as_the_clean_one(read, form):
    ledger = read(SAME[form])
    assert ledger.task == ["1", "2", "3"]
    assert ledger.samples.tolist() == [1200, 80, 90]
    assert ledger.empirical_risk.tolist() == [0.045, 0.001, 0.07]
    assert ledger.kl.tolist() == [1.5, 0, 1234]


@pytest.mark.parametrize("content", REFUSED, ids=range(len(REFUSED)))
def test_impossible_and_ambiguous_cells_are_named(read, content):
    with pytest.raises(InputError, match=REFUSED[content]):
        read(content)


def test_points_between_thousands_settle_a_kl_in_a_file_with_commas(read):
    assert read("samples,empirical_risk,kl\n9,0,1.234.567\n9,0,1.234\n").kl[1] == 1234


def test_a_gap_in_the_numbering_is_reported(read):
    with pytest.warns(UserWarning, match="from task 1 to task 3"):
        read(HEADER + ROWS[0] + ROWS[2])


@pytest.mark.parametrize("columns", ["complexity,model", "kl_head,kl"])
def test_a_column_that_might_hold_a_kl_is_reported(read, columns):
    with pytest.warns(UserWarning, match=f"'{columns.split(',')[0]}'.* ignored"):
        read(f"samples,empirical_risk,{columns}\n10,0.1,900,0\n")


def test_a_bare_ledger_that_admits_the_paper_protocol_is_not_certified(read):
    assert not certify(read("samples,empirical_risk,protocol\n10,0.1,paper\n")).certified


def test_percentages_are_refused_for_other_loss_ranges(read):
    with pytest.raises(InputError, match="loss range of 1"):
        read("samples,empirical_risk\n10,20%\n", loss_range=100)


def test_dates_are_put_in_order(read):
    ledger = read("task,samples,empirical_risk\n2026-01-02,5,0.2\n2025-12-31,5,0.4\n")
    assert certify(ledger, last=1).empirical_risk == 0.2


def test_a_bare_file_takes_its_loss_range_from_the_caller(read):
    assert read(CLEAN.replace("0.045", "4.5"), loss_range=5).empirical_risk[0] == 4.5


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(ledger_file, "MAX_TASKS", 1000)
    with pytest.raises(InputError, match="more than 1,000 rows"):
        read(HEADER + ROWS[0] * 2000)


RANDOM = np.random.default_rng(0)
WRITTEN = {
    "fixed": Ledger([10, 20], RANDOM.random(2), delta=0.01, planned_samples=30, planned_risk=0.2),
    "drawn": Ledger(
        50, RANDOM.random(3), [1, 2, 3], log_ratio=[-1 / 3, 2.125, 1e-9], bound="eq1", lam=1.234
    ),
    "gibbs": Ledger(50, 3 * RANDOM.random(3), draws=[5, 6, 7], weight=[1, 2, 0.1], loss_range=3),
    "unordered": Ledger(9, [0.1, 0.2, 0.3, 0.4], task=[17, "warm-up", 42, 5]),
    "labels": Ledger(9, [0.1] * 3, task=["=1+1", "'@x", 'é, "b"'], configurations=3),
    "failed": Ledger(
        9, [0.1] * 3, provenance=Provenance("paper", True, "0-1", {1: "reuse, twice"})
    ),
}


def written_rows(name, tmp_path):
    write_ledger(WRITTEN[name], tmp_path / "written.csv")
    return list(csv.reader((tmp_path / "written.csv").read_text(encoding="utf-8").splitlines()))


def as_text(rows):
    return "\n".join("\t".join(row) for row in rows)


@pytest.mark.parametrize("name", WRITTEN)
def test_a_written_ledger_gives_the_same_certificate_exactly(name, tmp_path):
    rows = written_rows(name, tmp_path)
    ledger = read_ledger(tmp_path / "written.csv")
    assert certify(ledger) == certify(WRITTEN[name])
    assert ledger.task == WRITTEN[name].task
    assert not any(row[0].startswith(("=", "@")) for row in rows)


@pytest.mark.parametrize("name", ["drawn", "failed"])
def test_a_written_ledger_survives_a_spreadsheet(name, tmp_path, read):
    header, *rows = written_rows(name, tmp_path)
    resaved = as_text([header, *reversed(rows)]).replace(".", ",").encode("utf-16")
    assert certify(read(resaved)) == certify(WRITTEN[name])


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda rows: rows[:-1], "written with 3 tasks"),
        (lambda rows: rows[:1] + rows[2:], "has lost its jaxcl_format"),
        (lambda rows: [row[:4] + row[5:] for row in rows], "written for the drawn predictor"),
        (lambda rows: [rows[0], [*rows[1][:5], "4", *rows[1][6:]], *rows[2:]], "Upgrade jaxcl"),
    ],
)
def test_a_written_ledger_that_lost_something_is_refused(edit, cause, tmp_path, read):
    with pytest.raises(InputError, match=cause):
        read(as_text(edit(written_rows("drawn", tmp_path))))


def everything_stated():
    known = {"scope": "current", "caveat": "Pools were given.", "pretrained_on": "ImageNet"}
    provenance = Provenance("holdout", True, "hinge", sampling="subset", pending=9, **known)
    columns = {"weight": [1, 1, 50], "draws": [9] * 3, "clipped": [0] * 3, "unscored": 0}
    return Ledger(99, [0, 0, 0.5], [1] * 3, task="abc", provenance=provenance, **columns)


def test_a_written_ledger_knows_every_column(tmp_path, read):
    write_ledger(everything_stated(), path := tmp_path / "whole.csv")
    header, *rows = csv.reader(path.read_text().splitlines())
    assert certify(read(as_text(row[::-1] for row in [header, *rows]))).pending == 9

    def without(lost):
        kept = [place for place, name in enumerate(header) if name not in lost]
        return [[row[place] for place in kept] for row in [header, *rows]]

    def renamed(lost):
        return [[f"c{i}" if name in lost else name for i, name in enumerate(header)], *rows]

    markers = {name for name in header if name.startswith("jaxcl")}
    losses = [{name} for name in header] + [{name, "jaxcl_columns"} for name in header]
    losses += [markers | {"weight", "loss_range", "configurations"}]
    edits = [edit(lost) for lost in losses for edit in (without, renamed)]
    for edited in [*edits, renamed(set(header) - {"samples", "empirical_risk"})]:
        with pytest.raises(InputError):
            read(as_text(edited))


def test_a_format_1_ledger_of_subsets_needs_its_weights(read):
    text = (
        "samples,empirical_risk,{},jaxcl_format,jaxcl_status,jaxcl_rows,predictor,sampling,kl,"
        "bound,delta,loss_range,configurations\n9,0,70,1,premises checked,1,fixed,subset,0,"
        "anytime,0.05,1,1\n"
    )
    assert certify(read(text.format("weight"))).weighting == "weight"
    with pytest.raises(InputError, match="with the column weight"):
        read(text.format("rows"))


def test_a_persons_own_columns_may_be_named_like_settings(read):
    text = "samples,empirical_risk,loss,predictor,bound\n9,0,0-1,fixed,anytime\n"
    assert len(read(text)) == 1
    assert len(read(text + "9,0,0-1,fixed,anytime\n")) == 2


def test_deleting_the_reason_does_not_make_a_certificate(tmp_path, read):
    rows = written_rows("failed", tmp_path)
    column = rows[0].index("premise_1_fails")
    assert not certify(read(as_text(row[:column] + row[column + 1 :] for row in rows))).certified


def test_format_1_opens(read):
    ledger = read(
        "task,samples,empirical_risk,kl,jaxcl_format,jaxcl_status,jaxcl_rows,protocol,predictor,"
        "loss,bound,delta,loss_range,configurations,planned_tasks,planned_kl\n"
        "1,71,0.25,0.0,1,premises checked,2,holdout,fixed,0-1,anytime,0.01,1.0,1,2,0.0\n"
        "2,71,0.125,0.0,,,,,,,,,,,,\n"
    )
    assert ledger.provenance == Provenance("holdout", True, "0-1")
    assert certify(ledger).value == certify(Ledger(71, [0.25, 0.125], delta=0.01)).value
    ledger.add(10, 0.0)
    assert certify(ledger).premise_summary == "premises declared, not checked"


def test_only_an_untouched_ledger_is_overwritten(tmp_path):
    path = tmp_path / "ledger.csv"
    for risk in (0.5, 0.25):
        write_ledger(Ledger(8, [risk]), path)
    assert list(tmp_path.iterdir()) == [path]
    path.write_text(edited := path.read_text().replace("0.25", "0.75"))
    write_ledger(Ledger(8, [0.5]), path)
    assert (tmp_path / "kept-1-ledger.csv").read_text() == edited


def test_a_failed_write_names_the_cause(tmp_path):
    with pytest.raises(InputError, match="cannot write"):
        write_ledger(WRITTEN["fixed"], tmp_path / "missing" / "ledger.csv")
