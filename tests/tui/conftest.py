import pytest

from tests.support import FIXTURES


@pytest.fixture(autouse=True)
def same_everywhere(monkeypatch):
    """Models are opened by relative paths, and a bug in a worker fails the test instead of being shown."""
    monkeypatch.chdir(FIXTURES)
    monkeypatch.setenv("CKPTSCOPE_DEBUG", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    for delay in ("_CHECK_DELAY", "_DWELL_SECONDS"):
        monkeypatch.setattr(f"ckptscope.tui.views.variables.{delay}", 0)
