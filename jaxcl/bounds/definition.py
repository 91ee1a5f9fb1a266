"""Turns a formula into a bound that checks its input and rounds its result up."""

import enum
import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxcl.bounds.numerics import namespace
from jaxcl.errors import InputError
from jaxcl.types import Numeric


class Domain(NamedTuple):
    description: str
    contains: Callable[[Numeric, dict[str, Any]], Numeric]
    stand_in: float
    """Replaces a bad value under jit, so that no NaN reaches the gradients."""


POSITIVE = Domain("above 0", lambda value, _: value > 0, 1.0)
DOMAINS = {
    "loss_range": POSITIVE,
    "lam": POSITIVE,
    "variance_proxy": POSITIVE,
    "delta": Domain("strictly between 0 and 1", lambda value, _: (value > 0) & (value < 1), 0.5),
    "delta2": Domain("above 0 and at most 1", lambda value, _: (value > 0) & (value <= 1), 0.5),
    "empirical_risk": Domain(
        "between 0 and the loss range",
        lambda value, others: (value >= 0) & (value <= others.get("loss_range", np.inf)),
        0.0,
    ),
    "kl": Domain("of nats", lambda value, _: value == value, 0.0),
    "tasks": Domain("of at least 1", lambda value, _: value >= 1, 1.0),
    "samples": Domain(
        "of at least `tasks`, since it counts the examples of all tasks together",
        lambda value, others: value >= others["tasks"],
        1.0,
    ),
    "q": Domain("between 0 and 1", lambda value, _: (value >= 0) & (value <= 1), 0.0),
    "c": Domain("of at least 0", lambda value, _: value >= 0, 1.0),
}


class Evidence(enum.Enum):
    """What a bound needs to know of the tasks."""

    TOTALS = enum.auto()
    """Their `Totals`. Tasks count equally, and each as if it had the smallest sample."""
    ROWS = enum.auto()
    """Each one's own size and weight. The bound mixes rates, which a plan can tune."""
    SEALED = enum.auto()
    """The losses of a planned number of examples, none of which influenced any predictor."""


class Evaluation(NamedTuple):
    value: Numeric
    ok: Numeric
    """False where an input was out of range or not finite. `value` is then vacuous."""


class Bound:
    """A bound, as a function of numbers or of arrays that broadcast.

    Called on concrete values, it computes in float64, rounds up, and raises `InputError` on bad
    input. Under `jit`, `vmap` or `grad` it computes in the traced precision, and bad input gives
    the vacuous value, which `with_status` flags.
    """

    def __init__(
        self,
        formula: Callable[..., Numeric],
        horizon: Literal["all", "one", "lam"],
        evidence: Evidence,
        vacuous: float | None,
        extra_domains: dict[str, Domain],
    ) -> None:
        functools.update_wrapper(self, formula)
        self.name = formula.__name__
        self.horizon = horizon
        """Holds for `all` T at once, at `one` T, or for all T if `lam` does not depend on T."""
        self.evidence = evidence
        self._formula = formula
        self._signature = inspect.signature(formula)
        self._vacuous = vacuous
        self._domains = DOMAINS | extra_domains

    def __repr__(self) -> str:
        return f"<bound {self.name}{self._signature}>"

    def takes(self, parameter: str) -> bool:
        return parameter in self._signature.parameters

    def __call__(self, *args: Any, **kwargs: Any) -> Numeric:
        return self.with_status(*args, **kwargs).value

    def with_status(self, *args: Any, **kwargs: Any) -> Evaluation:
        """The value, and whether the input was in range."""
        arguments = self._signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        given = dict(arguments.arguments)
        if namespace(given) is np:
            return self._evaluate_on_host(given)
        return self._traced(given)

    @functools.cached_property
    def _traced(self) -> Callable[[dict[str, Any]], Evaluation]:
        import jax

        compiled = jax.jit(self._evaluate_traced)
        return lambda given: compiled(jax.tree.map(_for_jit, given))

    def _numbers(self, given: dict[str, Any]) -> list[str]:
        return [name for name in self._domains if given.get(name) is not None]

    def _evaluate_on_host(self, given: dict[str, Any]) -> Evaluation:
        names = self._numbers(given)
        arrays = np.broadcast_arrays(*(np.asarray(given[name], np.float64) for name in names))
        given |= dict(zip(names, arrays, strict=True))
        for name in names:
            domain, value = self._domains[name], given[name]
            inside = np.isfinite(value) & domain.contains(value, given)
            if not inside.all():
                raise InputError(
                    f"{self.name}: {name} must be a finite number {domain.description}, "
                    f"not {value[~inside].flat[0]:g}."
                )
        with np.errstate(over="ignore", divide="ignore"):
            value = self._finish(given)
        if value.ndim == 0:
            return Evaluation(float(value), True)
        return Evaluation(value, np.ones(value.shape, bool))

    def _evaluate_traced(self, given: dict[str, Any]) -> Evaluation:
        import jax.numpy as jnp

        names = self._numbers(given)
        dtype = jnp.result_type(jnp.float32, *(jnp.asarray(given[name]).dtype for name in names))
        arrays = jnp.broadcast_arrays(*(jnp.asarray(given[name], dtype) for name in names))
        given = given | dict(zip(names, arrays, strict=True))
        ok = jnp.ones(arrays[0].shape, bool)
        for name in names:
            ok &= jnp.isfinite(given[name]) & self._domains[name].contains(given[name], given)
        vacuous: Numeric = self._vacuous
        if vacuous is None:
            vacuous = jnp.where(given["loss_range"] > 0, given["loss_range"], jnp.inf)
        given |= {name: jnp.where(ok, given[name], self._domains[name].stand_in) for name in names}
        value = self._finish(given)
        ok &= jnp.isfinite(value)
        return Evaluation(jnp.where(ok, value, vacuous), ok)

    def _finish(self, given: dict[str, Any]) -> Numeric:
        xp = namespace(given)
        if "kl" in given:
            # Log-ratios can sum below zero, where the inequality may have no solution.
            given = given | {"kl": xp.where(given["kl"] < 0, 0, given["kl"])}
        return xp.asarray(self._formula(**given))


def _for_jit(value: Numeric) -> Numeric:
    # Integers above 2³¹ would overflow. Arrays are copied because JAX remembers a NumPy array's
    # precision, which breaks a call under `enable_x64` after one outside it.
    if isinstance(value, int):
        return float(value)
    return value.astype(float) if isinstance(value, np.ndarray) else value


BOUNDS: dict[str, Bound] = {}
"""Those that can certify any ledger, by name."""
SEALED_BOUNDS: dict[str, Bound] = {}
"""Those that need sealed examples."""


def bound(
    horizon: Literal["all", "one", "lam"],
    vacuous: float | None = None,
    evidence: Evidence = Evidence.TOTALS,
    **extra_domains: Domain,
) -> Callable[[Callable[..., Numeric]], Bound]:
    """Declares a bound. Arguments are checked by name, and `kl` is raised to 0 if negative.

    The formula passes its result through `round_up`. `vacuous` defaults to the loss range. One
    that starts with the fields of `Totals`, or is for sealed examples, can be named in `Settings`.
    """

    def declare(formula: Callable[..., Numeric]) -> Bound:
        declared = Bound(formula, horizon, evidence, vacuous, extra_domains)
        if evidence is Evidence.SEALED:
            SEALED_BOUNDS[declared.name] = declared
        elif declared.takes("empirical_risk"):
            BOUNDS[declared.name] = declared
        return declared

    return declare
