"""The one-task step, the scan over tasks, and the sweep over seeds."""

from jaxcl.engine.compiled import Carry, Record, init, scan_tasks, step
from jaxcl.engine.driver import DivergenceError
from jaxcl.engine.results import Run
from jaxcl.engine.running import extend, run, sweep
from jaxcl.engine.scoring import Score, Scoring

__all__ = [
    "Carry",
    "DivergenceError",
    "Record",
    "Run",
    "Score",
    "Scoring",
    "extend",
    "init",
    "run",
    "scan_tasks",
    "step",
    "sweep",
]
