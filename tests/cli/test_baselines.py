"""The baselines from the command line: their flags, their folders, and tables."""

import json

import numpy as np
import pytest

import jaxcl
from jaxcl import InputError, learners

pytestmark = pytest.mark.slow

FLAGS = {
    "der": "--alpha 0.3 --beta 1 --no-all-outputs --buffer-size 50",
    "agem": "--replay-batch-size 8",
    "er_ace": "--buffer-size 50",
    "lwf": "--temperature 3 --no-weigh-by-tasks --strength 0.1",
    "mas": "--importance-batch-size 16 --strength 0.01",
    "gdumb": "--epochs 2",
    "vcl": "--training-draws 2 --prediction-draws 30 --initial-scale 0.4",
    "joint": "--train-from 2",
    "ranpac": "--width 100 --ridge 0.1",
}


@pytest.mark.parametrize("name", ["joint", "ranpac", "vcl"])
def test_a_folder_resumes_and_its_model_predicts(
    name, jaxcl_command, digits_folder, digits, tmp_path
):
    words = ["run", "classes", "--data", digits_folder, "--incremental", "class", "--tasks", 2]
    words += ["--seeds", 1, "--model", "linear", "--out", tmp_path, "--learner", name, "--json"]
    words += FLAGS[name].split() + ["--learning-rate", 0.05, "--epochs", 30] * (name != "ranpac")
    first, again = jaxcl_command(*words), jaxcl_command(*words)
    assert (first.status, again.out) == (0, first.out)
    assert "2 were finished before" in again.err
    known = digits.y < 4
    outputs = jaxcl.load_model(tmp_path).outputs(digits.x[known])
    assert (outputs[:, 4:] < -1e29).all()
    # Only the last two digits, for a learner that forgets.
    rows = digits.y[known] >= 2 * (name == "vcl")
    assert (outputs.argmax(1) == digits.y[known])[rows].mean() > 0.85


def write_table(path, regression=False):
    """A third class first appears in the second window."""
    x = np.random.default_rng(0).uniform(-1, 1, 800)
    y = 10 * x if regression else np.where((x > 0.5) & (np.arange(800) >= 200), 2, x > -0.3)
    path.write_text("x,y\n" + "".join(f"{a},{b}\n" for a, b in zip(x, y, strict=True)))
    return path


@pytest.mark.parametrize("name", sorted(FLAGS.keys() - {"joint", "ranpac"}))
def test_on_a_table_whose_classes_grow(name, jaxcl_command, tmp_path):
    table = write_table(tmp_path / "rows.csv")
    words = ["run", "table", "--data", table, "--label", "y", "--rows-per-task", 200, "--json"]
    words += [
        "--learner",
        name,
        *FLAGS[name].split(),
        "--min-steps",
        100,
        "--out",
        tmp_path / "run",
    ]
    status, out, _ = jaxcl_command(*words)
    assert (status, json.loads(out)["seeds"][0]["certified"]) == (0, True)
    # On 200 rows vcl's posterior stays wide, and its error is 0.17 ± 0.07. A constant's is 0.6.
    most = 0.4 if name == "vcl" else 0.2
    assert jaxcl.read_folder(tmp_path / "run").results[0].ledger.empirical_risk[-1] < most
    assert jaxcl_command("predict", tmp_path / "run", table).status == 0


@pytest.mark.parametrize("name", ["der", "gdumb", "er_ace", "lwf"])
def test_on_a_regression(name, tmp_path):
    options = {"label": "y", "rows_per_task": 400, "loss": "absolute", "loss_range": 10}
    stream = jaxcl.streams.table(write_table(tmp_path / "rows.csv", regression=True), **options)
    learner = learners.tabular(learners.LEARNERS[name], min_steps=100)
    if name == "er_ace":
        with pytest.raises(InputError, match="for classes, not regression"):
            jaxcl.run(stream, learner)
    else:
        assert jaxcl.run(stream, learner).ledger.empirical_risk[-1] < 1.5
