"""Sixty days, of which the last ten are at 50% error, in files that are not in that order."""

import datetime
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxcl import InputError, Ledger, certify, read_ledger, write_ledger
from jaxcl.bounds import bound_curve

pytestmark = pytest.mark.filterwarnings("ignore:.* ignored")

DAYS = [datetime.datetime(2025, 12, 1) + datetime.timedelta(n) for n in range(60)]
SIZES, RISKS = [30 + n for n in range(60)], [0.5 if n >= 50 else 0.02 for n in range(60)]
NUMBERS = list(range(1, 61))
TRUTH = Ledger(SIZES, RISKS, weighting="task")
ORDERS = {
    "oldest first": range(60),
    "newest first": range(59, -1, -1),
    "shuffled": random.Random(0).sample(range(60), 60),
}


def spelled(form):
    return [day.strftime(form) for day in DAYS]


@pytest.fixture
def read(tmp_path):
    def read(columns, order):
        columns = {**columns, "samples": SIZES, "empirical_risk": RISKS}
        rows = [columns, *([f'"{cells[n]}"' for cells in columns.values()] for n in order)]
        (tmp_path / "ledger.csv").write_text("".join(",".join(row) + "\n" for row in rows))
        return read_ledger(tmp_path / "ledger.csv", weighting="task")

    return read


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    ("heading", "form"),
    [
        ("date", "%Y-%m-%d"),
        ("Datum", "%d.%m.%Y"),
        ("day", "%m/%d/%Y"),
        ("createdAt", "%Y-%m-%dT%H:%M:%S+01:00"),
        ("eval_date", "%Y%m%d"),
        ("timestamp", "%s"),
        ("task", "%d %b %Y"),
        ("task", "%A, %B %d, %Y"),
    ],
)
def test_dates_put_the_rows_in_order(read, heading, form, order):
    cells = [int(day.timestamp()) for day in DAYS] if form == "%s" else spelled(form)
    ledger = read({heading: cells}, ORDERS[order])
    for choice in ({}, {"last": 10}, {"start": 3, "stop": 55}, {"bound": "eq1"}):
        assert certify(ledger, **choice).value == certify(TRUTH, **choice).value


def test_parquet_timestamps_put_the_rows_in_order(tmp_path):
    columns = {"when": DAYS, "samples": SIZES, "empirical_risk": RISKS}
    pq.write_table(pa.table(columns).take(list(ORDERS["newest first"])), tmp_path / "l.parquet")
    assert certify(read_ledger(tmp_path / "l.parquet"), last=10).empirical_risk == 0.5


PLAIN_ONLY = {
    "labels": {"task": [f"day {n}" for n in NUMBERS]},
    "file names": {"task": spelled("batch_%Y-%m-%d.csv")},
    "days of months": {"task": spelled("%d %B")},
    "weeks that wrap": {"week": [(n + 40) % 52 + 1 for n in range(60)]},
    "quarters": {"period": [f"Q{n % 4 + 1} {2000 + n // 4}" for n in range(60)]},
    "steps": {"global_step": [500 * n for n in NUMBERS]},
    "shared dates": {"date": [spelled("%Y-%m-%d")[n // 2] for n in range(60)]},
    "compact dates": {"snapshot": spelled("%Y%m%d")},
    "a lost date": {"date": ["", *spelled("%Y-%m-%d")[1:]]},
    "another heading": {"deployed": spelled("%Y-%m-%d")},
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("case", PLAIN_ONLY)
def test_a_window_needs_a_plain_order_where_nothing_can_sort_the_rows(read, case, order, tmp_path):
    ledger = read(PLAIN_ONLY[case], ORDERS[order])
    if order == "oldest first":
        assert certify(ledger, last=10).value == certify(TRUTH, last=10).value
        return
    write_ledger(ledger, tmp_path / "again.csv")
    for doubtful in (ledger, read_ledger(tmp_path / "again.csv")):
        assert certify(doubtful).empirical_risk == pytest.approx(0.1)
        assert "order is in doubt" in certify(doubtful).premises[4].detail
        for window in ({"last": 10}, {"start": 51}, {"stop": 10}):
            with pytest.raises(InputError, match="in doubt"):
                certify(doubtful, **window)
        with pytest.raises(InputError, match="in doubt"):
            bound_curve(doubtful)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"task": NUMBERS[::-1], "date": spelled("%Y-%m-%d")}, "disagree"),
        ({"task": NUMBERS[::-1], "week": NUMBERS}, "runs backwards"),
        ({"date": spelled("%Y-%m-%d"), "time": spelled("%Y-%m-%d")[::-1]}, "disagree"),
        ({"date": [f"{n % 12 + 1}/{n // 12 + 1}/2026" for n in range(60)]}, "either way round"),
        (
            {
                "date": [
                    f"{n} Nivôse" if n % 2 else f"le {n}e" if n % 3 else "?" for n in NUMBERS[::-1]
                ]
            },
            "date",
        ),
    ],
)
def test_columns_that_leave_the_order_open_refuse_a_window(read, columns, cause):
    with pytest.raises(InputError, match=cause):
        certify(read(columns, range(60)), last=10)


@pytest.mark.parametrize(
    "columns",
    [
        {"date": [f"01/{n % 12 + 1}/{2020 + n // 12}" for n in range(60)]},
        {"task": [f"client {n}" for n in ORDERS["shuffled"]]},
        {"task": NUMBERS, "step": ORDERS["shuffled"], "batch_size": NUMBERS[::-1]},
        {"time": [n / 7 for n in ORDERS["shuffled"]], "exported": ["2026-03-04"] * 60},
        {"epoch": [n % 9 for n in ORDERS["shuffled"]], "step_size": NUMBERS[::-1]},
        {"Unnamed: 0": NUMBERS[::-1], "date": spelled("%Y-%m-%d")},
    ],
)
def test_other_columns_cast_no_doubt_on_a_plain_order(read, columns):
    assert certify(read(columns, range(60)), last=10).value == certify(TRUTH, last=10).value


def test_a_ledger_built_newest_first_has_no_window():
    with pytest.raises(InputError, match="in doubt"):
        certify(Ledger(SIZES, RISKS, task=spelled("%Y-%m-%d")[::-1]), last=10)
