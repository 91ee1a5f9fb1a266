"""The work that both sides of the speed benchmark do."""

from typing import NamedTuple

import numpy as np

EWC_STRENGTH, KL_WEIGHT, PRIOR_VARIANCE, POSTERIOR_SCALE, DRAWS = 100.0, 1e-5, 5e-2, 0.01, 3
DER = {"buffer_size": 500, "alpha": 1.0, "beta": 0.5}


class Work(NamedTuple):
    model: str
    learner: str = "sgd"
    seeds: int = 1
    hidden: tuple[int, ...] = (400, 400)
    batch_size: int = 128
    tasks: int = 2
    train: int = 3456
    epochs: int = 1
    colour: bool = False
    stream: str = "permuted"
    online: bool = False
    optimizer: str = "adam"
    learning_rate: float = 1e-3
    test: int = 256

    @property
    def examples(self):
        return self.seeds * self.tasks * self.train * self.epochs

    @property
    def flops(self):
        """Nominal: 6 per weight and use, with convolutions counted as direct sums."""
        if self.model == "cnn" and self.colour:
            products = 784 * 27 * 64 + (144 + 16) * 576 * 64 + 256 * 800 + 8000
        elif self.model == "cnn":
            products = 576 * 25 * 64 + 64 * 1600 * 64 + 1024 * 400 + 4000
        else:
            products = int(np.dot((784, *self.hidden), (*self.hidden, 10)))
        passes = {"sgd": 1, "ewc": 1 + 1 / self.epochs, "vi": DRAWS, "der": 3}[self.learner]
        return 6 * products * passes * self.examples


def load_images(work, mnist, cifar):
    """Without a path, the 5,000 digits that come with jaxcl, repeated and tinted as needed."""
    import jaxcl

    dataset = jaxcl.data.load(cifar if work.colour else mnist)
    x, y = np.asarray(dataset.x), dataset.y
    if work.colour and x.ndim == 3:
        tints = np.random.default_rng(0).uniform(0.5, 1, (len(x), 1, 1, 3))
        x = (np.pad(x, ((0, 0), (2, 2), (2, 2)))[..., None] * tints).astype(np.uint8)
    # The copies make the run no certificate, which does not change its speed.
    needed = work.train * (work.tasks if work.stream == "digit pairs" else 1)
    repeats = -(-needed * 7 // (5 * len(x)))
    return jaxcl.data.from_arrays(np.concatenate([x] * repeats), np.tile(y, repeats))


def make_stream(work, dataset):
    from jaxcl import streams

    sizes = {"train": work.train, "samples": max(work.train // 600, 1), "test": work.test}
    sizes |= {"protocol": "online" if work.online else "holdout", "official_test": False}
    if work.stream == "plain":
        return streams.classes(dataset, work.tasks, classes_per_task=10, **sizes)
    if work.stream == "digit pairs":
        return streams.classes(dataset, work.tasks, incremental="class", **sizes)
    return getattr(streams, work.stream)(dataset, work.tasks, **sizes)
