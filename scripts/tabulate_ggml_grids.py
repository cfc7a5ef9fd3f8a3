"""Write the fixed grids of ggml's IQ1 to IQ3 types, which no formula gives.

The grids are the work of the ggml authors (MIT licence), and are taken from their `gguf` package:
python -m scripts.tabulate_ggml_grids
"""

from pathlib import Path

import numpy as np
from gguf import quants

TARGET = Path(__file__).resolve().parent.parent / "ckptscope/readers/gguf/grids.npz"


def points(name):
    kind = getattr(quants, name)
    kind.init_grid()
    return kind.grid.reshape(kind.grid_shape).astype(np.int8)


if __name__ == "__main__":
    names = ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
    np.savez_compressed(TARGET, **{name: points(name) for name in names})
