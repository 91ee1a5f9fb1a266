"""What it costs to choose hyperparameters after a program has seen its bound samples."""

import dataclasses
import functools
import logging
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from jaxcl.engine.driver import Callback
from jaxcl.engine.experiment import Experiment
from jaxcl.types import Hyper, Tree

TUNED_ON_ITS_SAMPLES = (
    "the program was differentiated on these bound samples, and then run with other "
    "hyperparameters than its own. Use jaxcl.tune, which keeps off them"
)

_log = logging.getLogger(__name__)


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Declaration:
    """All of a program but its arrays. It is hashed by identity, so that `jit` can key on it."""

    experiment: Experiment
    hypers: Sequence[Hyper]
    """The combinations that δ is already shared among."""
    callback: Callback | None

    def paying_for(self, hypers: Iterable[Hyper], mapped: int) -> Experiment:
        """The experiment, with δ shared among `hypers`, or the `mapped` that they came from."""
        experiment, used, declared = self.experiment, _distinct(hypers), _distinct(self.hypers)
        if used <= declared and mapped <= len(self.hypers):
            return experiment
        is_tuned = self in _differentiated and not used <= declared
        failed = {2: TUNED_ON_ITS_SAMPLES} if is_tuned else {}
        tried = max(len(used), mapped) + (len(declared) if len(declared) > 1 else 0)
        configurations = experiment.settings.configurations // len(self.hypers) * tried
        return dataclasses.replace(
            experiment,
            settings=experiment.settings.replace(configurations=configurations),
            failed_premises=failed | dict(experiment.failed_premises),
        )


_differentiated: weakref.WeakSet[Declaration] = weakref.WeakSet()


def warn_of_gradients(experiment: Experiment, hypers: Sequence[Hyper]) -> None:
    """Whether a gradient of another program chose these values, only the user can know."""
    if experiment.learner.tuned_on:
        return
    for seen in list(_differentiated):
        before = seen.experiment
        is_alike = before.stream is experiment.stream and before is not experiment
        is_alike &= before.learner.name == experiment.learner.name
        if is_alike and not _distinct(hypers) <= _distinct(seen.hypers):
            _log.warning(
                "a program was differentiated on this stream's bound samples. If its gradient "
                "chose these hyperparameters, the certificate is void: use jaxcl.tune."
            )
            return


def _distinct(hypers: Iterable[Hyper]) -> set[bytes]:
    """As float32, in which a Python number equals the array that it became."""
    return {
        b"".join(np.asarray(leaf, np.float32).tobytes() for leaf in jax.tree.leaves(dict(hyper)))
        for hyper in hypers
    }


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def noting_derivatives(declaration: Declaration, value: jax.Array) -> jax.Array:
    return value


@noting_derivatives.defjvp
def _note(declaration: Declaration, primals: Tree, tangents: Tree) -> Tree:
    _differentiated.add(declaration)
    return primals[0], tangents[0]


@jax.custom_batching.custom_vmap
def times_mapped(count: jax.Array, hyper: Hyper) -> jax.Array:
    """`count`, times the size of each `vmap` over `hyper`. A slice of the batch still tells it."""
    return count


@times_mapped.def_vmap
def _count(size: int, batched: Tree, count: jax.Array, hyper: Hyper) -> tuple[jax.Array, bool]:
    varies = any(jax.tree.leaves(batched[1]))
    return times_mapped(count * (size if varies else 1), hyper), batched[0]
