"""A language model from the command line: learned, resumed, exported and compared."""

import json

import pytest

import jaxcl
from jaxcl.engine import driver
from jaxcl.models.decoders.settings import SHORT_NAMES
from tests.decoders import texts_in, write_decoder, write_texts
from tests.encoders import COMMIT
from tests.hub import serving
from tests.pages import ROOT, blocks


@pytest.mark.slow
def test_an_interrupted_run_ends_as_a_whole_one_and_its_adapter_is_proved_better(
    jaxcl_command, decoders, tmp_path, monkeypatch
):
    base, texts = decoders["llama"], decoders["texts"]
    words = "run", "documents", "--data", texts, "--weights", base, "--by", "domain", "--chunk", 1
    words += "--lora", 4, "--learner", "replay", "--learning-rate", 0.02, "--bound-pool", 300
    whole = json.loads(jaxcl_command(*words, "--json").out)["seeds"][0]

    def interrupted(runs, stop, *others, chunk=driver._chunk):
        if stop > 1:
            raise KeyboardInterrupt
        return chunk(runs, stop, *others)

    with monkeypatch.context() as patch:
        patch.setattr(driver, "_chunk", interrupted)
        assert jaxcl_command(*words, "--out", tmp_path / "run").status == 130
    resumed = jaxcl_command(*words, "--out", tmp_path / "run")
    assert "1 were finished before" in resumed.err
    assert "bits over the pretrained model" in resumed.out
    (stored,) = json.loads((tmp_path / "run" / "summary.json").read_text())["seeds"]
    assert stored["certified_gain"] == whole["certified_gain"]
    assert stored["gain_lower"] > 0
    assert "Gain: from" in jaxcl.html_report(tmp_path / "run")

    assert jaxcl_command("export", tmp_path / "run", tmp_path / "adapter").status == 0
    words = "versus", base, tmp_path / "adapter", texts, "--by", "domain"
    assert f"{tmp_path / 'adapter'} is proved better" in " ".join(jaxcl_command(*words).out.split())
    assert json.loads(jaxcl_command(*words, "--json").out)["by"]["first"]["documents"] == 350


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ([], "--data FILE"),
        (["--data", "x", "--hidden", 5], "--hidden"),
        (["--features", "edges"], "--features"),
    ],
)
def test_slips_are_named(jaxcl_command, decoders, words, problem):
    outcome = jaxcl_command("run", "documents", "--weights", decoders["gpt2"], *words)
    assert outcome.status == 2
    assert problem in outcome.err


@pytest.mark.slow
def test_the_manuals_examples_run(jaxcl_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = write_decoder(tmp_path / "model", "llama", max_position_embeddings=64)
    write_texts(
        tmp_path / "texts.jsonl", text=texts_in("cdefgi", 60), month=["2026-01", "2026-02"] * 30
    )
    write_texts(tmp_path / "held-out.jsonl", text=texts_in("cdefgi", 20, 1), domain=["a", "b"] * 10)
    names, served = {}, {SHORT_NAMES["smollm2"]: {COMMIT: folder}}
    with serving(served, tmp_path / "hub", monkeypatch):
        for kind, code, _ in blocks(ROOT / "docs" / "models.md", "Language models"):
            if kind == "python":
                exec(code, names)
            for line in code.splitlines() if kind == "console" else ():
                assert jaxcl_command(*line.split()[1:]).status == 0, line
    assert names["run"].certified_gain.certified
