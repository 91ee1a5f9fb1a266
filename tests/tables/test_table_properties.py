"""Any bytes give a table or an `InputError`, and what jaxcl writes reads back the same."""

import contextlib
import datetime
import decimal
import gzip
import io
import os
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcl import InputError
from jaxcl.bounds.ledger import Ledger
from jaxcl.store.files import csv_bytes, original_text
from jaxcl.store.ledger_file import ledger_bytes, read_ledger
from jaxcl.tables import columns, dates
from jaxcl.tables.labels import LabelRule
from jaxcl.tables.table import read_table

EXAMPLES = int(os.environ.get("JAXCL_TEST_EXAMPLES", 60))
seeded = settings(max_examples=EXAMPLES, derandomize=True, database=None, deadline=None)

CSV = 'day,city,x,y\n2024-03-05 14:30+01:00,"Zürich, CH",1.5,a\n2024-03-06 09:00Z,Oslo,,b\n'
PIECES = [
    *",;\t| \"'\n\r\0\x1a\x1f\ufeff.-+%$()/:eTZ0129ayé٣²１−€\u2028",
    *("NA", "true", "inf", "1e999", "1,234", "0.5", "sep=", "Total", "Unnamed: 0", "20240305"),
    *("2024-03-05", "5/3/24", "5 Mar 2024", " 14:30", " 2 pm", "+01:00", "9" * 20, "9" * 5000),
]


def parquet(**options):
    moments = [datetime.datetime(2024, 3, day) for day in (5, 6)]
    table = {
        "t": pa.array(moments, pa.timestamp("ms", "Europe/London")),
        "d": pa.array(moments).cast(pa.date32()),
        "c": pa.array(["é", None]).dictionary_encode(),
        "m": [decimal.Decimal("1.50"), None],
        "l": [[1], []],
        "b": [b"a", b"\xff"],
        "x": [1.5, float("nan")],
        "y": [1, 2],
    }
    notes = {"pandas": '{"columns": [{"name": "y", "pandas_type": "categorical"}]}'}
    pq.write_table(pa.table(table, metadata=notes), file := io.BytesIO(), **options)
    return file.getvalue()


@st.composite
def mutations(draw, *originals):
    content = bytearray(draw(st.sampled_from(originals)))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(content)))
        new = draw(st.binary(max_size=2) | st.sampled_from(PIECES).map(str.encode))
        content[start : start + draw(st.sampled_from([len(new), len(new), 0, 9]))] = new
    return bytes(content)


cell = st.lists(st.sampled_from(PIECES), max_size=3).map("".join)
FILES = {
    "bytes": st.binary() | st.lists(st.sampled_from(PIECES)).map("".join).map(str.encode),
    "cells": st.lists(st.tuples(cell, cell), max_size=4).map(lambda r: csv_bytes(["xy", *r])),
    "text": mutations(CSV.encode(), CSV.replace(",", ";").encode("cp1252"), CSV.encode("utf-16")),
    "gzip": mutations(gzip.compress(CSV.encode(), mtime=0), gzip.compress(parquet(), mtime=0)),
    "Parquet": mutations(parquet(), parquet(compression="none", store_schema=False)),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "table"


def local_times(table, column):
    times = columns.times(table, column, "dmy", calendar=True).values
    with contextlib.suppress(pa.ArrowInvalid):  # A zone that this system does not know.
        times = times + dates.offsets(table.columns[column])
    return times


READINGS = (
    columns.numbers,
    local_times,
    lambda table, column: columns.times(table, column).values,
    lambda table, column: columns.categories(table, column).codes,
    lambda table, column: columns.labels(table, column, LabelRule()).codes,
)


@pytest.mark.parametrize("form", FILES)
@seeded
@given(st.data(), st.sampled_from([[], ["y"]]), st.booleans())
def test_any_bytes_give_a_table_or_an_input_error(path, form, data, required, verbatim):
    path.write_bytes(data.draw(FILES[form]))
    try:
        table = read_table(path, required, verbatim=verbatim)
    except InputError:
        return
    for column in range(len(table.names)):
        with contextlib.suppress(InputError):
            assert columns.kind(table, column) in ("number", "text", "empty")
        for read in READINGS:
            with contextlib.suppress(InputError):
                assert len(read(table, column)) == len(table)


# The reader strips cells, drops byte-order marks, and gives every line ending as a line feed.
texts = (cell | st.text(max_size=8)).map(lambda x: re.sub("[\0\r\ufeff]", "", x).strip())
floats = st.floats(allow_nan=False, allow_infinity=False)


@seeded
@given(st.lists(st.tuples(texts, floats), min_size=1, max_size=6))
def test_a_written_table_reads_back_the_same(path, records):
    rows = [(number, *record) for number, record in enumerate(records, 1)]
    path.write_bytes(csv_bytes([("row", "text", "value"), *rows]))
    table = read_table(path)
    written, values = map(list, zip(*records, strict=True))
    assert list(map(original_text, table.text(table.require("text")).to_pylist())) == written
    assert columns.numbers(table, table.require("value")).tolist() == values


@seeded
@given(
    st.lists(
        st.tuples(texts.filter(bool), st.integers(1, 10**9), st.floats(0, 1), st.floats(0, 1e9)),
        min_size=1,
        max_size=5,
        unique_by=lambda task: task[0],
    )
)
def test_a_written_ledger_reads_back_the_same(path, tasks):
    names, samples, risks, kl = map(list, zip(*tasks, strict=True))
    path.write_bytes(ledger_bytes(Ledger(samples, risks, kl, task=names)))
    ledger = read_ledger(path)
    assert ledger.task == names
    np.testing.assert_array_equal(
        [ledger.samples, ledger.empirical_risk, ledger.kl], [samples, risks, kl]
    )
