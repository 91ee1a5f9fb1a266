import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxcl import InputError
from jaxcl.tables import delimited, table_file
from jaxcl.tables.table import read_table

CLEAN = "day,city,x,label\n2024-03-05,Zürich,1.5,a\n2024-03-06,Oslo,,b\n2024-03-07,Rio,3,a\n"
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = "".join(ROWS)
CELLS = {
    "day": ["2024-03-05", "2024-03-06", "2024-03-07"],
    "city": ["Zürich", "Oslo", "Rio"],
    "x": ["1.5", "", "3"],
    "label": ["a", "b", "a"],
}


def indexed(heading, quote=""):
    return heading + "".join(f"{quote}{i}{quote},{row}" for i, row in enumerate(ROWS, 1))


SAME = {
    "clean": CLEAN,
    "no last line ending": CLEAN.rstrip(),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "Ctrl-Z": CLEAN + "\x1a",
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("utf-8-sig")),
    "bars": CLEAN.replace(",", " | "),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": f"Sales by label\n\n{CLEAN}",
    "title with a comma": "Sales, 2024\nby day, city\n" + CLEAN.replace(",", ";"),
    "padded title": f"Sales,,,\n,,,\n{CLEAN}",
    "title as wide as the table": f"Sales, by day, city, and kind\n\n{CLEAN}",
    "title with a quotation mark": f'"Sales\n{CLEAN}',
    "facts above": f"Station,Berlin\nRows,3\n{CLEAN}",
    "blank rows": HEADER + "\n" + "\n,,,\n  \n".join(ROWS) + "\n\n",
    "spaces before quotes": CLEAN.replace(",Oslo", ', "Oslo"'),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "trailing commas below the header": HEADER + BODY.replace("\n", ",\n"),
    "pandas' index": indexed("," + HEADER),
    "pandas' index saved twice": indexed("Unnamed: 0," + HEADER),
    "R's row names": indexed('"day","city","x","label"\n', '"'),
    "joined files": HEADER + ROWS[0] + "\n\ufeff" + HEADER + ROWS[1] + HEADER + ROWS[2],
}

REFUSED = {
    CLEAN.replace("1.5", "1,5"): "row 2 has 5 cells, but the header has 4",
    "id,x,label\n1,0,5,a\n2,1,5,b\n": "row 2 has 4 cells",
    CLEAN.replace("city", "x"): "two columns named 'x'",
    CLEAN.replace("city", ""): "row 2 has a value in column 2, which has no heading",
    CLEAN.replace("label", "lable"): "no column named label.*'day', 'city'.*mean 'lable'",
    CLEAN.replace("Oslo", '"Oslo'): "row 3: a quotation mark",
    CLEAN.replace("Zürich", '"Zürich').replace("Rio", 'Rio"'): "row 2: a quoted cell runs on",
    'x,label\n1,"a\n2,b"\n3,c\n': "row 2: a quoted cell runs on",
    CLEAN.replace("Oslo", "Os\nlo"): "row 4 has 3 cells",
    CLEAN + "2024-03-08,Li": "row 5 has 2 cells.*cut short",
    CLEAN + "Total,,4.5,\n": "row 5, column 'day': 'Total'",
    CLEAN + "Subtotal,,4.5,\n" + BODY * 2: "row 5, column 'day': 'Subtotal'",
    "city,label\nOslo,1\nRio,2\nTotal,3\n": "row 4, column 'city': 'Total'",
    CLEAN + "Source: the shop,,,\n": "row 5, column 'day': 'Source",
    CLEAN + "Exported today\n": "row 5 has 1 cell,",
    CLEAN + "day,city,label,x\n" + BODY: "row 5 repeats the header in another order",
    "1,2,a\nx,y,label\n3,4,b\n": "row 1 looks like data",
    " \n": "is empty",
    b"PK\x03\x04\x14\0": "Excel workbook",
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)): "not a text table",
    b"PAR1\x15\x04cut short": "damaged Parquet",
    gzip.compress(CLEAN.encode(), mtime=0)[:-12]: "damaged gzip",
}


@pytest.fixture
def read(tmp_path):
    def read(content, *required, **options):
        path = tmp_path / "table.dat"
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, required, **options)

    return read


def cells(table):
    return {name: table.text(column).to_pylist() for column, name in enumerate(table.names)}


@pytest.mark.parametrize("required", [(), ("label",), ("Day", "label")], ids=len)
@pytest.mark.parametrize("form", SAME)
def test_a_table_as_people_save_it_reads_as_the_clean_one(read, form, required):
    table = read(SAME[form], *required)
    assert (cells(table), len(table)) == (CELLS, 3)


