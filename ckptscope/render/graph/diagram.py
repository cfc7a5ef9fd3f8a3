"""A diagram in Graphviz's and in Mermaid's language. Names appear only in labels, and only as text."""

import re
from collections.abc import Iterator

from ckptscope.analysis.graph.diagram import Box, Diagram
from ckptscope.escaping import safe
from ckptscope.model import NodeRole
from ckptscope.render.layout.text import plural


def dot_lines(diagram: Diagram) -> Iterator[str]:
    yield "digraph model {"
    yield '  node [shape=box, fontname="Helvetica", fontsize=10];'
    for number, box in enumerate(diagram.boxes):
        label = "\\n".join(map(_dot_text, _label(box)))
        shape = ", shape=ellipse" if not box.nodes else "" if box.op else ", shape=box3d"
        muted = "" if box.role is NodeRole.MODEL else ", color=gray, fontcolor=gray40"
        yield f'  n{number} [label="{label}"{shape}{muted}];'
    for (start, end), is_control in diagram.arrows.items():
        yield f"  n{start} -> n{end}{' [style=dotted]' if is_control else ''};"
    yield "}"


def mermaid_lines(diagram: Diagram) -> Iterator[str]:
    yield "flowchart TD"
    for number, box in enumerate(diagram.boxes):
        label = "<br/>".join(map(_mermaid_text, _label(box)))
        opening, closing = ("([", "])") if not box.nodes else ("[", "]") if box.op else ("[[", "]]")
        yield f'  n{number}{opening}"{label}"{closing}{"" if box.role is NodeRole.MODEL else ":::machinery"}'
    for (start, end), is_control in diagram.arrows.items():
        yield f"  n{start} {'-.->' if is_control else '-->'} n{end}"
    if any(box.role is not NodeRole.MODEL for box in diagram.boxes):
        yield "  classDef machinery fill:#eee,stroke:#aaa,color:#666"


def _label(box: Box) -> tuple[str, str]:
    return safe(box.name), safe(box.op) or plural(box.nodes, "node")


def _dot_text(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def _mermaid_text(text: str) -> str:
    """Mermaid reads HTML, Markdown, icons and directives in a label, so all punctuation becomes entities."""
    return re.sub(r"[^\w/. -]|__|\b_|_\b", lambda found: "".join(f"#{ord(c)};" for c in found[0]), text)
