import csv
import html
import itertools
import json
import re
import statistics
import subprocess
import sys

import numpy as np
import pytest

import jaxcl
from jaxcl import learners, streams
from tests.encoders import ON_A_BACKBONE


@pytest.fixture
def run(jaxcl_command, digits_folder):
    small = "--data", digits_folder, "--tasks", 3, "--seeds", 1, "--model", "linear"
    return lambda *words: jaxcl_command("run", *small, *words)


@pytest.mark.slow
def test_with_no_arguments_it_certifies_real_data_well_below_chance(monkeypatch):
    pytest.importorskip("mlxtend")
    monkeypatch.delenv("XLA_FLAGS")
    command = [sys.executable, "-m", "jaxcl", "run"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    out, err = " ".join(result.stdout.split()), result.stderr
    assert "left" in err
    assert "With probability at least 95%" in out
    final, along = (float(part.split("%")[0]) for part in out.split("error at most")[1:3])
    assert along < 25 < final < 50


@pytest.mark.slow
def test_the_folder_reproduces_each_seeds_certificate(run, jaxcl_command, tmp_path):
    status, out, _ = run(
        "--seeds", 2, "--delta", 0.01, "--planned-risk", 0.5, "--out", tmp_path, "--json"
    )
    summary = json.loads(out)
    assert status == 0
    values = [seed["certificate"] for seed in summary["seeds"]]
    assert summary["standard_error"]["certificate"] == pytest.approx(
        statistics.stdev(values) / 2**0.5
    )
    for seed in summary["seeds"]:
        again = json.loads(
            jaxcl_command("certify", tmp_path / f"ledger-seed{seed['seed']}.csv", "--json").out
        )
        assert all(again[field] == seed[field] for field in again.keys() & seed.keys())
        assert (again["certificate"], again["delta"]) == (seed["certificate"], 0.01)

    configuration = json.loads((tmp_path / "config.json").read_text())
    assert configuration["learner"]["batch_size"] == 128
    assert "jax" in configuration["versions"]
    assert (tmp_path / "risk.png").read_bytes().startswith(b"\x89PNG")
    assert len(list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))) == 6
    assert "holds another run" in run("--out", tmp_path).err


@pytest.mark.slow
def test_the_same_command_resumes_and_the_models_predict(run, jaxcl_command, digits, tmp_path):
    first, again = (run("split", "--out", tmp_path / "run", "--json") for _ in range(2))
    assert (again.status, again.out) == (0, first.out)
    assert "3 were finished before" in again.err
    assert "epochs is 1, not 2" in run("split", "--out", tmp_path / "run", "--epochs", 2).err
    assert "is not empty" in run("--out", tmp_path).err

    np.save(tmp_path / "x.npy", digits.x[:200])
    out = jaxcl_command("predict", tmp_path / "run", tmp_path / "x.npy", "--json").out
    outputs = jaxcl.load_model(tmp_path / "run").outputs(digits.x[:200])
    assert json.loads(out)["predictions"] == outputs.argmax(1).tolist()


@pytest.mark.slow
def test_a_model_on_fixed_features_predicts_images(run, digits, tmp_path):
    assert run("split", "--features", "edges", "--out", tmp_path).status == 0
    model, features = jaxcl.load_model(tmp_path), jaxcl.with_features(digits, "edges")
    np.testing.assert_allclose(
        model.outputs(digits.x[:9]), model.outputs(features.x[:9]), atol=1e-5
    )


@pytest.mark.slow
def test_the_paper_protocol_says_why_it_is_not_a_certificate(run, jaxcl_command, tmp_path):
    status, out, _ = run("split", "--protocol", "paper", "--out", tmp_path)
    assert status == 0
    assert "Not a certificate: premise 1" in out and "Along the way: not certified" in out
    assert out.count("With probability") == 1  # The final model's, on the test pool.
    assert "not a certificate" in (tmp_path / "ledger-seed0.csv").read_text()
    assert jaxcl_command("certify", tmp_path / "ledger-seed0.csv").status == 1
    assert jaxcl_command("certify", tmp_path / "ledger-seed0.csv", "--max-risk", 1).status == 1