@pytest.mark.parametrize("content", REFUSED, ids=range(len(REFUSED)))
def test_what_cannot_be_read_is_named(read, content):
    with pytest.raises(InputError, match=REFUSED[content]):
        read(content, "label")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("label\na\n\nb\n", {"label": ["a", "b"]}),
        ('label\na\n""\nb\n', {"label": ["a", "", "b"]}),
        ("my label\nNew York\nOslo, Norway\n", {"my label": ["New York", "Oslo, Norway"]}),
        ("x\n1,5\n2,5\n", {"x": ["1,5", "2,5"]}),
        ("Scores of today\nx\n1\n2\n", {"x": ["1", "2"]}),
        ("my x\nNA\n1\n", {"my x": ["NA", "1"]}),
        ("x;y\n1,5;2,5\n", {"x": ["1,5"], "y": ["2,5"]}),
        ("x,tags\n1,a;b\n2,c;d\n", {"x": ["1", "2"], "tags": ["a;b", "c;d"]}),
        (",label\n0,a\n1,b\n", {"label": ["a", "b"]}),
        ("0,1,label\n5,3,a\n", {"0": ["5"], "1": ["3"], "label": ["a"]}),
        ("x  y\n1  2\n", {"x": ["1"], "y": ["2"]}),
        ("x,y,z\n1,2\n3,4,5\n", {"x": ["1", "3"], "y": ["2", "4"], "z": ["", "5"]}),
        ("loss,x\ntotal,1\nnone,2\ntotal,3\n", {"loss": ["total", "none", "total"], "x": [*"123"]}),
        ('"unit\nprice",y\n1,2\n', {"unit\nprice": ["1"], "y": ["2"]}),
        ("Title\nx,y\n", {"x": [], "y": []}),
        ("x\n", {"x": []}),
    ],
)
def test_the_header_is_found_without_a_name_to_look_for(read, content, expected):
    assert cells(read(content)) == expected


def test_a_file_without_a_header_is_refused(read):
    with pytest.raises(InputError, match="row 1 looks like data, and there is no header"):
        read("1.5,2,a\n3,4,b\n")


@pytest.mark.parametrize("block", [10, 700, 2**21])
@pytest.mark.parametrize("other", ["plain", '5" nail', ' "spaced"'])
def test_free_text_and_row_numbers_survive_any_cut_into_blocks(read, monkeypatch, block, other):
    monkeypatch.setattr(delimited, "BLOCK", block)
    text = 'Rated 3, 4, 5\n\nsaid "no", twice'
    quoted = text.replace('"', '""')
    pairs = (f'{i},"{quoted}",a\n\n{i},{other},b\n' for i in range(100))
    table = read("Title\nid,text,label\n" + "".join(pairs))
    assert cells(table)["text"] == [text, other.strip(' "')] * 100
    assert table.rows.tolist() == [3 + 5 * i + step for i in range(100) for step in (0, 4)]
    assert str(table.error(199, 2, "why")).endswith("table.dat, row 502, column 'label': why")


def test_names_match_loosely_only_where_that_is_safe(read):
    table = read("Unit Price,x,X,%,#,年,月,a b,a_b\n1,2,3,4,5,6,7,8,9\n")
    names = ["unit_price", "x", "X", "%", "#", "月", "a_b", "AB", "$"]
    assert [table.find(name) for name in names] == [0, 1, 2, 3, 4, 6, 8, None, None]
    with pytest.raises(InputError, match="Did you mean 'a b' or 'a_b'"):
        table.require("AB")


def test_parquet_gives_the_same_cells(read):
    stored = CELLS | {"x": [1.5, None, 3], "label": pa.array([" a", "b", "a"]).dictionary_encode()}
    assert cells(read(stored | {"__index_level_0__": [7, 8, 9]}, "label")) == CELLS
    assert cells(read({"x": pa.array([], pa.int8())})) == {"x": []}
    with pytest.raises(InputError, match="no column named y"):
        read(stored, "y")


@pytest.mark.parametrize("content", [CLEAN, CELLS], ids=["CSV", "Parquet"])
def test_the_limits_hold(read, content, monkeypatch):
    assert len(read(content, max_rows=3, max_cells=12)) == 3
    with pytest.raises(InputError, match="more than 2 rows"):
        read(content, max_rows=2)
    with pytest.raises(InputError, match="more than 11 cells"):
        read(content, max_cells=11)
    monkeypatch.setattr(table_file, "MAX_COLUMNS", 3)
    with pytest.raises(InputError, match="more than 3 columns"):
        read(content)


@pytest.mark.parametrize(
    "content", [gzip.compress(b"x\n" + b"1\n" * 2**20), {"x": ["1" * 2**11] * 2**10}], ids=type
)
def test_a_small_file_that_unpacks_to_a_large_one_is_refused(read, content, monkeypatch):
    monkeypatch.setattr(table_file, "MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read(content)
