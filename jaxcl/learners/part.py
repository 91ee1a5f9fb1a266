"""A part of a continual-learning method, and what it sees."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import jax

from jaxcl import prng
from jaxcl.errors import InputError
from jaxcl.learners.training import Training
from jaxcl.options import Options, recorded
from jaxcl.types import Batch, Hyper, Key, Model, Spec, TaskInfo, Tree, Weights

FLAGS = ("every_head", "all_outputs", "whole_task", "counts_tasks")
REPLACEABLE = ("weights", "frozen", "optimizer_state")
"""What one part of a chain hands to the next."""


class Examples(NamedTuple):
    """Examples that may come from several tasks. Every leaf has a row for each."""

    x: Tree
    y: Tree
    info: TaskInfo
    extra: Tree = None
    """Whatever was kept beside each example."""


@dataclass(frozen=True, kw_only=True)
class Now:
    """A moment in training, as one part sees it."""

    model: Model
    training: Training
    key: Key
    """This call's own."""
    hyper: Hyper
    """The hyperparameters, by name."""
    info: TaskInfo
    """The task's `number` from 0, its `head`, and the mask of its `classes`."""
    batch: Batch
    """The minibatch in a step, and otherwise the task's examples. It is not augmented."""
    weights: Weights
    """Those being trained. Unless a part asks for `every_head`, they have the task's head alone."""
    frozen: Tree
    """The weights that no gradient changes."""
    memory: Tree = None
    """The part's own. Any `Weights` in it have the same heads as `weights`."""
    step_inputs: Tree = None
    """In a step: the minibatch's inputs as they were augmented, which gave `step_outputs`."""
    step_outputs: Tree = None
    replayed: Any = None
    """In a step: the `Examples` that the part's `replay` gave."""
    replayed_outputs: Any = None
    """The model's outputs on those."""
    gradient: Weights | None = None
    """In `gradients` and `after_step`: the gradient of the loss, without any penalty."""
    update: Weights | None = None
    """In `after_step`: what the optimiser has just added to the weights."""
    origins: TaskInfo | None = None
    """In a step on a part's `examples`: the task of each row of `batch`."""
    spec: Spec | None = None
    """In `init`: the stream's shapes and capacities."""
    step_weights: Weights | None = None
    """In `after_step`: the weights before the update."""
    optimizer_state: Tree = None
    """In `after_step`, which may replace it."""

    def replace(self, **changes: Any) -> "Now":
        return dataclasses.replace(self, **changes)

    @property
    def batch_info(self) -> TaskInfo:
        return self.info if self.origins is None else self.origins

    @property
    def outputs(self) -> Tree:
        """The outputs for `batch`: in a step, those that it trains on."""
        return self.predict(self.batch.x) if self.step_outputs is None else self.step_outputs

    @property
    def activations(self) -> Mapping[str, jax.Array]:
        """Each layer's on `batch`, as at test time. In `after_step`, from before the update."""
        if self.model.activations is None:
            raise InputError(f"the model {self.model.name!r} gives no activations.")
        weights = self.weights if self.step_weights is None else self.step_weights
        weights = weights._replace(frozen=self.frozen)
        return self.model.activations(weights, self.batch_info, self.batch.x)

    def predict(
        self, x: Tree, info: TaskInfo | None = None, weights: Weights | None = None
    ) -> Tree:
        """Outputs as at test time, by default for this task and with these weights.

        Args:
            x: a batch of inputs.
            info: the task that they belong to.
            weights: others than those being trained.
        """
        weights = (self.weights if weights is None else weights)._replace(frozen=self.frozen)
        return self.model.apply(weights, self.info if info is None else info, x)


class Part(NamedTuple):
    """Pure functions of a `Now`, all optional, in the order in which training calls them.

    Those that return a `Now` may replace its `weights`, `frozen` and `memory`. Memory must have
    one shape from task to task, and one from step to step; `before_task` and `after_task` may
    convert between the two.
    """

    name: str = "part"
    hyper: Hyper = MappingProxyType({})
    """Numbers that `sweep` can vary. They come back in `now.hyper`."""
    init: Callable[[Now], Tree] | None = None
    """`init(now) -> memory`. Its batch is one row of padding, which shows the shapes."""
    before_task: Callable[[Now], Now] | None = None
    replay: Callable[[Now], Examples] | None = None
    """`replay(now) -> examples` to augment and pass through the network with the minibatch."""
    loss: Callable[[Now, jax.Array], jax.Array] | None = None
    """`loss(now, loss) -> loss`: changes the minibatch's mean loss."""
    penalty: Callable[[Now], jax.Array] | None = None
    """Is added to the objective, but not to `train_loss` or `now.gradient`."""
    gradients: Callable[[Now, Weights], Weights] | None = None
    """`gradients(now, gradients) -> gradients`: changes what the optimiser is given."""
    after_step: Callable[[Now], Now] | None = None
    after_task: Callable[[Now], Now] | None = None
    every_head: bool = False
    """Trains all tasks' heads, as a part must if it predicts examples of other tasks."""
    options: Options = dict
    all_outputs: bool = False
    """Lifts the task's mask of classes while it is learned."""
    examples: Callable[[Now], tuple[Examples, jax.Array]] | None = None
    """`examples(now) -> examples, mask`, after `before_task`: these replace the task's own."""
    whole_task: bool = False
    """Its `before_task` needs all of the task's examples, so it cannot learn online."""
    counts_tasks: bool = False
    """It needs the task's number, so it cannot do without boundaries."""
    evaluated: Callable[[Weights, Tree], Weights] | None = None
    """`evaluated(weights, memory) -> weights`: those that are scored, and that predict."""
    extend: Callable[[Model], Model] | None = None
    """`extend(model) -> model`: the network to train, where the method adds weights of its own."""


