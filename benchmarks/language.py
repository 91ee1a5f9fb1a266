"""A language model beside `transformers` with PEFT: its logits, a saved adapter, and a LoRA step.

    python benchmarks/language.py --data TEXTS.csv --text abstract

It needs `torch`, `transformers` and `peft`, and an idle machine. Both sides adapt the same
matrices, with Adam, in float32 and without dropout. Their timings alternate.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import peft
import torch
import transformers

from jaxcl import learners, losses, models, streams
from jaxcl.models.decoders.settings import SHORT_NAMES, find
from jaxcl.models.heads import first_task
from jaxcl.types import Batch

RANK, STEPS = 8, 4
SHAPES = [(4, 64), (8, 128)]


def their_model(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


def their_logits(model, ids):
    mask = torch.tensor(ids >= 0).long()
    places = (mask.cumsum(1) - 1).clamp(min=0)
    return model(
        torch.tensor(ids).clamp(min=0).long(), attention_mask=mask, position_ids=places
    ).logits


def agreement(name, stream):
    """On rows that are padded on the right, on the left, and not at all."""
    x, y = (each[:6].copy() for each in (stream.dataset.x, stream.dataset.y))
    x[0, 20:], y[0, 19:], x[1, :30], y[1, :30], x[2, 1:], y[2, 1:] = (-1,) * 6
    learner = learners.sgd(models.language_model(name, lora=RANK), batch_size=2)
    key, info, hyper = jax.random.key(0), first_task(stream.spec.classes), learner.hyper
    apply, state = jax.jit(learner.model.apply), learner.init(key, hyper, stream.spec)
    with torch.no_grad():
        theirs = their_logits(base := their_model(name), x).numpy()
    gap = abs(np.asarray(apply(state.weights, info, x)) - theirs)[x >= 0].max()
    print(f"{name}: the logits differ by at most {gap:.1e}")

    bits, before = losses.bits_per_token().function, theirs
    state, _ = jax.jit(learner.update)(key, hyper, state, info, Batch(x, y, np.ones(6, bool)))
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        learner.model.export(state.weights, Path(folder))
        theirs = their_logits(peft.PeftModel.from_pretrained(base, folder), x).numpy()
    each = (bits(z, y).mean() for z in (before, apply(state.weights, info, x), theirs))
    print("  bits: {:.5f} at first, and trained {:.5f} here and {:.5f} in PEFT".format(*each))


def speed(name, stream, rows, rounds):
    x, y = (each[: rows * STEPS] for each in (stream.dataset.x, stream.dataset.y))
    learner = learners.sgd(models.language_model(name, lora=RANK), batch_size=rows)
    key, info, hyper = jax.random.key(0), first_task(stream.spec.classes), learner.hyper
    state, batch = learner.init(key, hyper, stream.spec), Batch(x, y, jnp.ones(len(x), bool))
    update = jax.jit(lambda *given: learner.update(*given)[0].weights.shared)

    family = find(name).architecture.family
    config = peft.LoraConfig(
        r=RANK,
        lora_alpha=RANK,
        target_modules=list(family.matrices),
        fan_in_fan_out=family.is_transposed,
    )
    model = peft.get_peft_model(their_model(name), config).eval()
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad])
    ids, labels = torch.tensor(x).clamp(min=0).long(), torch.tensor(y).long()

    def theirs():
        for some, targets in zip(ids.split(rows), labels.split(rows), strict=True):
            logits = model(some, use_cache=False).logits.flatten(0, 1)
            torch.nn.functional.cross_entropy(logits, targets.flatten(), ignore_index=-1).backward()
            optimizer.step()
            optimizer.zero_grad()

    def seconds(work):
        began = time.perf_counter()
        jax.block_until_ready(work())
        return (time.perf_counter() - began) / STEPS

    sides = (lambda: update(key, hyper, state, info, batch)), theirs
    timings = [list(map(seconds, sides)) for _ in range(rounds + 1)][1:]
    ours, other = map(statistics.median, zip(*timings, strict=True))
    shape = f"{rows} × {x.shape[1]} tokens"
    print(
        f"  a step of {shape}: {ours:.2f} s against {other:.2f} s, {other / ours:.2f} times as fast"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", required=True, help="a table of texts of 128 tokens or more")
    parser.add_argument("--text", default="text")
    parser.add_argument("--models", nargs="+", default=list(SHORT_NAMES.values()))
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    for name in given.models:
        for place, (rows, length) in enumerate(SHAPES):
            stream = streams.documents(given.data, name, text=given.text, max_tokens=length)
            if not place:
                agreement(name, stream)
            speed(name, stream, rows, given.rounds)


if __name__ == "__main__":
    main()
