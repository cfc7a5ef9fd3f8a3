"""Draw the README's picture of the browser: python scripts/screenshot.py"""

import asyncio
import os
import re
from pathlib import Path

from ckptscope.readers import open_model
from ckptscope.tui.app import Browser
from ckptscope.tui.background import started
from ckptscope.tui.workspace import Workspace

ROOT = Path(__file__).resolve().parent.parent
PICTURE = ROOT / "docs" / "screenshot.svg"
_SIZE = (136, 34)
_KEYS_TO_A_TENSOR = ["j"] * 18


async def screenshot() -> str:
    app = Browser(started(lambda: Workspace(open_model("alexnet/model-330000"))))
    async with app.run_test(size=_SIZE) as pilot:
        for keys in ([], _KEYS_TO_A_TENSOR):
            await pilot.press(*keys)
            await pilot.pause()
            while any(not worker.is_finished for worker in app.workers):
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
    PICTURE.write_text(asyncio.run(screenshot()), encoding="utf-8")
