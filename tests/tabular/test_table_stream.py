import gzip
import random

import jax
import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.bounds.dependence import dependence_warnings, serial_moments
from jaxcl.tabular.periods import parse_period, window_numbers
from tests.drawing import key_of

DAILY = {"label": "label", "time": "when", "every": "1d", "id": "id"}
LEARNER = learners.tabular(learners.replay, models.linear(), learning_rate=0.05)


def run(path, **options):
    return jaxcl.run(streams.table(path, **DAILY | options), LEARNER, chunk=1)


def predictors(path, **options):
    """The weights that each task's row certifies."""
    seen = []
    stream = streams.table(path, **DAILY | options)
    jaxcl.run(stream, LEARNER, chunk=1, callback=lambda run, _: seen.append(run.predictor))
    return [np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(each)]) for each in seen]


@pytest.mark.slow
def test_it_learns_and_the_first_window_is_a_full_loss(write, shop):
    result = run(write(shop(500)))
    risks = result.ledger.empirical_risk
    assert risks[0] == 1
    assert risks[3:].mean() < 0.15
    assert result.test_risk is None
    assert "provided that each task's rows are i.i.d." in str(result.certificate)
    assert result.certificate.premises[0].status == "declared"


@pytest.mark.slow
def test_labelled_certifies_the_exact_error_over_all_rows(write, shop):
    rows = shop(500)
    del rows[60:95], rows[200:215]
    stream, mistakes = streams.table(write(rows), **DAILY, labelled=20), []

    def count_mistakes(run, _):
        start, stop = stream.rows.cut.edges[run.tasks - 1 : run.tasks + 1]
        outputs = np.asarray(run.predict_certified(stream.rows.x[start:stop]))
        predicted = np.array(stream.rows.schema.classes)[outputs.argmax(1)]
        wrong = (predicted != [row[-1] for row in rows[start:stop]]) | np.isnan(outputs).any(1)
        mistakes.append(wrong.sum())

    result = jaxcl.run(stream, LEARNER, chunk=1, callback=count_mistakes)
    assert result.test_risk == pytest.approx(sum(mistakes) / len(rows))
    assert result.ledger.samples.tolist() == [20, 15] + [20] * 8
    assert result.ledger.column("weight").tolist() == [50, 15, 50, 50, 35] + [50] * 5
    assert "over all rows" in str(result.certificate)
    assert "i.i.d." not in str(result.certificate) + result.certificate.premise_summary


@pytest.mark.slow
def test_a_window_changes_no_predictor_up_to_its_own(write, shop):
    rows, changed = shop(200), shop(200)
    for row in changed[100:150]:
        row[2:] = str(float(row[2]) * 1000), "violet", "new " + row[4]
    before, after = predictors(write(rows)), predictors(write(changed))
    assert [np.array_equal(*pair) for pair in zip(before, after, strict=True)] == [1, 1, 1, 0]


def test_the_learner_sees_no_label_outside_the_samples(write, shop):
    rows = shop(200)
    stream = streams.table(write(rows), **DAILY, labelled=20)
    result = jaxcl.run(stream, LEARNER, chunk=1)
    for row in np.setdiff1d(range(200), np.concatenate(stream.samples_of(key_of(result)))):
        rows[row][-1] = f"secret {row % 3}"
    again = run(write(rows), labelled=20)
    assert again.ledger.empirical_risk.tolist() == result.ledger.empirical_risk.tolist()
    jax.tree.map(np.testing.assert_array_equal, *(r.state.weights.heads for r in (again, result)))
    assert again.test_risk > 0.6 > result.test_risk


@pytest.mark.slow
def test_late_classes_categories_and_columns_are_learned(write, shop):
    rows = [[*row[:2], "", *row[3:]] for row in shop(100)] + shop(400, 1, 100, day=3)
    for row in rows[200::3]:
        row[3:] = "violet", "odd"
    for row in rows[201::25]:
        row[2] = "NA"
    result = run(write(rows))
    assert result.ledger.empirical_risk[4] > 0.3 > 0.2 > result.ledger.empirical_risk[-3:].mean()


def test_a_missing_label_is_a_full_loss(write, shop):
    rows = shop(200)
    for row in rows[100:150]:
        row[-1] = "NA" if int(row[1]) % 2 else ""
    stream = streams.table(write(rows), **DAILY, missing="NA")
    assert jaxcl.run(stream, LEARNER, chunk=1).ledger.empirical_risk[2] == 1
    assert "50 of 200 rows have no label" in stream.warnings[0]


@pytest.mark.slow
def test_regression_with_a_clipped_loss(write, shop):
    rows = [[*row[:4], 1e4 + 30 * float(row[2])] for row in shop(400)]
    rows[-1][-1] = 1e9
    result = run(write(rows), loss="absolute", loss_range=50)
    risks = result.ledger.empirical_risk
    assert risks[0] == 50
    assert 1 < risks[-1] < 7
    assert result.certificate.empirical_risk < result.certificate.value < 20
    assert "absolute error, clipped at 50" in str(result.certificate)


