"""Files that could be misread in silence, beside the honest ones that resemble them."""

import datetime
import gzip
import json
import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxcl import InputError
from jaxcl.tables import table_file
from jaxcl.tables.table import read_table
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.rows import open_table, read_rows

RANDOM = np.random.default_rng(0)
FRACTIONS = [f"{x:.4f}" for x in RANDOM.random(40)]
BITS = list(map(str, RANDOM.integers(0, 2, 40)))
COUNTS = list(map(str, RANDOM.integers(0, 5000, 40)))
ANSWERS, COLOURS = ["yes", "no"] * 20, ["red", "green", "blue", "red", "grey"] * 8
SENTENCES = [f"win a prize of {'very ' * n}high value" for n in range(40)]
IDS, DAYS = [f"a{n}" for n in range(40)], [f"2024-03-{n % 28 + 1:02}" for n in range(40)]


@pytest.fixture
def save(tmp_path):
    def save(content, **options):
        path = tmp_path / "table.dat"
        if isinstance(content, dict | pa.Table):
            pq.write_table(pa.table(content), path, **options)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def lines(*columns, end="\n", separator=","):
    return "".join(separator.join(row) + end for row in zip(*columns, strict=True))


def cells(table):
    return {name: table.text(column).to_pylist() for column, name in enumerate(table.names)}


def rows_of(path, schema=None, **options):
    chosen = TableOptions(label="y", **options)
    return read_rows(open_table(path, chosen), chosen, schema)


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    "columns",
    [
        (FRACTIONS, FRACTIONS[::-1], BITS),
        (FRACTIONS, COUNTS, FRACTIONS[::-1]),
        (FRACTIONS, ANSWERS),
        (["0", *BITS[1:]], ["1", *BITS[1:]], ANSWERS),
        (["NA", *FRACTIONS[1:]], COUNTS, ANSWERS),
        (COLOURS, ANSWERS),
        (["on", "off"] * 20, ANSWERS),
        (SENTENCES, ANSWERS),
        (IDS, ANSWERS),
        (DAYS, FRACTIONS, ANSWERS),
        (ANSWERS,),
    ],
)
def test_a_file_without_a_header_is_refused_though_a_cell_has_the_name(save, columns, is_named):
    with pytest.raises(InputError, match="no header"):
        read_table(save(lines(*columns)), [columns[-1][0]] * is_named)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("0,1,2", (FRACTIONS, FRACTIONS, BITS)),
        ("0,1,2", (BITS, BITS[::-1], BITS)),
        ("0,1,3,4", (COUNTS, COUNTS, BITS, BITS)),
        ("0,1", (COUNTS, BITS)),
        ("0", (BITS,)),
        ("2023,2019,2020", (COUNTS, COUNTS, COUNTS)),
        ("colour,2019,2023", (COLOURS, COUNTS, COUNTS)),
        ("0.5,0.1,0.9,label", (FRACTIONS, FRACTIONS, FRACTIONS, ANSWERS)),
        ("400.5,431.2,502.7", (FRACTIONS, FRACTIONS, FRACTIONS)),
        ("2024-01-31,2024-02-29", (COUNTS, COUNTS)),
        ("text,yes", (SENTENCES, ANSWERS)),
        ("id,yes", (IDS, ANSWERS)),
        ("colour,yes", (COLOURS, ANSWERS)),
        ("x1,x2", (IDS, COLOURS)),
    ],
)
def test_headings_that_resemble_data_are_read(save, header, columns):
    names = header.split(",")
    table = read_table(save(f"{header}\n{lines(*columns)}"), names[-1:])
    assert cells(table) == dict(zip(names, columns, strict=True))


@pytest.mark.parametrize(
    "start", ["@relation r", "% a, b\r\n\r\n" * 200 + " @RELATION\t'r s'"], ids=len
)
@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode("utf-16"))])
def test_arff_is_named(save, start, pack):
    with pytest.raises(InputError, match="ARFF"):
        read_table(save(pack(f"{start}\n@attribute y {{a,b}}\n@data\n1,a\n")), ["y"])


@pytest.mark.parametrize("required", [[], ["v"]], ids=len)
@pytest.mark.parametrize("on_header", [True, False])
@pytest.mark.parametrize(("separator", "end"), [",,", ",;", (",", " ;;"), ",|", ";,", ";;", "\t;"])
def test_a_separator_at_the_end_of_rows_is_no_part_of_a_number(
    save, separator, end, on_header, required
):
    values = ["", *FRACTIONS[1:]]
    body = lines(ANSWERS, values, end=f"{end}\n", separator=separator)
    table = read_table(save(f"y{separator}v{end * on_header}\n{body}"), required)
    assert cells(table) == {"y": ANSWERS, "v": values}


def test_a_separator_at_the_end_of_rows_is_no_part_of_a_label(save):
    body = lines(IDS, ANSWERS, end=";\n")
    assert cells(read_table(save(f"id,y;\n{body}"), ["y"])) == {"id": IDS, "y": ANSWERS}
    assert cells(read_table(save("y\n" + lines(ANSWERS, end=";\n")))) == {"y": ANSWERS}
    with pytest.raises(InputError, match="column 'y': most rows end in a separator, as in 'yes;'"):
        read_table(save(f"id,y\n{body}"))


