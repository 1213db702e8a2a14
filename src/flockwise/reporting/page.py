"""The content of a report, and its rendering as a self-contained HTML page with CSV tables."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from flockwise.runtime.files import write_bytes, write_csv
from flockwise.visualization.rendering import render_png

PAGE_FILENAME = "index.html"
PRINT_DPI = 160


@dataclass(frozen=True)
class Table:
    """A table that is shown on the page and written to a CSV file."""

    name: str
    """The stem of the CSV file's name."""
    caption: str
    display_rows: Sequence[Mapping[str, str]]
    """The formatted cells for the page."""
    csv_rows: Sequence[Mapping[str, object]]
    """The unformatted values for the CSV file."""


@dataclass(frozen=True)
class Answer:
    """The content of one section of the report."""

    text: str
    tables: Sequence[Table] = ()
    figures: Mapping[str, Figure] = field(default_factory=dict)
    """The figures, keyed by caption."""
    parameters: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Preface:
    """The text that precedes the answers."""

    introduction: str
    glossary: Mapping[str, str]
    deviations: Mapping[str, str]
    """The deviations from the lab assignment, keyed by topic."""


def write_page(directory: Path, preface: Preface, answers: Mapping[tuple[str, str], Answer]) -> list[Path]:
    """Write the page and its CSV tables to `directory`, and return their paths, the page's first.

    `answers` is keyed by (heading, topic).
    """
    environment = Environment(
        loader=PackageLoader("flockwise.reporting", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["data_url"] = _encode_data_url
    html = environment.get_template("report.html.jinja").render(preface=preface, answers=answers)
    paths = [directory / PAGE_FILENAME]
    write_bytes(paths[0], html.encode())
    for answer in answers.values():
        for table in answer.tables:
            paths.append(directory / f"{table.name}.csv")
            write_csv(paths[-1], table.csv_rows[0], (list(row.values()) for row in table.csv_rows))
    return paths


def _encode_data_url(figure: Figure) -> str:
    figure.set_dpi(PRINT_DPI)
    return "data:image/png;base64," + base64.b64encode(render_png(figure)).decode()
