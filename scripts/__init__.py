"""Tools for developers. The tests import some of them, so none of them imports the tests."""

from pathlib import Path

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
