import pytest

from tests.support import FIXTURES


@pytest.fixture(autouse=True)
def same_everywhere(monkeypatch):
    """Models are opened by relative paths, and a bug in a worker fails the test instead of being shown."""
    monkeypatch.chdir(FIXTURES)
    monkeypatch.setenv("CKPTSCOPE_DEBUG", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr("ckptscope.tui.views.variables._CHECK_DELAY", 0)
