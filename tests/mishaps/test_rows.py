"""The mishaps are numbered: T for a TensorFlow checkpoint, O for ONNX and S for safetensors."""

import re
from pathlib import Path

ROWS = {
    f"{kind}{number}" for kind, count in {"T": 52, "O": 29, "S": 13}.items() for number in range(1, count + 1)
}


def test_every_mishap_is_in_the_name_or_the_id_of_a_test():
    sources = "".join(path.read_text(encoding="utf-8") for path in Path(__file__).parent.glob("test_*.py"))
    labels = re.findall(r'def (test_\w+)|"([TOS][0-9][\w{}-]*)"', sources)
    found = {word for pair in labels for word in re.split(r"[_-]", "".join(pair))}
    assert sorted(ROWS - found) == []
