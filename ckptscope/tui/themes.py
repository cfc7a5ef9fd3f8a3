"""The dark and the light theme. Reports name the terminal's colours, and each theme says what those are."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_config_path
from rich.terminal_theme import TerminalTheme
from textual.app import App
from textual.color import Color
from textual.theme import Theme

if TYPE_CHECKING:
    from ckptscope.render.plots.pictures import Display

DARK = Theme(
    "ckptscope-dark",
    primary="#6cb6ff",
    secondary="#c39bf5",
    accent="#6cb6ff",
    success="#7fd18b",
    warning="#e8b567",
    error="#ff7b7b",
    foreground="#d5dae3",
    background="#14171e",
    surface="#1c202a",
    panel="#363d4d",
)
LIGHT = Theme(
    "ckptscope-light",
    primary="#0a62c4",
    secondary="#7d43c9",
    accent="#0a62c4",
    success="#1c7c37",
    warning="#a65f00",
    error="#c9242f",
    foreground="#1f242c",
    background="#fbfbf9",
    surface="#eceef0",
    panel="#c3c9d2",
    dark=False,
)


def install_themes(app: App[Any]) -> None:
    app.register_theme(DARK)
    app.register_theme(LIGHT)
    app.ansi_theme_dark, app.ansi_theme_light = _terminal_colours(DARK), _terminal_colours(LIGHT)
    is_light = False
    with suppress(OSError):
        is_light = theme_file().read_bytes().strip() == b"light"
    app.set_reactive(App.theme, DARK.name)  # The styles are worked out once, when the app starts.
    if is_light:
        app.theme = LIGHT.name


def theme_file() -> Path:
    """It holds the word `light` or `dark`."""
    return user_config_path("ckptscope", appauthor=False) / "theme"


def toggle_theme(app: App[Any]) -> None:
    """The choice is remembered, where it can be."""
    app.theme = (LIGHT if app.current_theme.dark else DARK).name
    with suppress(OSError):
        theme_file().parent.mkdir(parents=True, exist_ok=True)
        theme_file().write_bytes(b"dark\n" if app.current_theme.dark else b"light\n")


def display_of(app: App[Any]) -> Display:
    from ckptscope.render.plots.pictures import Display

    return Display(app.current_theme.dark, not app.no_color, app.console.color_system == "256")


def _terminal_colours(theme: Theme) -> TerminalTheme:
    hues = (theme.error, theme.success, theme.warning, theme.primary, theme.secondary, theme.accent)
    colours = [Color.parse(str(name)).rgb for name in (theme.background, *hues, theme.foreground)]
    return TerminalTheme(colours[0], colours[-1], colours)
