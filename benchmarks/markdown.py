"""Markdown tables, which the docs hold between `<!-- name -->` and `<!-- end -->` markers."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

Row = Mapping[str, object]
"""The cells of a table row, by column heading."""
Rows = Sequence[Row]


def format_table(rows: Rows) -> str:
    """Return `rows` as a Markdown table, with a dash in each missing cell."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [
        headings,
        ["---"] * len(headings),
        *([row.get(heading, "–") for heading in headings] for row in rows),
    ]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def replace_table(page: Path, name: str, rows: Rows) -> None:
    """Replace the table after the marker `name` in `page` with `rows`."""
    pattern = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    text, match_count = pattern.subn(
        lambda match: match[1] + format_table(rows) + match[2], page.read_text(encoding="utf-8")
    )
    if not match_count:
        raise LookupError(f"{page} has no marker <!-- {name} -->")
    page.write_text(text, encoding="utf-8")
