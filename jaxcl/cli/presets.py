"""Named sets of flags for `jaxcl run`."""

import argparse
from typing import Any

from jaxcl.cli.options import fill_unset
from jaxcl.errors import require_choice

PRESETS: dict[str, dict[str, Any]] = {}


def add_preset_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", metavar="NAME", help=", ".join(PRESETS))


def apply_preset(arguments: argparse.Namespace) -> None:
    """Flags that the user gave win over the preset's."""
    if arguments.preset is not None:
        require_choice("preset", arguments.preset, PRESETS)
        fill_unset(arguments, PRESETS[arguments.preset])
