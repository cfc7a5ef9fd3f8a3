"""Write docs/ops.md from the op registry: `python -m scripts.list_ops`."""

import textwrap
from collections import defaultdict
from pathlib import Path

import onnx.defs

from ckptscope.dialects.aten import ATEN
from ckptscope.dialects.keras import KERAS
from ckptscope.dialects.onnx import ONNX
from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.dialects.tflite import TFLITE
from ckptscope.runtime.registry import NEWEST_OPSETS, registered_ops

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"
_OLDEST_OPSET = 6
_OTHERS = (
    (TFLITE, "", "TFLite ops", "A Flex op runs if its TensorFlow op is listed above."),
    (
        KERAS,
        "",
        "Keras layers",
        "Besides these, `RNN` runs with Keras's own cells, and a `TensorFlowOpLayer` runs if its op is "
        "listed above.",
    ),
    (
        KERAS,
        "ops",
        "Keras functions",
        "These are the `keras.ops` functions, and the TensorFlow functions that a Keras 2 model calls. "
        "Their names are listed in lower case, without underscores.",
    ),
    (ATEN, "", "torch.export ops", "Each name covers the op's overloads and its in-place form."),
)

_INTRODUCTION = """\
# Supported ops

`python -m scripts.list_ops` writes this page from the op registry. A run needs only the ops between its
feeds and its fetches. If one of those is not supported, the error names a tensor that you can feed to
skip it. An op with an unsupported attribute is refused too.

An op marked * computes on the CPU even under `--device cuda`. Floats narrower than float32 are computed in
float32, and rounded after each node.

TensorFlow's stateless random ops give TensorFlow's values. So do its uniform and normal ops if the graph sets
their seeds and `--seed` is left at 0. Other random ops are reproducible, but give different values than in
their framework.
"""


def _paragraph(names: list[str]) -> str:
    return textwrap.fill(", ".join(names) + ".", 110) + "\n"


def _marked(name: str, is_cpu_only: bool) -> str:
    return f"`{name}`" + "\\*" * is_cpu_only


def _onnx_sections() -> list[str]:
    domains: dict[str, dict[str, str]] = defaultdict(dict)
    for domain, name, ops in registered_ops(ONNX):
        domains[domain][name] = _marked(name, ops[-1].cpu_only)
    sections = ["## ONNX\n", "Each op behaves as defined in the model's opset.\n"]
    for domain, names in domains.items():
        first = 1 if domain else _OLDEST_OPSET
        newest = NEWEST_OPSETS.get(domain, first)
        opsets = f"opsets {first} to {newest}" if newest > first else f"opset {first}"
        count = "1 op" if len(names) == 1 else f"{len(names)} ops"
        sections.append(f"### {domain or 'The default domain'}, {opsets}: {count}\n")
        sections.append(_paragraph(list(names.values())))
        standard = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == domain}
        if lacking := sorted(standard - names.keys()):
            sections.append(_paragraph([f"Not supported: `{lacking[0]}`", *(f"`{n}`" for n in lacking[1:])]))
    return sections


def _tensorflow_sections() -> list[str]:
    families: dict[str, list[str]] = defaultdict(list)
    fed = []
    for _, name, ops in registered_ops(TENSORFLOW):
        module = ops[-1].adapter.__module__.rpartition(".")[2]
        family = "Elementwise" if module == "direct" else module.replace("_", " ").capitalize()
        (fed if ops[-1].must_feed else families[family]).append(_marked(name, ops[-1].cpu_only))
    sections = [f"## TensorFlow: {sum(map(len, families.values()))} ops\n"]
    for family, names in sorted(families.items()):
        sections.append(_paragraph([f"**{family}:** {names[0]}", *names[1:]]))
    sections += [
        "### Never run\n",
        "These ops are never executed, so their outputs must be fed. `--random-inputs` feeds them too.\n",
        _paragraph(fed),
    ]
    return sections


def _other_sections() -> list[str]:
    sections = []
    for dialect, domain, title, about in _OTHERS:
        names = [
            _marked(name, ops[-1].cpu_only) for own, name, ops in registered_ops(dialect) if own == domain
        ]
        sections += [f"## {title}: {len(names)}\n", textwrap.fill(about, 110) + "\n", _paragraph(names)]
    return sections


def page() -> str:
    return "\n".join([_INTRODUCTION, *_onnx_sections(), *_tensorflow_sections(), *_other_sections()])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
