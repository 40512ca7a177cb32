"""Tables as LaTeX, in which no name of the user's can act as a command."""

import re
from collections.abc import Iterable

from spikewise.report.short import one_line
from spikewise.report.table import Table

_MOST_ROWS = 40
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "{}$&#_%"}
    # At the start of a row, these would be read as arguments of the line break before it.
    | {character: f"{{{character}}}" for character in "[*"}
    | {
        character: f"\\text{name}{{}}"
        for character, name in {
            "\\": "backslash",
            "^": "asciicircum",
            "~": "asciitilde",
            "`": "asciigrave",
            "<": "less",
            ">": "greater",
            "|": "bar",
        }.items()
    }
    | {"α": r"$\alpha$", "±": r"$\pm$", "×": r"$\times$", "−": "$-$", "≤": r"$\leq$", "≥": r"$\geq$"}
)


def escape(text: str) -> str:
    return re.sub("-(?=-)", "-{}", one_line(text).translate(_ESCAPES))


def to_latex(table: Table) -> str:
    """A float that shrinks to the width of the text if it has to. Intervals lie under their values."""
    caption, body = f"{table.title}. {table.caption_for(_MOST_ROWS)}", []
    for row in table.cells(_MOST_ROWS):
        body.append(_row(escape(cell.text) for cell in row))
        if any(cell.beneath for cell in row):
            body.append(_row(cell.beneath and f"{{\\scriptsize {escape(cell.beneath)}}}" for cell in row))
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}, and XeLaTeX or LuaLaTeX for names that are not Latin.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape(caption)}}}",
        rf"\label{{tab:{table.name}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join('r' if column.metric else 'l' for column in table.columns)}}}",
        r"\toprule",
        _row(escape(column.title) for column in table.columns),
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"
