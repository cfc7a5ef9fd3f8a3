"""Files to a `Model`: locating, detecting, and one module or package a format."""
