"""Compare oracle bounds with a sampler's loss on synthetic regression tasks."""

import argparse
import dataclasses

from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.cli.terminal import progress_bar, show
from jaxcl.cli.values import FOLDER
from jaxcl.errors import InputError, RunError
from jaxcl.options import declared
from jaxcl.oracle import Langevin, OracleResult, OracleSettings, run_oracle
from jaxcl.oracle.experiment import checked_stream
from jaxcl.oracle.settings import APPLIES_TO, SGLD_SAMPLERS, applies
from jaxcl.oracle.sizes import require_room
from jaxcl.report.oracle import oracle_document, oracle_files
from jaxcl.runtime.compilation_cache import use_compilation_cache
from jaxcl.store.files import require_unused_folder, write_new


def add_arguments(parser: Parser) -> None:
    parser.add_argument("scenario", help="swap, alternating, gradual or stationary.")
    parser.add_options(OracleSettings, Langevin, without=["scenario"])
    parser.flag("seeds", int, "Runs so many seeds, counting from 0.", default=1)
    parser.flag("out", FOLDER, "A new or empty folder for the results.")
    parser.add_options(JSON)


def execute(arguments: argparse.Namespace) -> int:
    use_compilation_cache()
    settings, seeds = _settings(arguments), arguments.seeds
    require_room(settings, seeds)
    if arguments.out is not None:
        require_unused_folder(arguments.out, remedy="give `out` a new or empty folder")
    # Only a radius may suit the first seed and not the last.
    for seed in range(1 if settings.radius is None else seeds):
        checked_stream(settings, seed)

    results: list[OracleResult] = []
    with progress_bar(seeds * settings.tasks) as advance:

        def progress(finished: int) -> None:
            advance(len(results) * settings.tasks + finished)

        for seed in range(seeds):
            results.append(run_oracle(settings, seed, progress))
            progress(0)

    show(oracle_document(settings, results), arguments.json)
    if arguments.out is not None:
        try:
            arguments.out.mkdir(parents=True, exist_ok=True)
            for name, content in oracle_files(settings, results).items():
                write_new(arguments.out / name, content)
        except OSError as error:
            raise RunError(f"could not save to {arguments.out}: {error}.") from None
    return 0


def _settings(arguments: argparse.Namespace) -> OracleSettings:
    settings = OracleSettings(**given(arguments, declared(OracleSettings)))
    for name in given(arguments, APPLIES_TO):
        if not applies(name, settings):
            setting, values = APPLIES_TO[name]
            raise InputError(
                f"`{name}` has no effect when the {setting} is {getattr(settings, setting)}. "
                f"Leave it out, or choose {' or '.join(values)}."
            )
    # An exact posterior takes no steps, so any sample size will do.
    unbatched = {} if settings.sampler in SGLD_SAMPLERS else {"batch_size": 1}
    langevin = Langevin(**unbatched, **given(arguments, declared(Langevin)))
    return dataclasses.replace(settings, langevin=langevin)
