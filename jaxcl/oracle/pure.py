"""An oracle experiment as one pure function of its hyperparameters and a key."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.errors import InputError, RunError, require_choice, require_count
from jaxcl.oracle.experiment import Outcome, draw_problem, learn, make_model, result_of, score
from jaxcl.oracle.gibbs import conditioning_message
from jaxcl.oracle.risk import true_risk
from jaxcl.oracle.samplers import divergence_message, has_diverged
from jaxcl.oracle.settings import OracleSettings, all_hyper, applies, with_hyper
from jaxcl.oracle.sizes import require_room
from jaxcl.oracle.tracing import is_traced
from jaxcl.prng import fast_key, philox

Hyper = Mapping[str, Any]


class OracleTrace(NamedTuple):
    """What one key gave, as JAX arrays.

    Attributes:
      cumulative_loss: CuL / T after the last task.
      diverged: Whether the chain diverged, or the posterior was too ill-conditioned for its
        precision. The losses then mean nothing, even where they are finite.
      curves: As in `OracleResult`.
      constants: As in `OracleResult`.
      record: What `finish` computes the result from.
    """

    cumulative_loss: jax.Array
    diverged: jax.Array
    curves: dict[str, jax.Array]
    constants: dict[str, jax.Array]
    record: "_Record"


class _Record(NamedTuple):
    hyper: Hyper
    words: Any  # of the key
    outcome: Outcome
    failed: Any  # for each task


@partial(jax.tree_util.register_dataclass, data_fields=["hyper"], meta_fields=["_fixed"])
@dataclasses.dataclass(frozen=True, eq=False)
class OracleProgram:
    """An experiment, as a pytree. `program(program.hyper, key)` is pure, and gives a trace.

    Attributes:
      hyper: The continuous settings that have an effect on this experiment, by name.
    """

    hyper: dict[str, jax.Array]
    _fixed: OracleSettings

    def plan(self, seed: Any) -> jax.Array:
        """The key that gives `run_oracle`'s experiment for a Python or a traced seed."""
        if not isinstance(seed, jax.Array):
            require_count("seed", seed, minimum=0)
        return jax.random.key(seed, impl="threefry2x32")

    def __call__(self, hyper: Hyper, key: jax.Array) -> OracleTrace:
        """Runs every task in one scan. A name that `hyper` leaves out keeps its own value."""
        for name in hyper:
            require_choice("hyperparameter", name, self.hyper)
        hyper = {**self.hyper, **hyper}
        with_hyper(self._fixed, hyper)  # refuses bad values while they are still concrete
        return _trace(self._fixed, hyper, _words(key))

    def finish(self, trace: OracleTrace) -> Any:
        """An `OracleResult`, scored on the host in float64. A batch of traces gives a list.

        Raises:
          RunError: If a trace diverged, as `run_oracle` does.
          InputError: If a traced hyperparameter was out of range, or the radius too small.
        """
        if is_traced(trace):
            raise InputError("finish works on the host: call it outside `jit`, `vmap` and `grad`.")
        record = jax.device_get(trace.record)
        shape = (self._fixed.tasks, self._fixed.input_size)
        if record.hyper.keys() != self.hyper.keys() or record.outcome.weights.shape[-2:] != shape:
            raise InputError("this trace is of another experiment: finish it with its own program.")
        return _finish(self._fixed, record)


def program(settings: OracleSettings) -> OracleProgram:
    """The experiment as a pure function, for `jit`, `vmap`, `grad`, `scan` and `shard_map`."""
    require_room(settings)
    make_model(settings)  # refuses a network that is too narrow
    if is_traced(settings.radius):
        raise InputError("a program's radius cannot be traced. `corollary_a7` takes one that is.")
    hyper = {
        name: jnp.asarray(value, float)
        for name, value in all_hyper(settings).items()
        if applies(name, settings)
    }
    # With the defaults in their place, programs that differ only in `hyper` compile once.
    return OracleProgram(hyper, with_hyper(settings, all_hyper(OracleSettings(settings.scenario))))


def _words(key: Any) -> jax.Array:
    """Two words from a key of any generator. For `jax.random.key(seed)` they are 0 and the seed."""
    try:
        words = jax.random.key_data(key)
    except TypeError:
        raise InputError("a program takes a JAX key: make one with `program.plan(seed)`.") from None
    if words.ndim != 1:
        raise InputError("a program takes one key. Use `jax.vmap` for several.")
    return words if len(words) == 2 else jax.random.bits(key, (2,), jnp.uint32)


@partial(jax.jit, static_argnums=0)
def _trace(fixed: OracleSettings, hyper: Hyper, words: jax.Array) -> OracleTrace:
    hyper = {name: jnp.asarray(value, float) for name, value in hyper.items()}
    settings = with_hyper(fixed, hyper)
    # Where the first word is 0, this is how JAX seeds the Philox key that `run_oracle` starts from.
    high, low = words
    key = fast_key(jnp.stack(philox(jnp.stack([high, high]), 1, low)[:2]))
    problem = draw_problem(settings, key)
    outcome = learn(settings, problem)
    curves, constants = score(settings, outcome)
    if outcome.kl is None:
        failed = has_diverged(outcome.path, problem.model, problem.stream)
    else:
        failed = ~jnp.isfinite(outcome.kl)
    record = _Record(hyper, words, outcome, failed)
    return OracleTrace(curves["cumulative_loss"][-1], failed.any(), curves, constants, record)


def _finish(fixed: OracleSettings, record: _Record) -> Any:
    if record.words.ndim > 1:
        members = (jax.tree.map(itemgetter(index), record) for index in range(len(record.words)))
        return [_finish(fixed, member) for member in members]
    settings, outcome = with_hyper(fixed, jax.tree.map(float, record.hyper)), record.outcome
    seed = int(record.words[0]) << 32 | int(record.words[1])
    if not record.failed.any():
        return result_of(settings, seed, outcome)
    task = int(np.argmax(record.failed))
    if outcome.kl is None:
        risk = true_risk(outcome.path.select(slice(task + 1, task + 2)), outcome.weights[task])
        message = divergence_message(task, settings.tasks, risk.item(), settings.langevin)
    else:
        message = conditioning_message(task, outcome.kl.dtype)
    raise RunError(f"seed {seed}: {message}")
