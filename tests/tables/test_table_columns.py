import csv
import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxcl import InputError
from jaxcl.tables import dates
from jaxcl.tables.columns import categories, kind, numbers, times
from jaxcl.tables.table import read_table

NAN = np.nan


@pytest.fixture
def column(tmp_path):
    """A table whose column 0 has these cells: CSV for a list, Parquet for an Arrow array."""

    def column(cells, separator=";", beside="1"):
        path = tmp_path / "table"
        if isinstance(cells, pa.Array):
            pq.write_table(pa.table({"x": cells}), path)
        else:
            with path.open("w", encoding="utf-8", newline="") as file:
                rows = [["x", "y"], *([cell, beside] for cell in cells)]
                csv.writer(file, delimiter=separator).writerows(rows)
        return read_table(path, ["x"]), 0

    return column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "-2e3", "+.5", "7"], [1.5, -2000, 0.5, 7]),
        (["1,5", "1,234", "NA"], [1.5, 1.234, NAN]),
        (["1,5", "1.234", "1.234.567,8"], [1.5, 1234, 1234567.8]),
        (["0.5", "1,234", "12,34,567"], [0.5, 1234, 1234567]),
        (["1\u202f234,5", "1'000", "−3", "４２"], [1234.5, 1000, -3, 42]),
        (["4.5%", "7 %", "1e1%", "0.25"], [0.045, 0.07, 0.1, 0.25]),
        (["$1,234.50", "(2.50)", "3.5-", "-$4", "5 €", "'-6"], [1234.5, -2.5, -3.5, -4, 5, -6]),
        (["1", "", "n/a", "NaN", "NULL", "None", "?", "-", "#N/A"], [1] + [NAN] * 8),
        (["TRUE", "false", ""], [1, 0, NAN]),
        (pa.array([True, False, None]), [1, 0, NAN]),
        (pa.array([Decimal("1.234"), None]), [1.234, NAN]),
        (pa.array([2**60 + 1, None]), [2.0**60, NAN]),
        (pa.array([0.5, NAN], pa.float32()), [0.5, NAN]),
    ],
)
def test_numbers(column, cells, expected):
    assert kind(*column(cells)) == "number"
    np.testing.assert_array_equal(numbers(*column(cells)), expected)


@pytest.mark.parametrize(
    ("separator", "beside", "expected"),
    [(",", "1", 1.234), (";", "0.5", 1.234), (";", "0,5", 1234), (",", "0,5", 1234)],
)
def test_the_table_settles_an_ambiguous_number(column, separator, beside, expected):
    assert numbers(*column(["1.234"], separator, beside)).tolist() == [expected]


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        (["1", "1,234"], "row 3, column 'x': '1,234' could be 1.234 or 1234"),
        (["1", "1.234"], "row 3, column 'x': '1.234' could be"),
        (["1", "-inf"], "row 3, column 'x': '-inf' is not a finite"),
        (["1", "1e999"], "row 3, column 'x': '1e999' is not a finite"),
        (["1", "1,2,3"], "row 3, column 'x': '1,2,3' is not"),
        (pa.array([1, np.inf]), "row 2, column 'x': 'inf' is not a finite"),
        (pa.array([[1], [2]]), "column 'x' holds nested values.*leave it out"),
    ],
)
def test_what_is_no_number_is_named(column, cells, problem):
    with pytest.raises(InputError, match=problem):
        numbers(*column(cells))


def test_the_kind_is_judged_on_the_given_rows_only(column):
    table, x = column(["NA", "", "1", "2", "red", "blue"])
    kinds = [kind(table, x, np.array(rows, int)) for rows in ([], [0, 1], [1, 2, 3], [2, 4])]
    assert kinds == ["empty", "empty", "number", "text"]
    assert kind(*column(pa.array([datetime.date(2024, 3, 5)]))) == "text"
    assert kind(*column(pa.array([None, 1.0])), np.array([0])) == "empty"


@pytest.mark.parametrize("cells", [["1"] * 9 + ["2x"], ["1.5", "2.5", "ca. 3"], ["1", "#DIV/0!"]])
def test_a_stray_cell_does_not_turn_numbers_into_text(column, cells):
    with pytest.raises(InputError, match=rf"row {len(cells) + 1},.*Mend it\.$"):
        kind(*column(cells), np.arange(len(cells))[::-1])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["7", "7.0", "7,0", "007", "+7", "-0.0"], ["7", "7", "7", "007", "7", "0"]),
        (["0,5", "0.50", "NA", "1e3"], ["0.5", "0.5", None, "1000"]),
        (
            ["7.0", "1.50", "NA", "None", "nan", "", "a"],
            ["7", "1.50", "NA", "None", None, None, "a"],
        ),
        (["12345678901234567891", "12345678901234567891.0"], ["12345678901234567891"] * 2),
        (["TRUE", "True", "false", "NA"], ["true", "true", "false", None]),
        (["e\u0301", " é ", "a\u00a0b", "É"], ["é", "é", "a b", "É"]),
        (["'=1+1", "''@x", "'tis"], ["=1+1", "'@x", "'tis"]),
        (["None", "None"], ["None", "None"]),
        (["", ""], [None, None]),
        ([], []),
        (pa.array([True, None]), ["true", None]),
        (pa.array([7.0, 0.1, NAN, 1.234], pa.float32()), ["7", "0.1", None, "1.234"]),
        (pa.array([123456789012.0]), ["123456789012"]),
        (pa.array([Decimal("1.500"), Decimal("2.000")]), ["1.5", "2"]),
        (pa.array([2**63 - 1, None]), ["9223372036854775807", None]),
    ],
)
def test_categories(column, cells, expected):
    codes, values = categories(*column(cells))
    assert codes.dtype == np.int32
    assert [values[code] if code >= 0 else None for code in codes] == expected
    assert values == list(dict.fromkeys(filter(None, expected)))


