"""The tuples and protocols that the packages share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from jaxcl.options import Factory, Options

# Certifying a ledger needs these types, and should not wait for JAX.
if TYPE_CHECKING:
    from jax import Array
else:
    Array = Any

__all__ = [
    "Batch",
    "Gaussian",
    "Layer",
    "Learner",
    "Loss",
    "Model",
    "PlainLearner",
    "Plan",
    "Prior",
    "Spec",
    "Stream",
    "Task",
    "TaskInfo",
    "Totals",
    "Weights",
    "Windows",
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
        """A batch of zeros, all masked out, which shows the shapes."""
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


class MixedTask(NamedTuple):
    """A `Task` whose bound and test examples come from several tasks. Each has its own info."""

    info: TaskInfo
    train: Batch
    sample: Batch
    test: Batch
    sample_info: TaskInfo
    test_info: TaskInfo


class Plan(NamedTuple):
    """The ids of the base examples in each role, with one row per task.

    Rows are filled up with `PADDING`. `extras` holds whatever else the stream needs to build
    the tasks, also with one row per task.
    """

    train: Numeric
    sample: Numeric
    test: Numeric
    extras: Tree = None
    reserve: Numeric | None = None
    """Examples that influence nothing, kept to certify the final model."""


class Stream(Protocol):
    """A sequence of tasks that knows which base examples each task uses.

    It may also have a `fingerprint`, a text that changes with its data, and, over a table,
    `windows`.
    """

    def __hash__(self) -> int:
        """Compiled programs are cached by stream. The default, by identity, will do."""

    @property
    def spec(self) -> Spec: ...

    @property
    def protocol(self) -> str:
        """`holdout`, `online`, `self` or `paper`."""

    @property
    def tasks(self) -> int:
        """How many tasks it has."""

    @property
    def examples(self) -> int:
        """How many base examples there are. Ids lie below this."""

    @property
    def failed_premises(self) -> Mapping[int, str]:
        """Faults of the data that ids cannot show, by the number of the premise."""

    @property
    def derived_from(self) -> str | None:
        """A data set that these examples come from, which pretrained weights may have seen."""

    def plan(self, key: Key, start: int, stop: int) -> Plan:
        """On the host: the ids for tasks `start` to `stop`, whatever other tasks are asked for."""

    def load(self, plan: Plan) -> tuple[Tree, Plan]:
        """On the host: the arrays that `plan` needs, and the plan as positions in those arrays.

        The plan's leading axes are (runs, tasks).
        """

    def task(self, key: Key, number: Array, arrays: Tree, plan: Plan) -> Task | MixedTask:
        """Traced: builds one task from its row of the loaded plan."""


class Weights(NamedTuple):
    """A model's weights."""

    shared: Tree
    heads: Tree = None
    """Every leaf has a leading axis with one entry per head."""
    frozen: Tree = None
    """All that no gradient changes, such as batch-norm statistics."""


class Layer(NamedTuple):
    """A layer of units, and where their weights are, such as `Dense_0`, or `heads`."""

    activation: str
    """Its name in `Model.activations`, with the units on the last axis."""
    incoming: tuple[str, ...]
    """Each of the arrays under these has an entry for each unit."""
    outgoing: str | tuple[str, ...]
    """The layer, or all the layers, whose kernel reads the units."""


class Model(NamedTuple):
    init: Callable[[Key, Spec], Weights]
    apply: Callable[[Weights, TaskInfo, Array], Array]
    """`apply(weights, info, x)` gives the logits of a batch."""
    apply_squaring: Callable[[Weights, TaskInfo, Array], Array] | None = None
    """Optional, for a fast Fisher: `apply`, but its weight gradient is Σ_i (example i's)²."""
    name: str = "model"
    pretrained_on: str | None = None
    """The data that the initial weights have seen, if any. Premise 2 keeps samples out of it."""
    reads_tables: bool = False
    """Whether it takes a table's raw rows, with their missing values and category codes."""
    apply_training: Callable[[Weights, TaskInfo, Array, Key], tuple[Array, Tree]] | None = None
    """Optional: `apply_training(weights, info, x, key) -> logits, frozen`, for training steps.

    Dropout draws from `key`, and batch norm returns its moved statistics in the new `frozen`.
    """
    activations: Callable[[Weights, TaskInfo, Array], Mapping[str, Array]] | None = None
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
        """The totals after one more task."""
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
    fit: Fit
    """`fit(key, hyper, state, info, prior, sample, totals) -> state, posterior, metrics`"""
    predict: Callable[[Tree, Tree, TaskInfo, Array], Array]
    """`predict(context, z, info, x) -> outputs`. It never sees the state."""
    predict_latest: Callable[[Tree, TaskInfo, Array], Array]
    """`predict_latest(state, info, x) -> outputs`: the model as it stands, uncertified."""
    name: str = "learner"
    pretrained_on: str | None = None
    options: Options = dict
    tuned_on: tuple[Any, ...] = ()
    """The examples that `tune` has shown it. No run may certify it on those."""
    plain: "PlainLearner | None" = None
    """The plain learner that it wraps, which `online` and the diagnostics need."""
    pretrained: Callable[[], Tree] | None = None
    """Its model's."""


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

    function: Callable[[Array, Array], Array]
    range: float = 1.0
    name: str = "loss"


class Windows(NamedTuple):
    """A stream's tasks, where each is a window of a table's rows."""

    sizes: np.ndarray
    """The rows in each."""
    labelled: int | None
    """How many random rows of each form its sample. `None`: all do, and must be i.i.d."""
    loss: Loss | None = None
    """The loss that the labels call for, if not 0-1."""

    @property
    def samples(self) -> np.ndarray:
        return self.sizes if self.labelled is None else np.minimum(self.sizes, self.labelled)
