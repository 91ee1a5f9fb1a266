import numpy as np
import pytest

from jaxcl import streams
from jaxcl.bounds.dependence import failed_by_dependence, serial_moments

RANDOM = np.random.RandomState(0)
ROWS = np.arange(1000)
A, B, COINS = RANDOM.randn(1000).round(4), RANDOM.randn(1000).round(4), RANDOM.randint(2, size=1000)
UNIFORM, AGAIN = RANDOM.rand(1000), RANDOM.randint(100, size=1000)
COPIED = {"a": A[AGAIN], "b": B[AGAIN], "y": COINS[AGAIN]}


@pytest.fixture
def table(tmp_path):
    def table(columns, **options):
        columns = {"a": A, "b": B, "y": COINS} | columns
        rows = [columns, *zip(*columns.values(), strict=True)]
        (tmp_path / "t.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
        return streams.table(tmp_path / "t.csv", **{"label": "y", "rows_per_task": 50} | options)

    return table


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        (COPIED, {}, "copies"),
        (COPIED | {"n": ROWS}, {"id": "n"}, "copies"),
        (COPIED | {"n": ROWS}, {"time": "n"}, "copies"),
        (COPIED | {"n": ROWS}, {}, "copies"),
        ({"y": np.sort(COINS)}, {}, "'y' is sorted"),
        ({"y": np.sort(COINS)}, {"rows_per_task": 1000}, "'y' is sorted"),
        ({"y": np.sort(COINS)}, {"rows_per_task": 5}, "'y' is sorted"),
        ({"y": ROWS >= 950}, {}, "'y' is sorted"),
        ({"y": ROWS // 50 % 3}, {}, "'y' is sorted"),
        ({"y": COINS[ROWS // 7]}, {}, "long runs"),
        ({"y": np.sort(A)}, {"loss": "absolute", "loss_range": 1}, "'y' is sorted"),
        ({"b": np.sort(B)[::-1]}, {}, "sorted by 'b'"),
        ({"age": np.sort(AGAIN), "y": UNIFORM < ROWS / 1000}, {}, "sorted by 'age'"),
    ],
)
def test_a_table_that_is_plainly_not_iid_fails_unless_it_is_sampled(table, columns, options, cause):
    stream = table(columns, **options)
    assert cause in stream.failed_premises[1] and cause in stream.warnings[-1]
    assert table(columns, **options, labelled=5).failed_premises == {}


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"y": UNIFORM < ROWS / 1000}, {}),
        ({"y": np.where(ROWS < 500, 0.03, 0.97) > UNIFORM}, {}),
        ({"y": np.where(ROWS < 500, 0, COINS)}, {}),
        ({"y": UNIFORM < 0.005}, {}),
        ({"y": np.isin(ROWS, [70, 71])}, {}),
        ({"a": A + ROWS // 50}, {}),
        ({"n": ROWS, "created": 1.7e9 + 60 * ROWS, "elapsed_s": UNIFORM.cumsum()}, {}),
        ({"a": A > 0, "b": B.round()}, {}),
        (COPIED, {"allow_repeats": True}),
        # Time alone cuts the windows, so it does not matter that each day's rows are sorted.
        (
            {"n": ROWS // 100, "y": np.sort(COINS.reshape(10, 100)).ravel()},
            {"time": "n", "every": "1", "rows_per_task": None},
        ),
    ],
)
def test_drift_rare_classes_clocks_and_coarse_rows_pass(table, columns, options):
    assert table(columns, **options).failed_premises == {}


def test_a_few_short_windows_may_be_pure_by_chance(tmp_path):
    (tmp_path / "t.csv").write_text("a,y\n" + "".join(f"{A[i]},{i // 20 % 2}\n" for i in range(60)))
    assert streams.table(tmp_path / "t.csv", label="y", rows_per_task=20).failed_premises == {}


def test_allowing_repeats_does_not_allow_sorting(table):
    assert 1 in table({"y": np.sort(COINS)}, allow_repeats=True).failed_premises


def test_two_rare_errors_side_by_side_are_not_dependence():
    def failed(losses):
        metrics = {"samples": np.array([1000]), "empirical_risk": losses.mean(keepdims=True)}
        return failed_by_dependence(metrics | serial_moments(losses[None], ROWS[None]))

    assert failed(np.isin(ROWS, [70, 71])) == failed(50.0 * np.isin(ROWS, [70, 71])) == {}
    assert failed(np.zeros(1000)) == {}
    assert 1 in failed(COINS[ROWS // 3]) and 1 in failed(0.01 * COINS[ROWS // 3])


def test_a_tables_identity_holds_the_options_that_were_changed(table):
    stream = table({"n": ROWS}, ignore=["n", "a"], max_classes=32, allow_repeats=True)
    expected = {"label": "y", "rows_per_task": 50, "ignore": ["a", "n"], "allow_repeats": True}
    assert stream.identity == expected
