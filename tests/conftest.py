import gc
import gzip
import os

import jax
import numpy as np
import pytest
from hypothesis import settings
from sklearn.datasets import load_digits

import jaxcl
from tests import checkout
from tests.decoders import decoders  # noqa: F401 (a fixture)
from tests.encoders import encoder_hub, encoders  # noqa: F401 (fixtures)
from tests.shop import ask, shop, snapshot, write  # noqa: F401 (fixtures)

# The suite's time is mostly compilation, which these flags halve. Only JAX 0.10 knows the second.
QUICK = ["--xla_backend_optimization_level=0"]
QUICK += ["--xla_cpu_use_fusion_emitters=false"] * jax.__version__.startswith("0.10.")
# Tracing makes millions of objects, and by default Python looks for cycles after every 700.
gc.set_threshold(200_000, 30, 100)
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile as XLA does by default")


def pytest_configure(config):
    if not config.getoption("optimised"):
        os.environ["XLA_FLAGS"] = " ".join([*QUICK, os.environ.get("XLA_FLAGS", "")])
    # Otherwise the first worker would take three quarters of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jaxcl.use_deterministic_gpu()
    if not checkout.is_installed():
        checkout.run_without_installing()
    config.addinivalue_line("markers", "slow: compiles much, so the quick tier leaves it out")
    config.addinivalue_line("markers", "h100: compiles for an H100, with JAX's CUDA plugin")


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    """Keeps out of the user's cache. Many tests compile the same small programs."""
    os.environ["JAXCL_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    # JAX's own variable keeps the programs from one run of the tests to the next.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session", autouse=True)
def full_float32():
    """The tests' tolerances leave no room for a GPU's TF32."""
    if jax.default_backend() != "cpu":
        os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
        jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture(scope="session")
def digits():
    """scikit-learn's 1,797 real 8 × 8 digits."""
    source = load_digits()
    return jaxcl.data.from_arrays((source.images * 15).astype(np.uint8), source.target)


@pytest.fixture(scope="session")
def digits_folder(digits, tmp_path_factory):
    """The same digits as gzipped IDX files."""
    folder = tmp_path_factory.mktemp("digits")
    for name, array in {"images-idx3": digits.x, "labels-idx1": digits.y.astype(np.uint8)}.items():
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (folder / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    return folder
