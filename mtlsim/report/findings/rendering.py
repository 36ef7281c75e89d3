"""Writing a finding's numbers in English, with its template.

A template receives the fields of the finding's dataclass as variables, and those of
`_describe_dataset`. It sets `question`, and `is_alarm` if the finding needs the reader's attention.
It writes the rest by calling the methods of `_FindingBuilder`. The output is plain text, which
the page escapes, so no name or message from a user can become markup.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import jinja2
import pandas as pd
import xarray as xr

from mtlsim.problem.targets import BINARY, CONTINUOUS
from mtlsim.report.findings import data_keys
from mtlsim.report.latex import mark_best_cells
from mtlsim.report.slices import uses_oracle_threshold
from mtlsim.report.text_format import (
    BOUND_LABELS,
    SLACK_LABELS,
    describe_seed_counts,
    format_axis_name,
    format_coordinates,
    format_count,
    format_number,
    get_axis_symbol,
)
from mtlsim.statistics.agreement import MAX_FINITE_SIZE_BIAS, MAX_RELATIVE_BIAS
from mtlsim.statistics.sampling_error import FAMILYWISE_ERROR_RATE, MIN_VERDICT_SEED_COUNT
from mtlsim.statistics.transfer import NEGLIGIBLE_GAIN
from mtlsim.study.metadata import StudyMetadata

# Jinja passes the body of a `{% call %}` block as such a function, named `caller`.
type BlockBody = Callable[[], str]


class KeyFigure(NamedTuple):
    """A number that supports a conclusion. `location` is its cell, or "" if it has none."""

    quantity: str
    value: str
    location: str


@dataclass(frozen=True)
class Finding:
    """One section of the report, as plain text.

    Only the HTML page shows `definitions`, `table` and `notes`; the text report omits them.
    """

    question: str
    conclusion: str
    caveats: list[str]  # facts that change the meaning of the conclusion
    definitions: list[tuple[str, str]]  # each term with its meaning
    key_figures: list[KeyFigure]
    table: pd.DataFrame | None  # for `latex_table`, with attrs["caption"]
    notes: list[str]  # remarks on how the finding was computed
    is_alarm: bool


@dataclass
class _FindingBuilder:
    """Collects the parts of a `Finding` while its template runs, as `report` in the template."""

    sentences: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    definitions: list[tuple[str, str]] = field(default_factory=list)
    key_figures: list[KeyFigure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    table: pd.DataFrame | None = None
    rows: list[dict[str, str]] = field(default_factory=list)
    best_rows: dict[str, list[int]] = field(default_factory=dict)  # bold row indices, by column

    def add_conclusion(self, caller: BlockBody) -> str:
        self.sentences.append(_to_single_line(caller()))
        return ""

    def add_caveat(self, caller: BlockBody) -> str:
        self.caveats.append(_to_single_line(caller()))
        return ""

    def add_note(self, caller: BlockBody) -> str:
        self.notes.append(_to_single_line(caller()))
        return ""

    def add_definition(self, term: str, caller: BlockBody) -> str:
        self.definitions.append((_to_single_line(term), _to_single_line(caller())))
        return ""

    def add_figure(self, quantity: str, value: object, location: object = "") -> None:
        self.key_figures.append(KeyFigure(*map(_format_value, (quantity, value, location))))

    def add_row(self, cells: Mapping[str, object], best_columns: Iterable[str] = ()) -> None:
        """Append `cells` to the table, with bold entries in `best_columns`."""
        for column in best_columns:
            self.best_rows.setdefault(column, []).append(len(self.rows))
        self.rows.append({column: _format_value(value) for column, value in cells.items()})

    def finish_table(self, caller: BlockBody) -> str:
        """Make the table from the rows added so far, with the block's body as its caption."""
        self.table = pd.DataFrame(self.rows)
        self.table.attrs["caption"] = _to_single_line(caller())
        for column, row_indices in self.best_rows.items():
            mark_best_cells(self.table, column, row_indices)
        return ""

    def set_table(self, table: pd.DataFrame) -> None:
        self.table = table


