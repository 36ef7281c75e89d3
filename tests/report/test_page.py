"""The files of the report: report.html, findings.txt, and the figures and tables beside them."""

import base64
import contextlib
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.studies import run_in_process, write_study_file

pytestmark = pytest.mark.usefixtures("working_directory")
OUTPUT_DIRECTORY = Path("results/small")
TASK_NAMES = ["=1+1", "<script>alert(1)</script>", r"$\frac$ 100%_&"]
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --enable-logging=stderr --dump-dom"
)


class Page(HTMLParser):
    """The tags, links and text of the report.html in `directory`."""

    def __init__(self, directory=OUTPUT_DIRECTORY):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed((directory / "report.html").read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    """The output directory of a study whose task names and labels contain markup."""
    rng, y = np.random.default_rng(0), np.resize([1, -1], 300)
    frame = pd.DataFrame(rng.normal(size=(300, 4)) + y[:, None] / 2)
    frame = frame.assign(task=np.repeat(TASK_NAMES, 100), label=np.where(y > 0, "<b>", "-a"))
    with contextlib.chdir(study_directory := tmp_path_factory.mktemp("markup")):
        frame.to_csv("t.csv")
        data, grid = {"model": "file", "path": "t.csv"}, {"p": None, "beta": None, "gamma": 1}
        run_in_process(write_study_file(data=data, grid=grid), report=True)
    return study_directory / OUTPUT_DIRECTORY


def test_page_is_self_contained(report_directory):
    page, figures = Page(report_directory), report_directory / "figures"
    assert all(link.startswith(("data:", "#")) for link in page.links)
    for suffix in ("png", "pdf"):
        names = {path.stem for path in figures.glob(f"*.{suffix}")}
        assert names == {"error", "agreement", "scores", "bounds"}
    assert base64.b64encode((figures / "error.png").read_bytes()).decode() in " ".join(page.links)


def test_report_opens_with_model_and_error_definition(report_directory):
    page_text = Page(report_directory).text
    opening = ["Objective", "Target task", "balanced test error", "Does the theory hold"]
    for text, phrases in (
        (page_text, [*opening, "Figures", "path:", "numpy"]),
        ((report_directory / "findings.txt").read_text(), opening[2:]),
    ):
        positions = [text.index(phrase) for phrase in phrases]
        assert positions == sorted(positions)
        assert "Task similarity" not in text  # a table has no beta


def test_user_names_stay_text_in_every_format(report_directory):
    page = Page(report_directory)
    assert not {"script", "b"} & set(page.tags)
    text = " ".join((report_directory / "findings.txt").read_text().split())
    assert all(name in page.text for name in TASK_NAMES)
    assert TASK_NAMES[0] in text  # the target task
    csv_names = pd.read_csv(report_directory / "summary.csv").task_name[:3]
    assert list(csv_names) == ["'=1+1", *TASK_NAMES[1:]]
    latex = (report_directory / "tables/best_lambda.tex").read_text()
    assert r"\textless{}script\textgreater{}" in latex
    assert r"\$\textbackslash{}frac\$ 100\%\_\&" in latex


def test_tables_have_captions_and_same_bold_entry_as_page(report_directory):
    tables = {path.stem: path.read_text() for path in report_directory.glob("tables/*")}
    assert tables.keys() == {"best_lambda", "sharing", "bounds", "precision"}
    assert all(r"\caption{" in latex for latex in tables.values())
    (best_entry,) = re.findall(r"\\textbf\{(.*?)\}", tables["bounds"])
    bold_entries = re.findall("<strong>(.*?)<", (report_directory / "report.html").read_text())
    assert bold_entries == [best_entry.replace(r"$\pm$", "±")]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_browser_loads_page_without_errors_or_requests(report_directory, working_directory):
    flags = CHROMIUM_FLAGS.split()
    # The sandbox cannot start as root, nor on a hosted runner that forbids user namespaces.
    if os.geteuid() == 0 or "GITHUB_ACTIONS" in os.environ:
        flags.append("--no-sandbox")
    browser = subprocess.run(
        [
            "chromium",
            *flags,
            "--host-resolver-rules=MAP * ~NOTFOUND",
            f"--user-data-dir={working_directory / 'profile'}",
            f"--log-net-log={working_directory / 'net.json'}",
            (report_directory / "report.html").as_uri(),
        ],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    assert browser.stdout.count("<img") == 4
    assert "CONSOLE" not in browser.stderr
    # The browser's own background requests have no origin; the page's would have one.
    events = json.loads(Path("net.json").read_text())["events"]
    initiators = {event.get("params", {}).get("initiator") for event in events}
    assert initiators <= {None, "not an origin"}


@pytest.mark.long
def test_rerun_removes_stale_figures_and_keeps_user_files():
    single_cell = {"beta": 0.5, "lambda": 1, "gamma": 1, "seed": 1}
    run_in_process(write_study_file(grid=single_cell), report=True)
    assert "One seed gives no standard error" in Page().text
    assert not re.search(r"\bnan\b", Page().text)
    (OUTPUT_DIRECTORY / "figures/mine.png").write_text("mine")
    run_in_process(write_study_file(grid=single_cell, bounds=False), report=True)
    names = {path.stem for path in OUTPUT_DIRECTORY.glob("figures/*")}
    assert names == {"error", "agreement", "scores", "mine"}
