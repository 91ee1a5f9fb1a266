"""A trace is kept between processes only under a name that every change alters."""

import dataclasses
import functools
import json
import os
import subprocess
import sys
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcl
from jaxcl import learners, models, streams
from jaxcl.engine import losses as measuring
from jaxcl.engine import programs
from jaxcl.engine.experiment import make_experiment, traceable
from jaxcl.engine.placement import Layout
from jaxcl.engine.run_options import RunOptions
from jaxcl.engine.task_scan import draw_of
from jaxcl.learners import parts
from jaxcl.runtime import fingerprints, kept_traces
from jaxcl.runtime.fingerprints import fingerprint
from jaxcl.runtime.kept_traces import kept, remembered
from jaxcl.types import ROLES, Loss, Needs
from tests.encoders import ON_A_BACKBONE

KEY, MODEL = jax.random.key(0), models.mlp([4])
X = np.random.default_rng(0).normal(size=(700, 2))
STREAM = streams.from_tasks([(X, X[:, 0] > 0)])
library_files = fingerprints._library_files.__wrapped__


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache, in a process that no edit or other test has made unfit for one."""
    monkeypatch.setattr(fingerprints, "_library_files", lambda: "as installed")
    monkeypatch.setattr(fingerprints, "_first_seen", {})
    monkeypatch.setattr(programs, "Placed", lambda scan, layout, name: name)
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    jax.jit(abs)(1)  # JAX holds on to the folder in which it first compiles.
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    yield tmp_path / "traces"
    jax.config.update("jax_compilation_cache_dir", before)


def name_of(learner=None, stream=STREAM, with_carry=False, **options):
    """That of an experiment's scan, which is not traced."""
    learner = learner or learners.sgd(MODEL)
    made, hyper = make_experiment(stream, learner, RunOptions(**options)), traceable(learner.hyper)
    carry = made.init.eval_shape(KEY, hyper, None) if with_carry else None
    given = draw_of(made.stream), made.learner, made.scoring, Layout()
    name = programs.scan_program.__wrapped__(*given)
    return name((KEY, hyper, carry), (made.stream.arrays(Needs([KEY], [0], ROLES)),))


@pytest.mark.parametrize("method", [n for n in learners.LEARNERS if n not in ON_A_BACKBONE])
def test_every_built_in_learner_has_a_name(method):
    assert name_of(learners.LEARNERS[method](MODEL), with_carry=True)


def test_a_pretrained_model_has_none():
    assert name_of(learners.sgd(MODEL._replace(pretrained=dict))) is None


def with_optimizer(optimizer):
    return {"learner": learners.sgd(MODEL, optimizer=optimizer)}


def generated(change):
    def draw(key, task):
        return change(jax.random.normal(key, (99,))), 1

    return streams.generated(draw, 2, classes=2, samples=8, train=8, test=8)


def with_one_entry(value):
    array = np.eye(99)
    array[50, 7] = value
    return generated(lambda x: x @ array)


CHANGES = {
    "method": lambda n: {"learner": [learners.ewc, learners.mas][n - 2](MODEL)},
    "model": lambda n: {"learner": learners.sgd(models.mlp([n]))},
    "learner's option": lambda n: {"learner": learners.sgd(MODEL, epochs=n)},
    "run's option": lambda n: {"diagnostics": n == 2},
    "loss": lambda n: {"loss": jaxcl.losses.soft_error(n)},
    "optimiser": lambda n: with_optimizer(functools.partial(optax.adam, b1=1 / n)),
    "schedule": lambda n: with_optimizer(optax.adam(optax.linear_schedule(1, 0, n))),
    "NumPy scalar": lambda n: with_optimizer(optax.sgd(np.float32(n))),
    "NumPy type": lambda n: with_optimizer(optax.sgd([np.float16, np.float32][n - 2](1))),
    "Flax module": lambda n: {
        "learner": learners.sgd(models.from_linen(nn.Dense(2, use_bias=n == 2)))
    },
    "stream's code": lambda n: {"stream": generated(lambda x: n * x)},
    "stream's array": lambda n: {"stream": with_one_entry(n)},
    "amount of data": lambda n: {"stream": streams.from_tasks([(X[n:], X[n:, 0] > 0)])},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_gives_another_name(change):
    first, again, other = (name_of(**CHANGES[change](n)) for n in (2, 2, 3))
    assert first == again != other
    assert first and other


class Own(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(x)


class OwnDense(nn.Dense):
    pass


def with_module(module):
    return {"learner": learners.sgd(models.from_linen(module))}


def own_slope():
    relu = jax.custom_jvp(jnp.tanh)
    relu.defjvps(lambda slope, *_: slope)
    return relu


OWN_CODE = {
    "loss": lambda: {"loss": Loss(lambda outputs, y: jnp.zeros(len(y)))},
    "part": lambda: {"learner": learners.compose(MODEL, parts.Part(loss=lambda _, loss: loss))},
    "schedule": lambda: with_optimizer(optax.chain(optax.clip(1), optax.sgd(lambda _: 0.1))),
    "module": lambda: with_module(Own()),
    "subclass": lambda: with_module(OwnDense(2)),
    "transformed module": lambda: with_module(nn.remat(Own)()),
    "jitted": lambda: with_module(nn.Sequential([nn.Dense(2), jax.jit(lambda x: x)])),
    "derivative": lambda: with_module(nn.Sequential([nn.Dense(2), own_slope()])),
    "under another's name": lambda: with_module(
        nn.Sequential([nn.Dense(2), functools.wraps(jnp.tanh)(lambda x: x)])
    ),
}


@pytest.mark.parametrize("kind", OWN_CODE)
def test_a_users_code_has_no_name(kind):
    assert name_of(**OWN_CODE[kind]()) is None


def test_a_class_that_a_library_made_for_a_user_has_no_name():
    assert fingerprint(nn.Dense) and fingerprint(jnp.float32)
    assert fingerprint(nn.vmap(nn.Dense, in_axes=1)) is None
    assert fingerprint(dataclasses.make_dataclass("Options", [], namespace={"rate": 2})) is None


def test_what_cannot_be_followed_has_no_name():
    (deleted := jnp.ones(3)).delete()
    assert fingerprint(deleted) is None
    assert fingerprint(np.zeros(fingerprints.MOST_BYTES + 1, bool)) is None
    assert fingerprint(functools.partial(np.load, Path("weights.npy"))) is None


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.enable_x64(True),
        lambda: jax.default_matmul_precision("bfloat16"),
        lambda: jax.numpy_rank_promotion("allow"),
        lambda: jax.threefry_partitionable(False),
        lambda: flax.config.temp_flip_flag("fix_rng_separator", True),
    ],
)
def test_a_setting_gives_another_name(setting):
    before = fingerprint(MODEL)
    with setting():
        assert fingerprint(MODEL) not in (before, None)
    assert fingerprint(MODEL) == before


