"""A digest of what a traced program computes."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal


def digest_of(parts: Iterable[Any]) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()


def jaxpr_digest(program: Any) -> str:
    """Each result is known by the operations that lead to it, and not by their names or order."""
    finished: dict[int, str] = {}

    def of_jaxpr(jaxpr: Any, constants: Iterable[Any]) -> str:
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        known = {each: digest_of([place, str(each.aval)]) for place, each in enumerate(inputs)}
        known |= dict(zip(jaxpr.constvars, map(of_value, constants), strict=False))

        def of(atom: Any) -> str:
            return _of_array(atom.val) if isinstance(atom, Literal) else known[atom]

        for equation in jaxpr.eqns:
            options = sorted((n, of_value(v)) for n, v in equation.params.items() if n != "name")
            link = digest_of([equation.primitive.name, options, *map(of, equation.invars)])
            known |= {each: f"{link} {place}" for place, each in enumerate(equation.outvars)}
        return digest_of(map(of, jaxpr.outvars))

    def of_value(value: Any) -> str:
        if hasattr(value, "eqns"):
            if id(value) not in finished:
                inner = getattr(value, "jaxpr", value), getattr(value, "consts", ())
                finished[id(value)] = of_jaxpr(*inner)
            return finished[id(value)]
        if isinstance(value, tuple | list):
            return digest_of(map(of_value, value))
        if isinstance(value, type):
            return value.__qualname__
        if hasattr(value, "__array__"):
            return _of_array(value)
        # A rule for derivatives that was used has left its operations in the program.
        is_function = callable(value) or hasattr(value, "call_wrapped")
        return "" if is_function else re.sub(r"0x[0-9a-f]+", "", repr(value))

    return of_value(program)


def _of_array(value: Any) -> str:
    is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(
        value.dtype, jax.dtypes.prng_key
    )
    with jax.ensure_compile_time_eval():
        array = np.asarray(jax.random.key_data(value) if is_key else value)
    return digest_of([array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()])
