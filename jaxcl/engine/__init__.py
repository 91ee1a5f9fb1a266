"""The one-task step, the scan over tasks, and the sweep over seeds."""

from jaxcl.engine.driver import DivergenceError
from jaxcl.engine.pure_program import Program, Trace, program
from jaxcl.engine.results import Run
from jaxcl.engine.running import extend, run, sweep
from jaxcl.engine.scoring import Predictor, Score, Scoring
from jaxcl.engine.task_scan import scan_tasks
from jaxcl.engine.task_step import Carry, Record, init, step
from jaxcl.engine.transfer import Transfer
from jaxcl.engine.tuning import tune

__all__ = [
    "Carry",
    "DivergenceError",
    "Predictor",
    "Program",
    "Record",
    "Run",
    "Score",
    "Scoring",
    "Trace",
    "Transfer",
    "extend",
    "init",
    "program",
    "run",
    "scan_tasks",
    "step",
    "sweep",
    "tune",
]
