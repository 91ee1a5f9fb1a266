"""XLA's options for a whole process, which it reads once, as JAX starts its devices."""

import os

from jaxcl.errors import InputError

# The first keeps sums in one order. The second keeps a timing from choosing among kernels.
# Untimed, Triton's products take tiles that some programs cannot be compiled with.
DETERMINISTIC = (
    "--xla_gpu_deterministic_ops=true",
    "--xla_gpu_autotune_level=0",
    "--xla_gpu_enable_triton_gemm=false",
)


def use_deterministic_gpu() -> None:
    """Makes a GPU repeat its results bit for bit, so that resuming is exact. It costs speed.

    Call it before anything uses JAX. A CPU repeats its results without it.
    """
    add_xla_flags("use_deterministic_gpu", *DETERMINISTIC)


def has_xla_flags(*flags: str) -> bool:
    """Of a flag's values, the last counts."""
    given = {word.partition("=")[0]: word for word in os.environ.get("XLA_FLAGS", "").split()}
    return set(flags) <= set(given.values())


def add_xla_flags(wanted_by: str, *flags: str) -> None:
    from jax._src.xla_bridge import backends_are_initialized  # It has no public name.

    if has_xla_flags(*flags):
        return
    if backends_are_initialized():
        raise InputError(
            f"{wanted_by} comes too late, since JAX has started its devices. Put it before the "
            "first array, stream or run."
        )
    os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip()
