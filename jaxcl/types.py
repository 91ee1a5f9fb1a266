"""The tuples and protocols that the packages share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from jaxcl.errors import InputError
from jaxcl.options import Factory, Options

# Certifying a ledger needs these types, and should not wait for JAX.
if TYPE_CHECKING:
    from jax import Array
else:
    Array = Any

__all__ = [
    "Additions",
    "Backbone",
    "Batch",
    "Drawn",
    "Encoded",
    "Gaussian",
    "Layer",
    "Learner",
    "Loss",
    "Model",
    "Needs",
    "Outline",
    "PlainLearner",
    "Prior",
    "Spec",
    "Stream",
    "Task",
    "TaskInfo",
    "Totals",
    "Weights",
]

Tree: TypeAlias = Any
"""Any pytree of arrays."""
Numeric: TypeAlias = Any
"""A Python number, a NumPy array or a JAX array, traced or not."""
Key: TypeAlias = Array
Hyper: TypeAlias = Mapping[str, Numeric]
"""Hyperparameters by name. They are traced, so one compiled program can sweep them."""
Metrics: TypeAlias = Mapping[str, Array]

PADDING = -1
"""The id of a row that only fills a fixed shape."""

ROLES = ("train", "sample", "test", "reserve")
"""What a task's examples are for. A reserve influences nothing, and certifies the final model."""

UNKNOWN_DATA = "unknown data"
"""`Model.pretrained_on`, for weights whose training data jaxcl cannot tell."""


class Registry(dict[str, Callable[..., Any]]):
    """The factories of one kind, by the names that the command line knows them by."""

    def add(self, factory: Factory) -> Factory:
        self[factory.__name__] = factory
        return factory


@dataclass(frozen=True)
class Spec:
    """One example's shapes and types, and a run's capacities.

    Where inputs or targets are pytrees, their shapes and their types are trees like them.
    """

    input_shape: Any
    classes: int
    """The length of the outputs' last axis: the classes, or the numbers that are predicted."""
    heads: int = 1
    """How many heads a model with a head per task needs."""
    input_dtype: Any = "float32"
    label_dtype: Any = "int32"
    """Whole numbers are classes, and floats are the targets of a regression."""
    categories: tuple[int, ...] = ()
    """For a table: its last inputs are category codes, each below its entry here."""
    whole_inputs: bool = False
    """Whether the inputs are exact whole numbers, which a model may take as ids."""
    most_examples: int | None = None
    """The most that a learner is handed in all the tasks together, if the stream can tell."""
    tokeniser: str | None = None
    """As in `Dataset`."""
    label_shape: Any = ()
    """`(length,)` for a label at each position of a sequence."""
    pretrained: Tree = field(default=None, compare=False, repr=False)
    """While a run's first state is made: the arrays of `Model.pretrained`, as arguments."""
    truth: Tree = field(default=None, compare=False, repr=False)
    """While a run's first state is made: what `Outline.truth` gives for that run."""

    def __hash__(self) -> int:
        return hash(repr(self))

    def like(self, batch: "Batch") -> "Spec":
        """This spec, with the shapes and types of the examples in `batch`."""
        import jax

        def described(tree: Tree) -> tuple[Tree, Tree]:
            shapes = jax.tree.map(lambda leaf: tuple(leaf.shape[1:]), tree)
            return shapes, jax.tree.map(lambda leaf: leaf.dtype.name, tree)

        names = "input_shape", "input_dtype", "label_shape", "label_dtype"
        return replace(
            self, **dict(zip(names, described(batch.x) + described(batch.y), strict=True))
        )

    def padding(self, rows: int = 1) -> "Batch":
        """A batch of so many `rows` of zeros, all masked out, which shows the shapes."""
        import jax
        import jax.numpy as jnp

        def zeros(dtype: str, shape: Sequence[int]) -> Array:
            return jnp.zeros((rows, *shape), dtype)

        x = jax.tree.map(zeros, self.input_dtype, self.input_shape)
        y = jax.tree.map(zeros, self.label_dtype, self.label_shape)
        return Batch(x, y, jnp.zeros(rows, bool))


