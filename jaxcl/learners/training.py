"""Minibatch gradient descent, as every gradient-based learner uses it."""

import copy
import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxcl import prng
from jaxcl.data.dataset import Dataset
from jaxcl.data.history import SeenExamples
from jaxcl.errors import InputError, require_count
from jaxcl.learners.augmentation import augmented, require_movable
from jaxcl.learners.averaging import head_start, with_leads, without_leads
from jaxcl.learners.loops import repeat
from jaxcl.learners.minibatches import (
    count_minibatches,
    fold_minibatches,
    masked_mean,
    shuffled_rows,
)
from jaxcl.learners.optimizers import for_plain_parameters, propose, widened
from jaxcl.learners.own_tree import on_own_tree
from jaxcl.learners.per_weight import is_zero, require_positive_weights, shaped_like, times
from jaxcl.models.heads import in_training
from jaxcl.models.pytrees import nodes_of, typed_like
from jaxcl.options import checked
from jaxcl.outputs import for_each_example, has_label, training_loss, without_missing_slopes
from jaxcl.types import (
    UNKNOWN_DATA,
    Batch,
    Hyper,
    Key,
    Model,
    Numeric,
    Spec,
    StartingPoint,
    TaskInfo,
    Tree,
    Weights,
)

DEFAULT_RATE = 1e-3
MAX_STEPS = 2**30
"""Epochs and steps are counted in 32 bits."""
STEPS_KEPT = 256
"""A gradient keeps the weights of each step of a task, or beyond this many, of one epoch."""
KEY_USES = ("augmentation", "dropout", "before_task", "loss", "penalty", "gradients", "after_step")

_log = logging.getLogger(__name__)


@runtime_checkable
class Trained(Protocol):
    """A run, or a saved model."""

    def starting_point(self) -> StartingPoint: ...


class Descent(NamedTuple):
    parameters: Tree
    """Those to evaluate, which a schedule-free optimiser does not take its gradients at."""
    optimizer_state: optax.OptState
    loss: Numeric = 0.0
    """The mean training loss over the last epoch, without any penalty."""
    tracked: Tree = None


class Progress(NamedTuple):
    """Where a step stands in its task."""

    step: Numeric
    steps: Numeric
    rows: Numeric
    """The task's examples."""


def key_for(use: str, key: Key) -> Key:
    """A key that is apart from those that `split` and small counts derive from `key`."""
    return prng.fold_in(key, 2**31 - 1 - KEY_USES.index(use))


