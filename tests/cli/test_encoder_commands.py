"""Transformers and texts on the command line, with tiny models on a local hub."""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxcl
from jaxcl.learners import recipes
from jaxcl.models.encoders.source import find
from tests.encoders import COMMIT, add_modules, sentences, write_encoder
from tests.pages import ROOT, blocks

MINILM = f"sentence-transformers/all-MiniLM-L6-v2@{COMMIT}"
ASSUMED = "assumed not to have seen the bound examples"


@pytest.fixture
def queries(tmp_path, encoder_hub):
    rows = "".join(f"{text},topic {'abcd'[y]}\n" for text, y in zip(*sentences(400), strict=True))
    (tmp_path / "queries.csv").write_text(f"text,category\n{rows}")
    return tmp_path / "queries.csv"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "recorded"),
    [
        ("", ("data", "features")),
        ("--model transformer --lora 2 --max-tokens 12", ("model", "weights")),
    ],
)
def test_a_text_run_records_its_revision_resumes_and_predicts(
    jaxcl_command, queries, tmp_path, flags, recorded
):
    out, words = tmp_path / "run", f"--classes-per-task 2 --width 64 --seeds 1 {flags}".split()
    command = "run", "--preset", "banking77", "--data", queries, "--out", out, *words
    status, printed, _ = jaxcl_command(*command, "--json")
    (seed,) = json.loads(printed)["seeds"]
    assert (status, seed["certified"], seed["scope"]) == (0, True, "seen")
    assert seed["empirical_risk"] < seed["certificate"] < 0.35
    assert jaxcl.read_folder(out).configuration[recorded[0]][recorded[1]] == MINILM
    assert "2 were finished before" in jaxcl_command(*command).err
    stated = json.loads(jaxcl_command("certify", out / "ledger-seed0.csv", "--json").out)
    assert ASSUMED in stated["statement"] and stated["statement"].count(MINILM) == 1

    predicted = json.loads(jaxcl_command("predict", out, queries, "--json").out)["predictions"]
    truth = [f"topic {'abcd'[label]}" for label in sentences(400)[1]]
    assert np.mean(np.equal(predicted, truth)) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--features", "--model transformer --lora 1 --weights"])
def test_a_run_made_without_a_checkpoints_settings_goes_on_without_them(
    jaxcl_command, queries, tmp_path, flags, monkeypatch
):
    out, folder = tmp_path / "run", write_encoder(tmp_path / "bert", "bert")
    words = f"--classes-per-task 2 --width 16 --seeds 1 --max-tokens 12 {flags}".split()
    command = "run", "--preset", "banking77", "--data", queries, "--out", out, *words
    with monkeypatch.context() as earlier:
        earlier.setattr("jaxcl.engine.traced_identity._own_source", lambda: "another release")
        assert jaxcl_command(*command, folder).status == 0
    texts, pinned = sentences(5)[0], find(folder).pinned
    before = jaxcl.load_model(out).outputs(texts)
    add_modules(folder, pooling_mode="cls")
    recipes._build.cache_clear()
    np.testing.assert_array_equal(jaxcl.load_model(out).outputs(texts), before)
    assert "holds another run" in jaxcl_command(*command, folder).err
    assert "2 were finished before" in jaxcl_command(*command, f"{pinned}+plain").err


@pytest.mark.slow
def test_a_stored_text_model_predicts(jaxcl_command, queries):
    """The sample is the first run of the test above, with its newest checkpoint alone."""
    sample = ROOT / "tests" / "store" / "samples" / "texts-1"
    predicted = json.loads(jaxcl_command("predict", sample, queries, "--json").out)["predictions"]
    truth = [f"topic {'abcd'[label]}" for label in sentences(400)[1]]
    assert np.mean(np.equal(predicted, truth)) > 0.8


@pytest.mark.slow
def test_features_of_a_known_overlap_give_no_certificate(
    jaxcl_command, encoder_hub, digits, tmp_path
):
    np.savez(data := tmp_path / "food101.npz", x=digits.x, y=digits.y)
    flags = "--features dinov2 --feature-resolution 8 --subset 300 --model linear --seeds 1 --json"
    out = tmp_path / "run"
    _, printed, err = jaxcl_command("run", "split", "--data", data, "--out", out, *flags.split())
    assert "(300 examples)" in err
    (seed,) = json.loads(printed)["seeds"]
    assert "from Food-101, and the features were trained on LVD-142M" in seed["reasons"][0]
    model = jaxcl.load_model(out)
    features = jaxcl.with_features(digits.subset(300), "dinov2", resolution=8).x[:5]
    images = digits.subset(300).x[:5]
    np.testing.assert_allclose(model.outputs(images), model.outputs(features), atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--text text", "give --features minilm, or --model transformer"),
        ("--text text --features edges", "holds texts. Use minilm"),
        ("--text text --features minilm@v9", "it has no revision v9"),
        ("--text text --features minlm", "Did you mean 'minilm'"),
        ("--text text --model transformer --weights vit", "cannot read texts"),
        ("--text text --subset 1", "--subset must be"),
        ("--features minilm", "--text"),
        ("--features dinov2 --max-tokens 9", "--max-tokens is for texts"),
        ("--features edges --feature-resolution 8", "is for --features dinov2"),
        ("--lora 4", "--lora is for the model transformer"),
    ],
)
def test_bad_flags_are_refused(jaxcl_command, queries, flags, cause):
    status, _, err = jaxcl_command("run", "classes", "--data", queries, *flags.split())
    assert status == 2
    assert cause in err


@pytest.mark.slow
def test_the_manuals_examples(jaxcl_command, encoder_hub, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"{text},topic {number % 21}\n" for number, text in enumerate(sentences(1500)[0]))
    for name in ("banking77.csv", "new-queries.csv"):
        Path(name).write_text("text,category\n" + "".join(rows := list(rows)))
    Path("CIFAR10").mkdir()
    np.savez("CIFAR10/train.npz", x=digits.x, y=digits.y)
    tiny = {
        "--features dinov2": "--feature-resolution 8 --tasks 2",
        "dinov2": "--feature-resolution 8 --tasks 2 --replay-examples 64",
        "--lora": "--tasks 2 --train 16 --samples 8 --test 8 --epochs 1",
        "": "--width 32",
    }
    names = {}
    pages = (ROOT / "docs" / name for name in ("models.md", "results.md"))
    for kind, code, _ in (b for page in pages for b in blocks(page, "Pretrained transformers")):
        if kind == "python":
            exec(code, names)
        for line in code.splitlines() if kind == "console" else ():
            flags = "--seeds 1 " + next(flags for word, flags in tiny.items() if word in line)
            words = f"{line} {flags * ('predict' not in line)}".split()[1:]
            assert jaxcl_command(*words).status == 0, line
    assert names["run"].certificate.certified
