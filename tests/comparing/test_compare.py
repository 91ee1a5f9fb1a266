import json
import re
import shutil
import struct
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import jaxcl
from jaxcl import InputError, streams
from jaxcl.bounds import Statement, paired_difference
from jaxcl.cli import main
from jaxcl.types import Model, PlainLearner, Weights
from tests.test_interface import documented

X = np.random.default_rng(0).normal(size=(7000, 1))
STREAM = streams.permuted(jaxcl.data.from_arrays(X, X[:, 0] > 0), 4, train=1, test=200)
THRESHOLD = PlainLearner(
    Model(None, lambda weights, info, x: jnp.hstack([weights.shared - x, 0 * x])),
    {"cut": 0.0},
    init=lambda key, hyper, spec: Weights(jnp.asarray(hyper["cut"])),
    update=lambda key, hyper, state, info, batch: (state, {}),
    weights=lambda state: state,
    name="threshold",
)
LEARNERS = {"=good & plain": THRESHOLD, "<b>": THRESHOLD._replace(hyper={"cut": jnp.nan})}
GRID = {"=good & plain": {"cut": [0.0, 0.002, 0.5]}}
EXACT, NEAR, FAR = (f"=good & plain (cut={cut})" for cut in (0.0, 0.002, 0.5))
SAMPLE = Path(__file__).with_name("sample")


