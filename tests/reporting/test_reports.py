"""Reports, in a real browser, and users' text in them."""

import csv
import io
import json
import os
import re
import shutil
import subprocess

from helpers import FEW, ROOT, find_program, run_command

import mfpl
from mfpl.reporting.comparison import group_studies
from mfpl.reporting.record import find_runs
from mfpl.reporting.tables import Table

HOSTILE = '=1+1 <script>document.title="taken"</script> "$\\frac{ & % */'
CLICK = """<script>
const heading = [...document.querySelectorAll("#runs th")].find(th => th.textContent == "m");
heading.click(); heading.click();
const rows = [...document.querySelectorAll("#runs tbody tr")];
const order = rows.map(row => row.cells[heading.cellIndex].textContent);
const drawn = () => [...document.images].every(image => image.naturalWidth);
onload = () => document.body.append(`RESULT ${order} ${drawn()} ${document.title}.`);
</script>"""


def copy_runs(folder, sizes):
    for m in sizes:
        run = shutil.copytree(ROOT / "tests/fixtures/run_version_1", folder / f"run{m}")
        metrics = json.loads((run / "metrics.json").read_text())
        (run / "metrics.json").write_text(
            json.dumps(metrics | {"m": m, "error/test/mf": (m + 1) ** -3.0, "equation": HOSTILE})
        )


def test_a_sweeps_report_shows_its_figures_and_sorts_in_a_browser(tmp_path):
    copy_runs(tmp_path / "runs", (20, 100, 9))
    assert run_command("report", tmp_path / "runs").returncode == 0
    page = (tmp_path / "runs/report.html").read_text()
    assert page.count("<img") >= 2 and not re.search(r'(src|href)="(?!data:|#)', page)
    (tmp_path / "page.html").write_text(page + CLICK)
    browser = find_program("chromium", "chromium-browser", "google-chrome")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    line = [
        browser,
        *flags,
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
        (tmp_path / "page.html").as_uri(),
    ]
    dom = subprocess.run(line, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "RESULT 100,20,9 true 3 runs in runs." in dom


def test_orders_are_fitted_and_a_damaged_run_is_listed(tmp_path):
    copy_runs(tmp_path, (20, 40, 80))
    (tmp_path / "run80/metrics.json").write_text("{")
    *whole, damaged = find_runs(tmp_path)
    assert "damaged" in damaged.metrics["message"]
    assert round(group_studies(whole)[0].fit_order("error/test/mf"), 9) == 3


def test_a_name_stays_text_in_a_runs_report(trained):
    folder = trained(mfpl.equation("heat") | {"name": HOSTILE}, 20, data=FEW, report=True).folder
    page = (folder / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script>document" not in page
    assert page.index('id="verdict"') < page.index("<table") and "u_xxxx in u_t" in page


def test_text_stays_text_in_csv_and_latex():
    table = Table("t", "T", ["name", "value"], [[HOSTILE, -1.5], ["@cmd", None]])
    assert list(csv.reader(io.StringIO(table.format_csv())))[1:] == [
        [f"'{HOSTILE}", "-1.5"],
        ["'@cmd", ""],
    ]
    assert r"\$\textbackslash{}frac\{ \& \%" in table.format_latex()
