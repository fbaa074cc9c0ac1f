"""From one file to a queue, and from the page's verdicts back to the model."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from pyod_context import load
from pyod_context.datasets import make_payments

HOSTILE = "=1+1\"><img src=x onerror=alert(1)>;'"


@pytest.fixture
def rows():
    """Payments as a German spreadsheet saves them, with a huge one and a hostile shop."""
    rows, _ = make_payments(2_000, n_users=20, contamination=0, random_state=0)
    rows = rows.assign(ssn=[f"SSN-{number}" for number in rows.index])
    rows.loc[700, "amount"] = 3_102_000.5
    rows.loc[900, ["shop", "amount"]] = HOSTILE, 2_500
    rows.to_csv("payments.csv", index=False, sep=";", decimal=",")
    return rows


AUDIT = "audit payments.csv --sep ; --decimal , --context user --ignore ssn --impact amount"


def test_a_table_of_findings_numbers_the_rows_from_one(cli, rows):
    cli(f"{AUDIT} -o findings.csv")
    top = pd.read_csv("findings.csv", sep=";", decimal=",").iloc[0]
    assert (json.loads(top["rows"]), top["impact"]) == ([701], 3_102_000.5)
    assert top["reason"].startswith("amount is 3,102,000.5, but usually ")


def test_ignored_columns_are_shown_only_if_asked(cli, rows):
    cli(f"{AUDIT} -o report.html")
    assert "SSN-" not in Path("report.html").read_text(encoding="utf-8")
    cli(f"{AUDIT} --show SSN -o report.html")
    assert "<td>SSN-700</td>" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("column", "message"), [("amout", "'amount'"), ("shop", "not numeric")])
def test_a_bad_impact_column_writes_nothing(cli, rows, column, message):
    assert message in cli(f"{AUDIT} --impact {column} --save d.npz -o report.html", fails=True)
    assert [path.name for path in Path().iterdir()] == ["payments.csv"]


@pytest.fixture
def page():
    """A page of a phone's width, and a list of all that it requests or complains of."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 375, "height": 700})
        page.complaints = []
        page.on("request", lambda r: r.url.startswith("file:") or page.complaints.append(r.url))
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda problem: page.complaints.append(problem))
        yield page
        browser.close()


@pytest.mark.browser
def test_verdicts_marked_by_keyboard_update_the_model(cli, rows, page):
    cli(f"{AUDIT} --time time --save detector.npz -o report.html")
    page.goto(Path("report.html").resolve().as_uri())
    findings = page.locator("#queue > li")
    first, hostile = findings.first, findings.filter(has_text="onerror").first
    first.locator("summary").focus()
    page.keyboard.press("Enter")
    assert first.locator("mark").first.inner_text() == "3102000,5"
    assert first.locator("svg circle.flagged").is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    for key in ("Tab", "Tab", "Space"):  # Past the table of rows, to "Confirm".
        page.keyboard.press(key)
    hostile.get_by_role("button", name="Dismiss").press("Enter")
    page.reload()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download verdicts").press("Enter")
    download.value.save_as("verdicts.csv")

    reviewed = pd.read_csv("verdicts.csv", sep=";", decimal=",").set_index("amount")
    assert reviewed.loc[3_102_000.5, "verdict"] == 1
    assert reviewed.loc[2_500, ["shop", "verdict"]].tolist() == [f"'{HOSTILE}", 0]
    assert "ssn" not in reviewed
    said = cli("update detector.npz --verdicts verdicts.csv -o model.onnx")
    assert f"1 confirmed and {len(reviewed) - 1} dismissed" in said
    assert "warning" not in said
    experience = load("detector.npz")._experience
    assert experience.verdicts.is_in(experience.reservoir, load("detector.npz")._state.schema).all()
    assert not page.complaints


@pytest.mark.browser
def test_the_queue_filters_by_column_and_actor(cli, rows, page):
    cli(f"{AUDIT} -o report.html")
    page.goto(Path("report.html").resolve().as_uri())
    shown = page.locator("#queue > li:visible .reason")
    n_findings = shown.count()
    page.get_by_label("Column").select_option("amount")
    assert 0 < shown.count() < n_findings
    assert "amount is 3,102,000.5" in shown.first.inner_text()
    page.get_by_label("Actor").fill(user := rows["user"][700])
    assert all(f"user {user}" in text for text in shown.all_inner_texts())
    assert shown.count() > 0
    assert not page.complaints


@pytest.mark.browser
def test_a_notebook_shows_the_same_page(rows, page):
    from pyod_context import CWAE

    report = CWAE(context="user", ignore="ssn", random_state=0).fit(rows).report(rows)
    page.set_content(f"<p id='queue'>The notebook</p>{report._repr_html_()}")
    frame = page.frame_locator("iframe")
    frame.get_by_role("button", name="Confirm").first.click()
    with page.expect_download() as download:
        frame.get_by_role("button", name="Download verdicts").click()
    assert pd.read_csv(download.value.path())["amount"].tolist() == [3_102_000.5]