def compare(folder, **options):
    return jaxcl.compare(STREAM, LEARNERS, 2, grid=GRID, folder=folder, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("comparison")


@pytest.fixture(scope="module")
def comparison(folder):
    return compare(folder / "out", tensorboard=folder / "logs")


def test_a_folder_refuses_another_configuration(comparison, folder):
    with pytest.raises(InputError, match="holds another run"):
        compare(folder / "out", configuration={"version": 2})


def test_the_scenario_is_named_with_the_classes_that_it_leaves_out(digits):
    scenarios = (streams.classes(digits, tasks, incremental="class")._scenario for tasks in (2, 5))
    assert [text.partition("are ")[2] for text in scenarios] == [
        "class-incremental, over only 4 of the 10 classes.",
        "class-incremental, over all 10 classes.",
    ]


def test_a_real_difference_is_proved_and_a_slight_one_is_not(comparison):
    far = comparison.difference(FAR, EXACT)
    # A standard normal lies between 0 and 0.5 with this chance.
    assert 0.13 < far.lower < 0.19146 < far.upper < 0.26
    assert (far.better, comparison.difference(EXACT, NEAR).better) == (EXACT, None)
    assert "diverged" in comparison.difference(EXACT, "<b>").obstacle
    assert "Proved: 2 of 6 differences" in str(comparison)


def test_differences_are_paired_and_share_delta_with_the_certificates(comparison):
    x = X[STREAM.pools.bound, 0]
    expected = paired_difference(
        (x > 0) & (x < 0.5), 0 * x, delta=0.05 / 2 / 6 / 2 * (0.8 + 0.2 * 8 / 90)
    )
    found = comparison.difference(FAR, EXACT)
    assert (found.lower, found.estimate, found.upper) == pytest.approx(expected)
    assert comparison.runs[FAR][0].certificate.settings.configurations == 2 * 4


def test_every_form_has_the_same_figures_and_keeps_names_as_text(comparison, folder):
    frame = comparison.frame()
    assert (len(frame), list(frame.columns[:4])) == (8, ["name", "learner", "cut", "seed"])
    risk = frame[frame.name == FAR].test_risk.mean()
    assert risk == pytest.approx(np.mean([run.test_risk for run in comparison.runs[FAR]]))
    assert f"'{FAR},{risk}," in comparison.table("csv")
    assert rf"3. =good \& plain (cut=0.5) & {100 * risk:.2f}\% $\pm$" in comparison.table("latex")
    report = (folder / "out" / "report.html").read_text()
    assert f"{risk:.2%}" in report
    assert "&amp;lt;b&amp;gt;" in comparison._repr_html_()
    assert r"| 4. \<b\> | diverged |" in comparison.table("markdown")
    assert "4. &lt;b&gt;" in report
    summary = json.loads((folder / "out" / "summary.json").read_text())
    assert summary == {"format": 1} | comparison.as_dict()
    assert set(comparison.as_dict()) == documented("compare")
    of_any = set(Statement.as_dict(comparison.differences[0]))
    assert set(comparison.as_dict()["differences"][0]) == documented("a difference") | of_any


def test_the_table_has_the_columns_asked_for_with_the_best_in_bold(comparison):
    columns = ["final_accuracy", "final_certificate", "proved"]
    lines = comparison.table("markdown", columns=columns, accuracies=True).splitlines()
    heading = "| learner | final accuracy | final accuracy at least | less risk at the end than |"
    assert lines[0] == heading and "| **100.00% ± 0.00** | **9" in lines[2]
    far = comparison.frame().query("name == @FAR")
    assert f"| {far.final_accuracy.mean():.2%} ± {100 * far.final_accuracy.std():.2f} |" in lines[4]
    least = float(lines[4].split(" | ")[2].removesuffix("%")) / 100
    assert 0 <= 1 - far.final_certificate.mean() - least < 1e-3
    as_errors = comparison.table("latex", columns=columns[:1], accuracies=False)
    assert "final error" in as_errors and r"\textbf{0.00\% $\pm$ 0.00}" in as_errors
    with pytest.raises(InputError, match="need `matrix`"):
        comparison.table(columns=["forgetting"])


def test_tensorboard_gets_each_tasks_metrics(comparison, folder):
    (path,) = folder.glob("logs/03-*/seed1/*")
    content, logged = path.read_bytes(), {}
    while content:  # A record is a length, a checksum, an event and another checksum.
        (length,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        logged |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    run = comparison.runs[FAR][1]
    assert logged["test_risk", 2] == pytest.approx(run.metrics["test_risk"][1])
    assert logged["certificate", 4] == pytest.approx(run.certificate.value)


def test_it_resumes_to_the_same_result_and_refuses_another_question(comparison, tmp_path):
    trained = []

    def interrupt(run, rows):
        trained.extend(rows)
        if run.hyper["cut"] == 0.5 and run.tasks == 4 and len(trained) == 21:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(tmp_path, callback=interrupt)
    assert compare(tmp_path, callback=interrupt).as_dict() == comparison.as_dict()
    assert len(trained) == 21 + 2 * 3
    with pytest.raises(InputError, match=r"another comparison .its last is None"):
        compare(tmp_path, last=2)
    with pytest.raises(InputError, match="holds a comparison"):
        jaxcl.read_folder(tmp_path)


def test_a_window_takes_the_last_tasks_and_a_failed_premise_proves_nothing():
    grid = {"cut": [0.0, 0.5]}
    window = jaxcl.compare(STREAM, [THRESHOLD], 1, grid=grid, last=1)
    first, second = (runs[0].metrics["empirical_risk"][-1] for runs in window.runs.values())
    assert window.differences[0].estimate == pytest.approx(first - second)
    assert "averaged over task 4 " in str(window).replace("\n", " ")
    stale = streams.permuted(STREAM.dataset, 2, protocol="paper", test=1)
    reused = jaxcl.compare(stale, [THRESHOLD], 1, grid=grid, predictor="fixed", on="cumulative")
    assert "premise 1 fails" in reused.differences[0].obstacle
    assert reused.rows()[0]["certificate"] is None


@pytest.mark.slow
def test_missing_labels_cannot_prove_a_difference():
    class HalfLabelled(streams.DatasetStream):
        """Labels are missing where the threshold of −0.5 errs, so it looks the better."""

        def describe(self, number, random):
            return np.zeros(1)

        def transform(self, description, x, y):
            return x, jnp.where((x[:, 0] > -0.5) & (x[:, 0] < 0), -1, y)

    stream = HalfLabelled(STREAM.dataset, 2, train=1, test=1)
    (found,) = jaxcl.compare(stream, [THRESHOLD], 1, grid={"cut": [-0.5, 0.2]}).differences
    assert found.lower < found.estimate < 0 < 0.19146 - 0.07926 < found.upper


@pytest.mark.parametrize(
    ("learners", "options", "message"),
    [
        (THRESHOLD, {}, "from 2 to 200"),
        ([THRESHOLD, THRESHOLD], {}, "Name them"),
        (["sgd", "ewc"], {}, "come from a factory"),
        ([THRESHOLD], {"grid": {"cat": [1, 2]}}, "Did you mean 'cut'"),
        ([THRESHOLD], {"grid": {"cut": [1, 2]}, "last": 5}, "last is above"),
        ([THRESHOLD], {"grid": {"cut": [1, 2]}, "last": 2, "on": "final"}, "no `last`"),
        ([THRESHOLD], {"grid": {"cut": [1, 2]}, "seeds": "all"}, "auto"),
    ],
)
def test_bad_input_is_named(learners, options, message):
    with pytest.raises(InputError, match=message):
        jaxcl.compare(STREAM, learners, **options)


def experiment(tmp_path):
    """The committed sample was made by this file's command, and stopped after one learner."""
    shutil.copytree(SAMPLE, tmp_path / "sample")
    x = np.random.RandomState(0).normal(size=(420, 2)).astype(np.float32)
    np.savez(tmp_path / "sample" / "points.npz", x=x, y=(x[:, 0] > 0).astype(int))
    return tmp_path / "sample" / "experiment.toml"


@pytest.mark.slow
def test_a_stored_comparison_resumes_from_its_toml_file(tmp_path, capsys):
    path = experiment(tmp_path)
    assert main(["compare", str(path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [row["name"] for row in found["rows"]] == [
        "still (learning_rate=1e-09)",
        "sgd (learning_rate=1.0)",
    ]
    risks = [row["empirical_risk"] for row in found["rows"]]
    # The second row meets other tasks and examples than the stored one did.
    assert "an earlier release began" in found["differences"][0]["obstacle"]
    assert (
        main(["compare", str(path), "--json", "--out", str(tmp_path / "new"), "--on=cumulative"])
        == 0
    )
    anew = json.loads(capsys.readouterr().out)
    gap = anew["rows"][0]["empirical_risk"] - anew["rows"][1]["empirical_risk"]
    assert anew["differences"][0]["estimate"] == pytest.approx(gap)
    assert risks[0] > 0.2 > risks[1]
    first, second = sorted(path.parent.glob("out/0*"))
    assert [event.event for event in jaxcl.read_folder(first).history] == ["started", "finished"]
    assert set(jaxcl.load_model(second).outputs(np.float32([[3, 0], [-3, 0]])).argmax(1)) == {0, 1}
    assert main(["compare", str(path), "--delta", "0.1"]) == 2
    assert "delta is 0.05, not 0.1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("compare", "seed = 3", "Did you mean 'seeds'"),
        ("compare", "\ufefftasks = 'many'\r\n", "is not a whole number"),
        ("compare", "tasks =", "line 1|end of document"),
        ("compare", "learners = ['sgd', 'ewc']\nbuffer-size = 5", "not for the learner sgd or ewc"),
        ("compare", "[learners.sgd]\nstrength = 1", "not for the learner"),
        ("compare", "[learners.sgd]\n[grid]\nepochs = 2", "a list of values"),
        ("compare", "[lerners.sgd]", "Did you mean 'learners'"),
        ("compare", "tasks = 2", "name the learners"),
        ("run", "jaxcl-format = 2\nnew-flag = 1", "has format 2, and this jaxcl reads 1"),
        ("run", "[grid]\nepochs = [1]", "is for jaxcl compare"),
        ("run", "stream = 'rotated'\nscope = 'all'", "unknown scope"),
    ],
)
def test_a_slip_in_the_file_is_named(command, text, message, tmp_path, capsys):
    (tmp_path / "e.toml").write_text(text, encoding="utf-8")
    assert main([command, str(tmp_path / "e.toml")]) == 2
    assert re.search(message, capsys.readouterr().err)
