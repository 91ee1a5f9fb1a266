import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxcl
from jaxcl import InputError
from jaxcl.data import from_texts, load
from tests.encoders import sentences

TEXTS = ["Where is my card?", 'It says "declined", twice', "Zwölf €\non two lines", "NA", "12"]
TABLE = """text,category,split
Where is my card?,card,train
"It says ""declined"", twice",payment,train
"Zwölf €
on two lines",payment,test
NA,card,train
12,card,test
"""


def table(tmp_path, content, **options):
    (tmp_path / "t.csv").write_text(content, encoding="utf-8")
    return load(tmp_path / "t.csv", **{"text": "text"} | options)


def test_a_table_gives_its_texts_classes_and_test_split(tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(TABLE.replace("\n", "\r\n").encode()))
    for found in table(tmp_path, TABLE), load(tmp_path / "t.gz", text="Text"):
        assert found.has_texts and found.x.tolist() == TEXTS
        assert (found.class_names, found.y.tolist()) == (("card", "payment"), [0, 1, 1, 0, 0])
        assert found.test_ids.tolist() == [2, 4]


def test_numbers_are_sorted_as_numbers_and_rows_without_a_label_are_counted(tmp_path, caplog):
    columns = {"review": ["a", "b", "c", "d", None], "stars": [10.0, 2.0, -1.0, None, 2.0]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    found = load(tmp_path / "t.parquet", text="review", missing=[-1])
    assert (found.x.tolist(), found.class_names, found.y.tolist()) == (
        ["a", "b"],
        ("2", "10"),
        [1, 0],
    )
    assert "left out 3 rows with no text or no label, the first being row 3" in caplog.text
    assert table(tmp_path, "text,y\ngood,+1\nbad,-1\n").class_names == ("-1", "+1")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (TABLE, {"text": "query"}, "query"),
        (TABLE, {"label": "text"}, "a column each"),
        (TABLE, {"image_size": 8}, "no image size"),
        (TABLE, {"text": None}, "`text`"),
        (TABLE, {"text": None, "label": "category"}, "`text`"),
        ("text,topic,author\nhi,a,b\n", {}, "cannot tell the column of labels"),
        (
            "text,label\nhi,spam\nho,ham\nhey,Spam\n",
            {},
            "row 4.*'Spam' looks like the class 'spam'",
        ),
        ("text,label\nhi,spam\nho,spam\n", {}, "two classes are needed"),
        ("text,label\nhi,\n", {}, "no labelled examples"),
    ],
)
def test_bad_tables_are_refused(tmp_path, content, options, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, content, **options)


def test_labels_are_names_or_numbers():
    assert from_texts(["a", "b", "c"], ["y", "x", "y"], ["y", "x", "z"]).y.tolist() == [0, 1, 0]
    assert from_texts(iter("abc"), np.array([7, 3, 7])).class_names == ("3", "7")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ab", [0, 1]), "texts must be a list"),
        ((np.array([["a"], ["b"]]), [0, 1]), "texts must be a list"),
        (([], []), "texts must be a list"),
        ((["a", None], [0, 1]), "text 1 is None"),
        ((["a", "\ud800"], [0, 1]), "not valid Unicode"),
        ((["a", "b"], [0]), "2 texts and 1 labels"),
        ((["a", "b"], ["x", float("nan")]), "example 1 has no label"),
        ((["a", "b"], ["x", "y"], ["x", "z"]), "example 1 has the label 'y'"),
        ((["a", "b"], ["x", "y"], 3), "name 2 classes, not 3"),
    ],
)
def test_bad_lists_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        from_texts(*arguments)


def test_copies_are_found_whatever_their_case_and_spacing():
    texts, labels = sentences(300)

    def with_copies(count, **options):
        copies = [f" {text.upper().replace(' ', chr(160) * 2)}\n" for text in texts[:count]]
        return from_texts(texts + copies, [*labels, *labels[:count]], **options)

    assert not with_copies(2).failed_premises
    assert not with_copies(30, allow_repeats=True).failed_premises
    failed = {1: "30 of the data set's 330 texts are copies of others"}
    assert with_copies(30).failed_premises == failed
    features = jaxcl.with_features(with_copies(30), lambda some: [hash(t) % 9973 for t in some])
    assert features.failed_premises == failed


def test_streams_say_how_to_use_texts():
    texts = from_texts(*sentences(40))
    for make in lambda: jaxcl.streams.classes(texts), lambda: jaxcl.streams.from_tasks([texts]):
        with pytest.raises(InputError, match="with_features"):
            make()
    with pytest.raises(InputError, match="use from_texts"):
        jaxcl.data.from_arrays(["a", "b"], [0, 1])


def test_subsets_are_random_nested_and_keep_the_test_split():
    positions = np.arange(1000)
    whole = jaxcl.data.from_arrays(positions[:, None], positions // 500, test_ids=range(900, 1000))
    small, large = whole.subset(100), whole.subset(300)
    assert len(set(small.x[:, 0])) == 100 and (small.x == large.x[:100]).all()
    assert 0.35 < small.y.mean() < 0.65
    np.testing.assert_array_equal(large.y, large.x[:, 0] // 500)
    np.testing.assert_array_equal(large.test_ids, np.flatnonzero(large.x[:, 0] >= 900))
    np.testing.assert_array_equal(whole.subset(5000).x[:300], large.x)
