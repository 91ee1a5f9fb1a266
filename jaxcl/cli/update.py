"""`jaxcl update`."""

import argparse
from pathlib import Path

from jaxcl.audit.questions import Questions
from jaxcl.cli.backtest import asks_for_audit
from jaxcl.cli.gate import GATE, add_gate_flags, check_gate, show_status
from jaxcl.cli.learner_flags import add_learner_flags
from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.daily import update
from jaxcl.models import MODELS
from jaxcl.options import declared, merged
from jaxcl.runtime.compilation_cache import use_compilation_cache
from jaxcl.tabular.learner import NOT_FOR_TABLES
from jaxcl.tabular.options import TableOptions
from jaxcl.tabular.recipe import TABLE_DEFAULTS, TABLE_MODELS
from jaxcl.tabular.updating import QUESTIONS

CERTIFICATE = merged(
    update, declared(Questions, *QUESTIONS), without=["batch", *declared(TableOptions)]
)
MAIN = declared(TableOptions, "label", "id", "labelled", "time", "every", "ignore", "loss")
FOR_IMAGES = ("align", "bayes_head", "heads", "crop", "flip")
EXAMPLES = (
    "live a.csv --label y --id id --time day --every 1d --labelled 36",
    "live today.csv --max-risk 0.3",
)


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="Made by the first call, which fixes the options.")
    add("batch", type=Path, nargs="?", help="A table of new rows. Without one, nothing changes.")
    parser.add_options(MAIN)
    parser.flag("learner", str, "One of the learners below. Default: replay.")
    parser.flag("model", str, "One of the models below. Default: mlp.")
    add_gate_flags(parser)
    parser.add_options(JSON)
    parser.examples = EXAMPLES
    parser.add_topic("table", "topics", "What the columns mean, and the windows.", TableOptions)
    parser.add_topic(
        "certificate", "topics", "The certificate, or a stratified audit.", CERTIFICATE
    )
    unsuited = [*MODELS.keys() - TABLE_MODELS, *NOT_FOR_TABLES, *FOR_IMAGES]
    add_learner_flags(parser, without=unsuited, defaults=TABLE_DEFAULTS)


def execute(arguments: argparse.Namespace) -> int:
    options = given(arguments, arguments.parser.options.keys() - {*GATE, *JSON})
    check_gate(arguments, stratifies=asks_for_audit(options))
    use_compilation_cache()
    status = update(arguments.folder, arguments.batch, **options)
    return show_status(status, arguments, learns=True)
