"""`jaxcl run table --stratified`: one seeded `update` of a new folder, with the whole table."""

import math
import tempfile
from collections.abc import Mapping
from typing import Any

from jaxcl.audit.questions import Questions
from jaxcl.cli.terminal import show
from jaxcl.daily import update
from jaxcl.errors import InputError
from jaxcl.learners.recipes import learner_option_names
from jaxcl.options import declared, picked
from jaxcl.report.certificates import Gate
from jaxcl.report.status import describe_status
from jaxcl.runtime.compilation_cache import use_compilation_cache
from jaxcl.store.files import require_unused_folder
from jaxcl.tabular.options import TABLE_OPTIONS

AUDIT = declared(update, "stratified") | declared(Questions, "alarm_above", "horizon")
"""Any of these starts one."""
PASSED_ON = (*AUDIT, *TABLE_OPTIONS, "delta", "configurations", "allow_repeats")
OWN = ("stream", "data", "out", "json", "first_seed")


def asks_for_audit(flags: Mapping[str, Any]) -> bool:
    return any(value is not False for value in picked(flags, AUDIT).values())


def backtest(flags: Mapping[str, Any]) -> int:
    if flags["stream"] != "table" or "data" not in flags:
        raise InputError("a stratified audit is for a table: use jaxcl run table --data FILE.")
    options = picked(flags, [*PASSED_ON, *learner_option_names()])
    if strays := [name for name in flags.keys() - {*options, *OWN} if flags[name] is not False]:
        raise InputError(f"`{min(strays)}` is not for a stratified audit. Drop it.")
    if not options.keys() & {"every", "rows_per_task"}:
        raise InputError("cut the table with --rows-per-task N, or --time COLUMN --every 1d.")
    if "out" in flags:
        require_unused_folder(flags["out"])
    use_compilation_cache()
    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.get("out", scratch)
        status = update(folder, flags["data"], seed=flags["first_seed"], **options)
    # A backtest is about the past.
    show(describe_status(status, Gate(max_age=math.inf), learns=True), flags.get("json"))
    return 0