@pytest.mark.parametrize(
    "setting",
    [
        jax.disable_jit,
        lambda: jax.debug_nans(True),
        lambda: jax.debug_infs(True),
        lambda: jax.default_device(jax.devices("cpu")[0]),
    ],
)
def test_nothing_is_kept_for_debugging_or_for_a_chosen_device(setting):
    assert kept_traces.name_for(MODEL, ())
    with setting():
        assert kept_traces.name_for(MODEL, ()) is None


@pytest.mark.parametrize("patch", [(measuring, "EXAMPLES_AT_ONCE", 3), (nn, "relu", jnp.tanh)])
def test_a_patch_gives_another_name_and_then_none(patch, monkeypatch):
    """Once it is undone, `jax.jit` may still hold what it traced with the patch."""
    value = measuring.measure, models.mlp
    before = fingerprint(value)
    fingerprints._first_seen.clear()
    with monkeypatch.context() as patched:
        patched.setattr(*patch)
        assert fingerprint(value) not in (before, None)
    assert fingerprint(value) is None


def test_a_function_that_was_edited_and_loaded_again_has_another_name():
    def loaded(text):
        exec(f"def rate(x): return {text}", scope := {"__name__": "jaxcl.learners.sgd"})
        return fingerprint(scope["rate"])

    assert len({loaded(text) for text in ("0.1 * x.real", "0.2 * x.real", "0.1 * x.imag")}) == 3


def test_a_stream_that_was_edited_in_a_notebook_has_another_name():
    notebook = types.SimpleNamespace(factor=2)
    stream = generated(lambda x: notebook.factor * x)
    make_experiment(stream, learners.sgd(MODEL))  # as in a run that was refused
    names = []
    for notebook.factor in (3, 2, 3):
        names.append(name_of(stream=stream))
    assert names[0] == names[2] != names[1]


def test_a_stream_that_prints_or_lacks_the_arrays_of_a_role_has_no_name():
    assert name_of(stream=generated(lambda x: jax.debug.print("drawn") or x)) is None
    draw, learner = (
        (lambda key, number, role, arrays: arrays[role]),
        make_experiment(STREAM, learners.sgd(MODEL)).learner,
    )
    assert programs.trace_name(abs, (), learner, draw, {"test": None}) is None


@pytest.fixture
def library(tmp_path, monkeypatch):
    """The one file of the only library, in a process that starts after all that a test does."""
    (file := tmp_path / "__init__.py").write_text("rate = 1")
    monkeypatch.setitem(sys.modules, "library", types.SimpleNamespace(__file__=str(file)))
    monkeypatch.setattr(fingerprints, "LIBRARIES", ["library"])
    monkeypatch.setattr(fingerprints, "STARTED", np.inf)
    return file


def test_an_edit_to_a_library_changes_every_name(library, monkeypatch):
    before = library_files()
    library.write_text("rate = 0.5")
    assert before and library_files() not in (before, None)
    monkeypatch.setattr(fingerprints, "STARTED", library.stat().st_ctime - 1)
    assert library_files() is None


