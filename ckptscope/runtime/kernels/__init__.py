"""The mathematics, written once for numpy and CuPy, with no knowledge of any dialect."""
