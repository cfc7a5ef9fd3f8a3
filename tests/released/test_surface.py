"""A program that was written against a release keeps working: all in `surface.json` is still there."""

import json

import pytest

import ckptscope
from tests.released import surface

RELEASED = {
    section: {key: set(items.split(" | ")) for key, items in groups.items()}
    for section, groups in json.loads(surface.RECORD.read_text()).items()
}


def test_public_names():
    assert RELEASED["names"]["ckptscope"] - set(ckptscope.__all__) == set()
    assert all(getattr(ckptscope, name) for name in ckptscope.__all__)


@pytest.mark.parametrize("name", RELEASED["parameters"])
def test_parameters_keep_their_names_places_and_defaults(name):
    assert RELEASED["parameters"][name] - surface.parameters(name) == set()


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags(command):
    assert RELEASED["flags"][command] - surface.flags(command) == set()


@pytest.mark.parametrize("line", RELEASED["json"])
def test_json_keys_and_their_types(line):
    assert RELEASED["json"][line] - surface.key_paths(surface.run_json(line)[1]) == set()
