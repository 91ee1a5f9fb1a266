"""Continual learning in JAX, with risk certificates."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxcl.lazy import without_collections

if TYPE_CHECKING:
    from jaxcl import bounds, daily, data, engine, learners, losses, models, oracle, streams, types
    from jaxcl.bounds import Certificate, Ledger, certify, certify_model, samples_needed
    from jaxcl.bounds.plasticity import Plasticity, plasticity
    from jaxcl.comparing import Comparison, compare
    from jaxcl.engine import DivergenceError, Run, extend, program, run, sweep, tune
    from jaxcl.engine.running import resumable_sweep
    from jaxcl.errors import InputError, RunError
    from jaxcl.features.datasets import with_features, with_tokens
    from jaxcl.language.versus import Versus, versus
    from jaxcl.report.folders import html_report
    from jaxcl.report.plasticity_plot import plasticity_figure
    from jaxcl.runtime.compilation_cache import use_compilation_cache
    from jaxcl.runtime.xla_flags import use_deterministic_gpu
    from jaxcl.saved_models import load_model
    from jaxcl.store.folder import read_folder
    from jaxcl.store.ledger_file import read_ledger, write_ledger
    from jaxcl.types import Loss

__version__ = "0.1.0"

__all__ = [
    "Certificate",
    "Comparison",
    "DivergenceError",
    "InputError",
    "Ledger",
    "Loss",
    "Plasticity",
    "Run",
    "RunError",
    "Versus",
    "bounds",
    "certify",
    "certify_model",
    "compare",
    "daily",
    "data",
    "engine",
    "extend",
    "html_report",
    "learners",
    "load_model",
    "losses",
    "models",
    "oracle",
    "plasticity",
    "plasticity_figure",
    "program",
    "read_folder",
    "read_ledger",
    "resumable_sweep",
    "run",
    "samples_needed",
    "streams",
    "sweep",
    "tune",
    "types",
    "use_compilation_cache",
    "use_deterministic_gpu",
    "versus",
    "with_features",
    "with_tokens",
    "write_ledger",
]

# Names are imported on first use, so that `jaxcl --help` does not wait for JAX.
_HOMES = {
    "bounds": ("Certificate", "Ledger", "certify", "certify_model", "samples_needed"),
    "bounds.plasticity": ("Plasticity", "plasticity"),
    "comparing": ("Comparison", "compare"),
    "engine": ("DivergenceError", "Run", "extend", "program", "run", "sweep", "tune"),
    "errors": ("InputError", "RunError"),
    "features.datasets": ("with_features", "with_tokens"),
    "language.versus": ("Versus", "versus"),
    "report.folders": ("html_report",),
    "report.plasticity_plot": ("plasticity_figure",),
    "store.folder": ("read_folder",),
    "store.ledger_file": ("read_ledger", "write_ledger"),
    "engine.running": ("resumable_sweep",),
    "runtime.compilation_cache": ("use_compilation_cache",),
    "runtime.xla_flags": ("use_deterministic_gpu",),
    "saved_models": ("load_model",),
    "types": ("Loss",),
}


@without_collections()
def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jaxcl.{home}"), name)
    if name in __all__:
        return import_module(f"jaxcl.{name}")
    raise AttributeError(f"module 'jaxcl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
