"""The manual's examples, run in order on each page, with little data."""

import re
import shlex
from unittest.mock import patch

import pytest
from helpers import ROOT, assert_succeeds
from test_commands import QUIET

import mfpl
from mfpl.backends.backend import BACKENDS
from mfpl.families.selection import FAMILIES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|yaml|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NARROWED = {
    "paper": ["equation=lswe", "sweep.size=coarsest"],
    "precise": ["equation=heat", "sweep.size=coarsest"],
    "architectures": ["equation=heat", "cnn.activation=none", "cnn.layers=2"],
}
SURVEYS = {"equation=line", "equation=concrete"}  # they take no settings for data or training


def run_example_command(words, folder):
    if SURVEYS & set(words):
        words += ["wandb.mode=disabled"]
    elif words[0] == "mfpl.train":
        sweep = NARROWED[words[2]] if words[1] == "-cn" else []
        words += [*sweep, *QUIET, "training.epochs=1", "hydra/launcher=basic"]
        words += ["cnn.channels=6"] if {"equation=euler", "equation=burgers"} & set(words) else []
        words += (
            ["m=31", "cnn.layers=2"]
            if {"equation=euler", "equation=bay", "equation=beach"} & set(words)
            else []
        )
    assert_succeeds(folder, words[0].removeprefix("mfpl."), *words[1:])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
@patch.dict(FAMILIES)
@patch.dict(BACKENDS)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": __name__}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(text, dict(namespace))
        elif language == "yaml":
            path = tmp_path / text.splitlines()[0].removeprefix("# ")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            mfpl.equation(path)
        else:
            for line in text.replace("\\\n", "").splitlines():
                if line.startswith("python -m mfpl."):
                    run_example_command(shlex.split(line, comments=True)[2:], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub("[',]", "", heading).replace(" ", "-") for heading in headings]