class Batch(NamedTuple):
    """Examples as a learner sees them. Every array has a row for each."""

    x: Tree
    """Inputs. Those of type uint8 are pixels, which models scale to [0, 1]."""
    y: Tree
    """Targets. A class of −1, or a NaN, marks a position that has none."""
    mask: Array
    """False for rows of padding."""


class TaskInfo(NamedTuple):
    """What is known of a task before any of its examples."""

    number: Array
    """The task's position, from 0."""
    head: Array
    classes: Array
    """A mask of the classes that may be predicted."""

    def as_of(self, now: "TaskInfo") -> "TaskInfo":
        """This task, met again during the task `now`. Leading axes may hold several tasks.

        Where its head has only gained classes since, it competes with the new ones too.
        """
        import jax.numpy as jnp

        current = jnp.broadcast_to(now.classes, self.classes.shape)
        grown = (current | ~self.classes).all(-1) & (self.head == now.head)
        return self._replace(classes=jnp.where(grown[..., None], current, self.classes))


class Task(NamedTuple):
    info: TaskInfo
    train: Batch
    """Examples that may shape the prior."""
    sample: Batch
    """The bound sample."""
    test: Batch
    sample_info: TaskInfo | None = None
    """Where the sample comes from several tasks: that of each example. So for the test."""
    test_info: TaskInfo | None = None


class Drawn(NamedTuple):
    """A task's examples in one role."""

    batch: Batch
    info: TaskInfo
    """The task's, or with a row for each example."""
    ids: Array | None = None
    """The base example behind each, by which the engine notices any that is used again."""


class Needs(NamedTuple):
    """The draws that the host is about to ask for."""

    keys: Sequence[Key]
    tasks: Sequence[int]
    roles: Sequence[str] = ROLES[:3]


@dataclass(frozen=True, kw_only=True, eq=False)
class Outline:
    """What a stream declares about its tasks."""

    tuning: bool = False
    """It certifies nothing, so gradients may pass through its bound samples."""
    develops_on_test: bool = False
    """Gradients may use its test examples, which have no other role and are no official set."""
    seals_samples: bool = False
    """No bound example is ever a training example, in a later task or in another seed."""
    reserve_from: str = "reserve"
    """`sample` or `test`, if the reserve has no pool of its own, and shares that role's."""
    reserve_caveat: str | None = None
    """Takes the place of `caveat` for the reserve."""
    reserve_failures: Callable[[], Mapping[int, str]] = dict
    """As `Stream.failed_premises`, for a reserve that shares the test pool."""
    samples: np.ndarray | None = None
    """The size of each task's bound sample, if they differ."""
    weights: np.ndarray | None = None
    """How much each task counts in the certified mean, if not as the settings say."""
    sampling: str | None = None
    """As in `Provenance`, for tasks that are disjoint windows. Each is tested on all its rows."""
    loss: "Loss | None" = None
    """The loss that the targets call for."""
    gain: bool = False
    """Whether a run by default states its `gain`."""
    largest_task: int = 0
    """The examples in the largest task, if the first does not show it."""
    boundaries: bool = True
    """Whether an online learner is told where tasks change."""
    keeps_order: bool = False
    """Whether an online learner gets the training examples in the order given, or shuffled."""
    old_classes_compete: bool = False
    """Whether a prediction must tell a task's classes from those that only others have."""
    scope: str | None = None
    """As in `Provenance`, as is the next."""
    caveat: str | None = None
    pretrained_on: tuple[str, ...] = ()
    """The data that the makers of its features have seen."""
    notes: Sequence[str] = ()
    """What a reader of its figures should know."""
    warnings: Sequence[str] = ()
    for_folder: Mapping[str, Any] = field(default_factory=dict)
    """Any `task_names` and `state` that a run's folder should keep."""
    contents: Callable[[], Tree] | None = None
    """Stands for all the data, where `Stream.arrays` has only some of it."""
    metrics: Callable[[Key], Mapping[str, np.ndarray]] = lambda key: {}
    """Figures of its own for each task, in the run with that key."""
    truth: Callable[[Key], Tree] | None = None
    """What an oracle may know of the tasks' laws in the run with that key. It tells no example."""
    certifies_any: Callable[[Any], bool] = lambda seen: False
    """Whether it may certify or test on any of some `SeenExamples`, as far as can be told."""
    history: Callable[[bool], Any] = lambda absorbs: UNKNOWN_DATA
    """The `SeenExamples` of a learner that trains on its bound samples, or not, if it can tell."""
    check: Callable[[Any, str], None] = lambda learner, predictor: None
    """Refuses a learner or predictor that cannot be certified on this stream."""


