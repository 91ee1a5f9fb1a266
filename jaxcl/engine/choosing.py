"""What it costs to choose hyperparameters after a program has seen its bound samples."""

import dataclasses
import functools
import itertools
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
    "a program was differentiated on these bound samples, and these hyperparameters are not the "
    "ones that it began with. Use jaxcl.tune, which keeps off them, or if that gradient played no "
    "part, make the stream again"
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
        if _differentiated_on(experiment) and not used <= declared:
            experiment = _tuned_on_its_samples(experiment)
        tried = max(len(used), mapped) + (len(declared) if len(declared) > 1 else 0)
        configurations = experiment.settings.configurations // len(self.hypers) * tried
        settings = experiment.settings.replace(configurations=configurations)
        return dataclasses.replace(experiment, settings=settings)


_differentiated: weakref.WeakSet[Declaration] = weakref.WeakSet()


def minding_gradients(experiment: Experiment, hypers: Sequence[Hyper]) -> Experiment:
    """Fails premise 2 if a gradient on the same bound samples may have chosen `hypers`.

    A new array was computed, so it fails. A new Python number was more likely typed, so it warns.
    """
    if experiment.learner.tuned_on:
        return experiment
    is_doubtful = False
    for seen in _differentiated_on(experiment):
        known = _entries(seen.hypers)
        for hyper, name in itertools.product(hypers, seen.hypers[0]):
            if name in hyper and not _entries([{name: hyper[name]}]) <= known:
                if not all(isinstance(leaf, int | float) for leaf in jax.tree.leaves(hyper[name])):
                    return _tuned_on_its_samples(experiment)
                is_doubtful |= seen.experiment.learner.name == experiment.learner.name
    if is_doubtful:
        _log.warning(
            "a program was differentiated on this stream's bound samples. If its gradient "
            "chose these hyperparameters, the certificate is void: use jaxcl.tune."
        )
    return experiment


def _differentiated_on(experiment: Experiment) -> list[Declaration]:
    return [seen for seen in list(_differentiated) if seen.experiment.stream is experiment.stream]


def _tuned_on_its_samples(experiment: Experiment) -> Experiment:
    failed = {2: TUNED_ON_ITS_SAMPLES, **experiment.failed_premises}
    return dataclasses.replace(experiment, failed_premises=failed)


def _entries(hypers: Iterable[Hyper]) -> set[tuple[str, bytes]]:
    """As float32, in which a Python number equals the array that it became.

    Those that were traced are left out: their values are unknown, and gone with their trace.
    """
    return {
        (name, b"".join(np.asarray(leaf, np.float32).tobytes() for leaf in leaves))
        for hyper in hypers
        for name, leaves in zip(hyper, map(jax.tree.leaves, hyper.values()), strict=True)
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    }


def _distinct(hypers: Iterable[Hyper]) -> set[frozenset[tuple[str, bytes]]]:
    return {frozenset(_entries([hyper])) for hyper in hypers}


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
