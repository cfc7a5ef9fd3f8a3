"""The first inputs of each of the fuzzer's targets. `python -m scripts.fuzz` tries many more."""

import pytest

from scripts.fuzz.targets import all_targets, try_input

COUNT = 100


@pytest.mark.parametrize("name", all_targets())
def test_any_input_gives_a_result_or_a_clear_error(name, tmp_path):
    attempt = all_targets()[name]()
    accepted = 0
    for number in range(COUNT):
        try:
            accepted += try_input(attempt, number, tmp_path)
        except Exception as error:
            error.add_note(f"python -m scripts.fuzz {name} --start {number} --count 1 --keep")
            raise
    assert accepted, "no input got past the first checks"
