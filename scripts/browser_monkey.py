"""Press random keys in the browser, click and resize it, and fail on any error that is not the user's.

python -m scripts.browser_monkey [--events N] [--seed N]
"""

import argparse
import asyncio
import contextlib
import os
import sys
import tempfile
from concurrent.futures import Future
from pathlib import Path
from random import Random

from textual import events
from textual.geometry import Size
from textual.keys import _character_to_key

from ckptscope.readers import open_model
from ckptscope.tui.app import Browser
from ckptscope.tui.workspace import Comparison, Workspace

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
MODELS = (
    ("catsdogs-run", None),
    ("converted-pair/model.ckpt-10", "converted-pair/bad-padding.onnx"),
    ("bert-tiny", None),
    ("savedmodel-tf2", "lstm-while"),
    ("conversions/qdq-outlier-channel/model.onnx", "conversions/qdq-outlier-channel/int8.onnx"),
    ("diverged-run", None),
    ("onnx-control-flow", None),
    ("dtypes", "onnx-dtypes"),
    ("cut-shard", None),
    ("gguf", None),
)
_KEYS = [
    *"12345678" * 2,
    *"jjjjjkkhlgG msuxecnvdapbfrozwyYtT.,-+[]:?/ROCF$0",
    *["enter"] * 10,
    *["escape"] * 6,
    *(
        "tab",
        "tab",
        "shift+tab",
        "up",
        "down",
        "down",
        "left",
        "right",
        "pageup",
        "pagedown",
        "backspace",
        "ctrl+p",
    ),
]
_WORDS = ("conv", "0", "1, 0", "weight", "Relu", "[1, 2]", "layer", "..., 0", "out.npy", "out.npz")
_SIZES = ((80, 24), (160, 50), (119, 30), (120, 24), (40, 12), (10, 4), (200, 8))


def _press(app, key):
    """A path that is typed stays in the working folder."""
    if key == "/" and len(app.screen_stack) > 1:
        return
    is_character = len(key) == 1
    app.post_message(
        events.Key(_character_to_key(key) if is_character else key, key if is_character else None)
    )


def _act(app, rng):
    draw = rng.random()
    if draw < 0.02:
        size = Size(*rng.choice(_SIZES))
        app.post_message(events.Resize(size, size))
    elif draw < 0.12:
        x, y = rng.randrange(app.size.width), rng.randrange(app.size.height - 1)  # The last row has Quit.
        scrolls = [[events.MouseScrollUp], [events.MouseScrollDown]]
        for kind in rng.choice([[events.MouseDown, events.MouseUp] * n for n in (1, 1, 2)] + scrolls):
            app.post_message(kind(None, x, y, 0, 0, 1, False, False, False))
    elif draw < 0.13:
        for key in (rng.choice("OC"), "ctrl+u"):
            _press(app, key)
        app.post_message(events.Paste(str(FIXTURES / rng.choice(MODELS)[0])))
        for key in ("enter", "escape") if rng.random() < 0.3 else ("enter",):
            _press(app, key)
    elif draw < 0.17:
        for key in [rng.choice(":/"), *rng.choice(_WORDS), "enter", rng.choice(["enter", "escape"])]:
            _press(app, key)
    else:
        _press(app, rng.choice(_KEYS))


async def browse_at_random(count, seed):
    """Each seed has its model. Half of the events come in bursts."""
    rng, (path, other) = Random(seed), MODELS[seed % len(MODELS)]
    opening = Future()
    comparison = other and Comparison(open_model(FIXTURES / other))
    opening.set_result(Workspace(open_model(FIXTURES / path), comparison=comparison))
    app = Browser(opening)
    async with app.run_test(size=_SIZES[seed % 2], notifications=True):
        for done in range(count):
            _act(app, rng)
            await asyncio.sleep(0.002)
            async with asyncio.timeout(60):
                while (
                    (done == count - 1 or rng.random() < 0.5 or done % 10 == 0)
                    and app.keys.backlog
                    and app.is_running
                ):
                    await asyncio.sleep(0.005)
            if not app.is_running:
                break
    assert app.return_code is None and done == count - 1, f"seed {seed} ended after {done} events"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ |= {"CKPTSCOPE_DEBUG": "1", "XDG_CONFIG_HOME": folder}
        for seed in range(options.seed, options.seed + len(MODELS)):
            asyncio.run(browse_at_random(options.events // len(MODELS), seed))
            print(f"seed {seed}: no error", flush=True)


if __name__ == "__main__":
    sys.exit(main())
