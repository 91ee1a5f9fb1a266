"""Two checkpoints on held-out texts."""

import json

import numpy as np
import pytest

import jaxcl
from jaxcl.bounds import paired_difference
from tests.decoders import PAIRS, VOCABULARY, bits, ids_of, texts_in, write_decoder, write_texts


def test_each_domain_and_the_whole_get_their_share_of_delta(decoders, tmp_path):
    texts, domains = texts_in("cdefgi", 40) + texts_in("mnopqr", 20), ["x"] * 40 + ["y"] * 20
    path = write_texts(tmp_path / "held.jsonl", text=texts, domain=domains)
    result = jaxcl.versus(decoders["gpt2"], decoders["llama"], path, by="domain", delta=0.1)
    losses = np.array(
        [[bits(decoders[kind], ids_of(*t)).mean() for t in texts] for kind in ("gpt2", "llama")]
    )
    rows = [
        (result.overall, losses, 0.05),
        (result.by["x"], losses[:, :40], 0.025),
        (result.by["y"], losses[:, 40:], 0.025),
    ]
    for found, own, delta in rows:
        wanted = paired_difference(*own, delta=delta, loss_range=np.log2(100 * VOCABULARY))
        np.testing.assert_allclose([found.lower, found.estimate, found.upper], wanted, atol=1e-4)
        assert found.certified
    assert "on “y”" in str(result)


def test_different_tokenisers_score_the_same_bytes(decoders, tmp_path):
    unmerged = write_decoder(tmp_path / "unmerged", "gpt2", merges=[])
    path = write_texts(tmp_path / "held.jsonl", text=["ab" * 8, "é"])
    result = jaxcl.versus(decoders["gpt2"], unmerged, path, max_tokens=8)
    accented = bits(unmerged, ids_of("Ã", "©")).sum() / 2
    each = (bits(unmerged, ids).sum() / 8 for ids in (ids_of("ab") * 4, ids_of("a", "b") * 4))
    wanted = [np.minimum([own, accented], 8).mean() for own in each]
    np.testing.assert_allclose(result.means[None], [2, *wanted], rtol=1e-5)
    assert "bits a byte" in str(result)


@pytest.mark.parametrize("group", [None, "source"])
def test_copies_prove_nothing_unless_they_are_grouped(decoders, tmp_path, group):
    path = write_texts(
        tmp_path / "held.jsonl", text=texts_in("cdefgi", 50) * 8, source=[*range(50)] * 8
    )
    result = jaxcl.versus(decoders["gpt2"], decoders["llama"], path, group=group)
    assert (result.overall.certified, result.means[None][0]) == (
        (True, 50) if group else (False, 400)
    )


@pytest.mark.parametrize("merges", [[], PAIRS])
def test_a_tokeniser_gains_nothing_by_dropping_text(decoders, tmp_path, merges):
    lossy = write_decoder(tmp_path / "lossy", "gpt2", merges=merges)
    described = json.loads((lossy / "tokenizer.json").read_text())
    described["normalizer"] = {"type": "Replace", "pattern": {"String": "cc"}, "content": ""}
    (lossy / "tokenizer.json").write_text(json.dumps(described))
    path = write_texts(tmp_path / "held.jsonl", text=["cc" * 3 + t for t in texts_in("defgi", 200)])
    result = jaxcl.versus(decoders["gpt2"], lossy, path, allow_repeats=True)
    assert result.overall.better != str(lossy)
    assert "200 of the texts" in result.warnings[0]
    assert result.overall.lower == -result.overall.upper if merges else result.means[None][2] == 8
