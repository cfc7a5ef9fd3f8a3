"""The whole program, on a pseudo-terminal."""

import sys

import pytest

pytest.importorskip("pty")
from benchmarks.terminal import Terminal

CKPTSCOPE = [sys.executable, "-m", "ckptscope"]


def test_alone_it_offers_the_folders_models_and_opens_the_chosen_one(monkeypatch):
    monkeypatch.chdir("finetuned-pair")
    monkeypatch.delenv("CKPTSCOPE_MODEL", raising=False)
    with Terminal(CKPTSCOPE) as terminal:
        terminal.seconds_until("pretrained")
        terminal.press("j\r")
        terminal.seconds_until("block1/")
        terminal.press("q")
        assert terminal.exit_status() == 0


def test_diff_opens_the_browser_on_its_comparison():
    with Terminal(
        [*CKPTSCOPE, "diff", "diverged-run/model.ckpt-250", "diverged-run/model.ckpt-300", "-i"]
    ) as terminal:
        terminal.seconds_until("non-finite")
        terminal.press("q")
        assert terminal.exit_status() == 0


def test_a_wrong_path_is_an_error_on_a_terminal_too():
    with Terminal([*CKPTSCOPE, "browse", "no/such/model"]) as terminal:
        terminal.seconds_until("no such file")
        assert terminal.exit_status() == 2
