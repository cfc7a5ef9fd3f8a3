"""The manual is true: its examples run and print what it shows, and its generated page is current."""

import re
import shlex
from pathlib import Path

import pytest

from ckptscope.cli.main import COMMANDS, main
from scripts import list_ops
from tests.support import FIXTURES, needs_recent_onnx

ROOT = FIXTURES.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


def pages_with(language):
    return [pytest.param(page, id=str(page.relative_to(ROOT))) for page in PAGES if blocks(page, language)]


@pytest.fixture
def in_checkout(tmp_path, monkeypatch):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    monkeypatch.chdir(tmp_path)


def assert_shows(shown, printed, command):
    """`...` stands for anything. Notes go to stderr, so they may be shown anywhere or left out."""
    lines = [
        line for line in shown.splitlines() if not line.startswith(("note:", "warning:", "error:", "hint:"))
    ]
    pattern = "".join(
        r"(?s:.*?)" if line.strip() == "..." else re.escape(line).replace(re.escape("..."), ".*") + "\n"
        for line in lines
    )
    assert re.fullmatch(rf"\s*{pattern.rstrip(chr(10))}\s*", printed), f"$ {command}\n{printed}"


@pytest.mark.parametrize("page", pages_with("console"))
def test_commands_print_what_the_page_shows(page, in_checkout, capsys):
    for block in blocks(page, "console"):
        for example in re.split(r"(?m)^\$ ", block)[1:]:
            command, _, shown = re.split(r"(?<!\\)(\n)", example, maxsplit=1)
            program, *args = shlex.split(command.replace("\\\n", " "))
            assert program == "ckptscope"
            status = main(args)
            printed, said = capsys.readouterr()
            assert (status == 2) == ("error:" in shown), said
            assert_shows(shown, printed, command)


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run(page, in_checkout):
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    assert "ckptscope" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not Path(page.parent, target).exists()] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_an_example_in_its_help_and_a_section(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"  ckptscope {command}" in capsys.readouterr().out.partition("Examples:")[2]
    assert f"\n## {command}\n" in (ROOT / "docs/commands.md").read_text(encoding="utf-8")


def test_the_page_of_ops_is_current():
    needs_recent_onnx("lists fewer ops")
    assert list_ops.PAGE.read_text(encoding="utf-8") == list_ops.page(), "run: python -m scripts.list_ops"


def test_ci_runs_the_readmes_test_command():
    (command,) = (
        line for block in blocks(ROOT / "README.md", "sh") for line in block.splitlines() if "pytest" in line
    )
    assert command in (ROOT / ".ci/run").read_text(encoding="utf-8")
