"""Draw the manual's pictures of the browser: python scripts/screenshot.py"""

import asyncio
import os
import re
import tempfile
from pathlib import Path

from ckptscope.readers import open_model
from ckptscope.tui.app import Browser
from ckptscope.tui.background import started
from ckptscope.tui.workspace import Workspace

ROOT = Path(__file__).resolve().parent.parent
_SIZE = (136, 32)
PICTURES = {
    "graph.svg": ("onnx-resnet-tiny", ["4", "v", "enter", "j", "j", "j"]),
    "screenshot.svg": ("alexnet/model-330000", ["j"] * 18),
}
"""Each with its model, and the keys that lead to it."""


async def screenshot(path: str, keys: list[str]) -> str:
    app = Browser(started(lambda: Workspace(open_model(path))))
    async with app.run_test(size=_SIZE) as pilot:
        for pressed in ([], *([key] for key in keys)):
            await pilot.press(*pressed)
            await pilot.pause()
            while app.keys.backlog or any(not worker.is_finished for worker in app.workers):
                await pilot.pause(0.1)
        await pilot.pause()
        return _self_contained(app.export_screenshot())


def _self_contained(svg: str) -> str:
    """Without the web font, which a README's image may not fetch, and with its spaces kept."""
    svg = re.sub(r"(?s)@font-face \{.*?\}\s*", "", svg)
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    return svg.replace("Fira Code, monospace", "DejaVu Sans Mono, Menlo, Consolas, monospace")


if __name__ == "__main__":
    os.chdir(ROOT / "fixtures")
    os.environ.pop("NO_COLOR", None)
    with tempfile.TemporaryDirectory() as os.environ["XDG_CONFIG_HOME"]:  # With no remembered theme.
        for name, (path, keys) in PICTURES.items():
            (ROOT / "docs" / name).write_text(asyncio.run(screenshot(path, keys)), encoding="utf-8")
