"""What each row of the two tables runs, at each scale."""

from dataclasses import dataclass, replace
from typing import Any

import optax

from experiments.vision.minibatch_ewc import minibatch_ewc
from experiments.vision.split_imagenet import GroupsWithHeads, fine_tuning_sgd
from jaxcl import learners, models, streams
from jaxcl.data import Dataset
from jaxcl.types import PlainLearner

SCALES = {
    "paper": "appendix B.2's sizes and hyperparameters",
    "small": "for two cores",
    "first-task": "the paper scale's first task, for Table 1's EWC rows and one seed",
    "smoke": "seconds, on the bundled digits, to try the command",
}
SEEDS = {
    "table1": {"paper": 5, "small": 3, "first-task": 1, "smoke": 2},
    "table2": {"paper": 3, "small": 3, "smoke": 2},
}
STREAMS = {"permuted": streams.permuted, "split": streams.split, "groups": GroupsWithHeads}
MODELS = {"cnn": models.cnn, "resnet18": models.resnet18, "linear": models.linear}
LEARNERS = {**learners.LEARNERS, "minibatch ewc": minibatch_ewc}
OPTIMIZERS = {"adam": optax.adam, "fine-tuning sgd": fine_tuning_sgd}
SMOKE_TRAINING = {"learning_rate": 0.03, "batch_size": 32, "epochs": 20}


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One learner on one stream. A result file keeps these fields, and refuses other values."""

    domain: str
    method: str
    data: str
    """The flag that gives the data set's path."""
    image_size: int | None = None
    stream: str
    stream_options: dict[str, int]
    model: str
    optimizer: str
    learner: str
    learner_options: dict[str, Any]
    scoring_draws: int = 3
    """Draws from each posterior. Each scores 256 random training images and a share of the test."""
    forgetting: bool = False
    """Whether each task's model is also tested on the earlier tasks."""

    @property
    def name(self) -> str:
        return f"{self.domain}/{self.method}".lower()

    def changed(self, stream: dict[str, int], learner: dict[str, Any], **fields: Any) -> "Cell":
        return replace(
            self,
            stream_options=self.stream_options | stream,
            learner_options=self.learner_options | learner,
            **fields,
        )

    def make_stream(self, dataset: Dataset) -> streams.DatasetStream:
        roles = {"protocol": "paper", "official_test": False}
        return STREAMS[self.stream](dataset, **roles, **self.stream_options)

    def make_learner(self, weights: str | None = None) -> PlainLearner:
        """`weights` is a local copy of ResNet-18's, for a machine that cannot download them."""
        given = {"weights": weights} if weights and self.model == "resnet18" else {}
        options = self.learner_options | {"optimizer": OPTIMIZERS[self.optimizer]}
        return LEARNERS[self.learner](MODELS[self.model](heads="task", **given), **options)


def cells(table: str, scale: str) -> list[Cell]:
    """A table's rows, in the paper's order."""
    if table == "table2":
        return [_table2_cell(method, scale) for method in ("EWC", "SGD", "Replay")]
    return [
        _table1_cell(domain, method, scale)
        for domain in ("Permuted-MNIST", "Split-MNIST", "Split-CIFAR10")
        for method in (("EWC",) if scale == "first-task" else ("EWC", "VI"))
    ]


def _table1_cell(domain: str, method: str, scale: str) -> Cell:
    cifar, ewc = domain == "Split-CIFAR10", method == "EWC"
    own = {"strength": 100} if ewc else {"kl_weight": 5e-4 if cifar else 1e-5, "training_draws": 3}
    paper = Cell(
        domain=domain,
        method=method,
        data="cifar10" if cifar else "mnist",
        stream="permuted" if domain == "Permuted-MNIST" else "split",
        # The 10,000 images that the paper does not train on are halved: test and holdout.
        stream_options={
            "tasks": 120,
            "samples": 50_000 if cifar else 60_000,
            "test": 2000,
            "test_pool": 5000,
            "reserve_pool": 5000,
        },
        model="cnn",
        optimizer="adam",
        learner=method.lower(),
        learner_options={"learning_rate": 1e-3, "batch_size": 256 if cifar else 128} | own,
    )
    if scale == "paper":
        return paper
    cheaper = {"fisher_examples": 128} if ewc else {"training_draws": 1}
    if scale == "first-task":
        # The Fisher first acts in the second task.
        return paper.changed({"tasks": 1}, cheaper)
    if scale == "small":
        sizes = {"samples": 2000, "test": 128, "test_pool": 5000, "reserve_pool": 10_000}
        return paper.changed(sizes, cheaper, scoring_draws=1)
    sizes = {"tasks": 3, "samples": 256, "test": 100, "test_pool": 300, "reserve_pool": 300}
    return paper.changed(sizes, cheaper | SMOKE_TRAINING, model="linear")


def _table2_cell(method: str, scale: str) -> Cell:
    own = {"EWC": {"strength": 40}, "SGD": {}, "Replay": {"buffer_size": 1000}}[method]
    paper = Cell(
        domain="Split-ImageNet",
        method=method,
        data="imagenet",
        image_size=224,
        stream="groups",
        # Without `samples`, a task has as many images as the scarcest group of classes.
        stream_options={"tasks": 20, "classes_per_task": 50, "test": 2000, "test_pool": 50_000},
        model="resnet18",
        optimizer="fine-tuning sgd",
        learner=method.lower(),
        # The paper gives the weight decay, but no learning rate or batch size for these rows.
        learner_options={"learning_rate": 0.01, "batch_size": 32, "weight_decay": 1e-4} | own,
        forgetting=True,
    )
    if scale == "paper":
        return paper
    cheaper = {"fisher_examples": 32} if method == "EWC" else {}
    if scale == "small":
        sizes = {"tasks": 10, "classes_per_task": 10, "samples": 512, "test": 128}
        return paper.changed(sizes | {"test_pool": 5000}, cheaper, image_size=64, scoring_draws=1)
    sizes = {"tasks": 3, "classes_per_task": 3, "samples": 256, "test": 100, "test_pool": 1000}
    return paper.changed(sizes, cheaper | SMOKE_TRAINING, image_size=None, model="linear")