def microseconds(*moments):
    return np.array(moments, "datetime64[us]").astype(np.int64).tolist()


AFTERNOON = datetime.datetime(2024, 3, 5, 14, 30)
SPELLED = {
    "2024-03-05": [
        *("2024-03-05", "2024/3/5", "05.03.2024", "5.3.24", "5 Mar 2024", "March 5, 2024"),
        *("05-Mar-24", "Tuesday, 5th of March 2024", "Tue 05.03.24", "2024年3月5日", "20240305"),
        *("Mar 5 2024 12:00 AM", "2024-03-04 24:00"),
    ],
    "2024-03-01": ["2024-03", "March 2024", "03/2024"],
    "1999-12-31": ["12/31/99", "31/12/1999", "31-12-99"],
    "2024-03-05T14:30": [
        *("2024-03-05T14:30", "2024-03-05 14:30:00Z", "2024-03-05T16:00:00+01:30"),
        *("2024/03/05 09:30:00 -0500", "March 5, 2024 at 2:30\u202fp.m.", "20240305T143000"),
        *("Tue, 05 Mar 2024 14:30:00 GMT", "Tue Mar  5 14:30:00 2024", "202403051430"),
        *("05/Mar/2024:15:30:00 +0100", "1709649000", "1709649000000", "1709649000000000000"),
    ],
    "2024-03-05T12:00": ["5 Mar 2024 12 PM", "5 Mar 2024 12:00 pm"],
    "2024-03-05T14:30:01.25": [
        *("2024-03-05 14:30:01.25", "05.03.2024 14:30:01,250", "2024-03-05T14:30:01.250000001"),
        "1709649001.25",
    ],
}


@pytest.mark.parametrize(
    ("cell", "moment"), [(cell, moment) for moment, cells in SPELLED.items() for cell in cells]
)
def test_common_spellings_of_a_time(column, cell, moment):
    values, calendar = times(*column([cell]), calendar=True)
    assert (values.tolist(), values.dtype, calendar) == (microseconds(moment), np.int64, True)


@pytest.mark.parametrize(
    ("stored", "moment"),
    [
        (pa.array([AFTERNOON], pa.timestamp("ns")), AFTERNOON),
        (pa.array([1709649000], pa.timestamp("s", "Europe/Berlin")), AFTERNOON),
        (pa.array([AFTERNOON.date()]), "2024-03-05"),
    ],
)
def test_parquet_times(column, stored, moment):
    assert times(*column(stored)).values.tolist() == microseconds(moment)


@pytest.mark.parametrize(
    ("last", "order", "first"),
    [
        ("3/13/24", None, "2024-03-05T14:30"),
        ("13/3/24", None, "2024-05-03T14:30"),
        ("4/3/24", "mdy", "2024-03-05T14:30"),
        ("4/3/24", "dmy", "2024-05-03T14:30"),
    ],
)
def test_the_whole_column_settles_day_and_month(column, monkeypatch, last, order, first):
    monkeypatch.setattr(dates, "ROWS_AT_ONCE", 2)
    values = times(*column(["3/5/24 2:30 PM", "1/1/24", "2/2/24 1:00", last]), order).values
    assert values[:3].tolist() == microseconds(first, "2024-01-01", "2024-02-02T01")


def test_plain_numbers_are_not_dates_unless_asked(column):
    values, calendar = times(*column(["20240305", "0,5"]))
    assert (values.tolist(), calendar) == ([20240305, 0.5], False)


@pytest.mark.parametrize(
    ("cells", "options", "problem"),
    [
        (["1/1/24", "3/5/24"], {}, r"row 3.*3 May 2024 or 5 March 2024.*`date_order`"),
        (["13/1/24", "1/13/24"], {}, "row 3.*month first, unlike"),
        (["1/1/24", "1/13/24"], {"date_order": "dmy"}, "row 3.*in the order dmy"),
        (["24-03-05"], {}, "begin or end with its year"),
        (["2024-03-05", "2023-02-29"], {}, "row 3.*'2023-02-29' is not a date"),
        (["2024-03-05", "2024-03-05 25:00"], {}, "row 3.*is not a date"),
        (["2024-03-05 14:30 PM"], {}, "is not a date"),
        (["2024-03-05 14:30.5"], {}, "is not a date"),
        (["14:30:00"], {}, "is not a date"),
        (["2024-03-05", "soon", "2024-03-06"], {}, "row 3.*'soon' is not a date"),
        (["2024-03-05", "NaT"], {}, "row 3.*missing"),
        (pa.array([AFTERNOON, None]), {}, "row 2.*missing"),
        (["2024-03-05 14:30Z", "2024-03-05 14:30"], {}, "row 3.*has no time zone"),
        (["2024-03-05 14:30 IST"], {}, "unknown time zone"),
        (["45356"], {"calendar": True}, "a number, not a date.*spreadsheet"),
        (["20240305", "20241305"], {"calendar": True}, "row 3.*is not a date"),
        (["2024030514"], {"calendar": True}, "Unix seconds, or a date"),
        (["1709649000"] * 2 + ["0"], {"calendar": True}, "row 4.*not a Unix time"),
        (["2024-03-05"], {"calendar": False}, "a date, not a number"),
    ],
)
def test_ambiguous_and_impossible_times_are_named(column, cells, options, problem):
    with pytest.raises(InputError, match=problem):
        times(*column(cells), **options)
