"""A tag for each word of a padded sentence, learned by DER over three vocabularies."""

import flax.linen as nn
import matplotlib.pyplot as plt
import numpy as np

import jaxcl
from jaxcl import learners, models, streams

random = np.random.default_rng(0)


def sentences(task, count=2000):
    """A word's tag follows from itself and the word before, but 5% of the tags are wrong."""
    words, length = random.integers(20, size=(count, 16)), random.integers(8, 17, count)
    tags = np.where(np.pad(words == 0, [(0, 0), (1, 0)])[:, :-1], 0, words % 4)
    tags = (tags + (random.random(tags.shape) < 0.05)) % 4
    is_word = np.arange(16) < length[:, None]
    return {"ids": (20 * task + words) * is_word, "length": length}, np.where(is_word, tags, -1)


class Tagger(nn.Module):
    @nn.compact
    def __call__(self, x):
        is_word = np.arange(16)[None] < x["length"][:, None]
        embedded = nn.Embed(60, 16)(x["ids"]) * is_word[..., None]
        return nn.Dense(4)(nn.relu(nn.Conv(32, 3)(embedded)))


stream = streams.from_tasks([sentences(task) for task in range(3)], incremental="domain")
learner = learners.der(models.from_linen(Tagger()), batch_size=32, learning_rate=0.01, epochs=2)
run = jaxcl.run(stream, learner)
print(run.certificate)

axes = plt.figure(figsize=(6, 3)).add_subplot(ylabel="a sentence's wrong tags")
axes.bar(["task 1", "task 2", "task 3"], run.ledger.empirical_risk)
axes.axhline(run.certificate.value, color="black")
plt.savefig("tagging.png", bbox_inches="tight")
