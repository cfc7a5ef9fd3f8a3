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


@pytest.fixture(autouse=True)
def own_theme_file(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder))
    monkeypatch.setattr("ckptscope.tui.themes.theme_file", lambda: folder / "theme")
    monkeypatch.setattr("ckptscope.tui.app._HISTORY_DELAY", 0)
