"""The commands and code that the manual shows, run briefly in a directory made by `init`."""

import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pandas as pd
import pytest
import yaml

import tsforecast
from tests.helpers import ROOT
from tsforecast.cli.main import build_parser, main
from tsforecast.config.parser import parse_config

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BRIEF = {"seeds": [0], "walk_forward": {"folds": 1}, "trainer": {"max_steps": 2}}
BRIEF |= {"tune": {"trials": 2, "folds": 1}}
# The other pages need a network, a cluster or a GPU; their commands are only parsed.
RUN = ["README.md", "config.md", "models.md", "tune.md"]


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = re.findall(r"\btsforecast ([a-z][^#>&\n]*)", "".join(blocks(page, "bash|console")))
    return [shlex.split(line) for line in lines]


@pytest.fixture
def demo():
    assert main(["init", "."]) == 0
    for sample in Path("data").glob("*.csv"):
        pd.read_csv(sample)[-270:].to_csv(sample, index=False)
    for path in Path("configs").glob("*_btc.yaml"):
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | BRIEF))


def exit_code(arguments):
    try:
        return main(arguments)
    except SystemExit as end:  # --print_config
        return end.code


def test_the_commands_run(demo):
    for name in RUN:
        shown = commands(next(page for page in PAGES if page.name == name))
        assert shown
        for arguments in shown:
            assert exit_code(arguments) == 0, arguments


def test_the_other_commands_parse(demo):
    Path("C").write_text("model: tsforecast.models.TFT")
    for page in (page for page in PAGES if page.name not in RUN):
        for command, *options in commands(page):
            if command in ("fit", "check", "tune"):
                assert parse_config(["--config=C", *options]).model
            else:
                assert build_parser().parse_args([command, *options]).command == command


def test_the_python_page_runs_as_a_notebook(demo, monkeypatch, disable_plots):
    notebook = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    for cell in blocks(ROOT / "docs/python.md", "python"):
        exec(cell, vars(notebook))
    assert len(notebook.forecast) == 10
    assert "body_share" in (notebook.run.path / "config.yaml").read_text()


def test_the_lightning_page_runs(demo):
    (cell,), variables = blocks(ROOT / "docs/lightning.md", "python"), {}
    exec(cell.replace("max_epochs=5", "max_steps=2"), variables)
    assert len(variables["forecast"]) == 10


def test_the_example_config_passes_the_checks(demo):
    (config,) = blocks(ROOT / "docs/config.md", "yaml")
    assert len(tsforecast.check(yaml.safe_load(config))) == 270


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
