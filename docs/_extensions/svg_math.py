"""Sphinx extension that renders equations as inline SVG, so that pages need no network or math font."""

from html import escape

import ziamath
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

FONT_SIZE_PIXELS = 18


def render_equation(latex: str, is_inline: bool) -> str:
    """Return HTML that shows `latex` in the colour of the surrounding text, aligned with its baseline."""
    equation = ziamath.Latex(latex, size=FONT_SIZE_PIXELS, color="currentColor", inline=is_inline)
    style = f"display: inline-flex; vertical-align: {equation.getyofst():.2f}px"
    return f'<span role="img" aria-label="{escape(latex)}" style="{style}">{equation.svg()}</span>'


def write_inline_math(translator: HTML5Translator, node: nodes.math) -> None:
    """Write the equation in `node` within the current line."""
    translator.body.append(render_equation(node.astext(), is_inline=True))
    raise nodes.SkipNode


def write_block_math(translator: HTML5Translator, node: nodes.math_block) -> None:
    """Write the equation in `node` as a centred paragraph, which scrolls on a narrow screen."""
    equation = render_equation(node.astext(), is_inline=False)
    translator.body.append(f'<p style="text-align: center; overflow-x: auto">{equation}</p>')
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    """Register the renderer for `html_math_renderer = "svg"`."""
    ziamath.config.svg2 = False  # SVG 2 output has element ids, which would repeat within a page
    app.add_html_math_renderer("svg", (write_inline_math, None), (write_block_math, None))
