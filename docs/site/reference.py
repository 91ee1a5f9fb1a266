"""Makes the reference: a page of docstrings for each public module, and every command's help."""

import inspect
import re
import shutil

import jaxcl
from tests import interface


def entries(things):
    """Autodoc's directives, for the members that `tests/interface.md` lists and no others."""
    for name, thing in things.items():
        if not inspect.isclass(thing):
            yield f".. autofunction:: {name}"
            continue
        members = ", ".join(interface.public_members(thing))
        options = f":members: {members}\n   :undoc-members:\n   :inherited-members:" * bool(members)
        yield f".. autoclass:: {name}{'' if interface.is_made(thing) else '()'}\n   {options}"


def titled(title, paragraphs):
    return "\n\n".join([f"{title}\n{'=' * len(title)}", *paragraphs])


def pages():
    for module, own, aliases in interface.public_modules(jaxcl, set()):
        name = module.__name__
        also = f"Also here: {', '.join(f'`{alias}`' for alias in aliases)}." * bool(aliases)
        yield f"{name}.rst", titled(name, [f".. automodule:: {name}", also, *entries(own)])
    returned = {f"{cls.__module__}.{cls.__name__}": cls for cls in interface.RETURNED_ONLY}
    yield "returned.rst", titled("Types that are only returned", entries(returned))
    helps = (
        f"## jaxcl {name}\n\n```text\n{parser.format_help(['all'])}```"
        for name, parser in interface.commands().items()
    )
    yield "commands.md", "\n\n".join(["# The commands", *helps])


def write_pages(app):
    shutil.rmtree(folder := app.srcdir / "docs" / "reference", ignore_errors=True)
    folder.mkdir()
    for name, content in pages():
        (folder / name).write_text(content + "\n", "utf-8")


def as_plain_text(app, what, name, thing, options, lines):
    """Docstrings are written for `help()`. Sphinx would take some of their signs for markup."""
    if lines and lines[0].startswith("Alias for field number"):
        lines.clear()
    if lines and what in ("attribute", "data", "property"):
        lines[0] = f": {lines[0]}"  # What stands before the first colon is taken for a type.
    is_example = False
    for at, line in enumerate(lines):
        is_example = line.startswith(">>>") or (is_example and bool(line))
        parts = re.split(r"(`[^`]*`|\*\*)", line)
        parts[::2] = (re.sub(r"[|*]|_(?![A-Za-z0-9])", r"\\\g<0>", part) for part in parts[::2])
        parts[1::2] = (part + r"\ " * part.startswith("`") for part in parts[1::2])
        lines[at] = line if is_example else "".join(parts)


def short_signature(app, what, name, thing, options, signature, returns):
    """The options that a function passes on are explained below it, and would fill a screen."""
    return (interface.signature(thing), None) if signature not in (None, "", "()") else None


def setup(app):
    app.setup_extension("sphinx.ext.autodoc")
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-signature", short_signature)
    app.connect("autodoc-process-docstring", as_plain_text, priority=400)