def test_files_as_people_save_them_give_the_same_stream(write, shop, tmp_path):
    rows = shop(200)
    clean = write(rows)
    european = [
        [i, label, colour, size.replace(".", ","), ".".join(when.split("-")[::-1]), id_]
        for i, (when, id_, size, colour, label) in enumerate(random.Random(0).sample(rows, 200))
    ]
    messy = write([[], *european], ["", "Label", "colour ", "Size", "when", "ID"], delimiter=";")
    messy.write_bytes(("Sales in March\r\n\r\n" + messy.read_text()).encode("utf-16"))
    (tmp_path / "z").write_bytes(gzip.compress(write(rows, delimiter="\t").read_bytes()))
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(clean), tmp_path / "p")

    def contents(path):
        stream = streams.table(path, **DAILY, labelled=9, date_order="dmy")
        samples, everyone = np.array(stream.samples_of(jax.random.key(0))), stream.rows.canonical
        return stream.fingerprint, stream.rows.x[samples], stream.rows.y[everyone]

    for path in (messy, tmp_path / "z", tmp_path / "p"):
        np.testing.assert_equal(contents(path), contents(clean))


@pytest.mark.parametrize(
    ("every", "times", "windows"),
    [
        ("1d", ["2024-02-28T23:59", "2024-02-29T00:00", "2024-03-03"], [0, 1, 4]),
        ("6h", ["2024-01-01T05:00", "2024-01-01T06:00", "2024-01-02T01:00"], [0, 1, 4]),
        ("1w", ["2024-03-03", "2024-03-04", "2024-03-10", "2024-03-11"], [0, 1, 1, 2]),
        ("month", ["1969-12-31", "1970-01-01", "1970-03-31"], [0, 1, 3]),
        ("0.1", [0.0, 0.29, 0.3], [0, 2, 3]),
    ],
)
def test_windows_follow_the_calendar(every, times, windows):
    values = np.array(times, "datetime64[us]").astype(int) if every != "0.1" else np.array(times)
    assert window_numbers(values, parse_period(every)).tolist() == windows


def test_empty_windows_are_counted_and_are_not_tasks(write, shop):
    stream = streams.table(write(shop(50) + shop(7, 1, 50, day=5)), **DAILY)
    assert stream.windows.sizes.tolist() == [50, 7]
    assert stream.warnings == ["3 windows have no rows, and so are not tasks."]


def test_dependent_losses_are_noticed_and_independent_ones_are_not():
    generator = np.random.RandomState(0)

    def warned(losses):
        moments = serial_moments(losses, np.indices(losses.shape)[1])
        return bool(dependence_warnings({"samples": np.full(100, 6), **moments}))

    # Short windows of different risks would fool a correlation that is not centred and corrected.
    assert not any(warned(generator.rand(100, 6) < generator.rand(100, 1)) for _ in range(100))
    assert warned((generator.rand(100, 2) < 0.3).repeat(3, axis=1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"label": "lable"}, "'label'"),
        ({"label": None}, "`label=COLUMN`"),
        ({"every": None}, "`rows_per_task`"),
        ({"every": "1m"}, "30min"),
        ({"every": "2"}, "unit"),
        ({"rows_per_task": 5}, "not with `rows_per_task`"),
        ({"ignore": ["sise"]}, "'size'"),
        ({"ignore": ["size", "colour"]}, "no column left"),
        ({"label": "size"}, 'loss="absolute"'),
        ({"loss": "absolute"}, "`loss_range"),
        ({"loss": "squared", "loss_range": 1}, "row 2, column 'label'"),
        ({"id": "colour"}, "is there twice"),
        ({"labelled": 0}, "at least 1"),
        ({"protocol": "paper"}, "holdout, self"),
    ],
)
def test_bad_options_name_their_cause(write, shop, options, cause):
    with pytest.raises(InputError, match=cause):
        streams.table(write(shop(100)), **DAILY | options)


def test_a_learner_that_is_not_for_tables_is_refused(write, shop):
    with pytest.raises(InputError, match="tabular"):
        jaxcl.run(streams.table(write(shop(100)), **DAILY), learners.sgd(models.linear()))
    with pytest.raises(InputError, match="not for tables"):
        jaxcl.run(streams.table(write(shop(100)), **DAILY), learners.tabular(learners.align))


def test_equal_times_do_not_sort_the_labels_into_windows(write):
    coins = np.random.RandomState(0).randint(2, size=200)
    path = write([["2024-01-01", "a", coin] for coin in coins], ["when", "colour", "label"])
    stream = streams.table(path, label="label", time="when", rows_per_task=25, labelled=25)
    windows = np.array(stream.samples_of(jax.random.key(0)))
    labels = np.array(stream.rows.schema.classes, int)[stream.rows.y[windows]]
    assert labels.sum(1).tolist() == coins.reshape(8, 25).sum(1).tolist()
    assert "in the order of the file" in stream.warnings[0]


def test_loading_under_jit_leaves_the_stream_usable(write, shop):
    stream = streams.table(write(shop(50)), **DAILY)
    jax.make_jaxpr(stream.arrays)()
    np.testing.assert_array_equal(np.asarray(stream.arrays().y)[:50], stream.rows.y)


def test_a_file_pasted_twice_gets_a_warning(write, shop):
    stream = streams.table(write(shop(50) * 2), label="label", ignore=["id"], rows_per_task=10)
    assert "50 of 100 rows are exact copies" in stream.warnings[0]
