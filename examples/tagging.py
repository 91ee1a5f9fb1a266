"""A tag for each word of a padded sentence, learned by DER over three vocabularies."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

import jaxcl
from jaxcl import learners, models, streams

LENGTH, WORDS, TAGS, TASKS = 16, 20, 4, 3
random = np.random.default_rng(0)


def sentences(task, count=2000):
    """A word's tag follows from the word itself, unless the one before it is the task's first."""
    words, length = random.integers(WORDS, size=(count, LENGTH)), random.integers(8, 17, count)
    tags = np.where(np.pad(words == 0, [(0, 0), (1, 0)])[:, :-1], 0, words % TAGS)
    is_word = np.arange(LENGTH) < length[:, None]
    inputs = {"ids": np.where(is_word, task * WORDS + words, 0), "length": length}
    return inputs, np.where(is_word, tags, -1)


class Tagger(nn.Module):
    @nn.compact
    def __call__(self, x):
        is_word = jnp.arange(LENGTH)[None] < x["length"][:, None]
        embedded = nn.Embed(TASKS * WORDS, 16)(x["ids"]) * is_word[..., None]
        return nn.Dense(TAGS)(nn.relu(nn.Conv(32, 3)(embedded)))


stream = streams.from_tasks([sentences(task) for task in range(TASKS)], incremental="domain")
learner = learners.der(models.from_linen(Tagger()), batch_size=32, learning_rate=0.01, epochs=2)
run = jaxcl.run(stream, learner)
print(run.certificate)
print(f"After the last task, {run.average_loss:.2%} of a sentence's tags are wrong.")
