"""The report: a queue of findings that an analyst can work through, as one HTML page.

`build_report` fills in the template `report.html`. Each finding opens to its rows and its charts,
and can be marked as confirmed or dismissed. The script in `report.js` filters the queue, and joins
the marked findings' rows into a CSV file of verdicts. Drift, cases and the scores' distribution
follow the queue.

The page makes no network request, which its content security policy enforces. All of a user's text
is escaped here, and the script only ever handles it as text.
"""

import base64
import csv
import hashlib
import io
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd

from pyod_context.review import charts, pictures
from pyod_context.review.findings import Finding, Findings, find_findings
from pyod_context.review.ranking import find_cases
from pyod_context.review.reasons import Review
from pyod_context.storage.files import replacing
from pyod_context.tables.columns import Category
from pyod_context.tables.frames import Name, Names, names_of, resolve
from pyod_context.tables.phrases import show, show_name
from pyod_context.tables.schema import Schema
from pyod_context.tables.spreadsheets import as_inert_text
from pyod_context.tables.timeline import Window
from pyod_context.tables.values import as_text

N_FINDINGS = 50
"""How many findings a report lists by default."""

_MAX_SHOWN_ROWS = 25
"""The most rows of a finding that are shown."""

_MAX_MARKED_ROWS = 2_000
"""The most rows of a finding that a verdict covers. More would only swell the page."""

_MAX_CELL_LENGTH = 200
"""The most characters of a cell that are shown. The file of verdicts has them all."""

_MAX_CASES = 12
"""The most cases that the report shows. The `cases` command lists all."""

_MAX_CONTEXTS = 8
"""The most values of one context column that the report lists."""