@pytest.mark.parametrize("values", [["a;b;", "a;"], ["drop the table;", "stop;"], ["a;", "b"]])
def test_text_keeps_a_separator_of_its_own(save, values):
    assert cells(read_table(save("x,text\n" + lines("12", values))))["text"] == values


def stamps(form, zone, first, hour):
    start = datetime.datetime(*first, hour, tzinfo=zoneinfo.ZoneInfo(zone))
    times = [start + datetime.timedelta(days=n) for n in range(6)]
    return pa.array(times) if form is None else [time.strftime(form) for time in times]


@pytest.mark.parametrize("form", [None, "%Y-%m-%dT%H:%M:%S%z", "%d %b %Y %H:%M %z"])
@pytest.mark.parametrize(
    ("zone", "first", "every", "hour", "first_wrong"),
    [
        ("Europe/London", (2023, 3, 24), "1d", 0, 4),
        ("Europe/London", (2023, 3, 24), "1w", 0, 4),
        ("Europe/London", (2023, 3, 29), "1mo", 0, 4),
        ("America/New_York", (2023, 3, 9), "1d", 19, 4),
        ("Europe/London", (2023, 3, 24), "1d", 12, None),
        ("Europe/London", (2023, 3, 24), "1h", 0, None),
        ("Europe/Berlin", (2023, 3, 24), "1d", 0, None),
        ("UTC", (2023, 3, 24), "1d", 0, None),
    ],
)
def test_windows_that_are_not_the_local_ones_get_a_warning(
    save, form, zone, first, every, hour, first_wrong
):
    content = {"t": stamps(form, zone, first, hour), "x": range(6), "y": ANSWERS[:6]}
    warnings = rows_of(save(content), time="t", every=every).warnings
    assert [f"local days of 't', first at row {first_wrong}." in w for w in warnings] == (
        [True] if first_wrong else []
    )


def test_a_parquet_column_that_declares_itself_categorical_is_a_category(save):
    plain = pa.table({"code": [10, 20, 10], "digits": [*"121"], "x": [1, 2, 3], "y": [*"aba"]})
    declared = {name: plain[name].dictionary_encode() for name in ("code", "digits")}
    by_arrow = pa.table(declared | {"x": plain["x"], "y": plain["y"]})
    notes = [{"name": name, "pandas_type": "categorical"} for name in declared]
    by_pandas = plain.replace_schema_metadata({"pandas": json.dumps({"columns": notes})})
    before = rows_of(save(plain))
    assert [feature.kind for feature in before.schema.features] == ["number"] * 3
    for content in (by_arrow, by_pandas):
        features = rows_of(save(content)).schema.features
        assert [feature.categories for feature in features] == [["10", "20"], ["1", "2"], ()]
        # A model that took them as numbers carries on.
        later = rows_of(save(content), before.schema)
        assert later.schema == before.schema and (later.digests == before.digests).all()


def repeated(value, count, value_type=None):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), pa.array([value], value_type))


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (repeated("a" * 2**18, 2**17), {}),
        (repeated(" " * 2**18, 2**17), {"store_schema": False}),
        (repeated(b"a" * 2**12, 2**9, pa.binary(2**12)).dictionary_decode(), {}),
        (["a" * 2**12] * 2**9, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    ],
    ids=["dictionary", "spaces", "fixed width", "delta"],
)
def test_a_parquet_file_that_would_inflate_is_refused(save, monkeypatch, column, options):
    monkeypatch.setattr(table_file, "MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_table(save({"x": column}, **options))


def test_nested_values_are_never_inflated(save):
    texts = pa.ListArray.from_arrays([0, 2**17], repeated("a" * 2**18, 2**17))
    path = save({"texts": texts, "x": [1.5], "y": ["a"]}, store_schema=False)
    assert rows_of(path, ignore="texts").x.tolist() == [[1.5]]
    with pytest.raises(InputError, match="'texts' holds nested values"):
        rows_of(path)


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_is_read_in_any_of_parquets_encodings(save, encoding):
    content = {"x": SENTENCES * 5, "y": ANSWERS * 5}
    path = save(content, use_dictionary=False, column_encoding=encoding, row_group_size=150)
    assert cells(read_table(path)) == content


@pytest.mark.parametrize(
    "encoding",
    [
        "utf-8",
        "utf-8-sig",
        "cp1252",
        *(f"utf-{n}{o}" for n in (16, 32) for o in ("", "-le", "-be")),
    ],
)
@pytest.mark.parametrize("text", ["id\nµm\n", "BMI\n€\n", "y\tlabel\n£3\t½\nÑ\tµm\n", "x\né"])
def test_short_files_keep_their_letters_in_every_encoding(save, text, encoding):
    names, *rows = (line.split("\t") for line in text.splitlines())
    expected = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    assert cells(read_table(save(text.encode(encoding)))) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_an_empty_file_gets_one_message(save, caplog, encoding):
    with pytest.raises(InputError, match="is empty"):
        read_table(save("".encode(encoding)))
    assert not caplog.text