@dataclass(frozen=True, kw_only=True)
class Training:
    """The options that every gradient-based learner takes."""

    learning_rate: Numeric | Weights = DEFAULT_RATE
    """The optimiser's step size.

    A `Weights` gives each layer, or each weight, its own. So it does for `weight_decay`.
    """
    epochs: int = 1
    """Passes over each task. Under `online`, steps on each minibatch of the one pass."""
    min_steps: int = 0
    """A task too small for this many steps gets more epochs."""
    batch_size: int = 128
    """Examples in each step."""
    optimizer: optax.GradientTransformation | Callable[..., optax.GradientTransformation] = (
        optax.adam
    )
    """One of optax's optimisers.

    It is ready-made, or a function from the learning rate to one, which can be swept.
    """
    weight_decay: Numeric | Weights = 0.0
    """Each step also shrinks the weights by this times the learning rate, as in AdamW."""
    anneal: bool = False
    """Shrinks the steps linearly to zero over each task."""
    reset_optimizer: bool = False
    """Starts each task with a fresh optimiser state."""
    surrogate: Callable[[Tree, Tree], Tree] = training_loss
    """The training loss of each example, or of each target, from outputs and targets.

    By default it is the cross-entropy for classes, and the squared error for numbers.
    """
    crop: int = 0
    """At every step, pads each image with this many zeros and crops it back at a random place."""
    flip: bool = False
    """At every step, mirrors each image from left to right with chance 1/2."""
    augment: Callable[[Key, Tree], Tree] | None = None
    """`augment(key, x)` changes each step's inputs. Pixels come as floats in [0, 1]."""
    initial_weights: Weights | Trained | None = None
    """Where every seed starts: a run, a saved model, or `Weights` with one head.

    It is a hyperparameter, so it can be tuned. A run knows which examples it saw. Other weights
    are certified only with `trained_on`.
    """
    trained_on: Any = None
    """What `initial_weights` have seen: a `Dataset`, which is checked, or words like `nothing`."""

    own_trees: ClassVar[Any] = None
    """The model's, which `for_model` sets. It is no option."""

    def __post_init__(self) -> None:
        if callable(self.learning_rate):
            raise InputError(
                "give a schedule inside the optimizer: optimizer=optax.adam(schedule)."
            )
        require_positive_weights("learning_rate", self.learning_rate)
        is_default = isinstance(self.learning_rate, float) and self.learning_rate == DEFAULT_RATE
        if not (is_default or callable(self.optimizer)):
            _log.warning(
                "learning_rate is ignored, since a ready-made optimizer has its own. Give the "
                "optimizer as a function, such as optimizer=optax.adam."
            )
        require_positive_weights("weight_decay", self.weight_decay, or_zero=True)
        if not is_zero(self.weight_decay) and not callable(self.optimizer):
            raise InputError("a ready-made optimizer must bring its own weight decay.")
        require_count("batch_size", self.batch_size)
        for name, least in {"epochs": 1, "min_steps": 0, "crop": 0}.items():
            require_count(name, getattr(self, name), least, MAX_STEPS)
        if not (self.augment is None or callable(self.augment)):
            raise InputError("augment must be a function of a key and a batch of inputs.")
        if not isinstance(self.initial_weights, Weights | Trained | None):
            raise InputError(
                "initial_weights must be a run, a saved model, or a Weights, as "
                "program.initial_weights() is."
            )
        if self.trained_on is not None:
            if self.initial_weights is None:
                raise InputError("trained_on tells of initial_weights: give those too.")
            if not isinstance(self.trained_on, Dataset | str) or self.trained_on == "":
                raise InputError('trained_on must be a Dataset, or words such as "nothing".')

    @functools.cached_property
    def _start(self) -> StartingPoint | None:
        if isinstance(given := self.initial_weights, Weights):
            return StartingPoint(given, (UNKNOWN_DATA,), None)
        return None if given is None else given.starting_point()

    @property
    def hyper(self) -> Hyper:
        names = ["learning_rate", "weight_decay"] if callable(self.optimizer) else []
        start = {"initial_weights": self._start.weights} if self._start else {}
        return {name: getattr(self, name) for name in names} | start

    def first_weights(self, model: Model, key: Key, hyper: Hyper, spec: Spec) -> Weights:
        """The model's own initial weights, unless `initial_weights` replaces them."""
        if self.crop or self.flip:
            require_movable(spec, "crop" if self.crop else "flip")
        drawn = model.init(key, spec)
        if self.initial_weights is None:
            return drawn
        given = shaped_like(hyper["initial_weights"], drawn._replace(frozen=None))
        return given._replace(frozen=drawn.frozen)

    def declaring(self, model: Model) -> Model:
        """The model, with what any weights of the user's have seen."""
        if self._start is None:
            return model
        _, history, pretrained_on = self._start
        if (words := self.trained_on) is None:
            words = UNKNOWN_DATA if UNKNOWN_DATA in history else "an earlier run's examples"
        else:
            history = tuple(each for each in history if each != UNKNOWN_DATA)
        if isinstance(words, Dataset):
            history, words = (*history, SeenExamples.of(words, np.arange(len(words)))), words.name
        # Its frozen weights are still the model's own.
        seen = dict.fromkeys(filter(None, [model.pretrained_on, pretrained_on, words]))
        return model._replace(pretrained_on=" and on ".join(seen), history=model.history + history)

    def for_model(self, model: Model) -> "Training":
        """These options, with an optimiser that sees the parameters as the model's maker does."""
        object.__setattr__(bound := copy.copy(self), "own_trees", model.own_trees)
        return bound

    def transformation(self, hyper: Hyper) -> optax.GradientTransformation:
        optimizer, rate = self.optimizer, DEFAULT_RATE
        if callable(optimizer):
            # `Step` multiplies by the layers' rates.
            rate = 1.0 if isinstance(hyper["learning_rate"], Weights) else hyper["learning_rate"]
            try:
                optimizer = optimizer(rate)
            except TypeError as error:
                raise InputError(
                    f"the optimizer takes more than a learning rate ({error}). Give it ready-made."
                ) from error
        return on_own_tree(for_plain_parameters(optimizer), self.own_trees, optax.adam(rate))

    def start(self, hyper: Hyper, parameters: Tree) -> optax.OptState:
        parameters = widened(parameters)
        return with_leads(self.transformation(hyper).init(parameters), parameters)

    def augmented(self, key: Key, x: Tree) -> Tree:
        """The inputs as a step with this key trains on them."""
        if not (self.crop or self.flip or self.augment):
            return x
        return augmented(key_for("augmentation", key), x, self.crop, self.flip, self.augment)

    def example_losses(self, outputs: Tree, y: Tree) -> jax.Array:
        """Each example's training loss."""
        return for_each_example(self.surrogate(without_missing_slopes(outputs, y), y), y)

    def mean_loss(self, outputs: Tree, y: Tree, mask: Numeric = True) -> jax.Array:
        """The mean training loss of the examples that are in `mask` and have a target."""
        return masked_mean(self.example_losses(outputs, y), mask & has_label(y))

    def task_loss(
        self, model: Model, frozen: Tree, info: TaskInfo
    ) -> Callable[[Weights, Key, Batch], jax.Array]:
        """The mean surrogate loss as at test time, as a function of the trainable weights."""

        def loss(weights: Weights, key: Key, minibatch: Batch) -> jax.Array:
            outputs = model.apply(weights._replace(frozen=frozen), info, minibatch.x)
            return self.mean_loss(outputs, minibatch.y, minibatch.mask)

        return loss

    def minimise(
        self,
        key: Key,
        hyper: Hyper,
        start: Descent,
        batch: Batch,
        loss: Callable[[Tree, Key, Batch], jax.Array],
        penalty: Callable[[Tree], jax.Array] | None = None,
        track: Callable[[Tree, Tree, Tree], Tree] | None = None,
    ) -> Descent:
        """Descends `loss(parameters, key, minibatch) + penalty(parameters)`, with augmentation.

        `track(tracked, gradient, update)` sees each step, with the gradient of the loss alone.
        """

        def take(step: Step) -> Descent:
            some, tracked = step.augmented(), step.descent.tracked
            descent, *seen = step.down(lambda at: (loss(at, step.key, some), tracked), penalty)
            return descent._replace(tracked=track(tracked, *seen)) if track else descent

        return self.descend(key, hyper, start, batch, take)

    def descend(
        self,
        key: Key,
        hyper: Hyper,
        start: Descent,
        batch: Batch,
        take: Callable[["Step"], Descent],
        full_minibatches: bool = False,
        often_empty: bool = False,
    ) -> Descent:
        """Calls `take(step)` for each of every epoch's minibatches.

        Batch statistics need `full_minibatches`, which have `batch_size` rows however few the task
        has, so that padding changes nothing. With `often_empty`, a batch that is all padding is not
        even shuffled.
        """
        start = self.at_new_task(hyper, start)
        size = self.batch_size if full_minibatches else min(self.batch_size, len(batch.mask))
        rows = batch.mask.sum()
        steps = count_minibatches(rows, size)
        epochs = self.count_epochs(steps)
        if often_empty:
            epochs = jnp.where(rows > 0, epochs, 0)

        def epoch(number: jax.Array, descent: Descent) -> Descent:
            order_key, step_key = prng.split(prng.fold_in(key, number))

            def on_minibatch(index: jax.Array, descent: Descent, minibatch: Batch) -> Descent:
                progress = Progress(number * steps + index, epochs * steps, rows)
                own_key = prng.fold_in(step_key, index)
                return take(Step(self, hyper, progress, descent, own_key, minibatch))

            order = shuffled_rows(order_key, batch.mask)
            descent = descent._replace(loss=jnp.zeros(()))
            return fold_minibatches(on_minibatch, descent, batch, order, rows, size)

        most = max(self.epochs, self.min_steps)
        is_long = most > 1 and most * count_minibatches(len(batch.mask), size) > STEPS_KEPT
        return repeat(epochs, most, epoch, start, checkpoint=is_long, skip=True)

    def at_new_task(self, hyper: Hyper, descent: Descent) -> Descent:
        if self.reset_optimizer:
            descent = descent._replace(optimizer_state=self.start(hyper, descent.parameters))
        return descent._replace(loss=jnp.zeros(()))

    def count_epochs(self, steps: Numeric) -> Numeric:
        """For a task of so many minibatches."""
        if not self.min_steps:
            return self.epochs
        return jnp.maximum(self.epochs, -(-self.min_steps // jnp.maximum(steps, 1)))


Training.__init__ = checked()(Training.__init__)  # type: ignore[method-assign]


class Step(NamedTuple):
    """A step that is about to be taken. All gradient-based learners take theirs through `down`."""

    training: Training
    hyper: Hyper
    progress: Progress
    descent: Descent
    key: Key
    minibatch: Batch

    def augmented(self) -> Batch:
        return self.minibatch._replace(x=self.training.augmented(self.key, self.minibatch.x))

    def network_loss(
        self, model: Model, weights: Weights, info: TaskInfo, key: Key, some: Batch
    ) -> tuple[jax.Array, Tree]:
        """The loss in training mode, and the new frozen weights. The descent tracks those."""
        frozen = self.descent.tracked
        outputs, moved = in_training(model, weights._replace(frozen=frozen), info, some.x, key)
        return self.training.mean_loss(outputs, some.y, some.mask), typed_like(moved, frozen)

    def down(
        self,
        loss: Callable[[Tree], tuple[jax.Array, Tree]],
        penalty: Callable[[Tree], jax.Array] | None = None,
        change: Callable[[Tree, Tree, Tree, Tree], Tree] | None = None,
    ) -> tuple[Descent, Tree, Tree]:
        """The descent after the step, the loss's gradient, and what the parameters have gained.

        Args:
            loss: `loss(parameters)` gives the minibatch's, and what the descent tracks next.
            penalty: is descended too.
            change: `change(whole, parameters, gradient, tracked)` replaces the `whole` gradient.
        """
        parameters, before, total, _ = self.descent
        point = self._training_point()
        (value, tracked), gradient = jax.value_and_grad(loss, has_aux=True)(point)
        whole = optax.tree.add(gradient, jax.grad(penalty)(point)) if penalty else gradient
        whole = change(whole, point, gradient, tracked) if change else whole

        def objective(tried: Tree) -> jax.Array:
            return loss(tried)[0] + (penalty(tried) if penalty else 0)

        optimizer, state = self.training.transformation(self.hyper), without_leads(before, point)
        update, state = propose(optimizer, whole, state, point, value, objective)
        state = with_leads(state, optax.tree.add(point, update))
        if (ahead := head_start(state, update)) is not None:
            gained = optax.tree.sub(ahead, head_start(before, update))
            update = typed_like(optax.tree.sub(update, gained), update)
        update = self._at_its_rates(update, parameters, bool(nodes_of(optax.MaskedState, state)))
        if self.training.anneal:
            done = self.progress.step / jnp.maximum(self.progress.steps, 1)
            update = optax.tree.scale(1 - done, update)
        share = value * self.minibatch.mask.sum() / jnp.maximum(self.progress.rows, 1)
        total += share.astype(total.dtype)
        after = Descent(optax.apply_updates(parameters, update), state, total, tracked)
        return after, gradient, update

    def _training_point(self) -> Tree:
        """Where the optimiser wants its gradient."""
        parameters, state, _, _ = self.descent
        if (ahead := head_start(state, parameters)) is None:
            return parameters
        if isinstance(rate := self.hyper.get("learning_rate"), Weights):
            ahead = times(rate, ahead)
        return optax.apply_updates(parameters, ahead)

    def _at_its_rates(self, update: Tree, parameters: Tree, has_masks: bool) -> Tree:
        """The optimiser's update, with each layer's rate and the weight decay."""
        if not callable(self.training.optimizer):
            return update
        rate = self.hyper["learning_rate"]
        decay = self.hyper.get("weight_decay", self.training.weight_decay)
        if has_masks:
            # An array that the optimiser holds still does not decay either.
            parameters = jax.tree.map(lambda leaf, move: leaf * move.any(), parameters, update)
        if isinstance(rate, Weights):
            return times(rate, optax.tree.sub(update, times(decay, parameters)))
        shrinkage = times(jax.tree.map(lambda each: -each * rate, decay), parameters)
        return optax.tree.add(update, typed_like(shrinkage, update))
