"""From a file of texts to tasks of tokens."""

import numpy as np
import pytest

import jaxcl
from jaxcl import InputError, learners, losses, models, streams
from tests.decoders import CONTEXT, MARK, VOCABULARY, bits, ids_of, texts_in, write_texts

FILLER = texts_in("cdefgi", 20)


@pytest.fixture
def stream_of(decoders, tmp_path):
    def make(options=None, **columns):
        path = write_texts(tmp_path / "texts.jsonl", **columns)
        return streams.documents(path, decoders["gpt2"], **options or {})

    return make


def row(stream, at=0):
    x, y = stream.dataset.x[at], stream.dataset.y[at]
    return x[x >= 0].tolist(), y[: len(y) - (y[::-1] >= 0).argmax()].tolist()


def test_an_empty_text_is_left_out_one_token_is_scored_and_a_long_text_is_cut(stream_of, decoders):
    stream = stream_of(text=["", "z", " \n", None, "yx" * 100_000, *FILLER])
    assert "left out 3 rows with no text, from row 1" in stream.outline.warnings[0]
    assert row(stream, 0) == (ids_of(MARK, "z"), ids_of("z"))
    assert row(stream, 1)[1] == ids_of(*"yx" * (CONTEXT // 2))
    assert "1 of 22 documents are longer" in stream.outline.notes[-1]
    run = jaxcl.run(
        stream, learners.sgd(models.language_model(decoders["gpt2"]), learning_rate=1e-12)
    )
    x, y = stream.dataset.rows(np.arange(2))
    wanted = [bits(decoders["gpt2"], row(stream, at)[1]).mean() for at in range(2)]
    np.testing.assert_allclose(
        losses.bits_per_token().function(run.predict(x), y), wanted, rtol=1e-5
    )


def test_only_the_response_is_scored_and_only_a_prompt_holds_marks(stream_of):
    columns = {"text": [f"a{MARK}", "b", *FILLER], "ask": [f"q{MARK}", "", *FILLER]}
    stream = stream_of({"prompt": "ask"}, **columns)
    spelled = ids_of("Ġa", *"<|endoftext|>")
    assert row(stream) == (ids_of(MARK, "q", MARK) + spelled, [-1, -1, *spelled])
    assert row(stream, 1)[1] == ids_of("b")
    options = {"prompt": "ask", "separator": "\n", "end_token": True, "prompt_tokens": 2}
    stream = stream_of(options, text=["z", *FILLER], ask=["uvw", *FILLER])
    assert row(stream) == (ids_of(MARK, "w", "Ċ", "z", MARK), [-1, -1, *ids_of("z", MARK)])


@pytest.mark.parametrize(
    ("given", "met"),
    [
        (["law", "code", "2020"], ["law", "code", "2020"]),
        (["10", "9", "100"], ["9", "10", "100"]),
        (["2025-10", "2025-9", "2024-12"], ["2024-12", "2025-9", "2025-10"]),
        (["Jan 2026", "Dec 2025", "Feb 2026"], ["Dec 2025", "Jan 2026", "Feb 2026"]),
    ],
)
def test_tasks_are_met_in_the_order_of_time_or_else_of_the_file(stream_of, given, met):
    texts = [f"{'xyz'[at % 3]}{text}" for at, text in enumerate(texts_in("cdefgi", 60))]
    stream = stream_of({"by": "part"}, text=texts, part=given * 20)
    assert stream.task_names == met
    firsts = ids_of(*("xyz"[given.index(name)] for name in met))
    assert stream.dataset.y[:, 0].tolist() == np.repeat(firsts, 20).tolist()


@pytest.mark.parametrize(
    ("options", "parts", "problem"),
    [
        ({"by": "part"}, ["a"] * 19 + [""], "row 20, column 'part': the task is missing"),
        ({"by": "part"}, ["a"] * 19 + ["b"], "the task 'b' has too few documents"),
        ({"by": "part"}, ["2025-01", "2025-02", "2025-13", "2025-01"] * 5, "is not a date"),
        ({"by": "part"}, ["01/02/2025", "02/01/2025"] * 10, "date_order"),
        ({"text": "part"}, [""] * 20, "has no text"),
        ({"prompt": "text"}, FILLER, "a column each"),
        ({"max_tokens": CONTEXT + 1}, FILLER, f"max_tokens.*{CONTEXT}"),
        ({"separator": "\n"}, FILLER, "give `prompt`"),
    ],
)
def test_bad_input_is_named(stream_of, options, parts, problem):
    with pytest.raises(InputError, match=problem):
        stream_of(options, text=FILLER, part=parts)


def test_near_copies_fail_the_first_premise_unless_they_are_grouped(stream_of):
    words = np.array(texts_in("cdefgimnop", 3000)).reshape(100, 30)
    texts = [" ".join([first, *each]) for each in words for first in "xyz"]
    assert not stream_of(text=texts[::3]).failed_premises
    assert "cop" in stream_of(text=texts).failed_premises[1]
    grouped = stream_of({"group": "source"}, text=texts, source=(np.arange(300) // 3).tolist())
    assert not grouped.failed_premises


def test_the_loss_is_full_for_an_impossible_token():
    loss = losses.bits_per_token(vocabulary=VOCABULARY)
    logits = np.zeros((1, 1, VOCABULARY), np.float32)
    logits[..., 0] = -1e30
    np.testing.assert_allclose(
        loss.function(logits, np.array([[0]])), np.log2(100 * VOCABULARY), rtol=1e-6
    )
    assert round(losses.bits_per_token(vocabulary=50_257).range, 1) == 22.3
