"""Sphinx's settings. The source is the repository's root, so that links serve there too."""

import shutil
import sys
from pathlib import Path

from docutils import nodes
from pygments.lexers.shell import BashLexer

sys.path[:0] = [str(Path(__file__).parent), str(Path(__file__).parents[2])]

CONTENTS = {
    "Tutorials": "docs/tutorial-jax docs/tutorial-method docs/tutorial-audit",
    "Guides": "docs/certificates docs/experiments docs/methods docs/models docs/data "
    "docs/transformations docs/gpus docs/audits",
    "Theory and figures": "docs/theorems docs/paper docs/results docs/performance",
    "Reference": "docs/reference/* docs/formats CHANGELOG CONTRIBUTING",
}

LONGEST_UNBROKEN_CELL = 14

project = html_title = "jaxcl"
root_doc = "README"
include_patterns = ["*.md", "docs/**"]
exclude_patterns = [".*", "build", "runs"]
extensions = ["myst_parser", "sphinx.ext.napoleon", "sphinx_copybutton", "formulas", "reference"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
default_role = "literal"
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_numpy_docstring = False
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_math_renderer = "mathml"
html_static_path = html_css_files = ["style.css"]
html_show_copyright = html_copy_source = False


def add_contents(app, page, source):
    for caption, pages in CONTENTS.items() if page == root_doc else ():
        lines = [
            "```{toctree}",
            ":hidden:",
            ":glob:",
            f":caption: {caption}",
            *pages.split(),
            "```",
        ]
        source[0] += "\n" + "\n".join(lines) + "\n"


def mark_long_cells(app, tree):
    for cell in tree.findall(nodes.entry):
        if len(cell.astext()) > LONGEST_UNBROKEN_CELL:
            cell["classes"].append("long")


def add_index(app, error):
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.add_lexer("console", BashLexer)  # Those blocks have no prompt.
    app.connect("source-read", add_contents)
    app.connect("doctree-read", mark_long_cells)
    app.connect("build-finished", add_index)
