"""`jaxcl run table --stratified`: one seeded `update` of a new folder, with the whole table."""

import argparse
import math
import tempfile

from jaxcl.cli.audit_output import print_audit
from jaxcl.cli.options import given
from jaxcl.errors import InputError
from jaxcl.runtime.compilation_cache import use_compilation_cache

AUDIT_OPTIONS = ("alarm_above", "horizon", "delta", "configurations", "allow_repeats")
OWN_OPTIONS = ("stream", "data", "out", "json", "first_seed", "stratified")


def backtest(arguments: argparse.Namespace) -> int:
    from jaxcl.daily import AuditStatus, update
    from jaxcl.learners.recipes import learner_option_names
    from jaxcl.store.files import require_unused_folder
    from jaxcl.tabular.options import TABLE_OPTIONS

    if arguments.stream != "table" or arguments.data is None:
        raise InputError("a stratified audit is for a table: use jaxcl run table --data FILE.")
    options = given(arguments, [*TABLE_OPTIONS, *AUDIT_OPTIONS, *learner_option_names()])
    for name in sorted(vars(arguments).keys() - {*options, *OWN_OPTIONS, "tables"}):
        if getattr(arguments, name) != arguments.parser.get_default(name):
            raise InputError(f"--{name.replace('_', '-')} is not for a stratified audit. Drop it.")
    if not options.keys() & {"every", "rows_per_task"}:
        raise InputError("cut the table with --rows-per-task N, or --time COLUMN --every 1d.")
    if arguments.out is not None:
        require_unused_folder(arguments.out)
    use_compilation_cache()
    with tempfile.TemporaryDirectory() as scratch:
        folder, seed = arguments.out or scratch, arguments.first_seed
        status = update(folder, arguments.data, stratified=True, seed=seed, **options)
    assert isinstance(status, AuditStatus)
    # A backtest is about the past.
    print_audit(status, None, {"max_age": math.inf}, arguments.json, learns=True)
    return 0
