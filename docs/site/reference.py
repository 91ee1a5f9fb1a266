"""Makes the reference: a page of docstrings for each public module, and every command's help."""

import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

sys.path.insert(0, str(Path(__file__).parents[2]))

import jaxcl
from tests import interface


def _entries(things: Mapping[str, Any]) -> Iterator[str]:
    """mkdocstrings' directives. They show the members that docs/api.md lists, and no others."""
    for name, thing in things.items():
        members = list(interface.public_members(thing)) if inspect.isclass(thing) else []
        options = {"members": members or False, "merge_init_into_class": interface.is_made(thing)}
        # By where it is defined, since `learners.der` is a module too.
        yield f"::: {thing.__module__}.{name}\n    options: {json.dumps(options)}"


def _module_page(module: ModuleType, own: Mapping[str, Any], aliases: list[str]) -> str:
    also = f"Also here: {', '.join(f'`{alias}`' for alias in aliases)}." * bool(aliases)
    return "\n\n".join([f"# {module.__name__}", inspect.getdoc(module) or "", also, *_entries(own)])


def _pages() -> Iterator[tuple[str, str]]:
    for module, own, aliases in interface.public_modules(jaxcl, set()):
        yield module.__name__, _module_page(module, own, aliases)
    returned = {cls.__name__: cls for cls in interface.RETURNED_ONLY}
    yield "returned", "\n\n".join(["# Types that are only returned", *_entries(returned)])
    helps = (
        f"## jaxcl {name}\n\n```text\n{parser.format_help(['all'])}```"
        for name, parser in interface.commands().items()
    )
    yield "commands", "\n\n".join(["# The commands", *helps])


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, content in _pages():
        files.append(File.generated(config, f"reference/{name}.md", content=content))
    return files
