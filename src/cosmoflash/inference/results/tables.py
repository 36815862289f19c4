"""A table of text and equations, as LaTeX or Markdown."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {mark: f"\\{mark}" for mark in "&%$#_{}"}
_LATEX |= {"Λ": r"$\Lambda$", "Ω": r"$\Omega$", "ν": r"$\nu$", "σ": r"$\sigma$", "×": r"$\times$", "ℓ": r"$\ell$"}


class Cell(NamedTuple):
    """Plain text, and any equation that LaTeX shows in its place."""

    text: str
    equation: str = ""


Rows = Sequence[Sequence[Cell]]


def latex(header: Sequence[Cell], *blocks: Rows) -> str:
    """Return a ``tabular`` that needs no package, with a rule between the blocks."""

    def line(row: Sequence[Cell]) -> str:
        cells = (
            f"${equation}$" if equation else " ".join(text.split()).translate(str.maketrans(_LATEX))
            for text, equation in row
        )
        return " & ".join(cells) + r" \\"

    lines = [text for block in ([header], *blocks) if block for text in (r"\hline", *map(line, block))]
    return "\n".join((rf"\begin{{tabular}}{{l{'c' * (len(header) - 1)}}}", *lines, r"\hline", r"\end{tabular}", ""))


def markdown(header: Sequence[Cell], *blocks: Rows) -> str:
    """Return a table in which no cell is read as markup."""

    def line(row: Sequence[Cell]) -> str:
        cells = (re.sub(r"[\\`*_\[\]|$~&]|<(?! )", r"\\\g<0>", " ".join(cell.text.split())) for cell in row)
        return f"| {' | '.join(cells)} |"

    return "\n".join((line(header), "|---" * len(header) + "|", *(line(row) for block in blocks for row in block), ""))