class Stream(ABC):
    """A sequence of tasks. A subclass sets `tasks` and `spec`, and says how to `draw`."""

    tasks: int
    spec: Spec
    protocol: str = "holdout"
    """`holdout`, `online`, `self` or `paper`."""
    examples: int = 0
    """How many base examples there are, if `draw` gives ids. They lie below this."""
    needs_run_key: bool = False
    """Whether `draw` gets one key in every task and role, and keeps their examples apart itself."""
    outline: Outline = Outline()
    failed_premises: Mapping[int, str] = MappingProxyType({})
    """Faults of the data that ids cannot show, by the number of the premise."""
    derived_from: str | None = None
    """A data set that these examples come from, which pretrained weights may have seen."""
    identity: Mapping[str, Any] = MappingProxyType({})
    """The options that are not at their defaults, by which a folder knows its stream."""
    fingerprint: str | None = None
    """A text that changes with the data."""

    @abstractmethod
    def draw(self, key: Key, task: Array, role: str, arrays: Tree) -> Drawn | None:
        """Pure: the task's examples in a role, or `None` if the stream has no such role.

        Args:
            key: one for this task and role alone, unless the stream `needs_run_key`.
            task: its number, from 0.
            role: `train`, `sample`, `test` or `reserve`.
            arrays: what the method `arrays` gave.
        """

    def arrays(self, needs: Needs | None = None) -> Tree:
        """On the host: the data that `draw` takes, for all draws or at least those in `needs`."""
        return None

    def has_met(self, key: Key, task: Array, learned: Array, other: Drawn, arrays: Tree) -> Array:
        """Pure: which of an `other` task's test examples count, after `learned` of this task's.

        Args:
            key, task, arrays: as for `draw`.
        """
        return other.info.number <= task

    def unmixed(self) -> "Stream":
        """The stream with each task's test examples all its own."""
        return self

    def in_sequence(self) -> "Stream":
        """The stream with bound samples that are i.i.d. in any order, for scoring in blocks."""
        return self

    def for_tuning(self, tasks: int | None = None) -> "Stream":
        """A stream like this one, on other examples, which certifies nothing.

        Args:
            tasks: how many it has. By default, as many as this one.
        """
        if self.outline.tuning and tasks in (None, self.tasks):
            return self
        raise InputError(
            "this stream keeps no examples to tune on. Make another from data that you will not "
            "certify, and declare it: tuning=True, in streams.table or in the stream's Outline."
        )


class Weights(NamedTuple):
    """A model's weights."""

    shared: Tree
    heads: Tree = None
    """Every leaf has a leading axis with one entry per head."""
    frozen: Tree = None
    """All that no gradient changes, such as batch-norm statistics."""


class StartingPoint(NamedTuple):
    """Trained weights, with what they have seen."""

    weights: Weights
    history: tuple[Any, ...]
    """As in `Model`."""
    pretrained_on: str | None


class Layer(NamedTuple):
    """A layer of units, and where their weights are, such as `Dense_0`, or `heads`."""

    activation: str
    """Its name in `Model.activations`, with the units on the last axis."""
    incoming: tuple[str, ...]
    """Each of the arrays under these has an entry for each unit."""
    outgoing: str | tuple[str, ...]
    """The layer, or all the layers, whose kernel reads the units."""