@dataclass(frozen=True, repr=False)
class Report:
    """A review queue as one self-contained HTML page, which a detector's `report` returns.

    It shows itself in a notebook. The page holds rows of your table, so share it as you would them.

    Parameters
    ----------
    html : str
        The whole page.
    """

    html: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a file, whole or not at all.

        Parameters
        ----------
        path : str or path-like
            The file to write, such as "report.html".
        """
        with replacing(path) as scratch:
            scratch.write_bytes(self.html.encode(errors="replace"))

    def _repr_html_(self) -> str:
        """Return the page in a frame, which keeps its style and script apart from the notebook."""
        frame = "title='Report' sandbox='allow-scripts allow-downloads'"
        style = "width: 100%; height: 45rem; border: 0"
        return f'<iframe {frame} style="{style}" srcdoc="{escape(self.html)}"></iframe>'

    def __repr__(self) -> str:
        return f"<Report of {len(self.html):,} characters. Write it with .save('report.html').>"


@dataclass(frozen=True)
class Contents:
    """What to put in a report, besides the scored rows.

    Attributes
    ----------
    title, detector
        The names of the data and of the model's class.
    drift
        A result of `find_drift`, or None to leave that out.
    impact, show
        The column of amounts, and any further columns to show.
    top
        The most findings to list.
    window, by
        What defines the cases, if the rows are events.
    separator
        The separator of the CSV file of verdicts.
    """

    title: str
    detector: str
    drift: pd.DataFrame | None = field(default=None, compare=False)
    impact: Name | None = None
    show: Names = None
    top: int = N_FINDINGS
    window: Window | None = None
    by: Names = None
    separator: str = ","


def build_report(
    review: Review,
    threshold: float,
    table: pd.DataFrame,
    amounts: np.ndarray | None,
    contents: Contents,
) -> Report:
    """Return the report on a `table`, whose cells are shown as they are, and its `review`.

    `amounts` are those of `read_impact`.
    """
    if not len(table):
        raise ValueError(f"{contents.title} has no rows to report on.")
    cells = _cells_to_show(review, table, contents)
    findings = find_findings(review, threshold, amounts, contents.top)
    queue = _Queue(findings, cells, table.index, contents)
    items = "".join(map(queue.item, findings.listed))
    n_flagged = int(np.sum(review.scores > threshold))
    context = review.reviewer.description.context
    folder = Path(__file__).parent
    script = (folder / "report.js").read_text(encoding="utf-8")
    page = Template((folder / "report.html").read_text(encoding="utf-8")).substitute(
        title=escape(contents.title),
        detector=escape(contents.detector),
        context=escape(", ".join(map(str, context)) or "none"),
        rows=f"{len(table):,}",
        flagged=f"{n_flagged:,}",
        share=f"{n_flagged / len(table):.2%}",
        threshold=f"{threshold:.4g}",
        n_findings=f"{findings.n_findings:,}",
        order="how odd and how large they are" if findings.has_impact else "how odd they are",
        drift="" if contents.drift is None else _render_drift(contents.drift),
        columns=_options(
            name for finding in findings.listed for name in queue.odd_columns(finding)
        ),
        actors=_options(name for finding in findings.listed for name in queue.actors(finding)),
        findings=items,
        csv_header=escape(queue.as_csv([[*map(str, cells), "verdict"]])[0]),
        separator=escape(contents.separator),
        digest=hashlib.sha256(items.encode(errors="replace")).hexdigest()[:16],
        cases=_render_cases(review, contents.window, contents.by, threshold),
        histogram=charts.histogram(review.scores, threshold),
        contexts=_render_contexts(review, threshold),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return Report(page)


def _cells_to_show(review: Review, table: pd.DataFrame, contents: Contents) -> pd.DataFrame:
    """Return the model's columns, the IDs that training left out, and those that were asked for.

    A column that was ignored, or that training never had, may be private, and is not shown unasked.
    """
    schema = review.reviewer.schema
    names = names_of(table)
    asked = [*resolve(contents.show, names, "show")]
    if contents.impact is not None:
        asked.append(contents.impact)
    wanted = {*map(str, (*schema.sources.values(), *_not_ignored(schema), *asked))}
    shown = {n: table.iloc[:, i].array for i, n in enumerate(names) if str(n) in wanted}
    # Columns that were matched by position, or are nested, go under the model's names.
    missing = [name for name in schema.sources.values() if str(name) not in map(str, shown)]
    return pd.DataFrame(
        shown | {name: review.frame[name].array for name in missing if name in review.frame}
    )


def _not_ignored(schema: Schema) -> list[Name]:
    """Return the training columns that were not ignored. An older model knows only its IDs."""
    if schema.ignored is None:
        return [*schema.identifiers]
    return [name for name in schema.names if name not in schema.ignored]


@dataclass(frozen=True)
class _Queue:
    """Renders the findings. `cells` are the columns to show, and `labels` name the rows."""

    findings: Findings
    cells: pd.DataFrame
    labels: pd.Index
    contents: Contents

    def item(self, finding: Finding) -> str:
        """Return one finding as a list item, with the data that the script needs."""
        causes, rows = self.findings.causes, finding.group.rows
        facts = [f"{len(rows):,} row{'s' * (len(rows) > 1)}", f"score {finding.score:.1f}"]
        if self.findings.has_impact:
            facts.insert(1, f"{self.contents.impact} {finding.impact:,.2f}")
        marked = rows[:_MAX_MARKED_ROWS]
        texts = [[*map(as_text, row)] for row in self.cells.iloc[marked].astype(object).to_numpy()]
        data = {
            "columns": self.odd_columns(finding),
            "actors": self.actors(finding),
            "rows": dict(zip(marked.tolist(), self.as_csv(texts), strict=True)),
        }
        note = ""
        if len(rows) > _MAX_SHOWN_ROWS:
            covered = "all" if len(rows) == len(marked) else f"the first {len(marked):,}"
            note = f"These are the first {_MAX_SHOWN_ROWS} rows. A verdict covers {covered}."
        buttons = (
            f"<button type='button' value='{value}' aria-pressed='false'>{name}</button>"
            for name, value in (("Confirm", 1), ("Dismiss", 0))
        )
        drawn = pictures.of_finding(causes, finding.group) if causes else ""
        reason = finding.reason or "A plain PyOD model gives no reasons."
        return (
            f'<li data-finding="{escape(json.dumps(data))}"><details><summary>'
            f"<span class='reason'>{escape(reason)}</span>"
            f"<span class='note'>{escape(' · '.join(facts))}</span></summary>"
            f"<div class='charts'>{drawn}</div>"
            f"{self._rows(finding, texts)}<p class='note'>{note}</p></details>"
            f"<div class='verdict' role='group' aria-label='Verdict'>{''.join(buttons)}</div>"
            "</li>\n"
        )

    def odd_columns(self, finding: Finding) -> list[str]:
        """Return what a finding is about: the columns that are odd in it, or such as "activity"."""
        return sorted({name for row in finding.group.rows[:1] for name in self._odd(finding, row)})

    def actors(self, finding: Finding) -> list[str]:
        causes = self.findings.causes
        if not causes or causes.actor is None:
            return []
        cells = causes.review.frame[causes.actor].iloc[finding.group.rows[:_MAX_MARKED_ROWS]]
        column = causes.review.reviewer.schema[causes.actor]
        return sorted({show(cell, column) for cell in cells.drop_duplicates()})

    def as_csv(self, rows: Iterable[Sequence[str]]) -> list[str]:
        """Return each row as a line of CSV, in which no text would run as a formula."""
        lines = []
        for row in rows:
            line = io.StringIO()
            csv.writer(line, delimiter=self.contents.separator).writerow(map(as_inert_text, row))
            lines.append(line.getvalue().removesuffix("\r\n"))
        return lines

    def _odd(self, finding: Finding, row: int) -> set[str]:
        """Return the names of the columns, or the kinds of event, that are odd in one row."""
        causes = self.findings.causes
        if not causes:
            return set()
        sources = causes.review.reviewer.schema.sources
        topics = (causes.topics[n] for n in (finding.group.topic, *causes.odd_topics(row)))
        return {
            str(sources.get(t.column, t.column))
            if t.kind == "column" and t.column is not None
            else t.kind
            for t in topics
        }

    def _rows(self, finding: Finding, texts: list[list[str]]) -> str:
        """Return the table of a finding's first rows, with the odd cells marked."""
        causes, names = self.findings.causes, [*map(str, self.cells)]
        history = causes and causes.review.reviewer.history
        body = []
        for row, cells in zip(finding.group.rows[:_MAX_SHOWN_ROWS], texts, strict=False):
            odd = self._odd(finding, row)
            if history and odd & {"activity", "pace"}:
                odd.add(str(history.timeline.name))
            shown = (escape(_shortened(cell)) for cell in cells)
            marked = [
                f"<mark>{cell or 'missing'}</mark>" if name in odd else cell
                for name, cell in zip(names, shown, strict=True)
            ]
            body.append([escape(as_text(self.labels[row])), *marked])
        table = _render_table("rows", ["Row", *map(escape, names)], body)
        return f"<div class='wide' tabindex='0' role='region' aria-label='Rows'>{table}</div>"


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_CELL_LENGTH else text[:_MAX_CELL_LENGTH] + "…"