def render_finding(template_name: str, result: object, dataset: xr.Dataset) -> Finding:
    """Write `result`, a dataclass computed from `dataset`, with the template `template_name`."""
    builder = _FindingBuilder()
    context = _describe_dataset(dataset) | {"report": builder}
    template = _get_environment().get_template(f"{template_name}.jinja")
    exported = vars(template.make_module(context | vars(result)))
    return Finding(
        question=_to_single_line(exported["question"]),
        conclusion=" ".join(builder.sentences),
        caveats=builder.caveats,
        definitions=builder.definitions,
        key_figures=builder.key_figures,
        table=builder.table,
        notes=builder.notes,
        is_alarm=bool(exported.get("is_alarm")),
    )


def _describe_dataset(dataset: xr.Dataset) -> dict[str, object]:
    """Return the template variables that say which kind of study `dataset` is from."""
    study = StudyMetadata.from_attrs(dataset.attrs)
    is_regression = study.target_type is CONTINUOUS
    has_theory = not data_keys.find_generators(dataset).any()
    return {
        "study": study,
        "learner": dataset.attrs.get("learner"),  # None unless `dataset` is a learner's summary
        "is_regression": is_regression,
        "is_binary": study.target_type is BINARY,
        "has_lssvm": study.has_lssvm,
        "has_theory": has_theory,
        "has_penalty_scales": bool(data_keys.find_penalty_scales(dataset).any()),
        "has_label_noise": bool(data_keys.find_label_noise(dataset).any()),
        "has_test_shift": bool(data_keys.find_test_shift(dataset).any()),
        "uses_oracle_threshold": (
            has_theory and not is_regression and uses_oracle_threshold(dataset)
        ),
        "describe_seeds": lambda: describe_seed_counts(dataset),
    }


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mtlsim.report", "templates/findings"),
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        finalize=_format_value,
        optimized=False,  # each template runs about once, so optimising it would not pay off
    )
    environment.filters |= {
        "number": format_number,
        "signed": "{:+.2g}".format,
        "percent": _format_percent,
        "relative": _format_relative,
        "counted": format_count,
        "symbol": get_axis_symbol,
        "axis_name": format_axis_name,
        "coordinates": format_coordinates,
        "round_up": _round_up_count,
    }
    environment.globals |= {
        "BOUND_LABELS": BOUND_LABELS,
        "SLACK_LABELS": SLACK_LABELS,
        "FAMILYWISE_ERROR_RATE": FAMILYWISE_ERROR_RATE,
        "MAX_FINITE_SIZE_BIAS": MAX_FINITE_SIZE_BIAS,
        "MAX_RELATIVE_BIAS": MAX_RELATIVE_BIAS,
        "MIN_VERDICT_SEED_COUNT": MIN_VERDICT_SEED_COUNT,
        "NEGLIGIBLE_GAIN": NEGLIGIBLE_GAIN,
    }
    return environment


def _format_value(value: object) -> str:
    """Return the default text of `value`: three digits of a float, and "n/a" for None or NaN."""
    if value is None:
        return "n/a"
    if isinstance(value, float):
        return format_number(value)
    return f"{value:,}" if isinstance(value, int) else _to_single_line(str(value))


def _format_percent(fraction: float, decimals: int = 0) -> str:
    return "n/a" if pd.isna(fraction) else f"{fraction:.{decimals}%}"


def _format_relative(ratio: float) -> str:
    """Return `ratio` as a percentage with two significant digits, as it may be of any magnitude."""
    return "n/a" if pd.isna(ratio) else f"{format_number(100 * ratio, 2)}%"


def _round_up_count(count: int) -> int:
    """Round `count` up to two significant digits: 1833 becomes 1900."""
    step: int = 10 ** max(0, len(str(count)) - 2)
    return math.ceil(count / step) * step


def _to_single_line(text: str) -> str:
    """Collapse the whitespace in `text`, and drop control characters such as escape codes."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(printable.split())
