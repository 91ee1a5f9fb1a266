import os
import subprocess
import sys

import jax
import pytest

import jaxcl

# It prints whether its program came from the cache, and whether the cache was locked meanwhile.
SCRIPT = """
import sys
import filelock, jax, jaxcl

seen, acquire = set(), filelock.BaseFileLock.acquire
filelock.BaseFileLock.acquire = lambda *a, **k: seen.add("locked") or acquire(*a, **k)
jax.monitoring.register_event_listener(lambda event, **_: seen.add(event.rpartition("/")[2]))
jax.jit(abs)(1.0)  # It need not be the first thing that a script does.
jaxcl.use_compilation_cache(*sys.argv[1:])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
assert jax.jit(lambda x: 3 * x + 1)(2.0) == 7
print("cache_hits" in seen, "locked" in seen)
"""


def script(cache, *arguments):
    command = [sys.executable, "-W", "error::UserWarning", "-c", SCRIPT, *arguments]
    environment = os.environ | {"JAXCL_CACHE": str(cache)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.slow
def test_a_second_process_reads_under_the_lock_what_the_first_compiled(tmp_path):
    assert script(tmp_path / "default") == ["False", "True"]
    assert script(tmp_path / "unused", tmp_path / "default") == ["True", "True"]
    assert not (tmp_path / "unused").exists()


def test_a_cache_that_jax_was_given_stays():
    before = jax.config.values
    jaxcl.use_compilation_cache()
    assert before["jax_compilation_cache_dir"] is not None
    assert jax.config.values == before


def test_a_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(jaxcl.InputError, match="give a writable folder"):
        jaxcl.use_compilation_cache(tmp_path / "file")