def _options(names: Iterable[str]) -> str:
    return "".join(f'<option value="{escape(n)}">{escape(n)}</option>' for n in sorted({*names}))


def _render_drift(drift: pd.DataFrame) -> str:
    """Return the section on drift. It comes first, as drift can explain a whole queue."""
    moved = drift[drift["drifted"]].sort_values("distance", ascending=False)
    if moved.empty:
        return "<p class='note'>No column has drifted since training.</p>"
    rows = [
        [escape(str(name)), f"{distance:.2f}", escape(detail)]
        for name, distance, _, detail in moved.itertuples()
    ]
    return "<h2>Drift since training</h2>" + _render_table(
        "drift", ["Column", "Distance", "How"], rows
    )


def _render_contexts(review: Review, threshold: float) -> str:
    """Return a table for each categorical context column, of its values with most flagged rows."""
    schema, is_flagged = review.reviewer.schema, pd.Series(review.scores > threshold)
    tables = []
    for name in review.reviewer.description.context:
        if not isinstance(schema[name], Category):
            continue
        by_value = is_flagged.groupby(review.frame[name].to_numpy(object), dropna=False, sort=False)
        tally = by_value.agg(["sum", "size"]).query("sum > 0")
        ranked = tally.sort_values(["sum", "size"], ascending=[False, True], kind="stable")
        rows = [
            [escape(show(value, schema[name])), f"{n:,}", f"{size:,}", f"{n / size:.0%}"]
            for value, n, size in ranked.head(_MAX_CONTEXTS).itertuples()
        ]
        header = [escape(show_name(name)), "Flagged", "Rows", "Share"]
        tables.append(_render_table("contexts", header, rows))
    return "".join(tables) or "<p class='note'>This model has no categorical context.</p>"


def _render_table(kind: str, header: list[str], rows: Iterable[list[str]]) -> str:
    """Return a table of the CSS class `kind`. The header and cells must already be escaped."""
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>\n" for row in rows)
    return f"<table class='{kind}'><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>"


def _render_cases(review: Review, window: Window | None, by: Names, threshold: float) -> str:
    """Return the section on the top cases, or "" unless the rows are events."""
    if not review.trace:
        return ""
    cases = find_cases(review, window, by, _MAX_CASES)
    items = []
    for index, case in enumerate(cases.table.itertuples(index=False)):
        *values, start, end, n_rows, score, reason = case
        named = [f"{n} {as_text(v) or 'missing'}" for n, v in zip(cases.by, values, strict=True)]
        who = ", ".join(named) if n_rows or not pd.isna(values).all() else ""
        chart = pictures.of_case(review, cases, index, threshold) if n_rows else ""
        noun = "event" if n_rows == 1 else "events"
        items.append(
            f"<li><div><h3>{escape(who or 'All events')}</h3>"
            f"<p class='note'>{_period(start, end)} &middot; {n_rows:,} {noun}"
            f" &middot; score {score:.1f}</p><p>{escape(reason)}</p></div>{chart}</li>\n"
        )
    return f"<h2>Cases</h2>\n<ol class='cases'>\n{''.join(items)}</ol>"


def _period(start: pd.Timestamp | float, end: pd.Timestamp | float) -> str:
    """Format a case's start and end. The end's date is left out if it is the same."""
    if pd.isna(start):
        return "no time"
    if not (isinstance(start, pd.Timestamp) and isinstance(end, pd.Timestamp)):
        return f"{start:,.15g} to {end:,.15g}"
    digits = 8 if start.second or end.second else 5
    (day, first), (last_day, last) = (str(time).split() for time in (start, end))
    until = last[:digits]
    if day != last_day:
        until = f"{end.day_name()[:3]} {last_day} {until}"
    zone = end.tzname() if end.tz and end.year < 10_000 else ""
    return f"{start.day_name()[:3]} {day} {first[:digits]} to {until} {zone}".strip()
