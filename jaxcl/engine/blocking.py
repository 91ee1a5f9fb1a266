"""Finds the operations that can deadlock XLA's CPU threads.

An FFT, or a decomposition of a batch of matrices, hands its work to XLA's pool of threads and waits
in one of them. Once as many of these overlap as there are cores, no thread is left for the work.
"""

from collections.abc import Iterator

from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Primitive, subjaxprs

LINEAR_ALGEBRA = {value for value in vars(lax.linalg).values() if isinstance(value, Primitive)}


def _equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    yield from jaxpr.eqns
    for inner in subjaxprs(jaxpr):
        yield from _equations(inner)


def blocks_if_batched(jaxpr: Jaxpr) -> bool:
    return any(equation.primitive in LINEAR_ALGEBRA for equation in _equations(jaxpr))


def blocks(jaxpr: Jaxpr) -> bool:
    return any(
        equation.primitive is lax.fft_p
        or (equation.primitive in LINEAR_ALGEBRA and _rank(equation) > 2)
        for equation in _equations(jaxpr)
    )


def _rank(equation: JaxprEqn) -> int:
    return getattr(equation.invars[0].aval, "ndim", 0)