class Additions(NamedTuple):
    """What a method adds to a transformer's pass over a batch."""

    prompt: Any = None
    """(rows, length, width): tokens before the input's."""
    prefix: Any = None
    """(layers, rows, 2, length, width): more keys, and their values, for the first layers."""
    change: Mapping[str, Array] | None = None
    """(depth, width, width) to add to the attention's `query`, `key` or `value` matrices."""


class Encoded(NamedTuple):
    features: Array
    attended: Array
    """(depth, rows, tokens, width): what each layer's attention reads, with zeros for padding."""
    of_prompt: Array
    """(rows, length, width): the outputs at the prompt's tokens."""


class Backbone(NamedTuple):
    """A model's pretrained transformer, which a method may keep frozen and add to."""

    init: Callable[[Spec], Tree]
    """`init(spec) -> weights`"""
    apply: Callable[[Tree, Tree, Additions], Encoded]
    """`apply(weights, x, additions)`"""
    blank: Callable[[Tree], Array]
    """`blank(weights)` is a token that says nothing, such as a grey patch."""
    heads: str = "shared"
    for_training: Callable[[Tree], Tree] | None = None
    """Optional: `for_training(weights)` gives those that training steps use while it is frozen."""


class Model(NamedTuple):
    init: Callable[[Key, Spec], Weights]
    apply: Callable[[Weights, TaskInfo, Tree], Tree]
    """`apply(weights, info, x)` gives a batch's logits, or the numbers that it predicts."""
    apply_squaring: Callable[[Weights, TaskInfo, Tree], Tree] | None = None
    """Optional, for a fast Fisher: `apply`, but its weight gradient is Σ_i (example i's)².

    It is not used for targets at several positions.
    """
    name: str = "model"
    pretrained_on: str | None = None
    """The data that the initial weights have seen, if any. Premise 2 keeps samples out of it."""
    reads_tables: bool = False
    """Whether it takes a table's raw rows, with their missing values and category codes."""
    apply_training: Callable[[Weights, TaskInfo, Tree, Key], tuple[Tree, Tree]] | None = None
    """Optional: `apply_training(weights, info, x, key) -> logits, frozen`, for training steps.

    Dropout draws from `key`, and batch norm returns its moved statistics in the new `frozen`.
    """
    activations: Callable[[Weights, TaskInfo, Tree], Mapping[str, Array]] | None = None
    """Optional: `activations(weights, info, x)` gives each layer's, with a row for each example."""
    options: Options = dict
    layers: Callable[[Weights], Sequence[Layer]] | None = None
    """Optional: `layers(weights)`, for the methods that replace units."""
    own_trees: Callable[[Tree], Sequence[Tree]] | None = None
    """Optional: `own_trees(weights.shared)` gives the forms that the model's framework has for it.

    An optimiser sees the first that its masks fit.
    """
    pretrained: Callable[[], Tree] | None = None
    """Optional: gives large arrays that `init` starts from, and then finds in `spec.pretrained`.

    They reach a compiled program as arguments, and not as constants.
    """
    history: tuple[Any, ...] = ()
    """The `SeenExamples` of its initial weights, or `UNKNOWN_DATA`. No run certifies on those."""
    backbone: Backbone | None = None
    """Optional, for the methods that add prompts or adapters of their own."""
    export: Callable[[Weights, Path], None] | None = None
    """Optional: `export(weights, folder)` saves it for other libraries."""


class Gaussian(NamedTuple):
    """Independent normal weights. `scale` is one standard deviation, or a tree like `mean`."""

    mean: Tree
    scale: Tree


class Prior(NamedTuple):
    """Everything about a predictor that is settled before its bound sample is seen."""

    context: Tree
    """Weights that the sample cannot change. They cost no KL."""
    gaussian: Gaussian | None = None
    """The prior over the other weights; `None` for a fixed predictor."""


