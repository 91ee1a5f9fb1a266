"""An experiment in a TOML file, whose keys are the command's flags."""

import argparse
import tomllib
from pathlib import Path

from jaxcl.errors import InputError

FORMAT_VERSION = 1
MAX_BYTES = 2**20
PATHS = ("data", "out", "tensorboard")
"""These, and the pools, are relative to the file."""


def names_a_file(arguments: argparse.Namespace) -> bool:
    return str(getattr(arguments, "stream", "")).lower().endswith(".toml")


def with_experiment_file(arguments: argparse.Namespace) -> argparse.Namespace:
    """The command's words again, after the file's flags, so that they win.

    Tables, such as `[grid]`, are left in `tables` for a command that has that default.
    """
    path, parser = Path(arguments.stream), arguments.parser
    (words := list(parser.words)).remove(arguments.stream)
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise InputError(f"it is above the limit of {MAX_BYTES:,} bytes.")
        options = tomllib.loads(content.decode("utf-8-sig"))
        options = {key.replace("-", "_"): value for key, value in options.items()}
        # Plain `format` is a flag of compare.
        if (version := options.pop("jaxcl_format", 1)) != FORMAT_VERSION:
            raise InputError(
                f"it has format {version!r:.20}, and this jaxcl reads {FORMAT_VERSION}. Upgrade it."
            )
        tables = {n: options.pop(n) for n in list(options) if isinstance(options[n], dict)}
        if tables and not hasattr(arguments, "tables"):
            raise InputError(f"the table [{min(tables)}] is for jaxcl compare.")
        for name, value in options.items():
            is_path = name in PATHS or name.endswith("_pool")
            if is_path and isinstance(value, str) and not value.startswith("tfds:"):
                options[name] = str(path.parent / Path(value).expanduser())
        stream = [str(options.pop("stream"))] if "stream" in options else []
        parser.parse_args(flags := parser.as_words(options))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it so.") from None
    except (InputError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path}: {error}") from None
    return parser.parse_args([*stream, *flags, *words], argparse.Namespace(tables=tables))
