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
        "So do `RNN` with Keras's own cells, and a `TensorFlowOpLayer` whose op is listed above.",
    ),
    (
        KERAS,
        "ops",
        "Keras functions",
        "Those of `keras.ops`, and TensorFlow's in Keras 2. They are in lower case, with no underscores.",
    ),
    (ATEN, "", "torch.export ops", "Each stands for its overloads and its in-place form."),
)

_INTRODUCTION = """\
# Supported ops

`python -m scripts.list_ops` writes this page from the op registry. A run needs only the ops between its
feeds and its fetches; for any other op, the error names the tensor to feed instead. An attribute that an op
does not handle is an error too.

An op marked * computes on the CPU even under `--device cuda`. Floats narrower than float32 compute in float32
and are rounded after each node. Random ops draw from a seeded stream of their own, so they give other values
than their framework does.
"""


def _paragraph(names: list[str]) -> str:
    return textwrap.fill(", ".join(names) + ".", 110) + "\n"


def _marked(name: str, is_cpu_only: bool) -> str:
    return f"`{name}`" + "\\*" * is_cpu_only


def _onnx_sections() -> list[str]:
    domains: dict[str, dict[str, str]] = defaultdict(dict)
    for domain, name, ops in registered_ops(ONNX):
        domains[domain][name] = _marked(name, ops[-1].cpu_only)
    sections = ["## ONNX\n", "Each op has the meaning of the model's own opset.\n"]
    for domain, names in domains.items():
        first = 1 if domain else _OLDEST_OPSET
        newest = NEWEST_OPSETS.get(domain, first)
        opsets = f"opsets {first} to {newest}" if newest > first else f"opset {first}"
        sections.append(f"### {domain or 'The default domain'}, {opsets}: {len(names)} ops\n")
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
        "Feed their outputs; `--random-inputs` does so by itself.\n",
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