class Totals(NamedTuple):
    """A ledger reduced to the four numbers that a bound takes. It can be traced."""

    empirical_risk: Numeric = np.float32(0)
    """The mean over all examples."""
    kl: Numeric = np.float32(0)
    samples: Numeric = np.float32(0)
    """The number of examples in all tasks together."""
    tasks: Numeric = np.float32(0)

    def add(self, samples: Numeric, empirical_risk: Numeric, kl: Numeric = 0.0) -> "Totals":
        """The totals after one more task.

        Args:
            samples, empirical_risk, kl: that task's sample size, mean loss and KL.
        """
        total = self.samples + samples
        risk = (self.samples * self.empirical_risk + samples * empirical_risk) / total
        return Totals(risk, self.kl + kl, total, self.tasks + 1)


Fit: TypeAlias = Callable[
    [Key, Hyper, Tree, TaskInfo, Prior, Batch, Totals], tuple[Tree, Gaussian | None, Metrics]
]


class Learner(NamedTuple):
    """Pure functions that give a prior before they are handed the bound sample.

    The sample reaches predictions only through `z`, which is drawn from the posterior, so the
    KL that the engine measures covers everything that the sample changed.
    """

    hyper: Hyper
    init: Callable[[Key, Hyper, Spec], Tree]
    """`init(key, hyper, spec) -> state`"""
    prepare: Callable[[Key, Hyper, Tree, TaskInfo, Batch], tuple[Tree, Prior, Metrics]]
    """`prepare(key, hyper, state, info, train) -> state, prior, metrics`"""
    fit: Fit | None
    """`fit(key, hyper, state, info, prior, sample, totals) -> state, posterior, metrics`

    With `None` the samples are sealed: the learner never gets them, and its posterior is its prior.
    """
    predict: Callable[[Tree, Tree, TaskInfo, Array], Array]
    """`predict(context, z, info, x) -> outputs`. It never sees the state."""
    predict_latest: Callable[[Tree, TaskInfo, Array], Array]
    """`predict_latest(state, info, x) -> outputs`: the model as it stands, uncertified."""
    name: str = "learner"
    pretrained_on: str | None = None
    options: Options = dict
    tuned_on: tuple[Any, ...] = ()
    """As `Model.history`: what its weights have seen, and what `tune` has shown it."""
    plain: "PlainLearner | None" = None
    """The plain learner that it wraps, which `online` and the diagnostics need."""
    pretrained: Callable[[], Tree] | None = None
    """Its model's."""
    absorbs: bool = True
    """If false, a fixed predictor under `holdout` with training examples skips `fit`."""


class PlainLearner(NamedTuple):
    """A continual-learning method that knows nothing of certificates."""

    model: Model
    hyper: Hyper
    init: Callable[[Key, Hyper, Spec], Tree]
    """`init(key, hyper, spec) -> state`"""
    update: Callable[[Key, Hyper, Tree, TaskInfo, Batch], tuple[Tree, Metrics]]
    """`update(key, hyper, state, info, batch) -> state, metrics`: learns one task."""
    weights: Callable[[Tree], Weights]
    """`weights(state)`"""
    scale: Callable[[Hyper, Tree], Weights | Numeric] | None = None
    """`scale(hyper, state)`: the weights' standard deviation. By default 0.01, as in the paper."""
    name: str = "learner"
    options: Options = dict
    tuned_on: tuple[Any, ...] = ()
    predict_latest: Callable[[Tree, TaskInfo, Array], Array] | None = None
    """`predict_latest(state, info, x)`, if the latest model is more than its `weights`."""
    batch_size: int = 1
    """Under `online`, how many examples are scored, and then learned, at a time."""


class Loss(NamedTuple):
    """A certified loss. `function(outputs, y)` gives one value per example, in [0, `range`].

    A value above the range or not finite counts as `range`, and a negative one as 0.
    """

    function: Callable[[Tree, Tree], Array]
    range: float = 1.0
    name: str = "loss"
    for_classes: "Callable[[int], Loss] | None" = None
    """Optional: gives the loss that a run certifies, where its range depends on the classes."""
