import shutil
import subprocess
import sys

import numpy as np
import pytest

from ckptscope import Tensor, stats
from ckptscope.escaping import shell_word
from ckptscope.render.layout.columns import columns
from ckptscope.render.layout.lines import bold, to_ansi, to_plain, to_rich
from ckptscope.render.layout.numbers import format_bytes, format_count, format_number, format_share
from ckptscope.render.tensor import values
from ckptscope.render.tensor.stats import stats_panel

NASTY = "[red]a[/b]:smile:{}\x1b[2J\x9b\u202e\n\udcff"
ESCAPED = r"[red]a[/b]:smile:{}\x1b[2J\u009b\u202e\n\xff"


def test_a_name_is_text_on_every_way_out():
    assert to_plain([bold(NASTY)]) == to_rich([bold(NASTY)]).plain == ESCAPED
    assert to_ansi(bold(NASTY)) == f"\x1b[1m{ESCAPED}\x1b[0m"


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("word", ["a b", "it's $HOME", "w[0, :5]", "é\\'\x1b\n"])
def test_a_suggested_word_reaches_the_command_unchanged(word):
    assert shell_word(word).isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {shell_word(word)}"]).decode() == word


def test_numbers_keep_their_digits():
    assert list(map(format_number, [2e-6, 2**64 - 1, float("nan")])) == [
        "2e-06",
        "18446744073709551615",
        "NaN",
    ]
    assert list(map(format_count, [999, 999_999, 58_289_538])) == ["999", "1.00M", "58.3M"]
    assert list(map(format_bytes, [0, 4096, 144 << 20])) == ["0 B", "4.00 KiB", "144 MiB"]
    assert [format_share(part, 10**6) for part in (0, 1, 999_999)] == ["0%", "<0.1%", ">99.9%"]


def test_columns_align_by_terminal_cells_and_end_without_spaces():
    lines = map(to_plain, columns([["权重", "1", "x"], ["\x1b", "100", ""]], align="<>"))
    assert list(lines) == ["权重    1  x", r"\x1b  100"]


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (1001,), (50, 7, 6), (2,) * 10])
def test_values_are_as_numpy_prints_them(shape):
    array = np.random.default_rng(0).standard_normal(shape).astype("f4")
    assert "\n".join(values.value_lines(Tensor.from_array("w", array))) == str(array)


@pytest.mark.parametrize("shape", [(9, 4), (3, 12), (5, 2, 3), (2, 4, 5), (1, 1, 4, 7)])
def test_all_values_of_a_large_array_are_laid_out_as_numpy_would(shape, monkeypatch):
    monkeypatch.setattr(values, "_FORMATTED_AT_ONCE_SIZE", 12)
    array = np.random.default_rng(0).integers(10, 99, shape)
    lines = values.all_value_lines(Tensor.from_array("w", array), 200)
    assert "\n".join(lines) == np.array2string(array, 200, threshold=sys.maxsize)


def test_the_panel_shows_a_small_spread_beside_a_large_mean():
    lines = list(map(to_plain, stats_panel(stats(1e9 + np.arange(101) / 1000))))
    assert any(line.split()[:2] == ["mean", "1000000000.05"] for line in lines)
    edges = [line.split()[0] for line in lines if " to " in line]
    assert len(set(edges)) == 20 and max(map(len, lines)) <= 80


@pytest.mark.parametrize(
    "array", [[], [np.nan], [1.5], [-1.7e308, 1.7e308], [0, 5e-324], [-(2**63), 2**63 - 1]]
)
def test_the_panel_copes_with_extremes(array):
    assert to_plain(next(stats_panel(stats(array)))).split()[:2] == ["count", str(len(array))]


@pytest.mark.parametrize("shape", [(30,), (2, 25)])
def test_a_long_row_is_printed_in_pieces_that_lose_nothing(shape, monkeypatch):
    monkeypatch.setattr(values, "_FORMATTED_AT_ONCE_SIZE", 12)
    monkeypatch.setattr(Tensor, "numpy", None)
    array = np.random.default_rng(0).integers(10, 99, shape)
    printed = "\n".join(values.all_value_lines(Tensor.from_array("w", array)))
    assert printed.split() == np.array2string(array).split()
