import json

import pytest

from ckptscope.cli.main import main
from tests.support import expected, path_of

MODEL = path_of("collections")


def listed(capsys, *args):
    assert main(["collections", MODEL, "--json", *args]) == 0
    return json.loads(capsys.readouterr().out)["collections"]


def test_items_are_tensorflows_in_stored_order(capsys):
    want = expected("collections")["collections"]
    assert want.items() <= listed(capsys).items()
    main(["collections", MODEL, "--key", "variables"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]] == want["variables"]


@pytest.mark.parametrize("answer", expected("collections")["scoped"], ids=lambda answer: answer["scope"])
def test_a_scope_selects_what_tensorflow_does(answer, capsys):
    assert listed(capsys, "--key", answer["key"], "--scope", answer["scope"]) == {
        answer["key"]: answer["items"]
    }


def test_plain_values_appear_as_themselves(capsys):
    assert listed(capsys)["class_names"] == ["cat", "dog", "\\xff\0raw"]


def test_an_unknown_key_is_an_empty_list_and_a_note(capsys):
    assert main(["collections", MODEL, "--key", "trainable", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out) == {"collections": {"trainable": []}} and "trainable_variables" in err


def test_a_bad_scope_is_an_error(capsys):
    assert main(["collections", MODEL, "--scope", "("]) == 2
    assert "regular expression" in capsys.readouterr().err
