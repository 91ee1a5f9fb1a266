"""Compiled programs on disk, shared between processes."""

import os
from contextlib import suppress
from pathlib import Path

from jaxcl.errors import InputError, local_path

MIN_COMPILE_SECONDS = 0.02
MAX_BYTES = 4 * 2**30
LOCK_SECONDS = 1


def use_compilation_cache(folder: str | os.PathLike[str] | None = None) -> None:
    """Keeps traced and compiled programs on disk, so that a later process need not make them.

    Any run does this by itself, unless JAX's `jax_enable_compilation_cache` is off. Any number of
    processes may share a cache. Past 4 GiB, the programs that were used longest ago are dropped.

    Args:
        folder: they go in `programs` under it. By default it is jaxcl's cache folder, and a cache
            that JAX has been given already stays as it is.
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    from jaxcl.data.cache import cache_folder

    if folder is None and jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    # A folder of its own, since a limited cache cannot be written beside an unlimited one's files.
    programs = local_path(cache_folder() if folder is None else folder).expanduser() / "programs"
    if not _made_writable(programs):
        if folder is None:
            return  # The cache only saves time.
        raise InputError(f"cannot keep compiled programs in {folder}: give a writable folder.")
    _drop_torn_files(programs)
    compilation_cache.reset_cache()
    compilation_cache.set_cache_dir(str(programs.absolute()))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", MIN_COMPILE_SECONDS)
    # JAX locks only a cache that has a limit, and otherwise may read a half-written program.
    jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
    # XLA's own files, for a GPU's tuned kernels, would be outside both the lock and the limit.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def use_cache_by_default() -> None:
    """Not across machines, where a GPU that compiles can wait for one that does not."""
    import jax

    if jax.config.values["jax_enable_compilation_cache"] and jax.process_count() == 1:
        use_compilation_cache()


def _drop_torn_files(programs: Path) -> None:
    """JAX writes a program and then its time of use, and never replaces one that it began."""
    from filelock import FileLock

    with suppress(OSError), FileLock(programs / ".lockfile", timeout=LOCK_SECONDS):
        names = {file.name for file in programs.iterdir()}
        for name in names:
            if name.endswith("-cache") and f"{name.removesuffix('-cache')}-atime" not in names:
                (programs / name).unlink()


def _made_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)