def test_a_library_whose_files_cannot_be_found_gives_no_name(library):
    (lock := library.with_name(".#__init__.py")).symlink_to("an editor's lock")
    assert library_files() is None
    lock.unlink()
    library.unlink()
    assert library_files() is None


def counted(result="result"):
    """How often it was computed, in two look-ups."""
    calls = []
    for _ in range(2):
        assert remembered("name", lambda: calls.append(1) or result) == result
    return len(calls)


@pytest.mark.parametrize(
    "tear", [lambda b: b"", lambda b: b[:10], lambda b: b[:-1], lambda b: b[:-5] + bytes(5)]
)
def test_a_torn_trace_is_a_miss_and_is_replaced(folder, tear):
    assert (counted(), counted()) == (1, 0)
    (file,) = folder.iterdir()
    file.write_bytes(tear(file.read_bytes()))
    assert counted() == 1


def test_a_disk_that_cannot_be_written_only_costs_time(folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError("read-only, or full")

    with monkeypatch.context() as disk:
        disk.setattr(Path, "write_bytes", refuse)
        assert counted() == 2
    assert counted() == 1
    monkeypatch.setattr(os, "utime", refuse)
    assert counted() == 0


def test_what_would_not_come_back_equal_is_not_kept():
    assert counted(object()) == counted(lambda: 0) == 2


def test_only_our_own_files_are_dropped(folder, monkeypatch):
    monkeypatch.setattr(kept_traces, "MOST_KEPT", 2)
    folder.mkdir()
    (profile := folder / "profile.json").touch()
    os.utime(profile, (0, 0))
    for name in "abcd":
        remembered(name, int)
    assert profile.exists() and len(list(folder.iterdir())) == 3


def test_threads_that_share_names_each_get_their_own_result():
    def look_up(number):
        return remembered(str(number % 3), lambda: bytes([number % 3]) * 10**5)

    with ThreadPoolExecutor(4) as pool:
        assert [found[-1] for found in pool.map(look_up, range(60))] == [0, 1, 2] * 20


def test_a_kept_function_is_traced_once_for_each_kind_of_arguments():
    traces = []

    def double(x):
        traces.append(1)
        return {"twice": 2 * x}

    for x in (np.ones(2, np.float32), np.ones(3, np.int32)) * 2:
        np.testing.assert_array_equal(
            kept(double, lambda _: "name")(x)["twice"], 2 * x, strict=True
        )
    assert len(traces) == 2


def test_a_callback_is_never_kept():
    for factor in (2, 3):
        times = functools.partial(np.multiply, np.float32(factor))
        call = kept(lambda x, f=times: jax.pure_callback(f, x, x), lambda _: "name")
        assert call(np.float32(1)) == factor


def test_a_refusal_and_a_warning_are_given_every_time():
    def refuses(x):
        raise jaxcl.InputError("no")

    def warns(x):
        warnings.warn("mind this", stacklevel=1)
        return x

    with warnings.catch_warnings(action="ignore"):
        kept(warns, lambda _: "warns")(1)
    for _ in range(2):
        with pytest.warns(UserWarning, match="mind this"):
            kept(warns, lambda _: "warns")(1)
        with pytest.raises(jaxcl.InputError):
            kept(refuses, lambda _: "refuses")(1)


# It tells whether the method was traced, without patching anything.
SCRIPT = """
import json, sys, threading
import jax, numpy as np, jaxcl

called = set()
for hook in (sys.settrace, threading.settrace):
    hook(lambda frame, *_: called.add(frame.f_code.co_name))
x = np.random.default_rng(int(sys.argv[1])).normal(size=(700, 2))
stream = jaxcl.streams.from_tasks([(x, np.arange(700) % 2)])
run = jaxcl.run(stream, jaxcl.learners.sgd(jaxcl.models.mlp([4])))
weights = [leaf.tolist() for leaf in jax.tree.leaves(run.state)]
print(json.dumps(["_learn_and_score" in called, [run.ledger.empirical_risk.tolist(), weights]]))
"""


def script(cache, data=0, **variables):
    environment = os.environ | {"JAXCL_CACHE": str(cache)} | variables
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    environment.pop("XLA_FLAGS", None)  # Unoptimised, JAX 0.12 rounds a kept trace otherwise.
    command = [sys.executable, "-c", SCRIPT, str(data)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_plain_script_keeps_its_programs_unless_jax_is_told_not_to(tmp_path):
    cache = tmp_path / "cache"
    was_traced, uncached = script(cache, JAX_ENABLE_COMPILATION_CACHE="false")
    assert was_traced and not (cache / "programs").exists()
    was_traced, other = script(cache, data=1)
    assert was_traced and other != uncached
    # The data is an argument, so the program that was kept serves other data too.
    assert script(cache) == [False, uncached]
    for pattern in ("*-cache", "traces/*"):
        files = list((cache / "programs").glob(pattern))
        assert files
        for file in files:
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert script(cache) == [True, uncached]