@recorded()
def unmasked() -> Part:
    """Trains over all outputs, as if the task could predict any class. Predictions stay masked."""
    return Part("unmasked", all_outputs=True)


@recorded()
def chain(*parts: Part) -> Part:
    """Parts as one, which calls them in order. Each keeps a memory of its own.

    A hyperparameter that several parts have gets each part's name in front, as in `ewc_strength`.
    """
    for part in parts:
        if not isinstance(part, Part):
            raise InputError(f"expected a Part, such as parts.rehearse(), not {part!r:.60}.")
    if len(parts) < 2:
        return parts[0] if parts else Part("sgd")
    names = _hyper_names(parts)
    if len(choosers := [place for place, part in enumerate(parts) if part.examples]) > 1:
        raise InputError("only one part can choose the examples to train on: drop the others.")
    if len(extensions := [part.extend for part in parts if part.extend]) > 1:
        raise InputError("only one part can add weights to the model: drop the others.")

    def own(now: Now, place: int) -> Now:
        held = {name: getattr(now, name) for name in ("memory", "replayed", "replayed_outputs")}
        return now.replace(
            key=prng.fold_in(now.key, place),
            hyper={**now.hyper, **{name: now.hyper[outer] for name, outer in names[place].items()}},
            **{name: value and value[place] for name, value in held.items()},
        )

    def each(hook: str) -> Callable[[Now], tuple[Tree, ...]]:
        hooks = [getattr(part, hook) for part in parts]
        return lambda now: tuple(call and call(own(now, place)) for place, call in enumerate(hooks))

    def on_value(hook: str) -> Callable[[Now, Tree], Tree]:
        def through_all(now: Now, value: Tree) -> Tree:
            for place, part in enumerate(parts):
                if call := getattr(part, hook):
                    value = call(own(now, place), value)
            return value

        return through_all

    def on_state(hook: str) -> Callable[[Now], Now]:
        def through_all(now: Now) -> Now:
            for place, part in enumerate(parts):
                if getattr(part, hook):
                    after = changed_by(part, hook, own(now, place))
                    memory = (*now.memory[:place], after.memory, *now.memory[place + 1 :])
                    changed = {name: getattr(after, name) for name in REPLACEABLE}
                    now = now.replace(**changed, memory=memory)
            return now

        return through_all

    def evaluated(weights: Weights, memory: Tree) -> Weights:
        for part, own in zip(parts, memory, strict=True):
            weights = to_evaluate(part, weights, own)
        return weights

    hooks: dict[str, Any] = {
        "evaluated": evaluated,
        "extend": lambda model: extensions[0](model),
        "replay": each("replay"),
        "examples": lambda now: each("examples")(now)[choosers[0]],
        "penalty": lambda now: sum(jax.tree.leaves(each("penalty")(now))),
        **{hook: on_value(hook) for hook in ("loss", "gradients")},
        **{hook: on_state(hook) for hook in ("before_task", "after_step", "after_task")},
    }
    hooks |= dict.fromkeys(FLAGS, True)
    return Part(
        "+".join(part.name for part in parts),
        {
            names[i][name]: value
            for i, part in enumerate(parts)
            for name, value in part.hyper.items()
        },
        each("init"),
        **{hook: call for hook, call in hooks.items() if any(getattr(p, hook) for p in parts)},
    )


def to_evaluate(part: Part, weights: Weights, memory: Tree) -> Weights:
    return weights if part.evaluated is None else part.evaluated(weights, memory)


def changed_by(part: Part, hook: str, now: Now) -> Now:
    call = getattr(part, hook)
    if not isinstance(after := now if call is None else call(now), Now):
        raise InputError(
            f"{hook} of the part {part.name!r} must return a Now, such as now.replace(memory=...)."
        )
    return after


def _hyper_names(parts: Sequence[Part]) -> list[dict[str, str]]:
    """For each part, the name that each of its hyperparameters has in the chain."""
    uses = Counter(name for part in parts for name in part.hyper)
    names = [
        {name: f"{part.name}_{name}" if uses[name] > 1 else name for name in part.hyper}
        for part in parts
    ]
    outer = Counter(name for each in names for name in each.values())
    if twice := [name for name, count in outer.items() if count > 1]:
        raise InputError(
            f"two parts have the hyperparameter {twice[0]!r}. Rename one of the parts, with "
            "part._replace(name=...)."
        )
    return names
