"""Checks that extracted files give the values that their frameworks recorded."""
