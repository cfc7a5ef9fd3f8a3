"""Runs seeded random cases of each op in real TensorFlow and in ckptscope, and compares the answers."""
