"""One oracle experiment: on the host, and as a pure function of its settings and a key."""

import dataclasses
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl import prng
from jaxcl.engine.running import MAX_SEED
from jaxcl.engine.task_step import Keys, seed_key
from jaxcl.errors import InputError, RunError, require_choice, require_count
from jaxcl.oracle.bounds import ball_radius
from jaxcl.oracle.gibbs import expected_gibbs
from jaxcl.oracle.paths import (
    Progress,
    conditioning_message,
    divergence_message,
    empirical_gibbs,
    has_diverged,
    run_chain,
)
from jaxcl.oracle.results import OracleResult, Outcome, make_model, result_of, score
from jaxcl.oracle.scenarios import RegressionStream, regression_stream
from jaxcl.oracle.settings import OracleSettings, all_hyper, applies, with_hyper
from jaxcl.oracle.sizes import require_room
from jaxcl.oracle.tracing import is_traced
from jaxcl.types import Hyper, Key


def run_oracle(
    settings: OracleSettings, seed: int = 0, progress: Progress | None = None
) -> OracleResult:
    """Runs one seed. With the same seed, every sampler meets the same tasks and samples.

    Args:
        settings: the experiment.
        seed: decides the true weights, the samples and the chain, as it does in `jaxcl.run`.
        progress: is called now and then with the number of tasks finished.

    Raises:
        RunError: if the chain diverges. There is then no result that could enter an average.
    """
    # Inside `jit`, even the zeros are traced.
    if is_traced(seed, all_hyper(settings), settings.radius, jnp.zeros(())):
        raise InputError(
            "run_oracle works on the host, and cannot be traced. Inside jit, vmap or grad, use "
            "jaxcl.oracle.program(settings)."
        )
    stream = checked_stream(settings, seed)
    try:
        return result_of(settings, seed, _learn(settings, seed_key(seed), stream, progress))
    except RunError as error:
        raise RunError(f"seed {seed}: {error}") from None


def checked_stream(settings: OracleSettings, seed: int) -> RegressionStream:
    """A seed's tasks. It is cheap, and raises every `InputError` that its run could."""
    require_count("seed", seed, minimum=0, maximum=MAX_SEED)
    require_room(settings)
    make_model(settings)  # refuses a network that is too narrow
    stream = _stream(settings, seed_key(seed))
    ball_radius(stream.weights, settings.radius)
    return stream


def _stream(settings: OracleSettings, key: Key) -> RegressionStream:
    return regression_stream(
        Keys.of(key).stream,
        settings.scenario,
        tasks=settings.tasks,
        features=settings.input_size,
        active=settings.support_size,
        noise=settings.noise,
        drift=settings.drift,
    )


def _learn(
    settings: OracleSettings, key: Key, stream: RegressionStream, progress: Progress | None = None
) -> Outcome:
    model = make_model(settings)
    langevin, strength = settings.langevin, settings.inverse_temperature
    kl, scale = None, (model.prior_variance / model.features) ** 0.5
    if settings.sampler == "expected":
        path, kl, _ = expected_gibbs(stream.weights, strength, scale)
    elif settings.sampler == "empirical":
        path, kl, _ = empirical_gibbs(stream, langevin.samples, strength, scale, progress)
    else:
        target = strength if settings.sampler == "accumulated" else None
        path = run_chain(key, model, stream, langevin, target, progress)
    return Outcome(stream.weights, path, kl, model.fit_coordinates(Keys.of(key).score))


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
        """The key that gives `run_oracle`'s experiment for a Python or a traced `seed`."""
        if not isinstance(seed, jax.Array):
            require_count("seed", seed, minimum=0, maximum=MAX_SEED)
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

        Args:
            trace: what this program returned, outside `jit`.

        Raises:
          RunError: If a trace diverged, as `run_oracle` does.
          InputError: If a traced hyperparameter was out of range, or the radius too small.
        """
        if is_traced(trace):
            raise InputError("finish works on the host: call it outside jit, vmap and grad.")
        record = jax.device_get(trace.record)
        shape = (self._fixed.tasks, self._fixed.input_size)
        if record.hyper.keys() != self.hyper.keys() or record.outcome.weights.shape[-2:] != shape:
            raise InputError("this trace is of another experiment: finish it with its own program.")
        return _finish(self._fixed, record)


def program(settings: OracleSettings) -> OracleProgram:
    """The experiment as a pure function, for `jit`, `vmap`, `grad`, `scan` and `shard_map`.

    A trace cannot raise, so check `diverged` before using its losses. It is in float32, unless you
    work under `jax.enable_x64(True)`. Slopes hold the random draws fixed, and a network's
    minimisers too.

    A gradient keeps one state for each task, and the steps of one task at a time. `vmap` factorises
    `empirical`'s matrices one at a time, since a batch of them can deadlock a CPU.

    Args:
        settings: the experiment. Its continuous settings become the program's `hyper`.
    """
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
    # Where the first word is 0, this is the engine's key for the seed in the second.
    key = prng.fold_in(jax.random.key(words[0]), words[1])
    stream = _stream(settings, key)
    outcome = _learn(settings, key, stream)
    curves, constants = score(settings, outcome)
    if outcome.kl is None:
        failed = has_diverged(outcome.path.select(slice(1, None)), make_model(settings), stream)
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
    if outcome.kl is None:
        found = outcome.path.select(slice(1, None))
        message = divergence_message(found, outcome.weights, record.failed, settings.langevin)
    else:
        message = conditioning_message(int(np.argmax(record.failed)), outcome.kl.dtype)
    raise RunError(f"seed {seed}: {message}")