def combinations():
    """The learners take turns, and there are enough for every stream under every protocol."""
    kinds = sorted(streams.STREAMS.keys() - {"blurry"})
    pairs = list(itertools.product(kinds, ["holdout", "self", "paper"]))
    names = [name for name in learners.LEARNERS if name not in ON_A_BACKBONE]
    assert len(names) >= len(pairs)
    return [("der", "blurry", "online")] + [
        (n, *pair) for n, pair in zip(names, itertools.cycle(pairs))
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "stream", "protocol"), list(combinations()))
def test_every_learner_stream_and_protocol_runs(run, learner, stream, protocol):
    status, out, _ = run(stream, "--learner", learner, "--protocol", protocol, "--json")
    (seed,) = json.loads(out)["seeds"]
    assert status == 0
    assert seed["certified"] == (protocol != "paper") == (not seed["reasons"])
    assert (seed["kl"] == 0) == (protocol != "paper" and seed["predictor"] == "fixed")
    assert seed["final_model"]["certified"] and seed["certified_forgetting"]["certified"]
    assert 0 <= seed["empirical_risk"] < seed["certificate"] <= 1
    # Only two digits come out with no mistake.
    assert seed["empirical_risk"] > 0 or stream == "classes"


@pytest.mark.slow
def test_forgetting_and_the_final_model(run, tmp_path):
    status, out, _ = run("--matrix", "--reserve-pool", 90, "--out", tmp_path)
    assert status == 0
    assert "forgetting" in out
    sentence = re.search(r"With probability.*?the final model\.", " ".join(out.split()))[0]
    assert sentence in " ".join(html.unescape(jaxcl.html_report([tmp_path])).split())


@pytest.mark.slow
def test_divergence_is_an_error_that_keeps_the_finished_tasks(run, jaxcl_command, tmp_path):
    wild = "--learner", "ewc", "--strength", 1e30, "--optimizer", "sgd"
    status, out, err = run(*wild, "--out", tmp_path)
    assert (status, out) == (3, "")
    assert "diverged (seed 0 in task 2)" in err
    status, out, _ = jaxcl_command("certify", tmp_path / "ledger-seed0.csv", "--json")
    assert (status, json.loads(out)["tasks"]) == (1, 1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--data", "nowhere"], "nowhere does not exist"),
        (["--delta", "1.5"], "between 0 and 1"),
        (["--delta", "nan"], "not a number"),
        (["--tasks", "5000"], "at most 256 tasks"),
        (["--seeds", "0"], "--seeds must be"),
        (["permutted"], "Did you mean 'permuted'"),
        (["--learner", "EWC"], "Did you mean 'ewc'"),
        (["--model", "vit"], "unknown model"),
        (["--model", "cnn"], "Use the MLP"),
        (["--protocol", "none"], "unknown protocol"),
        (["--bound", "eq9"], "unknown bound"),
        (["--strength", "5"], "--strength is not for the learner sgd"),
        (["--incremental", "class"], "--incremental is for the stream classes, not permuted"),
        (["--learning-rate", "-1"], "--learning-rate must be"),
        (["--label", "y"], "only for Parquet files"),
        (["--time", "y"], "--time is for the stream table"),
        (["table", "--samples", "5"], "--samples is for the stream blurry, classes, permuted"),
        (["--learner", "ranpac", "--epochs", "2"], "--epochs is not for the learner ranpac"),
        (["--model", "cnn", "--hidden", "4,4"], "--hidden takes one value"),
        (["--task", "5"], "unrecognized arguments"),
    ],
)
def test_bad_input_gets_one_message_before_any_work(run, tmp_path, words, cause):
    status, out, err = run(*words, "--out", tmp_path / "new")
    assert (status, out) == (2, "")
    assert cause in err
    assert len(err.splitlines()) == 1
    assert not (tmp_path / "new").exists()
