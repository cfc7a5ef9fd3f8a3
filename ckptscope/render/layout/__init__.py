"""Styled lines, and the words, numbers and tables in them."""
