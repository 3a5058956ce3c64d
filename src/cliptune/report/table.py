"""A table, for the terminal, Markdown or LaTeX. A user's text stays text in each."""

import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tabulate import LATEX_ESCAPE_RULES, tabulate

from .wording import printable

_LATEX = {
    **LATEX_ESCAPE_RULES,
    # Braced, or the \\ that ends the line above would take them as its own arguments.
    **{character: f"{{{character}}}" for character in "[]*"},
    "|": r"\textbar{}",
    "±": r"$\pm$",
    '"': "''",
}


class Best(str):
    """A cell that LaTeX sets in bold."""


@dataclass
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    stubs: int = 1  # How many of its first columns name the rows.

    @classmethod
    def of_records(cls, records: Sequence[Mapping[str, Any]], *details: Any) -> Self:
        """A column for each key. A record that lacks one has None there."""
        header = list(dict.fromkeys(key for record in records for key in record))
        return cls(header, [list(map(record.get, header)) for record in records], *details)

    def terminal(self) -> str:
        """One that would wrap is split into several, each with the columns that name the rows."""
        width, stubs = shutil.get_terminal_size((120, 24)).columns, range(self.stubs)

        def part(columns: Sequence[int]) -> str:
            header, *rows = ([row[c] for c in columns] for row in (self.header, *self.rows))
            return table(header, rows)

        parts: list[list[int]] = []
        for column in range(self.stubs, len(self.header)):
            if not parts or max(map(len, part([*parts[-1], column]).splitlines())) + 2 > width:
                parts.append([*stubs])
            parts[-1].append(column)
        return "\n\n".join([printable(self.caption), *map(part, parts)])

    def markdown(self) -> str:
        return f"## {in_markdown(self.caption)}\n\n{self._laid_out(in_markdown, 'github')}"

    def latex(self, label: str, notes: Sequence[str] = ()) -> str:
        """It needs booktabs, whose own format in tabulate would escape the bold, and graphicx."""
        sides = ["left" if c < self.stubs else "right" for c in range(len(self.header))]
        body = self._laid_out(in_latex, "latex_raw", colalign=sides)
        for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
            body = body.replace(r"\hline", rule, 1)
        head = rf"\caption{{{in_latex(self.caption)}}}", rf"\label{{tab:{label}}}"
        fitted = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", f"{body}}}"
        foot = [r"\par\smallskip\footnotesize", *map(in_latex, notes)] if notes else []
        return "\n".join([r"\begin{table}", r"\centering", *head, *fitted, *foot, r"\end{table}"])

    def _laid_out(self, escape: Callable[[Any], str], style: str, **settings: Any) -> str:
        cells = [list(map(escape, row)) for row in (self.header, *self.rows)]
        return tabulate(cells, "firstrow", style, disable_numparse=True, **settings)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """As plain text, however wide."""
    return Table(header, list(rows))._laid_out(lambda cell: printable(str(cell)), "simple")


def in_markdown(cell: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#$@]|:(?=//)|^[-+]", r"\\\g<0>", printable(str(cell)))


def in_latex(cell: object) -> str:
    from pylatexenc.latexencode import unicode_to_latex

    text = printable(str(cell)).translate(str.maketrans(_LATEX)).replace("--", "-{}-")
    # That library takes % and & for letters to escape too, so it is given only the others.
    text = re.sub(
        r"[^ -~]+", lambda odd: unicode_to_latex(odd[0], unknown_char_warning=False), text
    )
    return rf"\textbf{{{text}}}" if isinstance(cell, Best) else text
