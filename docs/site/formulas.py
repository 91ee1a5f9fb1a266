"""Turns the pages' TeX into MathML, which browsers draw with no script and no download."""

import re

from docutils import nodes
from latex2mathml.converter import convert

# Browsers leave no room around a function's name, and too much around a slash or a sign.
SPACING = {
    r"<mi>(exp|ln)</mi>(?=<mo\b)": r'<mo lspace="0.17em" rspace="0">\1</mo>',
    r"<mi>(exp|ln)</mi>": r'<mo lspace="0.17em" rspace="0.17em">\1</mo>',
    r"<mo>&#x0002F;</mo>": '<mo lspace="0" rspace="0">/</mo>',
    r"(&#x00028;</mo>|&#x0003D;</mo>)<mo>&#x02212;": r'\1<mo lspace="0" rspace="0">&#x02212;',
}


def visit_formula(writer, node):
    is_block, tex = isinstance(node, nodes.math_block), node.astext().strip()
    mathml = convert(tex, display="block" if is_block else "inline")
    if unknown := re.search(r"\\[a-zA-Z]+", mathml):
        raise ValueError(f"{unknown[0]} is no known command, in the formula {tex}")
    for pattern, spaced in SPACING.items():
        mathml = re.sub(pattern, spaced, mathml)
    writer.body.append(f'<div class="formula">{mathml}</div>' if is_block else mathml)
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (visit_formula, None), (visit_formula, None))
