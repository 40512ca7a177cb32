import re
import shutil
import string
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spikewise.report.latex import escape, to_latex
from spikewise.report.table import Column, Table
from tests.report.summaries import GOOD

# All that `escape` may leave for TeX to act on.
_HARMLESS = re.compile(r"\\[{}$&#_%]|\\text[a-z]+\{\}|\{[\[*]?\}|\$(-|\\(alpha|pm|times|leq|geq))\$")


def table(names):
    columns = [Column("name", names[0]), Column("auc", "AUC", "auc")]
    return Table("test", names[0], "Caption.", columns, [[name, GOOD] for name in names])


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("$x$ & 5%_#", r"\$x\$ \& 5\%\_\#"),
        ("^^5c", r"\textasciicircum{}\textasciicircum{}5c"),
        ("[a]\n\nb", "{[}a]  b"),
        ("−0.1 to vt-2 a--b", "$-$0.1 to vt-2 a-{}-b"),
        ("=1+1 病気", "=1+1 病気"),
    ],
)
def test_text_is_escaped(text, latex):
    assert escape(text) == latex


@settings(derandomize=True)
@given(st.text(string.printable + "α±−é\x00\u2028"))
def test_no_special_character_survives(text):
    assert not set(_HARMLESS.sub("", escape(text))) & set("\\{}$&#_%^~\n\r\x00")


def test_a_long_table_is_cut_and_says_so():
    latex = to_latex(table([f"row {k}" for k in range(1000)]))
    assert "row 39 & 0.900" in latex and "row 40" not in latex
    assert "first 40 of 1,000 rows" in latex


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_tex_sets_a_table_of_every_punctuation_mark(tmp_path):
    names = [r"\undefined{é} α ± 5%", *(mark + "x" for mark in string.punctuation)]
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "a.tex").write_text(
        f"{preamble}\n{to_latex(table(names))}\\end{{document}}", encoding="utf-8"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout
